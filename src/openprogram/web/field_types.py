"""The kind of input that a cell is corrected with, and reading what was typed into one."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any, Literal

from openprogram.core.fields import Path, is_number, last_name, parts_of
from openprogram.core.text import as_text
from openprogram.errors import Refused
from openprogram.journal.items import Item
from openprogram.journal.store import parse

Kind = Literal["text", "number", "integer", "decimal", "date", "time", "datetime", "choice"]

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"\d\d:\d\d(:\d\d)?"
_PATTERNS = {"date": re.compile(_DATE), "time": re.compile(_TIME), "datetime": re.compile(f"{_DATE}T{_TIME}")}
_STORED_KINDS: dict[str, Kind] = {"decimal:Decimal": "decimal", "time": "time", "datetime": "datetime"}
_EXAMPLES = {"date": "2024-12-31", "time": "23:59", "datetime": "2024-12-31T23:59"}
_MOST_DIGITS = 100
_MOST_FORMS = 100


@dataclass(frozen=True)
class FieldType:
    """A decimal is a number that is stored as text. One that `may_be_blank` takes None."""

    kind: Kind
    choices: tuple[Any, ...] = ()
    may_be_blank: bool = False

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "integer", "decimal")

    def fits(self, value: Any) -> bool:
        if value is None:
            return True
        if self.kind == "choice":
            return any(type(value) is type(choice) and value == choice for choice in self.choices)
        if self.kind in ("number", "integer"):
            return type(value) is int or (type(value) is float and self.kind == "number")
        if self.kind in _PATTERNS:
            return isinstance(value, str) and bool(_PATTERNS[self.kind].fullmatch(value))
        return isinstance(value, str) and (self.kind == "text" or is_number(value))

    def read(self, typed: str) -> Any:
        """The value as plain data. The host checks it against the rest of the field's type."""
        if not typed.strip() and self.may_be_blank:
            return None
        if self.kind == "text":
            return typed
        if not typed.strip():
            raise Refused("it cannot be blank")
        if self.kind == "choice":
            for choice in self.choices:
                if as_text(choice).split() == typed.split():
                    return choice
            raise Refused(f"it must be one of {', '.join(map(as_text, self.choices))}")
        if self.is_numeric:
            return self._number(typed)
        if not self.fits(typed.strip()):
            raise Refused(f"it must be written as {_EXAMPLES[self.kind]} is")
        return typed.strip()

    def _number(self, typed: str) -> Any:
        try:
            number = Decimal(typed)
        except InvalidOperation:
            number = Decimal("NaN")
        if not number.is_finite() or math.fabs(number.adjusted()) > _MOST_DIGITS:
            raise Refused("it must be a number, such as 12.50")
        if self.kind == "decimal":
            return f"{number:f}"
        if self.kind == "integer" and number != int(number):
            raise Refused("it must be a whole number")
        return int(number) if self.kind == "integer" or number.as_tuple().exponent == 0 else float(number)


_YES_OR_NO = FieldType("choice", (True, False))


class FieldTypes:
    """What the `output=` types of an item's calls say of each name."""

    def __init__(self, item: Item) -> None:
        calls = item.typed_calls
        self._schemas = list(dict.fromkeys(call.accepts for call in calls if call.accepts and call.name != "judge"))
        self._stored = dict(_stored_kinds(parse(item.outcome)["value"], ())) if '"$"' in item.outcome else {}
        self._by_name: dict[str, list[FieldType]] = defaultdict(list)
        for schema in self._schemas:
            for name, found in _declared(schema):
                self._by_name[name].append(found)

    def of_elements(self, name: str) -> dict[Path, FieldType]:
        """The fields of the elements of the list with that name. There are none unless each is a single value."""
        names = next(filter(None, (_fields_of_elements(schema, name) for schema in self._schemas)), None)
        wanted: dict[Path, str] = {(each,): each for each in names} if names else {(): name}
        is_known = all(self._by_name.get(each) for each in wanted.values())
        return {path: self._by_name[each][0] for path, each in wanted.items()} if is_known else {}

    def of(self, path: Path, value: Any) -> FieldType:
        """A value that the program has made or changed has only its own kind. A route's may have any name."""
        routes = [each for each in self._by_name.get("", ()) if each.kind == "choice" and value is not None]
        stored = [FieldType(self._stored[path])] if path in self._stored else []
        for declared in (*self._by_name.get(last_name(path), ()), *routes, *stored):
            if declared.fits(value):
                return declared
        if isinstance(value, bool):
            return replace(_YES_OR_NO, may_be_blank=True)
        if isinstance(value, int | float):
            return FieldType("number", may_be_blank=True)
        if isinstance(value, str) and _PATTERNS["date"].fullmatch(value):
            return FieldType("date", may_be_blank=True)
        return FieldType("text", may_be_blank=value is None)


def _stored_kinds(data: Any, path: Path) -> Iterator[tuple[Path, Kind]]:
    """The places in encoded data whose values are text only as plain data."""
    if isinstance(data, dict) and "$" in data:
        if kind := _STORED_KINDS.get(str(data.get("class") or data["$"])):
            yield path, kind
        elif data["$"] in ("object", "tuple"):
            yield from _stored_kinds(data.get("v"), path)
    elif isinstance(data, dict | list):
        for step, part in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _stored_kinds(part, (*path, step))


def _fields_of_elements(schema_text: str, name: str) -> list[str]:
    root = parse(schema_text)
    lists = (part for path, part in parts_of(root) if path[-2:] == ("properties", name))
    return [field for schema in lists for form in _forms(schema, root) for field in form.get("properties", ())]


@lru_cache(maxsize=64)
def _declared(schema_text: str) -> list[tuple[str, FieldType]]:
    """Each field's name and type. That of a list is its elements', and the whole reply has no name."""
    root = parse(schema_text)
    fields = [("", root)]
    for path, part in parts_of(root):
        if path[-1:] == ("properties",) and isinstance(part, dict):
            fields += part.items()
    found = []
    for name, schema in fields:
        forms = list(_forms(schema, root))
        may_be_blank = any(form.get("type") == "null" for form in forms)
        found += [(name, replace(each, may_be_blank=may_be_blank)) for each in _types(forms)]
    return found


def _forms(schema: Any, root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The single values that the schema allows. A reference may lead back to where it stands."""
    waiting = [schema]
    for _ in range(_MOST_FORMS):
        form = waiting.pop(0) if waiting else None
        if not isinstance(form, dict):
            continue
        if "$ref" in form:
            waiting.append(root.get("$defs", {}).get(str(form["$ref"]).rpartition("/")[2]))
        elif "items" in form:
            waiting.append(form["items"])
        elif alternatives := form.get("anyOf") or form.get("oneOf"):
            waiting += alternatives
        else:
            yield form


def _types(forms: list[dict[str, Any]]) -> Iterator[FieldType]:
    choices = [choice for form in forms for choice in form.get("enum", [form.get("const")]) if choice is not None]
    plain = [form for form in forms if not form.keys() & {"enum", "const"} and form.get("type") != "null"]
    if choices and not plain:
        yield FieldType("choice", tuple(choices))
    if [form.get("type") for form in plain] == ["number", "string"]:  # as pydantic describes a Decimal
        yield FieldType("decimal")
    for form in plain:
        match form.get("type"), form.get("format"):
            case "boolean", _:
                yield _YES_OR_NO
            case ("number" | "integer") as kind, _:
                yield FieldType(kind)
            case "string", ("date" | "time") as kind:
                yield FieldType(kind)
            case "string", "date-time":
                yield FieldType("datetime")
            case "string", _:
                yield FieldType("text")
