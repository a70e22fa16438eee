"""Pictures for a prompt."""

import base64
import os
import re
import threading
from collections.abc import Sequence

from openprogram.agentic_programming.context.scope import current
from openprogram.core.protocol import Image, Place

Picture = str | os.PathLike[str] | bytes
MAX_BYTES = 20 * 2**20
MAX_PDF_PAGES = 50

_PAGE_RANGE = re.compile(r"(.+)#page=(\d+)(?:-(\d+))?", re.DOTALL)
_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif", b"WEBP": "image/webp"}


def load_images(pictures: Sequence[Picture]) -> tuple[Image, ...]:
    """Each is a path in the workspace, or the bytes of a file. A PDF gives a picture of each page."""
    if isinstance(pictures, str | bytes | os.PathLike):
        raise TypeError("images must be a list")
    return tuple(image for picture in pictures for image in _load(picture))


def _load(picture: Picture) -> list[Image]:
    from openprogram.formats.documents import is_pdf
    from openprogram.tools.recording import current_workspace
    from openprogram.tools.workspace import PIPED

    pages = None
    if isinstance(picture, bytes):
        name = "The image"
        data = picture
    else:
        workspace = current_workspace()
        pages = _PAGE_RANGE.fullmatch(os.fspath(picture))
        name = workspace.resolve(pages[1] if pages else os.fspath(picture))
        if name != PIPED:
            _tell_the_host(workspace.path_of(name))
        data = workspace.read_bytes(name)
    if is_pdf(name, data):
        chosen = (int(pages[2]), int(pages[3] or pages[2])) if pages else None
        return _pages(name, data, chosen)
    if len(data) > MAX_BYTES:
        raise ValueError(f"{name} is larger than {MAX_BYTES // 2**20} MiB")
    content = data[8:] if data.startswith(b"RIFF") else data  # WebP's signature follows a RIFF header
    for signature, media_type in _SIGNATURES.items():
        if content.startswith(signature):
            return [Image(media_type, base64.b64encode(data).decode())]
    raise ValueError(f"{name} is not a PNG, JPEG, GIF or WebP image, or a PDF")


def _tell_the_host(path: str) -> None:
    """No call records this read. A watch must know of it, to wait for a picture that is still being copied."""
    scope = current()
    if scope.run_info.tracks_files:
        scope.host.touch(Place(scope.parent, scope.index), os.path.realpath(path), "look", threading.get_ident())


def _pages(name: str, data: bytes, chosen: tuple[int, int] | None) -> list[Image]:
    from openprogram.formats.documents import page_count, pictures_of

    count = page_count(name, data)
    first, last = chosen or (1, count)
    if not 1 <= first <= last <= count or last - first >= MAX_PDF_PAGES:
        raise ValueError(
            f"{name} has {count} pages, and images= takes up to {MAX_PDF_PAGES} of them at a time. "
            f'Choose them as in "{name}#page=1-{min(count, MAX_PDF_PAGES)}"'
        )
    return [Image("image/jpeg", picture) for picture in pictures_of(name, data, first, last)]
