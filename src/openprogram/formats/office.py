"""The parsers of Word, PowerPoint, Excel, OpenDocument, EPUB and RTF files. They run in the parser process."""

import base64
import html
import io
import itertools
import re
import zipfile
import zlib
from collections.abc import Iterator
from xml.etree.ElementTree import ParseError

import anydoc

from openprogram.formats import office_margins as margins
from openprogram.formats import office_mending as mending
from openprogram.formats.marks import spell_marks
from openprogram.formats.office_parts import Parts
from openprogram.formats.page import Page
from openprogram.formats.scans import CAPTION_CHARACTERS, is_picture

_ENCRYPTED = "it is encrypted. Save a copy without a password"
_SAVE_AS_PDF = "It shows only pictures. OCR reads those if the file is saved as a PDF"
_SHEET_START = re.compile(r"\n\n(?=## )")
_OPEN_SHEET_START = re.compile(rb"(?=<table:table\s)")
_OPEN_SHEET_NAME = re.compile(rb'<table:table\s[^<>]*?table:name="([^"]*)')
_MOST_CAPTIONED = 10  # pictures on one page
_SLIDE_LISTS = {
    "pptx": ("ppt/presentation.xml", re.compile(rb"<p:sldId\s[^<>]*?r:id=[^<>]*/>")),
    "odp": ("content.xml", re.compile(rb"<draw:page\s[^<>]*/>|<draw:page\s.*?</draw:page>", re.DOTALL)),
}


def pages(data: bytes) -> tuple[list[Page], list[list[str]]]:
    """The pages, and for each the scans that were pasted into it, in base64.

    A slide or a sheet is a page. Other files do not store where their pages end, so they are one page.
    """
    whole = _markdown(data)  # anydoc has limits on what it unpacks, so it sees the file first
    kind = anydoc.format_from_bytes(data)
    if kind == "rtf":
        texts = [_markdown(mending.mend_rtf(data))]
    elif data.startswith(b"PK"):
        try:
            texts = _texts(data, kind, whole)
        except (zipfile.BadZipFile, zlib.error, ParseError, UnicodeError) as error:
            raise ValueError(f"it is damaged ({error})") from None
    elif kind == "xlsx":
        texts = _SHEET_START.split(_markdown(mending.mend_old_workbook(data)))
    else:
        texts = [whole]
    read = []
    pasted = []
    for text, pictures in zip(texts, _pictures(data, kind, texts, whole), strict=True):
        scans = [picture for picture in pictures if _is_scan(picture, text)]
        is_lost = bool(pictures) and not scans and not text.strip()
        read.append(Page(spell_marks(text), is_scanned=is_lost, problem=_SAVE_AS_PDF if is_lost else ""))
        pasted.append([base64.b64encode(scan).decode() for scan in scans])
    return read, pasted


def _pictures(data: bytes, kind: str | None, texts: list[str], whole: str) -> list[list[bytes]]:
    """Those of each page whose text is no more than captions. `whole` is the body, with no headers or comments."""
    none: list[list[bytes]] = [[] for _ in texts]
    bodies = [whole] if len(texts) == 1 else texts
    if min(map(len, bodies), default=0) > _MOST_CAPTIONED * CAPTION_CHARACTERS:
        return none
    assets = anydoc.to_document(data).assets if len(texts) == 1 or kind in _SLIDE_LISTS else []
    if not assets:
        return none
    shown = [assets]
    if len(texts) > 1:
        by_part = {asset.origin_part: asset for asset in assets}
        slides = (anydoc.to_document(alone).assets for alone, _ in _each_slide(data, *_SLIDE_LISTS[str(kind)]))
        shown = [[by_part[one.origin_part] for one in own if one.origin_part in by_part] for own in slides]
    return [
        [asset.data for asset in own if len(body) <= CAPTION_CHARACTERS * min(len(own), _MOST_CAPTIONED)]
        for body, own in zip(bodies, shown, strict=True)
    ]


def _is_scan(picture: bytes, text: str) -> bool:
    """With no text beside it, any picture that OCR can open may be one. Under a heading, it may be a logo."""
    from openprogram.formats.pictures import is_scan

    return is_scan(picture, is_main=text[0] != "#") if text.strip() else is_picture(picture)


