"""Handing runs to the cluster."""

import contextlib
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

from openprogram.cluster.following import follow
from openprogram.core.extras import require_extra
from openprogram.core.settings import machine_setting
from openprogram.errors import Refused
from openprogram.host.edits.versions import as_reported
from openprogram.host.runs import manage
from openprogram.host.state.events import Listener
from openprogram.host.state.limits import Latch
from openprogram.journal import Claim, Journal, Run
from openprogram.journal.shared import SharedJournal

T = TypeVar("T")
Prepare = Callable[[Journal], Claim]


def keeps(run: Run) -> bool:
    """Whether a resume goes to the cluster unasked: the run came from there, and this machine can send it back."""
    return run.worker is not None and bool(machine_setting("temporal_address"))


class Cluster:
    """Both services, each seen to answer before anything is stored."""

    def __init__(self) -> None:
        require_extra("cluster", "--cluster")
        self._new: set[str] = set()
        with contextlib.ExitStack() as stack:
            self.journal = stack.enter_context(SharedJournal.open())
            self.journal.runs_here = False
            from openprogram.cluster import temporal

            self._client = _run_coroutine(temporal.connect())
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def submit(self, prepare: Prepare) -> Run:
        """Store a run and queue it. One that is known and has completed is returned as it is.

        The hand-over comes last: if this process dies before it, the run reads `interrupted` and no worker takes it.
        """
        from openprogram.cluster import temporal

        with prepare(self.journal) as claim:
            run = claim.run
            if run.status == "completed":
                return run
            is_new = run.worker is None and not any(attempt.started for attempt in self.journal.attempts(run.id))
            try:
                _run_coroutine(temporal.start(self._client, self.journal.identity, run.id))
            except Refused as refusal:
                if not is_new:
                    raise Refused(f"{refusal}. Then go on: openprogram resume {run.id} --cluster") from None
                self.journal.delete(claim)
                raise
            self.journal.hand_over(claim)
            if is_new:
                self._new.add(run.id)
            else:
                self._new.discard(run.id)
            return run

    def wait(self, run: Run, listener: Listener | None = None, latch: Latch | None = None) -> Run:
        """Follow a submitted run to its end. As on one machine, a new run that is refused raises and is not kept."""
        if run.status != "running":
            return run
        try:
            ended = follow(self.journal, run.id, listener, latch)
        except KeyboardInterrupt:
            if latch is None:
                with contextlib.suppress(Refused):  # it has just ended
                    manage.cancel(self.journal, run.id)
            raise
        error = ended.error if run.id in self._new else None
        if error and error.type == "Refused" and not error.traceback and not any(self.journal.calls(run.id)):
            manage.remove(self.journal, run.id)
            raise Refused(error.message)
        return as_reported(self.journal, ended)


def _run_coroutine(work: Coroutine[Any, Any, T]) -> T:
    """On a thread of its own, since the caller's may be running an event loop."""
    import asyncio

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, work).result()
