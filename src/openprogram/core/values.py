"""Python values as JSON that brings them back exactly. Whatever JSON lacks is written as `{"$": tag, "v": ...}`."""

import base64
import dataclasses
import math
import re
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from enum import Enum
from pathlib import PurePath
from typing import Any

from openprogram.core.value_details import details_of, with_details
from openprogram.core.wire import dumps
from openprogram.errors import UnstorableValue

MAX_DEPTH = 100

_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (tuple, set, frozenset, deque)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_PLAIN_BASES: list[Any] = [str, int, float, list, tuple]
_TEXTUAL = {"decimal:Decimal", "fractions:Fraction", "uuid:UUID", "builtins:complex", "builtins:float"}
_LEAVES: dict[str, Callable[[Any], Any]] = {
    "int": lambda text: int(text, 16),
    "bytes": base64.b64decode,
    "bytearray": lambda text: bytearray(base64.b64decode(text)),
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "datetime": datetime.fromisoformat,
    "timedelta": lambda parts: timedelta(*parts),
}


@dataclasses.dataclass(slots=True)
class Encoded:
    """Data that is already encoded, which `encode` hands on as it is."""

    data: Any


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def find_class(name: str) -> type | None:
    """A class of the standard library or of a module that is already imported."""
    module, _, path = name.partition(":")
    if module not in sys.modules and module.partition(".")[0] in sys.stdlib_module_names:
        __import__(module)
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) else None


def encode(value: Any, depth: int = 0, whole: bool = False) -> Any:
    """Raises UnstorableValue for a value that is not data.

    A subclass of a built-in type becomes that type, and an object loses all but its fields, unless it must be `whole`.
    """
    kind = type(value)
    if value is None or kind is str or kind is bool:
        return value
    if kind is int:
        return value if value.bit_length() < 4096 else {"$": "int", "v": hex(value)}
    if kind is float and math.isfinite(value):
        return value
    if depth > MAX_DEPTH:
        raise UnstorableValue(f"a value that contains itself, or nests over {MAX_DEPTH} deep, cannot be recorded")
    depth += 1
    if kind is list:
        return [encode(item, depth, whole) for item in value]
    if kind is dict and "$" not in value and all(type(key) is str for key in value):
        return {key: encode(item, depth, whole) for key, item in value.items()}
    if kind is Encoded:
        return value.data
    data = _encode_other(value, depth, whole)
    return _with_details(data, value, depth) if whole else data


def _with_details(data: Any, value: Any, depth: int) -> Any:
    details = details_of(value)
    classes = {name: class_name(details[name]) for name in ("class", "factory") if details.get(name)}
    try:
        stored = encode({name: item for name, item in details.items() if name not in classes}, depth, whole=True)
    except UnstorableValue as error:
        if isinstance(value, str | int | float):  # such as a parser's text, which points back into its document
            return data
        raise UnstorableValue(f"a {type(value).__name__} cannot be recorded with all its attributes: {error}") from None
    return {"$": "detailed", "v": data, "details": stored, "classes": classes} if details else data


def _encode_other(value: Any, depth: int, whole: bool) -> Any:
    kind = type(value)
    if _SEQUENCES.get(kind.__name__) is kind:
        items = [encode(item, depth, whole) for item in value]
        return {"$": kind.__name__, "v": sorted(items, key=dumps) if isinstance(value, set | frozenset) else items}
    if isinstance(value, dict):
        tag = kind.__name__ if _MAPPINGS.get(kind.__name__) is kind else "dict"
        return {"$": tag, "v": [[encode(key, depth, whole), encode(item, depth, whole)] for key, item in value.items()]}
    return _encode_leaf(value) or _encode_object(value, depth, whole)


def _encode_leaf(value: Any) -> dict[str, Any] | None:
    kind = type(value)
    if kind in (bytes, bytearray):
        return {"$": kind.__name__, "v": base64.b64encode(value).decode()}
    if kind in (date, time, datetime):
        data = {"$": kind.__name__, "v": value.isoformat()}
        if zone := getattr(getattr(value, "tzinfo", None), "key", None):
            data["zone"] = zone
        return data
    if kind is timedelta:
        return {"$": "timedelta", "v": [value.days, value.seconds, value.microseconds]}
    if isinstance(value, PurePath):  # its class moves between Python versions
        return {"$": "text", "class": f"pathlib:{kind.__name__}", "v": str(value)}
    if class_name(kind) in _TEXTUAL or kind.__module__ == "ipaddress":
        return {"$": "text", "class": class_name(kind), "v": str(value)}
    return None


