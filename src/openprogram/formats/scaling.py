"""Making a picture smaller. This runs in the parser process."""

import base64
import io
import math

from PIL import Image, ImageOps, UnidentifiedImageError

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_JPEG_QUALITY = 85


def scaled(data: bytes, most_bytes: int, longest_side: int) -> tuple[str, str] | None:
    """The media type and base64 of the picture within these limits. None if it is within them already."""
    try:
        picture: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError("it is damaged") from None
    if len(data) <= most_bytes and max(picture.size) <= longest_side:
        return None
    is_lossless = picture.format in ("PNG", "GIF")
    picture = _in_plain_colours(picture)
    picture.thumbnail((longest_side, longest_side))
    ImageOps.exif_transpose(picture, in_place=True)  # the tag that says which way is up is not saved
    picture = _on_white(picture)
    if is_lossless and len(data) <= most_bytes:  # small print stays sharp
        file = _saved(picture, "PNG")
        if len(file) <= most_bytes:
            return "image/png", base64.b64encode(file).decode()
    while len(file := _saved(picture, "JPEG")) > most_bytes:
        if picture.size == (1, 1):
            raise ValueError(f"it cannot be made to fit in {most_bytes:,} bytes")
        side = max(1, int(max(picture.size) * 0.95 * math.sqrt(most_bytes / len(file))))
        picture.thumbnail((side, side))
    return "image/jpeg", base64.b64encode(file).decode()


def _in_plain_colours(picture: Image.Image) -> Image.Image:
    """Pillow scales a palette without smoothing, and turns 16-bit grey to white."""
    if picture.mode.startswith("I"):
        return picture.point(lambda level: level / 256).convert("L")
    mode = "RGBA" if picture.has_transparency_data else "L" if picture.mode in ("1", "L") else "RGB"
    return picture if picture.mode == mode else picture.convert(mode)


def _on_white(picture: Image.Image) -> Image.Image:
    if picture.mode != "RGBA":
        return picture
    white = Image.new("RGB", picture.size, "white")
    white.paste(picture, mask=picture)
    return white


def _saved(picture: Image.Image, kind: str) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, quality=_JPEG_QUALITY)
    return file.getvalue()
