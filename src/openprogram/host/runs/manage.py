"""Selecting, cancelling and removing stored runs."""

import re
import time
from datetime import date, datetime, timedelta
from typing import get_args

from openprogram.errors import Refused
from openprogram.journal import ErrorInfo, Journal, Run, removal
from openprogram.journal.rows import Status

_WAIT_SECONDS = 5
_UNITS = {"h": "hours", "d": "days"}


def cancel(journal: Journal, run_id: str) -> Run:
    """Ask a running run to stop, and wait a little for it. One that is waiting to be resumed is marked at once.

    So is one in the cluster's queue, and after the wait, one whose cluster worker has not answered.
    """
    run = journal.get(run_id)
    if run.status in ("paused", "interrupted"):
        with journal.claim(run_id) as claim:
            claim.run.status = "cancelled"
            claim.run.error = ErrorInfo("Cancelled", "The run was cancelled")
            claim.save()
            return claim.run
    if run.status not in ("running", "cancelled"):
        raise Refused(f"Run {run_id} is not running: it has {run.status}")
    journal.request_cancel(run_id)
    deadline = time.monotonic() + _WAIT_SECONDS
    run = journal.get(run_id)
    while run.status == "running" and run.worker != "" and time.monotonic() < deadline:
        time.sleep(0.05)
        run = journal.get(run_id)
    if run.status == "running" and run.worker is not None:
        journal.withdraw(run_id)
        return journal.get(run_id)
    return run


def remove(journal: Journal, run_id: str) -> None:
    removal.delete_hidden_runs(journal.database)  # a full disk may have cut an earlier removal short
    with journal.claim(run_id) as claim:
        journal.delete(claim)


def select(journal: Journal, status: str | None, before: date | timedelta | str | float | None) -> list[Run]:
    """The runs with that status, which last changed before that time."""
    if status is not None and status not in get_args(Status):
        raise Refused(f"{status!r} is not a status. Choose from: {', '.join(get_args(Status))}")
    return list(journal.runs(status=status or "", before=None if before is None else _timestamp(before)))


def _timestamp(moment: date | timedelta | str | float) -> float:
    """A date means its first moment, in local time. A span, such as `30d`, counts back from now."""
    try:
        if isinstance(moment, str):
            span = re.fullmatch(r"(\d+)([hd])", moment.strip())
            moment = timedelta(**{_UNITS[span[2]]: int(span[1])}) if span else datetime.fromisoformat(moment.strip())
        if isinstance(moment, timedelta):
            return time.time() - moment.total_seconds()
        if isinstance(moment, date):
            return (moment if isinstance(moment, datetime) else datetime(*moment.timetuple()[:3])).timestamp()
        return float(moment)
    except (TypeError, ValueError, OverflowError):
        raise Refused(
            f"{moment!r} is not a time. Give a date such as 2026-03-01, or an age such as 30d or 12h"
        ) from None
