"""`find_passages`: ranked search across files, with SQLite's full-text engine."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.recording.records import as_tool
from openprogram.errors import ToolError
from openprogram.formats.documents import pages_of
from openprogram.tools.recording import current_workspace, glob_use, record_read, require_strings

PASSAGE_CHARACTERS = 1000
MAX_CHARACTERS = 256 << 20
MAX_QUESTION_WORDS = 1000

_OVERLAP = 200
_BREAKS = ("\n\n", "。", ". ", ".\n", "\n", " ")  # best first
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"  # Chinese, Japanese and Korean


@dataclass(frozen=True)
class Passage:
    """`text` is an exact part of `read_pages(path)[page - 1]`."""

    path: str
    page: int
    text: str


@as_tool
def find_passages(question: str, pattern: str = "**/*", *, limit: int = 8) -> list[Passage]:
    """Find the passages that best match a question's words, in any documents. Each has path, page (from 1), text."""
    arguments = {**require_strings(question=question, pattern=pattern), "limit": limit}
    if type(limit) is not int or limit < 1:
        raise ValueError(f"limit must be a whole number of at least 1, not {limit!r}")

    def work() -> list[Passage]:
        files = current_workspace().read_each("find_passages", pattern, pages_of, current().host.warn)
        return rank(question, files, limit)

    return list(record_read("find_passages", arguments, work, glob_use(pattern)))


def rank(question: str, files: Iterable[tuple[str, list[str]]], limit: int) -> list[Passage]:
    """The best passages of these files' pages by BM25, best first. Each shares a word with the question."""
    import sqlite3
    from contextlib import closing

    words = list(dict.fromkeys(_spaced(question).split()))
    if not 0 < len(words) <= MAX_QUESTION_WORDS:
        raise ToolError(f"The question must have from 1 to {MAX_QUESTION_WORDS:,} different words")
    query = " OR ".join(f'"{word}"' for word in re.findall(r"[^\s\"\0'’?,;:()/-]+", " ".join(words)) or ["-"])
    passages = list(_passages(files))
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize='porter unicode61')")
        rows = ((number, _spaced(passage.text)) for number, passage in enumerate(passages))
        index.executemany("INSERT INTO words(rowid, text) VALUES (?, ?)", rows)
        best = index.execute("SELECT rowid FROM words(?) ORDER BY rank, rowid LIMIT ?", (query, min(limit, 1 << 31)))
        return [passages[number] for (number,) in best]


def _passages(files: Iterable[tuple[str, list[str]]]) -> Iterator[Passage]:
    size = 0
    for name, pages in files:
        size += sum(map(len, pages))
        if size > MAX_CHARACTERS:
            raise ToolError(f"The files have over {MAX_CHARACTERS:,} characters of text. Narrow the pattern")
        for number, page in enumerate(pages, 1):
            yield from (Passage(name, number, text) for text in split(page))


def split(page: str) -> Iterator[str]:
    """Parts that end at a paragraph or a sentence where they can. Each repeats the last sentence or two before it."""
    start = 0
    while len(page) - start > PASSAGE_CHARACTERS:
        limit = start + PASSAGE_CHARACTERS
        ends = (at + len(mark) for mark in _BREAKS if (at := page.rfind(mark, limit - 2 * _OVERLAP, limit)) >= 0)
        end = next(ends, limit)
        yield page[start:end].strip()
        starts = (at + len(mark) for mark in _BREAKS if (at := page.find(mark, end - _OVERLAP, end)) >= 0)
        start = next(starts, end - _OVERLAP)
    yield page[start:].strip()


def _spaced(text: str) -> str:
    """Text for an engine that splits at spaces. Chinese has none, so each character and each pair is made a word."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", text.encode(errors="replace").decode())
    return re.sub(f"[{_UNSPACED}](?:\\s?[{_UNSPACED}])*", _characters_and_pairs, text)


def _characters_and_pairs(found: re.Match[str]) -> str:
    run = "".join(found[0].split())
    return " ".join(["", *run, *map(str.__add__, run, run[1:]), ""])
