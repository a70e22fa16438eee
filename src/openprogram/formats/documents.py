"""The text, pages and pictures of a file's bytes, whatever its format. Nothing here is recorded."""

import os
from typing import Any

from openprogram.core.notices import Notice
from openprogram.errors import ToolError
from openprogram.formats.encodings import Warn, decode

_ARCHIVE_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")  # ZIP, and Office before 2007
# Not .doc or .xls: programs save HTML and plain text under those names.
_NEVER_TEXT = (".pdf", ".docx", ".docm", ".pptx", ".pptm", ".xlsx", ".xlsm", ".xlsb", ".odt", ".ods", ".odp", ".epub")
_DOCUMENT_SUFFIXES = (*_NEVER_TEXT, ".doc", ".ppt", ".xls", ".msg")
_HOW_TO_SEE = "A model that sees pictures can read such pages of a PDF, if it is given in images="


def is_document(name: str, data: bytes) -> bool:
    """Whether the content is that of a binary document or an archive. Its first 1,024 bytes are enough."""
    return data.startswith(_ARCHIVE_SIGNATURES) or is_pdf(name, data)


def is_pdf(name: str, data: bytes) -> bool:
    return data.startswith(b"%PDF-") or (name[-4:].lower() == ".pdf" and b"%PDF-" in data[:1024])


def has_document_name(name: str) -> bool:
    return name.lower().endswith(_DOCUMENT_SUFFIXES)


def text_of(name: str, data: bytes, warn: Warn = None, encoding: str | None = None) -> str:
    """What `read_file` gives: Markdown for a binary document, and the source of any other text."""
    if is_document(name, data):
        parsers = "pdf" if is_pdf(name, data) else "office"
        markdown = _parse(f"{parsers}:markdown", name, data)
        if markdown.strip():
            return str(markdown)
        pages, scanned = _parse(f"{parsers}:pages", name, data)
        if scanned and not any(page.strip() for page in pages):
            raise ToolError(f"{name} has no text layer on {_page_list(scanned)}. {_HOW_TO_SEE}")
        return "\n\n".join(_with_scan_notes(name, pages, scanned, warn))
    if name.lower().endswith(_NEVER_TEXT):
        suffix = os.path.splitext(name)[1]
        found = f"starts with {data[:40]!r}" if data else "is empty"
        raise ToolError(f"{name} is misnamed or damaged: it is not a {suffix} document, and {found}")
    return decode(name, data, warn, encoding)


def pages_of(name: str, data: bytes, warn: Warn = None) -> list[str]:
    """What `read_pages` gives: the readable text of each page."""
    if is_document(name, data) or data.startswith(b"{\\rtf"):
        pages, scanned = _parse("pdf:pages" if is_pdf(name, data) else "office:pages", name, data)
        return _with_scan_notes(name, pages, scanned, warn)
    if name.lower().endswith((".eml", ".mht", ".mhtml")):
        return [_parse("markup:mail", name, data)]
    text = text_of(name, data, warn)
    is_html = name.lower().endswith((".html", ".htm", ".xhtml"))
    if is_html or text[:1024].lstrip().lower().startswith(("<!doctype html", "<html")):
        return [_parse("markup:html", name, text.encode())]
    return text.removesuffix("\f").split("\f")


def page_count(name: str, data: bytes) -> int:
    """`len(pages_of(...))`, but quick for a PDF."""
    return int(_parse("pdf:page_count", name, data)) if is_pdf(name, data) else len(pages_of(name, data))


def pictures_of(name: str, data: bytes, first: int, last: int) -> list[str]:
    """These pages of a PDF, counted from 1, as JPEG files in base64."""
    return list(_parse("pdf:pictures", name, data, first, last))


def _parse(parser: str, name: str, data: bytes, *arguments: Any) -> Any:
    from openprogram.formats.process import run_parser

    return run_parser(f"openprogram.formats.{parser}", name, data, *arguments)


def _with_scan_notes(name: str, pages: list[str], scanned: list[int], warn: Warn) -> list[str]:
    """The pages, with a note in each one that has no text layer."""
    for number in scanned:
        pages[number - 1] = f"[Page {number} has no text layer, so its content is missing here]\n{pages[number - 1]}"
    if scanned and warn:
        for number in scanned:
            warn(Notice(f"{name} has no text layer on page {number}. {_HOW_TO_SEE}", name, missing="page"))
    return pages


def _page_list(numbers: list[int]) -> str:
    more = f" and {len(numbers) - 20} more" if len(numbers) > 20 else ""
    noun = "pages" if len(numbers) > 1 else "page"
    return f"{noun} {', '.join(map(str, numbers[:20]))}{more}"
