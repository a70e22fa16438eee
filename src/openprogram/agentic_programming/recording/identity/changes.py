"""What one call of a tool changed in memory: noted in its record, and made again when the record is replayed."""

import itertools
from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Any

from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.recording.identity.contents import SCALARS
from openprogram.agentic_programming.recording.identity.edits import Edit
from openprogram.agentic_programming.recording.identity.memory import Variable, Watched, has_parts, lock
from openprogram.core.values import Encoded, decode, encode
from openprogram.errors import UnstorableValue

_ATTRIBUTE = "__openprogram_changes__"
_numbers = itertools.count()
_enclosing: ContextVar["Changes | None"] = ContextVar("enclosing tool call", default=None)


class Changes:
    """Its note has `[name, epoch, number, is_certain, edits]` for each thing that the call changed.

    `edits` is None if they cannot be stored. They are not certain if another call ran beside this one.
    """

    __slots__ = ("_edits", "_has_run", "_noted", "_outer", "_tool", "_watched")

    def __init__(self, tool: str, watched: dict[Watched, str]) -> None:
        self._tool, self._watched = tool, watched
        self._outer = _enclosing.get() if watched else None
        self._edits: dict[Watched, list[Any]] = {}
        self._has_run = False
        self._noted: Collection[Watched] = watched

    def note_only(self, own: Collection[Watched]) -> None:
        """Keep the rest out of the record: other people's requests change it too."""
        self._noted = own

    def catch_up(self) -> None:
        """Before the call's key is made: see who has changed what since the last call. The caller holds `lock`."""
        for watched in self._watched:
            if not watched.running:
                if edits := watched.take_edits():
                    watched.relabel(edits)
            elif self._outer and watched.running == self._outer._depth(watched):
                self._outer._add(watched, watched.take_edits())

    def run(self, work: Callable[[], Any]) -> Encoded:
        """The result of `work`, with a note if it changed anything. An exception carries the note too."""
        self._has_run = True
        if not self._watched:
            return Encoded(encode(work(), whole=True))
        with lock:
            for watched in self._watched:
                watched.running += 1
                if watched.running > 1 and watched.running > self._depth(watched):
                    watched.overlaps = True
        token = _enclosing.set(self)
        try:
            value = encode(work(), whole=True)
        except BaseException as error:
            vars(error).pop(_ATTRIBUTE, None)
            if note := self._finish():
                vars(error)[_ATTRIBUTE] = note
            raise
        finally:
            _enclosing.reset(token)
        note = self._finish()
        return Encoded({"$": "noted", "v": value, "note": note} if note else value)

    def _finish(self) -> list[Any]:
        note = []
        with lock:
            for watched, name in self._watched.items():
                if edits := watched.take_edits():
                    self._add(watched, edits)
                if (stored := self._edits.get(watched)) and watched in self._noted:
                    is_certain = not watched.overlaps
                    note.append([name, watched.keep(), next(_numbers), is_certain, None if None in stored else stored])
                watched.running -= 1
                if not watched.running:
                    watched.overlaps = False
        return note

    def _depth(self, watched: Watched) -> int:
        """How many of this call and those around it can reach `watched`."""
        return (watched in self._watched) + (self._outer._depth(watched) if self._outer else 0)

    def _add(self, watched: Watched, edits: list[Edit]) -> None:
        """A replay of an outer call skips this one, so the outer call notes the edits too."""
        if not edits or (type(watched) is Variable and _is_lazy_setup(*edits[0][2], *edits[0][3])):
            return
        try:
            stored = list(map(_encoded, edits))
        except UnstorableValue:
            stored = [None]
        call: Changes | None = self
        while call:
            call._edits.setdefault(watched, []).extend(stored)
            call = call._outer

    def restore(self, stored: Any) -> Any:
        """Make the changes in a replayed record. Returns the stored result without its note."""
        if type(stored) is not dict or stored.get("$") != "noted":
            return stored
        if not self._has_run:
            self._restore(stored["note"])
        return stored["v"]

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """Make the changes of a call whose exception was replayed."""
        if error is not None and (note := vars(error).pop(_ATTRIBUTE, None)) and not self._has_run:
            self._restore(note)

    def _restore(self, note: list[Any]) -> None:
        by_name, doubtful = {name: watched for watched, name in self._watched.items()}, []
        with lock:
            for name, epoch, number, is_certain, stored in note:
                if (watched := by_name.get(name)) is None:
                    doubtful.append(name)
                elif epoch != watched.epoch and (epoch, number) not in watched.restored:
                    watched.keep()
                    watched.restored.add((epoch, number))
                    if not (self._apply(watched, stored) and is_certain):
                        doubtful.append(name)
        for name in {name.rstrip("'") for name in doubtful}:
            current().host.warn(
                f"{self._tool} changed `{name}` in memory when it ran. It was replayed, and that change could not be "
                f"made again with certainty, so `{name}` may be wrong. Have the tool return the data instead"
            )

    def _apply(self, watched: Watched, stored: list[Any] | None) -> bool:
        missing: list[str] = []
        edits = decode(stored, missing)
        if edits is None or missing:
            return False
        fitted = [watched.apply(edit) for edit in edits]
        self._add(watched, watched.take_edits())
        return all(fitted)


NO_CHANGES = Changes("", {})
"""For every call of a tool that closes over nothing."""


def _encoded(edit: Edit) -> Any:
    """Most edits hold a few words or small numbers, and need no encoding."""
    path, key, old, new = edit
    for item in (*path, key, *old, *new):
        if not (item is None or type(item) is str or (type(item) is int and item.bit_length() < 64)):
            return encode(edit, whole=True)
    return edit


def _is_lazy_setup(old: Any, new: Any) -> bool:
    """Whether a variable got its first client or connection. The next live call will make one again."""
    if old is not None or type(new) in SCALARS or has_parts(new):
        return False
    try:
        encode(new)
    except UnstorableValue:
        return True
    return False
