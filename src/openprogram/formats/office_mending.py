"""Changes a document's source so that anydoc shows what it would drop: raised text, filtered rows and comments.

The source is edited as text. Writing it out from a tree would rename the prefixes that its attributes refer to.
"""

import functools
import re
from xml.sax.saxutils import unescape

from openprogram.formats.marks import LOWERED, RAISED, comment
from openprogram.formats.markup import with_shown_text
from openprogram.formats.office_parts import Parts

_RUN = re.compile(rb"<((?:\w+:)?r)(?:\s[^<>]*)?(?<!/)>(?:(?!<\1[\s>]).)*?</\1>", re.DOTALL)
_RUN_TEXT = re.compile(rb"(<((?:\w+:)?t)(?:\s[^<>]*)?(?<!/)>)([^<]*)(?=</\2>)")
_SHIFT = re.compile(rb"""vertAlign\s+(?:\w+:)?val=["'](\w+)|\sbaseline=["'](-?\d+)|:position\s+\w+:val=["'](-?\d+)""")
_MAY_SHIFT = re.compile(rb"""vertAlign|\sbaseline=["']-?[1-9]|:position\s""")
_RUN_STYLE = re.compile(rb"""rStyle\s+\w+:val=["']([^"']*)""")
_WORD_STYLE = re.compile(rb"""<(\w+:style)\s[^<>]*?styleId=["']([^"']*)[^<>]*(?<!/)>(.*?)</\1>""", re.DOTALL)
_FIXED_HYPHEN = re.compile(rb"<(\w+):noBreakHyphen\s*/>")
_HIDDEN_ROW = re.compile(rb"""(<(?:\w+:)?row\s[^<>]*?)\bhidden=["'](?:1|true)["']""")

_OPEN_STYLE = re.compile(rb"""<style:style\s[^<>]*?style:name="([^"]*)"[^<>]*(?<!/)>(.*?)</style:style>""", re.DOTALL)
_OPEN_SHIFT = re.compile(rb'text-position="(super|sub|-?[1-9]\d*)')
_OPEN_SPAN = re.compile(rb'(<text:span\s[^<>]*?style-name="([^"]*)"[^<>]*(?<!/)>)([^<]*)')
_OPEN_HIDDEN_ROW = re.compile(rb'(<table:table-row\s[^<>]*?)table:visibility="\w+"')
_OPEN_COMMENT = re.compile(rb"<(office|officeooo):annotation[\s>].*?</\1:annotation>", re.DOTALL)
_OPEN_PARAGRAPH = re.compile(rb"<text:p[\s>].*?</text:p>", re.DOTALL)
_OPEN_AUTHOR = re.compile(rb"<dc:creator>([^<]*)")
_TAG = re.compile(rb"<[^<>]*>")
_ENTITIES = {"&quot;": '"', "&apos;": "'"}

_RTF_TOKEN = re.compile(rb"\\([a-z]+)(-?\d+)? ?|\\.|[{}]", re.DOTALL)
_RTF_TO_MEND = re.compile(rb"\\(?:super|sub|up|dn|header[lrf]?|footer[lrf]?)[^a-z]")
_RTF_MARGINS = {edge + pages for edge in (b"header", b"footer") for pages in (b"", b"l", b"r", b"f")}
_RTF_MARKS = {b"super": RAISED, b"up": RAISED, b"sub": LOWERED, b"dn": LOWERED, b"nosupersub": "", b"plain": ""}

_OLD_ROW = re.compile(rb"(\x08\x02\x10\x00.{8}\x00\x00..)(.)", re.DOTALL)  # a ROW record of BIFF8, up to its flags
_OLD_HIDDEN = 0x20


def mend_office(parts: Parts) -> None:
    """Word, Excel and PowerPoint."""
    styles = b"".join(map(parts.read, parts.related(parts.main(), "styles").values()))
    marks = {found[2]: mark for found in _WORD_STYLE.finditer(styles) if (mark := _mark_of(found[3]))}
    for name in parts.names:
        if not name.endswith(".xml") or "styles" in name or "theme" in name:
            continue
        source = parts.read(name)
        if _MAY_SHIFT.search(source) or any(style in source for style in marks):
            source = _RUN.sub(functools.partial(_marked_run, marks), source)
        if b"noBreakHyphen" in source:
            source = _FIXED_HYPHEN.sub(rb"<\1:t>-</\1:t>", source)
        if b"hidden=" in source:
            source = _HIDDEN_ROW.sub(rb"\1", source)
        parts.write(name, source)


