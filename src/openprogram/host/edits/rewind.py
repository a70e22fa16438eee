"""Changes to a run's records between attempts: discarding, correcting, answering, settling, and starting a rerun."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

from openprogram.core.notices import lacks_something
from openprogram.core.protocol import Outcome
from openprogram.core.wire import dumps
from openprogram.errors import Refused
from openprogram.host.edits import twins
from openprogram.host.edits.correcting import Corrector
from openprogram.host.edits.pending import answers_by_id, settled_files, settlements
from openprogram.host.edits.record_edits import RecordEdits, can_discard
from openprogram.host.edits.versions import Versions
from openprogram.host.replay.corrections import corrected_outcome, target_of
from openprogram.host.replay.records import Record
from openprogram.host.replay.rules import last_change
from openprogram.host.tools.host_tools import is_unsuccessful
from openprogram.journal import Claim, Journal, Reuse, Run, StoredCall, Usage, history
from openprogram.journal.items import replies_behind_failed_items
from openprogram.journal.rows import Spent, spent_in_a_day
from openprogram.journal.store import parse
from openprogram.journal.views import (
    by_checkpoint,
    latest_executed,
    name_of_item,
)


@dataclass(frozen=True)
class Rewind:
    """What a resume or a rerun was asked to change. Each of `uncertain` is `retry` or `skip`, for all or after `ID=`.

    `redo` and `set` name checkpoints by their index. `redo_calls` and `set_calls` name calls at any depth, by id.
    `correct` has, for each item, its fields' new values. `uncorrect` has the ids of corrections to take back.
    `keep` and `overwrite` settle the conflicts at those paths.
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
    correct: Mapping[Any, Mapping[str, Any]] = field(default_factory=dict)
    uncorrect: Sequence[int] = ()
    keep: Sequence[str] = ()
    overwrite: Sequence[str] = ()

    @property
    def is_plain(self) -> bool:
        """Whether it asks for nothing but to go on."""
        settles = self.answers or self.uncertain or self.keep or self.overwrite
        return not (self.changes_results or self.rerun or self.retry_failed or settles)

    @property
    def changes_results(self) -> bool:
        """Whether it asks for another result, and not only to go on."""
        corrects = self.set or self.set_calls or self.correct or self.uncorrect
        return bool(corrects or self.redo or self.redo_calls or self.from_call is not None)

    @property
    def only_corrects(self) -> bool:
        """Whether it mends items, and does not ask to go on. `redo` and `set` belong to a resume, which does."""
        rest = replace(self, correct={}, uncorrect=(), set_calls={}, redo_calls=())
        return self.changes_results and rest.is_plain

    @classmethod
    def pop_from(cls, options: dict[str, Any]) -> Self:
        names = [field.name for field in fields(cls) if not field.name.endswith("_calls")]
        given = {name: options.pop(name, None) for name in names}
        for name in ("answers", "uncertain", "redo", "uncorrect", "keep", "overwrite"):
            if isinstance(given[name], str | int | os.PathLike):
                given[name] = [given[name]]
        if not isinstance(given["set"] or {}, Mapping):
            raise Refused(f"set= takes a dict of checkpoints' indexes and values, not {given['set']!r}")
        items = given["correct"] or {}
        if not (isinstance(items, Mapping) and all(isinstance(each, Mapping) and each for each in items.values())):
            raise Refused("A correction takes an item and a dict of its fields' new values")
        return cls(**{name: value for name, value in given.items() if value is not None})


def discardable(journal: Journal, run_id: str, blamed: Iterable[int]) -> list[int]:
    """Those of the blamed records that may be asked again: failures, unusable replies, old reads and approvals."""
    found = []
    for record in blamed:
        try:
            call = journal.call(run_id, record)
        except Refused:  # the list comes from the worker
            continue
        is_approval = call.trait == "question" and bool(call.bound)
        if call.state == "failed" or call.kind == "model" or call.effect == "read" or is_approval:
            found.append(record)
    return found


