"""`find_passages`: ranked search across files, with SQLite's full-text engine."""

import base64
import gzip
import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.recording.records import as_tool
from openprogram.core.disk import is_settled
from openprogram.core.full_text import best_matches, spaced
from openprogram.core.notices import Notice
from openprogram.core.protocol import Host
from openprogram.errors import ToolError
from openprogram.formats.documents import pages_of
from openprogram.tools.recording import current_workspace, glob_use, record_read, require_strings

if TYPE_CHECKING:
    import sqlite3

PASSAGE_CHARACTERS = 1000
MAX_CHARACTERS = 256 << 20
MAX_QUESTION_WORDS = 1000

_INDEXES_AT_HAND = 4
_OVERLAP = 200
_BREAKS = ("\n\n", "。", ". ", ".\n", "\n", " ")  # best first


@dataclass(frozen=True)
class Passage:
    """`text` is an exact part of `read_pages(path)[page - 1]`."""

    path: str
    page: int
    text: str


class _Index(NamedTuple):
    state: list[object] | None
    passages: list[Passage]
    notices: list[Notice]
    database: "sqlite3.Connection"


_at_hand: WeakKeyDictionary[Host, dict[str, _Index]] = WeakKeyDictionary()
_locks = [threading.Lock() for _ in range(64)]


@as_tool
def find_passages(question: str, pattern: str = "**/*", *, limit: int = 8) -> list[Passage]:
    """Find the passages that best match a question's words, in any documents. Each has path, page (from 1), text."""
    arguments = {**require_strings(question=question, pattern=pattern), "limit": limit}
    if type(limit) is not int or limit < 1:
        raise ValueError(f"limit must be a whole number of at least 1, not {limit!r}")

    def work() -> list[Passage]:
        query = _query_for(question)
        with _locks[hash((current().host, pattern)) % len(_locks)]:
            index = _index_for(pattern)
            found = best_matches(index.database, query, weights=[1], limit=limit)
        for notice in index.notices:
            current().host.warn(notice)
        return [index.passages[number] for number in found]

    return list(record_read("find_passages", arguments, work, glob_use(pattern)))


def _query_for(question: str) -> str:
    """A passage must share a word with the question."""
    words = list(dict.fromkeys(spaced(question).split()))
    if not 0 < len(words) <= MAX_QUESTION_WORDS:
        raise ToolError(f"The question must have from 1 to {MAX_QUESTION_WORDS:,} different words")
    terms = re.findall(r"[^\s\"\0'’?,;:()/-]+", " ".join(words)) or ["-"]
    return " OR ".join(f'"{term}"' for term in terms)


def _index_for(pattern: str) -> _Index:
    """The run's last few are kept at hand, for as long as their files stay as they were."""
    import sqlite3

    workspace = current_workspace()
    at_hand = _at_hand.setdefault(current().host, {})
    state = _state_of(pattern)
    index = at_hand.pop(pattern, None)
    if index is None or state is None or index.state != state:
        notices: list[Notice] = []
        passages = list(_passages(workspace.read_each("find_passages", pattern, pages_of, notices.append)))
        lines = "".join(f"{json.dumps(passage.text)}\n" for passage in passages)
        stored = workspace.parse("passage_index:build", pattern, gzip.compress(lines.encode(), 1, mtime=0))
        database = sqlite3.connect(":memory:", check_same_thread=False)
        database.deserialize(base64.b64decode(stored))
        index = _Index(state, passages, notices, database)
    at_hand[pattern] = index
    for old in list(at_hand)[:-_INDEXES_AT_HAND]:
        at_hand.pop(old, None)
    return index


def _state_of(pattern: str) -> list[object] | None:
    """None if a file is so new that another change might not show in its times."""
    workspace = current_workspace()
    now = time.time_ns()
    state: list[object] = []
    for name in workspace.list(pattern, state.append):
        try:
            status = os.stat(workspace.path_of(name))
        except OSError:
            return None
        if not is_settled(status.st_ctime_ns, now):
            return None
        state.append((name, status.st_ino, status.st_size, status.st_ctime_ns))
    return state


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
