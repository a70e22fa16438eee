"""Take stock of a value in memory: a hash of what it holds, and a copy of each container in it that can change."""

import dataclasses
import functools
import hashlib
from collections import deque
from collections.abc import Sequence
from enum import Enum
from itertools import islice
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from openprogram.agentic_programming.recording.identity.descriptions import attributes_of, description
from openprogram.agentic_programming.recording.identity.source import name_of
from openprogram.core.ownership import is_authors
from openprogram.core.values import MAX_DEPTH, class_name, encode
from openprogram.errors import UnstorableValue

Path = tuple[Any, ...]

SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
CODE = (FunctionType, MethodType, functools.partial, type, ModuleType)

_CONTAINERS = (dict, list, set, deque, bytearray)
_NOT_OBJECTS = (Enum, BaseException, *CODE, *_CONTAINERS, tuple, str, int, float, type(None))
_MOST_PARTS = 60


def holds_data(value: Any) -> bool:
    """Whether an object's attributes are the program's data, as those of a library's client or lock are not."""
    if isinstance(value, _NOT_OBJECTS):
        return False
    kind = type(value)
    if dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_fields__"):
        return True
    return kind is SimpleNamespace or class_name(kind) == "argparse:Namespace" or is_authors(kind)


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

    `label` is the hash of it all. Code counts in it by name, since the tracer covers its source.
    """

    def __init__(self, value: Any) -> None:
        self.containers: list[Any] = []
        self.copies: list[Any] = []
        self.paths: list[Path] = []
        self.code: dict[int, Any] = {}
        self.size = 0
        self._seen: set[int] = set()
        self._hash = hashlib.sha256()
        self.add(value, ())
        self.label = self._hash.hexdigest()[:16]

    def add(self, value: Any, path: Path) -> None:
        kind = type(value)
        if kind in SCALARS:
            self._note(hex(value) if kind is int else repr(value))
        elif id(value) in self._seen or len(path) > MAX_DEPTH:
            self._note("...")
        elif isinstance(value, CODE):
            self.code[id(value)] = value
            self._note(name_of(value))
        elif container_of(value) is not None:
            self._add_container(value, path)
        elif isinstance(value, tuple | frozenset):
            self._add_items(kind, value, path)
        elif holds_data(value):
            self._add_items(kind, attributes_of(value), path)
        else:
            self._add_leaf(value)

    def _add_container(self, value: Any, path: Path) -> None:
        self._seen.add(id(value))
        container = container_of(value)
        copy = shallow_copy(container)
        self.containers.append(container)
        self.copies.append(copy)
        self.paths.append(path)
        self._add_items(type(value), copy, path)

    def _add_items(self, kind: type, items: Any, path: Path) -> None:
        self.size += len(items) + 1
        self._note(f"{kind.__name__} {len(items)}")
        if kind.__module__ != "builtins":
            self.code[id(kind)] = kind
        if isinstance(items, set | frozenset):
            self._note(repr(sorted(repr(item) if type(item) is str else Contents(item).label for item in items)))
        elif isinstance(items, dict):
            if _are_small_scalars([*items, *items.values()]):
                self._note(repr(items))
                return
            for key, item in items.items():
                self.add(key, (*path, key))
                self.add(item, (*path, key))
        elif _are_small_scalars(items):
            self._note(repr(list(items)))
        else:
            for index, item in enumerate(items):
                self.add(item, (*path, index))

    def _add_leaf(self, value: Any) -> None:
        """A date, a path or the like is known by its value, and a library's object by its type and its settings."""
        try:
            self._note(repr(encode(value)))
        except UnstorableValue:
            self._note(class_name(type(value)))
            self._note(description(value))

    def _note(self, text: str) -> None:
        self._hash.update(text.encode(errors="backslashreplace") + b"\0")


def part_name(path: Sequence[Any]) -> str:
    """Keys may be secret, so only their hashes are in it. A part's name begins with the names of those around it."""
    return "".join(f"/{Contents(key).label[:6]}" for key in path)


def part_labels(value: Any) -> dict[str, str]:
    """The labels of the first single values inside a container, nearest first, by their `part_name`."""
    labels: dict[str, str] = {}
    waiting = deque([("", value)])
    for _ in range(_MOST_PARTS):
        if not waiting:
            break
        name, part = waiting.popleft()
        container = part if isinstance(part, tuple) else container_of(part)
        if isinstance(container, dict | list | tuple):
            entries = container.copy().items() if isinstance(container, dict) else enumerate(container[:_MOST_PARTS])
            waiting += ((name + part_name([key]), item) for key, item in islice(entries, _MOST_PARTS))
        elif container is None and name:
            labels[name] = Contents(part).label[:8]
    return labels


def _are_small_scalars(items: Any) -> bool:
    """Whether `repr` shows them exactly. It refuses an integer of thousands of digits."""
    kinds = set(map(type, items))
    return kinds <= SCALARS and (int not in kinds or all(i.bit_length() < 2000 for i in items if type(i) is int))
