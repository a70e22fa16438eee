"""A run's records, as read from its stored calls."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from openprogram.core.protocol import Effect, FileUse
from openprogram.core.wire import digest, dumps
from openprogram.journal.rows import State, StoredCall
from openprogram.journal.store import parse

_ESCAPED = "//"  # no resolved path begins so


@dataclass(slots=True, eq=False)
class Record:
    """A stored answer. `id` and `ended` are positions; `claimed` is the attempt and call that last made or took it.

    `position` is where it counts as made. For a read from before a rerun, that is where the rerun first took it.
    """

    row: StoredCall
    id: int
    key: str
    effect: Effect | None
    state: State
    discarded: int
    path: str | None
    branch: str
    claimed: tuple[int, int]
    position: int
    inner: "list[Record] | None" = None
    taken: bool = False

    @property
    def hash(self) -> str | None:
        return self.row.hash

    @property
    def extra(self) -> dict[str, Any]:
        return parse(self.row.extra) if self.row.extra else {}

    @property
    def place(self) -> int:
        """Its order among identical requests. A call that is redone keeps that of the one it replaces."""
        return int(self.extra.get("place", self.id))

    @property
    def reserves_place(self) -> bool:
        return self.state in ("open", "asked") and not self.discarded and "place" in self.extra

    @property
    def replaces_file(self) -> bool:
        return self.row.name in ("write_file", "write_table")

    @property
    def corrected(self) -> bool:
        return self.row.extra is not None and '"corrected":true' in self.row.extra

    @property
    def reads(self) -> FileUse | None:
        """What a built-in reading tool touched."""
        extra = self.extra
        return FileUse(extra["reads"], extra.get("glob", False)) if "reads" in extra else None

    @property
    def writes(self) -> bool:
        return self.effect in ("write", "once")

    @property
    def uncertain(self) -> bool:
        """Built-in file writes never are: the file shows whether they happened."""
        return self.state in ("open", "uncertain") and not self.discarded and self.writes and self.path is None

    @property
    def usable(self) -> bool:
        if self.discarded:
            return False
        return self.state in ("done", "failed") or (self.writes and self.state in ("open", "uncertain"))

    @property
    def waits(self) -> bool:
        """Whether it is a call that was put to a person, and has not been made."""
        return self.state in ("asked", "held", "cleared") and not self.discarded

    def family(self) -> "Iterator[Record]":
        """This record, and all that were made or taken inside it."""
        yield self
        for record in self.inner or ():
            yield from record.family()


class Records(dict[int, Record]):
    """Every record by id, oldest first. `clock` is the last position used, and `since` that of the latest rerun.

    `written` has the files that each attempt wrote live, with None for a write that may have touched any. `forks` has
    the sizes of the `parallel` calls at each place of the latest attempt that made one there.
    """

    def __init__(self, calls: Iterable[StoredCall], since: int = 0) -> None:
        self.since = self.clock = since
        self.corrections: dict[str, StoredCall] = {}
        self.written: dict[int, set[str | None]] = {}
        forks: dict[tuple[str, str, int], tuple[int, list[str]]] = {}
        inside: dict[int | None, Record] = {}  # for a call made within a tool, the nearest such tool
        for call in calls:
            self.clock = max(self.clock, call.ended or call.id)
            record = self._read(call)
            if call.kind == "parallel" and call.hash:
                if forks.get(place := (call.branch, call.name, call.line), (0,))[0] != call.attempt:
                    forks[place] = call.attempt, []
                forks[place][1].append(call.hash)
            if call.parent and call.id > since and (tool := self.get(call.parent) or inside.get(call.parent)):
                if record is None:
                    inside[call.id] = tool
                else:
                    tool.inner = tool.inner or []
                    tool.inner.append(record)
        self.forks = {(attempt, place): sizes for place, (attempt, sizes) in forks.items()}
        for record in self.values():
            if record.id <= since and record.effect == "once":
                record.inner = [self[member] for member in record.extra.get("inner", ()) if member in self] or None

    def _read(self, call: StoredCall) -> Record | None:
        if call.source is not None:
            record = self[call.source]
            for member in record.family():
                member.branch, member.claimed = call.branch, (call.attempt, call.id)
            if record.position <= self.since and record.effect == "read":
                record.position = call.id
            return record
        if not call.key:
            return None
        if not call.attempt:
            if not call.discarded:
                self.corrections[call.key] = call
            return None
        record = self.add(call)
        if record.writes and call.id > self.since and not record.waits:
            self.written.setdefault(call.attempt, set()).add(record.path)
        return record

    def add(self, call: StoredCall) -> Record:
        record = self[call.id] = Record(
            call, call.id, call.key or "", call.effect, call.state, call.discarded,
            call.path and real_path(call.path), call.branch, (call.attempt, call.id), call.id,
        )  # fmt: skip
        return record


def with_extra(call: StoredCall, **values: Any) -> StoredCall:
    call.extra = dumps(parse(call.extra) | values if call.extra else values)
    return call


def stored_path(path: str) -> str:
    """A database takes only Unicode, and a file's name may be any bytes."""
    return path if path.isprintable() else _ESCAPED + dumps(path)


def real_path(stored: str) -> str:
    return parse(stored[len(_ESCAPED) :]) if stored.startswith(_ESCAPED) else stored


def pinned_identity(identity: str, branch: str, number: int) -> str:
    """The key of a correction to one of several identical calls."""
    return digest([identity, branch, number])
