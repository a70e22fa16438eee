"""The parser of HTML. It runs in the parser process."""

import re
from html import escape
from html.parser import HTMLParser

from openprogram.formats.marks import LOWERED, RAISED, spell_marks

_NEEDS_REWRITING = re.compile(r"<(?:input|select|su[pb])\b|vertical-align", re.IGNORECASE)
_ALIGNED = re.compile(r"vertical-align\s*:\s*(super|sub)\b", re.IGNORECASE)
_CLASS_SELECTOR = re.compile(r"\.([\w-]+)\s*(?:,|\Z)")
_INLINE = ("span", "a", "small", "font", "b", "i", "em", "strong")
_UNSEEN_INPUTS = ("hidden", "password", "image", "file")


def html_text(html: str, base_url: str | None = None) -> str:
    """The page as Markdown, with its header, its footer and what its fields hold, but no scripts, styles or menus."""
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    options = ConversionOptions(
        base_url=base_url,
        compact_tables=True,
        exclude_selectors=["svg", "nav", "[role=navigation]"],
        inline_data_media="alt_text_only",
        # Its idea of navigation takes in headers and footers, and some sites put the whole page in a form.
        preprocessing=PreprocessingOptions(remove_navigation=False, remove_forms=False),
    )
    return spell_marks(convert(with_shown_text(html), options).content or "")


def html(data: bytes, base_url: str | None = None) -> str:
    """`data` is UTF-8."""
    return html_text(data.decode(), base_url)


def with_shown_text(html: str) -> str:
    """The source, with each field as the text that it shows, and raised and lowered text marked."""
    if not _NEEDS_REWRITING.search(html):
        return html
    rewriter = _Rewriter(html)
    rewriter.feed(html)
    rewriter.close()
    parts = []
    done = 0
    for start, end, text in rewriter.changes:
        parts += [html[done:start], text]
        done = end
    return "".join([*parts, html[done:]])


class _Rewriter(HTMLParser):
    """Each of its `changes` is a range of the source, with the text for it."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.changes: list[tuple[int, int, str]] = []
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", html))]
        self._marks_of_classes: dict[str, str] = {}
        self._mark = ""
        self._marked_tag = ""
        self._marked_depth = 0
        self._select_start: int | None = None
        self._options: list[tuple[bool, list[str]]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        start = self._position()
        end = start + len(self.get_starttag_text() or "")
        if self._select_start is not None:
            if tag == "option":
                self._options.append(("selected" in attributes, []))
        elif tag == "select" and "hidden" not in attributes:
            self._select_start = start
        elif tag == "input" and (shown := _shown_in(attributes)):
            self.changes.append((start, end, f" {escape(shown)} "))
        elif self._mark:
            self._marked_depth += tag == self._marked_tag
        elif mark := self._mark_of(tag, attributes):
            self.changes.append((end, end, mark))
            self._mark = mark
            self._marked_tag = tag
            self._marked_depth = 1

    def handle_endtag(self, tag: str) -> None:
        start = self._position()
        if self._select_start is not None:
            if tag == "select":
                texts = ["".join(text).strip() for _, text in self._options]
                chosen = [text for text, option in zip(texts, self._options, strict=True) if option[0]] or texts[:1]
                self.changes.append((self._select_start, start, f" {escape(', '.join(chosen))} "))
                self._select_start = None
                self._options = []
        elif self._mark and tag in (self._marked_tag, "p", "td", "div", "li"):
            self._marked_depth = self._marked_depth - 1 if tag == self._marked_tag else 0
            if not self._marked_depth:
                self.changes.append((start, start, self._mark))
                self._mark = ""

    def handle_data(self, data: str) -> None:
        if self._options:
            self._options[-1][1].append(data)
        elif self.lasttag == "style" and _ALIGNED.search(data):
            for rule in data.split("}"):
                selectors, _, declarations = rule.rpartition("{")
                if mark := _mark_of_style(declarations):
                    self._marks_of_classes |= dict.fromkeys(_CLASS_SELECTOR.findall(selectors), mark)

    def _mark_of(self, tag: str, attributes: dict[str, str]) -> str:
        if tag not in _INLINE:
            return {"sup": RAISED, "sub": LOWERED}.get(tag, "")
        of_classes = (self._marks_of_classes.get(name) for name in attributes.get("class", "").split())
        return _mark_of_style(attributes.get("style", "")) or next(filter(None, of_classes), "")

    def _position(self) -> int:
        line, column = self.getpos()
        return self._line_starts[line - 1] + column


def _mark_of_style(style: str) -> str:
    aligned = _ALIGNED.search(style)
    return "" if not aligned else RAISED if aligned[1].lower() == "super" else LOWERED


def _shown_in(attributes: dict[str, str]) -> str:
    kind = attributes.get("type", "").lower()
    if kind in _UNSEEN_INPUTS or "hidden" in attributes:
        return ""
    if kind in ("checkbox", "radio"):
        return "[x]" if "checked" in attributes else "[ ]"
    return attributes.get("value", "")