def rewind(journal: Journal, claim: Claim, wanted: Rewind, versions: Versions | None = None, **also: Any) -> None:
    """Store the changes, with the run and what `also` gives `Claim.save`; or raise Refused and store nothing.

    If `versions` has just opened a version, that is stored too, and says what was asked.
    """
    run = claim.run
    if history.has_once_calls(claim):
        twins.refuse_if_taken_over(journal, run)
    edits = Edits(journal, run, wanted)
    run.replay.settled_files = edits.settled_files
    corrected = [
        correction.record for correction in edits.corrections.values() if correction.record and not correction.discarded
    ]
    statements = [history.keeping_always(claim, corrected), history.settling(claim, edits.kept_stale)]
    if wanted.rerun:
        if history.has_once_calls(claim):
            edits.note_inner_once_calls()
        statements.append(history.keeping(claim, run.replay.since))
        since = max([history.clock(journal, run), *(call.ended or call.id for call in edits.changed.values())])
        run.replay = replace(run.replay, since=since, reruns=run.replay.reruns + 1, rewound=0, reuse=Reuse())
        run.replay.spent = spent_in_a_day(run.replay.spent, Spent(_last_ran(journal, run), run.usage), time.time())
        run.usage = Usage()
    if edits.discard or edits.replaced or edits.corrections or wanted.redo or wanted.redo_calls:
        run.replay.rewound = latest_executed(journal.attempts(run.id)) + 1
    run.replay.frozen = wanted.frozen
    if kept := run.replay.kept_items:
        calls = [journal.call(run.id, number) for number in (*wanted.set_calls, *wanted.redo_calls)]
        items = [call if call.kind == "item" else edits.item_around(call) for call in calls]
        run.replay.kept_items = replace(kept, corrected=tuple(name_of_item(item) for item in items if item))
    run.pending = []
    if versions:
        versions.describe(edits.described, run.usage if wanted.rerun else None)
        statements += versions.statements()
    claim.save(
        calls=edits.changed.values(),
        discard=edits.discard - edits.changed.keys(),
        replaced=edits.replaced,
        corrections=edits.corrections.values(),
        answered=edits.answered,
        also=statements,
        **also,
    )


def _last_ran(journal: Journal, run: Run) -> float:
    return max(attempt.ended or attempt.started for attempt in journal.attempts(run.id))


