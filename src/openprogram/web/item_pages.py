"""The items of a `for_each` as a table, and the selected item or cell beside its source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from openprogram.core.fields import row_path
from openprogram.core.text import as_text, item_label
from openprogram.journal import Run
from openprogram.journal.items import Batch, Item, Items, batches
from openprogram.journal.views import call_info, latest_executed
from openprogram.web import call_pages
from openprogram.web.cell_actions import is_correcting, stays_stopped
from openprogram.web.cells import FIRST_DOUBT, VERDICTS, Cell, Row, Sheet, Sheets, columns_in
from openprogram.web.corrections import correction_of
from openprogram.web.heading import heading
from openprogram.web.item_marks import Marks, marks_of
from openprogram.web.labels import question
from openprogram.web.new_rows import new_rows
from openprogram.web.searching import has_words
from openprogram.web.sources import sources_of
from openprogram.web.visit import Page, Slice, Visit

ITEMS_PER_PAGE = 50
ROWS_PER_ITEM = 50
MAX_COLUMNS = 100

_MAX_STEPS = 20
_CALL_VIEW = ("call", "attempt", "fold", "only")
_FILTERS: dict[str, Callable[[Item], bool]] = {
    "failed": lambda item: item.state == "failed",
    "unfounded": lambda item: item.has_unfounded,
    "doubtful": lambda item: item.doubtful,
    "new": lambda item: item.change == "new",
    "changed": lambda item: item.change == "changed",
    "corrected": lambda item: item.corrected,
}


@dataclass(frozen=True)
class Window:
    """The rows of an item that are shown. Each of `before` and `after` is a cell that leads to the others."""

    sheet: Sheet
    start: int
    rows: list[Row]
    before: Cell | None
    after: Cell | None


def items_or_calls(visit: Visit, run_id: str) -> Page:
    wants_calls = any(name in visit.values for name in _CALL_VIEW)
    return call_pages.calls(visit, run_id) if wants_calls else items(visit, run_id)


def items(visit: Visit, run_id: str) -> Page:
    """A run that has no items shows its calls."""
    context = heading(visit, run_id)
    run: Run = context["run"]
    correcting = is_correcting(visit.journal, run)
    found = (correcting and _batches_before(visit, context)) or context["batches"]
    if not found:
        return call_pages.calls(visit, run_id, context)
    number = min(visit.number("batch") or 1, len(found))
    batch = found[number - 1]
    stored = Items(visit.journal, run_id, batch)
    marks = marks_of(visit.journal, run)
    sheets = Sheets(visit.journal, run, marks.changed)
    chosen = visit.number("item")  # from 1, as the table numbers them
    selected = next((item for item in stored.all if item.index + 1 == chosen), None) if chosen else None
    view = {"q": visit.text("q")[:200], "show": visit.text("show"), "sort": visit.text("sort")}
    counts = _counts(stored, marks, may_guess=len(found) == 1 and run.has_returned)
    rows = _listed(stored, sheets, marks, selected, **view)
    position = next((at for at, item in enumerate(rows) if item is selected), 0) if selected else 0
    shown = visit.page_of(rows, ITEMS_PER_PAGE, position)
    loaded = list(shown.rows)
    if selected and not any(item is selected for item in loaded):
        loaded.append(selected)
    by_index = {item.index: sheets.of(item) for item in _marked(stored.load(loaded), marks)}
    cell = _selected_cell(by_index[selected.index], visit.values.get("cell", "")) if selected else None
    windows = [_window(by_index[item.index], cell if item is selected else None) for item in shown.rows]
    columns = columns_in(row for window in windows for row in window.rows) or [""]
    is_latest = batch.call.attempt == latest_executed(context["attempts"])
    context |= {
        "batches": found,
        "batch": batch,
        "shown": shown,
        "windows": windows,
        "started": len(stored.all),
        "finished": sum(item.is_finished for item in stored.all),
        "counts": counts,
        "columns": [name for at, name in enumerate(columns) if at < MAX_COLUMNS or (cell and name == cell.column)],
        "repeats_the_table": run.result == [item.result for item in stored.all],
        "column_count": len(columns),
        "selected": selected,
        "cell": cell,
        "neighbours": _neighbours(rows, shown),
        "can_redo": context["can_resume"] and is_latest,
        "can_correct": correcting or (context["can_resume"] and is_latest),
        "whole": bool(visit.text("whole")),
        "view": {"batch": number if number > 1 else None, "item": chosen, **view},
    }
    if selected:
        context |= _details(visit, run, stored, by_index[selected.index], cell)
    return Page("items.html", context)


def _batches_before(visit: Visit, context: dict[str, Any]) -> list[Batch]:
    """While a correction is being made, the table stays as it was, so that the person can go on checking."""
    earlier = [attempt for attempt in context["attempts"] if (attempt.version or 0) < context["run"].version]
    number = latest_executed(earlier)
    return batches(visit.journal, context["run"].id, number) if number else []


def _marked(items: Sequence[Item], marks: Marks) -> Sequence[Item]:
    for item in items:
        item.change = marks.of(item.name)
    return items


def _counts(stored: Items, marks: Marks, *, may_guess: bool) -> dict[str, int]:
    """Marks go by name, and names are slow to read. If these are all the run's items, each mark is of one of them."""
    if (marks.new or marks.changed) and not may_guess:
        _marked(stored.load(stored.all, grounds=False), marks)
    notable = [
        item
        for item in stored.all
        if item.state == "failed" or item.has_unfounded or item.doubtful or item.corrected or item.change
    ]
    counts = {name: sum(map(test, notable)) for name, test in _FILTERS.items()}
    return counts | {"new": len(marks.new), "changed": len(marks.changed)} if may_guess else counts


