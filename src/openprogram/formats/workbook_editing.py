"""Change a table's cells, rows and columns inside an XLSX file. This runs in the parser process."""

import base64
import html
import re
from datetime import datetime, timedelta
from itertools import count
from typing import Any

from openprogram.formats.references import Area, Move, Refused, Span, column_letters
from openprogram.formats.workbook_moving import follow
from openprogram.formats.workbook_parts import WORKBOOK, Cell, Parts, Row, Sheet, attribute, tags, without
from openprogram.formats.workbook_results import drop_stale, results_of
from openprogram.formats.workbooks import date_in

Cells = list[tuple[int, Any]]

_DATE_FORMATS = {*range(14, 23), *range(27, 37), *range(45, 48), *range(50, 59)}
_LITERALS = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].')
_TIME = re.compile(r"([0-9]{2}):([0-9]{2}):([0-9]{2})")
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_CALCULATION_ORDER = "xl/calcChain.xml"


def formula_cells(data: bytes, name: str | None) -> list[tuple[int, int]]:
    """The row and column of each cell that a formula fills."""
    parts = Parts(data)
    name = name or next(iter(parts.sheets))
    xml = parts[parts.sheets[name]]
    if not re.search(r"<f\b", xml):
        return []
    sheet = Sheet(name, xml)
    return [(y, x) for formula in sheet.formulas() for y, x, _ in results_of(sheet, *formula)]


def edit(
    data: bytes,
    name: str | None,
    header: int | None,
    names: Cells,
    footer: list[tuple[int, Cells]],
    start: int,
    stop: int,
    rows: list[tuple[int | None, Cells]],
    removed_columns: list[int],
) -> tuple[str, str]:
    """The new file in base64, or else why it is refused. Rows and columns count from 0.

    `rows` replace those from `start` to `stop`: each is an old row or None, with the cells to write in it.
    `names` are the header's cells for new columns. `footer` has cells to write in rows below `stop`.
    """
    parts = Parts(data)
    name = name or next(iter(parts.sheets))
    move = Move(name, range(start, stop), [old for old, _ in rows], removed_columns)
    try:
        worksheets = {target for _, kind, target in parts.links(WORKBOOK) if kind == "worksheet"}
        sheets = {home: Sheet(home, parts[part]) for home, part in parts.sheets.items() if part in worksheets}
        untouched = {home: sheet.xml() for home, sheet in sheets.items() if home != name}
        writer = _Writer(parts, sheets[name], move, header)
        changes = [(header, names), *rows, *footer] if names else [*rows, *footer]
        writer.write_old_rows([(old, cells) for old, cells in changes if old is not None])
        if move.is_needed:
            follow(parts, sheets, name, move)
        writer.arrange([cells if old is None else None for old, cells in rows])
        drop_stale(parts, sheets, name, writer.written, move)
    except Refused as refusal:
        return "", str(refusal)
    for home, sheet in sheets.items():
        if (xml := sheet.xml()) != untouched.get(home):
            parts[parts.sheets[home]] = xml
    if _CALCULATION_ORDER in parts.names and (move.is_needed or writer.has_replaced_formula):
        parts.remove(_CALCULATION_ORDER)  # it lists the formulas' places, and Excel makes it again
    return base64.b64encode(parts.zipped()).decode(), ""


