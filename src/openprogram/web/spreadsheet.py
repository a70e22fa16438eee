"""A run's result or its items as an XLSX workbook, with the evidence and with the corrected cells marked."""

import io
import math
import re
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import xlsxwriter

from openprogram.core.fields import Path, last_name, path_text, row_path
from openprogram.core.protocol import FieldCorrection
from openprogram.core.text import as_text, columns_of, one_line, storable
from openprogram.errors import Refused
from openprogram.formats.workbooks import write_cell
from openprogram.journal import Journal, Run
from openprogram.journal.items import Items, batches
from openprogram.web.cells import Cell, Sheet, Sheets
from openprogram.web.labels import question
from openprogram.web.wording import in_page_words

MAX_CELLS = 3_000_000

_SHEET_ROWS = 1_048_575
_SHEET_COLUMNS = 16_384
_MOST_SHEETS = 200
_MOST_LISTS = 20
_CELL_CHARACTERS = 32_767
_EXACT_DIGITS = 15
_COLOURS = {"corrected": "#DCEBFF", "unfounded": "#FFE0DE", "doubtful": "#FFF1C7"}
_STATES = {"corrected": "corrected", "unfounded": "not found in the file", "doubtful": "doubtful"}


@dataclass(frozen=True, slots=True)
class _Entry:
    """A value, and the item's cell that it is a copy of."""

    value: Any
    cell: Cell | None = None


_Table = list[dict[str, _Entry]]
_Key = tuple[str, str]  # a field's name, and its value as text


def workbook(journal: Journal, run: Run, what: str) -> bytes:
    """A result that has no table of its own, such as "Wrote out.csv", is followed by the items."""
    found = [Items(journal, run.id, batch) for batch in batches(journal, run.id)]
    maker = Sheets(journal, run)
    sheets_by_batch = [[maker.of(item) for item in stored.load(stored.all)] for stored in found]
    sheets = [sheet for each in sheets_by_batch for sheet in each]
    tables = _Tables(sheets)
    if what == "result":
        tables.add_result(run.result, [len(each) for each in sheets_by_batch])
    if what == "items" or not isinstance(run.result, list | dict):
        for number, each in enumerate(sheets_by_batch, 1):
            tables.add_items("Items" if number == 1 else f"Items {number}", each)
    named = [(name, table) for name, table in tables.by_name.items() if table] or [(what.capitalize(), [])]
    evidence = [_evidence_row(sheet, cell) for sheet in sheets for cell in sheet.cells if _has_grounds(cell)]
    evidence += [_removal_row(sheet, place) for sheet in sheets for place in sheet.removals]
    missing = [{"missing": _Entry(in_page_words(entry["message"]))} for entry in run.missing]
    notes = [(name, table) for name, table in (("Evidence", evidence), ("Missing", missing)) if table]
    return _written([*((name, _with_corrected(table)) for name, table in named), *notes])


