"""Never sending twice: whether a call that has no record under its key is an earlier call all the same.

There are three answers. It surely is, and takes that record. It surely is not, and runs. Or a person has to say.
"""

import ast
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from openprogram.core.protocol import Bound, Call
from openprogram.core.wire import digest
from openprogram.host.replay.branch import Branch
from openprogram.host.replay.likeness import (
    Earlier,
    EarlierCalls,
    are_like_requests,
    differences,
    shared_argument_count,
)
from openprogram.host.replay.records import Record
from openprogram.host.replay.rules import Replay, last_change
from openprogram.journal.rows import Attempt, ReplayState, Settlement, StoredCall

_MOST_COMPARED = 200


@dataclass(frozen=True)
class Doubt:
    """The call may repeat `earlier`. If their arguments are the same, `changed` names the bound values that are not.

    `is_settled_as_same` says that a person has already answered `skip` for that very change to this tool.
    """

    earlier: Record
    changed: tuple[str, ...] | None = None
    is_settled_as_same: bool = False


class Repeats:
    """`bodies` gives the stored calls of some ids with their inputs and outcomes. Most attempts never need it."""

    def __init__(
        self,
        replay: Replay,
        state: ReplayState,
        attempts: list[Attempt],
        settlements: Iterable[Settlement],
        bodies: Callable[[Sequence[int]], Iterable[StoredCall]],
        code: str | None = None,
    ) -> None:
        self._replay = replay
        self._state = state
        self._bodies = bodies
        self._last_old_change = last_change(attempts[: state.migrated])
        self._earlier_calls: dict[str, EarlierCalls] = {}
        self._paired: set[int] = set()
        self.passed_over: set[int] = (
            set()
        )  # the records to which a `retry` for another call of their tool was stretched

        records = replay.records
        self._by_name: dict[str, list[Record]] = defaultdict(list)
        self._by_key: dict[str, list[Record]] = defaultdict(list)
        self._unsettled_once: dict[str, deque[Record]] = defaultdict(deque)  # those used longest ago come first
        finished = [record for record in records.values() if self._may_be_repeated(record)]
        for record in finished:
            self._by_name[record.row.name].append(record)
            self._by_key[record.key].append(record)
        for record in sorted(finished, key=lambda record: record.used_in):
            if record.effect == "once" and not record.is_settled:
                self._unsettled_once[record.row.name].append(record)

        self._names_gone = _gone_from(code, attempts, self._unsettled_once)

        settlements = [settlement for settlement in settlements if settlement.earlier in records]
        self.retried = [settlement for settlement in settlements if settlement.answer == "retry"]
        self._answers = {
            (records[settlement.earlier].row.name, settlement.change): settlement.answer
            for settlement in settlements
            if settlement.change is not None
        }

        # Until an attempt completes, a migrated run's old writes must each be met again, or be settled.
        has_completed = any(each.fingerprint and each.ended and not each.error for each in attempts[state.migrated :])
        self._old_writes = {
            record.id: record
            for record in finished
            if not has_completed and record.writes and record.id > records.since and self._was_in_use(record)
        }
        is_waived = any(each.change is None and each.earlier in self._old_writes for each in self.retried)
        self._writes_in_new_words: deque[Record] = deque()
        if state.has_old_agents and not is_waived:  # an agent that is asked again may word its writes differently
            self._writes_in_new_words += (each for each in self._old_writes.values() if each.row.trait != "whole_file")

    @property
    def is_needed(self) -> bool:
        """Whether any call of this attempt can be in doubt."""
        return bool(self._unsettled_once or self._old_writes)

    def _is_old(self, record: Record) -> bool:
        return 0 < record.row.attempt <= self._state.migrated  # attempt 0 has the records of another run

    def _was_in_use(self, record: Record) -> bool:
        """Whether it is an old record that the program still took when the journal was migrated."""
        return self._is_old(record) and record.used_in >= self._last_old_change and not record.is_settled

    def _may_be_repeated(self, record: Record) -> bool:
        if record.discarded or record.row.kind != "tool":
            return False
        if record.effect == "once" or record.row.bound:  # an approval has bound values too
            return record.state == "done"
        return self._is_old(record) and record.state in ("done", "failed") and not record.reads

    def _calls_of(self, name: str) -> EarlierCalls:
        if name not in self._earlier_calls:
            rows = self._bodies([record.id for record in self._by_name[name]])
            self._earlier_calls[name] = EarlierCalls((self._replay.records[row.id], row) for row in rows)
        return self._earlier_calls[name]

    def same_call(self, call: Call, branch: Branch) -> Record | None:
        """The record of this very call, if that has another key."""
        if call.kind != "tool" or call.name not in self._by_name or call.file or self._has_own_record(call):
            return None
        if not call.once:
            return self._standing_approval(call, branch) or self._old_answer(call, branch)
        closest = self._closest_once(call, branch)
        if closest is None:
            return None
        earlier, changed = closest
        return None if changed or self._may_lack_key(earlier, call) else earlier.record

    def _has_own_record(self, call: Call) -> bool:
        records = self._by_key.get(call.key, [])
        while records and records[-1].taken:
            records.pop()
        return bool(records)

    def _standing_approval(self, call: Call, branch: Branch) -> Record | None:
        """A global such as the time is new in every process. So a yes that was given after it had changed stands."""
        if call.approves is None:
            return None
        found = [earlier for earlier in self._calls_of(call.name).with_arguments(call) if earlier.bound]
        found = [earlier for earlier in found if earlier.bound and earlier.bound.own == call.approves.own]
        if len(found) < 2:
            return None
        first, second = (earlier.bound or Bound() for earlier in found[-2:])
        is_same_change = set(differences(second, call.approves)) <= set(differences(first, second))
        record = found[-1].record
        return record if is_same_change and self._replay.holds(record, branch.horizon(None), None) else None

    def _old_answer(self, call: Call, branch: Branch) -> Record | None:
        """A person's correction or approval outlives its old key. The tool's other old calls only keep the order."""
        found = [earlier.record for earlier in self._calls_of(call.name).with_arguments(call)]
        found = [
            record
            for record in found
            if self._is_old(record) and record.effect != "once" and record.id not in self._paired
        ]
        if not found:
            return None
        record = next((record for record in found if record.branch == branch.name), found[0])
        if not record.correction and record.row.trait != "question":
            self._paired.add(record.id)
            return None
        return record if self._replay.holds(record, branch.horizon(None), None) else None

    def _closest_once(self, call: Call, branch: Branch) -> tuple[Earlier, tuple[str, ...]] | None:
        """Of the untaken calls with the same key or arguments, the one that differs least, and how it does."""
        assert call.once is not None
        calls = self._calls_of(call.name)
        candidates = calls.with_key(call.once) if call.once.key else []
        if not candidates:
            candidates = [
                earlier for earlier in calls.with_arguments(call) if self._may_match_by_arguments(earlier, call)
            ]
        compared = [(earlier, calls.changed_values(earlier, call.once.bound)) for earlier in candidates]
        compared = [(earlier, changed) for earlier, changed in compared if not (changed and earlier.record.is_settled)]
        return min(compared, key=lambda pair: (len(pair[1]), pair[0].record.branch != branch.name), default=None)

    def _may_match_by_arguments(self, earlier: Earlier, call: Call) -> bool:
        """Two calls with different keys are different calls. An old record does not say whether it had one."""
        if earlier.record.effect != "once":
            return False
        if not (call.once and call.once.key) or earlier.record.row.once_key is None:
            return True
        return self._was_in_use(earlier.record)

    def _may_lack_key(self, earlier: Earlier, call: Call) -> bool:
        """Whether the call has a key, and the earlier one is an old record that either had another or had none."""
        key = call.once.key if call.once else ""
        return bool(key) and earlier.record.row.once_key not in (None, key)

    def doubt(self, call: Call, branch: Branch) -> Doubt | None:
        """Why a write that is about to run should wait for a person, if it should."""
        same_arguments = self._with_same_arguments(call, branch) if call.name in self._by_name else None
        if same_arguments is None:
            suspect = next(self._in_other_words(call), None)
            return Doubt(suspect) if suspect else None
        earlier, changed = same_arguments
        answer = self._answers.get((call.name, digest(changed)))
        if call.once and earlier.bound is None:
            # An old record does not say whose call it was. So no answer is stretched to one that may be another's.
            is_alone = self._calls_of(call.name).count_with_arguments(earlier.arguments) == 1
            return Doubt(earlier.record, changed, is_settled_as_same=answer == "skip" and is_alone)
        if answer == "retry":
            self.passed_over.add(earlier.record.id)
            return None
        return Doubt(earlier.record, changed, is_settled_as_same=answer == "skip")

    def _with_same_arguments(self, call: Call, branch: Branch) -> tuple[Earlier, tuple[str, ...]] | None:
        if call.once:
            return self._closest_once(call, branch)
        if not self._old_writes:
            return None
        found = [each for each in self._calls_of(call.name).with_arguments(call) if each.record.id in self._old_writes]
        if not self._state.has_old_agents:  # one that has this very key was matched, and found to be stale
            found = [earlier for earlier in found if earlier.record.key != call.key]
        closest = min(found, key=lambda earlier: earlier.record.branch != branch.name, default=None)
        return (closest, ()) if closest else None

    def _in_other_words(self, call: Call) -> Iterator[Record]:
        """The untaken records that the call may repeat with other arguments."""
        if call.once and not call.once.key:
            # While the program, its inputs and its records are unchanged, each record's own branch is sure to take it.
            changed = max(self._replay.changed, self._state.rewound)
            for record in _untaken(self._unsettled_once.get(call.name, deque())):
                if record.used_in >= changed:
                    break
                if (
                    call.trait != "http"
                    or record.row.trait != "http"
                    or are_like_requests(self._calls_of(call.name).by_id[record.id].arguments, call.input)
                ):
                    yield record
        if call.once:
            for name in self._names_gone - {call.name}:
                yield from _untaken(self._unsettled_once[name])
        yield from _untaken(self._writes_in_new_words)

    def most_alike(self, call: Call) -> Record | None:
        """The record to show beside a call in new words. Each such call gets another, as far as they go."""
        suspects = (record for record in self._in_other_words(call) if record.id not in self._paired)
        candidates = list(islice(suspects, _MOST_COMPARED))
        if not candidates:
            return next(self._in_other_words(call), None)

        def likeness(record: Record) -> tuple[bool, int]:
            earlier = self._calls_of(record.row.name).by_id[record.id]
            return record.row.name == call.name, shared_argument_count(earlier, call)

        found = max(candidates, key=likeness)
        self._paired.add(found.id)
        return found


