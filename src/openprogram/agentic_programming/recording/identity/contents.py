"""Take stock of a value in memory: a hash of what it holds, and a copy of each container in it that can change."""

import dataclasses
import functools
import hashlib
import sys
from collections import deque
from enum import Enum
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from openprogram.agentic_programming.recording.identity.source import definition, is_authors
from openprogram.core.credentials import is_credential
from openprogram.core.values import MAX_DEPTH, class_name, encode
from openprogram.errors import UnstorableValue

Path = tuple[Any, ...]

SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
CODE = (FunctionType, MethodType, functools.partial, type, ModuleType)

_CONTAINERS = (dict, list, set, deque, bytearray)
_NOTHING = hashlib.sha256().hexdigest()[:32]


def holds_data(value: Any) -> bool:
    """Whether an object's attributes are the program's data, as those of a library's client or lock are not."""
    kind: Any = type(value)
    return _is_data_class(kind)


@functools.lru_cache(maxsize=1024)
def _is_data_class(kind: type) -> bool:
    if issubclass(kind, (Enum, BaseException, *CODE, *_CONTAINERS, tuple, str, int, float)):
        return False
    if kind.__module__.partition(".")[0] == "openprogram":
        return dataclasses.is_dataclass(kind)
    is_record = dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_fields__")
    return is_record or kind is SimpleNamespace or class_name(kind) == "argparse:Namespace" or is_authors(kind)


def container_of(value: Any) -> Any:
    """The value if it is a container that can change, the attributes of an object, or else None."""
    if isinstance(value, _CONTAINERS):
        return value
    return getattr(value, "__dict__", None) if holds_data(value) else None


def shallow_copy(container: Any) -> Any:
    kind = type(container)
    return (kind if kind in _CONTAINERS else next(base for base in _CONTAINERS if issubclass(kind, base)))(container)


class Contents:
    """`containers[n]` was equal to `copies[n]`, and is found by the keys `paths[n]`. `code` is what the value calls.

    `labels` are two hashes: one of everything, and one without credentials and libraries' objects.
    """

    def __init__(self, value: Any) -> None:
        self.containers: list[Any] = []
        self.copies: list[Any] = []
        self.paths: list[Path] = []
        self.code: dict[int, Any] = {}
        self.size = 0
        self._seen: set[int] = set()
        self._hashes = hashlib.sha256(), hashlib.sha256()
        self.add(value, ())
        self.labels = tuple(hashed.hexdigest()[:32].replace(_NOTHING, "") for hashed in self._hashes)

    def add(self, value: Any, path: Path, is_private: bool = False) -> None:
        kind = type(value)
        if kind in SCALARS:
            self._note(hex(value) if kind is int else repr(value), is_private)
        elif id(value) in self._seen or len(path) > MAX_DEPTH:
            self._note("...", is_private)
        elif isinstance(value, CODE):
            self.code[id(value)] = value
            self._note(definition(value), True)
        elif (container := container_of(value)) is not None:
            self._seen.add(id(value))
            copy = shallow_copy(container)
            self.containers.append(container)
            self.copies.append(copy)
            self.paths.append(path)
            self._add_items(kind, copy, path, is_private)
        elif isinstance(value, tuple | frozenset):
            self._add_items(kind, value, path, is_private)
        elif holds_data(value):
            slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
            self._add_items(kind, {name: getattr(value, name, None) for name in slots}, path, is_private)
        else:
            self._add_leaf(value, is_private)

    def _add_items(self, kind: type, items: Any, path: Path, is_private: bool) -> None:
        self.size += len(items) + 1
        self._note(f"{kind.__name__} {len(items)}", is_private)
        if kind.__module__ != "builtins":
            self.code[id(kind)] = kind
        if isinstance(items, set | frozenset):
            self._note(repr(sorted(repr(i) if type(i) is str else Contents(i).labels[0] for i in items)), is_private)
        elif isinstance(items, dict):
            if _are_small_scalars([*items, *items.values()]) and not any(map(is_credential, items)):
                self._note(repr(items), is_private)
                return
            for key, item in items.items():
                self.add(key, (*path, key), is_private)
                self.add(item, (*path, key), is_private or is_credential(key))
        elif _are_small_scalars(items):
            self._note(repr(list(items)), is_private)
        else:
            for index, item in enumerate(items):
                self.add(item, (*path, index), is_private)

    def _add_leaf(self, value: Any, is_private: bool) -> None:
        """A date, a path or the like is known by its value, and a library's object by its type and its settings."""
        kind = type(value)
        try:
            self._note(repr(encode(value)), is_private)
        except UnstorableValue:
            self._note(class_name(kind), True)
            if hasattr(kind, "__array__"):
                self._note(_array_hash(value), is_private)
            elif not kind.__module__.startswith("openprogram."):
                settings = getattr(value, "__dict__", {}).items()
                self._note(
                    repr([(name, item) for name, item in settings if type(item) is str and name[0] != "_"]), True
                )

    def _note(self, text: str, is_private: bool) -> None:
        data = text.encode(errors="backslashreplace") + b"\0"
        self._hashes[0].update(data)
        if not is_private:
            self._hashes[1].update(data)


def _are_small_scalars(items: Any) -> bool:
    """Whether `repr` shows them exactly. It refuses an integer of thousands of digits."""
    kinds = set(map(type, items))
    return kinds <= SCALARS and (int not in kinds or all(i.bit_length() < 2000 for i in items if type(i) is int))


def _array_hash(value: Any) -> str:
    """Of a NumPy array, a data frame or a tensor. Its library has imported NumPy."""
    try:
        array = sys.modules["numpy"].asarray(value)
        data = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    except Exception:  # such as a tensor on another device
        return ""
    return f"{array.shape} {list(getattr(value, 'columns', ()))} {hashlib.sha256(data).hexdigest()}"
