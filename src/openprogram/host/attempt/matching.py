"""Replay as an attempt uses it: the matching rules, together with the journal and the files on disk."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from openprogram.core.globs import matches
from openprogram.core.notices import Notice, lacks_something
from openprogram.core.protocol import Call, FileUse
from openprogram.core.wire import dumps
from openprogram.errors import InputNeeded, JournalError, JournalUnavailable
from openprogram.host.attempt.inputs import Inputs
from openprogram.host.replay.branch import Branch
from openprogram.host.replay.corrections import Corrections, corrected_outcome
from openprogram.host.replay.records import Record, Records
from openprogram.host.replay.repeats import Repeats
from openprogram.host.replay.rules import Replay, last_edit
from openprogram.host.state.host_run import HostRun
from openprogram.host.state.notices import LATE_INPUT
from openprogram.journal import Attempt, Correction, Reuse, StoredCall, history
from openprogram.journal.items import with_bodies
from openprogram.journal.rows import REPLACED, UNDONE
from openprogram.journal.store import parse
from openprogram.journal.views import call_text
from openprogram.tools.workspace import PIPED

if TYPE_CHECKING:
    from openprogram.host.attempt.files import Files


class Matcher:
    """Its caller holds the recorder's lock. `replaced` lists the records that are still to be stored as discarded."""

    def __init__(self, run: HostRun, attempt: Attempt) -> None:
        stored = run.claim.run
        since = stored.replay.since
        corrections = run.journal.corrections(run.id)
        records = Records(history.current_calls(run.journal, stored), since, corrections)
        records.clock = history.clock(run.journal, stored)
        if attempt.after is None:
            attempt.after = records.clock
            attempt.rerun = 0 < since == records.clock
        earlier = run.journal.attempts(run.id)[: attempt.number - 1] if attempt.number > 1 else []
        settlements = run.journal.settlements(run.id) if earlier else []

        self.replay = Replay(records, [*earlier, attempt], self._older if since else None)
        self.repeats = Repeats(self.replay, stored.replay, earlier, settlements, self.bodies, attempt.code)
        self.corrections = Corrections(corrections)
        self.files = self._open_files(run, attempt, earlier)
        self.inputs = Inputs(run, attempt, self.files, self.peek_outcome)
        self.stored_bodies = history.body_hashes(run.claim) if earlier else {}
        self.is_empty = not records and not since
        self.replaced: list[int] = []
        self.written: set[str] = set()
        self.live_writes: set[str] = set()  # by key
        self._run = run
        self._attempt = attempt
        self._kept = history.KeptRecords(run.claim)
        self._outcomes = history.Outcomes(run.claim)
        self._stale_commands: list[dict[str, Any]] = []
        self._changed_since_rerun: set[str] = set()
        self._waiting: dict[str, list[Record]] = defaultdict(list)
        self._index_waiting_calls()
        if stored.replay.reuse:
            stored.replay.reuse = Reuse()

    def _open_files(self, run: HostRun, attempt: Attempt, earlier: list[Attempt]) -> "Files | None":
        """An attempt that cannot write, or only plans, loads none of that."""
        if not (run.settings.may_change_files and attempt.fingerprint):
            return None
        from openprogram.host.attempt.files import Files

        return Files(run, attempt, self.replay, last_edit([*earlier, attempt]))

    def _index_waiting_calls(self) -> None:
        """By key, or by name and arguments if the key is from before a migration."""
        records = self.replay.records
        old = []
        for record in records.values():
            if record.waits and record.row.attempt <= self._run.claim.run.replay.migrated:
                old.append(record.id)
            elif record.waits:
                self._waiting[record.key].append(record)
        for row in self.bodies(old):
            self._waiting[f"{row.name} {row.input}"].append(records[row.id])

    @contextlib.contextmanager
    def _stopping_on_journal_error(self) -> Iterator[None]:
        try:
            yield
        except JournalError as error:
            self._run.latch.halt(JournalUnavailable(str(error)))

    def _older(self, key: str) -> list[StoredCall]:
        try:  # this is done for each call, and a `with` costs more
            return self._kept.pop(key)
        except JournalError as error:
            self._run.latch.halt(JournalUnavailable(str(error)))

    def bodies(self, ids: Sequence[int]) -> list[StoredCall]:
        with self._stopping_on_journal_error():
            return list(with_bodies(self._run.journal, self._run.id, ids))

    def take(self, call: Call, branch: Branch, *, in_agent: bool) -> Record | None:
        if same := self.repeats.same_call(call, branch):
            return self.hand_out(same)
        if self.replay.has_diverged(call.key, branch):
            self._diverge()
        noticed = len(self.inputs.changed)
        is_current = partial(self._is_current, call.file, branch, in_agent)
        if record := self.replay.take(call.key, branch, call.file, is_current):
            self._note_taken(record, call.file)
        elif len(self.inputs.changed) > noticed:
            self._diverge()
        return record

    def hand_out(self, record: Record) -> Record:
        """Take a record that was found by other means than its key."""
        self._note_taken(self.replay.hand_out(record), None)
        return record

    def fill_reservation(self, row: StoredCall, branch: Branch) -> None:
        if reserved := self.replay.take_reservation(row.key or "", branch):
            row.place = reserved.place
            if not reserved.waits:  # a question that is still pending keeps its id
                self.replace(reserved)

    def forking(self, row: StoredCall) -> None:
        if self.replay.forks_differently((row.branch, row.name, row.line), row.fork_hash or ""):
            self._diverge()

    def _diverge(self) -> None:
        if self.replay.changed < self._attempt.number:
            self.replay.free_all()
            self._attempt.diverged = True
            with self._stopping_on_journal_error():
                self._run.claim.save(attempt=self._attempt)

    def _is_current(self, file: FileUse | None, branch: Branch, in_agent: bool, record: Record) -> bool:
        """Whether the files that the record, or a call inside it, read are unchanged. If not, it is discarded."""
        if self.files and not self.files.can_replay(record):
            self.replace(record)
            return False
        if file and file.now == "" and record.row.trait == "whole_file" and self._is_deleted_output(record, file):
            return False
        is_before_rerun = record.position <= self.replay.records.since
        if self._run.claim.run.replay.frozen and not is_before_rerun:
            return True
        if record.row.is_glob and not record.correction and lacks_something(parse(self.peek_outcome(record))):
            self.replace(record)  # what it had to skip may be there now, as after a new grant
            return False
        changed = []
        for member, use in _reads_behind(record, file):
            if not (use.is_glob and member.correction):
                changed += self.inputs.differences(member, use, branch, exact=is_before_rerun, in_agent=in_agent)
        if record.effect in ("read", "write") and not (record.correction or record.is_settled or record.uncertain):
            for member in record.family():
                if member.row.trait in (None, "command") and member.effect in ("read", "write"):
                    changed += self.inputs.unnamed_differences(member, in_agent=in_agent)
        if not changed:
            return not self._follows_new_plain_writes(record, file)
        if record.row.trait == "command" and record.writes and "sockets" in self._run.settings.grants:
            self._ask_about_stale_command(record, changed[0])
        if is_before_rerun:
            self._changed_since_rerun.update(changed)
        else:
            self.inputs.changed.update(changed)
        self.replace(record)
        return False

    def _is_deleted_output(self, record: Record, file: FileUse) -> bool:
        """Where there is a copy, replay puts that back. Otherwise the tool writes the file again."""
        has_copy = bool(self.files and self.files.has_writes_of(record))
        return record.state == "done" and not (record.correction or has_copy or self.inputs.left_by_run(file.path))

    def _follows_new_plain_writes(self, record: Record, file: FileUse | None) -> bool:
        if self.files and file and file.is_glob and not record.correction:
            return any(matches(file.path, path) for path in self.files.new_plain_writes())
        if record.row.trait != "command":
            return False
        has_changed = record.used_in < max(self.replay.changed, self._run.claim.run.replay.rewound)
        may_be_stale = has_changed and record.effect != "once" and not (record.correction or record.uncertain)
        return bool(may_be_stale and self.files and self.files.new_plain_writes())

    def _ask_about_stale_command(self, record: Record, path: str) -> None:
        """What it did on the network cannot be taken back."""
        text = call_text(self._run.journal.call(self._run.id, record.id))
        self._stale_commands.append({"id": record.id, "kind": "uncertain", "call": text, "stale_after": path})
        self._run.latch.halt(
            InputNeeded(
                f"{path} has changed since a command ran that could use the network. "
                "Choose retry to run it again, or skip to keep its result"
            )
        )

    def replace_witnesses(self) -> bool:
        """Discard the replayed records that may have seen a write which is now taken back. Says if there were any."""
        dropped = self.files.dropped if self.files and not self._run.claim.run.replay.frozen else {}
        taken = [record for record in self.replay.records.values() if record.taken] if dropped else []
        witnesses = [
            record
            for record in taken
            if record.effect in ("read", "write")
            and not (record.correction or record.is_settled or record.uncertain)
            and any(self._may_have_seen(member, dropped) for member in record.family())
        ]
        for record in witnesses:
            self.replace(record)
        return bool(witnesses)

    def _may_have_seen(self, record: Record, dropped: dict[str, int]) -> bool:
        paths = (path for path, since in dropped.items() if since < record.row.started_at * 1e9)
        if file := record.reads:
            return any(matches(file.path, path) if file.is_glob else file.path == path for path in paths)
        if record.row.trait == "command":
            is_repeatable = not (record.writes and "sockets" in self._run.settings.grants)
            return is_repeatable and record.effect != "once" and any(paths)
        return record.effect == "read" and '"files_read"' in self.peek_outcome(record) and any(paths)

    def pending(self) -> list[dict[str, Any]]:
        return [*self._stale_commands, *(self.files.waiting.values() if self.files else ())]

    def replace(self, record: Record) -> None:
        record.discarded = REPLACED
        self.replaced.append(record.id)

    def _note_taken(self, record: Record, file: FileUse | None) -> None:
        if record.inner and FileUse(PIPED) in (member.reads for member in record.family()):
            self.inputs.read_piped = True
        if self.files:
            self.files.replay(record)
            if file and file.now and record.effect == "read" and file.now == record.row.file_hash:
                self.files.known.note_read(file.path, file.now)
        if file and record.path and record.state == "done":
            self.written.add(file.path)
        reuse = self._run.claim.run.replay.reuse
        if reuse and record.id <= self.replay.records.since:
            _count_reuse(reuse, record.row)

    def outcome_of(self, record: Record) -> str:
        text = record.row.outcome
        record.row.outcome = None  # it was read ahead, and is needed only once
        if not text:
            with self._stopping_on_journal_error():
                text = self._outcomes.pop(record.id)
                if not text:
                    raise JournalError(f"The journal is damaged: record {record.id} has lost its outcome")
        return corrected_outcome(text, record.correction)

    def peek_outcome(self, record: Record) -> str:
        """The stored text, which is kept for `outcome_of`."""
        if not record.row.outcome:
            with self._stopping_on_journal_error():
                record.row.outcome = self._outcomes.pop(record.id)
        return record.row.outcome or "{}"

    def waiting(self, call: Call, branch: Branch) -> Record | None:
        """The same call as it was put to a person in an earlier attempt. Each is given once, its own branch's first."""
        records = self._waiting.get(call.key) or self._waiting.get(f"{call.name} {dumps(call.input)}")
        if not records:
            return None
        found = next((record for record in records if record.branch == branch.name), records[0])
        records.remove(found)
        return found

    def finish(self) -> Iterator[str]:
        """Complete the rerun's counts, and give the warnings that any attempt may end with."""
        if reuse := self._run.claim.run.replay.reuse:
            reuse.changed_files = len(self._changed_since_rerun)
        return self.inputs.warnings()

    def not_repeated(self) -> set[int]:
        """The untaken records of which a person has said that a new call does not repeat them."""
        answered = self.repeats.passed_over | {settlement.earlier for settlement in self.repeats.retried}
        return {number for number in answered if not self.replay.records[number].taken}

    def leftovers(self) -> Iterator[str | Notice]:
        """What an attempt has left unused, although it completed."""
        run = self._run
        not_repeated = self.not_repeated()
        writes = [
            record
            for record in (*self.replay.writes_not_taken(), *self.replay.uncertain)
            if record.discarded not in (UNDONE, REPLACED)
            and record.path not in self.written
            and record.key not in self.live_writes
            and not (record.is_settled or record.id in not_repeated)
            and not (self.files and self.files.was_taken_back(record))
        ]
        if writes:
            first = call_text(run.journal.call(run.id, writes[0].id))[:220]
            others = f" and {len(writes) - 1} more" if len(writes) > 1 else ""
            yield f"The program no longer makes an earlier write, which is not undone: {first}{others}"
        for correction in self.corrections.in_force:
            if self._is_left_over(correction):
                text = (
                    f"Correction {correction.id}, of a call of {correction.name}, no longer applies: "
                    "the program does not make that call, or what it reads has changed"
                )
                yield Notice(text, f"correction {correction.id}", missing="correction")
        if run.claim.run.replay.lacks_late_input and not run.claim.run.target.piped:
            yield LATE_INPUT
        if run.claim.run.target.piped and not (self.inputs.read_piped or run.claim.run.target.about):
            text = f'The program never read the piped input (stdin). Its reading tools know that as the file "{PIPED}"'
            yield Notice(text, PIPED, missing="input")

    def _is_left_over(self, correction: Correction) -> bool:
        """Those that belong to an item are held to more than a warning."""
        if correction.record is None:
            return correction.item is None and correction.id not in self.corrections.answered
        record = self.replay.records.get(correction.record)
        if record is None or record.discarded == REPLACED:
            return correction.item is None
        return not (record.taken or record.discarded or record.effect == "once")


def _reads_behind(record: Record, file: FileUse | None) -> list[tuple[Record, FileUse]]:
    """The reads on which a record's answer rests: its own, or those inside it."""
    if file and record.effect == "read":
        return [(record, file)]
    if not record.inner or record.effect == "once" or record.correction:
        return []
    return [(member, member.reads) for member in record.family() if member.reads]


def _count_reuse(reuse: Reuse, row: StoredCall) -> None:
    if row.effect == "once":
        reuse.once_calls += 1
    if row.kind == "model":
        reuse.model_requests += 1
        reuse.saved_tokens += row.input_tokens + row.output_tokens
        reuse.saved_cost = None if reuse.saved_cost is None or row.cost is None else reuse.saved_cost + row.cost
        reuse.saved_seconds += (row.ended_at or row.started_at) - row.started_at