class _Tables:
    """Each list of records is a table, whose rows name the row that they belong to."""

    def __init__(self, sheets: list[Sheet]) -> None:
        self.by_name: dict[str, _Table] = defaultdict(list)
        self._sheets = sheets
        self._own: dict[Path, Cell] | None = None
        self._copies: _Copies | None = None

    def add_items(self, name: str, sheets: list[Sheet]) -> None:
        for sheet in sheets:
            item = sheet.item
            self._own = {cell.path: cell for cell in sheet.cells if not cell.verdict}
            lead = {"item": _Entry(item.name)}
            first = len(self.by_name[name])
            self._add(name, item.result, (), lead, lead)
            if len(self.by_name[name]) == first:
                self.by_name[name].append(dict(lead))
            row = self.by_name[name][first]
            verdicts = [cell for cell in sheet.cells if cell.verdict]
            for number, cell in enumerate(verdicts, 1):
                _put(row, "verdict" if number == 1 else f"verdict {number}", _Entry(cell.value, cell))
            if item.state != "done":
                _put(row, "error", _Entry(in_page_words(item.error or "It has not finished")))

    def add_result(self, result: Any, batch_sizes: list[int]) -> None:
        self._copies = _Copies(self._sheets)
        if _is_several_tables(result, batch_sizes):
            for index, part in enumerate(result):
                self._add(f"List {index + 1}", part, (index,), {}, None)
        elif not isinstance(result, dict):
            self._add("Result", result, (), {}, None)
        elif len(result) > 1 and all(isinstance(part, dict) and not _lists_in(part) for part in result.values()):
            for key, part in result.items():
                self._add("Result", part, (key,), {"key": _Entry(key)}, None)
        else:
            for column, path, value in _fields(result, ()):
                if isinstance(value, list):
                    self._add(column, value, path, {}, None)
                else:
                    entry = _Entry(value, self._copies.take(path, value, result))
                    self.by_name["Result"].append({"key": _Entry(column), "value": entry})

    def _add(self, name: str, value: Any, path: Path, lead: dict[str, _Entry], inner: dict[str, _Entry] | None) -> None:
        """`lead` begins each row, and `inner` those of its lists: by default the row's number and first text."""
        if isinstance(value, list):
            for index, part in enumerate(value):
                is_a_line = isinstance(part, list) and part and not _holds_records(part)
                record = {str(at): each for at, each in enumerate(part, 1)} if is_a_line else part
                self._add(name, record, (*path, index), lead, inner)
            return
        if value is None and not lead:  # a failed item
            return
        row = dict(lead)
        self.by_name[name].append(row)
        link = {f"{name} row": _Entry(len(self.by_name[name]) + 1)}
        fields = _fields(value, path)
        first_text = [(f"{name} {column}", _Entry(part)) for column, _, part in fields if isinstance(part, str)][:1]
        below = link | dict(first_text) if inner is None else inner | (link if row_path(path) else {})
        for column, at, part in fields:
            if _holds_records(part):
                self._add(column if name in ("Result", "Items") else f"{name} {column}", part, at, below, inner)
            elif part != [] and (part is not None or column):
                _put(row, column or "value", self._entry(at, part, value, lead))

    def _entry(self, path: Path, value: Any, record: Any, lead: dict[str, _Entry]) -> _Entry:
        if isinstance(value, list):
            parts = [self._entry((*path, index), part, record, lead) for index, part in enumerate(value)]
            marked = next((part.cell for part in parts if part.cell and part.cell.state), None)
            return _Entry("; ".join(map(as_text, value)), marked)
        if self._own is not None:
            return _Entry(value, self._own.get(path))
        others = {name: entry.value for name, entry in lead.items()} | (record if isinstance(record, dict) else {})
        return _Entry(value, self._copies.take(path, value, others) if self._copies else None)


class _Original(NamedTuple):
    """An item's cell, with the texts of its record's fields."""

    cell: Cell
    record: dict[str, str]

    def agrees_with(self, texts: dict[str, str]) -> bool:
        return all(texts.get(name, text) == text for name, text in self.record.items())


class _Copies:
    """Finds the item's cell that a value of the result copies: same name and value, in a record that agrees."""

    def __init__(self, sheets: list[Sheet]) -> None:
        self._all: dict[_Key, deque[_Original]] = defaultdict(deque)
        self._marked: dict[_Key, deque[_Original]] = defaultdict(deque)
        self._by_item: dict[tuple[_Key, str], deque[_Original]] = defaultdict(deque)
        self._unmarked: dict[_Key, Cell] = {}
        self._taken: set[int] = set()
        for sheet in sheets:
            records: dict[Path, dict[str, str]] = defaultdict(dict)
            for cell in (cell for cell in sheet.cells if not cell.verdict):
                key = last_name(cell.path), cell.text
                original = _Original(cell, records[cell.path[:-1]])
                original.record[key[0]] = cell.text
                self._all[key].append(original)
                self._by_item[key, sheet.item.name].append(original)
                if cell.state:
                    self._marked[key].append(original)
                if key not in self._unmarked:
                    self._unmarked[key] = Cell(cell.field, cell.column, cell.path, cell.value, cell.type)

    def take(self, path: Path, value: Any, record: dict[str, Any]) -> Cell | None:
        """A record that names its item is that item's. Other equal ones are paired in their order.

        A value that copies no marked cell still gets the type of its like.
        """
        key = last_name(path), as_text(value)
        texts = {name: as_text(part) for name, part in record.items() if not isinstance(part, list | dict)}
        if self._first(self._marked.get(key), texts):
            named = (self._by_item.get((key, text)) for text in texts.values())
            for candidates in (*named, self._all[key]):
                if cell := self._first(candidates, texts):
                    self._taken.add(id(cell))
                    return cell
        return self._unmarked.get(key)

    def _first(self, candidates: deque[_Original] | None, texts: dict[str, str]) -> Cell | None:
        while candidates and id(candidates[0].cell) in self._taken:
            candidates.popleft()
        free = (each for each in candidates or () if id(each.cell) not in self._taken)
        return next((each.cell for each in free if each.agrees_with(texts)), None)


