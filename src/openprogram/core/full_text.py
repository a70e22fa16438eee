"""Rank texts by their words, with SQLite's full-text search."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import closing

UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"  # Chinese, Japanese and Korean


def best_matches(query: str, rows: Iterable[Sequence[str]], weights: Sequence[float], limit: int) -> list[int]:
    """The indexes of the rows that match an FTS5 query, best first by BM25. Each column has its weight."""
    import sqlite3

    columns = ", ".join(f"column{number}" for number in range(len(weights)))
    slots = ", ".join("?" for _ in weights)
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute(f"CREATE VIRTUAL TABLE words USING fts5({columns}, content='', tokenize='porter unicode61')")
        index.executemany(
            f"INSERT INTO words(rowid, {columns}) VALUES (?, {slots})",
            ((number, *map(spaced, row)) for number, row in enumerate(rows)),
        )
        best = index.execute(
            f"SELECT rowid FROM words(?) ORDER BY bm25(words, {slots}), rowid LIMIT ?",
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
