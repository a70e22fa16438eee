"""What makes two calls of a `@tool` the same call."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from openprogram.agentic_programming._source import Source
from openprogram.core.protocol import Effect
from openprogram.core.values import encode, for_display
from openprogram.core.wire import digest, dumps


@dataclass(slots=True)
class Request:
    """One call of a tool. `shown` is its encoded arguments, and the keys are those of the protocol's `Call`."""

    shown: dict[str, Any]
    key: str
    other_keys: tuple[str, ...] = ()


class Identity:
    """Works out the keys for one tool's calls."""

    def __init__(self, function: Callable[..., Any], effect: Effect, key: Callable[..., object] | None) -> None:
        signature = inspect.signature(function)
        self._name, self._effect, self._key = function.__name__, effect, key
        self._source, self._bind = Source(function), _binder(signature)
        self._defaults = {
            p.name: dumps(for_display(p.default)) for p in signature.parameters.values() if p.default is not p.empty
        }

    def request(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request:
        name, key, defaults = self._name, self._key, self._defaults
        try:
            given = self._bind(args, kwargs)
            shown = {parameter: (for_display if key else encode)(value) for parameter, value in given.items()}
        except TypeError as error:
            raise type(error)(f"{name}(): {error}") from None
        if key:
            identity = encode(key(*args, **kwargs))
        elif defaults:  # naming a default, or adding one to the tool, must not make a new call of it
            identity = {p: value for p, value in shown.items() if p not in defaults or dumps(value) != defaults[p]}
        else:
            identity = shown
        parts = [name, identity] if self._effect == "once" else [name, identity, self._source.fingerprint]
        return Request(shown, digest(parts))


def _binder(signature: inspect.Signature) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    """Arguments by name. `Signature.bind` costs a tenth of a replay, so the commonest case goes round it."""
    names = list(signature.parameters)
    is_plain = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in signature.parameters.values())

    def bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if is_plain and not kwargs and len(args) == len(names):
            return dict(zip(names, args, strict=True))
        return signature.bind(*args, **kwargs).arguments

    return bind