def _listed(
    stored: Items, sheets: Sheets, marks: Marks, selected: Item | None, q: str, show: str, sort: str
) -> Sequence[Item]:
    """The selected item stays, though a correction may have taken it out of the filter."""
    rows: Sequence[Item] = stored.all
    if show in ("new", "changed"):
        _marked(stored.load(rows, grounds=False), marks)
    if show in _FILTERS:
        rows = [item for item in rows if _FILTERS[show](item) or item is selected]
    if q or sort:
        _marked(stored.load(rows), marks)
    if q:
        rows = [item for item in rows if item is selected or has_words(_own_text(sheets.of(item)), q)]
    return _sorted(rows, sheets, sort) if sort else rows


def _own_text(sheet: Sheet) -> list[Any]:
    """All that its rows show, as they show it, and the values behind that."""
    item = sheet.item
    tags = [name for name, test in _FILTERS.items() if test(item)]
    verdicts = [[info.note, f"{info.confidence:.0%}" if info.confidence is not None else ""] for info in item.verdicts]
    cells = [cell.text for cell in sheet.cells]
    return [item.index + 1, item_label(item.item, 120), item.name, item.item, item.error, tags, cells, verdicts]


def _sorted(rows: Sequence[Item], sheets: Sheets, sort: str) -> list[Item]:
    """By "item", "result", "verdict", "confidence" or "result.COLUMN", downwards after a "-". Blanks come last."""
    column = sort.removeprefix("-")

    def value(item: Item) -> Any:
        if column in ("result", "verdict") or column.startswith("result."):
            cell = sheets.of(item).rows[0].get(VERDICTS if column == "verdict" else column.partition(".")[2])
            if cell is None or not cell.text:
                return None
            return float(cell.value) if cell.type and cell.type.kind == "decimal" else cell.value
        if column == "confidence":
            return min((info.confidence for info in item.verdicts if info.confidence is not None), default=None)
        return item.item if column == "item" else item.index

    def key(pair: tuple[Any, Item]) -> tuple[bool, float, str]:
        if type(pair[0]) in (int, float):
            return False, pair[0], ""
        return True, 0, as_text(pair[0]).casefold()

    pairs = [(value(item), item) for item in rows]
    filled = sorted((pair for pair in pairs if pair[0] is not None), key=key, reverse=sort.startswith("-"))
    return [item for _, item in filled] + [item for found, item in pairs if found is None]


def _selected_cell(sheet: Sheet, field: str) -> Cell | None:
    """A field that this item lacks gives its first cell."""
    if not field:
        return None
    if field == FIRST_DOUBT:
        return next((cell for cell in sheet.cells if cell.needs_a_look), None)
    return sheet.cell(field) or next(iter(sheet.cells), None)


def _leading_cell(rows: Sequence[Row]) -> Cell | None:
    cells = [cell for row in rows for cell in row.values()]
    return next((cell for cell in cells if cell.needs_a_look), next(iter(cells), None))


def _window(sheet: Sheet, cell: Cell | None) -> Window:
    position = next((at for at, row in enumerate(sheet.rows) if cell and row.get(cell.column) is cell), 0)
    start = position - position % ROWS_PER_ITEM
    end = start + ROWS_PER_ITEM
    before = _leading_cell(sheet.rows[:start][::-1])
    return Window(sheet, start, sheet.rows[start:end], before, _leading_cell(sheet.rows[end:]))


def _neighbours(rows: Sequence[Item], shown: Slice[Item]) -> dict[str, Item | None]:
    """The items on other pages that a key leads to."""
    start = (shown.page - 1) * ITEMS_PER_PAGE
    before = rows[:start]
    after = rows[start + ITEMS_PER_PAGE :]
    doubts = [item for item in (*after, *before) if item.doubtful or item.has_unfounded]
    return {
        "row_before": before[-1] if before else None,
        "row_after": after[0] if after else None,
        "doubt_before": doubts[-1] if doubts else None,
        "doubt_after": doubts[0] if doubts else None,
    }


def _details(visit: Visit, run: Run, stored: Items, sheet: Sheet, cell: Cell | None) -> dict[str, Any]:
    calls = stored.calls_of(sheet.item)
    steps = [call for call in calls if call.kind in ("llm", "agent")][:_MAX_STEPS]
    return {
        "sheet": sheet,
        "new_rows": new_rows(sheet, cell) if cell else [],
        "is_in_a_list": bool(cell and row_path(cell.path)),
        "stays_stopped": stays_stopped(visit.journal, run),
        "sources": sources_of(visit.journal, run, sheet, calls, cell, visit.number("leaf")),
        "asked": question(cell.verdict) if cell and cell.verdict else "",
        "steps": [(call_info(call), question(call_info(call)), correction_of(call)) for call in steps],
    }
