"""What the file tools do with a file's bytes: page, search and edit."""

import difflib
import re
from collections.abc import Callable

from openprogram.errors import ToolError
from openprogram.formats.encodings import decode_exactly, plain_line_ends

PAGE = 25_000

_LINE_END = re.compile(r"\r\n?|\n")
_SEES_PAST_A_LINE = re.compile(r"\\[AZzDW]|\[\^|\(\?[^:P]|[*+?}]\+")


def page(text: str, offset: int, line: int) -> str:
    """As much as a model may see at once, in whole lines where it can be, and how to read on."""
    lines = text.count("\n") + (not text.endswith("\n"))
    if not (0 <= offset <= len(text) and 1 <= line <= lines):
        raise ToolError(f"offset must be from 0 to {len(text)}, and line from 1 to {lines}")
    start = offset or len(text) - len(text.split("\n", line - 1)[-1])
    if len(text) - start <= PAGE:
        return text[start:]
    end = text.rfind("\n", start + PAGE // 2, start + PAGE) + 1 or start + PAGE
    reached = text.count("\n", 0, end) + 1
    return f"{text[start:end]}\n[The file has {lines} lines. To read on from line {reached}, use offset={end}]"


def line_finder(regex: str) -> Callable[[str], list[tuple[int, str]]]:
    """A function that gives a text's matching lines, with their numbers."""
    try:
        search = re.compile(regex, re.MULTILINE).search
    except (re.error, OverflowError, RecursionError) as error:
        raise ToolError(f"{regex!r} is not a regular expression ({error}). Put \\ before a literal symbol") from None
    whole_text_tells = not _SEES_PAST_A_LINE.search(regex)

    def find(text: str) -> list[tuple[int, str]]:
        if not text or (whole_text_tells and not search(text)):
            return []
        return [(number, line) for number, line in enumerate(text.removesuffix("\n").split("\n"), 1) if search(line)]

    return find


def edit(name: str, data: bytes, old: str, new: str) -> bytes:
    """The bytes with the one occurrence of `old` replaced. Lines that the edit leaves alone keep their ends."""
    exact, encoding = decode_exactly(name, data)
    text, old, new = plain_line_ends(exact), plain_line_ends(old), plain_line_ends(new)
    start = _only_place(name, text, old)
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    ends = _LINE_END.findall(exact)
    first, last = start + head, start + len(old) - tail
    before, through = text.count("\n", 0, first), text.count("\n", 0, last)
    # New lines take the ends of the lines that they replace, and any more take that of their neighbour.
    supply = iter(ends[before:through])
    usual = ends[min(through, len(ends) - 1)] if ends else "\n"
    middle = re.sub("\n", lambda _: next(supply, usual), new[head : len(new) - tail])
    edited = exact[: first + ends[:before].count("\r\n")] + middle + exact[last + ends[:through].count("\r\n") :]
    return encoding.encode(name, edited)


def _shared_start(one: str, other: str) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def _only_place(name: str, text: str, old: str) -> int:
    if not old:
        raise ToolError(f"`old` is empty. Give the text to replace in {name}, or use write_file")
    start = text.find(old)
    if start < 0:
        raise ToolError(f"`old` does not occur in {name}. It must match exactly, spaces too.{_nearest(text, old)}")
    if (again := text.find(old, start + 1)) >= 0:
        first, second = (text.count("\n", 0, place) + 1 for place in (start, again))
        raise ToolError(
            f"`old` occurs {max(text.count(old), 2)} times in {name}, first on lines {first} and {second}. "
            "Include more of the surrounding text, so that it matches exactly once"
        )
    return start


def _nearest(text: str, old: str) -> str:
    if old in "\n".join(line.rstrip() for line in text.split("\n")):
        return " The file has spaces at the end of those lines"
    lines = [line[:200] for line in text.split("\n", 5000)[:5000]]
    wanted = next((line for line in old.split("\n") if line not in text), old.strip().partition("\n")[0])
    close = difflib.get_close_matches(wanted[:200], lines, n=1)
    return f" Line {lines.index(close[0]) + 1} is close: {close[0]!r}" if close else ""
