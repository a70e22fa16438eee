"""The JSON schema of a package's entry. Its annotations are rebuilt as types for Pydantic; none of its code runs."""

import ast
import collections.abc
import contextlib
import datetime
import decimal
import functools
import json
import typing
import uuid
import warnings
from typing import Annotated, Any, Literal

import docstring_parser
import pydantic
from pydantic.json_schema import GenerateJsonSchema

from openprogram.errors import Refused
from openprogram.packages import Package, Parameter
from openprogram.packages.interface import field_call
from openprogram.packages.snapshot import committed
from openprogram.packages.source import entry, modules

Schema = dict[str, Any]

_MAX_NAMES = 500
"""Definitions are written out where they are used, so that many of them could otherwise multiply without end."""
_MAX_DEPTH = 30
_CLASSES = (
    str,
    bytes,
    int,
    float,
    bool,
    list,
    dict,
    set,
    frozenset,
    tuple,
    decimal.Decimal,
    uuid.UUID,
    datetime.date,
    datetime.datetime,
    collections.abc.Sequence,
    collections.abc.Mapping,
)
_TYPES: dict[str, Any] = {
    **{kind.__name__: kind for kind in _CLASSES},
    **{name: getattr(typing, name) for name in ("Optional", "Union", "List", "Dict", "Tuple", "Iterable")},
    "Path": str,  # Pydantic's "path" is no format of JSON Schema
}


@functools.lru_cache(maxsize=4096)
def entry_schema(package: Package) -> Schema:
    """The arguments as one object, which callers must not change. What the source leaves open takes any value."""
    types = _Types(package)
    properties = {}
    required = []
    for parameter in package.declared:
        properties[parameter.name], is_required = _parameter_schema(parameter, types)
        if is_required:
            required.append(parameter.name)
    for name, text in types.parameter_help().items():
        if name in properties:
            properties[name] = {"description": text, **properties[name]}
    return {"type": "object", "properties": properties, "required": required}


