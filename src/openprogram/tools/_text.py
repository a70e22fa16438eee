"""What the file tools do with a file's text: page, search, edit, and keep its line ends."""

import bisect
import difflib
import itertools
import json
import re
import time
from collections import Counter, defaultdict, deque
from typing import TYPE_CHECKING

from openprogram.core.sequences import common_prefix_length
from openprogram.errors import ToolError
from openprogram.formats.documents import has_encoded_source, is_document
from openprogram.formats.encodings import decode_exactly, plain_line_ends
from openprogram.formats.scans import is_picture

if TYPE_CHECKING:
    import regex

PAGE = 25_000
SHORT_LINE = 500
SEARCH_SECONDS = 5.0

_SECONDS_A_CHARACTER = 2e-6
_BRACES = re.compile(r"\\N\{[^}]*\}|\\.|\{(?![\d,]*\})", re.DOTALL)
_QUICK_SECONDS = 0.5

_LINE_END = re.compile(r"\r\n?|\n")
_LINE_NUMBER = re.compile(r":\d+: ")
_READ_ON = re.compile(r"To read on from line (\d+), use offset=(\d+)\]\Z")
_SEES_PAST_A_LINE = re.compile(r"\\[AZzDW]|\[\^|\(\?[^:P]|[*+?}]\+")


