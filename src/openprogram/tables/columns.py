"""Give each column one type. A whole column is the evidence for how any of its cells is read."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from openprogram.errors import ToolError
from openprogram.tables import dates, numbers
from openprogram.tables.cells import BOOLEANS, ERROR, MISSING, kind_of, text_cell
from openprogram.tables.table import Options, Table, quoted

_CODE = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[\w-]{2,12}")

# Each matches a whole column, one cell to a line, so that the usual spellings need no Python for each cell.
_WHOLE = r"-?(?:0|[1-9][0-9]{0,14})"
_INTEGERS = re.compile(rf"(?:(?:{_WHOLE})?\n)*+")
_DECIMALS = re.compile(rf"(?:(?:{_WHOLE}(?:\.[0-9]+)?)?\n)*+")
_COMMA_DECIMALS = re.compile(rf"(?:(?:(?:-?[1-9][0-9]{{0,2}}(?:\.[0-9]{{3}}){{1,4}}|{_WHOLE})(?:,[0-9]+)?)?\n)*+")
_GROUPED = re.compile(rf"(?:(?:(?:-?[1-9][0-9]{{0,2}}(?:,[0-9]{{3}}){{1,4}}|{_WHOLE})(?:\.[0-9]+)?)?\n)*+")
_ISO_DATES = re.compile(r"(?:(?:[0-9]{4}-[0-9]{2}-[0-9]{2})?\n)*+")
_ISO_TIMES = re.compile(r"(?:(?:[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[0-9]{2}:[0-9]{2})?\n)*+")
_CANNOT_BE_A_GROUP = {mark: re.compile(rf"[{mark}](?![0-9]{{3}}\n)|(?:[0-9]{{4}}|\b0)[{mark}]") for mark in ".,"}
_TWO_GROUPS = {mark: re.compile(rf"[{mark}][0-9]{{3}}[.,]") for mark in ".,"}
_TWO_PARTS = re.compile(r"(?:(?:[0-9]+(?:\.(?:0|[1-9][0-9]*))?)?\n)*+")
_ENDS_IN_ZERO = re.compile(r"\.[1-9][0-9]*0\n")

_MARK = re.compile(r"[.,]")
_PADDED_GROUP = re.compile(r"[.,][0-9]{2}0")
_VERSION_COLUMN = re.compile(r"(?:\b|_)(?:version|release|firmware|section|clause|chapter)s?$", re.IGNORECASE)
_AMOUNT_COLUMN = re.compile(r"amount|price|cost|total|paid|fee|balance|weight|betrag|preis|prix|[$€£%]", re.IGNORECASE)
_CURRENCIES_WITH_POINTS_IN_THOUSANDS = ("€", "EUR", "R$", "₺", "kr", "kr.", "DKK", "NOK", "SEK", "zł", "PLN")


class _Undecided(ToolError):
    """A column has two readings. Another column may show which is meant."""


class Typer:
    """Fills in a table whose columns hold raw cells.

    `lines` gives each row's number in the file. `separator` is "" for a file that has none, and None for JSON.
    """

    def __init__(self, name: str, table: Table, lines: Sequence[int], separator: str | None, options: Options) -> None:
        self._name = name
        self._table = table
        self._lines = lines
        self._separator = separator
        self._options = options
        self._decimal_marks: set[str] = set()
        self._day_orders: set[bool] = set()
        self._has_seen_all = False

    def convert(self) -> None:
        undecided = []
        for column in self._table.columns:
            try:
                self._convert(column)
            except _Undecided:
                undecided.append(column)
        self._has_seen_all = True
        for column in undecided:
            try:
                self._convert(column)
            except _Undecided as error:
                raise ToolError(f"{error}, or text=[{column!r}] to keep the column as it is written") from None

    def _convert(self, column: str) -> None:
        cells, joined = _trimmed(self._table.columns[column])
        kind, values = self._typed(column, cells, joined) or ("text", _text_values(cells, joined))
        if kind == "number":
            kind, values = _integers_or_floats(values)
        if kind == "integer" and dates.are_serial_numbers(column, values):
            self._doubt(
                "dates as numbers",
                column,
                f"{self._name}: column {quoted(column)} was read as a spreadsheet's numbers for dates. "
                f"If it holds no dates, pass text=[{column!r}]",
            )
            kind = "date"
            values = [value and dates.from_serial_number(value) for value in values]
        self._table.types[column] = kind
        self._table.columns[column] = values

    def _typed(self, column: str, cells: list[Any], joined: str) -> tuple[str, list[Any]] | None:
        """The column's kind and its values. None for a column of text."""
        if column in self._options.text:
            return None
        if joined and _are_versions(column, joined):
            self._doubt("versions", column, f"{self._name}: column {quoted(column)} stays text, as 1.10 is not 1.1")
            return None
        if joined:
            return self._usual_spelling(column, cells, joined) or self._any_spelling(column, cells)
        typed = self._any_spelling(column, cells)
        is_json = self._separator is None
        if not typed and is_json:
            return "mixed", [(text_cell(cell) or None) if type(cell) is str else cell for cell in cells]
        return typed

    def _usual_spelling(self, column: str, cells: list[str], joined: str) -> tuple[str, list[Any]] | None:
        """The quick way, for a column that is spelled in one common way with no doubt about it."""
        if not joined.strip("\n$€£¥%") or joined.count("\n") != len(cells):
            return None
        if _INTEGERS.fullmatch(joined):
            return "integer", _convert_cells(int, cells)
        if _ISO_DATES.fullmatch(joined):
            return "date", _none_for_empty(cells)
        if _ISO_TIMES.fullmatch(joined):
            return "datetime", [cell.replace("T", " ") or None for cell in cells]
        unit = next((sign for sign in "$€£¥%" if sign in joined), "")
        if unit:
            if joined.count(unit) != len(cells) - cells.count(""):
                return None
            joined = _without_unit(joined, unit)
        return self._usual_numbers(column, cells, joined, unit)

    def _usual_numbers(self, column: str, cells: list[str], joined: str, unit: str) -> tuple[str, list[Any]] | None:
        """`joined` has the cells without their unit."""
        for pattern, mark, group in ((_DECIMALS, ".", ","), (_GROUPED, ".", ","), (_COMMA_DECIMALS, ",", ".")):
            if self._options.decimal not in (None, mark) or not pattern.fullmatch(joined):
                continue
            is_proven = _CANNOT_BE_A_GROUP[mark].search(joined) or _TWO_GROUPS[group].search(joined)
            file_uses_points = self._has_seen_all and self._separator == "," and "," not in self._decimal_marks
            is_likely = mark == "." and file_uses_points and not self._suggests_thousands(set(cells), unit)
            has_marks = mark in joined or group in joined
            if is_proven or is_likely or self._options.decimal or not has_marks:
                if is_proven:
                    self._decimal_marks.add(mark)
                if unit:
                    self._table.units[column] = unit
                if unit or pattern is not _DECIMALS:
                    cells = joined.replace(group, "").replace(mark, ".").split("\n")[:-1]
                return "number", _convert_cells(float, cells)
            if not self._has_seen_all:
                raise _Undecided
        return None

    def _any_spelling(self, column: str, cells: list[Any]) -> tuple[str, list[Any]] | None:
        """Each distinct text is parsed once. None for a column of text."""
        sample = Counter(map(kind_of, cells[:: len(cells) // 200 + 1]))
        if sample["text"] > 20 and sample["text"] > 0.9 * (sample.total() - sample[""]):
            return None
        native = Counter(map(type, cells))
        if native[list] or native[dict]:
            return None
        if any(numbers.CODE.fullmatch(cell) for cell in cells[:20] if type(cell) is str):
            return None
        counts = Counter(
            {text: n for text, n in Counter(cells).items() if type(text) is str and text.lower() not in MISSING}
        )
        errors = {text: counts.pop(text) for text in list(filter(ERROR.fullmatch, counts))}  # they show no type
        if any(map(numbers.CODE.fullmatch, counts)):
            return None
        amounts = {text: number for text in counts if (number := numbers.parse(text))}
        days = {text: day for text in counts if text not in amounts if (day := dates.parse(text))}
        truths = {text: BOOLEANS[text.lower()] for text in counts if text.lower() in BOOLEANS}
        total = counts.total() + native[int] + native[float] + native[bool]
        if not total:
            return None

        def cells_with(texts: Iterable[str]) -> int:
            return sum(map(counts.__getitem__, texts))

        values: dict[str, Any]
        if native[bool] + cells_with(truths) == total:
            kind = "boolean"
            values = truths
        elif 2 * cells_with(days) > total:
            kind, values = self._dates(column, cells, days)
        elif 2 * (native[int] + native[float] + cells_with(amounts)) >= total:
            codes = filter(_CODE.fullmatch, counts.keys() - amounts.keys())
            if 10 * cells_with(codes) > total:
                return None  # names such as 12 and 12A
            if not self._has_one_unit(column, amounts):
                return None
            kind = "number"
            values = self._numbers(column, cells, amounts)
        else:
            return None
        counts.update(errors)
        if others := [text for text in counts if text not in values]:
            count = cells_with(others)
            more = f", as do {count - 1:,} more" if count > 1 else ""
            self._doubt(
                "words among values",
                column,
                f"{self._locate(column, cells, others[0])} is not a {kind}, so it stays text{more}",
            )
            values |= {text: text for text in others}
        return kind, [values.get(cell) if type(cell) is str else cell for cell in cells]

    def _doubt(self, cause: str, column: str, text: str) -> None:
        self._table.doubt(cause, f"{quoted(column)} in {self._name}", text)

    def _has_one_unit(self, column: str, amounts: dict[str, numbers.Number]) -> bool:
        units = {number.unit for number in amounts.values() if number.with_point != 0}
        if "%" not in units:  # a currency is often written on the first row only
            units.discard("")
        if len(units) > 1:
            listed = ", ".join(sorted(unit or "none" for unit in units))
            self._doubt(
                "mixed units", column, f"{self._name}: column {quoted(column)} mixes units ({listed}), so it stays text"
            )
        elif any(units):
            self._table.units[column] = units.pop()
        return len(units) <= 1

    def _numbers(self, column: str, cells: list[Any], amounts: dict[str, numbers.Number]) -> dict[str, Any]:
        marks = {number.proven_mark for number in amounts.values()} - {""}
        unclear = next((text for text, number in amounts.items() if number.is_ambiguous), None)
        self._decimal_marks |= marks
        mark = self._options.decimal or _only(marks)
        if unclear and not mark:
            point, comma, unit = amounts[unclear]
            doubt = f'{self._locate(column, cells, unclear)} may be {point} or {comma}. Pass decimal="." or decimal=","'
            if marks or not self._has_seen_all:
                raise _Undecided(doubt)
            mark = _only(self._decimal_marks)
            is_point = "." in unclear
            if not mark and is_point and unit not in ("$", "£") and self._suggests_thousands(amounts, unit):
                raise _Undecided(doubt)
            if not mark and self._separator == ";" and unit not in ("$", "£"):
                raise _Undecided(doubt)
            if not mark and not (is_point or self._separator == "," or unit or self._suggests_thousands(amounts, unit)):
                self._doubt("decimal mark", column, f"{doubt}. It was read as {point}")
        if self._options.decimal or unclear:
            read = {text: n.with_comma if mark == "," else n.with_point for text, n in amounts.items()}
            return {text: value for text, value in read.items() if value is not None}
        return {text: n.with_comma if n.with_point is None else n.with_point for text, n in amounts.items()}

    def _suggests_thousands(self, texts: Collection[str], unit: str) -> bool:
        """Whether 1.250 may be 1250: it is in euros, or stands beside 980. Who writes 980 would write 1.25."""
        if unit in _CURRENCIES_WITH_POINTS_IN_THOUSANDS:
            return True
        lengths = {sum(map(str.isdigit, text)) for text in texts if text and not _MARK.search(text)}
        if not lengths or max(lengths) > 3:
            return False
        return self._separator not in (",", None) or 3 in lengths or any(map(_PADDED_GROUP.search, texts))

    def _dates(self, column: str, cells: list[Any], days: dict[str, dates.Date]) -> tuple[str, dict[str, Any]]:
        orders = {day.month_first is None for day in days.values() if None in day}
        unclear = next((text for text, day in days.items() if day.is_ambiguous), None)
        self._day_orders |= orders
        day_first = self._options.day_first
        if day_first is None and orders:
            day_first = _only(orders)
        elif day_first is None and self._has_seen_all:
            day_first = _only(self._day_orders)
        if unclear and day_first is None:
            raise _Undecided(
                f"{self._locate(column, cells, unclear)} is an ambiguous date: {' or '.join(map(str, days[unclear]))}. "
                "Pass day_first=True or day_first=False"
            )
        read = {text: day.reading(day_first=bool(day_first)) for text, day in days.items()}
        for text, value in dates.with_centuries(column, read).items():
            if value is None:
                raise _Undecided(
                    f"{self._locate(column, cells, text)} may be in the year 19{read[text][2:4]} or {read[text][:4]}. "
                    "Write its century in the file"
                )
            read[text] = value
        if all(value[10:] in ("", " 00:00:00") for value in read.values()):
            return "date", {text: value[:10] for text, value in read.items()}
        return "datetime", {text: value if value[10:] else f"{value} 00:00:00" for text, value in read.items()}

    def _locate(self, column: str, cells: list[Any], cell: str) -> str:
        return f"{self._name}, row {self._lines[cells.index(cell)]}, column {quoted(column)}: {quoted(cell)}"


def _are_versions(column: str, joined: str) -> bool:
    """Whether a 0 at the end tells values apart, as in 1.10. In an amount it does not."""
    if not _ENDS_IN_ZERO.search(joined) or not _TWO_PARTS.fullmatch(joined) or _AMOUNT_COLUMN.search(column):
        return False
    if _VERSION_COLUMN.search(column):
        return True
    texts = set(joined.split())
    padded = [text for text in texts if _ENDS_IN_ZERO.search(f"{text}\n")]
    follows_nine = any(text.endswith(".10") and f"{text[:-2]}9" in texts for text in padded)
    return follows_nine or any(text.rstrip("0") in texts for text in padded)


def _trimmed(column: Sequence[Any]) -> tuple[list[Any], str]:
    """The cells without padding, and if all are text, the same with a line for each. One string is quick to search."""
    try:
        joined = "\n".join(column) + "\n"
    except TypeError:
        if not set(map(type, column)) <= {str, type(None)}:
            return [cell.strip() if type(cell) is str else cell for cell in column], ""
        return _trimmed([cell or "" for cell in column])
    has_padding = joined[0] == " " or any(part in joined for part in (" \n", "\n ", "\t", "\r", "\xa0", "\u3000"))
    if not has_padding and joined.count("\n") == len(column):
        return list(column), joined
    cells = list(map(str.strip, column))
    return cells, "\n".join(cells) + "\n"


def _text_values(cells: list[Any], joined: str) -> list[Any]:
    if not (joined and joined.isascii()):
        cells = list(map(text_cell, cells))
    return _none_for_empty(cells)


def _none_for_empty(cells: list[Any]) -> list[Any]:
    return cells if all(cells) else [cell or None for cell in cells]


def _without_unit(joined: str, unit: str) -> str:
    without_leading = f"\n{joined}".replace(f"\n{unit}", "\n")[1:]
    return without_leading.replace(f" {unit}\n", "\n").replace(f"{unit}\n", "\n")


def _convert_cells(convert: Callable[[str], Any], cells: list[str]) -> list[Any]:
    if all(cells):
        return list(map(convert, cells))
    return [convert(cell) if cell else None for cell in cells]


def _only(choices: set[Any]) -> Any:
    return next(iter(choices)) if len(choices) == 1 else None


def _integers_or_floats(values: list[Any]) -> tuple[str, list[Any]]:
    """A workbook keeps 12 as 12.0, so the values decide, and not their spelling."""
    if all(value.is_integer() and abs(value) < 2**53 for value in values if type(value) is float):
        return "integer", [int(value) if type(value) is float else value for value in values]
    if int not in set(map(type, values)):
        return "number", values
    return "number", [float(value) if type(value) is int and abs(value) < 2**53 else value for value in values]
