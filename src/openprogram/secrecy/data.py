"""Masks JSON data, such as an export or a tool's schema."""

import base64
import binascii
import contextlib
import zlib
from collections.abc import Callable
from typing import Any

from openprogram.secrecy.masker import Masker
from openprogram.secrecy.values import Secret

_Change = Callable[[str, str], str]
"""Takes a text and the key that it is stored under."""


def masked_data(data: Any, masker: Masker) -> Any:
    """A secret that is recognised in one place is masked in every place, so that the parts still agree."""
    found: set[Secret] = set()

    def note(text: str, key: str) -> str:
        labelled = f"{key}: {text}" if key else text
        found.update(Secret(labelled[start:end]) for start, end in masker.find(labelled) if end - start >= 12)
        return text

    with_texts_changed(data, note)
    thorough = Masker(masker.known | found)
    return with_texts_changed(data, lambda text, _: thorough.mask(text))


def with_texts_changed(data: Any, change: _Change, key: str = "") -> Any:
    """It also reaches the text in a stored `bytes` value, and in a large table's compressed columns."""
    if isinstance(data, str):
        return change(data, key)
    if isinstance(data, list | tuple):
        return [with_texts_changed(item, change, key) for item in data]
    if not isinstance(data, dict):
        return data
    with contextlib.suppress(binascii.Error, zlib.error, TypeError):  # the user's own data may have these keys
        if data.get("$") in ("bytes", "bytearray") and "v" in data:
            return data | {"v": _changed_bytes(data["v"], change, is_compressed=False)}
        if data.keys() >= {"zlib", "columns"}:
            return data | {"zlib": [_changed_bytes(column, change, is_compressed=True) for column in data["zlib"]]}
    return {
        with_texts_changed(name, change): with_texts_changed(item, change, str(name)) for name, item in data.items()
    }


def _changed_bytes(encoded: str, change: _Change, *, is_compressed: bool) -> str:
    content = base64.b64decode(encoded)
    text = (zlib.decompress(content) if is_compressed else content).decode(errors="surrogateescape")
    changed = change(text, "")
    if changed == text:
        return encoded
    content = changed.encode(errors="surrogateescape")
    return base64.b64encode(zlib.compress(content) if is_compressed else content).decode()
