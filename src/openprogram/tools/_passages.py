"""`find_passages`: ranked search across files, with SQLite's full-text engine."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.recording.records import as_tool
from openprogram.core.full_text import best_matches, spaced
from openprogram.errors import ToolError
from openprogram.formats.documents import pages_of
from openprogram.tools.recording import current_workspace, glob_use, record_read, require_strings

PASSAGE_CHARACTERS = 1000
MAX_CHARACTERS = 256 << 20
MAX_QUESTION_WORDS = 1000

_OVERLAP = 200
_BREAKS = ("\n\n", "。", ". ", ".\n", "\n", " ")  # best first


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
    words = list(dict.fromkeys(spaced(question).split()))
    if not 0 < len(words) <= MAX_QUESTION_WORDS:
        raise ToolError(f"The question must have from 1 to {MAX_QUESTION_WORDS:,} different words")
    terms = re.findall(r"[^\s\"\0'’?,;:()/-]+", " ".join(words)) or ["-"]
    query = " OR ".join(f'"{term}"' for term in terms)
    passages = list(_passages(files))
    rows = ([passage.text] for passage in passages)
    return [passages[number] for number in best_matches(query, rows, weights=[1], limit=limit)]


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
        end = _after_break(page.rfind, limit - 2 * _OVERLAP, limit) or limit
        yield page[start:end].strip()
        start = _after_break(page.find, end - _OVERLAP, end) or end - _OVERLAP
    yield page[start:].strip()


def _after_break(find: Callable[[str, int, int], int], start: int, end: int) -> int | None:
    """The position after the best kind of break that `find` finds in this range."""
    for mark in _BREAKS:
        at = find(mark, start, end)
        if at >= 0:
            return at + len(mark)
    return None
