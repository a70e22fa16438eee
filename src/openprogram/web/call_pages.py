"""A run's calls as a tree beside a timeline, and the selected one in full."""

import re
from dataclasses import dataclass
from typing import Any

from openprogram.journal import Attempt, ErrorInfo, Run, StoredCall, history
from openprogram.journal.items import with_bodies
from openprogram.journal.store import parse
from openprogram.journal.views import call_info, latest_executed
from openprogram.web.corrections import correction_of
from openprogram.web.excerpts import excerpt
from openprogram.web.graph import Graph, Row, Totals
from openprogram.web.heading import heading
from openprogram.web.labels import label_text, labels, question
from openprogram.web.live import read_live
from openprogram.web.searching import has_words
from openprogram.web.visit import Page, Visit

CALLS_PER_PAGE = 200


@dataclass(frozen=True)
class Saving:
    """What the records that an attempt replayed took when they were made."""

    totals: Totals
    seconds: float


def calls(visit: Visit, run_id: str, known_heading: dict[str, Any] | None = None) -> Page:
    context = known_heading or heading(visit, run_id)
    run = context["run"]
    if known_heading and visit.text("awaits") and run.status == "running":  # it was just started, for its items
        return Page("no_items_yet.html", context)
    attempts = context["attempts"]
    journal = visit.journal
    chosen = visit.number("call")
    asked_for = visit.number("attempt")
    words = visit.text("q")[:200]
    # An uncertain call belongs to an earlier attempt than the one that it paused.
    waiting = (entry["id"] for entry in run.pending if isinstance(entry["id"], int) and not asked_for)
    focus = chosen or next(waiting, None)
    number = journal.call(run_id, focus).attempt if focus else asked_for
    attempt = next((attempt for attempt in attempts if attempt.number == number), attempts[-1])
    running = run.status == "running" and attempt is attempts[-1]
    live = read_live(journal, run_id, attempt.number)
    graph = Graph(attempt, list(journal.calls(run_id, attempt.number)), running=running, last_seen=live.seen)
    folded = {int(text) for text in re.findall(r"\d{1,17}", visit.text("fold"))}
    troubled = graph.troubled()
    only_troubled = visit.text("only") == "trouble"
    hidden = set() if words else folded  # a search looks inside folded calls too
    rows = troubled if only_troubled else graph.visible(hidden)
    if words:
        rows = _search_rows(visit, run_id, attempt, graph, rows, words)
    selected = graph.rows.get(focus) if focus else _failing_row(visit, run, attempt, troubled)
    position = next((at for at, row in enumerate(rows) if row is selected), 0)
    shown = visit.page_of(rows, CALLS_PER_PAGE, position)
    context |= {
        "attempt": attempt,
        "graph": graph,
        "shown": shown,
        "labels": labels(with_bodies(journal, run_id, [row.call.id for row in shown.rows])),
        "live": live,
        "folded": folded,
        "troubled": len(troubled),
        "selected": selected,
        "excerpt": excerpt(journal, run, attempt, selected.call if selected else None),
        "saving": _saving(visit, run, [row.call for row in graph.rows.values()]),
        "can_redo": context["can_resume"] and attempt.number == latest_executed(attempts),
        "whole": bool(visit.text("whole")),
        "view": {
            "attempt": asked_for,
            "call": chosen,
            "fold": "-".join(map(str, sorted(folded))),
            "only": "trouble" if only_troubled else "",
            "q": words,
        },
    }
    if selected:
        context |= _details(visit, run, graph, selected)
    return Page("calls.html", context)


def _search_rows(visit: Visit, run_id: str, attempt: Attempt, graph: Graph, rows: list[Row], words: str) -> list[Row]:
    found = set()
    for call in visit.journal.calls(run_id, attempt.number, bodies=True):
        info = call_info(call)
        error = [info.error.type, info.error.message] if info.error else None
        result = info.result
        if call.kind == "model" and result:
            result = [result.get("text"), result.get("tool_calls")]
        row = graph.rows.get(call.id)
        warnings = parse(call.outcome or "{}").get("warnings", ())
        said = [each["text"] if isinstance(each, dict) else each for each in warnings]
        name = "model" if call.kind == "model" else ""
        if row and has_words([name, info.name, label_text(info), info.prompt, result, info.note, error, said], words):
            found.add(call.parent if row.merged else call.id)
    return [row for row in rows if row.call.id in found]


def _failing_row(visit: Visit, run: Run, attempt: Attempt, troubled: list[Row]) -> Row | None:
    """The call whose error ended the attempt. There is none if plain code raised it, whatever else was caught."""
    suspects = [row for row in troubled if row.call.kind not in ("function", "parallel", "item")]
    if not (attempt.error and suspects):
        return None
    rows = {row.call.id: row for row in suspects[:CALLS_PER_PAGE] + suspects[-CALLS_PER_PAGE:]}
    wanted = ErrorInfo(attempt.error.type, attempt.error.message)
    found = [call for call in visit.journal.calls(run.id, bodies=True, ids=[*rows]) if call_info(call).error == wanted]
    return rows[found[-1].id] if found else None


def _saving(visit: Visit, run: Run, taken: list[StoredCall]) -> Saving | None:
    sources = {call.source for call in taken if call.source is not None}
    if not sources:
        return None
    totals = Totals()
    seconds = 0.0
    for call in history.current_calls(visit.journal, run):
        if call.id in sources and call.ended_at:
            seconds += call.ended_at - call.started_at
        if call.id in sources or call.parent in sources:  # a replayed tool takes the records made inside it
            sources.add(call.id)
            totals.add(Totals.of(call))
    return Saving(totals, seconds)


def _details(visit: Visit, run: Run, graph: Graph, selected: Row) -> dict[str, Any]:
    """The selected call in full."""
    request = selected.children[0] if selected.children and selected.children[0].merged else selected
    found = list(visit.journal.calls(run.id, bodies=True, ids=[selected.call.id, request.call.id]))
    infos = [call_info(call) for call in found]
    turns = _turns(selected) if selected.call.kind in ("agent", "goal", "plan") and request is selected else []
    bodies = {call.id: call for call in with_bodies(visit.journal, run.id, [row.call.id for row in turns])}
    return {
        "info": infos[0],
        "question": question(infos[0]),
        "request": infos[-1] if infos[-1].kind == "model" else None,
        "original": visit.journal.call(run.id, request.call.source) if request.call.source else None,
        "turns": [(row, call_info(bodies[row.call.id])) for row in turns],
        "correction": correction_of(found[0]),
        "checkpoint": graph.checkpoint_of(selected),
    }


def _turns(row: Row) -> list[Row]:
    """What an agent said and did, in order. For a goal, that of each round, with the verdicts between."""
    turns = []
    for child in row.children:
        if child.call.kind == "agent":
            turns += _turns(child)
        else:
            turns.append(child)
    return turns
