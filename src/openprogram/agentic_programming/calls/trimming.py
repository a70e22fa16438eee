"""An agent's conversation, kept within the context. Only its content decides, so a replay trims alike."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from openprogram.agentic_programming.calls.results import cut
from openprogram.core.protocol import Message, ToolCall, ToolSpec

_KEPT = 200  # characters of an old text
_PER_MESSAGE = 10  # tokens of ids and framing
_DROPPED = "[Earlier steps were left out to fit the context.]\n"

Turn = list[Message]
"""What the model said, and the results that answer it. Services refuse one without the other."""


class Conversation:
    """The opening messages, which are never changed, and the turns that follow."""

    def __init__(self, opening: Sequence[Message], tools: Sequence[ToolSpec], context_tokens: int) -> None:
        self._opening = tuple(opening)
        self._turns: list[Turn] = []
        tool_definitions = json.dumps([[tool.name, tool.description, tool.parameters] for tool in tools])
        fixed = _size(opening) + _tokens(tool_definitions)
        self._room = max(context_tokens - fixed, context_tokens // 4)

    @property
    def messages(self) -> tuple[Message, ...]:
        return (*self._opening, *(message for turn in self._turns for message in turn))

    def add(self, turn: Turn) -> None:
        self._turns.append(turn)
        if self._used() > self._room * 0.75:
            self._trim(self._room // 2)  # well under, so that a provider's prompt cache lasts for some turns

    def make_room(self) -> bool:
        """After an overflow: trim, and stay below this size from now on. False if nothing more can go."""
        self._room = self._used()
        self._trim(self._room // 2)
        return self._used() < self._room

    def _used(self) -> int:
        return sum(map(_size, self._turns))

    def _trim(self, tokens: int) -> None:
        """Shorten old turns; then the newest results, which the model has not seen; then drop the oldest turns."""
        if not self._turns:
            return
        *old, newest = self._turns
        excess = self._used() - tokens
        for turn in old:
            if excess > 0:
                excess -= _size(turn)
                turn[:] = map(_shortened, turn)
                excess += _size(turn)
        old_size = sum(map(_size, old))
        newest = _fitted(newest, max(tokens - old_size, tokens // 2))
        excess = old_size + _size(newest) - tokens
        dropped = 0
        while excess > 0 and dropped < len(old):
            excess -= _size(old[dropped])
            dropped += 1
        self._turns = [*old[dropped:], newest]
        if dropped:
            first = self._turns[0]
            first[1] = replace(first[1], text=_DROPPED + first[1].text)


def _fitted(turn: Turn, tokens: int) -> Turn:
    """The turn within `tokens`. Its results share them evenly, and a short one leaves its share to the others."""
    if _size(turn) <= tokens:
        return turn
    fitted = list(turn)
    if _size(turn[:1]) > tokens // 2:
        fitted[0] = _shortened(turn[0])
    left = tokens - _size(fitted[:1])
    waiting = sorted(range(1, len(turn)), key=lambda index: _size([turn[index]]), reverse=True)
    while waiting:
        share = left // len(waiting)
        index = waiting.pop()
        result = turn[index]
        fitted[index] = replace(result, text=_cut(result.text, len(result.text) * share // _size([result])))
        left -= _size([fitted[index]])
    return fitted


def _shortened(message: Message) -> Message:
    return replace(message, text=_cut(message.text), tool_calls=tuple(map(_shortened_call, message.tool_calls)))


def _shortened_call(call: ToolCall) -> ToolCall:
    """The call with its long arguments cut, such as the text of a file. They must stay a JSON object."""
    if len(call.arguments) <= 2 * _KEPT:
        return call
    try:
        arguments = {name: _shortened_value(value) for name, value in json.loads(call.arguments).items()}
    except (ValueError, RecursionError, AttributeError):
        arguments = {}
    return replace(call, arguments=json.dumps(arguments, ensure_ascii=False))


def _shortened_value(value: Any) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return value if len(text) <= 2 * _KEPT else _cut(text)


def _cut(text: str, limit: int = _KEPT) -> str:
    limit = max(limit, _KEPT)
    return text if len(text) <= limit + _KEPT else cut(text, limit)


def _size(messages: Iterable[Message]) -> int:
    return sum(
        _PER_MESSAGE + _tokens(message.text) + sum(_tokens(call.name + call.arguments) for call in message.tool_calls)
        for message in messages
    )


def _tokens(text: str) -> int:
    """On the high side: a third of the UTF-8 bytes."""
    return len(text.encode(errors="replace")) // 3