def task_first(package: Package, arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Named arguments as `openprogram run NAME TASK --arg ...` passes them, so that a run has the same target."""
    if "task" in arguments and package.parameters and package.parameters[0].name == "task":
        return (arguments["task"],), {name: value for name, value in arguments.items() if name != "task"}
    return (), arguments


def plain_type(annotation: ast.expr) -> Any:
    """The type, if its values are written as literals. Otherwise None."""
    names = {_name(node) for node in ast.walk(annotation) if isinstance(node, ast.Name | ast.Attribute)}
    is_quoted = isinstance(annotation, ast.Constant)
    if is_quoted or not names <= {"str", "int", "float", "bool", "list", "dict", "Optional", "Literal", "Any"}:
        return None
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        return _Types(Package("")).of(annotation)
    return None


def _parameter_schema(parameter: Parameter, types: "_Types") -> tuple[Schema, bool]:
    """Its schema, and whether it is required."""
    try:
        field = _field(_expression(parameter.default) if parameter.default else None)
        implied = str if parameter.name == "task" else _TYPES.get(type(field.default).__name__, Any)
        kind = types.of(_expression(parameter.annotation)) if parameter.annotation else implied
        is_plain = not (field.metadata or field.description)
        schema = dict(_schema(kind if is_plain else Annotated[kind, field]))
    except Exception:  # Pydantic has many ways to refuse a type that someone else wrote
        return {}, parameter.default is None
    if not field.is_required() and field.default_factory is None:
        schema["default"] = field.default
    return schema, field.is_required()


@functools.lru_cache(maxsize=256)
def _schema(kind: Any) -> Schema:
    with warnings.catch_warnings(action="ignore"):
        schema = pydantic.TypeAdapter(kind).json_schema(schema_generator=_Untitled)
    definitions = schema.pop("$defs", {})
    for model in (schema, *definitions.values()):
        model.pop("title", None)

    def inlined(part: Any) -> Any:
        if isinstance(part, dict) and isinstance(part.get("$ref"), str):
            definition = definitions[part["$ref"].rpartition("/")[2]]
            part = definition | {key: value for key, value in part.items() if key != "$ref"}
        if isinstance(part, dict):
            return {key: inlined(value) for key, value in part.items()}
        return [*map(inlined, part)] if isinstance(part, list) else part

    return dict(inlined(schema))


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _Types:
    """Turns annotations into types. What it does not know, or meets inside itself, is `Any`."""

    def __init__(self, package: Package) -> None:
        self._package = package
        self._inside: list[str] = []
        self._names = 0

    @functools.cached_property
    def _definitions(self) -> dict[str, ast.AST]:
        """The package's classes and aliases by name, and its entry. Reading them takes Git, so few packages do."""
        found: dict[str, ast.AST] = {}
        with contextlib.suppress(Refused):
            snapshot = committed(self._package.name, self._package.commit)
            for _, tree in sorted(modules(snapshot), key=lambda module: module[0] == "workflow.py"):
                for node in tree.body:
                    match node:
                        case ast.ClassDef(name):
                            found[name] = node
                        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)) if node.value:
                            found[name] = node.value
            found[self._package.name] = entry(snapshot)
        return found

    def parameter_help(self) -> dict[str, str]:
        if not any(heading in self._package.summary for heading in ("Args:", "Parameters", ":param")):
            return {}
        function = self._definitions.get(self._package.name)
        text = ast.get_docstring(function) if isinstance(function, ast.FunctionDef) else None
        return {it.arg_name: it.description for it in docstring_parser.parse(text or "").params if it.description}

    def of(self, node: ast.AST | None) -> Any:
        match node:
            case ast.Constant(str(text)):  # Pydantic must never get a string, which it would evaluate
                return self.of(_expression(text))
            case ast.Constant(value) if value in (None, ...):
                return value
            case ast.BinOp(left, ast.BitOr(), right):
                options = (self.of(left), self.of(right))
                return Any if Any in options else _TYPES["Union"][options]
            case ast.Subscript(generic, inner):
                return self._generic(generic, inner.elts if isinstance(inner, ast.Tuple) else [inner])
            case ast.ClassDef():
                return self._class(node)
            case ast.Name() | ast.Attribute():
                return self._named(_name(node))
        return Any

    def _named(self, name: str) -> Any:
        self._names += 1
        if name in _TYPES or name in self._inside or self._names > _MAX_NAMES or len(self._inside) > _MAX_DEPTH:
            return _TYPES.get(name, Any)
        self._inside.append(name)
        try:
            return self.of(self._definitions.get(name))
        finally:
            self._inside.pop()

    def _generic(self, generic: ast.expr, inner: list[ast.expr]) -> Any:
        name = _name(generic)
        if name == "Literal":
            return Literal[tuple(map(_literal, inner))]
        if name in ("Annotated", "Required", "NotRequired"):
            fields = [_field(item) for item in inner[1:] if field_call(item)]
            return Annotated[self.of(inner[0]), *fields] if fields else self.of(inner[0])
        arguments = tuple(map(self.of, inner))
        if name not in _TYPES:
            return Any
        return _TYPES[name][arguments[0] if len(arguments) == 1 else arguments]

    def _class(self, node: ast.ClassDef) -> Any:
        if any(_name(base).endswith("Enum") for base in node.bases):
            return Literal[tuple(_literal(item.value) for item in node.body if isinstance(item, ast.Assign))]
        bases = [base for base in map(self.of, node.bases) if hasattr(base, "model_fields")]
        is_partial = any(keyword.arg == "total" for keyword in node.keywords)
        fields: dict[str, Any] = {}
        for item in node.body:
            if isinstance(item, ast.AnnAssign) and not _name(item.target).startswith("_"):
                is_optional = is_partial or ast.unparse(item.annotation).startswith("NotRequired")
                default: ast.AST | None = item.value
                if default is None and is_optional:
                    default = node  # no literal, so `_field` takes it for a default of unknown value
                fields[_name(item.target)] = (self.of(item.annotation), _field(default))
        if not (fields or bases):
            return Any
        with warnings.catch_warnings(action="ignore"):
            return pydantic.create_model(node.name, __base__=tuple(bases) or None, **fields)


def _field(default: ast.AST | None) -> Any:
    """A default, or a `Field(...)`, as Pydantic's. A default that is no literal is known only to exist."""
    given: dict[str, ast.AST] = {"default": default} if default else {}
    if call := field_call(default):
        given = {"default": call.args[0]} if call.args else {}
        given |= {keyword.arg or "": keyword.value for keyword in call.keywords}
    options: dict[str, Any] = {}
    for name, node in given.items():
        try:
            options[name] = _literal(node)
        except (ValueError, TypeError):
            if name in ("default", "default_factory") and ast.unparse(node) != "...":
                options["default_factory"] = object
    with warnings.catch_warnings(action="ignore"):
        return pydantic.Field(**options)


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _name(node: ast.AST) -> str:
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return node.attr
    return ""


def _literal(node: Any) -> Any:
    """The value as JSON holds it. Raises ValueError or TypeError if it is no such literal."""
    return json.loads(json.dumps(ast.literal_eval(node), allow_nan=False, ensure_ascii=False).encode())
