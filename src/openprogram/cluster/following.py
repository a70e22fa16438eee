"""Following a run that another machine hosts: its events, rebuilt from the journal."""

import contextlib
import time
from dataclasses import replace
from typing import cast

from openprogram.errors import JournalError, Refused
from openprogram.host.runs import manage
from openprogram.host.state.events import Event, EventType, Listener
from openprogram.host.state.limits import Latch
from openprogram.journal import Run, StoredCall
from openprogram.journal.shared import SharedJournal
from openprogram.journal.views import call_info

_POLL_SECONDS = 0.2
_QUEUE_NOTICE_SECONDS = 5

_TimedEvent = tuple[float, Event]


def follow(journal: SharedJournal, run_id: str, listener: Listener | None = None, latch: Latch | None = None) -> Run:
    """Wait until the run is no longer running. It is cancelled once `latch` is set."""
    reader = _News(journal, run_id)
    notice_at: float | None = time.monotonic() + _QUEUE_NOTICE_SECONDS
    try:
        while True:
            if latch and latch.stop:
                with contextlib.suppress(Refused):  # it has just ended
                    manage.cancel(journal, run_id)
            is_hosted = journal.is_hosted(run_id)
            run = journal.get(run_id)
            if listener:
                for event in reader.read():
                    listener(event)
                if run.worker == "" and notice_at and time.monotonic() > notice_at:
                    notice_at = None
                    listener(Event("notice", run_id, f"Run {run_id} waits for a free `openprogram cluster-worker`"))
            if run.status != "running" and not is_hosted:
                return run
            time.sleep(_POLL_SECONDS)
    except JournalError as error:
        raise JournalError(f"{error}. The run is kept. Then follow it: openprogram show {run_id} --follow") from None


class _News:
    """Each `read` costs only what is new, and the calls that are still open."""

    def __init__(self, journal: SharedJournal, run_id: str) -> None:
        self._journal = journal
        self._run_id = run_id
        self._last_event = (0, 0)
        self._last_call: int | None = None
        self._open: dict[int, StoredCall] = {}

    def read(self) -> list[Event]:
        # A call's end is stored after the ends of those inside it, so the older calls are read first.
        timed = [*self._read_ended_calls(), *self._read_stored_events(), *self._read_new_calls()]
        return [event for _, event in sorted(timed, key=lambda pair: pair[0])]

    def _read_ended_calls(self) -> list[_TimedEvent]:
        if not self._open:
            return []
        ended = [call.id for call in self._journal.calls(self._run_id, ids=list(self._open)) if call.ended_at]
        if not ended:
            return []
        timed = []
        for call in self._journal.calls(self._run_id, bodies=True, ids=ended):
            del self._open[call.id]
            timed.append(self._end_event(call))
        return timed

    def _read_stored_events(self) -> list[_TimedEvent]:
        timed = []
        for stored in self._journal.events(self._run_id, self._last_event):
            self._last_event = stored.position
            if stored.type == "attempt":
                attempt = int(stored.text)
                lost = [call for call in self._open.values() if call.attempt < attempt]
                for call in reversed(lost):
                    del self._open[call.id]
                    timed.append(self._end_event(replace(call, ended_at=stored.at)))
                if self._last_call is None:
                    self._last_call = self._journal.last_call_before(self._run_id, attempt)
            timed.append((stored.at, Event(cast(EventType, stored.type), self._run_id, stored.text)))
        return timed

    def _read_new_calls(self) -> list[_TimedEvent]:
        if self._last_call is None:
            return []
        timed = []
        for call in self._journal.calls(self._run_id, bodies=True, after=self._last_call):
            self._last_call = call.id
            if call.source is None:
                begun = replace(call, state="open", ended_at=None, outcome=None)
                timed.append((call.started_at, Event("start", self._run_id, call=call_info(begun))))
            if call.ended_at:
                timed.append(self._end_event(call))
            else:
                self._open[call.id] = call
        return timed

    def _end_event(self, call: StoredCall) -> _TimedEvent:
        return call.ended_at or 0.0, Event("end", self._run_id, call=call_info(call))
