"""Pictures for a prompt."""

import base64
import os
from collections.abc import Sequence
from pathlib import Path

from openprogram.agentic_programming.scope import current
from openprogram.core.protocol import Image

Picture = str | os.PathLike[str] | bytes
MAX_BYTES = 20 * 2**20

_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif", b"WEBP": "image/webp"}


def load_images(pictures: Sequence[Picture]) -> tuple[Image, ...]:
    """Each is a path in the workspace, or the bytes of a file."""
    if isinstance(pictures, str | bytes | os.PathLike):
        raise TypeError("images must be a list")
    return tuple(map(_load, pictures))


def _load(picture: Picture) -> Image:
    if isinstance(picture, bytes):
        name, data = "The image", picture
    else:
        from openprogram.tools.workspace import Workspace

        around = current().run_info
        name = Workspace(around.workspace, around.grants).resolve(os.fspath(picture))
        with Path(around.workspace, name).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"{name} is larger than {MAX_BYTES // 2**20} MiB")
    for signature, media_type in _SIGNATURES.items():
        if data.removeprefix(data[:8] if data.startswith(b"RIFF") else b"").startswith(signature):
            return Image(media_type, base64.b64encode(data).decode())
    raise ValueError(f"{name} is not a PNG, JPEG, GIF or WebP image")
