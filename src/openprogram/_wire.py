"""The protocol's dataclasses as JSON, and back with every type checked."""

import hashlib
import json
import types
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

T = TypeVar("T")


@cache
def _defaults(kind: type) -> dict[str, Any]:
    return {field.name: field.default for field in fields(kind)}


@cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def _set_fields(value: Any) -> dict[str, Any]:
    kind: Any = type(value)
    return {
        name: item
        for name, default in _defaults(kind).items()
        if (item := getattr(value, name)) is not default and (default is MISSING or item != default)
    }


dumps = json.JSONEncoder(separators=(",", ":"), default=_set_fields, check_circular=False).encode
"""ASCII JSON, so that a lone surrogate or a NUL survives any database. Fields at their defaults are left out."""

_canonical = json.JSONEncoder(separators=(",", ":"), default=_set_fields, check_circular=False, sort_keys=True).encode


def digest(value: Any) -> str:
    """The key of a request."""
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:32]


def load(kind: type[T], data: Any) -> T:
    """Rebuild a value of `kind` from parsed JSON. Raises TypeError if it does not fit."""
    loaded: T = _load(kind, data)
    return loaded


def _load(kind: Any, data: Any) -> Any:
    if kind is Any or type(data) is kind or (kind is float and type(data) is int):
        return data
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):  # only ever `X | None`
        return None if data is None else _load(arguments[0], data)
    if origin is Literal and data in arguments:
        return data
    if origin is tuple and isinstance(data, list):
        return tuple(_load(arguments[0], item) for item in data)
    if origin is dict and isinstance(data, dict):
        return {key: _load(arguments[1], item) for key, item in data.items()}
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(data, dict):
        hints = _hints(kind)
        return kind(**{name: _load(hints.get(name, Any), item) for name, item in data.items()})
    raise TypeError(f"expected {kind}, not {type(data).__name__}")
