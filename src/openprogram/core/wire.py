"""The protocol's dataclasses as JSON, and back with every type checked. Each call passes through here several times."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import MISSING, fields
from functools import cache
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


@cache
def _defaults(kind: type) -> tuple[tuple[str, Any], ...]:
    return tuple((field.name, field.default) for field in fields(kind))


def _non_default_fields(value: Any) -> dict[str, Any]:
    found = {}
    for name, default in _defaults(type(value)):  # type: ignore[arg-type]
        item = getattr(value, name)
        if item is not default and (default is MISSING or item != default):
            found[name] = item
    return found


def _encoder(*, ensure_ascii: bool = True, sort_keys: bool = False) -> Callable[[Any], str]:
    """Stored keys are hashes of this JSON, so its bytes must never change."""
    return json.JSONEncoder(
        ensure_ascii=ensure_ascii,
        sort_keys=sort_keys,
        separators=(",", ":"),
        check_circular=False,
        default=_non_default_fields,
    ).encode


dumps = _encoder()
"""ASCII JSON, so that a lone surrogate or a NUL survives any database. Fields at their defaults are left out."""

dumps_unicode = _encoder(ensure_ascii=False)
_canonical = _encoder(sort_keys=True)


def digest_with(value: Any, **changes: Any) -> str:
    """The digest of a dataclass with these fields changed to values other than their defaults."""
    return digest(_non_default_fields(value) | changes)


def digest(value: Any) -> str:
    """The key of a request."""
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:32]


def load(kind: type[T], data: Any) -> T:
    """Rebuild a value of `kind` from parsed JSON. Raises TypeError if it does not fit."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise TypeError(str(error)) from None
