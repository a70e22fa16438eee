"""What a cluster worker does with a run's id: take the run, check this machine, and drive it."""

import contextlib
import os
import socket
import threading
import traceback
from collections.abc import Callable

from openprogram.errors import JournalError, Refused
from openprogram.host.runs.drive import drive
from openprogram.host.runs.prepare import check_machine
from openprogram.host.runs.resuming import resumed_settings
from openprogram.host.state.events import Event
from openprogram.host.state.limits import Latch
from openprogram.journal import Claim, ErrorInfo
from openprogram.journal.shared import SILENCE_SECONDS, SharedJournal

MAX_TAKES = 10
MAX_PRINTED = 2**20

_TRIES = 20  # Temporal may notice a lost worker a little sooner than the journal does


class Hosting:
    """The runs of one cluster worker. They share its journal, and one thread renews all their claims."""

    def __init__(self, journal: SharedJournal, log: Callable[[str], None]) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}"
        self.draining = threading.Event()
        self._journal = journal
        self._log = log
        self._claims: set[Claim] = set()
        self._closed = threading.Event()
        threading.Thread(target=self._renew, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def host_to_the_end(self, run_id: str) -> bool:
        """Host the run, and say whether it is over. If not, it is to be offered again.

        Temporal may offer a run whose worker is well, as after its own restart. That worker keeps it.
        """
        for _ in range(_TRIES):
            with contextlib.suppress(JournalError):  # the run stays with the cluster until PostgreSQL is back
                run = self._journal.find(run_id)
                if run is None or run.status != "running":
                    return True
                claim = None if self.draining.is_set() else self._journal.take(run_id, self.name)
                if claim:
                    self._host(claim)
                    continue
            if self.draining.wait(SILENCE_SECONDS / 2 / _TRIES):
                break
        return False

    def _host(self, claim: Claim) -> None:
        run = claim.run
        self._log(f"Run {run.id} is taken")
        self._claims.add(claim)
        try:
            try:
                self._drive(claim)
            except Refused as refusal:
                _fail(claim, ErrorInfo("Refused", f"On the cluster worker {self.name}: {refusal}"))
            except JournalError:
                raise
            except Exception as error:  # the next worker would only meet it again
                _fail(claim, ErrorInfo(type(error).__name__, str(error), traceback.format_exc()))
        finally:
            self._claims.discard(claim)
        if run.error and run.error.type == "JournalUnavailable" and run.error.message:
            self._log(f"Run {run.id} stopped here: {run.error.message}")
        else:
            self._log(f"Run {run.id} {run.status}")

    def _drive(self, claim: Claim) -> None:
        journal = self._journal
        run = claim.run
        takes = journal.takes(claim)
        last = journal.attempts(run.id)[-1]
        if takes > MAX_TAKES:
            _fail(claim, ErrorInfo("WorkerDied", f"The run has lost {MAX_TAKES} cluster workers in a row"))
            return
        run.settings = resumed_settings(run, {})
        check_machine(run.settings, plans=run.target.kind in ("task", "question") and last.code is None)
        if takes > 1 and run.target.plan_only and not run.follow_up and last.planned and not last.ended:
            last.started = 0  # a further attempt would run the draft that was only to be shown
            claim.save(attempt=last)
        latch = Latch()
        relay = _Relay(journal, claim)
        if claim.cancel_requested():
            latch.cancel()
        if takes > 1:
            relay(Event("notice", run.id, f"Run {run.id} has lost its cluster worker, and moves to {self.name}"))
        drive(journal, claim, relay, None, latch)

    def _renew(self) -> None:
        while not self._closed.wait(SILENCE_SECONDS / 4):
            with contextlib.suppress(JournalError):
                self._journal.renew(list(self._claims))


def _fail(claim: Claim, error: ErrorInfo) -> None:
    with claim:
        claim.run.status = "failed"
        claim.run.error = error
        claim.save()


class _Relay:
    """Stores the events that a follower cannot rebuild from the calls. A reply's streamed text is left out."""

    def __init__(self, journal: SharedJournal, claim: Claim) -> None:
        self._journal = journal
        self._claim = claim
        self._lock = threading.Lock()
        self._count = 0
        self._room = MAX_PRINTED

    def __call__(self, event: Event) -> None:
        if event.call and event.type != "notice":
            return
        with self._lock:
            text = event.text
            if event.type == "print":
                if self._room < 0:
                    return
                if len(text) > self._room:
                    text = f"{text[: self._room]}\n[What the workflow prints from here on is left out]\n"
                self._room -= len(event.text)
            self._count += 1
            with contextlib.suppress(JournalError):  # the next record meets the same trouble, and stops the run
                self._journal.tell(self._claim, self._count, event.type, text)
