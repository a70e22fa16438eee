"""Follow the variables that tools close over, and tell a tool's changes to them from the program's.

A change by the program gives the data a new label, so the next call of the tool is another request. A change by a tool
does not: it goes into that call's record, and a replay makes it again. Callers hold `lock`.
"""

import os
import threading
from collections import deque
from contextlib import suppress
from types import CellType
from typing import Any
from weakref import WeakValueDictionary

from openprogram.agentic_programming.recording.identity.contents import (
    CODE,
    SCALARS,
    Contents,
    container_of,
    part_labels,
    shallow_copy,
)
from openprogram.agentic_programming.recording.identity.edits import Edit, apply, edits_between, same
from openprogram.core.values import encode
from openprogram.core.wire import digest
from openprogram.errors import UnstorableValue

LARGE = 10_000
"""Data of more items than this is not compared in full at every call, unless it has been seen to change inside."""

_FIRST_CHECKS = 16
_SHORTEST_SECRET = 12

lock = threading.RLock()
_known: "WeakValueDictionary[object, Any]" = WeakValueDictionary()
_changed_lately: "deque[Watched]" = deque(maxlen=256)  # these outlive their tools, which a next attempt may define anew


class Watched:
    """`epoch` names this memory since the program last changed it. A record of the same epoch is already in it."""

    label: str

    def __init__(self) -> None:
        self.running = 0  # tool calls that can reach it and are under way
        self.overlaps = False  # whether some of those run side by side
        self._new_epoch()

    def _new_epoch(self) -> None:
        self.epoch = ""
        self.restored: set[object] = set()

    def keep(self) -> str:
        """Note that a tool has changed it. Returns the epoch."""
        if not self.epoch:
            self.epoch = os.urandom(6).hex()
            if self not in _changed_lately:
                _changed_lately.append(self)
        return self.epoch

    def accept_program_edits(self) -> None:
        """No tool that can reach it is under way, so whatever has changed is the program's doing."""
        if edits := self.take_edits():
            self.relabel(edits)

    def take_edits(self) -> list[Edit]:
        """What has changed since the last time."""
        raise NotImplementedError

    def relabel(self, edits: list[Edit]) -> None:
        """The program itself has made these edits."""
        raise NotImplementedError

    def apply(self, edit: Edit) -> bool:
        raise NotImplementedError


class Data(Watched):
    """A container or an object, with all that it holds."""

    def __init__(self, value: Any) -> None:
        super().__init__()
        self._value = value
        self.contents = Contents(value)
        self.label = self.contents.label
        self.part_labels = part_labels(value)
        self._checks = 0

    @classmethod
    def of(cls, value: Any) -> "Data":
        found: Data | None = _known.get(id(value))
        return found or _known.setdefault(id(value), cls(value))

    def check_closely(self) -> None:
        self._checks = 0

    def take_edits(self) -> list[Edit]:
        contents = self.contents
        count = len(contents.containers)
        if contents.size > LARGE and count:
            self._checks += 1
            if self._checks > _FIRST_CHECKS and self._checks % (10 * contents.size // LARGE):
                count = int(len(contents.containers[0]) != len(contents.copies[0]))
        if not count or (count == len(contents.containers) and same(contents.containers, contents.copies)):
            return []
        edits: list[Edit] = []
        for index in range(count):
            if count == 1 or not same(contents.containers[index], contents.copies[index]):
                old = contents.copies[index]
                contents.copies[index] = shallow_copy(contents.containers[index])
                edits += edits_between(old, contents.copies[index], contents.paths[index])
        self._follow(edits)
        return edits

    def _follow(self, edits: list[Edit]) -> None:
        """Watch the containers that came in. If any left or moved, take stock anew."""
        for path, key, old, new in edits:
            if path or old:
                self._checks = 0
            if not SCALARS.issuperset(map(type, old)) or (old and len(old) != len(new) and self.contents.paths[1:]):
                self.contents = Contents(self._value)
                return
            self.contents.size += len(new) - len(old)
            if not SCALARS.issuperset(map(type, new)):
                container = self.contents.containers[self.contents.paths.index(tuple(path))]
                first = len(container) - len(new) if key is None else key
                for offset, item in enumerate(new):
                    self.contents.add(item, (*path, key if isinstance(container, dict) else first + offset))

    def relabel(self, edits: list[Edit]) -> None:
        if self.contents.size > LARGE:  # hashing it whole after each change would take quadratic time
            self.label = digest([self.label, Contents(edits).label])[:16]
        else:
            self.contents = Contents(self._value)
            self.label = self.contents.label
        self.part_labels = part_labels(self._value)
        self._new_epoch()

    def apply(self, edit: Edit) -> bool:
        return apply(self._value, edit)


class Variable(Watched):
    """A closure's cell, a name in a dict of globals, or an attribute. Only which value it has is watched here."""

    def __init__(self, holder: Any, name: str) -> None:
        super().__init__()
        self._holder = holder
        self._name = name
        self.value = self._get()
        self.relabel([])

    @classmethod
    def of(cls, holder: Any, name: str) -> "Variable":
        found: Variable | None = _known.get((id(holder), name))
        return found or _known.setdefault((id(holder), name), cls(holder, name))

    def _get(self) -> Any:
        holder = self._holder
        try:
            if type(holder) is CellType:
                return holder.cell_contents
            return holder[self._name] if type(holder) is dict else getattr(holder, self._name)
        except (ValueError, KeyError, AttributeError):
            return None

    def take_edits(self) -> list[Edit]:
        old = self.value
        self.value = self._get()
        is_equal_scalar = type(old) in SCALARS and type(old) is type(self.value) and old == self.value
        if old is self.value or is_equal_scalar:
            return []
        return [[[], None, [old], [self.value]]]

    def relabel(self, edits: list[Edit]) -> None:
        if edits and is_lazy_setup(edits[0]):
            return
        is_data = has_parts(self.value) and not isinstance(self.value, CODE)
        self.label = "" if is_data else Contents(self.value).label
        self._new_epoch()

    def apply(self, edit: Edit) -> bool:
        _, _, [old], [new] = edit
        was_as_recorded = same(self._get(), old)
        with suppress(AttributeError, TypeError):
            if type(self._holder) is CellType:
                self._holder.cell_contents = new
            elif type(self._holder) is dict:
                self._holder[self._name] = new
            else:
                setattr(self._holder, self._name, new)
        return was_as_recorded and self._get() is new


def has_parts(value: Any) -> bool:
    """Whether the value is known by what is reached through it, and not by itself."""
    return isinstance(value, (*CODE, tuple)) or container_of(value) is not None


def is_lazy_setup(edit: Edit) -> bool:
    """Whether a variable got its first client, or a copy of an environment variable such as a token.

    The next live call will get one again, so this is neither recorded nor a new value.
    """
    _, _, [old], [new] = edit
    if old is not None or has_parts(new):
        return False
    if type(new) is str:
        return len(new) >= _SHORTEST_SECRET and new in os.environ.values()
    try:
        encode(new)
    except UnstorableValue:
        return True
    return False