class _Writer:
    """`written` has the new place of each cell that it wrote."""

    def __init__(self, parts: Parts, sheet: Sheet, move: Move, header: int | None) -> None:
        self._sheet = sheet
        self._move = move
        self._header = header
        self._header_rows = range(0) if header is None else range(header, move.body.start)
        self._date_styles = _date_styles(parts["xl/styles.xml"])
        is_1904 = attribute("".join(tags(parts[WORKBOOK], "workbookPr")), "date1904") in ("1", "true")
        self._day_zero = datetime(1904, 1, 1) if is_1904 else datetime(1899, 12, 30)
        body = [sheet.rows[y] for y in move.body if y in sheet.rows]
        last = body[-1] if body else Row("", {})
        self._row_attributes = without(last.attributes, "hidden", "collapsed")
        self._last_styles = {x: _style(cell) for x, cell in last.cells.items()}
        usual = {x: cell for row in body for x, cell in row.cells.items() if cell.content}
        self._column_styles = {x: _style(cell) for x, cell in usual.items()}
        self.written: list[tuple[int, int]] = []
        self.has_replaced_formula = False

    def write_old_rows(self, changes: list[tuple[int, Cells]]) -> None:
        self._check({(y, x) for y, cells in changes for x, _ in cells})
        for y, cells in changes:
            for x, value in cells:
                row = self._sheet.rows.setdefault(y, Row("", {}))
                old = row.cells.get(x)
                if old and old.formula is not None and not self.has_replaced_formula:
                    self._sheet.unshare()
                    self.has_replaced_formula = True
                if y == self._header:
                    old = row.cells.get(x - 1)
                row.cells[x] = self._cell(value, _style(old) if old else self._column_styles.get(x, ""), x)
                self._note(self._move.row(y), x)

    def arrange(self, new_rows: list[Cells | None]) -> None:
        """Move the old rows, make the new ones, and close the gaps of removed columns."""
        move = self._move
        if move.removed_columns:
            self._keep_titles()
        rows = {y: row for old, row in self._sheet.rows.items() if (y := move.row(old)) is not None}
        for y, cells in enumerate(new_rows, move.body.start):
            if cells is None:
                continue
            styles = self._column_styles | self._last_styles
            values = dict.fromkeys(self._last_styles) | dict(cells)
            rows[y] = Row(self._row_attributes, {x: self._cell(values[x], styles.get(x, ""), x) for x in values})
            for x, _ in cells:
                self._note(y, x)
        for row in rows.values() if move.removed_columns else ():
            row.cells = {new: cell for old, cell in row.cells.items() if (new := move.column(old)) is not None}
        self._sheet.rows = rows
        width = max((max(row.cells, default=0) for row in rows.values()), default=0)
        used = Area(Span(0, max(rows, default=0)), Span(0, width), is_range=True)
        self._sheet.before = re.sub(r'(<dimension ref=")[^"]*', rf"\g<1>{used}", self._sheet.before)

    def _keep_titles(self) -> None:
        """A title or a note in a removed column goes to the next one. Only the total goes with the column."""
        move = self._move
        for y, row in self._sheet.rows.items():
            filled = [x for x, cell in row.cells.items() if cell.content]
            lost = [x for x in filled if move.column(x) is None]
            if not lost or y in move.body or y in self._header_rows:
                continue
            if len(filled) == 1 and row.cells[lost[0]].formula is None:
                next_kept = next(x for x in count(lost[0]) if move.column(x) is not None)
                row.cells[next_kept] = row.cells[lost[0]]
            elif y != move.body.stop:
                raise Refused(f"{column_letters(lost[0])}{y + 1} is outside the table, and would go with its column")

    def _note(self, y: int | None, old_x: int) -> None:
        self.written.append((y or 0, self._move.column(old_x) or 0))

    def _check(self, places: set[tuple[int, int]]) -> None:
        """Some cells cannot be changed alone."""
        for y, x, cell in self._sheet.formulas():
            filled = results_of(self._sheet, y, x, cell)
            if len(filled) > 1 and any((row, column) in places for row, column, _ in filled):
                raise Refused(f"one formula fills all of {attribute(cell.formula_tag, 'ref')}")
        for tag in tags(self._sheet.after, "mergeCell"):
            area = Area.parse(attribute(tag, "ref"))
            if not (area.rows and area.columns):
                continue
            rows = range(max(area.rows.first, self._move.body.start), min(area.rows.last + 1, self._move.body.stop))
            columns = range(area.columns.first, area.columns.last + 1)
            loses_label = len(rows) > 1 and self._move.row(rows[0]) is None and any(map(self._move.row, rows))
            changed = [(y, x) for y in rows for x in columns if (y, x) in places]
            if loses_label or (changed and (len(rows) > 1 or changed != [(area.rows.first, columns[0])])):
                raise Refused(f"the cells {area} are merged, and only a part of them would change")

    def _cell(self, value: Any, style: str, x: int) -> Cell:
        serial = self._serial(value) if type(value) is str else None
        if serial is not None and style not in self._date_styles and self._column_styles.get(x) in self._date_styles:
            style = self._column_styles[x]
        if serial is not None and style in self._date_styles:
            value = serial
        elif type(value) in (int, float) and style in self._date_styles:
            style = ""  # or the number would be read as a date
        attributes = f' s="{style}"' if style else ""
        if value is None or value == "":
            return Cell(attributes, "")
        if type(value) is bool:
            return Cell(f'{attributes} t="b"', f"<v>{value:d}</v>")
        if type(value) is float or (type(value) is int and abs(value) < 10**15):  # a spreadsheet would round more
            return Cell(attributes, f"<v>{value!r}</v>")
        text = _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", html.escape(str(value), quote=False))
        return Cell(f'{attributes} t="inlineStr"', f'<is><t xml:space="preserve">{text}</t></is>')

    def _serial(self, text: str) -> float | None:
        """A date or a time, as a count of days."""
        if clock := _TIME.fullmatch(text):
            hours, minutes, seconds = map(int, clock.groups())
            return timedelta(hours=hours, minutes=minutes, seconds=seconds) / timedelta(days=1)
        when = date_in(text)
        return (when - self._day_zero) / timedelta(days=1) if when and when > self._day_zero else None


def _style(cell: Cell) -> str:
    return attribute(cell.attributes, "s")


def _date_styles(xml: str) -> set[str]:
    formats = {str(number) for number in _DATE_FORMATS}
    for tag in tags(xml.partition("</numFmts>")[0], "numFmt"):
        formats.discard(attribute(tag, "numFmtId"))
        if re.search("[dmyhs]", _LITERALS.sub("", attribute(tag, "formatCode")), re.IGNORECASE):
            formats.add(attribute(tag, "numFmtId"))
    styles = tags(xml.partition("<cellXfs")[2].partition("</cellXfs>")[0], "xf")
    return {str(index) for index, tag in enumerate(styles) if attribute(tag, "numFmtId") in formats}