def _encode_object(value: Any, depth: int, whole: bool) -> Any:
    kind = type(value)
    if isinstance(value, Enum):
        return {"$": "enum", "class": class_name(kind), "v": encode(value.value, depth, whole)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return {"$": "object", "class": class_name(kind), "v": encode(dict(value._asdict()), depth)}
    if dataclasses.is_dataclass(kind):
        state = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
        return {"$": "object", "class": class_name(kind), "v": encode(state, depth, whole)}
    if hasattr(kind, "__pydantic_fields__"):
        private = {"private": encode(value.__pydantic_private__, depth, whole)} if value.__pydantic_private__ else {}
        return {"$": "object", "class": class_name(kind), "v": encode(dict(value), depth, whole), **private}
    for base in _PLAIN_BASES:
        if isinstance(value, base):
            return encode(base(value), depth, whole)
    if kind.__module__.startswith("pydantic") and kind.__name__.endswith(("Url", "Dsn", "Email")):
        return {"$": "text", "class": class_name(kind), "v": str(value)}
    if class_name(kind) == "re:Pattern":
        return {"$": "pattern", "v": encode(value.pattern), "flags": value.flags}
    raise UnstorableValue(
        f"a value of type {kind.__name__} cannot be recorded. Use plain data, a dataclass or a Pydantic model"
    )


def decode(data: Any, missing: list[str] | None = None) -> Any:
    """The value again. An object whose class is gone or changed comes back as plain data, and is named in `missing`."""
    if type(data) is list:
        return [decode(item, missing) for item in data]
    if type(data) is not dict:
        return data
    if "$" not in data:
        return {key: decode(item, missing) for key, item in data.items()}
    tag = data["$"]
    inner = decode(data["v"], missing)
    if "zone" in data:
        from zoneinfo import ZoneInfo

        value = _LEAVES[tag](inner)
        zone = ZoneInfo(data["zone"])
        return value.astimezone(zone) if tag == "datetime" else value.replace(tzinfo=zone)
    if tag in _LEAVES:
        return _LEAVES[tag](inner)
    if tag == "pattern":
        return re.compile(inner, data["flags"])
    try:
        if tag == "detailed":
            classes = {name: find_class(path) for name, path in data["classes"].items()}
            if None in classes.values():
                raise TypeError(classes)
            return with_details(inner, decode(data["details"], missing) | classes)
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](inner)
        if tag in _MAPPINGS:
            return _MAPPINGS[tag](dict(inner))
        kind: Any = find_class(data["class"])
        return _rebuild(kind, inner, decode(data.get("private"))) if tag == "object" else kind(inner)
    except (TypeError, ValueError, AttributeError):
        if missing is not None:
            missing.append(data.get("class") or next(iter(data.get("classes", {}).values()), tag))
        return inner


def _rebuild(kind: Any, state: dict[str, Any], private: dict[str, Any] | None) -> Any:
    """Constructors and validators ran when the value was made, and might change it if they ran again."""
    if issubclass(kind, tuple):
        return kind(**state)
    if dataclasses.is_dataclass(kind):
        if state.keys() != {field.name for field in dataclasses.fields(kind)}:
            raise TypeError(kind)
        value = object.__new__(kind)  # type: ignore[arg-type]
        for name, item in state.items():
            object.__setattr__(value, name, item)
        return value
    if not hasattr(kind, "model_construct") or not state.keys() >= kind.model_fields.keys():
        raise TypeError(kind)
    model = kind.model_construct(**state)
    if private:
        model.__pydantic_private__.update(private)
    return model


def to_plain(data: Any) -> Any:
    """Encoded data without its tags, for people and for `--json`. Safe on data from a worker: it finds no class."""
    if isinstance(data, list):
        return [to_plain(item) for item in data]
    if not isinstance(data, dict):
        return data
    if "$" not in data or "v" not in data:
        return {key: to_plain(item) for key, item in data.items()}
    inner = to_plain(data["v"])
    if data["$"] in list(_MAPPINGS):
        return {key if isinstance(key, str) else dumps(key): item for key, item in inner}
    return inner


def for_display(value: Any) -> Any:
    """`encode`, for a value that is only ever shown."""
    try:
        return encode(value)
    except UnstorableValue:
        return repr(value)


def is_default(name: str, value: Any, defaults: dict[str, Any]) -> bool:
    """Whether an encoded argument is its parameter's default. To Python 1 equals True, but not to a tool."""
    return name in defaults and dumps(value) == dumps(defaults[name])
