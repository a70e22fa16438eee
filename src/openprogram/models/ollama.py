"""Ollama's own API. Unlike its Chat Completions, it takes a context size, and can be told never to truncate."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import Any

import httpx2

from openprogram.core.protocol import Message, ModelRequest, Reply, ToolCall
from openprogram.models import prices, structured
from openprogram.models.api import (
    Api,
    OnText,
    Option,
    Turn,
    as_count,
    as_json_text,
    as_object,
    function_tools,
    repaired,
)
from openprogram.models.base import Control
from openprogram.models.endpoints import Endpoint
from openprogram.models.faults import Fault
from openprogram.models.http import Route, StallTimeouts, client_options
from openprogram.models.loop import in_thread
from openprogram.models.prices import Tokens

USUAL_CONTEXT = 32_768
"""Ollama reserves memory for the whole context, so a model gets a longer one only when a request needs it."""

_THINK = {"none": False, "minimal": "low", "xhigh": "high"}
_TIMEOUTS = StallTimeouts(progress=600, silence=600)  # it is silent while it loads a model, and during a tool call


class _Chat:
    def __init__(self, on_text: OnText) -> None:
        self.finished = False
        self._tokens = Tokens()
        self._cut_off = False
        self._on_text = on_text
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._calls: list[ToolCall] = []
        self._logprobs: list[Any] = []

    def add(self, event: dict[str, Any]) -> bool:
        message = event.get("message") or {}
        if text := as_json_text(message.get("content")):
            self._text.append(text)
            self._on_text(text)
        self._thinking.append(as_json_text(message.get("thinking")))
        for call in message.get("tool_calls") or ():
            name = call["function"]["name"]
            arguments = call["function"].get("arguments") or {}
            self._calls.append(ToolCall(as_json_text(call.get("id")), as_json_text(name), as_json_text(arguments)))
        self._logprobs += event.get("logprobs") or ()
        if event.get("done"):
            self.finished = True
            self._cut_off = event.get("done_reason") == "length"
            self._tokens = Tokens(as_count(event.get("prompt_eval_count")), as_count(event.get("eval_count")))
        return bool(message)

    def turn(self, request: ModelRequest) -> Turn:
        thinking = "".join(self._thinking)
        opaque = {"reasoning_content": thinking} if thinking and self._calls else None
        probabilities = structured.probabilities(request.choices, self._logprobs)
        reply = Reply(
            text="".join(self._text),
            tool_calls=tuple(self._calls),
            opaque=opaque,
            cut_off=self._cut_off,
            probabilities=probabilities,
        )
        return Turn(reply, self._tokens)


class OllamaApi(Api):
    """`ollama:NAME`."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._route = Route(endpoint, "/api/chat", {}, _TIMEOUTS, json_lines=True)
        self._grown_to = 0  # kept for later requests, since Ollama loads the model again for each new size

    def context_tokens(self) -> int:
        return self._sizes[0]

    async def send(self, request: ModelRequest, options: Collection[Option], control: Control) -> Turn:
        usual, longest = vars(self).get("_sizes") or await in_thread(lambda: self._sizes)
        first = size = max(usual, self._grown_to)
        while True:
            try:
                turn = await self._send_within(size, request, options, control)
            except Fault as fault:
                if size > first and fault.cause == "transient":  # as when it does not fit in memory
                    raise Fault("overflow", f"a context of {size} tokens failed: {fault.said}") from None
                if fault.cause != "overflow":
                    raise
                if size >= longest:
                    raise Fault("overflow", f"{fault.said} ({size} tokens)") from None
            else:
                filled_context = turn.reply.cut_off and turn.tokens.input + turn.tokens.output >= size
                if not filled_context or size >= longest:
                    self._grown_to = max(self._grown_to, size)
                    return turn
                control.on_discarded(prices.bill(self.endpoint, turn.tokens))
            size = min(2 * size, longest)
            control.on_reset()
            control.on_notice(f"{self.endpoint.name} needs a longer context. Trying again with {size} tokens.")

    async def _send_within(
        self, size: int, request: ModelRequest, options: Collection[Option], control: Control
    ) -> Turn:
        chat = _Chat(control.on_text)
        await self._route.post(self._body(request, options, size), chat)
        turn = chat.turn(request)
        if turn.tokens.input >= size:  # a release that does not know `truncate` has cut the prompt to fit
            control.on_discarded(prices.bill(self.endpoint, turn.tokens))
            raise Fault("overflow", "the prompt was truncated to the context length")
        return turn

    @cached_property
    def _sizes(self) -> tuple[int, int]:
        """The context to start with, and the longest. A size that the user or the Modelfile sets is both."""
        show = Route(self.endpoint, "/api/show", {}, _TIMEOUTS)
        try:
            with httpx2.Client(**client_options(self.endpoint)) as client:
                body = {"model": self.endpoint.model}
                shown = client.post(show.url, headers=show.all_headers, json=body, timeout=5).json()
            facts = shown["model_info"]
            trained = int(facts[f"{facts['general.architecture']}.context_length"])
            in_modelfile = re.search(r"^num_ctx\s+(\d+)", shown.get("parameters") or "", re.MULTILINE)
        except (httpx2.HTTPError, httpx2.InvalidURL, LookupError, OSError, TypeError, ValueError):
            # A replay needs no server. A live request will report what is wrong.
            trained = self.endpoint.context_tokens or USUAL_CONTEXT
            in_modelfile = None
        chosen = self.endpoint.context_tokens or (int(in_modelfile[1]) if in_modelfile else 0)
        return min(trained, chosen or USUAL_CONTEXT), min(trained, chosen or trained)

    def _body(self, request: ModelRequest, options: Collection[Option], size: int) -> dict[str, Any]:
        names = {call.id: repaired(call).name for message in request.messages for call in message.tool_calls}
        settings = {
            "num_ctx": size,
            "num_predict": request.max_tokens,
            "temperature": request.temperature if "temperature" in options else None,
        }
        body = {
            "model": self.endpoint.model,
            "messages": [_message(message, names, "past_reasoning" in options) for message in request.messages],
            "tools": function_tools(request) or None,
            "format": structured.reply_schema(request) if "schema" in options else None,
            "think": _THINK.get(request.effort or "", request.effort) if "effort" in options else None,
            "options": {name: value for name, value in settings.items() if value is not None},
            "stream": True,
            "truncate": False,
            "shift": False,  # which would drop the start of the prompt when a reply fills the context
        }
        if "logprobs" in options:
            body |= {"logprobs": True, "top_logprobs": 5}
        return {name: value for name, value in body.items() if value is not None}


def _message(message: Message, tool_names: dict[str, str], with_reasoning: bool) -> dict[str, Any]:
    kept = message.opaque if with_reasoning and isinstance(message.opaque, dict) else {}
    optional = {
        "images": [image.data for image in message.images],
        "thinking": kept.get("reasoning_content"),
        "tool_calls": [
            {"id": call.id, "function": {"name": call.name, "arguments": as_object(call.arguments)}}
            for call in map(repaired, message.tool_calls)
        ],
        "tool_call_id": message.tool_call_id,
        "tool_name": tool_names.get(message.tool_call_id),
    }
    return {"role": message.role, "content": message.text} | {name: value for name, value in optional.items() if value}
