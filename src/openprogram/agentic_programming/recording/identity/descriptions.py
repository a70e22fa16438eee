"""What tells one of a library's objects from others of its type, and stays the same from one process to the next."""

import hashlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from openprogram.agentic_programming.recording.identity.source import name_of
from openprogram.core.ownership import OURS, STANDARD, library_behind

_MAX_DEPTH = 3
_MOST_ITEMS = 200
_ADDRESSES = range(2**44, 2**48)  # what `id` gives


def attributes_of(value: Any) -> dict[str, Any]:
    slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
    found = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return found | getattr(value, "__dict__", {})


def description(value: Any) -> str:
    kind = type(value)
    library = library_behind(kind)
    if library == OURS or value is os.environ:
        return ""
    if hasattr(kind, "__array__"):
        return _array_hash(value)
    if kind.__module__ == "operator":  # such as itemgetter("name")
        return repr(value)
    name = name_of(value) if callable(value) else ""
    if isinstance(value, Mapping | Sequence):  # such as a database's row
        return repr([name, [item for item in _items_of(value) if type(item) in (str, float) or _is_number(item)]])
    settings: list[object] = []
    for attribute, item in attributes_of(value).items():
        if _is_number(item) and library != STANDARD:  # the numbers in a lock or a queue are its passing state
            settings.append((attribute, item))
        elif texts := sorted(set(_texts_in(item, {id(value)}, _MAX_DEPTH))):
            settings.append((attribute, texts))
    return repr([name, settings])


def _is_number(value: Any) -> bool:
    """Whether it is a whole number that says nothing about this process."""
    return type(value) is int and value.bit_length() < 256 and value != os.getpid() and value not in _ADDRESSES


def _items_of(collection: Any) -> list[Any]:
    """A mapping's keys and values in turn."""
    with suppress(Exception):  # it may be closed, or changing
        if isinstance(collection, Mapping):
            return [part for pair in islice(collection.items(), _MOST_ITEMS) for part in pair]
        return list(islice(collection, _MOST_ITEMS))
    return []


def _texts_in(value: Any, seen: set[int], depth: int) -> Iterator[str]:
    """Such as a client's address and headers. Code and the standard library's own objects are not entered."""
    if isinstance(value, str):
        yield str(value)
        return
    if not depth or id(value) in seen or callable(value) or value is os.environ:
        return
    seen.add(id(value))
    if isinstance(value, Mapping | list | tuple):
        parts = _items_of(value)
    elif library_behind(type(value)) not in (STANDARD, OURS) and depth == _MAX_DEPTH:
        parts = [part for part in attributes_of(value).values() if isinstance(part, str | tuple)]
    else:
        return
    for part in parts:
        yield from _texts_in(part, seen, depth - 1)


def _array_hash(value: Any) -> str:
    """Of a NumPy array, a data frame or a tensor. Its library has imported NumPy."""
    try:
        array = sys.modules["numpy"].asarray(value)
        data = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    except Exception:  # such as a tensor on another device
        return ""
    return f"{array.shape} {list(getattr(value, 'columns', ()))} {hashlib.sha256(data).hexdigest()}"