def _marked_run(marks_of_styles: dict[bytes, bytes], run: re.Match[bytes]) -> bytes:
    style = _RUN_STYLE.search(run[0])
    mark = _mark_of(run[0])
    if mark is None and style:
        mark = marks_of_styles.get(style[1])
    return _RUN_TEXT.sub(rb"\1%b\3%b" % (mark, mark), run[0]) if mark else run[0]


def _mark_of(properties: bytes) -> bytes | None:
    """None if the properties say nothing of it."""
    for found in _SHIFT.finditer(properties.partition(b"rPrChange")[0]):
        is_slight = found[3] is not None and abs(int(found[3])) < 4  # half points, which only align a line
        if not is_slight and found[found.lastindex or 0] != b"0":
            return _mark_named(found[found.lastindex or 0])
    return None


def _mark_named(shift: bytes) -> bytes:
    if shift.startswith((b"sub", b"-")):
        return LOWERED.encode()
    return b"" if shift == b"baseline" else RAISED.encode()


def mend_open_document(parts: Parts) -> None:
    styles = _OPEN_STYLE.finditer(parts.read("styles.xml") + parts.read("content.xml"))
    marks = {style[1]: _mark_named(shift[1]) for style in styles if (shift := _OPEN_SHIFT.search(style[2]))}

    def marked(span: re.Match[bytes]) -> bytes:
        mark = marks.get(span[2], b"")
        return span[1] + mark + span[3] + mark

    for name in ("content.xml", "styles.xml"):
        source = _OPEN_HIDDEN_ROW.sub(rb"\1", parts.read(name))
        parts.write(name, _OPEN_SPAN.sub(marked, source) if marks else source)


def take_open_comments(source: bytes) -> tuple[bytes, list[str]]:
    """OpenDocument's source without its comments, which anydoc would run into the text, and those comments."""
    comments = []
    for found in _OPEN_COMMENT.finditer(source):
        author = _OPEN_AUTHOR.search(found[0])
        text = b" ".join(_TAG.sub(b"", paragraph) for paragraph in _OPEN_PARAGRAPH.findall(found[0]))
        comments.append(unescape(comment(author[1].decode() if author else "", text.decode()), _ENTITIES))
    return _OPEN_COMMENT.sub(b"", source), comments


def mend_book(parts: Parts) -> None:
    for name in parts.names:
        if name.endswith((".xhtml", ".html", ".htm")):
            source = parts.read(name).decode(errors="surrogateescape")
            parts.write(name, with_shown_text(source).encode(errors="surrogateescape"))


def mend_rtf(data: bytes) -> bytes:
    """Headers and footers become plain text.

    A mark is set wherever the text's shift changes, which the end of a group can do too.
    """
    marks = [""]

    def marked(token: re.Match[bytes]) -> bytes:
        before = marks[-1]
        if token[1] in _RTF_MARGINS:
            return b""
        if token[0] == b"{":
            marks.append(before)
        elif token[0] == b"}" and len(marks) > 1:
            marks.pop()
        elif token[1] in _RTF_MARKS:
            marks[-1] = "" if token[2] == b"0" else _RTF_MARKS[token[1]]
        if marks[-1] == before:
            return token[0]
        return token[0] + b"".join(rb"{\uc0\u%d }" % (ord(mark) - 0x10000) for mark in before + marks[-1])

    return _RTF_TOKEN.sub(marked, data) if _RTF_TO_MEND.search(data) else data


def mend_old_workbook(data: bytes) -> bytes:
    """Clears the flag in the record of each hidden row, which keeps the file's length."""
    return _OLD_ROW.sub(lambda row: row[1] + bytes([row[2][0] & ~_OLD_HIDDEN]), data)
