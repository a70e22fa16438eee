"""The list of runs, and the pages of one run."""

import difflib
import re
from dataclasses import dataclass
from itertools import islice
from typing import Any, get_args

from openprogram import errors
from openprogram.host import undoing
from openprogram.host.advice import missing_permissions, next_step
from openprogram.journal import Attempt, ErrorInfo, Run, StoredCall
from openprogram.journal.rows import Status
from openprogram.journal.views import call_info, latest_executed
from openprogram.web.excerpts import excerpt
from openprogram.web.graph import Graph, Row, Totals
from openprogram.web.labels import label, question
from openprogram.web.rendering import arguments
from openprogram.web.visit import NotFound, Page, Visit

RUNS_PER_PAGE = 100
CALLS_PER_PAGE = 200
FILES_PER_PAGE = 50

_MAX_COMPARED_LINES = 5000
_STOP_STATUSES = {
    stop.__name__: stop.status for stop in (errors.BudgetSpent, errors.TimedOut, errors.InputNeeded, errors.Cancelled)
}


@dataclass(frozen=True)
class Saving:
    """What the records that an attempt replayed took when they were made."""

    totals: Totals
    seconds: float


def stored_run(visit: Visit, run_id: str) -> Run:
    run = visit.journal.find(run_id)
    if run is None:
        raise NotFound(f"There is no run {run_id[:200]!r}. It may have been removed.")
    return run


def run_list(visit: Visit) -> Page:
    words, older_than = visit.text("q")[:200], visit.text("older_than")
    status = visit.text("status") if visit.text("status") in get_args(Status) else ""
    wanted = words.casefold().split()
    # The database ignores case in ASCII alone, so it is given no other letter that has one.
    pieces = "".join(c if c.isascii() or c.lower() == c.upper() else " " for c in words).split()
    found = visit.journal.runs(status=status, containing=max(pieces, key=len, default=""), older_than=older_than)
    matches = (run for run in found if all(word in _searched_text(run) for word in wanted))
    runs = list(islice(matches, RUNS_PER_PAGE + 1))
    context = {
        "runs": runs[:RUNS_PER_PAGE],
        "more": len(runs) > RUNS_PER_PAGE,
        "counts": visit.journal.status_counts(),
        "statuses": get_args(Status),
    }
    return Page("runs.html", {**context, "words": words, "status": status, "older_than": older_than})


def _searched_text(run: Run) -> str:
    error = f"{run.error.type}: {run.error.message}" if run.error else ""
    return f"{run.id} {run.target.name} {arguments(run.target)} {error}".casefold()