class Edits(RecordEdits):
    """What a `Rewind` would do to the records. It stores nothing."""

    def __init__(self, journal: Journal, run: Run, wanted: Rewind) -> None:
        super().__init__(journal, run)
        self.kept_stale: list[int] = []
        if wanted.frozen and wanted.rerun:
            raise Refused("A rerun reads everything afresh, so it cannot be frozen")
        redo = {*(self._checkpoint("--redo", index).id for index in wanted.redo), *wanted.redo_calls}
        values = {self._checkpoint("--set", index).id: value for index, value in wanted.set.items()}
        values.update(wanted.set_calls)
        if redo & values.keys():
            raise Refused("One call cannot be both redone and set")
        if wanted.from_call is not None:
            self._discard_from(wanted.from_call)
            for first, *_ in self._checkpoints[wanted.from_call : wanted.from_call + 1]:
                self.described.append(f"redo from {self.where(journal.call(run.id, first.id))}")
        if wanted.retry_failed:
            self._discard_failures()
            self.described.append("retry what failed")
        for number, answer in answers_by_id(journal, run, wanted.answers).items():
            self.finish(number, Outcome(answer))
        if wanted.uncertain:
            self._settle(wanted.uncertain)
        self.settled_files = settled_files(run, wanted.keep, wanted.overwrite)
        for entry in run.pending:
            if "written_in" in entry and self.settled_files.get(entry["path"]) == "overwrite":
                self._discard_tools_after(entry["written_in"])
        for number in redo:
            self._redo(journal.call(run.id, number))
        corrector = Corrector(journal, run, self)
        for number, value in values.items():
            corrector.set_result(journal.call(run.id, number), value)
        corrector.take_back(wanted.uncorrect)
        corrector.correct_items(wanted.correct)

    @cached_property
    def _checkpoints(self) -> list[list[StoredCall]]:
        return by_checkpoint(self.latest)

    def _checkpoint(self, flag: str, index: Any) -> StoredCall:
        count = len(self._checkpoints)
        if type(index) is not int or not 0 <= index < count:
            span = f"between 0 and {count - 1}" if count else "a checkpoint, and this run has none"
            raise Refused(f"{flag} must be {span}, not {index!r}. See: openprogram show {self._run.id} --checkpoints")
        return self._checkpoints[index][0]

    def _discard_from(self, index: int) -> None:
        groups = self._checkpoints
        if not 0 <= index <= len(groups):
            raise Refused(
                f"--from must be between 0 and {len(groups)}. See: openprogram show {self._run.id} --checkpoints"
            )
        before = [call for group in groups[:index] for call in group]
        kept = {record.id for record in self.records_of(before)}
        self.discard |= {record.id for record in self.records.values() if record.id not in kept and can_discard(record)}
        identities = {call.identity for call in before}
        self.discard_corrections(lambda correction: bool(correction.identity) and correction.identity not in identities)

    def _discard_tools_after(self, attempt: int) -> None:
        """They saw a write of that attempt, which is now to be taken back."""
        later = (record for record in self.records.values() if record.row.attempt > attempt and not record.correction)
        self.discard |= {record.id for record in later if record.effect in ("read", "write") and can_discard(record)}

    def _discard_failures(self) -> None:
        journal = self._journal
        run_id = self._run.id
        blamed = replies_behind_failed_items(journal, run_id)
        blamed.update(reply for entry in self._run.missing for reply in entry.get("replies", ()))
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
            elif self._run.missing and call.effect in ("read", "write") and call.state == "done" and not call.path:
                outcome = parse(journal.call(run_id, call.id).outcome or "{}")
                if lacks_something(outcome):
                    blamed_results.add(call.id)
        failed = blamed_results.union(discardable(journal, run_id, blamed))
        corrected = {correction.record for correction in self.stored_corrections if not correction.discarded}
        self.discard |= {number for number in failed if number not in corrected}

    def _settle(self, given: Sequence[str]) -> None:
        held = {entry["id"]: entry for entry in self._run.pending if "like" in entry}
        is_first_question = bool(self._run.replay.repeats_run)  # the other run's uncertain calls come after it
        uncertain = {record.id for record in self.records.values() if record.uncertain and not is_first_question}
        stale = {entry["id"] for entry in self._run.pending if "stale_after" in entry}
        repeating = {entry["id"] for entry in self._run.pending if "earlier_run" in entry}
        for number, choice in settlements(uncertain | stale | repeating | held.keys(), given).items():
            if number in repeating:
                if choice == "skip":
                    twins.take_over(self._journal, self._run)
                self._run.replay.repeats_run = ""
                inherited = {record.id for record in self.records.values() if record.row.attempt == 0}
                self.discard |= inherited if choice == "retry" else set()
            elif number in stale and choice == "skip":
                self.kept_stale.append(number)
            elif number in held:
                self.answered.append((held[number], choice))
                if choice == "skip":
                    self._take_as_same(held[number])
            elif choice == "skip":
                self.finish(number, Outcome(skipped=True))
            else:
                self.discard.add(number)

    def _take_as_same(self, entry: dict[str, Any]) -> None:
        """The held call counts as made when the earlier one was. With the same arguments, it has the same result."""
        earlier = self._journal.call(self._run.id, entry["like"])
        call = self.edited(entry["id"])
        call.same_as = earlier.id
        call.ended = earlier.ended
        self.finish(call.id, Outcome(skipped=True))
        if "changed" in entry and earlier.outcome:
            record = self.records.get(earlier.id)
            call.state = record.state if record else earlier.state
            call.outcome = corrected_outcome(earlier.outcome, record.correction if record else None)

    def _redo(self, call: StoredCall) -> None:
        own = self.records.get(call.source or call.id)
        if own and not can_discard(own):
            advice = "Settle it with --uncertain" if own.uncertain else "To change its result, use --set"
            raise Refused(f"{call.name} may have changed the world for good, so it is not redone. {advice}")
        self.described.append(f"redo {self.where(call)}")
        inside = self.inside(call)
        records = [record for record in self.records_of(inside) if can_discard(record)]
        self.discard |= {record.id for record in records}
        self._reserve_places(records)
        # A spare answer to the same request, which the program no longer takes, must not step in.
        keys = {record.key for record in records}
        changed = last_change(self._journal.attempts(self._run.id))
        spare = (record for record in self.records.values() if record.key in keys and record.used_in < changed)
        self.discard |= {record.id for record in spare if can_discard(record)}
        targets = {self.target_of(other) for other in inside if other.is_corrected and other.identity}
        targets |= {(identity, None, None, None) for identity, _, _, _ in targets}
        redone = {record.id for record in records}
        self.discard_corrections(lambda correction: target_of(correction) in targets or correction.record in redone)
        self.invalidate_enclosing_tools(call)

    def _reserve_places(self, redone: list[Record]) -> None:
        """Where a branch makes one request several times, the later answers must not move up to fill the gap."""
        times = Counter((record.key, record.branch) for record in self.records.values() if record.usable)
        for record in redone:
            if record.effect is None and times[record.key, record.branch] > 1:
                call = self.edited(record.id)
                call.place = record.place
                call.state = "open"

    def note_inner_once_calls(self) -> None:
        """A rerun loads no old call graph, so each `once` record is to name the lasting records inside it."""
        for record in self.records.values():
            if record.effect == "once" and record.inner and record.id > self.records.since:
                self.edited(record.id).inner_once = dumps(record.once_calls_inside())
