"""A file's cells as they lie, and what each row looks like."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from typing import Any

from openprogram.tables import numbers
from openprogram.tables.cells import kind_of, text_cell

SAMPLE = 30

YEAR = re.compile(r"(?:19|20)[0-9]{2}")
_MARKED = re.compile(r"[*†‡§#©`]|\W+$|[^:]{1,30}(?::\s|:$|：)")
_SENTENCE = re.compile(r"(?:\S+\s+){2,}\S+\.$|(?:\S+\s+){9}")
_COMMENT = re.compile(r"#+ (?!of )")
_BRACKETED = re.compile(r"[(\[]\D{1,15}[)\]]|-")


def _usual_kind(cells: Sequence[Any]) -> str:
    """Text loses a tie."""
    counts = Counter(filter(None, map(kind_of, cells)))
    return max(counts, key=lambda kind: (counts[kind], kind != "text"), default="")


class Grid:
    """Rows of cells, in which "" is an empty cell. Rows may differ in length. Methods take a row's index.

    `left` is where one of several tables side by side starts in the file's rows.
    """

    def __init__(self, rows: list[list[Any]], left: int | None = None) -> None:
        self.rows = rows
        self.left = left
        self.filled = [len(row) - row.count("") for row in rows]

    def cells(self, at: int) -> list[str]:
        return [" ".join(text_cell(cell).replace("\ufeff", "").split()) for cell in self.rows[at]]

    def first(self, at: int) -> str:
        return next(filter(None, self.cells(at)), "")

    def text(self, at: int) -> str:
        return ", ".join(filter(None, self.cells(at)))

    def blocks(self, start: int = 0) -> Iterator[range]:
        """The runs of rows between empty ones."""
        ends = [*self.filled, 0]
        while start < len(self.rows):
            end = ends.index(0, start)
            if end > start:
                yield range(start, end)
            start = end + 1

    def width(self, rows: Sequence[int]) -> int:
        return max((self.filled[at] for at in rows[:SAMPLE]), default=0)

    def kinds(self, rows: Sequence[int]) -> list[str]:
        """What most cells of each column look like, in the first of these rows."""
        sample = [at for at in rows[:SAMPLE] if self.filled[at] > 1] or rows[:SAMPLE]
        columns = zip_longest(*(self.rows[at] for at in sample))
        return [_usual_kind(cells) for cells in columns]

    def fits(self, at: int, kinds: list[str]) -> list[bool]:
        """For each of the row's values in a column that is not text, whether it is of that column's kind."""
        pairs = ((kind_of(cell), kind) for cell, kind in zip(self.rows[at], kinds, strict=False))
        return [own == kind for own, kind in pairs if own and kind not in ("", "text")]

    def misfits(self, at: int, kinds: list[str]) -> bool:
        return not all(self.fits(at, kinds))

    def heads_values(self, at: int, end: int) -> bool:
        """Whether the row has words where the rows from there to `end` have numbers or dates."""
        return self.misfits(at, self.kinds(range(at + 1, end)))

    def could_be_header(self, at: int) -> bool:
        """Whether the row holds only words, or words and a series of years or dates."""
        values = [cell for cell in self.cells(at) if kind_of(cell) not in ("", "text")]
        is_series = all(YEAR.fullmatch(value) or kind_of(value) == "date" for value in values)
        return not values or (is_series and len(set(values)) == len(values) > 1)

    def is_marked(self, at: int) -> bool:
        """Whether the row starts as a footnote does, or with a label such as "Source:"."""
        return bool(_MARKED.match(self.first(at)))

    def is_prose(self, at: int) -> bool:
        return self.is_marked(at) or bool(_SENTENCE.match(self.first(at)))

    def stands_out(self, at: int, rows: Sequence[int]) -> bool:
        """Whether the row's first value is unlike those of `rows` in its column: a note, and not one more name."""
        place, text = next((place, cell) for place, cell in enumerate(self.cells(at)) if cell)
        others = [cell for row in rows[:SAMPLE] if row != at for cell in self.cells(row)[place : place + 1] if cell]
        if not others or _usual_kind(others) != (kind_of(text) or "text"):
            return True
        if self.is_prose(at) and not any(_MARKED.match(cell) or _SENTENCE.match(cell) for cell in others):
            return True
        return not text.istitle() and len(text.split()) > max(len(cell.split()) for cell in others) + 1

    def shapes(self, at: int) -> list[tuple[bool, ...]]:
        """How each cell is written, whatever it says: with a capital, in capitals, with a digit, as an address."""
        return [
            (cell[:1].isupper(), cell.isupper(), any(map(str.isdigit, cell)), "@" in cell or "://" in cell)
            for cell in self.cells(at)
        ]

    def is_aside(self, at: int, width: int) -> bool:
        """Whether the row is a lone cell, a comment, or a label with its value, near a table of this width."""
        first = self.first(at)
        text = self.text(at)
        if self.filled[at] == 2 and first.endswith((":", "：")) and not text.endswith((":", "：")):
            return True
        return self.filled[at] == 1 or (self.filled[at] < width and bool(_COMMENT.match(first)))

    def is_units(self, at: int) -> bool:
        return all(numbers.UNIT.fullmatch(cell) or _BRACKETED.fullmatch(cell) for cell in self.cells(at) if cell)

    def side_by_side(self) -> "list[Grid]":
        """The parts between empty columns, if their lengths or repeated names show them to be separate tables."""
        top = [row for row in self.rows[:SAMPLE] if any(row)]
        used = [cells.count("") < len(cells) for cells in zip_longest(*top, fillvalue="")]
        spans = [list(span) for is_used, span in groupby(range(len(used)), used.__getitem__) if is_used]
        if not 1 < len(spans) <= SAMPLE or min(map(len, spans)) < 2:
            return [self]
        parts = [Grid([row[span[0] : span[-1] + 1] for row in self.rows], span[0]) for span in spans]
        if sum(sum(part.filled) for part in parts) < sum(self.filled):
            return [self]
        rows = [[at for at, count in enumerate(part.filled) if count > 1] for part in parts]
        if not all(len(found) > 1 and part.could_be_header(found[0]) for part, found in zip(parts, rows, strict=True)):
            return [self]
        names = [name for part, found in zip(parts, rows, strict=True) for name in part.cells(found[0])]
        have_other_lengths = len({found[-1] for found in rows}) > 1
        repeat_names = len(set(names)) < len(names)
        return parts if have_other_lengths or repeat_names else [self]
