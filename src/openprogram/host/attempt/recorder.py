"""An attempt's call graph as it grows: each call is answered by replay or opened live, and stored."""

import hashlib
import threading
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from openprogram.core.notices import Notice
from openprogram.core.protocol import STRAY, Call, Failure, Outcome, Place, Ticket
from openprogram.core.text import storable
from openprogram.core.wire import digest, dumps, load
from openprogram.errors import InputNeeded, JournalError, JournalUnavailable, Stop
from openprogram.host.attempt.batches import Batches
from openprogram.host.attempt.item_log import ItemLog
from openprogram.host.attempt.matching import Matcher
from openprogram.host.attempt.open_call import OpenCall
from openprogram.host.replay.branch import Branch
from openprogram.host.replay.corrections import corrected_outcome
from openprogram.host.replay.records import Record
from openprogram.host.state.events import Event, Listener
from openprogram.host.state.host_run import HostRun
from openprogram.journal import Attempt, StoredCall
from openprogram.journal.call_reader import NEVER
from openprogram.journal.paths import stored_path
from openprogram.journal.rows import CLOSE, UNFOUNDED, State
from openprogram.journal.store import parse
from openprogram.journal.views import call_info

_NOT_PERFORMED = "openprogram.errors:NotPerformed"
_MAX_UNSAVED = 2000
_YOUNG_SECONDS = 0.5
_BRANCHES_HEARD = 100


@dataclass(frozen=True)
class BriefListener:
    """A listener that need not hear of each replayed call in a long `for_each` or `parallel`."""

    listener: Listener

    def __call__(self, event: Event) -> object:
        return self.listener(event)


