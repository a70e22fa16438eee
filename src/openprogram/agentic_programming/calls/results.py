"""A tool's value as the bounded, harmless text that a model sees."""

import json
import re
from typing import Any

from openprogram.core.values import for_display, to_plain

MAX_RESULT = 30_000

_CONTROL = re.compile("[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


def shown(value: Any) -> str:
    if value is None:
        return "Done."
    if isinstance(value, bytes | bytearray):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            value = f"[{len(value)} bytes of binary data, beginning {bytes(value[:100])!r}]"
    text = value if isinstance(value, str) else json.dumps(to_plain(for_display(value)), ensure_ascii=False)
    limit = MAX_RESULT
    while True:
        spelt = _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), cut(text, limit))
        if len(spelt) <= MAX_RESULT + 1000:  # an escape is up to six times as long as its character
            return spelt or "(empty)"
        limit = limit * 2 // 3


def cut(text: str, limit: int) -> str:
    """The start and the end of a long text, saying how much is missing."""
    if len(text) <= limit:
        return text
    head = limit * 2 // 3
    return f"{text[:head]}\n[... {len(text) - limit} characters cut ...]\n{text[len(text) - (limit - head) :]}"
