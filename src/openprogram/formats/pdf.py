"""The PDF parsers. They run in the parser process."""

import base64
import io
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pypdfium2
import pypdfium2.raw as raw

from openprogram.formats.layout import Piece, lay_out
from openprogram.formats.page import SCALE, Page
from openprogram.formats.pdf_annotations import read_annotations
from openprogram.formats.pdf_text import TextLayer
from openprogram.formats.scans import CAPTION_CHARACTERS

if TYPE_CHECKING:
    from PIL.Image import Image

_BLANK = "[Page {} has no text layer, and looks blank]"
_LONG_SIDE_PIXELS = 1568
_MARGIN = SCALE // 10
_MOST_STAMPED = 2000  # characters in the margins
_LEAST_RECOGNISED = 40  # characters
_PASTED_SHARE = 0.05  # of the page
_STAMPED_SHARE = 0.6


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
    is_scanned = layer.is_garbled or _is_scanned(page, read)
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


def _is_scanned(page: Any, read: Page) -> bool:
    """Whether its text is at most a caption and stamps in its margins, on a picture that fills it or shows writing."""
    if not read.text.strip():
        return any(part.type != raw.FPDF_PAGEOBJ_TEXT for part in page.get_objects())
    if len(read.text) > _MOST_STAMPED or _characters_in_body(read) > CAPTION_CHARACTERS:
        return False
    if len(read.text) > _LEAST_RECOGNISED and _has_unseen_text(page):
        return False
    area = page.get_width() * page.get_height() or 1
    shares = [(image, _area_of(image) / area) for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])]
    covered = sum(share for _, share in shares)
    if len(read.text) > CAPTION_CHARACTERS and covered < _STAMPED_SHARE:  # a figure, between a header and a footer
        return False
    if len(read.text) <= CAPTION_CHARACTERS and covered > 0.5:
        return True
    return any(_looks_written(image, share) for image, share in shares if share > _PASTED_SHARE)


def _has_unseen_text(page: Any) -> bool:
    """A scanner's own OCR lays such text over the picture."""
    modes = map(raw.FPDFTextObj_GetTextRenderMode, page.get_objects([raw.FPDF_PAGEOBJ_TEXT]))
    return raw.FPDF_TEXTRENDERMODE_INVISIBLE in modes


def _characters_in_body(read: Page) -> int:
    low = _MARGIN
    high = SCALE - _MARGIN
    inner = (word for word in read.words if min(word.right, word.bottom) > low and max(word.left, word.top) < high)
    return sum(word.end - word.start for word in inner)


def _area_of(image: Any) -> float:
    """A picture is a unit square, which its own matrix scales, and so does that of each form around it."""
    area = 1.0
    while image is not None:
        matrix = image.get_matrix()
        area *= abs(matrix.a * matrix.d - matrix.b * matrix.c)
        image = image.container
    return area


def _looks_written(image: Any, share: float) -> bool:
    from openprogram.formats.pictures import MAX_PIXELS, looks_written

    try:
        if math.prod(image.get_px_size()) > MAX_PIXELS // 2:  # too large to glance at, as only a scan is
            return True
        return looks_written(image.get_bitmap().to_pil(), is_main=share > 0.25)
    except pypdfium2.PdfiumError:
        return False
