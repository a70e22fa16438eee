"""What the JSON schema of an `output` type says of each value."""

from typing import Annotated, Any, TypeAlias, TypeVar

T = TypeVar("T")
Schema = dict[str, Any]

DERIVED = "derived"

_JSON_TYPES = {
    dict: ("object",),
    list: ("array",),
    str: ("string",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number", "integer"),
    type(None): ("null",),
}


class _DerivedMark:
    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> Schema:
        return {**handler(core_schema), DERIVED: True}

    def __repr__(self) -> str:
        return DERIVED


Derived: TypeAlias = Annotated[T, _DerivedMark()]
"""`summary: Derived[str]` is a field that the model works out, so `extract` does not look for it in the document."""


def without_marks(schema: Any) -> Any:
    """As a model gets it. Some providers refuse a keyword that they do not know."""
    if isinstance(schema, list):
        return list(map(without_marks, schema))
    if not isinstance(schema, dict):
        return schema
    return {name: without_marks(part) for name, part in schema.items() if not (name == DERIVED and part is True)}


def choices(schema: Any, root: Schema) -> list[Schema]:
    """Each form that it allows, with references followed. A form keeps what is said of them all, such as a default."""
    if not isinstance(schema, dict):
        return [{}]
    shared = {name: part for name, part in schema.items() if name not in ("$ref", "anyOf", "oneOf")}
    if "$ref" in schema:
        forms = [root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2])]
    else:
        forms = schema.get("anyOf") or schema.get("oneOf") or []
    return [choice | shared for form in forms for choice in choices(form, root)] or [schema]


def form_of(data: Any, forms: list[Schema]) -> Schema:
    """The one that the data fits best."""

    def fit(form: Schema) -> tuple[bool, bool, int]:
        has_type = form.get("type") in _JSON_TYPES[type(data)]
        fields = form.get("properties", {}) if isinstance(data, dict) else {}
        fitting = [name for name in fields if name in data and fields[name].get("const", data[name]) == data[name]]
        return is_listed(data, form), has_type, len(fitting)

    return forms[0] if len(forms) == 1 else max(forms, key=fit)


def is_listed(data: Any, form: Schema) -> bool:
    """Whether it is a value of a `Literal` or an `Enum`."""
    return data in form.get("enum", ()) or ("const" in form and data == form["const"])


def is_list(forms: list[Schema]) -> bool:
    return all(form.get("type") == "array" for form in forms)


def is_ignored(name: str, data: dict[str, Any], form: Schema) -> bool:
    """Whether the type drops this field of a reply. One that may stand in for an alias is not dropped."""
    is_unknown = "properties" in form and name not in form["properties"] and not form.get("additionalProperties")
    return is_unknown and data.keys() >= set(form.get("required", ()))


def part_at(form: Schema, step: str | int) -> Any:
    if isinstance(step, str):
        return form.get("properties", {}).get(step, form.get("additionalProperties"))
    first = form.get("prefixItems", [])
    return first[step] if step < len(first) else form.get("items")


def with_optional_fields(schema: Schema, root: Schema, outer: tuple[str, ...] = ()) -> Schema:
    """For one part of a document, which may lack any field. The records of a list must still be whole."""
    forms = []
    for form in choices(schema, root):
        form = {name: part for name, part in form.items() if name not in ("$defs", "default", "minItems")}
        if "properties" in form and form.get("title") not in outer:
            inside = (*outer, form.get("title", ""))
            fields = {name: with_optional_fields(part, root, inside) for name, part in form["properties"].items()}
            form = form | {"properties": fields}
        if "prefixItems" in form:
            form = form | {"prefixItems": [with_optional_fields(part, root, outer) for part in form["prefixItems"]]}
        forms.append(form)
    is_container = all(form.get("type") in ("object", "array") for form in forms)
    if not is_container and all(form.get("type") != "null" for form in forms):
        forms.append({"type": "null"})
    optional = forms[0] if len(forms) == 1 else {"anyOf": forms}
    return optional | {"$defs": root["$defs"]} if schema is root and "$defs" in root else optional
