"""Putting a person's values into the typed replies and the result of one item."""

import copy
import dataclasses
import threading
import typing
from collections.abc import Callable, Iterable
from typing import Any

from openprogram.core.fields import MISSING, Path, equal_rows, is_copy, kind_of, last_position, locate, value_at
from openprogram.core.protocol import Applied, FieldCorrection
from openprogram.core.values import for_display, to_plain

_JSON_TYPES = (str, bool, int, list, dict)


class CorrectedItem:
    """`applied` says which corrections were used, and what the program had without them."""

    def __init__(self, corrections: Iterable[FieldCorrection]) -> None:
        self.applied: tuple[Applied, ...] = ()
        self._corrections = list(corrections)
        self._lock = threading.Lock()

    def note_answered(self, answered: Iterable[Applied]) -> None:
        """A correction has answered its own call, so its fields need not stand in for it."""
        ids = {applied.correction for applied in answered}
        self._corrections = [each for each in self._corrections if each.correction not in ids]

    def in_reply(self, reply: Any, options: tuple[str, ...]) -> Any:
        """A route has `options`, and takes no other value."""
        corrections = [each for each in self._corrections if each.reply_path is not None]
        if options:
            corrections = [each for each in corrections if each.value in options]
        if not corrections:
            return reply
        target = _Target(reply, self._corrections, in_reply=True)
        for correction in corrections:
            self._put(target, correction, (correction.seen, correction.value) if correction.is_shared else None)
        return target.value

    def places_in(self, reply: Any) -> list[Path]:
        """The parts of a reply that a person's values stand for, in the reply itself or only in the item's result."""
        target = _Target(reply, self._corrections, in_reply=True)
        places = []
        for correction in self._corrections:
            if correction.reply_path is None:
                is_there = not correction.path or value_at(target.plain, correction.path) is not MISSING
                places += [correction.path] if is_there and not correction.edit else []
            elif not self._is_spent(correction) and (path := target.find(correction)) is not None:
                places += [] if correction.edit == "add" else target.unedited(path)
                target.reshape(path, correction)
        return places

    def in_result(self, result: Any) -> Any:
        """What the program has worked out from a corrected reply stays as it is."""
        in_replies = self.applied
        target = _Target(result, self._corrections, in_reply=False)
        for correction in self._corrections:
            place = correction.correction, correction.path
            replaced = [each.unaided for each in in_replies if (each.correction, each.path) == place]
            expected = (*replaced, correction.value) if replaced else None
            if replaced and last_position(correction.path) is not None:  # the old value may be another element's
                expected = (correction.value,)
            self._put(target, correction, expected)
        return target.value

    def _is_spent(self, correction: FieldCorrection) -> bool:
        """An element is added or removed only once."""
        return bool(correction.edit) and any(each.correction == correction.correction for each in self.applied)

    def _put(self, target: "_Target", correction: FieldCorrection, expected: tuple[Any, ...] | None) -> None:
        """With `expected`, only one of those values is replaced."""
        path = target.find(correction)
        if path is None or self._is_spent(correction):
            return
        unaided = correction.seen if correction.edit else value_at(target.plain, path)
        if expected and not any(is_copy(unaided, each) for each in expected):
            return
        if correction.edit != "add" or value_at(target.plain, path) is MISSING:  # or else the model now gives it
            try:
                target.value = _corrected(target.value, path, correction)
            except (ValueError, TypeError):  # the field has another type now
                return
            target.reshape(path, correction)
        with self._lock:
            self.applied += (Applied(correction.correction, correction.path, unaided),)