def _is_several_tables(result: Any, batch_sizes: list[int]) -> bool:
    """Lists of like records, one for each item of a `for_each`, are one table."""
    if not (isinstance(result, list) and 1 < len(result) <= _MOST_LISTS):
        return False
    if not all(part == [] or columns_of(part) for part in result):
        return False
    shapes = {frozenset(columns_of(part)) for part in result if part}
    return len(result) not in batch_sizes or len(shapes) > 1


def _fields(value: Any, path: Path, column: str = "") -> list[tuple[str, Path, Any]]:
    """A record's columns. A record inside it gives several."""
    if not isinstance(value, dict):
        return [(column, path, value)]
    prefix = f"{column}." if column else ""
    return [each for name, part in value.items() for each in _fields(part, (*path, name), prefix + name)]


def _lists_in(record: dict[str, Any]) -> bool:
    return any(_holds_records(part) for _, _, part in _fields(record, ()))


def _holds_records(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(part, dict | list) for part in value)


def _put(row: dict[str, _Entry], column: str, entry: _Entry) -> None:
    while column in row:
        column += " (2)"
    row[column] = entry


def _with_corrected(table: _Table) -> _Table:
    """A last column names each row's corrected fields, since a colour cannot be searched for."""
    corrected = [[name for name, entry in row.items() if entry.cell and entry.cell.correction] for row in table]
    if not any(corrected):
        return table
    blank = {column: _Entry(None) for row in table for column in row}
    _put(blank, "corrected", _Entry(None))
    last = list(blank)[-1]
    marked = [row | {last: _Entry(", ".join(names) or None)} for row, names in zip(table, corrected, strict=True)]
    return [blank | marked[0], *marked[1:]]


def _has_grounds(cell: Cell) -> bool:
    return bool(cell.evidence or cell.state or cell.verdict)


def _evidence_row(sheet: Sheet, cell: Cell) -> dict[str, _Entry]:
    found = cell.evidence or {}
    values = {
        "status": _STATES.get(cell.state, "judged" if cell.verdict else "found"),
        "model's value": cell.replaced if cell.has_replaced else None,
        "quote or reason": cell.verdict.note if cell.verdict else found.get("quote"),
        "file": found.get("path") or cell.missing_from,
        "page": found.get("page"),
        "read by OCR": found.get("ocr"),
    }
    field = one_line(question(cell.verdict), 300) if cell.verdict else cell.field
    row = {"item": _Entry(sheet.item.name), "field": _Entry(field), "value": _Entry(cell.value, cell)}
    return row | {name: _Entry(value) for name, value in values.items()}


def _removal_row(sheet: Sheet, place: FieldCorrection) -> dict[str, _Entry]:
    values = {"field": path_text(place.path[:-1]), "value": None, "status": "row removed", "model's value": place.seen}
    return {name: _Entry(value) for name, value in {"item": sheet.item.name, **values}.items()}


