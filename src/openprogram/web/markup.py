"""Code, diffs and Markdown as HTML. This is the only place where text is let past the templates' escaping."""

import functools
import os
import re
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any

import pygments  # type: ignore[import-untyped]
from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments.formatters import HtmlFormatter  # type: ignore[import-untyped]
from pygments.lexers import get_lexer_by_name  # type: ignore[import-untyped]

from openprogram.agentic_programming.calls.results import cut

_MAX_COLOURED = 100_000
_MAX_MARKDOWN = 200_000
_MAX_LINE = 2000
_CONTEXT = 200
_LANGUAGES = {"py": "python", "toml": "toml", "json": "json"}
_JOINS_BEFORE = re.compile(r"[A-Za-z0-9_/\\.)\]]")
_JOINS_AFTER = re.compile(r"[A-Za-z0-9_/\\(]|\.\w")
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")


@dataclass(frozen=True, slots=True)
class DiffLine:
    """`old` and `new` are its numbers on either side, where it has them.

    A long line that replaces another is cut down to the part that `differs`, between `text` and `after`.
    """

    kind: str
    text: str
    old: int | None = None
    new: int | None = None
    differs: str = ""
    after: str = ""


@functools.lru_cache(maxsize=32)
def code(source: str, file: str = ".py") -> list[Markup]:
    """Each line, coloured unless the file is long or of an unknown kind."""
    language = _LANGUAGES.get(file.rpartition(".")[2])
    if language is None or len(source) > _MAX_COLOURED:
        return [escape(line) for line in source.removesuffix("\n").split("\n")]
    html = pygments.highlight(source, get_lexer_by_name(language, stripnl=False), HtmlFormatter(nowrap=True))
    return [Markup(line) for line in html.removesuffix("\n").split("\n")]


def indentation(line: Markup) -> int:
    """In levels of four spaces, so that a line that wraps can go on further in than it began."""
    text = re.sub("<[^>]*>", "", line[:200]).expandtabs(4)
    return min(6, (len(text) - len(text.lstrip(" "))) // 4)


def diff(unified: str) -> list[DiffLine]:
    """The lines of one file's unified diff, less its two headings."""
    lines = _parse_diff(unified)
    _narrow_replaced_lines(lines)
    return [replace(line, text=cut(line.text, _MAX_LINE), differs=cut(line.differs, _MAX_LINE)) for line in lines]


def _parse_diff(unified: str) -> list[DiffLine]:
    lines: list[DiffLine] = []
    old = new = 0
    for line in unified.removesuffix("\n").split("\n")[2:]:
        mark = line[:1]
        text = line[1:].removesuffix("\r")
        if hunk := _HUNK.match(line):
            old = int(hunk[1])
            new = int(hunk[2])
            if lines:
                lines.append(DiffLine("gap", ""))
        elif mark == "\\":
            lines.append(DiffLine("remark", text.strip()))
        elif mark == "+":
            lines.append(DiffLine("added", text, new=new))
            new += 1
        elif mark == "-":
            lines.append(DiffLine("removed", text, old=old))
            old += 1
        else:
            lines.append(DiffLine("same", text, old=old, new=new))
            old += 1
            new += 1
    return lines


def _narrow_replaced_lines(lines: list[DiffLine]) -> None:
    blocks = [list(block) for _, block in groupby(range(len(lines)), lambda at: lines[at].kind)]
    changes = [block for block in blocks if lines[block[0]].kind != "remark"]
    for removed, added in pairwise(changes):
        if (lines[removed[0]].kind, lines[added[0]].kind) == ("removed", "added"):
            for first, second in zip(removed, added, strict=False):
                lines[first], lines[second] = _narrowed(lines[first], lines[second])


def common_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071


def _narrowed(*pair: DiffLine) -> list[DiffLine]:
    texts = [line.text for line in pair]
    if max(map(len, texts)) <= 2 * _CONTEXT:
        return list(pair)
    head = common_start(texts)
    tail = common_start([text[len(head) :][::-1] for text in texts])[::-1]
    before = f"…{head[-_CONTEXT:]}" if len(head) > _CONTEXT else head
    after = f"{tail[:_CONTEXT]}…" if len(tail) > _CONTEXT else tail
    return [
        replace(line, text=before, differs=line.text[len(head) : len(line.text) - len(tail)], after=after)
        for line in pair
    ]


def markdown(text: str, keep_lines: bool = False) -> Markup:
    """HTML in the text stays text, a picture becomes its description, and only links to the web are links.

    With `keep_lines` it is a reply, which may not be Markdown at all. So `2*3*4`, `__init__.py` and backslashes stay.
    """
    if len(text) > _MAX_MARKDOWN:
        return Markup("<pre>{}</pre>").format(text)
    return Markup(_markdown_parser(keep_lines).render(text))


@functools.cache
def _markdown_parser(keep_lines: bool) -> MarkdownIt:
    def image(renderer: Any, tokens: Any, index: int, *_: object) -> str:
        return str(Markup('<span class="picture">{}</span>').format(tokens[index].content or "picture"))

    def link_open(renderer: Any, tokens: Any, index: int, *_: object) -> str:
        address = tokens[index].attrGet("href")
        if not re.match(r"(?i)https?://", address):
            return "<a>"
        return str(Markup('<a href="{}" rel="noreferrer" target="_blank">').format(address))

    def cell_open(renderer: Any, tokens: Any, index: int, *_: object) -> str:
        return f"<{tokens[index].tag}>"  # its alignment is an inline style, which the page's policy forbids

    parser = MarkdownIt("js-default", {"breaks": keep_lines})
    if keep_lines:
        parser.disable(["escape", "entity"])
        parser.core.ruler.after("inline", "plain_signs", _keep_plain_signs)
    for name, rule in {"image": image, "link_open": link_open, "th_open": cell_open, "td_open": cell_open}.items():
        parser.add_render_rule(name, rule)
    return parser


def _keep_plain_signs(state: StateCore) -> None:
    """Only stars around whole words are emphasis. Other stars, and underscores, become text again."""
    for block in state.tokens:
        tokens = block.children or []
        opened = []
        for position, token in enumerate(tokens):
            if token.type in ("em_open", "strong_open"):
                opened.append(position)
            elif token.type in ("em_close", "strong_close") and not _is_emphasis(
                tokens, start := opened.pop(), position
            ):
                for sign in (tokens[start], token):
                    sign.type = "text"
                    sign.content = sign.markup
                    sign.nesting = 0


def _is_emphasis(tokens: list[Token], start: int, end: int) -> bool:
    def text_at(position: int) -> str:
        return tokens[position].content if 0 <= position < len(tokens) and tokens[position].type == "text" else ""

    is_whole = not (_JOINS_BEFORE.search(text_at(start - 1)[-1:]) or _JOINS_AFTER.match(text_at(end + 1)))
    is_pattern = text_at(start + 1).startswith((".", "/")) or text_at(end - 1).endswith(("/", "\\"))
    return tokens[start].markup[0] == "*" and is_whole and not is_pattern
