"""A run's records, as read from its stored calls."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from openprogram.core.protocol import Effect, FileUse
from openprogram.journal.paths import real_path
from openprogram.journal.rows import Correction, State, StoredCall
from openprogram.journal.store import parse

ForkPlace = tuple[str, str, int]
"""The branch, the name and the line of a `parallel`."""


@dataclass(slots=True, eq=False)
class Record:
    """A stored answer. `path` is the file that it wrote, if a built-in tool made it.

    `used_in` and `used_by` are the attempt and the call that last made or took it. `position` is where it counts as
    made on the run's clock. For a tool from before a rerun, that is where it was first taken since.
    """

    row: StoredCall
    id: int
    key: str
    effect: Effect | None
    state: State
    discarded: int
    path: str | None
    branch: str
    used_in: int
    used_by: int
    position: int
    is_settled: bool
    inner: "list[Record]" = field(default_factory=list)
    correction: Correction | None = None
    taken: bool = False

    @classmethod
    def of(cls, call: StoredCall) -> "Record":
        return cls(
            row=call,
            id=call.id,
            key=call.key or "",
            effect=call.effect,
            state=call.state,
            discarded=call.discarded,
            path=real_path(call.path) if call.path and call.effect != "read" else None,
            branch=call.branch,
            used_in=call.attempt,
            used_by=call.id,
            position=call.id,
            is_settled=bool(call.is_settled),
        )

    @property
    def place(self) -> int:
        """Its order among identical requests. A call that is redone keeps that of the one it replaces."""
        return self.row.place or self.id

    @property
    def reserves_place(self) -> bool:
        return self.row.place is not None and self.state in ("open", "asked") and not self.discarded

    @property
    def reads(self) -> FileUse | None:
        """What a built-in reading tool touched."""
        if self.effect != "read" or self.row.path is None:
            return None
        return FileUse(real_path(self.row.path), bool(self.row.is_glob))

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
        return self.state in ("asked", "held") and not self.discarded

    def once_calls_inside(self) -> list[int]:
        return [member.id for member in self.family() if member.effect == "once" and member is not self]

    def family(self) -> "Iterator[Record]":
        """This record, and all that were made or taken inside it."""
        yield self
        for record in self.inner:
            yield from record.family()


class Records(dict[int, Record]):
    """Every record by id, oldest first. `clock` is the last position used, and `since` that of the latest rerun.

    `written` has the files that each attempt wrote live, with None for a write that may have touched any. `forks` has,
    for each place, the latest attempt that made a `parallel` there and the hashes of their sizes.
    """

    def __init__(self, calls: Iterable[StoredCall], since: int = 0, corrections: Iterable[Correction] = ()) -> None:
        self.since = since
        self.clock = since
        self.written: dict[int, set[str | None]] = {}
        self.forks: dict[ForkPlace, tuple[int, list[str]]] = {}
        self._tools_around: dict[int | None, Record] = {}  # for a call made within a tool, the nearest such tool
        for call in calls:
            self.clock = max(self.clock, call.id, call.ended or 0)
            self._link_to_tool(call, self._read(call))
            if call.fork_hash:
                self._note_fork(call, call.fork_hash)
        for record in self.values():
            if record.id <= since and record.row.inner_once:
                record.inner = [self[member] for member in parse(record.row.inner_once) if member in self]
        for correction in corrections:
            if correction.record and correction.record in self and not correction.discarded:
                self[correction.record].correction = correction
                self[correction.record].state = "done"

    def add(self, call: StoredCall) -> Record:
        record = self[call.id] = Record.of(call)
        return record

    def _read(self, call: StoredCall) -> Record | None:
        if call.source is not None:
            return self._note_taken(self[call.source], call)
        if not call.key:
            return None
        record = self.add(call)
        if call.same_as and call.same_as in self:
            earlier = self[call.same_as]
            earlier.is_settled = True
            record.inner = list(earlier.inner)
        elif record.writes and call.id > self.since and not record.waits:
            self.written.setdefault(call.attempt, set()).add(record.path)
        return record

    def _note_taken(self, record: Record, call: StoredCall) -> Record:
        for member in record.family():
            member.branch = call.branch
            member.used_in = call.attempt
            member.used_by = call.id
        if record.position <= self.since and record.effect in ("read", "write"):
            record.position = call.id
        return record

    def _link_to_tool(self, call: StoredCall, record: Record | None) -> None:
        if call.parent is None or call.id <= self.since:
            return
        tool = self.get(call.parent) or self._tools_around.get(call.parent)
        if tool and record:
            tool.inner.append(record)
        elif tool:
            self._tools_around[call.id] = tool

    def _note_fork(self, call: StoredCall, size: str) -> None:
        place = (call.branch, call.name, call.line)
        if place not in self.forks or self.forks[place][0] != call.attempt:
            self.forks[place] = (call.attempt, [])
        self.forks[place][1].append(size)
