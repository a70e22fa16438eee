"""Drop the stored results of formulas that may depend on changed cells. Nothing here can compute them."""

import re
from bisect import bisect_left, insort
from collections import defaultdict

from openprogram.formats.references import LAST_ROW, Area, Move, areas_in, words_in
from openprogram.formats.workbook_parts import WORKBOOK, Cell, Parts, Sheet, attribute, tags, without

_MAX_PASSES = 8
_UNTRACEABLE = {"INDIRECT", "OFFSET", "CELL", "_XLFN.ANCHORARRAY"}
_POSITIONAL = {"ROW", "COLUMN"}
_AFTER_CALCULATION = re.compile(
    r"<(?:oleSize|customWorkbookViews|pivotCaches|smartTag\w+|webPublish\w+|fileRecoveryPr|extLst)\b|</workbook>"
)


class _ChangedCells:
    def __init__(self) -> None:
        self._rows: defaultdict[str, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))

    def add(self, sheet: str, y: int, x: int) -> None:
        insort(self._rows[sheet.lower()][x], y)

    def touch(self, sheet: str, area: Area) -> bool:
        top, bottom = sorted((area.rows.first, area.rows.last)) if area.rows else (0, LAST_ROW)
        for x, rows in self._rows[sheet].items():
            is_within = not area.columns or area.columns.first <= x <= area.columns.last
            if is_within and bisect_left(rows, top) < bisect_left(rows, bottom + 1):
                return True
        return ":" in sheet


def drop_stale(parts: Parts, sheets: dict[str, Sheet], name: str, written: list[tuple[int, int]], move: Move) -> None:
    """`written` are the row and column of each changed cell on the sheet `name`."""
    changed = _ChangedCells()
    for y, x in written:
        changed.add(name, y, x)
    untraceable = _UNTRACEABLE | _defined_names(parts) | (_POSITIONAL if move.is_needed else set())

    def is_stale(home: str, formula: str) -> bool:
        if not formula or any(word in untraceable or word.startswith("[") for word in words_in(formula)):
            return True
        areas = list(areas_in(formula, home))
        may_be_resized = move.is_needed and any(sheet == move.sheet and area.is_range for sheet, area in areas)
        return may_be_resized or any(changed.touch(sheet, area) for sheet, area in areas)

    waiting = [(home, y, x, cell) for home, sheet in sheets.items() for y, x, cell in sheet.formulas()]
    if waiting:
        _ask_for_calculation(parts)
    for attempt in range(_MAX_PASSES + 1):
        fresh = []
        for home, y, x, cell in waiting:
            if attempt < _MAX_PASSES and not is_stale(home, cell.formula or ""):
                fresh.append((home, y, x, cell))
                continue
            for row, column, result in results_of(sheets[home], y, x, cell):
                result.drop_result()
                changed.add(home, row, column)
        if len(fresh) == len(waiting):
            return
        waiting = fresh


def results_of(sheet: Sheet, y: int, x: int, cell: Cell) -> list[tuple[int, int, Cell]]:
    """The cells that a formula fills. An array formula has several."""
    filled = "" if cell.is_shared else attribute(cell.formula_tag, "ref")
    area = Area.parse(filled) if filled else None
    if not (area and area.rows and area.columns):
        return [(y, x, cell)]
    rows = [(at, sheet.rows[at]) for at in range(area.rows.first, area.rows.last + 1) if at in sheet.rows]
    columns = range(area.columns.first, area.columns.last + 1)
    return [(at, column, one) for at, row in rows for column, one in row.cells.items() if column in columns]


def _defined_names(parts: Parts) -> set[str]:
    tables = [tag for part in parts.names if part.startswith("xl/tables/") for tag in tags(parts[part], "table")]
    names = [attribute(tag, "name") for tag in tags(parts[WORKBOOK], "definedName")]
    return {name.upper() for name in (*names, *(attribute(tag, "displayName") for tag in tables))}


def _ask_for_calculation(parts: Parts) -> None:
    xml = parts[WORKBOOK]
    if old := tags(xml, "calcPr"):
        new = without(old[0], "fullCalcOnLoad").replace("calcPr", 'calcPr fullCalcOnLoad="1"', 1)
        if attribute(old[0], "fullCalcOnLoad") not in ("1", "true"):
            parts[WORKBOOK] = xml.replace(old[0], new)
    else:
        parts[WORKBOOK] = _AFTER_CALCULATION.sub(r'<calcPr fullCalcOnLoad="1"/>\g<0>', xml, count=1)
