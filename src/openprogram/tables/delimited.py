"""Split CSV and its relatives into rows of cells."""

import csv
import io
import re
from collections import Counter
from itertools import groupby, islice

from openprogram.errors import ToolError
from openprogram.tables.table import MAX_BYTES, check_size

_SEPARATORS = "\t;,|"  # the first wins a tie: a comma is often part of a value, and a tab hardly ever
_SAMPLE_CHARACTERS = 200_000
_GUARD = re.compile(r"''{0,9}[ \t]{0,9}[-=+@]")  # the apostrophe that keeps a spreadsheet from running a cell
_BLANK = re.compile(r'[,;|\t]"\s+"(?:[,;|\t\n]|$)')
_DECIMAL = re.compile(r"-?[0-9.]+,[0-9]+")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;]*\n', re.IGNORECASE)


def split(name: str, text: str, header_row: int | None) -> tuple[list[list[str]], str]:
    """The rows and their separator, which is "" for a single column."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    if hint := _EXCEL_HINT.match(text):
        separator = hint[1]
        text = text[hint.end() - 1 :]
    else:
        separator = _find_separator(text[:_SAMPLE_CHARACTERS], header_row)
    cells = text.count("\n")
    if separator:
        cells += text.count(separator)
    check_size(name, cells, 1)
    rows: list[list[str]] = []
    try:
        rows.extend(_reader(text, separator, strict=True))
    except csv.Error:
        rows = _despite_stray_quotes(name, text, separator, len(rows) + 1)
    if '"' in text and _BLANK.search(text):
        rows = [["" if cell.isspace() else cell for cell in row] for row in rows]
    if "'" in text and _GUARD.search(text):
        rows = [[cell[1:] if _GUARD.match(cell) else cell for cell in row] for row in rows]
    return rows, separator


def _reader(text: str, separator: str, *, strict: bool = False, quotes: bool = True) -> "csv.Reader":  # type: ignore[name-defined]
    return csv.reader(
        io.StringIO(text),
        delimiter=separator or "\x1f",
        skipinitialspace=True,
        strict=strict,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
    )


def _despite_stray_quotes(name: str, text: str, separator: str, row: int) -> list[list[str]]:
    """Files with tabs often do not quote at all. In others, a quote left open would swallow the rows after it."""
    if separator in ("\t", ""):
        return list(_reader(text, separator, quotes=False))
    rows = list(_reader(text.rstrip("\n") + "\n", separator))
    if any("\n" in cell for cells in rows[row - 1 :] for cell in cells):
        raise ToolError(f'{name}, row {row}: a quote (") is not closed. The file may be cut short')
    return rows


def _find_separator(sample: str, header_row: int | None) -> str:
    """The one that splits the most rows into the same number of cells."""
    best = ""
    best_score = (0.0, 0)
    first_row = header_row or 1
    for separator in _SEPARATORS:
        if separator not in sample:
            continue
        rows = list(islice(_reader(sample, separator), first_row - 1, first_row + 500))
        if header_row and (not rows or len(rows[0]) < 2):
            continue
        widths = [len(row) for row in rows if row and row != [""]]
        wide = [at for at, width in enumerate(widths) if width > 1]
        if not wide or (wide[0] > 0 and _is_part_of_values(rows, sample, separator)):
            continue
        width, count = Counter(widths[at] for at in wide).most_common(1)[0]
        cut_quotes = sum(cell.count('"') % 2 for row in rows for cell in row)
        agreement = count + (len(wide) - count) / 2 - min(cut_quotes, count) / 4
        score = (agreement, width - 1 if separator == "," else width)
        if score > best_score:
            best = separator
            best_score = score
    return best


def _is_part_of_values(rows: list[list[str]], sample: str, separator: str) -> bool:
    """Whether a separator that the first line lacks is only in some values of a single column."""
    blocks = ([len(row) > 1 for row in block] for is_filled, block in groupby(rows, any) if is_filled)
    split = [block for block in blocks if any(block)]
    if sum(map(sum, split)) < 2:
        return True
    if separator == "," and not split[0][0] and all(_DECIMAL.fullmatch(",".join(row)) for row in rows if len(row) > 1):
        return True
    is_punctuation = sample.count(separator) == sample.count(f"{separator} ")
    if is_punctuation and not all(all(block[1:]) for block in split):
        return True
    among = [is_split for block in split for is_split in block[block.index(True) :]]
    return 2 * sum(among) <= len(among)
