"""Find the rows that add up others. A label raises the question, and only the arithmetic answers it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import accumulate
from typing import Any

from openprogram.formats.workbook_cells import UNCOMPUTED
from openprogram.tables.cells import ERROR, kind_of

_ONLY_OF_TOTALS = (
    r"(?:grand|sub|sous)[- ]?total[es]?|total g[ée]n[ée]ral|subtotaal|(?:zwischen|gesamt|end)summe"
    r"|(?:teil|gesamt)ergebnis|小计|小計|подытог"
)
_WORDS = (
    rf"{_ONLY_OF_TOTALS}|total(?:s|e|es|i|t)?|totaal|sum(?:me|ma|a)?|somme|(?:ins)?gesamt(?:betrag)?|razem|celkem"
    r"|toplam|yhteensä|итого|итог|всего|合计|总计|合計|總計|総計|합계|소계"
)
_STEMS = "tota", "sum", "somme", "gesamt", "ergebnis", "razem", "celkem", "toplam", "yhteens", "тог", "всего", *"计計계"

TOTAL = re.compile(rf"\W*(?:{_WORDS})(?: \(.*\)| \d{{4}})?\W*", re.IGNORECASE)
"""A label that says nothing else."""

_IN_LABEL = re.compile(rf"(?<![^\W\u3000-\u9fff])(?:{_WORDS})(?!\w)", re.IGNORECASE)
_UNMISTAKABLE = re.compile(rf"\b(?:{_ONLY_OF_TOTALS})\b", re.IGNORECASE)
_MAX_LABEL = 80
_NO_COINCIDENCE = 3  # significant digits that agree, and one more for each further column and each third or fourth part
_MAX_GROUP_SEARCH = 1000


def is_label(cell: Any) -> bool:
    """Whether a cell has a word for a total, as "North subtotal" and "Total Energies" both do."""
    return type(cell) is str and len(cell) <= _MAX_LABEL and bool(_IN_LABEL.search(cell))


def labels_in(columns: Iterable[Sequence[Any]]) -> dict[int, str]:
    """The first such cell of each row that has one."""
    labels: dict[int, str] = {}
    for column in columns:
        try:
            text = "\n".join(column).lower()
        except TypeError:
            text = "\n".join(cell for cell in column if type(cell) is str).lower()
        if any(stem in text for stem in _STEMS):
            found = set(filter(is_label, set(column)))
            labels = {row: cell.strip() for row, cell in enumerate(column) if cell in found} | labels
    return labels


@dataclass
class Totals:
    """`unsettled` rows are probably totals, but the arithmetic does not prove it. `doubtful` ones are probably data."""

    proven: set[int] = field(default_factory=set)
    unsettled: list[int] = field(default_factory=list)
    doubtful: list[int] = field(default_factory=list)


def find(
    figures: Sequence[Sequence[Any]], texts: Sequence[Sequence[Any]], labels: dict[int, str], lines: Sequence[int]
) -> Totals:
    """`figures` are the columns of numbers, and `texts` the others. A row with no label at all has "" in `labels`.

    `lines` are the rows' places in the file, which show its gaps. A total may stand below its rows or above them.
    """
    found = _both_ways(figures, texts, labels, lines)
    verdicts = Counter(labels[row] for row in found.doubtful)
    verdicts.subtract(labels[row] for row in (*found.proven, *found.unsettled))
    names = {label for label, excess in verdicts.items() if excess > 0}  # so one that adds up does so by chance
    by_chance = {row for row in (*found.proven, *found.unsettled) if labels[row] in names} - {len(lines) - 1}
    if not by_chance:
        return found
    others = {row: label for row, label in labels.items() if label not in names or row == len(lines) - 1}
    return replace(_both_ways(figures, texts, others, lines), doubtful=found.doubtful)


def _both_ways(
    figures: Sequence[Sequence[Any]], texts: Sequence[Sequence[Any]], labels: dict[int, str], lines: Sequence[int]
) -> Totals:
    below = _Search(figures, texts, labels, lines).totals()
    if len(below.proven) == len(labels):
        return below
    last = len(lines) - 1
    turned = _Search(
        [column[::-1] for column in figures],
        [column[::-1] for column in texts],
        {last - row: label for row, label in labels.items() if label},
        [-line for line in reversed(lines)],
        known={last - row for row in below.proven},
    )
    above = turned.totals()
    proven = {last - row for row in above.proven}
    heads = [0] if last in above.unsettled and TOTAL.fullmatch(labels[0]) else []
    unsettled = [row for row in (*heads, *below.unsettled) if row not in proven]
    return Totals(proven, unsettled, [row for row in below.doubtful if row not in proven and row not in heads])


class _Column:
    """Sums over any run of rows. They are exact, and leave out the rows that are known to be totals."""

    def __init__(self, cells: Sequence[Any]) -> None:
        self.cells = cells
        self.places = max(map(_decimal_places, {cell for cell in cells if type(cell) is float}), default=0)
        self._sums = [0]
        self._counts = [0]

    def extend(self, stop: int, *, is_total: bool) -> None:
        """Take in the rows up to `stop`. `is_total` is about the last of them."""
        parts = [self.scaled(cell) if _is_figure(cell) else 0 for cell in self.cells[len(self._sums) - 1 : stop]]
        if is_total:
            parts[-1] = 0
        self._sums += accumulate(parts, initial=self._sums.pop())
        self._counts += accumulate(map(bool, parts), initial=self._counts.pop())

    def scaled(self, value: float) -> int:
        return round(value * 10**self.places) if abs(value) < 1e200 else 0

    def sum(self, rows: range) -> int:
        return self._sums[rows.stop] - self._sums[rows.start]

    def count(self, rows: range) -> int:
        """How many of the rows have a figure other than 0."""
        return self._counts[rows.stop] - self._counts[rows.start]

    def adds_up(self, rows: range) -> bool:
        """Each part may have been rounded. Two whole numbers alone are too few to tell that from chance."""
        total = self.scaled(self.cells[rows.stop])
        slack = min(self.count(rows) / 2, abs(total) / 500) if self.places or self.count(rows) > 2 else 0
        return bool(self.count(rows)) and abs(self.sum(rows) - total) <= slack

    def is_no_sum(self, rows: range) -> bool:
        """Whether the figure is as a total's row would have it anyway: a year, a row's number, or the mean."""
        total = self.cells[rows.stop]
        if total == rows.stop + 1 and self.cells[rows.stop - 1] == rows.stop:
            return True
        count = self.count(rows)
        return abs(self.sum(rows) - count * self.scaled(total)) <= count / 2 * bool(self.places) if count else not total

    def may_be_a_rate(self, rows: range) -> bool:
        """Whether the figure is near the sum, or among the rows' own as a price or a share would be."""
        parts = list(filter(_is_figure, self.cells[rows.start : rows.stop]))
        return not parts or self.is_near(rows) or min(parts) <= self.cells[rows.stop] <= max(parts)

    def is_near(self, rows: range) -> bool:
        return self.count(rows) > 1 and math.isclose(self.sum(rows), self.scaled(self.cells[rows.stop]), rel_tol=0.02)