def page(text: str, offset: int, line: int) -> str:
    """As much as a model may see at once, in whole lines where it can be, and how to read on."""
    lines = text.removesuffix("\n").count("\n") + 1
    if not (0 <= offset <= len(text) and 1 <= line <= lines):
        raise ToolError(f"offset must be from 0 to {len(text)}, and line from 1 to {lines}")
    from_line = text.split("\n", line - 1)[-1]
    start = offset or len(text) - len(from_line)
    if len(text) - start <= PAGE:
        return text[start:]
    line_end = text.rfind("\n", start + PAGE // 2, start + PAGE)
    end = line_end + 1 if line_end >= 0 else start + PAGE
    reached = text.count("\n", 0, end) + 1
    return f"{text[start:end]}\n[The file has {lines} lines. To read on from line {reached}, use offset={end}]"


def next_page(part: str) -> tuple[int, int] | None:
    """The offset and the line at which a `page` ends, or None if it reaches the end of its file."""
    found = _READ_ON.search(part[-200:])
    return (int(found[2]), int(found[1])) if found else None


def file_of_match(line: str) -> str:
    return _LINE_NUMBER.split(line, 1)[0]


def numbered_pages(pages: list[str], first: int) -> str:
    """As many whole pages from `first` on as a model may see at once, and how to read on."""
    if not 1 <= first <= len(pages):
        raise ToolError(f"page must be from 1 to {len(pages)}")
    shown = ""
    for number, text in enumerate(pages[first - 1 :], first):
        if shown and len(shown) + len(text) > PAGE:
            return f"{shown}[To read on, use page={number}]"
        rest = "\n[This page goes on. read_file gives the whole text]" if len(text) > PAGE else ""
        shown += f"[Page {number} of {len(pages)}]\n{text[:PAGE]}{rest}\n"
    return shown


def shortened(found: list[str]) -> list[str]:
    """As many of a search's lines as a model may see at once. Each file's first comes before any file's second."""
    seen: Counter[str] = Counter()
    turns = []
    for index, line in enumerate(found):
        name = file_of_match(line)
        seen[name] += 1
        turns.append((seen[name], index))
    order = [index for _, index in sorted(turns)]
    sizes = (len(json.dumps(found[index], ensure_ascii=False)) for index in order)
    count = bisect.bisect(list(itertools.accumulate(sizes)), PAGE)
    if count == len(found):
        return found
    note = f"[{count:,} of {len(found):,} matching lines in {len(seen):,} files. Narrow the search to see the others]"
    return [*(found[index] for index in sorted(order[:count])), note]


def _as_re_reads_it(found: re.Match[str]) -> str:
    """`regex` would take a literal brace, as in a{e}, for a fuzzy match."""
    return "\\{" if found[0] == "{" else found[0]


class LineFinder:
    """One search. It has a few seconds, and more for each text, so a pattern that backtracks cannot hold up the run."""

    def __init__(self, pattern: str) -> None:
        import regex  # unlike `re`, it can be given a time limit

        try:
            re.compile(pattern)  # `regex` accepts more, and means something else by some of it
            self._search = regex.compile(_BRACES.sub(_as_re_reads_it, pattern), regex.MULTILINE).search
        except (re.error, regex.error, OverflowError, RecursionError) as error:
            raise ToolError(
                f"{pattern!r} is not a regular expression ({error}). Put \\ before a literal symbol"
            ) from None
        self._pattern = pattern
        self._can_test_whole_text = not _SEES_PAST_A_LINE.search(pattern)
        self._seconds_left = SEARCH_SECONDS

    def find(self, name: str, text: str) -> list[tuple[int, str, int]]:
        """Each matching line's number, its text, and where its first match starts."""
        seconds = min(self._seconds_left, SEARCH_SECONDS) + len(text) * _SECONDS_A_CHARACTER
        deadline = time.monotonic() + seconds

        def search(part: str) -> "regex.Match[str] | None":
            return self._search(part, timeout=max(deadline - time.monotonic(), 1e-6))

        try:
            if not text or (self._can_test_whole_text and not self._may_match(text)):
                return []
            lines = enumerate(text.removesuffix("\n").split("\n"), 1)
            return [(number, line, found.start()) for number, line in lines if (found := search(line))]
        except TimeoutError:
            raise ToolError(
                f"The search for {self._pattern!r} was taking too long in {name}. Avoid a repeat inside a repeat, "
                "such as (a+)+, and a .* at the start"
            ) from None
        finally:
            self._seconds_left = deadline - time.monotonic()

    def _may_match(self, text: str) -> bool:
        try:
            return self._search(text, timeout=_QUICK_SECONDS + len(text) * 1e-8) is not None
        except TimeoutError:  # a pattern can be slow across lines, and quick within each
            self._can_test_whole_text = False
            return True


def around(line: str, position: int) -> str:
    """A long line, cut to the part around a position."""
    if len(line) <= SHORT_LINE:
        return line
    start = max(0, position - SHORT_LINE // 2)
    return f"{line[start : start + SHORT_LINE]} [cut from character {start + 1:,} of {len(line):,}]"


def refuse_document(name: str, data: bytes) -> None:
    if is_document(name, data) or is_picture(data):
        raise ToolError(
            f"{name} is a binary document, which text would destroy. Write to another name, such as {name}.md"
        )


def refuse_encoded_source(name: str, data: bytes) -> None:
    if has_encoded_source(name, data):
        raise ToolError(
            f"read_file gave the decoded text of {name}, and writing text back would destroy the rest. Write to "
            f'another name, such as {name}.md, or read its source with read_file(path, encoding="utf-8")'
        )


def with_line_ends(text: str, old: str, newline: str | None) -> str:
    """The text with `newline`, or else with the line ends of `old`. A line that `old` has keeps its own end."""
    if newline:
        return plain_line_ends(text).replace("\n", newline)
    if newline == "" or "\r" not in old:
        return text
    ends = _LINE_END.findall(old)
    usual = Counter(ends).most_common(1)[0][0]
    old_ends: defaultdict[str, deque[str]] = defaultdict(deque)
    for line, end in zip(_LINE_END.split(old), ends, strict=False):
        old_ends[line].append(end)
    *lines, last = _LINE_END.split(text)
    ended = []
    for line in lines:
        own_ends = old_ends.get(line)
        ended.append(line + (own_ends.popleft() if own_ends else usual))
    return "".join(ended) + last


def edit(name: str, data: bytes, old: str, new: str) -> bytes:
    """The bytes with the one occurrence of `old` replaced. Lines that the edit leaves alone keep their ends."""
    refuse_document(name, data)
    exact, encoding = decode_exactly(name, data)
    text = plain_line_ends(exact)
    old = plain_line_ends(old)
    new = plain_line_ends(new)
    if old not in text:
        refuse_encoded_source(name, data)
    start = _find_once(name, text, old)
    head = common_prefix_length(old, new)
    tail = common_prefix_length(old[head:][::-1], new[head:][::-1])
    ends = _LINE_END.findall(exact)
    first = start + head
    last = start + len(old) - tail
    before = text.count("\n", 0, first)
    through = text.count("\n", 0, last)
    # New lines take the ends of the lines that they replace, and any more take that of their neighbour.
    supply = iter(ends[before:through])
    usual = ends[min(through, len(ends) - 1)] if ends else "\n"
    middle = re.sub("\n", lambda _: next(supply, usual), new[head : len(new) - tail])
    # `first` and `last` count each line end as one character.
    exact_first = first + ends[:before].count("\r\n")
    exact_last = last + ends[:through].count("\r\n")
    return encoding.encode(name, exact[:exact_first] + middle + exact[exact_last:])


def _find_once(name: str, text: str, old: str) -> int:
    if not old:
        raise ToolError(f"`old` is empty. Give the text to replace in {name}, or use write_file")
    start = text.find(old)
    if start < 0:
        raise ToolError(
            f"`old` does not occur in {name}. It must match exactly, spaces too.{_hint_at_near_match(text, old)}"
        )
    if (again := text.find(old, start + 1)) >= 0:
        first, second = (text.count("\n", 0, place) + 1 for place in (start, again))
        raise ToolError(
            f"`old` occurs {max(text.count(old), 2)} times in {name}, first on lines {first} and {second}. "
            "Include more of the surrounding text, so that it matches exactly once"
        )
    return start


def _hint_at_near_match(text: str, old: str) -> str:
    if old in "\n".join(line.rstrip() for line in text.split("\n")):
        return " The file has spaces at the end of those lines"
    lines = [line[:200] for line in text.split("\n", 5000)[:5000]]
    wanted = next((line for line in old.split("\n") if line not in text), old.strip().partition("\n")[0])
    close = difflib.get_close_matches(wanted[:200], lines, n=1)
    return f" Line {lines.index(close[0]) + 1} is close: {close[0]!r}" if close else ""
