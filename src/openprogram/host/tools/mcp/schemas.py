"""Rewrites a tool's JSON schema as one plain object. Providers refuse a whole request for a union at a root."""

from typing import Any

_COMBINING = ("allOf", "anyOf", "oneOf", "$ref")
_MAX_BRANCHES = 1000

Schema = dict[str, Any]


def without_root_union(schema: Schema) -> tuple[Schema, str]:
    """A schema that accepts all that this one does, and in words the choice that it no longer states."""
    if not any(word in schema for word in _COMBINING):
        return schema, ""
    merger = _Merger(schema)
    properties, required = merger.merge(schema, 0)
    rest = {key: value for key, value in schema.items() if key not in (*_COMBINING, "additionalProperties")}
    return {**rest, "type": "object", "properties": properties, "required": required}, " ".join(merger.rules)


class _Merger:
    def __init__(self, root: Schema) -> None:
        self.rules: list[str] = []
        self._root = root
        self._left = _MAX_BRANCHES  # references may form a loop

    def merge(self, schema: Any, depth: int) -> tuple[Schema, list[str]]:
        """The properties of all branches, and those that every choice requires."""
        self._left -= 1
        if not isinstance(schema, dict) or self._left < 0 or depth > 16:
            return {}, []
        properties = dict(_part(schema, "properties", dict))
        required = [name for name in _part(schema, "required", list) if isinstance(name, str)]
        for branch in [*_part(schema, "allOf", list), self._referred(_part(schema, "$ref", str))]:
            more, needed = self.merge(branch, depth + 1)
            properties = more | properties
            required = required + needed
        for word in ("anyOf", "oneOf"):
            choices = [self.merge(branch, depth + 1) for branch in _part(schema, word, list)]
            if choices:
                properties = _any_of([more for more, _ in choices]) | properties
                required += [name for name in choices[0][1] if all(name in needed for _, needed in choices)]
                described = "; ".join(_in_words(*choice) for choice in choices)
                self.rules.append(f"Give one of these sets of arguments: {described}.")
        return properties, list(dict.fromkeys(required))

    def _referred(self, reference: str) -> Any:
        found: Any = self._root if reference.startswith("#/") else None
        for step in reference.split("/")[1:]:
            found = found.get(step) if isinstance(found, dict) else None
        return found


def _part(schema: Schema, key: str, kind: type) -> Any:
    return schema[key] if isinstance(schema.get(key), kind) else kind()


def _any_of(choices: list[Schema]) -> Schema:
    forms: dict[str, list[Any]] = {}
    for properties in choices:
        for name, form in properties.items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    return {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in forms.items()}


def _in_words(properties: Schema, required: list[str]) -> str:
    words = []
    for name in dict.fromkeys([*required, *properties]):
        form = properties.get(name)
        value = f"={form['const']!r}" if isinstance(form, dict) and "const" in form else ""
        note = "" if name in required else " (optional)"
        words.append(name + value + note)
    return ", ".join(words) or "none"