class _Target:
    """A reply or a result that is being corrected, oldest correction first.

    `plain` keeps the model's own values, but takes on each new shape, since a later correction was made to that.
    """

    def __init__(self, value: Any, corrections: list[FieldCorrection], *, in_reply: bool) -> None:
        self.value = value
        self.plain = to_plain(for_display(value))
        self._corrections = corrections
        self._in_reply = in_reply
        self._edits: list[tuple[str, Path]] = []

    def find(self, correction: FieldCorrection) -> Path | None:
        """An element that is still to be added is found past the end of its list."""
        if not correction.edit:
            return locate(self.plain, correction, self._corrections, in_reply=self._in_reply)
        *outer, position = (self._in_reply and correction.reply_path) or correction.path
        rows = value_at(self.plain, tuple(outer))
        if not isinstance(rows, list):
            return None
        equal = equal_rows(rows, correction, self._corrections, in_reply=self._in_reply)
        if correction.edit == "add":
            return (*outer, equal[-1] if len(equal) > correction.copies else len(rows))
        return (*outer, position if position in equal else equal[0]) if equal else None

    def reshape(self, path: Path, correction: FieldCorrection) -> None:
        if correction.edit == "add" and value_at(self.plain, path) is not MISSING:
            return
        if correction.edit:
            self.plain = _corrected(self.plain, path, correction, is_plain=True)
            self._edits.append((correction.edit, path))
        elif isinstance(correction.value, list | dict):
            self.plain = _changed(self.plain, path, lambda *_: correction.value)

    def unedited(self, path: Path) -> list[Path]:
        """Where the place was before any element was added or removed. It is nowhere if it is in an added one."""
        for edit, (*outer, position) in reversed(self._edits):
            depth = len(outer)
            if list(path[:depth]) == outer and len(path) > depth and path[depth] >= position:
                if edit == "add":
                    return []
                path = (*outer, path[depth] + 1, *path[depth + 1 :])
        return [path]


def _corrected(value: Any, path: Path, correction: FieldCorrection, *, is_plain: bool = False) -> Any:
    new = correction.value

    def edited(rows: Any, annotation: Any) -> Any:
        added = [new if is_plain else _new_element(new, rows, annotation)] if correction.edit == "add" else []
        return type(rows)([*(row for at, row in enumerate(rows) if at != path[-1]), *added])

    if correction.edit:
        return _changed(value, path[:-1], edited)
    return _changed(value, path, lambda old, annotation: _converted(new, old, annotation))


def _new_element(new: Any, rows: Any, annotation: Any) -> Any:
    """JSON data as the list's declared type of element, or else as one like its others."""
    if annotation is not None:
        return next(iter(_converted([new], rows, annotation)))
    other = next(iter(rows), None)
    if isinstance(other, dict) and isinstance(new, dict):
        return {name: _converted(part, other.get(name), None) for name, part in new.items()}
    return _converted(new, other, None)


def _changed(old: Any, path: Path, change: Callable[[Any, Any], Any], annotation: Any = None) -> Any:
    """A copy of `old`, with what `change` makes of the value at that path and its annotation.

    Validators do not run again: they might change other fields.
    """
    if not path:
        return change(old, annotation)
    step = path[0]
    if isinstance(old, dict):
        key = next(key for key in old if key == step or str(key) == step)
        changed = copy.copy(old)
        changed[key] = _changed(old[key], path[1:], change)
        return changed
    if type(step) is int:
        items = list(old)
        items[step] = _changed(items[step], path[1:], change)
        return type(old)(items)
    part = _changed(getattr(old, step), path[1:], change, _annotation_of(old, step))
    if hasattr(old, "model_copy"):
        return old.model_copy(update={step: part})
    if not dataclasses.is_dataclass(old):
        return old._replace(**{step: part})
    record = copy.copy(old)
    object.__setattr__(record, step, part)
    return record


def _annotation_of(record: Any, name: str) -> Any:
    if field := getattr(type(record), "__pydantic_fields__", {}).get(name):
        return field.annotation
    try:
        return typing.get_type_hints(type(record)).get(name)
    except NameError:
        return None


def _converted(new: Any, old: Any, annotation: Any) -> Any:
    """JSON data as the field's declared type, or else as the type of the value that it replaces."""
    if annotation is None:
        if new is None or old is None:
            return new
        if type(old) in _JSON_TYPES:
            if kind_of(old) != kind_of(new):
                raise TypeError(f"it is {kind_of(old)}")
            return new
        annotation = type(old)
    from pydantic import TypeAdapter

    return TypeAdapter(annotation).validate_python(new)