class Recorder:
    """Records are stored before they are acknowledged. Other calls, and takes, go with the next one or a `flush`."""

    def __init__(self, run: HostRun, attempt: Attempt, matcher: Matcher) -> None:
        self.lock = threading.RLock()
        self.usage_changed = False
        self.batches = Batches(run, self.flush)
        self.clock = matcher.replay.records.clock
        self.closed = False
        self.items = ItemLog()
        self._run = run
        self._attempt = attempt.number
        self._matcher = matcher
        self._is_brief = isinstance(run.listener, BriefListener)
        self._root = Branch()
        self._stray = Branch()  # a thread without the run's context may come after any write
        self._open: dict[int | None, OpenCall] = {}
        self._unsaved: dict[int, StoredCall] = {}

    def replay(self, call: Call) -> Ticket | None:
        """The recorded answer to a call, or None if it is to run live."""
        if self._matcher.is_empty:
            return None
        with self.lock:
            if not isinstance(self._run.latch.stop, InputNeeded):  # other branches may yet reach their own questions
                self.admit(call.place)
            outer, branch = self.locate(call.place)
            record = self._matcher.take(call, branch, in_agent=bool(outer and outer.in_agent))
            if record is None:
                return None
            row = self._new_row(call, outer, branch)
            row.source = record.id
            row.state = record.state
            row.ended_at = row.started_at
            if record.uncertain:
                return None
            text = self._finish_file_write(record) if record.state == "open" else self._matcher.outcome_of(record)
            if not (record.correction or (outer and outer.in_tool)):
                row.repeats = record.id
            self._note_replayed(row, record, branch, text)
        outcome = self._replayed_outcome(call, row, outer, text)
        if not (outer and outer.in_tool):
            self.items.note_read(outer.item if outer else None, record.row, outcome)
        return Ticket(record.id, outcome)

    def replay_as_same(self, call: Call, earlier: Record) -> Ticket:
        """Answer a call that a person has said is the `earlier` one. It becomes a record of its own, under its key."""
        with self.lock:
            outer, branch = self.locate(call.place)
            text = self._matcher.outcome_of(self._matcher.hand_out(earlier))
            row = self._new_row(call, outer, branch)
            _describe(row, replace(call, file=None))
            row.same_as = earlier.id
            row.ended = earlier.row.ended  # so that it makes no later record stale
            row.ended_at = row.started_at
            row.outcome = text
            self._note_replayed(row, earlier, branch, text)
            self.flush()
        return Ticket(row.id, self._replayed_outcome(call, row, outer, text))

    def repeat(self, call: Call, stored: StoredCall) -> Ticket:
        """Answer a call with a record that this attempt has made or taken already."""
        with self.lock:
            outer, branch = self.locate(call.place)
            row = self._new_row(call, outer, branch)
            row.source = stored.id
            row.state = stored.state
            row.ended_at = row.started_at
        record = self._matcher.replay.records.get(stored.id)
        text = corrected_outcome(stored.outcome or "{}", record.correction if record else None)
        return Ticket(stored.id, replace(self._replayed_outcome(call, row, outer, text), memory=None))

    def _note_replayed(self, row: StoredCall, record: Record, branch: Branch, text: str) -> None:
        row.state = record.state
        if record.correction:
            row.outcome = text
            row.is_corrected = 1
        for member in record.family():
            if member.writes:
                self._wrote(branch, member.path, member.row.ended or member.id)
        self._run.claim.run.usage.replayed += 1
        self.usage_changed = True
        if len(self._unsaved) % _MAX_UNSAVED == 0:
            self.flush_settled()

    def _replayed_outcome(self, call: Call, row: StoredCall, outer: OpenCall | None, text: str) -> Outcome:
        stored = parse(text)
        outcome = Outcome(
            stored.get("value"),
            skipped=stored.get("skipped", False),
            corrected=stored.get("corrected", False),
            memory=stored.get("memory"),
        )
        if "failure" in stored:
            outcome.failure = load(Failure, stored["failure"])
        for warning in stored.get("warnings", ()):
            self.warn(warning if isinstance(warning, str) else load(Notice, warning), call.place.parent)
        self.batches.observe(row, outer)
        if self._run.listener and not self._is_unheard(call.place, outer):
            self._run.emit("end", call=call_info(replace(row, input=dumps(call.input), outcome=text)))
        return outcome

    def _finish_file_write(self, record: Record) -> str:
        """The file shows that the write happened, though its process died before saying so."""
        self.clock += 1
        row = self._run.journal.call(self._run.id, record.id)
        row.state = "done"
        row.ended = self.clock
        row.outcome = dumps(Outcome())
        record.row = row
        record.state = row.state
        self._unsaved[row.id] = row
        return row.outcome

    def warn(self, message: str | Notice, inside: int | None) -> None:
        """The tools around the warning keep it, so that it is not lost when they replay."""
        with self.lock:
            for node in self._outwards_from(inside):
                if node.row.kind == "tool" and message not in node.warnings:
                    node.warnings += (message,)
        self._run.warn(message)

    def is_open(self, call_id: int) -> bool:
        return call_id in self._open

    def node(self, call_id: int) -> OpenCall | None:
        return self._open.get(call_id)

    def tool_around(self, place: Place) -> OpenCall | None:
        return next((node for node in self._outwards_from(place.parent) if node.row.key), None)

    def calls_around(self, place: Place) -> list[int]:
        return [node.row.id for node in self._outwards_from(place.parent)]

    def _outwards_from(self, call_id: int | None) -> Iterator[OpenCall]:
        node = self._open.get(call_id)
        while node:
            yield node
            node = node.outer

    def admit(self, place: Place, *, live: bool = False) -> None:
        """Raise the run's `Stop`, if it has one. No live call starts while an earlier one is uncertain."""
        latch = self._run.latch
        if live and self._matcher.replay.uncertain:
            latch.set(InputNeeded("A call that changes the world was cut short, and may or may not have happened"))
        if latch.stop or self.closed:
            self.stop_at(place)
            latch.check()
            raise Stop("The run has ended")

    def stop_at(self, place: Place) -> None:
        for node in self._outwards_from(place.parent):
            node.stopped = True

    def open(self, call: Call, *, store: bool = False) -> OpenCall:
        """Start a live call. With `store` its start is on record when this returns, and a write's is synced."""
        writes = call.effect in ("write", "once")
        with self.lock:
            if self.closed:
                raise Stop("The run has ended")
            outer, branch = self.locate(call.place)
            row = self._new_row(call, outer, branch)
            in_agent = call.kind == "agent" or bool(outer and outer.in_agent)
            in_tool = bool(call.key or (outer and outer.in_tool))
            node = OpenCall(row, outer, branch, in_agent, in_tool, item=outer.item if outer else None)
            _describe(row, call)
            if call.kind == "item" and not (node.item or in_tool):
                node.item = self.items.begin(row, call.input)
            if call.file and writes:
                node.path = call.file.path
                self._matcher.written.add(node.path)
            if row.fork_hash:
                self._matcher.forking(row)
            if call.key and self._matcher.replay.has_reservations:
                self._matcher.fill_reservation(row, branch)
            if writes:
                self._matcher.live_writes.add(call.key)
                self._wrote(branch, node.path, row.id)  # what it reads inside may follow its own changes
            if store or writes:
                try:
                    self.flush(sync=writes)
                except Stop:
                    del self._unsaved[row.id]
                    raise
                node.is_stored = True
            self._open[row.id] = node
        if self._run.listener:
            self._announce(node, call)
        return node

    def _announce(self, node: OpenCall, call: Call) -> None:
        node.start_event_deferred = self._is_unheard(call.place, node.outer)
        if call.key or not node.start_event_deferred:
            self._emit_start(node)

    def _is_unheard(self, place: Place, outer: OpenCall | None) -> bool:
        """After the first branches, a brief listener hears of a call only once something in it runs live, or fails."""
        if outer and outer.start_event_deferred:
            return True
        return self._is_brief and (place.index or 0) >= _BRANCHES_HEARD

    def _emit_start(self, node: OpenCall) -> None:
        if node.outer and node.outer.start_event_deferred:
            self._emit_start(node.outer)
        node.start_event_deferred = False
        self._run.emit("start", call=call_info(node.row))

    def close(self, call_id: int, outcome: Outcome) -> OpenCall | None:
        with self.lock:
            node = self._open.pop(call_id, None)
            if node is None:  # the attempt has ended without it
                return None
            row = node.row
            row.ended_at = time.time()
            self.clock += 1
            if not (outcome.stopped or node.stopped):
                outcome.corrected = node.corrected or bool(outcome.applied)
                outcome.warnings = node.warnings
                outcome.files_read = node.files_read
                row.ended = self.clock
                _give_outcome(row, outcome)
                self._note_ended(node, outcome)
            if row.effect in ("write", "once"):
                self._wrote(node.branch, node.path, self.clock)
            if node.forks:
                for branch in node.forks.values():
                    node.branch.join(branch)
            self._unsaved[row.id] = row
            if row.key:
                self.flush()
        if node.start_event_deferred and row.state == "failed":
            self._emit_start(node)
        if self._run.listener and not node.start_event_deferred:
            self._run.emit("end", call=call_info(row))
        self.batches.observe(row, node.outer)
        return node

    def _note_ended(self, node: OpenCall, outcome: Outcome) -> None:
        if node.item and node.item.row is node.row:
            self.items.end(node.item, outcome)
        if not node.row.key:
            self._note_body(node)
        elif not (node.outer and node.outer.in_tool):
            self.items.note_read(node.item, node.row, outcome)

    def _note_body(self, node: OpenCall) -> None:
        """A call that is no record goes into a pack if an earlier attempt has stored the same input and outcome."""
        row = node.row
        text = f"{row.kind} {row.identity} {row.input} {row.outcome}"
        row.body_hash = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)
        if not (node.is_stored or node.in_tool):
            row.repeats = self._matcher.stored_bodies.get(row.body_hash)

    def leave_to_a_person(self, node: OpenCall, state: State, earlier: Record | None) -> None:
        """Close a call that waits for a person. If it waited in an `earlier` attempt too, it keeps that id."""
        node.row.state = state
        node.row.source = earlier.id if earlier else None
        self.close(node.row.id, Outcome(stopped=True))

    def is_working(self, apart_from: Collection[int] = ()) -> bool:
        """Whether a call that will make a record is under way."""
        with self.lock:
            nodes = self._open.values()
            return any(node.row.key and not node.stopped and node.row.id not in apart_from for node in nodes)

    def flush_settled(self) -> None:
        """Store the calls that began before any young open one. That one may yet end as a replay, and go in a pack."""
        with self.lock:
            young = time.time() - _YOUNG_SECONDS
            unsettled = (node.row for node in self._open.values() if not node.is_stored)
            self.flush(before=min((row.id for row in unsettled if row.started_at > young), default=NEVER))

    def flush(self, *, sync: bool = False, before: int = NEVER) -> None:
        with self.lock:
            rows = [row for row in self._unsaved.values() if row.id < before]
            if not rows:
                return
            if isinstance(self._run.latch.stop, JournalUnavailable):  # each try at a locked journal takes seconds
                self._run.latch.check()
            replaced = self._matcher.replaced
            try:
                self._run.claim.save_calls(rows, replaced=replaced, usage=self.usage_changed, sync=sync)
            except JournalError as error:
                self._run.latch.halt(JournalUnavailable(str(error)))
            for row in rows:
                del self._unsaved[row.id]
                if row.id in self._open:
                    self._open[row.id].is_stored = True
            replaced.clear()
            self.usage_changed = False

    def finish(self) -> list[StoredCall]:
        """Refuse all further calls, and hand over those that are not stored yet."""
        with self.lock:
            self.closed = True
            for node in self._open.values():
                node.row.ended_at = time.time()
                self._unsaved[node.row.id] = node.row
            rows = list(self._unsaved.values())
            self._open.clear()
            self._unsaved.clear()
            return rows

    def locate(self, place: Place) -> tuple[OpenCall | None, Branch]:
        outer = self._open.get(place.parent)
        if outer is None:
            is_top_level = place.parent is None and place.index != STRAY
            return None, self._root if is_top_level else self._stray
        if place.index is None:
            return outer, outer.branch
        if outer.forks is None:
            outer.forks = {}
        if place.index not in outer.forks:
            outer.forks[place.index] = outer.branch.fork(place.index)
        return outer, outer.forks[place.index]

    def _wrote(self, branch: Branch, path: str | None, position: int) -> None:
        branch.wrote(path, position)
        self._stray.wrote(path, position)

    def _new_row(self, call: Call, outer: OpenCall | None, branch: Branch) -> StoredCall:
        self.clock += 1
        row = StoredCall(
            id=self.clock,
            attempt=self._attempt,
            parent=outer.row.id if outer else None,
            branch=branch.name,
            kind=call.kind,
            name=storable(call.name),
            file=storable(call.place.file),
            line=call.place.line,
            started_at=time.time(),
            effect=call.effect,
            trait=call.trait,
        )
        self._unsaved[row.id] = row
        return row


