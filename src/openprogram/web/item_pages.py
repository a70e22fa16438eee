"""The items of a `for_each` as a table, and the selected one beside its source text."""

from collections.abc import Sequence
from typing import Any

from openprogram.core.text import as_text, columns_of
from openprogram.errors import OpenProgramError
from openprogram.host.edits.versions import Versions
from openprogram.journal import Run, StoredCall
from openprogram.journal.items import Item, Items
from openprogram.journal.views import CallInfo, call_info, latest_executed
from openprogram.tools.workspace import Workspace
from openprogram.web import call_pages
from openprogram.web.corrections import correction_of
from openprogram.web.heading import heading
from openprogram.web.labels import question
from openprogram.web.searching import has_words
from openprogram.web.visit import Page, Visit

ITEMS_PER_PAGE = 50

_MAX_COLUMNS = 8
_MAX_STEPS = 20
_CALL_VIEW = ("call", "attempt", "fold", "only")
_FILTERS = {
    "failed": lambda item: item.state == "failed",
    "doubtful": lambda item: item.doubtful,
    "new": lambda item: item.change == "new",
    "changed": lambda item: item.change == "changed",
    "corrected": lambda item: item.corrected,
}


def items_or_calls(visit: Visit, run_id: str) -> Page:
    wants_calls = any(name in visit.values for name in _CALL_VIEW)
    return call_pages.calls(visit, run_id) if wants_calls else items(visit, run_id)


def items(visit: Visit, run_id: str) -> Page:
    """A run that has no items shows its calls."""
    context = heading(visit, run_id)
    batches = context["batches"]
    if not batches:
        return call_pages.calls(visit, run_id, context)
    number = min(visit.number("batch") or 1, len(batches))
    stored = Items(visit.journal, run_id, batches[number - 1])
    _mark_changes(visit, context["run"], stored)
    words = visit.text("q")[:200]
    show = visit.text("show")
    sort = visit.text("sort")
    rows = list(filter(_FILTERS.get(show), stored.all))
    if words or sort:
        stored.load(rows)
    if words:
        rows = [item for item in rows if has_words(_searchable_values(item), words)]
    if sort:
        rows = _sorted(rows, sort)
    chosen = visit.number("item")  # from 1, as the table numbers them
    selected = next((item for item in stored.all if item.index + 1 == chosen), None)
    position = next((at for at, item in enumerate(rows) if item is selected), 0)
    shown = visit.page_of(rows, ITEMS_PER_PAGE, position)
    stored.load(shown.rows)
    context |= {
        "batch": batches[number - 1],
        "shown": shown,
        "started": len(stored.all),
        "finished": sum(item.state in ("done", "failed") for item in stored.all),
        "counts": {name: sum(map(test, stored.all)) for name, test in _FILTERS.items()},
        "columns": columns_of([item.result for item in shown.rows])[:_MAX_COLUMNS],
        "selected": selected,
        "can_redo": context["can_resume"] and batches[0].call.attempt == latest_executed(context["attempts"]),
        "whole": bool(visit.text("whole")),
        "view": {"batch": number if number > 1 else None, "item": chosen, "q": words, "show": show, "sort": sort},
    }
    if selected:
        context |= _details(context["run"], stored, selected)
    return Page("items.html", context)


def _mark_changes(visit: Visit, run: Run, stored: Items) -> None:
    versions = Versions(visit.journal, run)
    changes = versions.changes_of(versions.current)
    marks = dict.fromkeys(changes["changed"], "changed") | dict.fromkeys(changes["new"], "new")
    if marks and run.version > 1:
        for item in stored.load(stored.all, grounds=False):
            item.change = marks.get(item.name, "")


def _searchable_values(item: Item) -> list[Any]:
    return [item.item, item.result, item.error, *([info.result, info.note] for info in item.verdicts)]


def _sorted(rows: Sequence[Item], sort: str) -> list[Item]:
    """By "item", "result", "verdict", "confidence" or "result.FIELD", downwards after a "-". Blanks come last."""
    column = sort.removeprefix("-")

    def value(item: Item) -> Any:
        if column.startswith("result."):
            return item.result.get(column.removeprefix("result.")) if isinstance(item.result, dict) else None
        match column:
            case "item":
                return item.item
            case "result":
                return item.result
            case "verdict":
                return [as_text(info.result) for info in item.verdicts] or None
            case "confidence":
                return min((info.confidence for info in item.verdicts if info.confidence is not None), default=None)
        return item.index

    def key(item: Item) -> tuple[bool, float, str]:
        found = value(item)
        if type(found) in (int, float):
            return False, found, ""
        return True, 0, as_text(found).casefold()

    filled = sorted((item for item in rows if value(item) is not None), key=key, reverse=sort.startswith("-"))
    return filled + [item for item in rows if value(item) is None]


def _details(run: Run, stored: Items, item: Item) -> dict[str, Any]:
    stored.load([item])
    calls = stored.calls_of(item)
    steps = [call for call in calls if call.kind in ("llm", "agent")][:_MAX_STEPS]
    return {
        "sources": _sources(calls) or _named_file(run, item.item),
        "steps": [(call_info(call), question(call_info(call)), correction_of(call)) for call in steps],
    }


def _sources(calls: list[StoredCall]) -> dict[str, str]:
    """The text of each file that the item read, as it was then."""
    reads: list[CallInfo] = [call_info(call) for call in calls if call.name in ("read_file", "read_pages", "fetch_url")]
    sources = {}
    for info in reads[:_MAX_STEPS]:
        if info.result is None or not isinstance(info.prompt, dict):
            continue
        name = str(info.prompt.get("path") or info.prompt.get("url"))
        sources[name] = "\n\n".join(map(str, info.result)) if isinstance(info.result, list) else as_text(info.result)
    return sources


def _named_file(run: Run, item: Any) -> dict[str, str]:
    """For an item that is a path, that file, if the run itself may read it."""
    if not isinstance(item, str):
        return {}
    workspace = Workspace(run.settings.workspace, run.settings.grants)
    try:
        return {f"{item}, as it is now": workspace.read(workspace.resolve(item))}
    except (OpenProgramError, OSError, ValueError):
        return {}
