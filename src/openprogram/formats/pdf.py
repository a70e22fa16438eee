"""The PDF parsers. They run in the parser process."""

import base64
import io
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pypdfium2
import pypdfium2.raw as raw

from openprogram.formats.layout import Piece, lay_out
from openprogram.formats.page import Page
from openprogram.formats.pdf_annotations import read_annotations
from openprogram.formats.pdf_text import TextLayer

if TYPE_CHECKING:
    from PIL.Image import Image

_BLANK = "[Page {} has no text layer, and looks blank]"
_LONG_SIDE_PIXELS = 1568
_STAMP_CHARACTERS = 200  # a scanner may add this much text of its own: a name, a date, a page number


def pages(data: bytes, with_words: bool) -> list[Page]:
    """The words' places take several times the room of the text, so they are given only if asked for."""
    with _open(data) as document:
        document.init_forms()
        read = (_read(document, index) for index in range(len(document)))
        return [page if with_words else page._replace(words=()) for page in read]


def _read(document: Any, index: int) -> Page:
    page = document[index]
    left, bottom, right, top = page.get_bbox()
    rotation = page.get_rotation()
    whole = page.get_mediabox(fallback_ok=False) or (left, bottom, right, top)
    annotations = read_annotations(page, left, top)
    if annotations.show_text:
        raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
        page.close()
        page = document[index]
    layer = TextLayer(page, left, top)
    pieces = layer.pieces() + annotations.pieces
    width = right - left or 1
    height = top - bottom or 1
    if abs(whole[2] - whole[0]) > width + 1 or abs(whole[3] - whole[1]) > height + 1:
        pieces = [piece for piece in pieces if _is_within(piece, width, height)]
    for _ in range(rotation // 90):
        pieces = [piece._replace(x=height - piece.y, y=piece.x, angle=(piece.angle + 90) % 360) for piece in pieces]
        width, height = height, width
    read = lay_out([] if layer.is_garbled else pieces, width, height)
    is_scanned = layer.is_garbled or _is_scanned(page, read.text)
    page.close()
    text = "\n\n".join(filter(None, [read.text, *annotations.comments]))
    return Page(text if text or is_scanned else _BLANK.format(index + 1), read.words, is_scanned)


def _is_within(piece: Piece, width: float, height: float) -> bool:
    """Whether the middle of the piece is on the part of the page that cropping has left."""
    cos = math.cos(math.radians(piece.angle))
    sin = math.sin(math.radians(piece.angle))
    x = piece.x + (piece.width * cos - piece.height * sin) / 2
    y = piece.y + (piece.width * sin + piece.height * cos) / 2
    return 0 <= x <= width and 0 <= y <= height


def page_count(data: bytes) -> int:
    with _open(data) as document:
        return len(document)


def pictures(data: bytes, first: int, last: int) -> list[str]:
    """These pages as JPEG files in base64."""
    files = []
    with _open(data) as document:
        document.init_forms()
        for index in range(first - 1, last):
            page = document[index]
            file = io.BytesIO()
            page.render(scale=_LONG_SIDE_PIXELS / max(page.get_size())).to_pil().save(file, "JPEG", quality=85)
            files.append(base64.b64encode(file.getvalue()).decode())
            page.close()
    return files


def rendered(data: bytes, index: int, scale_for: Callable[[float, float], float]) -> "Image":
    with _open(data) as document:
        document.init_forms()
        page = document[index]
        picture: Image = page.render(scale=scale_for(*page.get_size())).to_pil().convert("RGB")
        return picture


def _open(data: bytes) -> Any:
    if b" obj" in data.rpartition(b"%%EOF")[2]:  # PDFium would give the pages that are left, without an error
        raise ValueError("it is a truncated PDF. Download or copy it again")
    try:
        return pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise ValueError("it is encrypted. Save a copy without a password") from None
        raise ValueError("it is a damaged or truncated PDF") from None


def _is_scanned(page: Any, text: str) -> bool:
    if len(text) > _STAMP_CHARACTERS:
        return False
    if not text.strip():
        return any(part.type != raw.FPDF_PAGEOBJ_TEXT for part in page.get_objects())
    boxes = [image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])]
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(covered > page.get_width() * page.get_height() / 2)
