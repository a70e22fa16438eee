"""`history=`: a conversation as a list of plain dicts, in the shape of OpenAI's chat messages."""

import reprlib
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from openprogram.agentic_programming.context.scope import current
from openprogram.core.notices import Notice
from openprogram.core.protocol import Message
from openprogram.core.wire import load

Turns = list[dict[str, Any]]

_SHAPE = 'Start with [], or with entries such as {"role": "user", "content": "Hello"}'


class History:
    """`messages` are the earlier turns that go with a request. The caller's list changes only in `extend`."""

    def __init__(self, turns: Turns | None) -> None:
        if turns is not None and not isinstance(turns, list):
            raise TypeError(f"history must be a list, which is extended in place, not {type(turns).__name__}. {_SHAPE}")
        self._turns = turns
        self.messages = tuple(_message(index, turn) for index, turn in enumerate(turns or ()))
        _require_results(self.messages)

    def before_prompt(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        """`messages`, with the earlier turns after the system message."""
        start = 1 if messages[0].role == "system" else 0
        return (*messages[:start], *self.messages, *messages[start:])

    def make_room(self) -> bool:
        """After an overflow, leave out the older half of the exchanges. False if there are none."""
        starts = [index for index, message in enumerate(self.messages) if message.role == "user"]
        if not starts:
            return False
        cut = starts[len(starts) // 2] if len(starts) > 1 else len(self.messages)
        system = [message for message in self.messages[:cut] if message.role == "system"]
        self.messages = (*system, *self.messages[cut:])
        text = "The history is too long for the model's context, so its oldest turns were not sent. Shorten it"
        current().host.warn(Notice(text, "history", missing="input"))
        return True

    def extend(self, messages: Iterable[Message]) -> None:
        if self._turns is not None:
            self._turns.extend([_turn(message) for message in messages])


def _turn(message: Message) -> dict[str, Any]:
    optional = {
        "tool_calls": [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ],
        "tool_call_id": message.tool_call_id,
        "is_error": message.is_error,
        "images": [asdict(image) for image in message.images],
        "opaque": message.opaque,
    }
    return {"role": message.role, "content": message.text} | {key: value for key, value in optional.items() if value}


def _message(index: int, turn: Any) -> Message:
    """Keys that mean nothing here, such as a timestamp, are ignored."""
    try:
        fields = {key: turn[key] for key in ("tool_call_id", "is_error", "images") if key in turn}
        calls = [{"id": call["id"], **call["function"]} for call in turn.get("tool_calls") or ()]
        text = (turn.get("content") or "") if calls else turn["content"]
        message = load(Message, {"role": turn["role"], "text": text, "tool_calls": calls, **fields})
    except (AttributeError, KeyError, TypeError):
        raise TypeError(f"history[{index}] is not a turn: {reprlib.repr(turn)}. {_SHAPE}") from None
    return replace(message, opaque=turn.get("opaque"))


def _require_results(messages: tuple[Message, ...]) -> None:
    """Services refuse a tool call without its result, and a result without its call."""
    waiting: set[str] = set()
    for index, message in enumerate((*messages, Message("user", ""))):
        if message.role == "tool" and message.tool_call_id in waiting:
            waiting.remove(message.tool_call_id)
        elif message.role == "tool" or waiting:
            raise ValueError(
                f"At history[{index}], a tool call and its result have been separated. "
                'To shorten a history, cut it just before an entry with the role "user"'
            )
        else:
            waiting = {call.id for call in message.tool_calls}
