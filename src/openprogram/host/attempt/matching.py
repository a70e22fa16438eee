"""Replay as an attempt uses it: the matching rules, together with the journal and the files on disk."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

from openprogram.core.protocol import Call, FileUse, Outcome
from openprogram.errors import JournalError, JournalUnavailable
from openprogram.host.attempt.inputs import Inputs
from openprogram.host.replay.records import Record, Records, pinned_identity, with_extra
from openprogram.host.replay.rules import Branch, Replay
from openprogram.host.state.host_run import HostRun
from openprogram.journal import Attempt, Reuse, StoredCall, history
from openprogram.journal.rows import REPLACED, UNDONE
from openprogram.journal.store import parse
from openprogram.journal.views import call_text
from openprogram.tools.workspace import PIPED


class Matcher:
    """Its caller holds the recorder's lock. `replaced` lists the records that are still to be stored as discarded."""

    def __init__(self, run: HostRun, attempt: Attempt) -> None:
        stored, since = run.claim.run, run.claim.run.replay.since
        records = Records(history.current_calls(run.journal, stored), since)
        if attempt.after is None:
            attempt.after, attempt.rerun = records.clock, 0 < since == records.clock
        earlier = run.journal.attempts(run.id)[: attempt.number - 1] if attempt.number > 1 else []
        self.replay = Replay(records, [*earlier, attempt], self._older if since else None)
        self.inputs = Inputs(run, self.outcome_of)
        self.is_empty = not records and not since
        self.last_completed = max((other.number for other in earlier if other.ended and not other.error), default=0)
        self.replaced: list[int] = []
        self.written: set[str] = set()
        self._run = run
        self._attempt = attempt
        self._kept = history.KeptRecords(run.claim)
        self._seen: Counter[tuple[str, str]] = Counter()
        self._unused_pins = {key for key, row in records.corrections.items() if row.hash != key}
        self._changed_since_rerun: set[str] = set()
        self._waiting: dict[str, list[Record]] = defaultdict(list)
        for record in records.values():
            if record.waits:
                self._waiting[record.key].append(record)
        if stored.replay.reuse:
            stored.replay.reuse = Reuse()

    def _older(self, key: str) -> list[StoredCall]:
        try:
            return self._kept.pop(key)
        except JournalError as error:
            self._run.latch.halt(JournalUnavailable(str(error)))

    def take(self, call: Call, branch: Branch, *, in_agent: bool) -> Record | None:
        is_current = partial(self._is_current, call.file, branch, in_agent)
        keys, noticed = (call.key, *call.other_keys), len(self.inputs.changed)
        if self.replay.strays_from_its_records(keys, branch):
            self._diverge()
        for key in keys:
            if record := self.replay.take(key, branch, call.file, is_current):
                self._note_taken(record, call.file)
                return record
        if len(self.inputs.changed) > noticed:
            self._diverge()
        return None

    def fill_reservation(self, row: StoredCall, branch: Branch) -> None:
        if reserved := self.replay.take_reservation(row.key or "", branch):
            with_extra(row, place=reserved.place)
            if not reserved.waits:  # a question that is still pending keeps its id
                self.replace(reserved)

    def is_as_earlier_attempts_left(self, file: FileUse) -> bool:
        if self.is_empty or file.path in self.written:
            return False
        return self.replay.is_as_left(file) or self.inputs.left_by_run(file.path)

    def forking(self, row: StoredCall) -> None:
        if self.replay.forks_differently((row.branch, row.name, row.line), row.hash or ""):
            self._diverge()

    def _diverge(self) -> None:
        if self.replay.changed < self._attempt.number:
            self.replay.free_all()
            self._attempt.diverged = True
            try:
                self._run.claim.save(attempt=self._attempt)
            except JournalError as error:
                self._run.latch.halt(JournalUnavailable(str(error)))

    def _is_current(self, file: FileUse | None, branch: Branch, in_agent: bool, record: Record) -> bool:
        """Whether the files that the record, or a call inside it, read are unchanged. If not, it is discarded."""
        if file and record.effect == "read":
            reads = [(record, file)]
        elif record.inner and record.effect != "once" and not record.corrected:
            reads = [(member, use) for member in record.family() if (use := member.reads)]
        else:
            return True
        is_old = record.position <= self.replay.records.since
        if self._run.claim.run.replay.frozen and not is_old:
            return True
        changed = [
            name
            for member, use in reads
            if not (use.is_glob and (in_agent or member.corrected))
            for name in self.inputs.differences(member, use, branch, exact=is_old)
        ]
        if not changed:
            return True
        if in_agent and not is_old:
            self.inputs.behind.update(changed)
            return True
        (self._changed_since_rerun if is_old else self.inputs.changed).update(changed)
        if record.corrected:
            self._run.warn(f"{changed[0]} has changed, so the correction of its text no longer applies")
        self.replace(record)
        return False

    def replace(self, record: Record) -> None:
        record.discarded = REPLACED
        self.replaced.append(record.id)

    def _note_taken(self, record: Record, file: FileUse | None) -> None:
        if record.inner and any((use := member.reads) and use.path == PIPED for member in record.family()):
            self.inputs.read_piped = True
        if file and record.path and record.state == "done":
            if file.path not in self.written and not self.is_as_earlier_attempts_left(file):
                self._run.warn(f"{record.path} has changed since this run wrote it. Replay does not write it again")
            self.written.add(file.path)
        reuse, row = self._run.claim.run.replay.reuse, record.row
        if reuse and record.id <= self.replay.records.since:
            reuse.once_calls += record.effect == "once"
            if row.kind == "model":
                reuse.model_requests += 1
                reuse.saved_tokens += row.input_tokens + row.output_tokens
                reuse.saved_cost = None if reuse.saved_cost is None or row.cost is None else reuse.saved_cost + row.cost
                reuse.saved_seconds += (row.ended_at or row.started_at) - row.started_at

    def outcome_of(self, record: Record) -> str:
        try:
            text, record.row.outcome = record.row.outcome or self._run.claim.outcome(record.id), None
            if not text:
                raise JournalError(f"The journal is damaged: record {record.id} has lost its outcome")
        except JournalError as error:
            self._run.latch.halt(JournalUnavailable(str(error)))
        return text

    def waiting(self, call: Call, branch: Branch) -> Record | None:
        """The same call as it was put to a person in an earlier attempt. Each is given once, its own branch's first."""
        for key in (call.key, *call.other_keys):
            if records := self._waiting.get(key):
                found = next((record for record in records if record.branch == branch.name), records[0])
                records.remove(found)
                return found
        return None

    def correction(self, identity: str, branch: Branch) -> Outcome | None:
        """The result that a person has given for this call."""
        corrections = self.replay.records.corrections
        if not corrections:
            return None
        self._seen[identity, branch.name] += 1
        pinned = pinned_identity(identity, branch.name, self._seen[identity, branch.name])
        self._unused_pins.discard(pinned)
        row = corrections.get(pinned) or corrections.get(identity)
        if row is None:
            return None
        return Outcome(parse(self._run.claim.outcome(row.id)).get("value"), corrected=True)

    def finish(self) -> Iterator[str]:
        """Complete the rerun's counts, and give the warnings that any attempt may end with."""
        if reuse := self._run.claim.run.replay.reuse:
            reuse.changed_files = len(self._changed_since_rerun)
        return self.inputs.warnings()

    def leftovers(self) -> Iterator[str]:
        """Warnings for what an attempt has left unused, although it completed."""
        run = self._run
        writes = [
            record
            for record in (*self.replay.writes_not_taken(), *self.replay.uncertain)
            if record.discarded not in (UNDONE, REPLACED)
            and record.path not in self.written
            and "settled" not in record.extra
        ]
        if writes:
            first = call_text(run.journal.call(run.id, writes[0].id))[:220]
            others = f" and {len(writes) - 1} more" if len(writes) > 1 else ""
            yield f"An earlier attempt's write was not taken by this one, and is not undone: {first}{others}"
        if self._unused_pins:
            yield "A correction to one of several identical calls was not used: that call has moved. Make it again"
        if run.claim.run.target.piped and not self.inputs.read_piped:
            yield f'The program never read the piped input (stdin). Its reading tools know that as the file "{PIPED}"'
