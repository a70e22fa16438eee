"""An attempt's call graph as it grows: each call is answered by replay or opened live, and stored."""

import threading
import time
from dataclasses import dataclass, replace

from openprogram.core.protocol import STRAY, Call, Failure, Outcome, Place, Ticket
from openprogram.core.wire import digest, dumps, load
from openprogram.errors import InputNeeded, JournalError, JournalUnavailable, Stop
from openprogram.host.attempt.batches import Batches
from openprogram.host.attempt.matching import Matcher
from openprogram.host.attempt.open_call import OpenCall
from openprogram.host.replay.records import Record, stored_path, with_extra
from openprogram.host.replay.rules import Branch
from openprogram.host.state.events import Event, Listener
from openprogram.host.state.host_run import HostRun
from openprogram.journal import Attempt, StoredCall
from openprogram.journal.rows import State
from openprogram.journal.store import parse
from openprogram.journal.views import call_info

_NOT_PERFORMED = "openprogram.errors:NotPerformed"
_MAX_UNSAVED = 2000
_LONG_BATCH = 100


@dataclass(frozen=True)
class BriefListener:
    """A listener that need not hear of the items of a long `for_each` which replay answers whole."""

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
        self._run = run
        self._attempt = attempt.number
        self._matcher = matcher
        self._long_batches: set[int | None] = set()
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
            row.source, row.state, row.ended_at = record.id, record.state, row.started_at
            if record.uncertain:
                return None
            text = self._finish_file_write(record) if record.state == "open" else self._matcher.outcome_of(record)
            row.state = record.state
            for member in record.family() if record.inner else (record,):
                if member.writes:
                    self._wrote(branch, member.path, member.row.ended or member.id)
            self._run.claim.run.usage.replayed += 1
            self.usage_changed = True
            if len(self._unsaved) > _MAX_UNSAVED:
                self.flush()
        stored = parse(text)
        outcome = Outcome(stored.get("value"), skipped=stored.get("skipped", False), corrected=record.corrected)
        if "failure" in stored:
            outcome.failure = load(Failure, stored["failure"])
        for warning in stored.get("warnings", ()):
            self.warn(warning, call.place.parent)
        self.batches.observe(row, outer)
        if self._run.listener and not (outer and outer.untold):
            self._run.emit("end", call=call_info(replace(row, input=dumps(call.input), outcome=text)))
        return Ticket(record.id, outcome)

    def _finish_file_write(self, record: Record) -> str:
        """The file shows that the write happened, though its process died before saying so."""
        self.clock += 1
        row = record.row = self._unsaved[record.id] = self._run.journal.call(self._run.id, record.id)
        row.state = record.state = "done"
        row.ended, row.outcome = self.clock, dumps(Outcome())
        return row.outcome

    def warn(self, message: str, inside: int | None) -> None:
        """The tools around the warning keep it, so that it is not lost when they replay."""
        with self.lock:
            node = self._open.get(inside)
            while node:
                if node.row.kind == "tool" and message not in node.warnings:
                    node.warnings += (message,)
                node = node.outer
        self._run.warn(message)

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
        node = self._open.get(place.parent)
        while node:
            node.stopped = True
            node = node.outer

    def open(self, call: Call, *, store: bool = False) -> OpenCall:
        """Start a live call. With `store` its start is on record when this returns, and a write's is synced."""
        writes = call.effect in ("write", "once")
        with self.lock:
            if self.closed:
                raise Stop("The run has ended")
            outer, branch = self.locate(call.place)
            row = self._new_row(call, outer, branch)
            node = OpenCall(row, outer, branch, call.kind == "agent" or bool(outer and outer.in_agent))
            row.key, row.input = call.key or None, dumps(call.input)
            if call.file and writes:
                node.path, row.path, row.hash = call.file.path, stored_path(call.file.path), call.file.after
                self._matcher.written.add(node.path)
            elif call.file and call.file.is_glob:
                with_extra(row, reads=call.file.path, glob=True)
            elif call.file:
                with_extra(row, reads=call.file.path).hash = call.file.now
            elif call.identity:
                row.hash, row.extra = call.identity, None if call.accepts is None else dumps({"accepts": call.accepts})
            elif call.kind == "parallel":
                row.hash = digest(row.input)
                self._matcher.forking(row)
            if call.key and self._matcher.replay.has_reservations:
                self._matcher.fill_reservation(row, branch)
            if writes:
                self._wrote(branch, node.path, row.id)  # what it reads inside may follow its own changes
            if store or writes:
                try:
                    self.flush(sync=writes)
                except Stop:
                    del self._unsaved[row.id]
                    raise
            self._open[row.id] = node
        if self._run.listener:
            node.untold = bool(outer and outer.untold) or row.parent in self._long_batches
            if call.key or not node.untold:
                self._tell_start(node)
            if (call.kind, call.name) == ("parallel", "for_each") and isinstance(self._run.listener, BriefListener):
                self._long_batches.update([row.id] if call.input["items"] > _LONG_BATCH else [])
        return node

    def _tell_start(self, node: OpenCall) -> None:
        if node.outer and node.outer.untold:
            self._tell_start(node.outer)
        node.untold = False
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
                outcome.corrected, outcome.warnings = node.corrected, node.warnings
                row.ended, row.outcome = self.clock, dumps(outcome)
                row.state = "failed" if outcome.failure else "done"
                if outcome.failure and row.effect == "once" and _NOT_PERFORMED not in outcome.failure.classes:
                    row.state = "uncertain"
            if row.effect in ("write", "once"):
                self._wrote(node.branch, node.path, self.clock)
            if node.forks:
                for branch in node.forks.values():
                    node.branch.join(branch)
            self._unsaved[row.id] = row
            if row.key:
                self.flush()
        if node.untold and row.state == "failed":
            self._tell_start(node)
        if self._run.listener and not node.untold:
            self._run.emit("end", call=call_info(row))
        self.batches.observe(row, node.outer)
        return node

    def leave_to_a_person(self, node: OpenCall, state: State, earlier: Record | None) -> None:
        """Close a call that waits for a person. If it waited in an `earlier` attempt too, it keeps that id."""
        node.row.state, node.row.source = state, earlier.id if earlier else None
        self.close(node.row.id, Outcome(stopped=True))

    def is_working(self, apart_from: frozenset[int] = frozenset()) -> bool:
        """Whether a call that will make a record is under way."""
        with self.lock:
            nodes = self._open.values()
            return any(node.row.key and not node.stopped and node.row.id not in apart_from for node in nodes)

    def flush(self, *, sync: bool = False) -> None:
        with self.lock:
            if not self._unsaved:
                return
            if isinstance(self._run.latch.stop, JournalUnavailable):  # each try at a locked journal takes seconds
                self._run.latch.check()
            replaced = self._matcher.replaced
            try:
                self._run.claim.save_calls(
                    self._unsaved.values(), replaced=replaced, usage=self.usage_changed, sync=sync
                )
            except JournalError as error:
                self._run.latch.halt(JournalUnavailable(str(error)))
            self._unsaved.clear()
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
            return None, self._root if place.parent is None and place.index != STRAY else self._stray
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
        row = self._unsaved[self.clock] = StoredCall(
            self.clock, self._attempt, outer.row.id if outer else None, branch.name, call.kind, _unicode(call.name),
            _unicode(call.place.file), call.place.line, time.time(), effect=call.effect,
        )  # fmt: skip
        return row


def _unicode(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
