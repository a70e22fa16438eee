"""The PDF parsers. They run in the parser process."""

import base64
import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pypdfium2
import pypdfium2.raw as raw

_BLANK = "[Page {} has no text layer, and looks blank]"
_LONG_SIDE_PIXELS = 1568
_STAMP_CHARACTERS = 200  # a scanner may add this much text of its own: a name, a date, a page number


def pages(data: bytes) -> tuple[list[str], list[int]]:
    """The text of each page, and the numbers of the pages that show something but have no text layer."""
    texts = []
    scanned = []
    with _open(data) as document:
        for number, page in enumerate(_pages(document), 1):
            text = _text(page)
            if _is_scanned(page, text):
                scanned.append(number)
            elif not text.strip():
                text = _BLANK.format(number)
            texts.append(text)
    return texts, scanned


def markdown(data: bytes) -> str:
    """The text with its headings and tables, or "" if a page is scanned, which anydoc would silently leave out."""
    with _open(data) as document, ThreadPoolExecutor(1) as beside:
        converted = beside.submit(_to_markdown, data)  # both libraries release the interpreter's lock
        if len(document) == 1 and len(converted.result()) > _STAMP_CHARACTERS:
            return converted.result()
        notes = ""
        for number, page in enumerate(_pages(document), 1):
            if _has_only_text(page):
                continue
            text = _text(page)
            if _is_scanned(page, text):
                return ""
            if not text.strip():
                notes += f"\n{_BLANK.format(number)}\n"
        return converted.result() + notes if converted.result() else ""


def _pages(document: Any) -> Iterator[Any]:
    """Each page in turn, with what is filled into its form as part of its text."""
    document.init_forms()
    for index in range(len(document)):
        page = document[index]
        if document.formenv:
            raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
            page.close()
            page = document[index]
        yield page
        page.close()


def _to_markdown(data: bytes) -> str:
    import anydoc

    try:
        return anydoc.to_markdown_bytes(data, "pdf", ocr="reject")
    except anydoc.ConvertError:
        return ""


def page_count(data: bytes) -> int:
    with _open(data) as document:
        return len(document)


def pictures(data: bytes, first: int, last: int) -> list[str]:
    """These pages as JPEG files in base64."""
    rendered = []
    with _open(data) as document:
        document.init_forms()
        for index in range(first - 1, last):
            page = document[index]
            file = io.BytesIO()
            page.render(scale=_LONG_SIDE_PIXELS / max(page.get_size())).to_pil().save(file, "JPEG", quality=85)
            rendered.append(base64.b64encode(file.getvalue()).decode())
            page.close()
    return rendered


def _open(data: bytes) -> Any:
    if b" obj" in data.rpartition(b"%%EOF")[2]:  # PDFium would give the pages that are left, without an error
        raise ValueError("it is a truncated PDF. Download or copy it again")
    try:
        return pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise ValueError("it is encrypted. Save a copy without a password") from None
        raise ValueError("it is a damaged or truncated PDF") from None


def _text(page: Any) -> str:
    text: str = page.get_textpage().get_text_bounded()
    return text.replace("\r\n", "\n").replace("\x02", "")  # PDFium puts \x02 for a hyphen at the end of a line


def _has_only_text(page: Any) -> bool:
    """A quick test that spares most pages the work of laying out their text: it has text, and no image."""
    count = raw.FPDFPage_CountObjects(page)
    kinds = {raw.FPDFPageObj_GetType(raw.FPDFPage_GetObject(page, index)) for index in range(count)}
    return kinds - {raw.FPDF_PAGEOBJ_PATH} == {raw.FPDF_PAGEOBJ_TEXT}


def _is_scanned(page: Any, text: str) -> bool:
    if len(text) > _STAMP_CHARACTERS:
        return False
    if not text.strip():
        return any(part.type != raw.FPDF_PAGEOBJ_TEXT for part in page.get_objects())
    boxes = [image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])]
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(covered > page.get_width() * page.get_height() / 2)
