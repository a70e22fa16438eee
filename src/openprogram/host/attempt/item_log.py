"""What each item of an attempt read and gave, noted as it goes. A version keeps this, to be compared with the next."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from openprogram.core.protocol import Applied, Outcome
from openprogram.core.text import item_name
from openprogram.core.values import to_plain
from openprogram.core.wire import digest
from openprogram.host.edits.comparing import ItemSummary
from openprogram.journal import StoredCall

_HASH_LENGTH = 10


@dataclass(slots=True)
class LoggedItem:
    """`sources` are the hashes of the files, pages and other tools' results that it read."""

    name: str
    row: StoredCall
    sources: set[str] = field(default_factory=set)
    has_ended: bool = False
    result: Any = None
    applied: tuple[Applied, ...] = ()


class ItemLog:
    """Only of the items that are no part of another item or of a tool."""

    def __init__(self) -> None:
        self.by_name: dict[str, list[LoggedItem]] = {}
        self._outer_sources: set[str] = set()

    def begin(self, row: StoredCall, shown: Any) -> LoggedItem:
        item = LoggedItem(item_name(to_plain(shown), row.copy_number), row)
        self.by_name.setdefault(item.name, []).append(item)
        return item

    def end(self, item: LoggedItem, outcome: Outcome) -> None:
        item.has_ended = True
        item.result = {"error": outcome.failure.type} if outcome.failure else to_plain(outcome.value)
        item.applied = outcome.applied

    def note_read(self, item: LoggedItem | None, row: StoredCall, outcome: Outcome) -> None:
        """`row` is that of the record."""
        if row.effect != "read" or row.is_glob or row.trait == "question":
            return
        if item:
            item.sources.add((row.file_hash or digest(outcome.value))[:_HASH_LENGTH])
        elif row.file_hash:
            self._outer_sources.add(row.file_hash)

    def outer_sources(self) -> str:
        return digest(sorted(self._outer_sources))[:_HASH_LENGTH]

    def summary(self, hash_of: Callable[[str], str]) -> dict[str, ItemSummary]:
        """An item that read nothing, but names a file, has that file as its source: plain Python may have opened it."""
        found = {}
        for name, items in self.by_name.items():
            if all(item.has_ended for item in items):
                sources = {source for item in items for source in item.sources} or {hash_of(name)[:_HASH_LENGTH]}
                ordered = sorted(items, key=lambda item: item.row.id)
                found[name] = ItemSummary([item.result for item in ordered], sorted(filter(None, sources)))
        return found
