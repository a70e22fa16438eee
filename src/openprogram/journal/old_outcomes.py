"""Brings outcomes up to date that were stored before journal format 3, in a journal or in an export."""

from typing import Any

from openprogram.core.values import decode

_CHANGES_ATTRIBUTE = "__openprogram_changes__"


def updated_outcome(kind: str, outcome: dict[str, Any]) -> dict[str, Any]:
    if kind == "model":
        return _with_neutral_reasoning(outcome)
    return _with_memory_apart(outcome) if kind == "tool" else outcome


def _with_memory_apart(outcome: dict[str, Any]) -> dict[str, Any]:
    """A tool's changes to memory were wrapped around its result, or were an attribute of its exception."""
    value = outcome.get("value")
    if isinstance(value, dict) and value.get("$") == "noted":
        return outcome | {"value": value["v"], "memory": value["note"]}
    state = outcome.get("failure", {}).get("state") or {}
    attributes = dict(state.get("attributes", {}))
    note = attributes.pop(_CHANGES_ATTRIBUTE, None)
    if note is None:
        return outcome
    failure = outcome["failure"] | {"state": state | {"attributes": attributes}}
    return outcome | {"failure": failure, "memory": decode(note)}


def _with_neutral_reasoning(outcome: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept a reply's reasoning as Anthropic's own blocks."""
    reply = outcome.get("value") or {}
    if not isinstance(reply.get("opaque"), list):
        return outcome
    opaque = {"parts": [_part_of(block) for block in reply["opaque"]], "provider_name": "anthropic"}
    return outcome | {"value": reply | {"opaque": opaque}}


def _part_of(block: dict[str, Any]) -> dict[str, Any]:
    thinking = {"kind": "thinking", "provider_name": "anthropic"}
    if block["type"] == "thinking":
        return thinking | {"content": block.get("thinking", ""), "signature": block.get("signature")}
    if block["type"] == "redacted_thinking":
        return thinking | {"id": "redacted_thinking", "signature": block.get("data")}
    return {"kind": "tool-call" if block["type"] == "tool_use" else block["type"]}
