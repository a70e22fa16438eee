"""Changes to a run's records between attempts: discarding, correcting, answering, settling, and starting a rerun."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

from openprogram.core.protocol import Outcome
from openprogram.core.wire import dumps
from openprogram.errors import Refused
from openprogram.host.edits.corrections import value_for_model_call, value_for_tool
from openprogram.host.edits.pending import answers_by_id, settlements
from openprogram.host.replay.corrections import Target, corrected_outcome, target_of
from openprogram.host.replay.records import Record, Records
from openprogram.host.replay.rules import last_change
from openprogram.host.tools.host_tools import is_unsuccessful
from openprogram.journal import Claim, Correction, Journal, Reuse, Run, StoredCall, Usage, history
from openprogram.journal.items import replies_behind_failed_items
from openprogram.journal.rows import DISCARDED, REPLACED
from openprogram.journal.store import parse
from openprogram.journal.views import by_checkpoint, in_tree_order, latest_executed


@dataclass(frozen=True)
class Rewind:
    """What a resume or a rerun was asked to change. Each of `uncertain` is `retry` or `skip`, for all or after `ID=`.

    `redo` and `set` name checkpoints by their index. `redo_calls` and `set_calls` name calls at any depth, by id.
    """

    from_call: int | None = None
    retry_failed: bool = False
    answers: Sequence[str] | Mapping[Any, str] = ()
    uncertain: Sequence[str] = ()
    redo: Sequence[int] = ()
    set: Mapping[int, Any] = field(default_factory=dict)
    redo_calls: Sequence[int] = ()
    set_calls: Mapping[int, Any] = field(default_factory=dict)
    frozen: bool = False
    rerun: bool = False

    @classmethod
    def pop_from(cls, options: dict[str, Any]) -> Self:
        names = [field.name for field in fields(cls) if not field.name.endswith("_calls")]
        given = {name: options.pop(name, None) for name in names}
        for name in ("answers", "uncertain", "redo"):
            if isinstance(given[name], str | int):
                given[name] = [given[name]]
        if not isinstance(given["set"] or {}, Mapping):
            raise Refused(f"set= takes a dict of checkpoints' indexes and values, not {given['set']!r}")
        return cls(**{name: value for name, value in given.items() if value is not None})


def discardable(journal: Journal, run_id: str, blamed: Iterable[int]) -> list[int]:
    """Those of the blamed records that may be asked again: failures, unusable replies, and outdated reads."""
    found = []
    for record in blamed:
        try:
            call = journal.call(run_id, record)
        except Refused:  # the list comes from the worker
            continue
        if call.state == "failed" or call.kind == "model" or call.effect == "read":
            found.append(record)
    return found


def rewind(journal: Journal, claim: Claim, wanted: Rewind, **also: Any) -> None:
    """Store the changes, with the run and what `also` gives `Claim.save`; or raise Refused and store nothing."""
    run = claim.run
    edits = Edits(journal, run, wanted)
    corrected = [
        correction.record for correction in edits.corrections.values() if correction.record and not correction.discarded
    ]
    statements = [history.keeping_always(claim, corrected)]
    if wanted.rerun:
        if history.has_once_calls(claim):
            edits.note_inner_once_calls()
        statements.append(history.keeping(claim, run.replay.since))
        since = max([history.clock(journal, run), *(call.ended or call.id for call in edits.changed.values())])
        run.replay = replace(run.replay, since=since, rewound=0, reuse=Reuse())
        run.usage = Usage()
    if edits.discard or edits.replaced or edits.corrections or wanted.redo or wanted.redo_calls:
        run.replay.rewound = latest_executed(journal.attempts(run.id)) + 1
    run.replay.frozen = wanted.frozen
    run.pending = []
    claim.save(
        calls=edits.changed.values(),
        discard=edits.discard - edits.changed.keys(),
        replaced=edits.replaced,
        corrections=edits.corrections.values(),
        answered=edits.answered,
        also=statements,
        **also,
    )


class Edits:
    """What a `Rewind` would do to the records. It stores nothing. `corrections` has the new and the discarded ones."""

    def __init__(self, journal: Journal, run: Run, wanted: Rewind) -> None:
        self.changed: dict[int, StoredCall] = {}
        self.discard: set[int] = set()
        self.replaced: set[int] = set()
        self.corrections: dict[int, Correction] = {}
        self.answered: list[tuple[dict[str, Any], str]] = []
        self._journal = journal
        self._run = run
        if wanted.frozen and wanted.rerun:
            raise Refused("A rerun reads everything afresh, so it cannot be frozen")
        redo = {*(self._checkpoint("--redo", index).id for index in wanted.redo), *wanted.redo_calls}
        values = {self._checkpoint("--set", index).id: value for index, value in wanted.set.items()}
        values.update(wanted.set_calls)
        if redo & values.keys():
            raise Refused("One call cannot be both redone and set")
        if wanted.from_call is not None:
            self._discard_from(wanted.from_call)
        if wanted.retry_failed:
            self._discard_failures()
        for number, answer in answers_by_id(journal, run, wanted.answers).items():
            self._finish(number, Outcome(answer))
        if wanted.uncertain:
            self._settle(wanted.uncertain)
        for number in redo:
            self._redo(journal.call(run.id, number))
        for number, value in values.items():
            self._correct(journal.call(run.id, number), value)

    @cached_property
    def records(self) -> Records:
        calls = history.current_calls(self._journal, self._run, everything=True)
        records = Records(calls, self._run.replay.since, self._stored_corrections)
        records.clock = history.clock(self._journal, self._run)
        return records

    @cached_property
    def _stored_corrections(self) -> list[Correction]:
        return self._journal.corrections(self._run.id)

    @cached_property
    def _latest(self) -> list[StoredCall]:
        """The calls of the latest attempt that ran, in the program's order."""
        number = latest_executed(self._journal.attempts(self._run.id))
        return [call for _, call in in_tree_order(self._journal.calls(self._run.id, number))] if number else []

    @cached_property
    def _checkpoints(self) -> list[list[StoredCall]]:
        return by_checkpoint(self._latest)

    def _checkpoint(self, flag: str, index: Any) -> StoredCall:
        count = len(self._checkpoints)
        if type(index) is not int or not 0 <= index < count:
            span = f"between 0 and {count - 1}" if count else "a checkpoint, and this run has none"
            raise Refused(f"{flag} must be {span}, not {index!r}. See: openprogram show {self._run.id} --checkpoints")
        return self._checkpoints[index][0]

    def _records_of(self, calls: Iterable[StoredCall]) -> list[Record]:
        found = (self.records.get(call.source or call.id) for call in calls)
        return [member for record in found if record for member in record.family()]

    def _inside(self, call: StoredCall) -> list[StoredCall]:
        """The call and all below it."""
        found = {call.id: call}
        for other in self._latest:
            if other.parent in found:
                found[other.id] = other
        return list(found.values())

    def _edited(self, number: int) -> StoredCall:
        if number not in self.changed:
            self.changed[number] = self._journal.call(self._run.id, number)
        return self.changed[number]

    def _finish(self, number: int, outcome: Outcome) -> StoredCall:
        call = self._edited(number)
        call.state = "done"
        call.outcome = dumps(outcome)
        if call.effect and not call.ended:
            call.ended = self._next_position()
        return call

    def _next_position(self) -> int:
        self.records.clock += 1
        return self.records.clock

    def _discard_from(self, index: int) -> None:
        groups = self._checkpoints
        if not 0 <= index <= len(groups):
            raise Refused(
                f"--from must be between 0 and {len(groups)}. See: openprogram show {self._run.id} --checkpoints"
            )
        before = [call for group in groups[:index] for call in group]
        kept = {record.id for record in self._records_of(before)}
        self.discard |= {record.id for record in self.records.values() if record.id not in kept and can_discard(record)}
        identities = {call.identity for call in before}
        self._discard_corrections(
            lambda correction: bool(correction.identity) and correction.identity not in identities
        )

    def _discard_corrections(self, is_meant: Callable[[Correction], bool], mark: int = DISCARDED) -> None:
        for correction in self._stored_corrections:
            if not correction.discarded and is_meant(correction):
                self.corrections[correction.id] = replace(correction, discarded=mark)

    def _discard_failures(self) -> None:
        journal = self._journal
        run_id = self._run.id
        blamed = replies_behind_failed_items(journal, run_id)
        blamed_results = set()
        for call in history.current_calls(journal, self._run):
            if call.state == "failed" and call.source is None:
                outcome = parse(journal.call(run_id, call.id).outcome or "")
                blamed.update(outcome["failure"].get("blame", ()))
                if call.key:
                    blamed.add(call.id)
            elif call.trait in ("command", "http") and call.key and call.state == "done" and call.effect != "once":
                result = parse(journal.call(run_id, call.id).outcome or "").get("value")
                if is_unsuccessful(result):
                    blamed_results.add(call.id)
        failed = blamed_results.union(discardable(journal, run_id, blamed))
        corrected = {correction.record for correction in self._stored_corrections if not correction.discarded}
        self.discard |= {number for number in failed if number not in corrected}

    def _settle(self, given: Sequence[str]) -> None:
        held = {entry["id"]: entry for entry in self._run.pending if "like" in entry}
        uncertain = {record.id for record in self.records.values() if record.uncertain}
        for number, choice in settlements(uncertain | held.keys(), given).items():
            if number in held:
                self.answered.append((held[number], choice))
                if choice == "skip":
                    self._take_as_same(held[number])
            elif choice == "skip":
                self._finish(number, Outcome(skipped=True))
            else:
                self.discard.add(number)

    def _take_as_same(self, entry: dict[str, Any]) -> None:
        """The held call counts as made when the earlier one was. With the same arguments, it has the same result."""
        earlier = self._journal.call(self._run.id, entry["like"])
        call = self._edited(entry["id"])
        call.same_as = earlier.id
        call.ended = earlier.ended
        self._finish(call.id, Outcome(skipped=True))
        if "changed" in entry and earlier.outcome:
            record = self.records.get(earlier.id)
            call.state = record.state if record else earlier.state
            call.outcome = corrected_outcome(earlier.outcome, record.correction if record else None)

    def _redo(self, call: StoredCall) -> None:
        own = self.records.get(call.source or call.id)
        if own and not can_discard(own):
            advice = "Settle it with --uncertain" if own.uncertain else "To change its result, use --set"
            raise Refused(f"{call.name} may have changed the world for good, so it is not redone. {advice}")
        inside = self._inside(call)
        records = [record for record in self._records_of(inside) if can_discard(record)]
        self.discard |= {record.id for record in records}
        self._reserve_places(records)
        # A spare answer to the same request, which the program no longer takes, must not step in.
        keys = {record.key for record in records}
        changed = last_change(self._journal.attempts(self._run.id))
        spare = (record for record in self.records.values() if record.key in keys and record.used_in < changed)
        self.discard |= {record.id for record in spare if can_discard(record)}
        targets = {self._target_of(other) for other in inside if other.identity}
        redone = {record.id for record in records}
        self._discard_corrections(lambda correction: target_of(correction) in targets or correction.record in redone)
        self._invalidate_enclosing_tools(call)

    def _reserve_places(self, redone: list[Record]) -> None:
        """Where a branch makes one request several times, the later answers must not move up to fill the gap."""
        times = Counter((record.key, record.branch) for record in self.records.values() if record.usable)
        for record in redone:
            if record.effect is None and times[record.key, record.branch] > 1:
                call = self._edited(record.id)
                call.place = record.place
                call.state = "open"

    def _invalidate_enclosing_tools(self, call: StoredCall) -> None:
        """A tool around the call would replay whole, with the old result in it."""
        while call.parent:
            call = self._journal.call(self._run.id, call.parent)
            record = self.records.get(call.id)
            if record and can_discard(record):
                self.replaced.add(record.id)

    def _correct(self, call: StoredCall, given: Any) -> None:
        try:
            if call.kind == "tool":
                self._correct_tool(call, given)
            elif call.identity:
                self._correct_model_call(call, given)
            elif call.kind in ("llm", "agent", "goal"):
                raise Refused(f"its record does not say what it asked. First run: openprogram resume {self._run.id}")
            else:
                raise Refused("only a model call, a verdict or a tool has a result of its own")
        except Refused as refusal:
            raise Refused(f"The result of {call.name} cannot be set to {str(given)[:100]!r}: {refusal}") from None
        self._invalidate_enclosing_tools(call)

    def _correct_tool(self, call: StoredCall, given: Any) -> None:
        record = self.records.get(call.source or call.id)
        stored = self._edited(call.source or call.id)
        if record is None or not (record.usable or stored.state == "failed" or stored.same_as):
            raise Refused("it has no record to correct. Resume the run first")
        if record.path:
            raise Refused("a write to a file has no result")
        stored.discarded = 0  # a failure that ended its attempt was discarded
        outcome = corrected_outcome(stored.outcome or "{}", record.correction)
        value = value_for_tool(replace(stored, outcome=outcome), given)
        if record.uncertain:
            self._finish(record.id, Outcome(skipped=True))
        self._discard_corrections(lambda correction: correction.record == record.id, REPLACED)
        self._add_correction(Correction(0, call.name, dumps(value), time.time(), record=record.id))

    def _correct_model_call(self, call: StoredCall, given: Any) -> None:
        value = value_for_model_call(call, given)
        identity, branch, occurrence = target = self._target_of(call)
        self._discard_corrections(lambda correction: target_of(correction) == target, REPLACED)
        self._add_correction(Correction(0, call.name, dumps(value), time.time(), None, identity, branch, occurrence))
        self.replaced |= {record.id for record in self._records_of(self._inside(call)) if can_discard(record)}

    def _add_correction(self, correction: Correction) -> None:
        correction.id = max([0, *self.corrections, *(other.id for other in self._stored_corrections)]) + 1
        self.corrections[correction.id] = correction

    def _target_of(self, call: StoredCall) -> Target:
        """A correction follows its call to any branch, unless the attempt made that same call more than once."""
        twins = [other for other in self._latest if other.identity == call.identity]
        if len(twins) < 2:
            return call.identity, None, None
        occurrence = sum(other.branch == call.branch and other.id <= call.id for other in twins)
        return call.identity, call.branch, occurrence

    def note_inner_once_calls(self) -> None:
        """A rerun loads no old call graph, so each `once` record is to name the lasting records inside it."""
        for record in self.records.values():
            if record.effect == "once" and record.inner and record.id > self.records.since:
                inner = [member.id for member in record.family() if member.effect == "once" and member is not record]
                self._edited(record.id).inner_once = dumps(inner)


def can_discard(record: Record) -> bool:
    return not record.uncertain and not (record.effect == "once" and record.state == "done")