def _texts(data: bytes, kind: str | None, unmended: str) -> list[str]:
    parts = Parts(data)
    comments: list[str] = []
    if kind in ("odt", "ods", "odp"):
        mending.mend_open_document(parts)
        if kind == "ods":
            return _open_sheets(parts)
        if kind == "odt":
            source, comments = mending.take_open_comments(parts.read("content.xml"))
            parts.write("content.xml", source)
    elif kind == "epub":
        mending.mend_book(parts)
    else:
        mending.mend_office(parts)
    mended = parts.packed()
    if kind in _SLIDE_LISTS and (slides := _slides(mended, *_SLIDE_LISTS[kind])):
        notes = margins.slide_comments(parts) if kind == "pptx" else []
        return [
            _joined([text, *more]) for text, more in itertools.zip_longest(slides, notes[: len(slides)], fillvalue="")
        ]
    text = unmended if mended is data else _markdown(mended)
    if kind == "xlsx":
        return _sheets(text, margins.sheet_margins(parts))
    if kind in ("docx", "odt"):
        find = margins.word_margins if kind == "docx" else margins.open_margins
        headers, footers = (dict.fromkeys(map(_markdown, find(parts, edge))) for edge in ("header", "footer"))
        comments += margins.word_comments(parts)
        return [_joined([*headers, text, *footers, *comments])]
    return [text]


def _open_sheets(parts: Parts) -> list[str]:
    sources = []
    comments = {}
    for sheet in _OPEN_SHEET_START.split(parts.read("content.xml")):
        name = _OPEN_SHEET_NAME.match(sheet)
        source, comments[html.unescape(name[1].decode()) if name else ""] = mending.take_open_comments(sheet)
        sources.append(source)
    parts.write("content.xml", b"".join(sources))
    return _sheets(_markdown(parts.packed()), comments)


def _sheets(text: str, extras: dict[str, list[str]]) -> list[str]:
    """anydoc leaves out a sheet with no cells, and the heading of a lone one."""
    sheets = _SHEET_START.split(text)
    names = [sheet.partition("\n")[0].removeprefix("## ").replace("\\", "") for sheet in sheets]
    if len(sheets) == 1 and not text.startswith("## "):
        return [_joined([text, *itertools.chain(*extras.values())])]
    texts = [_joined([sheet, *extras.pop(name, ())]) for name, sheet in zip(names, sheets, strict=True)]
    return texts + [_joined([f"## {name}", *more]) for name, more in extras.items() if more]


def _joined(blocks: list[str]) -> str:
    blocks = [block.strip("\n") for block in blocks if block.strip()]
    return "\n\n".join(blocks) + "\n" if blocks else ""


def _markdown(data: bytes) -> str:
    try:
        return anydoc.to_markdown_bytes(data, ocr="reject")
    except anydoc.EncryptedError:
        raise ValueError(_ENCRYPTED) from None
    except anydoc.ResourceLimitError as error:
        raise ValueError(f"it is too large or too deeply nested when unpacked ({error})") from None
    except anydoc.ConvertError as error:
        if "EncryptedPackage".encode("utf-16-le") in data:  # the stream in which Office keeps an encrypted file
            raise ValueError(_ENCRYPTED) from None
        if "__substg1.0_".encode("utf-16-le") in data:  # how the streams of a message are named
            raise ValueError("it is an Outlook message. Save it as .eml, and read that") from None
        if anydoc.format_from_bytes(data) is None and zipfile.is_zipfile(io.BytesIO(data)):
            raise ValueError("it is an archive, not a document. Unpack it first") from None
        raise ValueError(f"it is damaged, truncated or of an unknown format ({error})") from None


def _slides(data: bytes, part: str, slide: re.Pattern[bytes]) -> list[str]:
    return [_joined([_markdown(alone), *comments]) for alone, comments in _each_slide(data, part, slide)]


def _each_slide(data: bytes, part: str, slide: re.Pattern[bytes]) -> Iterator[tuple[bytes, list[str]]]:
    """anydoc does not mark where a slide ends, so it is given a copy of the presentation for each slide alone.

    Each comes with its comments. A picture in it holds only its own name.
    """
    shared = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as whole, zipfile.ZipFile(shared, "w") as copy:
        listing = whole.read(part) if part in whole.namelist() else b""
        for name in whole.namelist():
            if name != part:
                copy.writestr(name, whole.read(name) if name.endswith((".xml", ".rels", "mimetype")) else name)
    found = list(slide.finditer(listing))
    for one in found:
        alone = io.BytesIO(shared.getvalue())
        source, comments = mending.take_open_comments(one[0])
        with zipfile.ZipFile(alone, "a") as copy:
            copy.writestr(part, listing[: found[0].start()] + source + listing[found[-1].end() :])
        yield alone.getvalue(), comments
