"""The protocol's dataclasses as JSON, and back with every type checked. Each call passes through here several times."""

import hashlib
import json
import types
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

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
    loaded: T = loader(kind)(data)  # type: ignore[arg-type]
    return loaded


@cache
def loader(kind: Any) -> Callable[[Any], Any]:
    """What `load` does for one kind."""
    origin = get_origin(kind)
    arguments = get_args(kind)

    def checked(data: Any, fits: bool) -> Any:
        if not fits:
            raise TypeError(f"expected {getattr(kind, '__name__', kind)}, not {type(data).__name__}")
        return data

    if kind is Any:
        return lambda data: data
    if origin is Literal:
        return lambda data: checked(data, data in arguments)
    if origin in (Union, types.UnionType):  # only ever `X | None`
        inner = loader(arguments[0])
        return lambda data: None if data is None else inner(data)
    if origin is tuple:
        inner = loader(arguments[0])
        return lambda data: tuple(map(inner, checked(data, type(data) is list)))
    if origin is dict:
        inner = loader(arguments[1])
        return lambda data: {key: inner(item) for key, item in checked(data, type(data) is dict).items()}
    if isinstance(kind, type) and is_dataclass(kind):
        return _dataclass_loader(kind, checked)
    return lambda data: data if type(data) is kind else checked(data, kind is float and type(data) is int)


def _without_none(hint: Any) -> Any:
    return get_args(hint)[0] if isinstance(hint, types.UnionType) else hint


def _dataclass_loader(kind: type, checked: Callable[[Any, bool], Any]) -> Callable[[Any], Any]:
    hints = get_type_hints(kind)
    loaders = {name: loader(hint) for name, hint in hints.items()}
    plain_types = {name: _without_none(hint) for name, hint in hints.items()}

    def load_fields(data: Any) -> Any:
        if type(data) is not dict or not data.keys() <= loaders.keys():
            checked(data, False)
        values = data.copy()
        for name, item in data.items():
            plain = plain_types[name]
            if type(item) is not plain and plain is not Any:  # most fields need no more than this look
                values[name] = loaders[name](item)
        return kind(**values)

    return load_fields
