"""The front page: the box for a new task, and the list of runs."""

import contextlib
from itertools import islice
from typing import Any, get_args

from openprogram.core.plugin import embedded_engine
from openprogram.core.settings import Settings
from openprogram.core.text import count, money
from openprogram.errors import Refused
from openprogram.journal import Run
from openprogram.journal.rows import Status
from openprogram.journal.views import latest_executed
from openprogram.web.rendering import arguments, when
from openprogram.web.searching import has_words, parts_of, stem
from openprogram.web.visit import Page, Visit
from openprogram.web.wording import cause

RUNS_PER_PAGE = 100

_WORDS_OF_A_ROW = "planned unknown none calls the result lacks parts permission choose"
_NOT_IN_THE_TEXT = " ".join([*get_args(Status), "today", "yesterday", _WORDS_OF_A_ROW])


def front(visit: Visit) -> Page:
    words = visit.text("q")[:200]
    older_than = visit.text("older_than")
    status = visit.text("status") if visit.text("status") in get_args(Status) else ""
    found = visit.journal.runs(status=status, containing=_longest_stored_word(words), older_than=older_than)
    matching = (run for run in found if not words or has_words(_searched_text(visit, run), words))
    runs = list(islice(matching, RUNS_PER_PAGE + 1))
    context = {
        "runs": runs[:RUNS_PER_PAGE],
        "planned": [run.id for run in runs if _is_only_planned(visit, run)],
        "more": len(runs) > RUNS_PER_PAGE,
        "counts": visit.journal.status_counts(),
        "statuses": get_args(Status),
        "words": words,
        "status": status,
        "older_than": older_than,
    }
    return Page("runs.html", context | _task_box())


def _is_only_planned(visit: Visit, run: Run) -> bool:
    return run.target.plan_only and run.status == "completed" and not latest_executed(visit.journal.attempts(run.id))


def _longest_stored_word(words: str) -> str:
    """What the database can narrow the search by. It knows no dates as text, and ignores case in ASCII alone."""
    stems = [stem(word) for word in parts_of(words) if word.strip("0123456789-:.$<") and "\\" not in word]
    stored = " ".join(word for word in stems if word.casefold() not in _NOT_IN_THE_TEXT)
    pieces = "".join(c if c.isascii() or c.lower() == c.upper() else " " for c in stored).split()
    return max(pieces, key=len, default="")


def _searched_text(visit: Visit, run: Run) -> list[str]:
    """All that its row says."""
    return [
        run.id,
        "planned" if _is_only_planned(visit, run) else run.status,
        when(run.created),
        run.target.name,
        arguments(run.target),
        f"{run.error.type}: {run.error.message} {cause(run.error)}" if run.error else "",
        f"The result lacks {count(len(run.missing), 'part')}" if run.missing else "",
        count(run.usage.model_requests, "call"),
        money(run.usage.cost),
    ]


def _task_box() -> dict[str, Any]:
    try:
        settings = Settings.load({})
    except Refused as refusal:  # the runs can still be read
        return {"settings": None, "bad_settings": str(refusal)}
    embedded = None
    with contextlib.suppress(Refused):
        embedded = embedded_engine().DEFAULT
    return {"settings": settings, "embedded": embedded}
