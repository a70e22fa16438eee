"""Putting a person's values into the typed replies and the result of one item."""

import copy
import dataclasses
import threading
import typing
from collections.abc import Iterable
from typing import Any

from openprogram.core.fields import MISSING, Path, is_copy, kind_of, last_position, locate, value_at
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
        plain = to_plain(for_display(reply)) if corrections else None
        for correction in corrections:
            path = locate(plain, correction, self._corrections, in_reply=True)
            expected = (correction.seen, correction.value) if correction.is_shared else None
            reply = self._put(reply, plain, path, correction, expected)
        return reply

    def places_in(self, reply: Any) -> list[Path]:
        """The parts of a reply that a person's values stand for, in the reply itself or only in the item's result."""
        plain = to_plain(for_display(reply))
        places = []
        for correction in self._corrections:
            if correction.reply_path is not None:
                places.append(locate(plain, correction, self._corrections, in_reply=True))
            elif not correction.path or value_at(plain, correction.path) is not MISSING:
                places.append(correction.path)
        return [place for place in places if place is not None]

    def in_result(self, result: Any) -> Any:
        """What the program has worked out from a corrected reply stays as it is."""
        in_replies = self.applied
        plain = to_plain(for_display(result))
        for correction in self._corrections:
            place = correction.correction, correction.path
            replaced = [each.unaided for each in in_replies if (each.correction, each.path) == place]
            expected = (*replaced, correction.value) if replaced else None
            if replaced and last_position(correction.path) is not None:  # the old value may be another element's
                expected = (correction.value,)
            path = locate(plain, correction, self._corrections, in_reply=False)
            result = self._put(result, plain, path, correction, expected)
        return result

    def _put(
        self, value: Any, plain: Any, found: Path | None, correction: FieldCorrection, expected: tuple[Any, ...] | None
    ) -> Any:
        """`plain` is the value before any correction. With `expected`, only one of those values is replaced."""
        if found is None:
            return value
        unaided = value_at(plain, found)
        if expected and not any(is_copy(unaided, each) for each in expected):
            return value
        try:
            value = _with_value(value, found, correction.value, None)
        except (ValueError, TypeError):  # the field has another type now
            return value
        with self._lock:
            self.applied += (Applied(correction.correction, correction.path, unaided),)
        return value


def _with_value(old: Any, path: Path, new: Any, annotation: Any) -> Any:
    """A copy of `old` with `new` at that path. Validators do not run again: they might change other fields."""
    if not path:
        return _converted(new, old, annotation)
    step = path[0]
    if isinstance(old, dict):
        key = next(key for key in old if key == step or str(key) == step)
        changed = copy.copy(old)
        changed[key] = _with_value(old[key], path[1:], new, None)
        return changed
    if type(step) is int:
        items = list(old)
        items[step] = _with_value(items[step], path[1:], new, None)
        return type(old)(items)
    part = _with_value(getattr(old, step), path[1:], new, _annotation_of(old, step))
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
