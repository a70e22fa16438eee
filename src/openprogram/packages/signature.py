"""The JSON schema of a package's entry, read from its source. None of the package's code runs."""

import ast
import contextlib
import functools
import json
from collections.abc import Sequence
from typing import Any

import docstring_parser

from openprogram.errors import Refused
from openprogram.packages import Package
from openprogram.packages.snapshot import committed
from openprogram.packages.source import entry, modules

Schema = dict[str, Any]

_MAX_NAMES = 500
"""Definitions are written out where they are used, so that many of them could otherwise multiply without end."""
_PLAIN: dict[str, Schema] = {
    **{name: {"type": "string"} for name in ("str", "bytes", "Path", "PurePath")},
    **{name: {"type": "number"} for name in ("float", "Decimal")},
    **{name: {"type": "object"} for name in ("dict", "Dict", "Mapping")},
    **{name: {"type": "array", "items": {}} for name in ("list", "List", "Sequence", "Iterable", "set", "frozenset")},
    "tuple": {"type": "array", "items": {}},
    "int": {"type": "integer"},
    "bool": {"type": "boolean"},
    "NoneType": {"type": "null"},
    "date": {"type": "string", "format": "date"},
    "datetime": {"type": "string", "format": "date-time"},
    "Any": {},
}
_LIMITS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}


@functools.lru_cache(maxsize=4096)
def entry_schema(package: Package) -> Schema:
    """The arguments as one object, which callers must not change. What the source leaves open takes any value."""
    reader = _Reader(package)
    fields = [(item.name, _expression(item.annotation), _expression(item.default)) for item in package.parameters]
    schema = reader.record(fields)
    for name, text in reader.parameter_help().items():
        if name in schema["properties"]:
            schema["properties"][name].setdefault("description", text)
    return schema


def task_first(package: Package, arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Named arguments as `openprogram run NAME TASK --arg ...` passes them, so that a run has the same target."""
    if "task" in arguments and package.parameters and package.parameters[0].name == "task":
        return (arguments["task"],), {name: value for name, value in arguments.items() if name != "task"}
    return (), arguments


class _Reader:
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
                        case ast.ClassDef(name=name):
                            found[name] = node
                        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                            ast.Name(name), _, ast.expr() as value
                        ):
                            found[name] = value
            found[self._package.name] = entry(snapshot)
        return found

    def parameter_help(self) -> dict[str, str]:
        if not any(heading in self._package.summary for heading in ("Args:", "Parameters", ":param")):
            return {}
        function = self._definitions.get(self._package.name)
        text = ast.get_docstring(function) if isinstance(function, ast.FunctionDef) else None
        return {
            item.arg_name: item.description for item in docstring_parser.parse(text or "").params if item.description
        }

    def record(self, fields: Sequence[tuple[str, ast.AST | None, ast.AST | None]]) -> Schema:
        properties, required = {}, []
        for name, annotation, default in fields:
            schema = self.read(annotation) | _constraints(default)
            if isinstance(default, ast.Call) and _name(default.func).lower() == "field":
                given = [item.value for item in default.keywords if item.arg in ("default", "default_factory")]
                default = next((item for item in [*default.args, *given] if ast.unparse(item) != "..."), None)
            values = _literals([default]) if default else []
            if annotation is None:
                implied = type(values[0]).__name__ if values else "str" if name == "task" else "Any"
                schema = dict(_PLAIN.get(implied, {})) if implied != "NoneType" else {}
            properties[name] = schema | ({"default": values[0]} if values else {})
            required += [name] * (default is None and not ast.unparse(annotation or ast.Pass()).startswith("NotReq"))
        return {"type": "object", "properties": properties, "required": required}

    def read(self, node: ast.AST | None) -> Schema:
        match node:
            case ast.Constant(None):
                return {"type": "null"}
            case ast.Constant(str(text)):
                return self.read(_expression(text))
            case ast.BinOp(left, ast.BitOr(), right):
                return _any_of([self.read(left), self.read(right)])
            case ast.Subscript(generic, inner):
                return self._generic(_name(generic), inner.elts if isinstance(inner, ast.Tuple) else [inner])
            case ast.ClassDef():
                return self._class(node)
            case ast.Name() | ast.Attribute():
                return self._named(_name(node))
        return {}

    def _named(self, name: str) -> Schema:
        self._names += 1
        if name in _PLAIN or name in self._inside or self._names > _MAX_NAMES or len(self._inside) > 30:
            return dict(_PLAIN.get(name, {}))
        self._inside.append(name)
        schema = self.read(self._definitions.get(name))
        self._inside.pop()
        return schema

    def _generic(self, name: str, inner: list[ast.expr]) -> Schema:
        schema = dict(_PLAIN.get(name, {}))
        if not inner:
            return schema
        if name == "Literal":
            return _one_of(inner)
        if name in ("Annotated", "Required", "NotRequired"):
            return self.read(inner[0]) | {key: value for item in inner[1:] for key, value in _constraints(item).items()}
        if name in ("Union", "Optional"):
            return _any_of([*map(self.read, inner), *[{"type": "null"}] * (name == "Optional")])
        if name == "tuple" and ast.unparse(inner[-1]) != "...":
            return schema | {"prefixItems": [*map(self.read, inner)], "minItems": len(inner), "maxItems": len(inner)}
        if "items" in schema:
            return schema | {"items": self.read(inner[0])}
        return schema | {"additionalProperties": self.read(inner[-1])} if schema.get("type") == "object" else schema

    def _class(self, node: ast.ClassDef) -> Schema:
        if any(_name(base).endswith("Enum") for base in node.bases):
            return _one_of([item.value for item in node.body if isinstance(item, ast.Assign)])
        lines = [item for item in node.body if isinstance(item, ast.AnnAssign)]
        own = [item for item in lines if not _name(item.target).startswith("_")]
        schema = self.record([(_name(item.target), item.annotation, item.value) for item in own])
        for base in map(self.read, node.bases):
            schema["required"] += [name for name in base.get("required", ()) if name not in schema["properties"]]
            schema["properties"] = base.get("properties", {}) | schema["properties"]
        if any(item.arg == "total" for item in node.keywords):
            schema["required"] = []
        return schema if schema["properties"] else {}


def _expression(text: str | None) -> ast.expr | None:
    with contextlib.suppress(SyntaxError, ValueError):
        return ast.parse(text or "", mode="eval").body
    return None


def _name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _literals(nodes: list[Any]) -> list[Any]:
    """The values as JSON, or none at all unless each is a literal that JSON can hold."""
    try:
        text = json.dumps([*map(ast.literal_eval, nodes)], allow_nan=False, ensure_ascii=False)
        return list(json.loads(text.encode()))
    except (ValueError, TypeError):
        return []


def _one_of(nodes: list[ast.expr]) -> Schema:
    values = _literals(nodes)
    kinds = {type(value).__name__ for value in values}
    return {**(_PLAIN[kinds.pop()] if len(kinds) == 1 else {}), "enum": values} if values else {}


def _any_of(schemas: list[Schema]) -> Schema:
    return {"anyOf": [one for schema in schemas for one in schema.get("anyOf", [schema])]} if all(schemas) else {}


def _constraints(node: ast.AST | None) -> Schema:
    """What a `Field(...)` says."""
    found: Schema = {}
    for item in node.keywords if isinstance(node, ast.Call) and _name(node.func) == "Field" else ():
        match item.arg, _literals([item.value]):
            case ("description" | "pattern") as key, [str(text)]:
                found[key] = text
            case str(key), [int() | float() as number] if key in _LIMITS:
                found[_LIMITS[key]] = number
    return found
