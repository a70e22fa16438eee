"""Text from users and models, made safe and short for people to read."""

import csv
import io
import json
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"(?![-+]?[\d.,]+(?:[eE][-+]?\d+)?\Z)(?:\s*[-+=@]|[\t\r])")


def printable(text: str) -> str:
    """Text that cannot steer a terminal: control characters are shown as escapes."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str, width: int) -> str:
    line = printable(" ".join(text[: width * 4].split()))
    return line if len(line) <= width and len(text) <= width * 4 else f"{line[: width - 3]}..."


def as_text(value: Any) -> str:
    """Text as it is, nothing for None, and other plain data as JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def item_label(item: Any, width: int = 80) -> str:
    """One line that names an item of a `for_each`. A long one keeps both its ends, since paths differ at the end."""
    line = printable(" ".join(as_text(item).split())) or json.dumps(item)
    tail = width * 2 // 3 if " " not in line else width // 4
    return line if len(line) <= width else f"{line[: width - tail - 3]}...{line[-tail:]}"


def count(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}" if noun else f"{number:,}"


def money(dollars: float | None) -> str:
    if not dollars:
        return "unknown" if dollars is None else "$0"
    return "<$0.0001" if dollars < 0.00005 else f"${dollars:,.{2 if dollars >= 1 else 4}f}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{max(0, seconds) * 1000:.0f} ms"
    if seconds < 60:
        return f"{round(seconds, 1)} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def columns_of(value: Any) -> list[str]:
    """The columns of a list of records, in which None is a failed item. Empty for any other value."""
    if not isinstance(value, list) or not set(map(type, value)) <= {dict, type(None)}:
        return []
    return list(dict.fromkeys(chain.from_iterable(filter(None, value))))


def as_csv(rows: Sequence[dict[str, Any] | None]) -> str:
    """Records as CSV. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    columns, text = columns_of(list(rows)), io.StringIO()
    lines: list[list[Any]] = [columns, *([(row or {}).get(name) for name in columns] for row in rows)]
    for cells in lines:
        csv.writer(text).writerow([f"'{cell}" if _FORMULA.match(cell) else cell for cell in map(as_text, cells)])
    return text.getvalue()
