"""The parsers whose results are kept, and how one is called."""

import hashlib
from typing import Any, Protocol

CACHED_PARSERS = frozenset(
    {
        "mail:read",
        "markup:html",
        "ocr:page",
        "office:pages",
        "passage_index:build",
        "pdf:pages",
        "pictures:page_count",
    }
)


class Parse(Protocol):
    def __call__(self, parser: str, name: str, data: bytes, *arguments: int, progress: str = "") -> Any:
        """The result of `parser`, which is "module:function". A failure is a ToolError that starts with `name`."""


def parse_here(parser: str, name: str, data: bytes, *arguments: int, progress: str = "") -> Any:
    """In a child of this process, with no cache."""
    from openprogram.formats.process import run_parser

    return run_parser(f"openprogram.formats.{parser}", name, data, *arguments)


def content_key(data: bytes) -> str:
    """Not the plain SHA-256, which a list of checksums would give away."""
    hashing = hashlib.sha256(b"A file that OpenProgram has parsed\n")
    hashing.update(data)
    return hashing.hexdigest()