def _written(tables: list[tuple[str, _Table]]) -> bytes:
    if len(tables) > _MOST_SHEETS or sum(len(row) for _, table in tables for row in table) > MAX_CELLS:
        raise Refused(f"A workbook may have {_MOST_SHEETS} sheets and {MAX_CELLS:,} cells. Download JSON instead")
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        writer = _Writer(book)
        for name, table in tables:
            writer.add_sheet(name, table)
    return file.getvalue()


class _Writer:
    def __init__(self, book: Any) -> None:
        self._book = book
        self._names = {"history"}  # Excel keeps that one for itself
        self._formats: dict[tuple[str, str], Any] = {}
        self._bold = book.add_format({"bold": True, "bottom": 1})

    def add_sheet(self, name: str, table: _Table) -> None:
        columns = list(dict.fromkeys(column for row in table for column in row))
        if len(table) > _SHEET_ROWS or len(columns) > _SHEET_COLUMNS:
            raise Refused(
                f"A sheet may have {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns. Download JSON instead"
            )
        sheet = self._book.add_worksheet(self._free_name(name))
        sheet.freeze_panes(1, 0)
        for x, column in enumerate(columns):
            write_cell(sheet, 0, x, self._text(column), lambda _: self._bold, reads_dates=False)
            texts = [column, *(as_text(row[column].value) for row in table[:100] if column in row)]
            sheet.set_column(x, x, min(60, max(map(len, texts)) + 4))
            for y, row in enumerate(table, 1):
                if column in row:
                    self._write(sheet, y, x, row[column], is_quoted=column == "quote or reason")
        if table:
            sheet.autofilter(0, 0, len(table), len(columns) - 1)

    def _write(self, sheet: Any, y: int, x: int, entry: _Entry, *, is_quoted: bool) -> None:
        cell = entry.cell
        value = entry.value
        state = cell.state if cell else ""
        kind = cell.type.kind if cell and cell.type else ""
        own_format = ""
        if kind == "decimal" and cell and value == cell.value and value and len(value) <= _EXACT_DIGITS:
            own_format = "0." + "0" * len(value.partition(".")[2]) if "." in value else "0"
            value = float(value)
        elif isinstance(value, str | list | dict) or (isinstance(value, float) and not math.isfinite(value)):
            value = self._text(as_text(value))
            own_format = "@"  # so it stays text even after an edit
        reads_dates = kind != "text" and not is_quoted
        write_cell(sheet, y, x, value, lambda date: self._format(state, date or own_format), reads_dates=reads_dates)
        if cell and state:
            sheet.write_comment(y, x, storable(_remark(cell)), {"author": "OpenProgram"})

    def _format(self, state: str, number_format: str) -> Any:
        key = state, number_format
        if key not in self._formats:
            fill = {"bg_color": _COLOURS[state]} if state else {}
            self._formats[key] = self._book.add_format(fill | ({"num_format": number_format} if number_format else {}))
        return self._formats[key]

    @staticmethod
    def _text(text: str) -> str:
        if len(text) > _CELL_CHARACTERS:
            raise Refused(f"A cell may have {_CELL_CHARACTERS:,} characters, and one has {len(text):,}. Download JSON")
        return text.encode(errors="backslashreplace").decode()

    def _free_name(self, name: str) -> str:
        """A sheet's name has at most 31 characters, some signs are barred, and case does not count."""
        base = re.sub(r"[\[\]:*?/\\\x00-\x1f]", " ", storable(name))[:31].strip("' ") or "Sheet"
        free = base
        for number in range(2, len(self._names) + 3):
            if free.lower() not in self._names:
                break
            free = f"{base[:26]} {number}"
        self._names.add(free.lower())
        return free


def _remark(cell: Cell) -> str:
    if cell.state == "unfounded":
        return f"Not found in {one_line(cell.missing_from, 200)}"
    if cell.state == "doubtful":
        return cell.rival or "The model was unsure"
    if not cell.has_replaced:
        return "Corrected"
    return "Confirmed" if cell.replaced == cell.value else f"Corrected from: {one_line(as_text(cell.replaced), 200)}"