def calls(visit: Visit, run_id: str) -> Page:
    context = _heading(visit, run_id)
    run, history, journal = context["run"], context["attempts"], visit.journal
    chosen, asked_for = visit.number("call"), visit.number("attempt")
    # An uncertain call belongs to an earlier attempt than the one that it paused.
    focus = chosen or (run.pending[0]["id"] if run.pending and not asked_for else None)
    number = journal.call(run_id, focus).attempt if focus else asked_for
    attempt = next((attempt for attempt in history if attempt.number == number), history[-1])
    running = run.status == "running" and attempt is history[-1]
    graph = Graph(attempt, list(journal.calls(run_id, attempt.number)), running=running)
    folded = {int(text) for text in re.findall(r"\d{1,17}", visit.text("fold"))}
    troubled, only_troubled = graph.troubled(), visit.text("only") == "trouble"
    rows = troubled if only_troubled else graph.visible(folded)
    selected = graph.rows.get(focus) if focus else _culprit(visit, run, attempt, troubled)
    position = next((index for index, row in enumerate(rows) if row is selected), 0)
    pages = -(-len(rows) // CALLS_PER_PAGE)
    page = max(1, min(visit.number("page") or position // CALLS_PER_PAGE + 1, pages))
    shown = rows[(page - 1) * CALLS_PER_PAGE : page * CALLS_PER_PAGE]
    bodies = journal.calls(run_id, bodies=True, ids=[row.call.id for row in shown]) if shown else ()
    context |= {
        "attempt": attempt,
        "graph": graph,
        "rows": shown,
        "labels": {call.id: label(call_info(call)) for call in bodies},
        "total": len(rows),
        "page": page,
        "pages": pages,
        "folded": folded,
        "troubled": len(troubled),
        "selected": selected,
        "excerpt": excerpt(journal, run, attempt, selected.call if selected else None),
        "saving": _saving(visit, run_id, [row.call for row in graph.rows.values()]),
        "can_redo": context["can_resume"] and attempt.number == latest_executed(history),
        "whole": bool(visit.text("whole")),
        "view": {
            "attempt": asked_for,
            "call": chosen,
            "fold": "-".join(map(str, sorted(folded))),
            "only": "trouble" * only_troubled,
        },
    }
    return Page("calls.html", context | (_details(visit, run, selected) if selected else {}))


def _culprit(visit: Visit, run: Run, attempt: Attempt, troubled: list[Row]) -> Row | None:
    """The call whose error ended the attempt. There is none if plain code raised it, whatever else was caught."""
    suspects = [row for row in troubled if row.call.kind not in ("function", "parallel")]
    if not (attempt.error and suspects):
        return None
    rows = {row.call.id: row for row in suspects[:CALLS_PER_PAGE] + suspects[-CALLS_PER_PAGE:]}
    wanted = ErrorInfo(attempt.error.type, attempt.error.message)
    found = [call for call in visit.journal.calls(run.id, bodies=True, ids=[*rows]) if call_info(call).error == wanted]
    return rows[found[-1].id] if found else None


def _saving(visit: Visit, run_id: str, taken: list[StoredCall]) -> Saving | None:
    sources = {call.source for call in taken if call.source is not None}
    if not sources:
        return None
    totals, seconds = Totals(), 0.0
    for call in visit.journal.calls(run_id):
        seconds += call.ended_at - call.started_at if call.id in sources and call.ended_at else 0
        if call.id in sources or call.parent in sources:  # a replayed tool takes the records made inside it
            sources.add(call.id)
            totals.add(Totals.of(call))
    return Saving(totals, seconds)


def _details(visit: Visit, run: Run, selected: Row) -> dict[str, Any]:
    """The selected call in full."""
    request = selected.children[0] if selected.children and selected.children[0].merged else selected
    found = visit.journal.calls(run.id, bodies=True, ids=[selected.call.id, request.call.id])
    infos = [call_info(call) for call in found]
    return {
        "info": infos[0],
        "question": question(infos[0]),
        "request": infos[-1] if infos[-1].kind == "model" else None,
        "original": request.call.source and visit.journal.call(run.id, request.call.source),
    }


def attempts(visit: Visit, run_id: str) -> Page:
    context = _heading(visit, run_id)
    diffs: dict[int, str] = {}
    before = None
    for attempt in context["attempts"]:
        if attempt.code is not None:
            if before is not None:
                old, new = before.splitlines(), attempt.code.splitlines()
                if len(old) + len(new) <= _MAX_COMPARED_LINES:  # difflib can take quadratic time
                    diffs[attempt.number] = "\n".join(difflib.unified_diff(old, new, lineterm=""))
            before = attempt.code
    return Page("attempts.html", {**context, "diffs": diffs})


def changes(visit: Visit, run_id: str) -> Page:
    context = _heading(visit, run_id)
    try:
        found, context["refusal"] = undoing.diff(visit.journal, run_id), ""
    except errors.Refused as refusal:
        found, context["refusal"] = [], str(refusal)
    pages = -(-len(found) // FILES_PER_PAGE)
    page = max(1, min(visit.number("page") or 1, pages))
    shown = found[(page - 1) * FILES_PER_PAGE : page * FILES_PER_PAGE]
    return Page("changes.html", {**context, "changes": shown, "total": len(found), "page": page, "pages": pages})


def _heading(visit: Visit, run_id: str) -> dict[str, Any]:
    """What all the pages of a run show."""
    run = stored_run(visit, run_id)
    advice = next_step(run) or ""
    return {
        "run": run,
        "attempts": visit.journal.attempts(run_id) or [Attempt(1)],
        "advice": advice,
        "stop_statuses": _STOP_STATUSES,
        "wanted_permission": next(iter(missing_permissions(run)), None),
        "can_resume": run.status != "running" and run.target.kind != "python",
    }
