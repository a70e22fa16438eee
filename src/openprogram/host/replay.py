"""Which record answers which request. No I/O: this is a function of the stored calls and the requests so far."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from openprogram.core.globs import matches
from openprogram.core.protocol import Effect, FileUse
from openprogram.journal.rows import Attempt, State, StoredCall


@dataclass(slots=True, eq=False)
class Record:
    """A stored answer. `id` and `ended` are positions; `claimed` is the attempt and call that last made or took it."""

    id: int
    key: str
    effect: Effect | None
    state: State
    ended: int | None
    discarded: bool
    path: str | None
    hash: str | None
    replaces_file: bool
    branch: str
    claimed: tuple[int, int]
    inner: "list[Record] | None" = None
    taken: bool = False

    @property
    def writes(self) -> bool:
        return self.effect in ("write", "once")

    @property
    def uncertain(self) -> bool:
        """Built-in file writes never are: the file shows whether they happened."""
        return not self.discarded and self.writes and self.path is None and self.state in ("open", "uncertain")

    def family(self) -> "Iterator[Record]":
        """This record, and all that were made or taken inside it."""
        yield self
        for record in self.inner or ():
            yield from record.family()


@dataclass(slots=True)
class Branch:
    """A branch as it runs, with the end positions of the writes that precede its next call."""

    branch: str = ""
    outer: "Branch | None" = None
    anything: int = 0
    files: dict[str, int] = field(default_factory=dict)
    newest: int = 0

    def fork(self, index: int) -> "Branch":
        return Branch(f"{self.branch}{index}.", self, self.anything, newest=self.newest)

    def join(self, other: "Branch") -> None:
        self.wrote(None, other.anything)
        for path, position in other.files.items():
            self.wrote(path, position)

    def wrote(self, path: str | None, position: int) -> None:
        """A write ended: to one file, or with None to anything."""
        self.newest = max(self.newest, position)
        if path is None:
            self.anything = max(self.anything, position)
        else:
            self.files[path] = max(self.files.get(path, 0), position)

    def horizon(self, file: FileUse | None) -> int:
        """A record that started before this position is stale for a call that touches `file`, or anything."""
        if file is None:
            return self.newest
        horizon = self.anything
        lane: Branch | None = self
        while lane:
            if file.is_glob:
                for path, position in lane.files.items():
                    if position > horizon and (path.endswith(".gitignore") or matches(file.path, path)):
                        horizon = position
            else:
                horizon = max(horizon, lane.files.get(file.path, 0))
            lane = lane.outer
        return horizon


def last_edit(attempts: list[Attempt]) -> int:
    """The first attempt since the program last changed."""
    executed = [attempt for attempt in attempts if attempt.fingerprint]
    first = 0
    for attempt in reversed(executed):
        if attempt.fingerprint != executed[-1].fingerprint:
            break
        first = attempt.number
    return first


def read_records(calls: Iterable[StoredCall]) -> tuple[dict[int, Record], int]:
    """Every record by id, oldest first, and the last position used."""
    records: dict[int, Record] = {}
    inside: dict[int | None, Record] = {}  # for a call made within a tool, the nearest such tool
    clock = 0
    for call in calls:
        clock = max(clock, call.ended or call.id)
        record = None
        if call.source is not None:
            record = records[call.source]
            for member in record.family():
                member.branch, member.claimed = call.branch, (call.attempt, call.id)
        elif call.key:
            record = records[call.id] = Record(
                call.id, call.key, call.effect, call.state, call.ended, bool(call.discarded),
                call.path, call.hash, call.name == "write_file", call.branch, (call.attempt, call.id),
            )  # fmt: skip
        if call.parent and (tool := records.get(call.parent) or inside.get(call.parent)):
            if record is None:
                inside[call.id] = tool
            elif tool.inner is None:
                tool.inner = [record]
            else:
                tool.inner.append(record)
    return records, clock


class Replay:
    """Hands out each record at most once. Records last claimed before the attempt `edited` are free for any branch."""

    def __init__(self, calls: Iterable[StoredCall], edited: int) -> None:
        self._records, self.clock = read_records(calls)
        self._by_branch: dict[tuple[str, str], list[Record]] = defaultdict(list)  # the next one is last
        self._free: dict[str, list[Record]] = defaultdict(list)  # oldest first
        self._file_states: dict[tuple[str, str | None], int] = {}  # the newest write that left a file so
        self._file_edits: dict[tuple[str, str | None], int] = {}
        usable = []
        for record in self._records.values():
            if record.path and record.hash and record.state != "failed":
                self._file_states[record.path, record.hash] = record.id
                if not record.replaces_file:
                    self._file_edits[record.path, record.hash] = record.id
            if not record.discarded and (record.state in ("done", "failed") or record.writes):
                usable.append(record)
                if record.claimed[0] < edited or record.effect == "once":
                    self._free[record.key].append(record)
        usable.sort(key=lambda record: (record.claimed[0], -record.claimed[1], -record.id))
        for record in usable:
            self._by_branch[record.key, record.branch].append(record)
        self.uncertain = [record for record in usable if record.uncertain]

    def take(self, key: str, lane: Branch, file: FileUse | None = None) -> Record | None:
        """The record for this request. It may be uncertain, or an unfinished file write that turns out to be done."""
        own, free = self._by_branch.get((key, lane.branch)), self._free.get(key)
        if not own and not free:
            return None
        horizon = lane.horizon(file)
        while own:
            record = own.pop()  # horizons only grow, so one that is stale for this branch stays so
            if not record.taken and self._holds(record, horizon, file):
                return self._hand_out(record)
        if free:
            may_outlive = free[0].effect in (None, "once") or free[0].path is not None
            index = 0 if may_outlive else bisect_right(free, horizon, key=lambda record: record.id)
            while index < len(free):
                if free[index].taken:
                    del free[index]
                elif self._holds(free[index], horizon, file):
                    return self._hand_out(free.pop(index))
                else:
                    index += 1
        return None

    def _holds(self, record: Record, horizon: int, file: FileUse | None) -> bool:
        if record.effect is None or (record.effect == "once" and record.state != "failed"):
            return True
        if record.inner and any(member.taken for member in record.family()):
            return False  # it would give one answer twice
        if record.id > horizon and not (record.path and record.state == "open"):
            return True
        if record.path is None or file is None or record.state == "failed":
            return False
        # Doing a whole-file write again is safe, so only later edits of its text excuse it.
        later = self._file_edits if record.replaces_file else self._file_states
        return bool(record.hash) and (record.hash == file.now or later.get((record.path, file.now), 0) > record.id)

    @staticmethod
    def _hand_out(record: Record) -> Record:
        for member in record.family() if record.inner else (record,):
            member.taken = True
        return record

    def is_as_left(self, file: FileUse) -> bool:
        """Whether the file is as one of the run's writes left it."""
        return (file.path, file.now) in self._file_states

    def writes_not_taken(self) -> list[Record]:
        """Finished writes of earlier attempts that no call has taken. Their effects still stand."""
        return [r for r in self._records.values() if r.writes and r.state == "done" and not r.taken]
