"""One effect for each key: a `once` call whose key an earlier call of this attempt had gets that call's outcome."""

import threading
from functools import cached_property

from openprogram.core.protocol import Call, Ticket
from openprogram.errors import InputNeeded, ToolError
from openprogram.host.attempt.recorder import Recorder
from openprogram.host.replay.records import Record, Records
from openprogram.host.state.host_run import HostRun

_POLL_SECONDS = 0.02


class Keyed:
    def __init__(self, run: HostRun, recorder: Recorder, records: Records) -> None:
        self._run = run
        self._recorder = recorder
        self._stored = records
        self._changed = threading.Condition()
        self._records: dict[str, int | None] = {}  # None while the call is yet to be stored

    @cached_property
    def _finished(self) -> dict[str, Record]:
        with self._recorder.lock:
            records = list(self._stored.values())
        return {it.key: it for it in records if it.effect == "once" and it.state == "done" and not it.discarded}

    def earlier(self, call: Call) -> Ticket | None:
        """None if the call is to go on. Its caller must then say which record it became, with `note`."""
        known = self._finished.get(call.key)
        if known and known.taken and not known.discarded:  # perhaps inside a tool that was replayed
            with self._changed:
                self._records.setdefault(call.key, known.id)
        while True:
            with self._changed:
                if call.key not in self._records:
                    self._records[call.key] = None
                    return None
                record = self._records[call.key]
                if record in self._recorder.calls_around(call.place):
                    raise ToolError(f"{call.name} calls itself with the same key")
                if record is None or self._recorder.is_open(record):
                    self._recorder.admit(call.place)
                    self._changed.wait(_POLL_SECONDS)
                    continue
            with self._recorder.lock:  # it is stored before the lock is given up
                stored = self._run.journal.call(self._run.id, record)
            if stored.state == "done" and not stored.discarded:
                return self._recorder.replay(call) or self._recorder.repeat(call, stored)
            if stored.state != "failed" and not stored.discarded:
                self._recorder.stop_at(call.place)
                self._run.latch.halt(InputNeeded(f"A call of {call.name} with this key may or may not have happened"))
            with self._changed:  # it was not performed
                if self._records.get(call.key) == record:
                    del self._records[call.key]

    def note(self, call: Call, record: int | None) -> None:
        """None says that the call was not made."""
        with self._changed:
            if record is None:
                del self._records[call.key]
            else:
                self._records[call.key] = record
            self._changed.notify_all()
