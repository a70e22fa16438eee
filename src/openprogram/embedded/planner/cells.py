"""What a table's cells are, and which of them a task speaks of."""

import re
from collections.abc import Sequence
from typing import Any

from openprogram.agentic_programming.extracting.spellings import months_named
from openprogram.agentic_programming.extracting.words import words_of
from openprogram.embedded.planner import mentions, sql
from openprogram.tables.table import Table

_WORD_WITHOUT_DAY = re.compile(r"(?<!\d[ .])(?<!\d\. )(?<!\d\w\w )\b[^\W\d]{3,}\b(?! \d\d?(?!\d))")
_MOST_NAMED = 6
_MOST_IN_A_COLUMN = 3
_MOST_SEARCHED = 20_000  # different values of one column
_LEAST_LETTERS = 4  # fewer are in a longer cell by chance


def is_prose(values: Sequence[Any]) -> bool:
    """Whether a column holds people's own words, and not names, titles, codes or categories."""
    texts = [value for value in values[:200] if isinstance(value, str)]
    words = [word for text in texts for word in text.split()]
    length = len(words) + sum(char >= "\u3040" for text in texts for char in text) / 2
    plain = sum(word[0].isalpha() and not word[0].isupper() for word in words)
    return length > 3.2 * len(texts) and 2 * len(set(texts)) > len(texts) and 2 * plain > len(words)


def cells_named(table: Table, task: str) -> list[tuple[str, str]]:
    """The cells that share most with the task, each with its column's name. Case and accents do not count."""
    words = set(words_of(mentions.masked(task)))
    in_names = {word for name in table.columns for word in words_of(name)}
    found: list[tuple[int, frozenset[str], str, str]] = []
    for name, values in table.columns.items():
        texts = [value for value in dict.fromkeys(values) if isinstance(value, str)] if _has_texts(values) else []
        for cell in texts[:_MOST_SEARCHED]:
            own = words_of(cell)
            shared = frozenset(own) & words
            size = len("".join(shared - in_names).encode())
            is_whole = len(shared) == len(set(own)) and len("".join(own).encode()) > 1
            if is_whole or (size >= _LEAST_LETTERS and not all(map(str.isdigit, shared - in_names))):
                found.append((size + is_whole, shared, name, cell))
    found.sort(key=lambda each: -each[0])
    best: list[tuple[frozenset[str], str, str]] = []
    for _, shared, name, cell in found:
        is_outdone = any(shared < other for other, _, _ in best)
        is_full = sum(column == name for _, column, _ in best) >= _MOST_IN_A_COLUMN
        if not (is_outdone or is_full) and len(best) < _MOST_NAMED:
            best.append((shared, name, cell))
    return [(name, cell) for _, name, cell in best]


def months_in(table: Table, task: str) -> list[tuple[str, int]]:
    """Each month that the task names with no day, with each column of dates that has it."""
    months: set[int] = set()
    for word in _WORD_WITHOUT_DAY.findall(mentions.masked(task)):
        is_whole_name = len(word) > 3 or (word.istitle() and 5 in months_named(word))  # only May has so short a one
        months |= set(months_named(word) if is_whole_name else ())
    found = []
    for name, values in table.columns.items() if months else ():
        if any(map(sql.is_date, values[:200])):
            there = {value[5:7] for value in values if isinstance(value, str)}
            found += [(name, month) for month in sorted(months) if f"{month:02}" in there]
    return found


def _has_texts(values: Sequence[Any]) -> bool:
    kinds = set(map(type, values))
    return str in kinds and not kinds & {list, dict} and not is_prose(values)
