"""Opens photos and scans, and gives a page of one, or of a PDF, as OCR wants it. It runs in the parser process."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator

from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

MAX_PIXELS = 120_000_000

_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP")
_READ_PIXELS = 4_000_000  # an A4 page at 200 dpi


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
