"""Checking a person's value against what a call may return."""

import json
from collections.abc import Callable
from typing import Any

from openprogram.core.fields import Path, is_number, kind_of, value_at
from openprogram.core.values import encode, to_plain
from openprogram.errors import Refused, UnstorableValue
from openprogram.host.edits.pending import chosen_option
from openprogram.journal import StoredCall
from openprogram.journal.store import parse
from openprogram.journal.views import call_info


def value_for_model_call(call: StoredCall, given: Any) -> Any:
    """JSON data that fits the verdicts, the options or the `output=` type. Text is read as JSON where that fits."""
    schema = parse(call.accepts or "{}") or {"type": "string"}
    if schema.keys() == {"enum"}:
        if type(given) is bool:
            given = "YES" if given else "NO"
        return chosen_option(str(given), schema["enum"])
    readings = [_plain(given)] if schema.get("type") == "string" else _readings(given)
    return _first_that_fits(schema, readings, lambda value: value)


def value_for_field(data: Any, path: Path, schema: dict[str, Any] | None, given: Any, checked: Any = None) -> Any:
    """JSON data that fits the reply's `schema` at that path. With none, it is of the same kind as the value there.

    The schema counts only if it describes the data, or else `checked`.
    """
    old = value_at(data, path)
    readings = _readings(given)
    if isinstance(old, str) and given != "null":
        readings.reverse()
    if schema and _validator(schema).is_valid(checked or data):  # it is not if the fields have aliases
        value = _first_that_fits(schema, readings, lambda value: _with_value(data, path, value), at=path)
        is_decimal = isinstance(old, str) and is_number(old) and _validator(schema).is_valid(_with_value(data, path, 1))
        if is_decimal and value is not None and not is_number(value):
            raise Refused("it must be a number, such as 12.50")
        return value
    kind = kind_of(old)
    for value in readings:
        if kind is None or value is None or kind_of(value) == kind:
            return value
    raise Refused(f"it must be {kind}")


def value_for_element(data: Any, path: Path, schema: dict[str, Any] | None, given: Any) -> Any:
    """JSON data that may be added to the list at that path."""
    rows = value_at(data, path)
    longer = _with_value(data, path, [*rows, rows[0] if rows else None])
    return value_for_field(longer, (*path, len(rows)), schema, given, checked=data)


def _with_value(data: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    changed = data.copy()
    changed[path[0]] = _with_value(data[path[0]], path[1:], value)
    return changed


def _validator(schema: dict[str, Any]) -> Any:
    """The schema came from the worker. An empty registry keeps its references from being fetched."""
    from jsonschema import Draft202012Validator as Validator
    from referencing import Registry

    return Validator(schema, registry=Registry(), format_checker=Validator.FORMAT_CHECKER)


def _first_that_fits(schema: dict[str, Any], readings: list[Any], whole: Callable[[Any], Any], at: Path = ()) -> Any:
    """`whole` puts a reading in its place in the data that the schema describes. Only faults `at` that place count."""
    from jsonschema.exceptions import best_match

    validator = _validator(schema)
    problems = []
    for value in readings:
        errors = [error for error in validator.iter_errors(whole(value)) if _are_in_line(tuple(error.path), at)]
        if not errors:
            return value
        problems.append(best_match(errors))
    where = ".".join(map(str, problems[0].absolute_path))
    cause = f"{where}: {problems[0].message}" if where else problems[0].message
    raise Refused(f"it does not fit the call's type: {cause[:300]}")


def _are_in_line(one: Path, other: Path) -> bool:
    return one[: len(other)] == other[: len(one)]


def value_for_tool(call: StoredCall, given: Any) -> Any:
    """Encoded data of the same kind as the tool's last result, if it had one, and of its annotated type."""
    if call.trait == "question":
        return chosen_option(str(given), call_info(call).prompt["options"])
    outcome = parse(call.outcome or "{}")
    old = outcome.get("value")
    is_tagged = isinstance(old, dict) and "$" in old
    kind = kind_of(to_plain(old)) if is_tagged or not outcome.get("corrected") else None
    value = _plain(given) if kind == "text" else _readings(given)[0]
    if not kind and isinstance(given, str) and isinstance(value, int | float) and json.dumps(value) != given:
        value = given  # it may be text, such as 1.50, and the tool's annotation will tell
    if kind and kind_of(value) != kind:
        raise Refused(f"{call.name} returns {kind}. Give the value as JSON")
    if call.accepts and not is_tagged:
        readings = [value] if kind else _readings(given)
        value = _first_that_fits(parse(call.accepts), readings, lambda value: value)
    if not is_tagged:
        return encode(value)
    if old["$"] == "object" and value.keys() != old["v"].keys():
        raise Refused(f"{call.name} returns an object with the fields {', '.join(old['v'])}")
    is_pairs = kind == "an object" and isinstance(old["v"], list)
    return {**old, "v": encode([*map(list, value.items())] if is_pairs else value)}


def _readings(given: Any) -> list[Any]:
    if not isinstance(given, str):
        return [_plain(given)]
    try:
        return [json.loads(given, parse_constant=str), given]
    except (ValueError, RecursionError):
        return [given]


def _plain(given: Any) -> Any:
    try:
        return to_plain(encode(given))
    except UnstorableValue as error:
        raise Refused(str(error)) from None
