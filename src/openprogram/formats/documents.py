"""The text, pages and pictures of a file's bytes, whatever its format. Nothing here is recorded."""

import base64
import dataclasses
import itertools
import os
from typing import Any

from openprogram.core.notices import Notice
from openprogram.errors import ToolError
from openprogram.formats import scans
from openprogram.formats.encodings import Warn, decode
from openprogram.formats.jobs import Parse, parse_here
from openprogram.formats.page import Page, Word

_ARCHIVE_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")  # ZIP, and Office before 2007
# Not .doc or .xls: programs save HTML and plain text under those names.
_NEVER_TEXT = (".pdf", ".docx", ".docm", ".pptx", ".pptm", ".xlsx", ".xlsm", ".xlsb", ".odt", ".ods", ".odp", ".epub")
_DOCUMENT_SUFFIXES = (*_NEVER_TEXT, ".doc", ".ppt", ".xls", ".msg")
_HOW_TO_SEE = "A model that sees pictures can read a picture or a PDF, if it is given in images="
_MOST_NESTING = 10


def is_document(name: str, data: bytes) -> bool:
    """Whether the content is that of a binary document or an archive. Its first 1,024 bytes are enough."""
    return data.startswith(_ARCHIVE_SIGNATURES) or is_pdf(name, data)


def is_pdf(name: str, data: bytes) -> bool:
    return data.startswith(b"%PDF-") or (name[-4:].lower() == ".pdf" and b"%PDF-" in data[:1024])


def has_document_name(name: str) -> bool:
    return name.lower().endswith(_DOCUMENT_SUFFIXES)


def has_encoded_source(name: str, data: bytes) -> bool:
    """Whether the file is text, but not the text that `read_file` gives. Its first 1,024 bytes are enough."""
    return _is_rtf(data) or _is_mail(name, data)


def has_places(name: str, data: bytes) -> bool:
    """Whether some of its pages may fix where their words stand."""
    return is_pdf(name, data) or scans.is_picture(data) or _is_mail(name, data)


def read_document(
    name: str, data: bytes, warn: Warn = None, parse: Parse = parse_here, *, with_words: bool = False
) -> list[Page]:
    """The one reading of a file. A page that lacks something starts with a note, and `warn` hears of it."""
    pages = _Reader(parse, with_words).read(name, data, warn)
    for index, page in enumerate(pages):
        if page.is_scanned:
            pages[index] = _under(scans.note_for(index + 1, page), page)
            message = f"{name} has no text layer on page {index + 1}. {page.problem}. {_HOW_TO_SEE}"
        else:
            message = f"An attachment of {name} is missing. {page.problem}"
        if warn and page.problem:
            warn(Notice(message, name, missing="page"))
    return pages


def text_of(name: str, data: bytes, warn: Warn = None, encoding: str | None = None, parse: Parse = parse_here) -> str:
    """What `read_file` gives: a document's pages, and the source of HTML and plain text.

    With an `encoding`, it is also the source of a mail or of RTF.
    """
    if is_document(name, data) or scans.is_picture(data) or (has_encoded_source(name, data) and not encoding):
        return "\n\n".join(pages_of(name, data, warn, parse))
    return _source(name, data, warn, encoding)


def pages_of(name: str, data: bytes, warn: Warn = None, parse: Parse = parse_here) -> list[str]:
    """What `read_pages` gives: the readable text of each page."""
    return [page.text for page in read_document(name, data, warn, parse)]


def page_count(name: str, data: bytes) -> int:
    """`len(pages_of(...))`, but quick for a PDF."""
    return int(parse_here("pdf:page_count", name, data)) if is_pdf(name, data) else len(pages_of(name, data))


def pictures_of(name: str, data: bytes, first: int, last: int) -> list[str]:
    """These pages of a PDF, counted from 1, as JPEG files in base64."""
    return list(parse_here("pdf:pictures", name, data, first, last))


def _is_rtf(data: bytes) -> bool:
    return data.startswith(b"{\\rtf")


def _is_mail(name: str, data: bytes) -> bool:
    return name.lower().endswith((".eml", ".mht", ".mhtml")) and not is_document(name, data)


def _source(name: str, data: bytes, warn: Warn, encoding: str | None = None) -> str:
    if name.lower().endswith(_NEVER_TEXT) or (scans.has_picture_name(name) and not data):
        suffix = os.path.splitext(name)[1]
        found = f"starts with {data[:40]!r}" if data else "is empty"
        raise ToolError(f"{name} is misnamed or damaged: it is not a {suffix} document, and {found}")
    return decode(name, data, warn, encoding)


@dataclasses.dataclass(frozen=True)
class _Reader:
    parse: Parse
    with_words: bool

    def read(self, name: str, data: bytes, warn: Warn, depth: int = 0) -> list[Page]:
        if is_pdf(name, data):
            pages = _pages(self.parse("pdf:pages", name, data, int(self.with_words)))
            return scans.with_ocr(name, data, pages, self.parse)
        if scans.is_picture(data):
            pages = [Page("", is_scanned=True)] * self.parse("pictures:page_count", name, data)
            return scans.with_ocr(name, data, pages, self.parse, may_be_a_photo=depth > 0)
        if _is_mail(name, data):
            text, attachments = self.parse("mail:read", name, data)
            attached = (self._attached(name, file, content, warn, depth + 1) for file, content in attachments)
            return [Page(text), *itertools.chain.from_iterable(attached)]
        if is_document(name, data) or _is_rtf(data):
            sent, pasted = self.parse("office:pages", name, data)
            pictures = [list(map(base64.b64decode, files)) for files in pasted]
            return scans.with_pasted(name, _pages(sent), pictures, self.parse)
        text = _source(name, data, warn)
        is_html = name.lower().endswith((".html", ".htm", ".xhtml"))
        if is_html or text[:1024].lstrip().lower().startswith(("<!doctype html", "<html")):
            return [Page(self.parse("markup:html", name, text.encode()))]
        return [Page(part) for part in text.removesuffix("\f").split("\f")]

    def _attached(self, mail: str, name: str, content: str, warn: Warn, depth: int) -> list[Page]:
        """The pages of an attachment, each under a line that names it. `content` is in base64."""

        def warn_of_mail(notice: Notice) -> None:
            if warn:
                warn(dataclasses.replace(notice, text=f"In {mail}: {notice.text}", about=mail))

        heading = f"[Attachment: {name}]\n"
        try:
            if depth > _MOST_NESTING:
                raise ToolError(f"{name} cannot be read: it is attached more than {_MOST_NESTING} mails deep")
            pages = self.read(name, base64.b64decode(content), warn_of_mail, depth)
        except ToolError as error:
            return [Page(f"{heading}[Its content is missing here. {error}]", problem=str(error))]
        return [_under(heading, page) for page in pages]


def _pages(sent: list[list[Any]]) -> list[Page]:
    return [Page(text, tuple(map(Word._make, words)), *rest) for text, words, *rest in sent]


def _under(heading: str, page: Page) -> Page:
    shift = len(heading)
    words = tuple(word._replace(start=word.start + shift, end=word.end + shift) for word in page.words)
    return page._replace(text=heading + page.text, words=words)
