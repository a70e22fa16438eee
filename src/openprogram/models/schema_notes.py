"""Part a schema into its shape, for structured output, and what a model must read to fill it in, for the prompt.

Many servers only hold the reply to a schema, and never show it to the model.
"""

import json
from typing import Any

_LIMITS = (
    "enum",
    "format",
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
    "examples",
)
_NAMED_PARTS = ("properties", "$defs")
_LISTED_PARTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_MEMBERS = ("items", "additionalProperties")


def shape_and_notes(schema: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The schema without its descriptions, and a line for each part that has a description or a limit."""
    notes: list[str] = []

    def shape(node: Any, place: str) -> Any:
        if not isinstance(node, dict):
            return node
        kept = dict(node)
        facts = [kept.pop("description")] if "description" in kept else []
        facts += [f"{limit} {json.dumps(node[limit], ensure_ascii=False)}" for limit in _LIMITS if limit in node]
        if facts:
            notes.append(f"- {place or 'The answer'}: {'; '.join(facts)}")
        for word in _NAMED_PARTS:
            if word in node:
                lead = f"{place}." if place and word == "properties" else ""
                kept[word] = {name: shape(part, lead + name) for name, part in node[word].items()}
        for word in _LISTED_PARTS:
            if word in node:
                kept[word] = [shape(part, place) for part in node[word]]
        for word in _MEMBERS:
            if word in node:
                kept[word] = shape(node[word], f"{place}[]")
        return kept

    return shape(schema, ""), notes
