"""The table of contents of a safetensors file."""

import json
from pathlib import Path
from typing import Any


def read_header(file: Path) -> tuple[dict[str, Any], int]:
    """Each tensor's type, shape and offsets, and the position in the file from which the offsets count."""
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        header = json.loads(stream.read(length))
    header.pop("__metadata__", None)
    return header, 8 + length
