"""Turn messages into tokens, so that no text in a message can pose as a control token."""

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from openprogram.core.protocol import Message
from openprogram.embedded.engine.server import Server
from openprogram.errors import ModelError

_SLOT = re.compile(r"@@(\d+)@@")
_ASSISTANT = "<|im_start|>assistant\n<think>\n\n</think>\n"


@dataclass(frozen=True)
class Prompt:
    """`fixed` counts the leading tokens that belong to the request's fixed messages."""

    tokens: tuple[int, ...]
    fixed: int


class Tokenizer:
    """The served model's vocabulary and chat template."""

    def __init__(self, server: Server) -> None:
        self._server = server
        properties = server.call("/props")
        self._is_smollm3 = "/system_override" in properties["chat_template"]
        self.encode = lru_cache(maxsize=256)(self._encode)
        self._start = tuple(server.call("/tokenize", {"content": "", "add_special": True})["tokens"][:1])
        self.end = self.encode(properties["eos_token"], special=True)
        self.context_tokens: int = properties["default_generation_settings"]["n_ctx"]

    def _encode(self, text: str, special: bool = False) -> tuple[int, ...]:
        return tuple(self._server.call("/tokenize", {"content": text, "parse_special": special})["tokens"])

    def prompt(self, messages: Sequence[Message], fixed_messages: int) -> Prompt:
        tokens: list[int] = []
        fixed = 0
        for position, piece in enumerate(_SLOT.split(self._frame(messages))):
            if position % 2 == 0:
                tokens += self.encode(piece, special=True)
                continue
            if fixed_messages and int(piece) == fixed_messages:
                fixed = len(tokens)
            tokens += self.encode(messages[int(piece)].text)
        start = () if tuple(tokens[:1]) == self._start else self._start
        if fixed:
            fixed += len(start)
        return Prompt((*start, *tokens), fixed)

    def _frame(self, messages: Sequence[Message]) -> str:
        """The conversation with a numbered slot for each message's text."""
        roles = ["user" if message.role == "tool" else message.role for message in messages]
        if self._is_smollm3:  # its own template inserts today's date, which would end every cached prefix at midnight
            heads = [_ASSISTANT if role == "assistant" else f"<|im_start|>{role}\n" for role in roles]
            return "".join(f"{head}@@{number}@@<|im_end|>\n" for number, head in enumerate(heads)) + _ASSISTANT
        turns = [(role, f"@@{number}@@") for number, role in enumerate(roles)]
        with suppress(ModelError):
            return self._fill_template(turns)
        return self._fill_template(_alternating(turns))

    def _fill_template(self, turns: Sequence[tuple[str, str]]) -> str:
        """Raises ModelError if the template refuses a turn, or leaves one out."""
        messages = [{"role": role, "content": slots} for role, slots in turns]
        body = {"messages": messages, "chat_template_kwargs": {"enable_thinking": False}}
        frame = str(self._server.call("/apply-template", body)["prompt"])
        if not all(slots in frame for _, slots in turns):
            raise ModelError("The model's chat template leaves out a message. Choose another model with --model")
        return frame


def _alternating(turns: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """For a template that knows no system message, or wants the user and the assistant to take turns."""
    runs = itertools.groupby(turns, key=lambda turn: "assistant" if turn[0] == "assistant" else "user")
    return [(role, "\n\n".join(slot for _, slot in run)) for role, run in runs]
