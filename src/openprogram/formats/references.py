"""A workbook's references to cells, and where they point after a table's rows or columns move."""

import functools
import html
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

LAST_ROW = 1_048_575
LAST_COLUMN = 16_383

_COLUMN = r"\$?[A-Z]{1,3}"
_ROW = r"\$?[0-9]{1,7}"
_TOKEN = re.compile(
    r'"(?:[^"]|"")*+"'
    r"|(?:(?P<sheet>'(?:[^']|'')++'|(?:\[[0-9]+\])?[\w.]++(?::[\w.]++)?)!)?"
    rf"(?P<area>{_COLUMN}{_ROW}(?::{_COLUMN}{_ROW})?|{_COLUMN}:{_COLUMN}|{_ROW}:{_ROW})(?![\w.(\[!])"
    r"|(?P<word>[\w.\\]++|\[(?:[^\[\]']|'.|\[(?:[^\]']|'.)*+\])*+\])|'(?:[^']|'')++'"
)
_CORNER = re.compile(r"(?:(\$?)([A-Z]+))?(?:(\$?)([0-9]+))?")


class Refused(Exception):
    """A change that would spoil something in the workbook."""


@functools.cache
def column_index(letters: str) -> int:
    return functools.reduce(lambda number, letter: number * 26 + ord(letter) - 64, letters, 0) - 1


