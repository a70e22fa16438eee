"""What anydoc leaves out around the body of an Office file: headers, footers, comments and text boxes."""

import html
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from openprogram.formats.marks import comment
from openprogram.formats.office_parts import Parts, relations_of

_WORD_ROOT = re.compile(rb"<(\w+:|)(hdr|ftr)(\s[^<>]*|)(?<!/)>(.*)</\1\2>", re.DOTALL)
_OPEN_MARGIN = rb"<(style:%b(?:-left|-first)?)(\s[^<>]*|)(?<!/)>(.*?)</\1>"
_PRINT_CODE = re.compile(r'&(?:"[^"]*"|\d+|K[0-9A-Fa-f+-]{6}|(.))')
_PACKAGE = ("[Content_Types].xml", "_rels/.rels")
_BREAKS = ("p", "br", "tab")
_MOST_QUOTED = 80


def word_margins(parts: Parts, kind: str) -> Iterator[bytes]:
    """Each "header" or "footer" that a section uses, as a document of its own."""
    main = parts.main()
    used = set(re.findall(rb"""%bReference\s[^<>]*?:id=["']([^"']*)""" % kind.encode(), parts.read(main)))
    formatting = [name for shared in ("styles", "numbering") for name in parts.related(main, shared).values()]
    for key, name in parts.related(main, kind).items():
        if key.encode() in used and (root := _WORD_ROOT.search(parts.read(name))):
            prefix, _, namespaces, body = root.groups()
            document = b"<%bdocument%b><%bbody>%b</%bbody></%bdocument>" % (
                prefix,
                namespaces,
                prefix,
                body,
                prefix,
                prefix,
            )
            links = parts.read(relations_of(name)) or b"<Relationships/>"
            yield parts.packed({main: document, relations_of(main): links}, [*_PACKAGE, *formatting])


def open_margins(parts: Parts, kind: str) -> Iterator[bytes]:
    """The same for OpenDocument."""
    styles = parts.read("styles.xml")
    root = re.search(rb"<office:document-styles([^<>]*)>", styles)
    for found in re.finditer(_OPEN_MARGIN % kind.encode(), styles, re.DOTALL):
        if root and b'display="false"' not in found[2]:
            body = b"<office:body><office:text>%b</office:text></office:body>" % found[3]
            yield parts.packed(
                {"content.xml": b"<office:document-content%b>%b</office:document-content>" % (root[1], body)}
            )


def word_comments(parts: Parts) -> list[str]:
    notes = [note for name in parts.related(parts.main(), "comments").values() for note in parts.tree(name)]
    quotes = _commented_texts(parts.tree(parts.main())) if notes else {}
    return [comment(note.get("author", ""), _text(note), quotes.get(note.get("id"), "")) for note in notes]


def _commented_texts(document: Element) -> dict[str | None, str]:
    texts: dict[str | None, str] = {}
    unfinished: set[str | None] = set()
    for element in document.iter():
        if element.tag == "commentRangeStart":
            texts[element.get("id")] = ""
            unfinished.add(element.get("id"))
        elif element.tag == "commentRangeEnd":
            unfinished.discard(element.get("id"))
        elif element.tag in ("t", "p", "tab"):
            for key in unfinished:
                texts[key] += element.text or "" if element.tag == "t" else " "
            unfinished = {key for key in unfinished if len(texts[key]) <= _MOST_QUOTED}
    return {key: f'"{_shortened(text.strip())}"' for key, text in texts.items() if text.strip()}


def _shortened(text: str) -> str:
    """Between words, so that no number is cut."""
    return text if len(text) <= _MOST_QUOTED else text[:_MOST_QUOTED].rpartition(" ")[0] + " …"


def sheet_margins(parts: Parts) -> dict[str, list[str]]:
    """By the name of each sheet that is shown: its printed header and footer, its text boxes and its comments."""
    main = parts.main()
    if not main.endswith(".xml"):
        return {}
    files = parts.related(main, "worksheet")
    return {
        sheet.get("name", ""): list(_sheet_margins(parts, files[sheet.get("rid", "")]))
        for sheet in parts.tree(main).iter("sheet")
        if sheet.get("rid") in files and sheet.get("state", "visible") == "visible"
    }


def _sheet_margins(parts: Parts, name: str) -> Iterator[str]:
    source = parts.read(name)
    after_cells = source[source.rfind(b"sheetData") :].decode(errors="replace")
    for printed in re.findall(r"<(?:\w+:)?(?:odd|even|first)(?:Header|Footer)[^<>]*>([^<]+)", after_cells):
        if text := " ".join(_PRINT_CODE.sub(_printed, html.unescape(printed)).split()):
            yield text
    for drawing in parts.related(name, "drawing").values():
        yield from filter(None, map(_text, parts.tree(drawing).iter("txBody")))
    for comments in parts.related(name, "comments").values():
        tree = parts.tree(comments)
        authors = {str(index): author.text or "" for index, author in enumerate(tree.iter("author"))}
        for note in tree.iter("comment"):
            author = authors.get(note.get("authorId", ""), "")
            yield comment("" if author.startswith("tc=") else author, _text(note), note.get("ref", ""))


def _printed(code: re.Match[str]) -> str:
    """Some codes start a section or stand for a page's number. The others change the font."""
    return "&" if code[1] == "&" else " " * (code[1] in tuple("LCRPNDTFAZXY"))


def slide_comments(parts: Parts) -> list[list[str]]:
    """For each slide in turn."""
    main = parts.main()
    lists = [*parts.related(main, "commentAuthors").values(), *parts.related(main, "authors").values()]
    authors = {author.get("id"): author.get("name", "") for name in lists for author in parts.tree(name)}
    files = parts.related(main, "slide")
    slides = [files.get(slide.get("rid", ""), "") for slide in parts.tree(main).iter("sldId") if slide.get("rid")]
    return [
        [
            comment(authors.get(note.get("authorId"), ""), _text(note))
            for name in parts.related(slide, "comments").values()
            for note in parts.tree(name).iter("cm")
        ]
        for slide in slides
    ]


def _text(element: Element) -> str:
    texts = (part.text or "" if part.tag in ("t", "text") else " " * (part.tag in _BREAKS) for part in element.iter())
    return " ".join("".join(texts).split())
