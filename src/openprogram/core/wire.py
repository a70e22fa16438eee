"""The protocol's dataclasses as JSON, and back with every type checked."""

import hashlib
import json
import types
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

T = TypeVar("T")


@cache
def _defaults(kind: type) -> dict[str, Any]:
    return {field.name: field.default for field in fields(kind)}


def _set_fields(value: Any) -> dict[str, Any]:
    kind: Any = type(value)
    return {
        name: item
        for name, default in _defaults(kind).items()
        if (item := getattr(value, name)) is not default and (default is MISSING or item != default)
    }


dumps = json.JSONEncoder(separators=(",", ":"), default=_set_fields, check_circular=False).encode
"""ASCII JSON, so that a lone surrogate or a NUL survives any database. Fields at their defaults are left out."""

dumps_unicode = json.JSONEncoder(
    separators=(",", ":"), default=_set_fields, check_circular=False, ensure_ascii=False
).encode

_canonical = json.JSONEncoder(separators=(",", ":"), default=_set_fields, check_circular=False, sort_keys=True).encode


def digest(value: Any) -> str:
    """The key of a request."""
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:32]


def load(kind: type[T], data: Any) -> T:
    """Rebuild a value of `kind` from parsed JSON. Raises TypeError if it does not fit."""
    loaded: T = _loader(kind)(data)  # type: ignore[arg-type]
    return loaded


@cache
def _loader(kind: Any) -> Callable[[Any], Any]:
    origin, arguments = get_origin(kind), get_args(kind)

    def checked(data: Any, fits: bool) -> Any:
        if not fits:
            raise TypeError(f"expected {getattr(kind, '__name__', kind)}, not {type(data).__name__}")
        return data

    if kind is Any:
        return lambda data: data
    if origin is Literal:
        return lambda data: checked(data, data in arguments)
    if origin in (Union, types.UnionType):  # only ever `X | None`
        inner = _loader(arguments[0])
        return lambda data: None if data is None else inner(data)
    if origin is tuple:
        inner = _loader(arguments[0])
        return lambda data: tuple(map(inner, checked(data, type(data) is list)))
    if origin is dict:
        inner = _loader(arguments[1])
        return lambda data: {key: inner(item) for key, item in checked(data, type(data) is dict).items()}
    if isinstance(kind, type) and is_dataclass(kind):
        loaders = {name: _loader(hint) for name, hint in get_type_hints(kind).items()}
        return lambda data: kind(
            **{
                name: loaders[name](item)
                for name, item in checked(data, type(data) is dict and data.keys() <= loaders.keys()).items()
            }
        )
    return lambda data: data if type(data) is kind else checked(data, kind is float and type(data) is int)
