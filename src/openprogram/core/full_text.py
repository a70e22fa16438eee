"""Rank texts by their words, with SQLite's full-text search."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import sqlite3

UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"  # Chinese, Japanese and Korean


def index_of(rows: Iterable[Sequence[str]], width: int) -> "sqlite3.Connection":
    """An index in memory of rows with so many columns."""
    import sqlite3

    columns = ", ".join(f"column{number}" for number in range(width))
    index = sqlite3.connect(":memory:")
    with index:
        index.execute(f"CREATE VIRTUAL TABLE words USING fts5({columns}, content='', tokenize='porter unicode61')")
        index.executemany(
            f"INSERT INTO words(rowid, {columns}) VALUES (?{', ?' * width})",
            ((number, *map(spaced, row)) for number, row in enumerate(rows)),
        )
    return index


def best_matches(index: "sqlite3.Connection", query: str, weights: Sequence[float], limit: int) -> list[int]:
    """The numbers of the rows that match an FTS5 query, best first by BM25. Each column has its weight."""
    best = index.execute(
        f"SELECT rowid FROM words(?) ORDER BY bm25(words{', ?' * len(weights)}), rowid LIMIT ?",
        (query, *weights, min(limit, 1 << 31)),
    )
    return [number for (number,) in best]


def spaced(text: str) -> str:
    """Text for an engine that splits at spaces. Chinese has none, so each character and each pair is made a word."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", text.encode(errors="replace").decode())
    return re.sub(f"[{UNSPACED}](?:\\s?[{UNSPACED}])*", _characters_and_pairs, text)


def _characters_and_pairs(found: re.Match[str]) -> str:
    characters = "".join(found[0].split())
    pairs = [characters[at : at + 2] for at in range(len(characters) - 1)]
    return f" {' '.join([*characters, *pairs])} "
