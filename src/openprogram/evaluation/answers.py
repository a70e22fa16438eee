"""Whether a result gives the values of a question's answer, and no others."""

from collections.abc import Sequence
from typing import Any

from openprogram.agentic_programming.extracting.source import has_value

_MOST_OTHER_WORDS = 6  # such as a unit, or the country after a town


def gives(result: Any, answer: Sequence[str]) -> bool:
    """A result of several rows needs one for each value. A row may have further cells, such as a winner's score."""
    rows = list(dict.fromkeys(map(_cells, result if isinstance(result, list) else [result])))
    found = [[row for row in rows if any(_means(cell, value, len(answer)) for cell in row)] for value in answer]
    return all(found) and len(rows) <= len(answer) and sum(map(len, rows)) <= 3 * len(answer)


def _cells(row: Any) -> tuple[str, ...]:
    cells = row.values() if isinstance(row, dict) else [row]
    return tuple(str(cell) for cell in cells if cell is not None)


def _means(cell: str, value: str, count: int) -> bool:
    """Either may spell a number or a date in its own way. The cell may hold all `count` values."""
    is_short = len(cell.split()) <= count * (len(value.split()) + _MOST_OTHER_WORDS)
    if is_short and has_value(cell, value):
        return True
    if not cell.replace("-", "").replace(".", "").isdigit():
        return False
    return len(value.split()) <= 3 and has_value(value, cell)
