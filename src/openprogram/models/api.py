"""What each provider's protocol must supply, and the helpers that they share."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal

from openprogram.core import typed_replies
from openprogram.core.protocol import ModelRequest, Reply, ToolCall
from openprogram.models.base import Control
from openprogram.models.endpoints import Endpoint
from openprogram.models.prices import Tokens

Option = Literal[
    "schema",
    "logprobs",
    "temperature",
    "effort",
    "cache",
    "stream_options",
    "max_completion_tokens",
    "output_limit",
    "past_reasoning",
    "omit_blank_reasoning",
]
"""Something that a request can do without, if the server rejects it."""

OnText = Callable[[str], None]


@dataclass(frozen=True)
class Turn:
    """What the model said, with the ids that the server gave. `declined` is why it would not answer."""

    reply: Reply
    tokens: Tokens
    declined: str = ""


class Api(ABC):
    """One way to talk to a model. It makes single tries; `HostedProvider` adds all that does not depend on it."""

    speaks_chat = False

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def context_tokens(self) -> int:
        return self.endpoint.context_tokens or self.endpoint.service.context_tokens

    def options(self, request: ModelRequest) -> set[Option]:
        """Those that this request would use."""
        # The server may have ignored the schema, so a second try has it in the prompt.
        is_second_try = typed_replies.is_second_try(request)
        used: dict[Option, object] = {
            # Many servers hold the whole turn to a schema, so the model could never call a tool.
            "schema": (request.schema is not None or request.choices) and not request.tools and not is_second_try,
            "logprobs": request.choices,
            "temperature": request.temperature is not None,
            "effort": request.effort,
            "past_reasoning": any(message.opaque for message in request.messages),
        }
        return {option for option, is_used in used.items() if is_used}

    @abstractmethod
    async def send(self, request: ModelRequest, options: Collection[Option], control: Control) -> Turn:
        """One whole reply, or else raise `Fault`."""


def as_json_text(value: Any) -> str:
    """A field that should be JSON text, which some servers send already parsed."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_count(value: Any) -> int:
    return int(float(value)) if re.fullmatch(r"[0-9]{1,12}(\.0)?", str(value)) else 0


def as_object(arguments: str) -> dict[str, Any] | None:
    """A tool call's arguments, if they are a JSON object."""
    try:
        value = json.loads(arguments, parse_constant=int)  # int() refuses NaN and Infinity, as JSON does
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def repaired(call: ToolCall) -> ToolCall:
    """A past call in a form that services take back: they refuse even their own broken names and arguments."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
    return ToolCall(call.id, name, "{}" if as_object(call.arguments) is None else call.arguments)


def function_tools(request: ModelRequest) -> list[dict[str, Any]]:
    """The request's tools as Chat Completions and Ollama take them."""
    specs = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in request.tools]
    return [{"type": "function", "function": spec} for spec in specs]