def _describe(row: StoredCall, call: Call) -> None:
    """Fill in what was asked. A row that takes a record leaves this to that record."""
    row.key = call.key or None
    row.input = dumps(call.input)
    row.copy_number = call.copy_number
    if call.file:
        row.path = stored_path(call.file.path)
        if call.file.is_glob:
            row.is_glob = 1
        else:
            row.file_hash = call.file.now if call.effect == "read" else call.file.after
    if call.once:
        row.bound = dumps(call.once.bound)
        row.once_key = call.once.key or None
    if call.approves:
        row.bound = dumps(call.approves)
    row.identity = call.identity or None
    row.accepts = None if call.accepts is None else dumps(call.accepts)
    if call.kind == "parallel":
        row.fork_hash = digest(row.input)


def _give_outcome(row: StoredCall, outcome: Outcome) -> None:
    if outcome.file_hash and row.effect == "read":  # the file may have changed since the call began
        row.file_hash = outcome.file_hash
    outcome.file_hash = None
    row.outcome = dumps(outcome)
    row.is_doubtful = CLOSE if outcome.doubtful or any(each.rival for each in outcome.evidence) else None
    if any(each.is_unfounded for each in outcome.evidence):
        row.is_doubtful = UNFOUNDED
    row.is_corrected = 1 if outcome.corrected else None
    if not outcome.failure:
        row.state = "done"
    elif row.effect == "once" and _NOT_PERFORMED not in outcome.failure.classes:
        row.state = "uncertain"
    else:
        row.state = "failed"
