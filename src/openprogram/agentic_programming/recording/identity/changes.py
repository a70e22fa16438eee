"""What one call of a tool changed in memory: noted in its record, and made again when the record is replayed."""

import itertools
from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Any, TypeVar

from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.recording.identity.contents import part_name
from openprogram.agentic_programming.recording.identity.edits import Edit
from openprogram.agentic_programming.recording.identity.memory import Variable, Watched, is_lazy_setup, lock
from openprogram.core.notices import Notice
from openprogram.core.protocol import Outcome
from openprogram.core.values import decode, encode
from openprogram.errors import UnstorableValue

T = TypeVar("T")

_numbers = itertools.count()
_enclosing: ContextVar["Changes | None"] = ContextVar("enclosing tool call", default=None)


class Changes:
    """Its note has `[name, epoch, number, is_certain, edits]` for each thing that the call changed.

    `edits` is None if they cannot be stored. They are not certain if another call ran beside this one.
    """

    def __init__(self, tool: str, names: dict[Watched, str]) -> None:
        self._tool = tool
        self._names = names
        self._outer = _enclosing.get() if names else None
        self._edits: dict[Watched, list[Any]] = {}
        self._noted: Collection[Watched] = names
        self._note: list[Any] = []
        self._changed_names: set[str] = set()

    def note_only(self, own: Collection[Watched]) -> None:
        """Keep the rest out of the record: other people's requests change it too."""
        self._noted = own

    def catch_up(self) -> None:
        """Before the call's key is made: see who has changed what since the last call. The caller holds `lock`."""
        for watched in self._names:
            if not watched.running:
                watched.accept_program_edits()
            elif self._outer and watched.running == self._outer._depth(watched):
                self._outer._add(watched, watched.take_edits())

    def run(self, work: Callable[[], T]) -> T:
        """Do the call's work, and see what it changes."""
        if not self._names:
            return work()
        with lock:
            for watched in self._names:
                watched.running += 1
                if watched.running > 1 and watched.running > self._depth(watched):
                    watched.overlaps = True
        token = _enclosing.set(self)
        try:
            return work()
        finally:
            _enclosing.reset(token)
            self._finish()

    def add_to(self, outcome: Outcome) -> None:
        outcome.memory = self._note or None
        outcome.changed_names = tuple(sorted(self._changed_names))

    def _finish(self) -> None:
        with lock:
            for watched, name in self._names.items():
                self._add(watched, watched.take_edits())
                stored = self._edits.get(watched)
                if stored and watched in self._noted:
                    edits = None if None in stored else stored
                    self._note.append([name, watched.keep(), next(_numbers), not watched.overlaps, edits])
                watched.running -= 1
                if not watched.running:
                    watched.overlaps = False

    def _depth(self, watched: Watched) -> int:
        """How many of this call and those around it can reach `watched`."""
        around = self._outer._depth(watched) if self._outer else 0
        return around + 1 if watched in self._names else around

    def _add(self, watched: Watched, edits: list[Edit]) -> None:
        """A replay of an outer call skips this one, so the outer call notes the edits too."""
        if not edits:
            return
        if type(watched) is Variable and is_lazy_setup(edits[0]):
            self._note_names(watched, edits)
            return
        try:
            stored = list(map(_encoded, edits))
        except UnstorableValue:
            stored = [None]
        call: Changes | None = self
        while call:
            call._edits.setdefault(watched, []).extend(stored)
            call._note_names(watched, edits)
            call = call._outer

    def _note_names(self, watched: Watched, edits: list[Edit]) -> None:
        if watched not in self._names or watched not in self._noted:
            return
        name = self._names[watched].rstrip("'")
        if isinstance(watched, Variable):
            self._changed_names.add(f"{name}/")
        else:
            self._changed_names.update(f"{name}{part_name(_edited_path(edit))}/" for edit in edits)

    def restore(self, note: list[Any]) -> None:
        """Make the changes in a replayed record."""
        by_name = {name: watched for watched, name in self._names.items()}
        doubtful = set()
        with lock:
            for name, epoch, number, is_certain, stored in note:
                watched = by_name.get(name)
                if watched is None:
                    doubtful.add(name.rstrip("'"))
                elif epoch != watched.epoch and (epoch, number) not in watched.restored:
                    watched.keep()
                    watched.restored.add((epoch, number))
                    if not (self._apply(watched, stored) and is_certain):
                        doubtful.add(name.rstrip("'"))
        for name in sorted(doubtful):
            text = (
                f"{self._tool} changed `{name}` in memory when it ran. It was replayed, and that change could not be "
                f"made again with certainty, so `{name}` may be wrong. Have the tool return the data instead"
            )
            current().host.warn(Notice(text, name, missing="input"))

    def _apply(self, watched: Watched, stored: list[Any] | None) -> bool:
        missing: list[str] = []
        edits = decode(stored, missing)
        if edits is None or missing:
            return False
        fitted = [watched.apply(edit) for edit in edits]
        self._add(watched, watched.take_edits())
        return all(fitted)


def _edited_path(edit: Edit) -> list[Any]:
    """That of a dict's entry, or of a whole list or set: the positions in those mean nothing once they have changed."""
    path, key, _, _ = edit
    return [*path, key] if type(key) is str else list(path)


def _encoded(edit: Edit) -> Any:
    """Most edits hold a few words or small numbers, and need no encoding."""
    path, key, old, new = edit
    for item in (*path, key, *old, *new):
        if not (item is None or type(item) is str or (type(item) is int and item.bit_length() < 64)):
            return encode(edit, whole=True)
    return edit
