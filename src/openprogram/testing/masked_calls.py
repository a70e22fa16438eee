"""Finds a call in an export whose secrets are masked. Its keys are hashes of texts that a replay no longer has."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping

from openprogram.core.protocol import Call
from openprogram.core.wire import dumps
from openprogram.secrecy.masks import MASK
from openprogram.testing.export import ExportedCall


class MaskedCalls:
    """A call matches by its input, in which a mask stands for any text. A test may then use any value for a secret."""

    def __init__(self, calls: Mapping[str, ExportedCall]) -> None:
        self._keys: dict[str, list[str]] = defaultdict(list)
        for key, call in calls.items():
            self._keys[_text_of(call)].append(key)
        self._pieces = {text: MASK.split(text)[::2] for text in self._keys if MASK.search(text)}

    def keys_like(self, call: Call) -> Iterator[str]:
        text = _text_of(call)
        yield from self._keys.get(text, ())
        for exported, pieces in self._pieces.items():
            if _fits(text, pieces):
                yield from self._keys[exported]


def _text_of(call: Call | ExportedCall) -> str:
    name = "" if call.kind == "model" else call.name
    return json.dumps([call.kind, name, json.loads(dumps(call.input))], sort_keys=True)


def _fits(text: str, pieces: list[str]) -> bool:
    """Whether the text is these pieces, with anything between them."""
    first, *middle, last = pieces
    if not text.startswith(first):
        return False
    reached = len(first)
    for piece in middle:
        start = text.find(piece, reached)
        if start < 0:
            return False
        reached = start + len(piece)
    return text.endswith(last, reached)
