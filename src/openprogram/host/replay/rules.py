"""Which record answers which request. No I/O: this is a function of the stored calls and the requests so far."""

from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable

from openprogram.core.protocol import FileUse
from openprogram.host.replay.branch import Branch
from openprogram.host.replay.records import ForkPlace, Record, Records
from openprogram.journal.rows import Attempt, StoredCall

IsCurrent = Callable[[Record], bool]


def last_change(attempts: list[Attempt]) -> int:
    """The first attempt since the program or its inputs last changed."""
    return max([last_edit(attempts), *(attempt.number for attempt in attempts if attempt.rerun or attempt.diverged)])


def last_edit(attempts: list[Attempt]) -> int:
    """The first attempt since the program last changed."""
    executed = [attempt for attempt in attempts if attempt.fingerprint]
    first = 0
    for attempt in reversed(executed):
        if attempt.fingerprint != executed[-1].fingerprint:
            break
        first = attempt.number
    return first


class Replay:
    """Hands out each record at most once. Records last used before the attempt `changed` are free for any branch.

    `older` gives the records of a key from before the latest rerun, which are loaded only when they are asked for.
    """

    def __init__(
        self, records: Records, attempts: list[Attempt], older: Callable[[str], Iterable[StoredCall]] | None = None
    ) -> None:
        self.records = records
        self.changed = last_change(attempts)
        self.attempt = attempts[-1].number
        self._older = older
        self._looked_up: set[str] = set()
        self._usable = [record for record in records.values() if record.usable]
        self.uncertain = [record for record in self._usable if record.uncertain]

        # The newest write, and the newest edit, that left a file with each hash.
        self._file_states: dict[tuple[str, str], int] = {}
        self._file_edits: dict[tuple[str, str], int] = {}
        self._index_file_writes()

        # Since `changed`: the keys that each branch has asked for, and those that it has yet to ask for again.
        self._known = {(record.key, record.branch) for record in records.values() if record.used_in >= self.changed}
        self._asker_counts = Counter(key for key, _ in self._known)
        self._expected: dict[str, set[str]] = defaultdict(set)

        self._free: dict[str, list[Record]] = defaultdict(list)  # oldest first
        for record in self._usable:
            if record.used_in < self.changed or record.effect == "once":
                self._free[record.key].append(record)
            if record.used_in >= self.changed:
                self._expected[record.branch].add(record.key)

        self._by_branch: dict[tuple[str, str], list[Record]] = defaultdict(list)  # the next one is last
        reserved = [record for record in records.values() if record.reserves_place]
        self.has_reservations = bool(reserved)
        for record in sorted((*self._usable, *reserved), key=self._precedence):
            self._by_branch[record.key, record.branch].append(record)

        self._forks = {
            place: deque(sizes) for place, (attempt, sizes) in records.forks.items() if attempt >= self.changed
        }

    def _index_file_writes(self) -> None:
        for record in self.records.values():
            file_hash = record.row.file_hash
            if record.path and file_hash and record.state != "failed":
                self._file_states[record.path, file_hash] = record.id
                if record.row.trait != "whole_file":
                    self._file_edits[record.path, file_hash] = record.id

    def _precedence(self, record: Record) -> tuple[int, int, int]:
        """Among identical requests the highest answers first: the latest attempt's, in the order that it made them."""
        if record.used_by > self.records.since:
            return record.used_in, -record.used_by, -record.id
        return 0, -record.place, 0

    def take(
        self, key: str, branch: Branch, file: FileUse | None = None, is_current: IsCurrent = bool
    ) -> Record | None:
        """The record for this request. It may be uncertain, or an unfinished file write that turns out to be done.

        `is_current` says whether the files that a record read are still as it saw them.
        """
        self._look_up(key)
        if expected := self._expected.get(branch.name):
            expected.discard(key)
        own = self._by_branch.get((key, branch.name))
        free = self._free.get(key)
        if not own and not free:
            return None
        horizon = branch.horizon(file)
        while own:
            if own[-1].reserves_place:
                return None
            record = own.pop()  # horizons only grow, so one that is stale for this branch stays so
            if not record.taken and self.holds(record, horizon, file) and is_current(record):
                return self.hand_out(record)
        return self._take_free(free, horizon, file, is_current) if free else None

    def _take_free(
        self, free: list[Record], horizon: int, file: FileUse | None, is_current: IsCurrent
    ) -> Record | None:
        may_outlive_writes = free[0].effect in (None, "once") or file is not None or free[0].correction
        index = 0 if may_outlive_writes else bisect_right(free, horizon, key=lambda record: record.id)
        while index < len(free):
            record = free[index]
            if record.taken or record.discarded:
                del free[index]
            elif self.holds(record, horizon, file) and is_current(record):
                del free[index]
                return self.hand_out(record)
            else:
                index += 1
        return None

    def take_reservation(self, key: str, branch: Branch) -> Record | None:
        """The record that keeps this live call's place, if it is being redone."""
        own = self._by_branch.get((key, branch.name))
        return own.pop() if own and own[-1].reserves_place else None

    def hand_out(self, record: Record) -> Record:
        """Taking a tool's record takes those that were made inside it too."""
        for member in record.family():
            member.taken = True
            if expected := self._expected.get(member.branch):
                expected.discard(member.key)
        return record

    def _look_up(self, key: str) -> None:
        if self._older is None or key in self._looked_up:
            return
        self._looked_up.add(key)
        found = [self.records.add(call) for call in self._older(key) if call.id not in self.records]
        if not found:
            return
        found.sort(key=lambda record: record.place)
        self._free[key][:0] = found
        for record in found:
            self._by_branch[key, record.branch].insert(0, record)

    def holds(self, record: Record, horizon: int, file: FileUse | None) -> bool:
        """Whether the record still stands after the writes that come before the call."""
        if record.discarded:
            return False
        if record.effect is None or record.correction or (record.effect == "once" and record.state != "failed"):
            return True
        if record.position <= self.records.since:  # a read from before the rerun: its hash alone decides
            return True
        if record.inner and any(member.taken for member in record.family()):
            return False  # it would give one answer twice
        is_unfinished_file_write = record.path and record.state == "open"
        if record.position > horizon and not is_unfinished_file_write and not self._overwritten(record):
            return True
        return file is not None and self._file_shows(record, file)

    def _file_shows(self, record: Record, file: FileUse) -> bool:
        """Whether the file is as this write left it, or as the run's later writes did."""
        if record.path is None or record.state == "failed" or not record.row.file_hash:
            return False
        # Doing a whole-file write again is safe, so only later edits of its text excuse it.
        later = self._file_edits if record.row.trait == "whole_file" else self._file_states
        return record.row.file_hash == file.now or later.get((record.path, file.now), 0) > record.id

    def _overwritten(self, record: Record) -> bool:
        """Whether an attempt that did without this write has made one of its own, as when an edit is taken back."""
        return any(
            self._overwrites(attempt, paths, member)
            for member in record.family()
            if member.effect == "write" and not member.uncertain
            for attempt, paths in self.records.written.items()
        )

    def _overwrites(self, attempt: int, paths: set[str | None], write: Record) -> bool:
        if attempt <= write.used_in:
            return False
        if attempt >= self.changed:  # the same program may simply not have reached this record yet
            return write.path is not None and write.path in paths
        return write.path is None or write.path in paths or None in paths

    def has_diverged(self, key: str, branch: Branch) -> bool:
        """Whether a request shows that the inputs have changed: at this point its branch used to make another.

        Asyncio tasks may share out their work anew, as from a queue. So it also counts if a task makes a request that
        one other branch made before.
        """
        if (key, branch.name) in self._known:
            return False
        return bool(self._expected.get(branch.name)) or (branch.in_task and self._asker_counts[key] == 1)

    def forks_differently(self, place: ForkPlace, size: str) -> bool:
        """Whether a `parallel` has another number of branches than it had at this point of the last attempt."""
        earlier = self._forks.get(place)
        if not earlier:
            return False
        return earlier.popleft() != size

    def free_all(self) -> None:
        """The inputs have changed. That may have moved every item to another branch, just as an edit may."""
        for record in self._usable:
            if record.used_in >= self.changed and record.effect != "once":
                self._free[record.key].append(record)
        for records in self._free.values():
            records.sort(key=lambda record: record.id)
        self.changed = self.attempt
        self._forks.clear()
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