@functools.cache
def column_letters(index: int) -> str:
    return "" if index < 0 else column_letters(index // 26 - 1) + chr(65 + index % 26)


@dataclass(frozen=True)
class Span:
    """Rows or columns, counted from 0. A fixed end has a dollar sign."""

    first: int
    last: int
    is_first_fixed: bool = False
    is_last_fixed: bool = False

    def shifted(self, by: int) -> "Span":
        first = self.first if self.is_first_fixed else self.first + by
        last = self.last if self.is_last_fixed else self.last + by
        return Span(first, last, self.is_first_fixed, self.is_last_fixed)


@dataclass(frozen=True)
class Area:
    """A cell or a range. Whole columns have no rows, and whole rows have no columns."""

    rows: Span | None
    columns: Span | None
    is_range: bool

    @classmethod
    def parse(cls, text: str) -> "Area":
        corners = [found.groups() for found in map(_CORNER.fullmatch, text.split(":")) if found]
        left_sign, left, top_sign, top = corners[0]
        right_sign, right, bottom_sign, bottom = corners[-1]
        rows = Span(int(top) - 1, int(bottom) - 1, bool(top_sign), bool(bottom_sign)) if top else None
        columns = Span(column_index(left), column_index(right), bool(left_sign), bool(right_sign)) if left else None
        return cls(rows, columns, len(corners) > 1)

    def __str__(self) -> str:
        start = end = ""
        if columns := self.columns:
            start += "$" * columns.is_first_fixed + column_letters(columns.first)
            end += "$" * columns.is_last_fixed + column_letters(columns.last)
        if rows := self.rows:
            start += "$" * rows.is_first_fixed + str(rows.first + 1)
            end += "$" * rows.is_last_fixed + str(rows.last + 1)
        return f"{start}:{end}" if self.is_range else start


def _sheet_of(token: re.Match[str], home: str) -> str:
    sheet = token["sheet"] or home
    return (sheet[1:-1].replace("''", "'") if token[0].startswith("'") else sheet).lower()


def areas_in(formula: str, home: str) -> Iterator[tuple[str, Area]]:
    """Each reference, with its sheet's name in lower case. `home` is the formula's own sheet."""
    for token in _TOKEN.finditer(html.unescape(formula)):
        if token["area"]:
            yield _sheet_of(token, home), Area.parse(token["area"])


def words_in(formula: str) -> set[str]:
    """The names of functions and ranges in upper case, and the parts in square brackets."""
    return {token["word"].upper() for token in _TOKEN.finditer(html.unescape(formula)) if token["word"]}


def _rewritten(formula: str, home: str, change: Callable[[str, Area], Area]) -> str:
    """Formulas come and go as XML text."""

    def reference(token: re.Match[str]) -> str:
        if not token["area"]:
            return token[0]
        return token[0].removesuffix(token["area"]) + str(change(_sheet_of(token, home), Area.parse(token["area"])))

    old = html.unescape(formula)
    new = _TOKEN.sub(reference, old)
    return formula if new == old else html.escape(new, quote=False)


def copied(formula: str, down: int, right: int) -> str:
    """The formula as it reads when it is copied to another cell."""

    def shifted(_: str, area: Area) -> Area:
        return Area(area.rows and area.rows.shifted(down), area.columns and area.columns.shifted(right), area.is_range)

    return _rewritten(formula, "", shifted) if down or right else formula


class Move:
    """The rows of `body` on a sheet are replaced by `rows`: old rows, and None for new ones. Some columns may go."""

    def __init__(self, sheet: str, body: range, rows: list[int | None], removed_columns: list[int]) -> None:
        self.sheet = sheet.lower()
        self.body = body
        self.removed_columns = sorted(removed_columns)
        self.growth = len(rows) - len(body)
        self.is_needed = bool(removed_columns) or rows != list(body)
        self._places = {old: new for new, old in enumerate(rows, body.start) if old is not None}
        self._kept = sorted(self._places)
        self._is_reordered = self._kept != list(self._places)

    def row(self, old: int) -> int | None:
        if old in self.body:
            return self._places.get(old)
        return old if old < self.body.start or old == LAST_ROW else min(old + self.growth, LAST_ROW)

    def column(self, old: int) -> int | None:
        return None if old in self.removed_columns else old - bisect_left(self.removed_columns, old)

    def area(self, area: Area, *, grows: bool = True) -> Area | None:
        """None if all of its cells are removed. With `grows`, a range over all rows takes in the new ones."""
        rows = area.rows and self._rows(area.rows, grows=grows and area.is_range)
        columns = area.columns and self.columns(area.columns)
        if (area.rows and not rows) or (area.columns and not columns):
            return None
        return Area(rows, columns, area.is_range)

    def formula(self, formula: str, home: str, *, is_in_row: bool = False) -> str:
        """In one of the table's rows, a range with a relative end is about that row, and does not grow."""

        def moved(sheet: str, area: Area) -> Area:
            if ":" in sheet and not sheet.startswith("["):
                raise Refused(f"the formula ={html.unescape(formula)[:80]} spans several sheets")
            if sheet != self.sheet:
                return area
            is_fixed = area.rows is not None and area.rows.is_first_fixed and area.rows.is_last_fixed
            new = self.area(area, grows=is_fixed or not is_in_row)
            if new is None:
                raise Refused(f"the formula ={html.unescape(formula)[:80]} needs {area}, which would be removed")
            return new

        is_near = home.lower() == self.sheet or self.sheet in html.unescape(formula).lower()
        if is_near and "INDIRECT(" in formula:
            raise Refused("a formula with INDIRECT may point at cells that would move")
        return _rewritten(formula, home, moved)

    def columns(self, span: Span) -> Span | None:
        first = span.first - bisect_left(self.removed_columns, span.first)
        last = span.last if span.last == LAST_COLUMN else span.last - bisect_right(self.removed_columns, span.last)
        return replace(span, first=first, last=last) if first <= last else None

    def _rows(self, span: Span, *, grows: bool) -> Span | None:
        body = self.body
        covers_all = span.first <= body.start and span.last >= body.stop - 1
        if covers_all and (grows or span.last >= body.stop):
            last = span.last if span.last == LAST_ROW else min(span.last + self.growth, LAST_ROW)
            is_after = not body and span.first == body.start
            first = span.first + self.growth if is_after and not grows else span.first
            return replace(span, first=first, last=max(first, last))
        inside = range(bisect_left(self._kept, span.first), bisect_right(self._kept, span.last))
        if self._is_reordered and inside and span.first < span.last:
            raise Refused(f"a range over rows {span.first + 1} to {span.last + 1} would not survive the new order")
        old = [end for end in (span.first, span.last) if end not in body]
        if inside:
            old += [self._kept[inside[0]], self._kept[inside[-1]]]
        if span.first < body.start <= span.last:
            old.append(body.start - 1)
        if span.first < body.stop <= span.last:
            old.append(body.stop)
        ends = [row for row in map(self.row, old) if row is not None]
        return replace(span, first=min(ends), last=max(ends)) if ends else None
