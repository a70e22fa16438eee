"""Turn a request's `schema` or `choices` into a provider's structured output, and read the reply back."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from openprogram.core import typed_replies
from openprogram.core.protocol import ModelRequest
from openprogram.models.schema_notes import shape_and_notes
from openprogram.models.verdicts import CONFIDENCE, CONFIDENCE_SCHEMA

_BOX = "final_value"
_CLOSED = {"additionalProperties": False}
_REASON = {"type": "string", "description": "Why, in one short sentence."}
_ROOM_FOR_A_REASON = 200  # tokens
_LEAD_IN = re.compile(r'(?:\s*\{\s*"\w+"\s*:)?[\W_]*')  # markup, or the first key of an object
_STRICT_KEYWORDS = ("type", "enum", "const", "required", "description", "$ref")
_UNSUITED_KEYWORDS = ("prefixItems", "allOf", "not", "if", "patternProperties", "additionalProperties")


def reply_schema(request: ModelRequest) -> dict[str, Any] | None:
    """The schema to send. Providers want an object at the top, so any other value is put in a box."""
    schema = request.schema
    if schema is None:
        if not request.choices or (request.max_tokens or _ROOM_FOR_A_REASON) < _ROOM_FOR_A_REASON:
            return None
        fields = {_BOX: {"type": "string", "enum": list(request.choices)}, "reason": _REASON}
        schema = {"type": "object", "properties": fields, "required": list(fields)}
    if schema.get("type") == "object":
        return _with_confidence(schema) if typed_replies.is_judgment(request) else schema
    inner = {keyword: value for keyword, value in schema.items() if keyword != "$defs"}
    definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    return {"type": "object", "properties": {_BOX: inner}, "required": [_BOX], **_CLOSED, **definitions}


def _with_confidence(schema: dict[str, Any]) -> dict[str, Any]:
    """It comes last, so that the model has given its reason by then."""
    fields = {**schema.get("properties", {}), CONFIDENCE: CONFIDENCE_SCHEMA}
    return {**schema, "properties": fields, "required": [*schema.get("required", ()), CONFIDENCE]}


def with_schema_apart(request: ModelRequest) -> ModelRequest:
    """The request to send with structured output. That has the reply's shape, so the prompt keeps only the notes."""
    if request.choices and reply_schema(request):
        return typed_replies.choice_in_json(request)
    if request.schema is None or not typed_replies.is_instructed(request):
        return request
    shape, notes = shape_and_notes(request.schema)
    box = "" if shape.get("type") == "object" else f', under the key "{_BOX}" of an object'
    words = "\n".join([f"{typed_replies.ASK_FOR_JSON}{box}.", *notes])
    return replace(typed_replies.reworded(request, words), schema=shape)


def boxed(request: ModelRequest) -> ModelRequest:
    """The request with its schema in a box, in the prompt too."""
    schema = reply_schema(request)
    assert schema is not None
    return replace(typed_replies.reworded(request, typed_replies.instruction(schema)), schema=schema)


def unboxed(request: ModelRequest, text: str) -> str:
    """The reply without its box: a value, or a choice and then its reason. One with no box is left as it is."""
    if _BOX not in text or _BOX not in (reply_schema(request) or {}).get("properties", ()):
        return text
    try:
        box = json.loads(text[text.find("{", text.rfind("</think>") + 1) : text.rfind("}") + 1])
        value = box[_BOX]
    except (ValueError, RecursionError, LookupError):
        return text
    if request.schema is None:
        return f"{value}: {box['reason']}" if box.get("reason") else str(value)
    return text if request.schema.get("type") == "object" else json.dumps(value, ensure_ascii=False)


def strict_schema(schema: dict[str, Any], *, allow_optional: bool) -> dict[str, Any] | None:
    """The schema in the subset that strict decoding takes, or None if that would change its shape.

    Bounds and patterns are left out; the caller's validation still holds the reply to them.
    """

    def narrowed(node: Any) -> dict[str, Any]:
        if not isinstance(node, dict) or any(node.get(keyword, False) is not False for keyword in _UNSUITED_KEYWORDS):
            raise LookupError
        if "$ref" in node and "$defs" not in node:
            return {"$ref": node["$ref"]}
        strict = {keyword: node[keyword] for keyword in _STRICT_KEYWORDS if keyword in node}
        if variants := node.get("anyOf") or node.get("oneOf"):
            strict["anyOf"] = [narrowed(variant) for variant in variants]
        elif node["type"] == "array":
            strict["items"] = narrowed(node["items"])
        elif node["type"] == "object":
            if not allow_optional and set(node["properties"]) != set(node.get("required", ())):
                raise LookupError
            strict["additionalProperties"] = False
        for group in ("properties", "$defs"):
            if group in node:
                strict[group] = {name: narrowed(child) for name, child in node[group].items()}
        if node.get("type") == "object" and "properties" not in node:
            raise LookupError
        return strict

    try:
        return narrowed(schema)
    except LookupError:
        return None


def probabilities(choices: Sequence[str], logprobs: Sequence[dict[str, Any]]) -> dict[str, float] | None:
    """Each choice's likelihood at the token where the answer starts. None if that token does not tell them apart."""
    try:
        return _probabilities(choices, logprobs) if choices else None
    except (AttributeError, LookupError, TypeError):  # the server's entries are not in OpenAI's form
        return None


def _probabilities(choices: Sequence[str], logprobs: Sequence[dict[str, Any]]) -> dict[str, float] | None:
    lead_in = _LEAD_IN.match("".join(entry["token"] for entry in logprobs))
    remaining = lead_in.end() if lead_in else 0
    for entry in logprobs:
        remaining -= len(entry["token"])
        if remaining < 0:
            break
    else:
        return None
    if len(_begun_by(entry["token"], choices)) != 1:
        return None
    likelihood = dict.fromkeys(choices, 0.0)
    for candidate in entry.get("top_logprobs") or [entry]:
        matches = _begun_by(candidate["token"], choices)
        if len(matches) == 1:
            likelihood[matches[0]] = min(1.0, likelihood[matches[0]] + math.exp(min(0.0, candidate["logprob"])))
    return likelihood


def _begun_by(token: str, choices: Sequence[str]) -> list[str]:
    start = re.sub(r"^[\W_]+|[\W_]+$", "", token).casefold()
    return [choice for choice in choices if start and choice.casefold().startswith(start)]
