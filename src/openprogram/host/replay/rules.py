"""Which record answers which request. No I/O: this is a function of the stored calls and the requests so far."""

from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from openprogram.core.globs import matches
from openprogram.core.protocol import FIRST_TASK_INDEX, FileUse
from openprogram.host.replay.records import Record, Records
from openprogram.journal.rows import Attempt, StoredCall


@dataclass(slots=True)
class Branch:
    """A branch as it runs, with the end positions of the writes that precede its next call."""

    name: str = ""
    outer: "Branch | None" = None
    anything: int = 0
    files: dict[str, int] = field(default_factory=dict)
    newest: int = 0
    in_task: bool = False

    def fork(self, index: int) -> "Branch":
        in_task = self.in_task or index >= FIRST_TASK_INDEX
        return Branch(f"{self.name}{index}.", self, self.anything, newest=self.newest, in_task=in_task)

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
        if file is None or not self.newest:
            return self.newest
        horizon = self.anything
        branch: Branch | None = self
        while branch:
            if file.is_glob:
                for path, position in branch.files.items():
                    if position > horizon and (path.endswith(".gitignore") or matches(file.path, path)):
                        horizon = position
            else:
                horizon = max(horizon, branch.files.get(file.path, 0))
            branch = branch.outer
        return horizon


def last_change(attempts: list[Attempt]) -> int:
    """The first attempt since the program or its inputs last changed."""
    executed = [attempt for attempt in attempts if attempt.fingerprint]
    first = 0
    for attempt in reversed(executed):
        if attempt.fingerprint != executed[-1].fingerprint:
            break
        first = attempt.number
    return max([first, *(attempt.number for attempt in attempts if attempt.rerun or attempt.diverged)])


