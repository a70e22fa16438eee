"""Large values, stored in compressed pieces that a run's versions share.

Where a piece ends depends only on the bytes just before. So a value that differs in one place adds one piece.
"""

import hashlib
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from openprogram.core.wire import dumps
from openprogram.errors import JournalError
from openprogram.journal.call_reader import OF_RUN
from openprogram.journal.database import Database, Statement

_POSSIBLE_END = re.compile(rb'["}\]],|\\n')
_WINDOW = 64
_ONE_END_IN = 256
_SHORTEST = 4096
_LONGEST = 1 << 17
_AT_ONCE = 200


class Chunks:
    """One run's. What is `put` is stored by the `statement`."""

    def __init__(self, database: Database, run_id: str) -> None:
        self._database = database
        self._run_id = run_id
        self._new: dict[str, bytes] = {}

    def put(self, value: Any) -> tuple[str, ...]:
        return () if value is None else self.put_bytes(dumps(value).encode())

    def put_bytes(self, data: bytes) -> tuple[str, ...]:
        names = []
        for piece in _pieces(data):
            names.append(hashlib.sha256(piece).hexdigest()[:20])
            self._new[names[-1]] = piece
        return tuple(names)

    def put_whole(self, name: str, data: bytes) -> None:
        self._new[name] = data

    def has(self, name: str) -> bool:
        return any(self._select("hash", [name]))

    def get(self, names: Sequence[str]) -> Any:
        return json.loads(self.get_bytes(names)) if names else None

    def get_bytes(self, names: Sequence[str]) -> bytes:
        found = {name: self._new[name] for name in names if name in self._new}
        try:
            for name, data in self._select("hash, data", [name for name in names if name not in found]):
                found[name] = zlib.decompress(data)
            return b"".join(found[name] for name in names)
        except (KeyError, zlib.error):
            raise JournalError(f"The journal is damaged: a version of run {self._run_id} has lost a part") from None

    def statement(self) -> Statement:
        stored = {name for (name,) in self._select("hash", list(self._new))}
        rows = [[name, zlib.compress(data, 1), self._run_id] for name, data in self._new.items() if name not in stored]
        return "INSERT INTO chunks SELECT number, ?, ? FROM runs WHERE id = ? ON CONFLICT DO NOTHING", rows

    def _select(self, columns: str, names: list[str]) -> Iterator[tuple[Any, ...]]:
        for start in range(0, len(names), _AT_ONCE):
            some = names[start : start + _AT_ONCE]
            sql = f"SELECT {columns} FROM chunks WHERE {OF_RUN} AND hash IN ({', '.join('?' for _ in some)})"
            yield from self._database.read(sql, [self._run_id, *some])


def _pieces(data: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(data):
        end = start + _LONGEST
        for found in _POSSIBLE_END.finditer(data, start + _SHORTEST, end):
            if zlib.crc32(data[found.end() - _WINDOW : found.end()]) % _ONE_END_IN == 0:
                end = found.end()
                break
        yield data[start:end]
        start = end
