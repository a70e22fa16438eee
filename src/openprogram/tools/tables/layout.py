"""Find the tables in a grid of cells, and tell their rows from titles and notes."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from openprogram.tools.tables import numbers
from openprogram.tools.tables.columns import as_text, kind_of

Row = list[Any]

_SAMPLE = 30
_NOTE = re.compile(r"[*†‡§#©`]|\W+$|[^:]{1,30}[:：](?:\s|$|[^\x00-\x7f])|(?:\S+\s+){3,}\S+\.$|(?:\S+\s+){9}")
_YEAR = re.compile(r"(?:19|20)[0-9]{2}")


@dataclass
class Region:
    """Where one table is: `header` and `rows` index the grid. `doubtful` rows were left out, but may be data."""

    header: int | None
    rows: list[int]
    above: list[int] = field(default_factory=list)
    below: list[int] = field(default_factory=list)
    doubtful: list[int] = field(default_factory=list)


class Grid:
    """Rows of cells, in which "" is an empty cell. Rows may differ in length."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.filled = [len(row) - row.count("") for row in rows]

    def text(self, at: int) -> str:
        return ", ".join(cell for cell in self.names(at) if cell)

    def names(self, at: int) -> list[str]:
        return [" ".join(as_text(cell).replace("\ufeff", "").split()) for cell in self.rows[at]]

    def is_only_notes(self) -> bool:
        """Whether this is a cover or a page of notes: a few lines, with no row of two cells."""
        lines = [at for at, count in enumerate(self.filled[:100]) if count]
        is_prose = len(lines) == 1 or any(_NOTE.match(self.text(at)) for at in lines[:2])
        return max(self.filled) == 1 and len(lines) <= 10 and is_prose

    def regions(self, header_row: int | None) -> list[Region]:
        blocks = list(self._blocks(header_row or 0))
        if header_row is not None:
            found = [Region(header_row - 1 if header_row else None, [at for block in blocks for at in block])]
        elif max(self.filled, default=0) == 1:
            found = [self._one_column(blocks)]
        else:
            found = self._tables(blocks)
        for region in found:
            self._trim(region)
        return found

    def _blocks(self, start: int) -> Iterator[range]:
        """The runs of rows between empty ones."""
        ends = [*self.filled, 0]
        while start < len(self.rows):
            end = ends.index(0, start)
            if end > start:
                yield range(start, end)
            start = end + 1

    def _one_column(self, blocks: list[range]) -> Region:
        rows = [at for block in blocks for at in block]
        titles = next((count for count, block in enumerate(blocks[:3]) if len(block) > 1), 0)
        if titles and " " not in self.text(rows[0]) and kind_of(self.text(rows[titles])) != "text":
            titles = 0  # a header, with an empty row below it
        doubtful = [at for at in rows[:titles] if " " not in self.text(at)]
        return Region(rows[titles], rows[titles + 1 :], rows[:titles], doubtful=doubtful)

    def _tables(self, blocks: list[range]) -> list[Region]:
        found: list[Region] = []
        loose: list[int] = []  # rows since the last table, which may be its notes or the next one's title
        kinds: list[str] = []
        for number, block in enumerate(blocks):
            start = next((at for at in block if self.filled[at] > 1), block.stop)
            loose += range(block.start, start)
            body = range(start, block.stop)
            if not body:
                continue
            last = found[-1] if found else None
            if last and len(last.rows) <= _SAMPLE:
                kinds = self.kinds(last.rows)
            if last and not loose and last.header is not None and self.rows[start] == self.rows[last.header]:
                last.rows += body[1:]  # the header again, on a new page
            elif last and self._is_summary(body, last, kinds):
                last.doubtful += body
                last.below += [*loose, *body]
                loose = []
            elif last and not self._starts_table(body, last, kinds, is_titled=bool(loose)):
                last.rows += [*loose, *body]
                loose = []
            elif not last and self._is_preamble(body, blocks[number + 1 : number + 4]):
                loose += body
            else:
                header = self._header_in(body)
                found.append(Region(header, list(range(header + 1, body.stop)), [*loose, *range(start, header)]))
                kinds, loose = self.kinds(found[-1].rows), []
        if found:
            found[-1].rows += loose  # `_trim` takes the notes among them off again
        return found

    def kinds(self, rows: list[int] | range) -> list[str]:
        """What most cells of each column look like, in the first rows."""
        columns = zip_longest(*(self.rows[at] for at in rows[:_SAMPLE] if self.filled[at] > 1 or rows[0] == at))
        counts = (Counter(filter(None, map(kind_of, column))) for column in columns)
        return [max(count, key=lambda kind: (count[kind], kind != "text"), default="") for count in counts]

    def compare(self, at: int, kinds: list[str]) -> tuple[int, int]:
        """How many of a row's cells fit the columns that are not text, and how many do not."""
        pairs = [
            (kind_of(cell), kind) for cell, kind in zip(self.rows[at], kinds, strict=False) if kind not in ("", "text")
        ]
        return sum(own == kind for own, kind in pairs), sum(own not in (kind, "") for own, kind in pairs)

    def could_be_header(self, at: int) -> bool:
        """Whether the row holds only words, or words and several years."""
        values = [name for name in self.names(at) if kind_of(name) not in ("", "text")]
        return len(values) != 1 and all(map(_YEAR.fullmatch, values)) and len(set(values)) == len(values)

    def _width(self, rows: list[int] | range) -> int:
        return max((self.filled[at] for at in rows[:_SAMPLE]), default=0)

    def _is_labelled(self, at: int) -> bool:
        """Whether the row is a label and its value, or a comment."""
        first = next(filter(None, self.names(at)), "")
        return (self.filled[at] <= 2 and first.endswith((":", "："))) or bool(re.match(r"#+ (?!of )\S.* ", first))

    def _is_preamble(self, body: range, later: list[range]) -> bool:
        """Whether these rows are details of the export, above the table."""
        if len(body) > _SAMPLE or not any(len(block) > 1 and self._width(block) > 1 for block in later):
            return False
        if all(self.filled[at] == 1 or self._is_labelled(at) for at in body):
            return True
        headed = [block for block in later if len(block) > 1 and self.could_be_header(self._header_in(block))]
        if self.could_be_header(body.start) and self.compare(body.start, self.kinds(body[1:]))[1] and len(body) > 3:
            return False
        if not self.could_be_header(body.start):
            return any(self.compare(at := self._header_in(b), self.kinds(range(at + 1, b.stop)))[1] for b in headed)
        return self._width(body) == 2 and any(self._width(block) > 2 for block in headed) and not self._is_uniform(body)

    def _is_uniform(self, body: range) -> bool:
        """Whether the rows under the first are alike, as a table's are."""
        return len(body) > 2 and len({tuple(map(kind_of, self.rows[at])) for at in body[1:]}) == 1

    def _header_in(self, body: range) -> int:
        """The first row, unless sparser rows stand above a full row of names."""
        width = self._width(body)
        for at in body[: min(_SAMPLE, len(body) - 1)]:
            if self.filled[at] == 1 or self._is_labelled(at):
                continue
            below = next(
                (row for row in range(at + 1, body.stop)[:_SAMPLE] if self.filled[row] > self.filled[at]), None
            )
            if self.filled[at] == width or below is None or not self.could_be_header(below) or self.is_units(below):
                return at
            is_over_values = self.compare(below, self.kinds(range(below + 1, body.stop)))[1]
            if not is_over_values and (2 * self.filled[at] > width or len(self.rows[at]) == len(self.rows[below])):
                return at
        return next((at for at in body[:_SAMPLE] if self.filled[at] == width), body.start)

    def is_units(self, at: int) -> bool:
        names = [name for name in self.names(at) if name]
        return all(numbers.UNIT.fullmatch(name) or re.fullmatch(r"[(\[]\D{1,15}[)\]]|-", name) for name in names)

    def _is_summary(self, body: range, table: Region, kinds: list[str]) -> bool:
        """Whether these few rows under a table are figures about it, and neither more rows nor a new table."""
        if (
            len(body) > 5
            or not table.rows
            or (len(body) > 1 and self.could_be_header(body.start) and self._is_uniform(body))
        ):
            return False
        if all(self.filled[at] == 1 or self._is_labelled(at) for at in body):
            return True
        if len(body) > 1 and self.could_be_header(body.start):
            return False
        narrowest = min(self.filled[at] for at in table.rows[:_SAMPLE])
        misfits = [self.compare(at, kinds)[1] or self.filled[at] > self._width(table.rows) for at in body]
        is_short = [self.filled[at] < narrowest for at in body]
        if len(body) == 1:
            return bool(misfits[0]) and (is_short[0] or not self.compare(body.start, kinds)[0])
        return (any(misfits) and any(is_short) and all(map(any, zip(misfits, is_short, strict=True)))) or (
            any(misfits) and not self.could_be_header(body.start) and self._width(body) > self._width(table.rows)
        )

    def _starts_table(self, body: range, table: Region, kinds: list[str], *, is_titled: bool) -> bool:
        if not table.rows or len(body) == 1:
            return False
        header = self._header_in(body)
        if not self.could_be_header(header):
            return False
        fits, misfits = self.compare(header, kinds)
        if fits:  # years: names of columns, or values?
            return not any(_YEAR.fullmatch(name) for name in self.names(table.rows[0])[1:])
        if misfits or self.compare(header, self.kinds(range(header + 1, body.stop)))[1]:
            return True
        assert table.header is not None
        return is_titled or len(self.rows[header]) != len(self.rows[table.header])

    def _trim(self, region: Region) -> None:
        """Move the notes at a table's end out of its rows."""
        rows, kinds = region.rows, self.kinds(region.rows)
        width = self._width(rows) if region.header is None else self.filled[region.header]
        end = len(rows)
        while end and len(rows) - end < 200 and self._may_be_note(rows[end - 1], kinds, width):
            end -= 1
        for at in range(end, len(rows)):
            row = rows[at]
            is_apart = at > 0 and row > rows[at - 1] + 1
            is_prose = bool(_NOTE.match(self.text(row))) or self._is_labelled(row)
            if width == 1:
                is_note = is_prose and (is_apart or kinds[:1] != ["text"]) and not _NOTE.match(self.text(rows[0]))
            else:
                is_note = (
                    is_apart
                    or self.compare(row, kinds)[1] > 0
                    or (is_prose and not _NOTE.match(self.names(rows[0])[0]))
                )
            if is_note:
                region.doubtful += [row] if not is_prose and " " not in self.text(row) else []
                region.below += rows[at:]
                del rows[at:]
                return

    def _may_be_note(self, at: int, kinds: list[str], width: int) -> bool:
        """A note is text in the first column. Its own commas may have split it."""
        first = next((column for column, kind in enumerate(kinds) if kind), 0)
        cells = self.rows[at][first:]
        if not cells or kind_of(cells[0]) != "text":
            return False
        if self.filled[at] == 1:
            return True
        is_narrow = self.filled[at] < width or (not self.compare(at, kinds)[0] and self.compare(at, kinds)[1] > 0)
        return is_narrow and bool(re.match(r"[*†‡§#©]|[^:]{1,30}:(?:\s|$)", cells[0]))
