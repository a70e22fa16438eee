"""Keeping a long conversation within the context. Only the conversation decides, so a replay trims alike."""

from dataclasses import replace

from openprogram.agentic_programming._toolbox import cut
from openprogram.protocol import Message

_KEPT = 200


def size(messages: list[Message]) -> int:
    """In tokens, on the high side: a third of the UTF-8 bytes."""
    texts = (text for message in messages for text in (message.text, *(call.arguments for call in message.tool_calls)))
    return sum(len(text.encode(errors="replace")) for text in texts) // 3


def trim(messages: list[Message], tokens: int) -> bool:
    """Shorten tool results, oldest first, until the conversation is within `tokens`. Says whether any changed."""
    excess, changed = size(messages) - tokens, False
    for index, message in enumerate(messages):
        if excess <= 0:
            break
        if message.role == "tool" and len(message.text) > 2 * _KEPT:
            is_newest = all(later.role == "tool" for later in messages[index:])
            share = max(0.0, 1 - excess / size([message])) if is_newest else 0.0
            messages[index] = replace(message, text=cut(message.text, max(_KEPT, int(len(message.text) * share) - 50)))
            excess -= size([message]) - size([messages[index]])
            changed = True
    return changed
