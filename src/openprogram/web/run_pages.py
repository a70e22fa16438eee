"""The list of runs, and the pages of one run."""

import difflib
import re
from dataclasses import dataclass
from itertools import islice
from typing import Any, get_args

from openprogram import errors
from openprogram._text import one_line
from openprogram.catalog import Bundle
from openprogram.journal import Attempt, Run, StoredCall
from openprogram.journal.rows import Status
from openprogram.journal.views import CallInfo, call_info, latest_executed, prompt_text
from openprogram.runs import changes as run_changes
from openprogram.runs.advice import next_step
from openprogram.web.graph import Graph, Row, Totals
from openprogram.web.rendering import arguments, headline
from openprogram.web.visit import NotFound, Page, Visit

RUNS_PER_PAGE = 100
CALLS_PER_PAGE = 200
FILES_PER_PAGE = 50

_MAX_COMPARED_LINES = 5000
_STOP_STATUSES = {
    stop.__name__: stop.status for stop in (errors.BudgetSpent, errors.TimedOut, errors.InputNeeded, errors.Cancelled)
}


@dataclass(frozen=True)
class Label:
    """A call in one line. `verdict` is what a judgment came to, and `remark` its reason or the call's error."""

    text: str
    verdict: str
    remark: str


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
    chosen = visit.number("call")
    number = journal.call(run_id, chosen).attempt if chosen else visit.number("attempt")
    attempt = next((attempt for attempt in history if attempt.number == number), history[-1])
    running = run.status == "running" and attempt is history[-1]
    graph = Graph(attempt, list(journal.calls(run_id, attempt.number)), running=running)
    folded = {int(text) for text in re.findall(r"\d{1,17}", visit.text("fold"))}
    troubled, only_troubled = graph.troubled(), visit.text("only") == "trouble"
    rows = troubled if only_troubled else graph.visible(folded)
    failed = attempt.error and attempt.error.type not in _STOP_STATUSES
    selected = graph.rows.get(chosen) if chosen else troubled[-1] if troubled and failed else None
    position = next((index for index, row in enumerate(rows) if row is selected), 0)
    pages = -(-len(rows) // CALLS_PER_PAGE)
    page = max(1, min(visit.number("page") or position // CALLS_PER_PAGE + 1, pages))
    shown = rows[(page - 1) * CALLS_PER_PAGE : page * CALLS_PER_PAGE]
    bodies = journal.calls(run_id, bodies=True, ids=[row.call.id for row in shown]) if shown else ()
    context |= {
        "attempt": attempt,
        "graph": graph,
        "rows": shown,
        "labels": {call.id: _label(call_info(call)) for call in bodies},
        "total": len(rows),
        "page": page,
        "pages": pages,
        "folded": folded,
        "troubled": len(troubled),
        "selected": selected,
        "saving": _saving(visit, run_id, [row.call for row in graph.rows.values()]),
        "can_redo": context["can_resume"] and attempt.number == latest_executed(history),
        "whole": bool(visit.text("whole")),
        "view": {
            "attempt": visit.number("attempt"),
            "call": chosen,
            "fold": "-".join(map(str, sorted(folded))),
            "only": "trouble" * only_troubled,
        },
    }
    return Page("calls.html", context | _details(visit, run, attempt, selected))


def _label(info: CallInfo) -> Label:
    text = prompt_text(info.prompt)
    if info.kind == "model":
        reply = info.result or {}
        wishes = ", ".join(wish["name"] for wish in reply.get("tool_calls", ()))
        text = f"asks for {wishes}" if wishes else reply.get("text", "")
    elif info.name == "ask_user" and isinstance(info.prompt, dict):
        text = str(info.prompt.get("question"))
    elif info.kind == "llm" and info.name != "llm":  # the question follows the text that is judged
        text = re.split(r"</(?:text|tool_results)\d*>", text)[-1]
    judged = info.kind == "llm" and info.name != "llm" and info.result is not None
    remark = f"{info.error.type}: {info.error.message}" if info.error else info.note if judged else ""
    return Label(one_line(text, 160), one_line(str(info.result), 40) if judged else "", one_line(remark, 160))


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


def _details(visit: Visit, run: Run, attempt: Attempt, selected: Row | None) -> dict[str, Any]:
    """The selected call in full, and the code that made it."""
    file, line = (selected.call.file, selected.call.line) if selected else ("", 0)
    own = "draft.py" if run.target.kind == "task" else headline(run.target)
    sources = {} if attempt.code is None else {own: attempt.code}
    if run.target.kind == "package":
        own = f"workflows/{own.partition('@')[0]}/workflow.py"
    if (file or own).startswith("workflows/") and (bundle := visit.journal.bundle(run.id)):
        name, _, path = (file or own).removeprefix("workflows/").partition("/")
        snapshot = Bundle.from_bytes(bundle).snapshots.get(name)
        if snapshot and path in snapshot.files:
            sources[file or own] = snapshot.files[path].decode("utf-8-sig", "replace")
    if file not in sources:
        file, line = own, 0
    details: dict[str, Any] = {"file": file, "line": line, "source": sources.get(file)}
    if selected:
        request = selected.children[0] if selected.children and selected.children[0].merged else selected
        found = visit.journal.calls(run.id, bodies=True, ids=[selected.call.id, request.call.id])
        infos = [call_info(call) for call in found]
        original = request.call.source and visit.journal.call(run.id, request.call.source)
        details |= {"info": infos[0], "request": infos[-1] if infos[-1].kind == "model" else None, "original": original}
    return details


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
    return Page("attempts.html", {**context, "diffs": diffs, "stop_statuses": _STOP_STATUSES})


def changes(visit: Visit, run_id: str) -> Page:
    context = _heading(visit, run_id)
    try:
        found, context["refusal"] = run_changes.diff(visit.journal, run_id), ""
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
    wanted = re.search(r"--allow '?([^\s']+)", advice)
    return {
        "run": run,
        "attempts": visit.journal.attempts(run_id) or [Attempt(1)],
        "advice": advice,
        "wanted_permission": wanted and wanted[1],
        "can_resume": run.status != "running" and run.target.kind != "python",
    }
