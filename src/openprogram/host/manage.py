"""Cancelling and removing stored runs."""

import time

from openprogram.errors import Refused
from openprogram.journal import ErrorInfo, Journal, Run

_WAIT_SECONDS = 5


def cancel(journal: Journal, run_id: str) -> Run:
    """Ask a running run to stop, and wait a little for it. One that is waiting to be resumed is marked at once.

    So is one in the cluster's queue, and after the wait, one whose cluster worker has not answered.
    """
    run = journal.get(run_id)
    if run.status in ("paused", "interrupted"):
        with journal.claim(run_id) as claim:
            claim.run.status, claim.run.error = "cancelled", ErrorInfo("Cancelled", "The run was cancelled")
            claim.save()
            return claim.run
    if run.status not in ("running", "cancelled"):
        raise Refused(f"Run {run_id} is not running: it has {run.status}")
    journal.request_cancel(run_id)
    deadline = time.monotonic() + _WAIT_SECONDS
    while (run := journal.get(run_id)).status == "running" and run.worker != "" and time.monotonic() < deadline:
        time.sleep(0.05)
    if run.status == "running" and run.worker is not None:
        journal.withdraw(run_id)
        return journal.get(run_id)
    return run


def remove(journal: Journal, run_id: str) -> None:
    with journal.claim(run_id) as claim:
        journal.delete(claim)