def _gone_from(code: str | None, earlier: list[Attempt], once: Mapping[str, Sequence[Record]]) -> set[str]:
    """The `once` tools that an earlier draft used, and this one does not. It may have renamed them."""
    if code is None or not once:
        return set()
    used_before = {name for old in {attempt.code for attempt in earlier} for name in _names_in(old)}
    inherited = {name for name, records in once.items() if records[0].row.attempt == 0 and not records[0].row.trait}
    gone = (used_before.intersection(once) | inherited) - _names_in(code)
    return gone if "workflows" not in code else gone - inherited  # such a tool may be a package's


def _names_in(code: str | None) -> set[str]:
    """Those that may be of tools. A plain function is none, unless a call makes it `once`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(code or "")))
    except (SyntaxError, ValueError):
        return set()
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    calls = [node for node in nodes if isinstance(node, ast.Call) and "once" in ast.dump(node)]
    wrapped = {given.id for call in calls for given in call.args if isinstance(given, ast.Name)}
    plain = {node.name for node in functions if not node.decorator_list} - wrapped
    return {node.id for node in nodes if isinstance(node, ast.Name)} - plain


def _untaken(records: deque[Record]) -> Iterator[Record]:
    """Those at the front that are taken are dropped on the way, so that later calls need not pass over them again."""
    while records and _is_gone(records[0]):
        records.popleft()
    return (record for record in records if not _is_gone(record))


def _is_gone(record: Record) -> bool:
    return record.taken or record.is_settled or bool(record.discarded)
