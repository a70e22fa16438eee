"""Text from users and models, made safe and short for people to read."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"(?![-+]?[\d.,]+(?:[eE][-+]?\d+)?\Z)(?:\s*[-+=@]|[\t\r])")
_WORD_CHARACTERS = "".join(map(chr, range(ord("!"), ord("~") + 1)))
_REST_OF_A_WORD = re.compile("(?<=[!-~])[!-~]+")
_LONGEST_WORD = 120


def printable(text: str) -> str:
    """Text that cannot steer a terminal: control characters are shown as escapes."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str, width: int) -> str:
    line = printable(" ".join(text[: width * 4].split()))
    return line if len(line) <= width and len(text) <= width * 4 else f"{line[: width - 3]}..."


def start_of(text: str, width: int) -> str:
    """About its first `width` characters, with no word cut in two: part of a secret could not be masked."""
    word_end = _REST_OF_A_WORD.match(text, width, width + _LONGEST_WORD + 1)
    if len(text) <= width or not word_end:
        return text[:width]
    if len(word_end[0]) <= _LONGEST_WORD:
        return text[: word_end.end()]
    return text[:width].rstrip(_WORD_CHARACTERS)


def as_text(value: Any) -> str:
    """Text as it is, nothing for None, and other plain data as JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def item_name(item: Any, copy_number: int | None = None) -> str:
    """What an item of a `for_each` is known by. The second of two equal items is `NAME (2)`."""
    name = storable(as_text(item))
    return f"{name} ({copy_number})" if copy_number else name


def storable(text: str) -> str:
    """With escapes for what a database refuses, such as the odd bytes of a file's name."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")


def item_label(item: Any, width: int = 80) -> str:
    """One line that names an item of a `for_each`. A long one keeps both its ends, since paths differ at the end."""
    line = printable(" ".join(as_text(item).split())) or json.dumps(item)
    tail = width * 2 // 3 if " " not in line else width // 4
    return line if len(line) <= width else f"{line[: width - tail - 3]}...{line[-tail:]}"


def listed(names: Iterable[str], most: int = 20) -> str:
    """Each name once, with commas."""
    unique = list(dict.fromkeys(names))
    more = f", and {len(unique) - most:,} more" if len(unique) > most else ""
    return ", ".join(unique[:most]) + more


def count(number: int, noun: str = "") -> str:
    if not noun:
        return f"{number:,}"
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def money(dollars: float | None) -> str:
    if dollars is None:
        return "unknown"
    if not dollars:
        return "$0"
    if dollars < 0.00005:
        return "<$0.0001"
    return f"${dollars:,.2f}" if dollars >= 1 else f"${dollars:,.4f}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{max(0, seconds) * 1000:.0f} ms"
    if seconds < 60:
        return f"{round(seconds, 1)} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _csv_cell(value: Any) -> str:
    text = as_text(value)
    return f"'{text}" if _FORMULA.match(text) else text


def columns_of(value: Any) -> list[str]:
    """The columns of a list of records, in which None is a failed item. Empty for any other value."""
    if not isinstance(value, list) or not set(map(type, value)) <= {dict, type(None)}:
        return []
    return list(dict.fromkeys(chain.from_iterable(filter(None, value))))


def as_csv(rows: Sequence[dict[str, Any] | None]) -> str:
    """Records as CSV. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    columns = columns_of(list(rows))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_csv_cell, columns))
    for row in rows:
        cells = row or {}
        writer.writerow(_csv_cell(cells.get(name)) for name in columns)
    return text.getvalue()
