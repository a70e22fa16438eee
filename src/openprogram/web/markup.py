"""Code, diffs and Markdown as HTML. This is the only place where text is let past the templates' escaping."""

import functools
import re
from dataclasses import dataclass
from typing import Any

import pygments  # type: ignore[import-untyped]
from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from pygments.formatters import HtmlFormatter  # type: ignore[import-untyped]
from pygments.lexers import get_lexer_by_name  # type: ignore[import-untyped]

_MAX_COLOURED = 100_000
_MAX_MARKDOWN = 200_000
_LANGUAGES = {"py": "python", "toml": "toml", "json": "json"}
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")


@dataclass(frozen=True, slots=True)
class DiffLine:
    """`old` and `new` are its numbers on either side, where it has them."""

    kind: str
    text: str
    old: int | None = None
    new: int | None = None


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
    lines: list[DiffLine] = []
    old = new = 0
    for line in unified.removesuffix("\n").split("\n")[2:]:
        mark, text = line[:1], line[1:].removesuffix("\r")
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
            lines += [DiffLine("gap", "")] * bool(lines)
        elif mark == "\\":
            lines.append(DiffLine("remark", text.strip()))
        else:
            kind = {"+": "added", "-": "removed"}.get(mark, "same")
            lines.append(DiffLine(kind, text, None if mark == "+" else old, None if mark == "-" else new))
            old, new = old + (mark != "+"), new + (mark != "-")
    return lines


def markdown(text: str) -> Markup:
    """HTML in the text stays text, a picture becomes its description, and only links to the web are links."""
    if len(text) > _MAX_MARKDOWN:
        return Markup("<pre>{}</pre>").format(text)
    return Markup(_markdown().render(text))


@functools.cache
def _markdown() -> MarkdownIt:
    def image(renderer: Any, tokens: Any, index: int, *_: object) -> str:
        return str(Markup('<span class="picture">{}</span>').format(tokens[index].content or "picture"))

    def link_open(renderer: Any, tokens: Any, index: int, *_: object) -> str:
        address = tokens[index].attrGet("href")
        if not re.match(r"(?i)https?://", address):
            return "<a>"
        return str(Markup('<a href="{}" rel="noreferrer" target="_blank">').format(address))

    def cell_open(renderer: Any, tokens: Any, index: int, *_: object) -> str:
        return f"<{tokens[index].tag}>"  # its alignment is an inline style, which the page's policy forbids

    parser = MarkdownIt("js-default")
    for name, rule in {"image": image, "link_open": link_open, "th_open": cell_open, "td_open": cell_open}.items():
        parser.add_render_rule(name, rule)
    return parser