class Replay:
    """Hands out each record at most once. Records last claimed before the attempt `changed` are free for any branch.

    `older` gives the records of a key from before the latest rerun, which are loaded only when they are asked for.
    """

    def __init__(
        self, records: Records, attempts: list[Attempt], older: Callable[[str], Iterable[StoredCall]] | None = None
    ) -> None:
        self.records = records
        self.changed, self.attempt = last_change(attempts), attempts[-1].number
        self._older, self._looked_up = older, set[str]()
        self._by_branch: dict[tuple[str, str], list[Record]] = defaultdict(list)  # the next one is last
        self._free: dict[str, list[Record]] = defaultdict(list)  # oldest first
        self._file_states: dict[tuple[str, str | None], int] = {}  # the newest write that left a file so
        self._file_edits: dict[tuple[str, str | None], int] = {}
        self._known: set[tuple[str, str]] = set()  # the keys that each branch has asked for since `changed`
        self._expected: dict[str, set[str]] = defaultdict(set)  # those that it has a record for, and has yet to ask
        self._usable = [record for record in records.values() if record.usable]
        for record in records.values():
            if record.path and record.hash and record.state != "failed":
                self._file_states[record.path, record.hash] = record.id
                if not record.replaces_file:
                    self._file_edits[record.path, record.hash] = record.id
            if record.claimed[0] >= self.changed:
                self._known.add((record.key, record.branch))
        self._askers = Counter(key for key, _ in self._known)
        for record in self._usable:
            if record.claimed[0] < self.changed or record.effect == "once":
                self._free[record.key].append(record)
            if record.claimed[0] >= self.changed:
                self._expected[record.branch].add(record.key)
        reserved = [record for record in records.values() if record.reserves_place]
        self.has_reservations = bool(reserved)
        for record in sorted((*self._usable, *reserved), key=self._precedence):
            self._by_branch[record.key, record.branch].append(record)
        self.uncertain = [record for record in self._usable if record.uncertain]
        self._forks = {
            place: deque(sizes) for (number, place), sizes in records.forks.items() if number >= self.changed
        }

    def _precedence(self, record: Record) -> tuple[int, int, int]:
        """Among identical requests the highest answers first: the latest attempt's, in the order that it made them."""
        attempt, call = record.claimed
        return (attempt, -call, -record.id) if call > self.records.since else (0, -record.place, 0)

    def take_reservation(self, key: str, branch: Branch) -> Record | None:
        """The record that keeps this live call's place, if it is being redone."""
        own = self._by_branch.get((key, branch.name))
        return own.pop() if own and own[-1].reserves_place else None

    def take(
        self, key: str, branch: Branch, file: FileUse | None = None, is_current: Callable[[Record], bool] = bool
    ) -> Record | None:
        """The record for this request. It may be uncertain, or an unfinished file write that turns out to be done.

        `is_current` says whether the files that a record read are still as it saw them.
        """
        if self._older and key not in self._looked_up:
            self._look_up(key, self._older)
        if expected := self._expected.get(branch.name):
            expected.discard(key)
        own, free = self._by_branch.get((key, branch.name)), self._free.get(key)
        if not own and not free:
            return None
        horizon = branch.horizon(file)
        while own:
            if own[-1].reserves_place:
                return None
            record = own.pop()  # horizons only grow, so one that is stale for this branch stays so
            if not record.taken and self._holds(record, horizon, file) and is_current(record):
                return self._hand_out(record)
        if free:
            may_outlive = free[0].effect in (None, "once") or file is not None or free[0].corrected
            index = 0 if may_outlive else bisect_right(free, horizon, key=lambda record: record.id)
            while index < len(free):
                if free[index].taken or free[index].discarded:
                    del free[index]
                elif self._holds(free[index], horizon, file) and is_current(free[index]):
                    return self._hand_out(free.pop(index))
                else:
                    index += 1
        return None

    def _look_up(self, key: str, older: Callable[[str], Iterable[StoredCall]]) -> None:
        self._looked_up.add(key)
        if found := [self.records.add(call) for call in older(key) if call.id not in self.records]:
            if len(found) > 1:
                found.sort(key=lambda record: record.place)
            self._free[key][:0] = found
            for record in found:
                self._by_branch[key, record.branch].insert(0, record)

    def _holds(self, record: Record, horizon: int, file: FileUse | None) -> bool:
        if record.discarded:
            return False
        if record.effect is None or (record.effect == "once" and record.state != "failed") or record.corrected:
            return True
        if record.position <= self.records.since:  # a read from before the rerun: its hash alone decides
            return True
        if record.inner and any(member.taken for member in record.family()):
            return False  # it would give one answer twice
        if record.position > horizon and not (record.path and record.state == "open") and not self._overwritten(record):
            return True
        if record.path is None or file is None or record.state == "failed":
            return False
        # Doing a whole-file write again is safe, so only later edits of its text excuse it.
        later = self._file_edits if record.replaces_file else self._file_states
        return bool(record.hash) and (record.hash == file.now or later.get((record.path, file.now), 0) > record.id)

    def _overwritten(self, record: Record) -> bool:
        """Whether an attempt that did without this write has made one of its own, as when an edit is taken back."""
        if record.inner:
            return any(self._is_overwritten_write(member) for member in record.family())
        return self._is_overwritten_write(record)

    def _is_overwritten_write(self, record: Record) -> bool:
        if record.effect != "write" or record.uncertain:
            return False
        # The same program may simply not have reached this record yet, so of its writes only those to one file count.
        return any(
            attempt > record.claimed[0]
            and (
                record.path is not None and record.path in paths
                if attempt >= self.changed
                else record.path is None or not paths.isdisjoint((record.path, None))
            )
            for attempt, paths in self.records.written.items()
        )

    def _hand_out(self, record: Record) -> Record:
        record.taken = True
        for member in record.family() if record.inner else ():
            member.taken = True
            self._expected[member.branch].discard(member.key)
        return record

    def strays_from_its_records(self, keys: Sequence[str], branch: Branch) -> bool:
        """Whether a request shows that the inputs have changed: at this point its branch used to make another.

        Asyncio tasks may share out their work anew, as from a queue. So it also counts if a task makes a request that
        one other branch made before.
        """
        if any((key, branch.name) in self._known for key in keys):
            return False
        return bool(self._expected.get(branch.name)) or (branch.in_task and any(self._askers[key] == 1 for key in keys))

    def forks_differently(self, place: tuple[str, str, int], size: str) -> bool:
        """Whether a `parallel` has another number of branches than it had at this point of the last attempt."""
        earlier = self._forks.get(place)
        return bool(earlier and earlier.popleft() != size)

    def free_all(self) -> None:
        """The inputs have changed. That may have moved every item to another branch, just as an edit may."""
        for record in self._usable:
            if record.claimed[0] >= self.changed and record.effect != "once":
                self._free[record.key].append(record)
        for records in self._free.values():
            records.sort(key=lambda record: record.id)
        self.changed, self._forks = self.attempt, {}
        self._expected.clear()

    def is_as_left(self, file: FileUse) -> bool:
        """Whether the file is as one of the run's file tools left it."""
        return (file.path, file.now) in self._file_states

    def writes_not_taken(self) -> list[Record]:
        """Finished writes since the latest rerun that no call has taken. Their effects still stand."""
        return [
            record
            for record in self.records.values()
            if record.writes and record.state == "done" and not record.taken and record.id > self.records.since
        ]
