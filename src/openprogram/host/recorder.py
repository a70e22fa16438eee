"""An attempt's call graph as it grows: each call is answered by replay or opened live, and stored."""

import threading
import time
from dataclasses import dataclass, replace

from openprogram.core.protocol import STRAY, Call, Failure, Outcome, Place, Ticket
from openprogram.core.wire import dumps, load
from openprogram.errors import InputNeeded, JournalError, JournalUnavailable, Stop
from openprogram.host.host_run import HostRun
from openprogram.host.replay import Branch, Record, Replay
from openprogram.journal import StoredCall
from openprogram.journal.store import parse
from openprogram.journal.views import call_info

_NOT_PERFORMED = "openprogram.errors:NotPerformed"
_MAX_UNSAVED = 2000


@dataclass(slots=True)
class OpenCall:
    """An open call. One that is `stopped` had a `Stop` raised inside it, so whatever it returns is no outcome."""

    row: StoredCall
    outer: "OpenCall | None"
    lane: Branch
    forks: dict[int, Branch] | None = None
    stopped: bool = False


class Recorder:
    """Records are stored before they are acknowledged. Other calls, and takes, go with the next one or a `flush`."""

    def __init__(self, run: HostRun, attempt: int, replay: Replay) -> None:
        self.lock = threading.RLock()
        self.usage_changed = False
        self._run = run
        self._attempt = attempt
        self._replay = replay
        self._clock = replay.clock
        self._root = Branch()
        self._stray = Branch()  # a thread without the run's context may come after any write
        self._open: dict[int | None, OpenCall] = {}
        self._unsaved: dict[int, StoredCall] = {}
        self._written: set[str] = set()
        self.closed = False

    def replay(self, call: Call) -> Ticket | None:
        """The recorded answer to a call, or None if it is to run live."""
        with self.lock:
            if not isinstance(self._run.latch.stop, InputNeeded):  # other branches may yet reach their own questions
                self.admit(call.place)
            outer, lane = self._locate(call.place)
            record = self._replay.take(call.key, lane, call.file)
            if record is None or record.uncertain:
                return None
            text = self._finish_file_write(record) if record.state == "open" else self._outcome_of(record)
            for member in record.family() if record.inner else (record,):
                if member.writes:
                    self._wrote(lane, member.path, member.ended or member.id)
            row = self._new_row(call, outer, lane)
            row.source, row.state, row.ended_at = record.id, record.state, row.started_at
            self._run.claim.run.usage.replayed += 1
            self.usage_changed = True
            if len(self._unsaved) > _MAX_UNSAVED:
                self.flush()
            written = call.file if record.path and record.state == "done" else None
            changed = written and written.path not in self._written and not self._replay.is_as_left(written)
        if changed:
            self._run.warn(f"{record.path} has changed since this run wrote it. Replay does not write it again")
        if self._run.listener:
            self._tell_end(row, call, text)
        stored = parse(text)
        outcome = Outcome(stored.get("value"), skipped=stored.get("skipped", False))
        if "failure" in stored:
            outcome.failure = load(Failure, stored["failure"])
        return Ticket(record.id, outcome)

    def _tell_end(self, row: StoredCall, call: Call, outcome: str) -> None:
        self._run.emit("end", call=call_info(replace(row, input=dumps(call.input), outcome=outcome)))

    def _outcome_of(self, record: Record) -> str:
        try:
            text = self._run.claim.outcome(record.id)
            if not text:
                raise JournalError(f"The journal is damaged: record {record.id} has lost its outcome")
        except JournalError as error:
            self._run.latch.halt(JournalUnavailable(str(error)))
        return text

    def _finish_file_write(self, record: Record) -> str:
        """The file shows that the write happened, though its process died before saying so."""
        self._clock += 1
        row = self._run.journal.call(self._run.id, record.id)
        row.state = record.state = "done"
        row.ended = record.ended = self._clock
        row.outcome = dumps(Outcome())
        self._unsaved[row.id] = row
        return row.outcome

    def admit(self, place: Place, *, live: bool = False) -> None:
        """Raise the run's `Stop`, if it has one. No live call starts while an earlier one is uncertain."""
        latch = self._run.latch
        if live and self._replay.uncertain:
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
            outer, lane = self._locate(call.place)
            row = self._new_row(call, outer, lane)
            row.key, row.input = call.key or None, dumps(call.input)
            if writes:
                if call.file:
                    row.path, row.hash = call.file.path, call.file.after
                    self._written.add(row.path)
                self._wrote(lane, row.path, row.id)  # what it reads inside may follow its own changes
            if store or writes:
                try:
                    self.flush(sync=writes)
                except Stop:
                    del self._unsaved[row.id]
                    raise
            node = self._open[row.id] = OpenCall(row, outer, lane)
        if self._run.listener:
            self._run.emit("start", call=call_info(row))
        return node

    def close(self, call_id: int, outcome: Outcome, *, asked: bool = False) -> OpenCall | None:
        with self.lock:
            node = self._open.pop(call_id, None)
            if node is None:  # the attempt has ended without it
                return None
            row = node.row
            row.ended_at = time.time()
            self._clock += 1
            if asked:
                row.state = "asked"
            elif not (outcome.stopped or node.stopped):
                row.ended, row.outcome = self._clock, dumps(outcome)
                row.state = "failed" if outcome.failure else "done"
                if outcome.failure and row.effect == "once" and _NOT_PERFORMED not in outcome.failure.classes:
                    row.state = "uncertain"
            if row.effect in ("write", "once"):
                self._wrote(node.lane, row.path, self._clock)
            for lane in (node.forks or {}).values():
                node.lane.join(lane)
            self._unsaved[row.id] = row
            if row.key:
                self.flush()
        if self._run.listener:
            self._run.emit("end", call=call_info(row))
        return node

    def is_working(self) -> bool:
        """Whether a call that will make a record is under way."""
        with self.lock:
            return any(node.row.key and not node.stopped for node in self._open.values())

    def flush(self, *, sync: bool = False) -> None:
        with self.lock:
            if not self._unsaved:
                return
            if isinstance(self._run.latch.stop, JournalUnavailable):  # each try at a locked journal takes seconds
                self._run.latch.check()
            try:
                self._run.claim.save_calls(self._unsaved.values(), usage=self.usage_changed, sync=sync)
            except JournalError as error:
                self._run.latch.halt(JournalUnavailable(str(error)))
            self._unsaved.clear()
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

    def _locate(self, place: Place) -> tuple[OpenCall | None, Branch]:
        outer = self._open.get(place.parent)
        if outer is None:
            return None, self._root if place.parent is None and place.index != STRAY else self._stray
        if place.index is None:
            return outer, outer.lane
        if outer.forks is None:
            outer.forks = {}
        if place.index not in outer.forks:
            outer.forks[place.index] = outer.lane.fork(place.index)
        return outer, outer.forks[place.index]

    def _wrote(self, lane: Branch, path: str | None, position: int) -> None:
        lane.wrote(path, position)
        self._stray.wrote(path, position)

    def _new_row(self, call: Call, outer: OpenCall | None, lane: Branch) -> StoredCall:
        self._clock += 1
        row = self._unsaved[self._clock] = StoredCall(
            self._clock, self._attempt, outer.row.id if outer else None, lane.branch, call.kind, call.name,
            call.place.file, call.place.line, time.time(), effect=call.effect,
        )  # fmt: skip
        return row
