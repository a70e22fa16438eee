"""Replies of the type that `output=` names."""

import functools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from openprogram.agentic_programming.calls.asking import Answer, ask, unusable
from openprogram.agentic_programming.calls.text_feed import TextFeed
from openprogram.core import typed_replies
from openprogram.core.protocol import Message, ModelRequest
from openprogram.errors import OutputError

_FENCED = re.compile(r"```[\w-]*\s*\n(.*?)```", re.DOTALL)


class _ByRepr:
    """A type as a cache's key. Some cannot be hashed, and `Literal["a", "b"]` equals `Literal["b", "a"]`."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        self._text = repr(kind)

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByRepr) and (self._text, self.kind) == (other._text, other.kind)


@functools.lru_cache(maxsize=64)
def _adapter_and_schema(key: _ByRepr) -> tuple[Any, dict[str, Any]]:
    """Making a schema takes longer than all the rest of a replayed call."""
    from pydantic import PydanticUserError, TypeAdapter

    if isinstance(key.kind, str):  # Pydantic would evaluate it, and it may be an agent's argument
        raise TypeError(f"output must be a type, not the text {key.kind!r}")
    try:
        adapter = TypeAdapter(key.kind)
        return adapter, adapter.json_schema()
    except PydanticUserError:
        raise TypeError(f"output must be a type that Pydantic validates, not {key.kind!r}") from None


class Output:
    """With no type, or `str`, a reply is its text."""

    def __init__(self, kind: Any) -> None:
        self.schema: dict[str, Any] | None = None
        if kind is not None and kind is not str:
            adapter, self.schema = _adapter_and_schema(_ByRepr(kind))
            self._validate: Callable[[str], Any] = adapter.validate_json

    @classmethod
    def of_data(cls, schema: dict[str, Any], check: Callable[[Any], object]) -> "Output":
        """A reply is plain JSON data, as the model wrote it. `check` raises ValueError if that does not fit."""

        def validate(text: str) -> Any:
            data = json.loads(text)
            check(data)
            return data

        output = cls(None)
        output.schema = schema
        output._validate = validate
        return output

    def system(self, system: str | None) -> tuple[Message, ...]:
        """The system message, if any: the author's, and the form of the answer for providers without schemas."""
        parts = [system] if system else []
        if self.schema is not None:
            parts.append(typed_replies.instruction(self.schema))
        return (Message("system", "\n\n".join(parts)),) if parts else ()

    def read(self, request: ModelRequest, answer: Answer, feed: TextFeed | None = None) -> tuple[Any, str]:
        """The value in the answer to `request`, or in the answer to one more, and the text that held it."""
        text = answer.text()
        try:
            value = text if self.schema is None else self._parse(text)
            return value, text
        except ValueError as error:
            complaint = typed_replies.complaint(problems(error))
        turn = Message("assistant", answer.reply.text, opaque=answer.reply.opaque)
        messages = (*request.messages, turn, Message("user", complaint))
        second = ask(replace(request, messages=messages, schema=self.schema), feed)
        try:
            if second.reply.tool_calls:
                raise ValueError("it called a tool instead")
            return self._parse(second.text()), second.text()
        except ValueError as error:
            message = f"The model twice gave a reply that does not fit the output type: {problems(error)}"
            raise unusable(OutputError(message), answer, second) from None

    def from_data(self, value: Any) -> Any:
        """JSON data, such as a person's correction, in this type."""
        return value if self.schema is None else self._validate(json.dumps(value))

    def _parse(self, text: str) -> Any:
        errors = []
        for candidate in _json_candidates(text.strip()):
            try:
                return self._validate(candidate)
            except ValueError as error:
                errors.append(error)
        raise errors[0]


def _json_candidates(text: str) -> Iterator[str]:
    """The JSON in a reply: all of it, a fenced block, or a container amid prose. Last, the text as one string."""
    spans = [text[text.find(first) : text.rfind(last) + 1] for first, last in ("{}", "[]") if first in text]
    for candidate in [text, *_FENCED.findall(text)[-1:], *sorted(spans, key=len)[-1:]]:
        try:
            value = json.loads(candidate)
        except (ValueError, RecursionError):
            continue
        yield candidate
        if isinstance(value, dict) and list(value) == ["value"]:  # as providers wrap a schema that is no object
            yield json.dumps(value["value"])
        return
    yield json.dumps(text)


def problems(error: ValueError) -> str:
    """Pydantic's complaints in one line."""
    if not hasattr(error, "errors"):
        return str(error)
    lines = []
    for problem in error.errors()[:10]:
        location = ".".join(map(str, problem["loc"])) or "value"
        lines.append(f"{location}: {problem['msg']}")
    return "; ".join(lines)
