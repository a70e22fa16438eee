"""Checking a person's value against what a call may return."""

import json
from typing import Any

from openprogram.core.values import encode, to_plain
from openprogram.errors import Refused, UnstorableValue
from openprogram.host.edits.pending import chosen_option
from openprogram.journal import StoredCall
from openprogram.journal.store import parse
from openprogram.journal.views import call_info

_JSON_TYPES = {
    str: "text",
    bool: "true or false",
    int: "a number",
    float: "a number",
    list: "a list",
    dict: "an object",
}


def value_for_model_call(call: StoredCall, given: Any) -> Any:
    """JSON data that fits the verdicts, the options or the `output=` type. Text is read as JSON where that fits."""
    schema = parse(call.accepts or "{}") or {"type": "string"}
    if schema.keys() == {"enum"}:
        if type(given) is bool:
            given = "YES" if given else "NO"
        return chosen_option(str(given), schema["enum"])
    from jsonschema import Draft202012Validator as Validator
    from referencing import Registry

    # The schema came from the worker. An empty registry keeps its references from being fetched.
    validator = Validator(schema, registry=Registry(), format_checker=Validator.FORMAT_CHECKER)
    readings = [_plain(given)] if schema.get("type") == "string" else _readings(given)
    for value in readings:
        if validator.is_valid(value):
            return value
    problem = next(validator.iter_errors(readings[0]))
    where = ".".join(map(str, problem.path)) + ": " if problem.path else ""
    raise Refused(f"it does not fit the call's type: {where}{problem.message[:300]}")


def value_for_tool(call: StoredCall, given: Any) -> Any:
    """Encoded data of the same kind as the tool's last result, if it had one."""
    if call.trait == "question":
        return chosen_option(str(given), call_info(call).prompt["options"])
    outcome = parse(call.outcome or "{}")
    old = outcome.get("value")
    is_tagged = isinstance(old, dict) and "$" in old
    kind = _JSON_TYPES.get(type(to_plain(old))) if is_tagged or not outcome.get("corrected") else None
    value = _plain(given) if kind == "text" else _readings(given)[0]
    if not kind and isinstance(given, str) and isinstance(value, int | float) and json.dumps(value) != given:
        value = given  # it may be text, such as 1.50, and the tool's annotation will tell
    if kind and _JSON_TYPES.get(type(value)) != kind:
        raise Refused(f"{call.name} returns {kind}. Give the value as JSON")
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
