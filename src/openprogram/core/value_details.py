"""What the plain encoding of a value leaves out: its subclass, its other attributes, and settings such as `maxlen`."""

import contextlib
import copy
import dataclasses
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import datetime, time
from enum import Enum
from types import FunctionType
from typing import Any

from openprogram.errors import UnstorableValue

_BASES: tuple[Any, ...] = (defaultdict, Counter, OrderedDict, dict, list, tuple, str, int, float)
_FACTORY_NAMES = {"list", "dict", "set", "int", "float", "str", "collections", "defaultdict", "Counter", "deque"}


def details_of(value: Any) -> dict[str, Any]:
    """Plain data, but for the classes under "class" and "factory". Raises UnstorableValue if some cannot be kept."""
    kind = type(value)
    if isinstance(value, Enum):
        return {}
    details: dict[str, Any] = {}
    if kind is deque and value.maxlen is not None:
        details["maxlen"] = value.maxlen
    if kind in (datetime, time) and value.fold and not value.tzinfo:
        details["fold"] = 1
    if isinstance(value, defaultdict):
        details |= _factory(value.default_factory)
    if hasattr(kind, "__pydantic_fields__") and hasattr(value, "model_fields_set"):
        if unset := kind.__pydantic_fields__.keys() - value.model_fields_set:
            details["unset"] = sorted(unset)
    elif dataclasses.is_dataclass(kind):
        details |= _attributes(value, {field.name for field in dataclasses.fields(kind)})
    elif isinstance(value, _BASES) and kind not in _BASES:
        details |= _attributes(value, set())
        if not hasattr(value, "_asdict"):
            details["class"] = kind
    return details


def _attributes(value: Any, known: set[str]) -> dict[str, Any]:
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()) if name[:2] != "__"]
    found = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    own = getattr(value, "__dict__", {})
    is_own_dict = own is value  # as in a dict whose items are its attributes
    if not is_own_dict:
        found |= own
    others = {name: item for name, item in found.items() if name not in known and name != "__orig_class__"}
    if others:
        return {"attributes": others}
    return {"is_own_dict": True} if is_own_dict else {}


def _factory(factory: Any) -> dict[str, Any]:
    """A function such as `lambda: 0` always gives the same value, so that value can stand for it."""
    if factory is None or isinstance(factory, type):
        return {"factory": factory}
    code = factory.__code__ if isinstance(factory, FunctionType) else None
    if code is None or code.co_freevars or not _FACTORY_NAMES.issuperset(code.co_names):
        raise UnstorableValue("a defaultdict with this default_factory cannot be recorded. Return dict(...) of it")
    return {"default": factory()}


def with_details(value: Any, details: dict[str, Any]) -> Any:
    """The value as it was. A subclass's own constructor ran when it was made, so it does not run again."""
    if "maxlen" in details:
        return deque(value, details["maxlen"])
    if "fold" in details:
        return value.replace(fold=1)
    for name in details.get("unset", ()):
        value.model_fields_set.discard(name)
    if "factory" in details:
        value = defaultdict(details["factory"], value)
    elif "default" in details:
        value = defaultdict(lambda: copy.deepcopy(details["default"]), value)
    if "class" in details:
        value = _as_subclass(details["class"], value)
    if details.get("is_own_dict"):
        object.__setattr__(value, "__dict__", value)
    for name, item in details.get("attributes", {}).items():
        object.__setattr__(value, name, item)
    return value


def _as_subclass(kind: Any, value: Any) -> Any:
    base = next(base for base in _BASES if issubclass(kind, base))
    with contextlib.suppress(TypeError):
        made = base.__new__(kind, value)
        if isinstance(value, dict):
            for key, item in value.items():
                base.__setitem__(made, key, item)
        elif base is list:
            list.extend(made, value)
        if base is defaultdict:
            made.default_factory = value.default_factory
        return made
    return kind(value)  # a type written in C, such as time.struct_time
