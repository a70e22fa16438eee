"""Opens photos and scans, and gives a page of one, or of a PDF, as OCR wants it. It runs in the parser process."""

import base64
import contextlib
import io
import math
import re
import warnings
from collections.abc import Iterator

from PIL import Image, ImageChops, ImageFilter, ImageOps, ImageSequence, UnidentifiedImageError

MAX_PIXELS = 120_000_000

_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP")
_READ_PIXELS = 4_000_000  # an A4 page at 200 dpi
_GLANCE_PIXELS = 1000
_LEAST_PIXELS = 100_000  # less is a logo or an icon
_PAPER_SHARE = 0.5
_INK_CONTRAST = 20
_STROKES_IN_A_LINE = 10
_LINE = re.compile("1{3,}")  # rows of pixels with that many


def page_count(data: bytes) -> int:
    """Only a TIFF has several. The further pictures of other formats are previews or an animation."""
    with _opened(data) as picture:
        count = sum(1 for _ in ImageSequence.Iterator(picture)) if picture.format == "TIFF" else 1
        picture.seek(count - 1)
        picture.draft(None, (256, 256))
        picture.load()  # a truncated file fails here
        return count


def page(data: bytes, index: int) -> Image.Image:
    """Upright as the camera recorded it, on white, and no larger than OCR needs."""
    with _opened(data) as picture:
        picture.seek(index)
        scale = min(scale_for(*picture.size), 1)
        picture.draft(None, (round(picture.width * scale) or 1, round(picture.height * scale) or 1))
        plain = _in_plain_colours(picture)
        scale = min(scale_for(*plain.size), 1)
        plain = plain.resize((round(plain.width * scale) or 1, round(plain.height * scale) or 1))
        plain.info["exif"] = picture.getexif().tobytes()
        return ImageOps.exif_transpose(plain).convert("RGB")


def shown(data: bytes, index: int) -> str:
    """The `page` as a JPEG file in base64, for a person to look at."""
    file = io.BytesIO()
    page(data, index).save(file, "JPEG", quality=90, subsampling=0)
    return base64.b64encode(file.getvalue()).decode()


def is_scan(data: bytes, *, is_main: bool) -> bool:
    """Whether a file inside a document is a picture that `looks_written`."""
    try:
        return looks_written(page(data, 0), is_main=is_main)
    except ValueError:
        return False


def looks_written(picture: Image.Image, *, is_main: bool) -> bool:
    """Whether it is mostly light paper, with lines of many strokes on it in either direction. This needs no OCR.

    A logo has a line or two, so that is enough only in a picture that `is_main` on its page.
    """
    if picture.width * picture.height < (_LEAST_PIXELS // 10 if is_main else _LEAST_PIXELS):
        return False
    grey = _in_plain_colours(picture).convert("L")
    grey.thumbnail((_GLANCE_PIXELS, _GLANCE_PIXELS))
    around = grey.filter(ImageFilter.BoxBlur(6))
    is_light = grey.point(lambda level: 255 * (level > 128))
    darker = ImageChops.subtract(around, grey)
    is_even = darker.point(lambda levels: 255 * (levels < 5))
    if ImageChops.darker(is_light, is_even).histogram()[255] < _PAPER_SHARE * grey.width * grey.height:
        return False
    ink = darker.point(lambda levels: 255 * (levels > _INK_CONTRAST))
    return any(_line_count(side) >= (1 if is_main else 4) for side in (ink, ink.transpose(Image.Transpose.ROTATE_90)))


def _line_count(ink: Image.Image) -> int:
    pixels = ink.tobytes()
    starts = range(0, len(pixels), ink.width)
    strokes = (pixels.count(b"\0\xff", start, start + ink.width) for start in starts)
    return len(_LINE.findall("".join("1" if count >= _STROKES_IN_A_LINE else "0" for count in strokes)))


def scale_for(width: float, height: float) -> float:
    return math.sqrt(_READ_PIXELS / max(width * height, 1))


def _in_plain_colours(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I;16"):  # a conversion would make all but the darkest white
        return picture.convert("I").point(lambda level: level / 256).convert("L")
    if picture.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("L" if picture.mode in ("1", "L") else "RGB")


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.simplefilter("error", Image.DecompressionBombWarning)
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as picture:
            yield picture
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise ValueError(f"it is a picture of over {MAX_PIXELS // 10**6} million pixels. Save a smaller copy") from None
    except (UnidentifiedImageError, OSError, SyntaxError, EOFError, TypeError):
        raise ValueError("it is a damaged or truncated picture") from None