class _Search:
    """Goes down the rows once. A total covers the rows since the last total of its level, or those of its group."""

    def __init__(
        self,
        figures: Sequence[Sequence[Any]],
        texts: Sequence[Sequence[Any]],
        labels: dict[int, str],
        lines: Sequence[int],
        known: Iterable[int] = (),
    ) -> None:
        self._columns = list(map(_Column, figures))
        self._texts = texts
        self._labels = labels
        self._lines = lines
        self._found = Totals(set(known))
        self._starts = [0]  # for each level, from the lowest

    def totals(self) -> Totals:
        after_label = 0
        for row in sorted(self._labels):
            for column in self._columns:
                column.extend(row, is_total=False)
            if row in self._found.proven:
                self._starts = [row + 1]
            else:
                self._decide(row, after_label)
            for column in self._columns:
                column.extend(row + 1, is_total=row in self._found.proven or row in self._found.unsettled[-1:])
            after_label = row + 1
        return self._found

    def _decide(self, row: int, after_label: int) -> None:
        label = self._labels[row]
        spans = [range(start, row) for start in (*self._starts, *self._group_starts(row, after_label))]
        level = next((level for level, rows in enumerate(spans) if self._is_proven(rows, label)), None)
        if level is not None and self._may_be_chance(spans[level], label):
            self._found.unsettled.append(row)
            return
        if level is not None or self._awaits_its_figures(row, label):
            self._found.proven.add(row)
            level = level if level and level < len(self._starts) else 0
            self._starts = [row + 1] * (level + 1) + (self._starts[level + 1 :] or self._starts[-1:])
            return
        figures = [column for column in self._columns if _is_figure(column.cells[row])]
        has_parts = any(column.count(spans[0]) > 1 for column in figures)
        is_near = any(_are_near(figures, rows) for rows in spans[: len(self._starts)])
        is_probable = _UNMISTAKABLE.search(label) or (is_near and (not label or TOTAL.fullmatch(label)))
        if (has_parts and is_probable) or self._closes_the_table(row, figures):
            self._found.unsettled.append(row)
            self._starts = [row + 1, *(self._starts[1:] or self._starts)]
        elif TOTAL.fullmatch(label) or any(self._sums(rows) for rows in spans if len(rows) > 1):
            self._found.doubtful.append(row)

    def _closes_the_table(self, row: int, figures: Sequence[_Column]) -> bool:
        """Whether it is the last row, has no text but its label, and has figures as large as a total's would be."""
        label = self._labels[row]
        if row < len(self._lines) - 1 or not label or self._has_own_text(row):
            return False
        rows = range(row)
        is_bare = TOTAL.fullmatch(label)
        verdicts = []
        for column in figures:
            cells = enumerate(column.cells[:row])
            parts = [abs(cell) for at, cell in cells if _is_figure(cell) and at not in self._labels]
            if len(parts) < 2 or column.is_no_sum(rows):
                continue
            if abs(column.cells[row]) < min(parts):
                return False
            is_like_sum = math.isclose(column.sum(rows), column.scaled(column.cells[row]), rel_tol=0.1)
            verdicts.append(abs(column.cells[row]) > max(parts) and (is_bare or is_like_sum))
        return any(verdicts)

    def _has_own_text(self, row: int) -> bool:
        """Whether it has a date or a name beside its label, as a row of data does, and not that of the row above."""
        cells = ((column[row], column[row - 1]) for column in self._texts)
        return any(kind_of(own) and own != above and not is_label(own) for own, above in cells)

    def _may_be_chance(self, rows: range, label: str) -> bool:
        """Whether a row such as a payment to Total Wine is a sum with few digits, and nothing else shows a total."""
        row = rows.stop
        if not label or _UNMISTAKABLE.search(label) or self._names_group(rows, label):
            return False
        is_last = row == len(self._lines) - 1
        if is_last and TOTAL.fullmatch(label):
            return False
        is_alone = len(self._labels) == 1 and not is_last and not TOTAL.fullmatch(label)
        return (is_alone or self._has_own_text(row)) and not _is_strong(self._sums(rows), rows)

    def _group_starts(self, row: int, earliest: int) -> list[int]:
        """Where the rows just above begin: after a gap or a heading, or with the name that they share."""
        above = range(row - 1, max(earliest, row - _MAX_GROUP_SEARCH), -1)
        breaks = (at for at in above if self._lines[at] > self._lines[at - 1] + 1 or not self._has_figures(at - 1))
        starts = [next(breaks, None)]
        for column in self._texts[:2]:
            name = column[row - 1] if row else ""
            if name == "" or column[row] == name or (type(name) is str and name in self._labels[row]):
                changes = (at for at in above if column[at] != column[at - 1] and column[at] != "")
                starts.append(next(changes, None))
        return [start for start in starts if start is not None]

    def _has_figures(self, row: int) -> bool:
        return any(_is_figure(column.cells[row]) for column in self._columns)

    def _sums(self, rows: range) -> list[_Column]:
        figures = (column for column in self._columns if _is_figure(column.cells[rows.stop]))
        return [column for column in figures if column.adds_up(rows)]

    def _is_proven(self, rows: range, label: str) -> bool:
        """A total's row may hold figures that are no sums. Then the sums must be too exact to be chance."""
        sums = self._sums(rows)
        if not sums:
            return False
        row = rows.stop
        figures = (column for column in self._columns if _is_figure(column.cells[row]) and column not in sums)
        others = [column for column in figures if not column.is_no_sum(rows)]
        parts = max(column.count(rows) for column in sums)
        if parts == 1:
            is_usual = len(self._labels) > 1 or row == len(self._lines) - 1
            is_expected = (
                (is_usual and TOTAL.fullmatch(label)) or _UNMISTAKABLE.search(label) or self._names_group(rows, label)
            )
            return bool(is_expected) and not others
        if label and not others:
            return True
        against = sum(not column.may_be_a_rate(rows) for column in others)
        is_strong = _is_strong(sums, rows) or _UNMISTAKABLE.search(label)
        return bool(is_strong) and against < len(sums) + bool(_UNMISTAKABLE.search(label))

    def _names_group(self, rows: range, label: str) -> bool:
        """As "North total" does below a row of the North, or below rows that have North as their heading."""
        headings = [at for at in (rows.start - 1, rows.start) if at >= 0 and not self._has_figures(at)]
        cells = (str(column[at]) for column in self._texts for at in (*headings, rows.stop - 1))
        names = [name for name in cells if name and name in label]
        return any(TOTAL.fullmatch(label.replace(name, "").strip()) for name in names)

    def _awaits_its_figures(self, row: int, label: str) -> bool:
        """Whether it is a total's row that has only formulas with no result, or the errors of the rows above."""
        texts = [column[row] for column in self._texts if kind_of(column[row])]
        if self._has_figures(row) or len(texts) > 1 or not TOTAL.fullmatch(label):
            return False
        errors = [column.cells for column in self._columns if ERROR.fullmatch(str(column.cells[row]))]
        return bool(errors) and all(cells[row] == UNCOMPUTED or cells.index(cells[row]) < row for cells in errors)


def _is_strong(sums: Sequence[_Column], rows: range) -> bool:
    """Whether these columns add up too exactly for chance."""
    digits = sum(len(str(abs(column.scaled(column.cells[rows.stop]))).strip("0")) for column in sums)
    parts = max(column.count(rows) for column in sums)
    return digits + len(sums) - 1 + min(parts - 2, 2) >= _NO_COINCIDENCE


def _are_near(columns: Sequence[_Column], rows: range) -> bool:
    """Whether some figure about adds up, and none speaks against a total."""
    sums = [column for column in columns if not column.is_no_sum(rows)]
    return any(column.is_near(rows) for column in sums) and all(column.may_be_a_rate(rows) for column in sums)


def _is_figure(cell: Any) -> bool:
    return type(cell) in (int, float)


def _decimal_places(value: float) -> int:
    exponent = Decimal(f"{value:.12g}").as_tuple().exponent
    return min(max(-int(exponent), 0), 9)
