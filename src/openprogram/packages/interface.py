"""What a caller needs to know of a package's entry, read from its source: real defaults, and the result's type."""

import ast
import collections
import contextlib
import copy
from collections.abc import Sequence
from dataclasses import replace

from openprogram.packages.snapshot import Snapshot
from openprogram.packages.source import Parameter, entry, find_function, modules, parameters, parse

RETURNS = "Returns:"
_MAX_CLASSES = 8


def declared_parameters(snapshot: Snapshot) -> tuple[Parameter, ...]:
    """The entry's parameters. In a saved package None means "not given", so those of its draft stand in."""
    tree = _workflow_module(snapshot)
    function = entry(snapshot)
    own: dict[str, Parameter] = {}
    match from_task_call(function):
        case ast.Call(args=[ast.Name(), *_]) as call:
            draft = find_function(tree, ast.unparse(call.args[0]))
            own = {parameter.name: parameter for parameter in parameters(draft)} if draft else {}
    constants = literal_constants(tree)
    found = []
    for parameter in parameters(function):
        inner = own.get(parameter.name)
        if parameter.default == "None" and inner and inner.default != "None":
            annotation = parameter.annotation and parameter.annotation.removesuffix(" | None")
            parameter = Parameter(parameter.name, inner.annotation or annotation, inner.default)
        found.append(replace(parameter, default=constants.get(parameter.default or "", parameter.default)))
    return tuple(found)


def plain(parameter: Parameter) -> Parameter:
    """The parameter with the default of its `Field(...)` in the place of that."""
    call = field_call(_expression(parameter.default)) if parameter.default else None
    if call is None:
        return parameter
    given = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
    default = ast.unparse(call.args[0]) if call.args else given.get("default", "...")
    if factory := given.get("default_factory"):
        default = {"list": "[]", "dict": "{}"}.get(factory) or ast.unparse(_called(_expression(factory)))
    return replace(parameter, default=None if default == "..." else default)


def signature(function: ast.FunctionDef, shown: Sequence[Parameter]) -> str:
    """The entry's first line, with the annotations and defaults of `shown`."""
    spec = copy.deepcopy(function.args)
    by_name = {parameter.name: parameter for parameter in shown}
    for argument in (*spec.posonlyargs, *spec.args, *spec.kwonlyargs):
        parameter = by_name[argument.arg]
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f"={parameter.default}" if parameter.default else ""
        argument.arg = f"{parameter.name}{annotation}{default}"  # as text, since a required Field may follow a default
        argument.annotation = None
    spec.defaults = []
    spec.kw_defaults = [None] * len(spec.kwonlyargs)
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    return f"{function.name}({ast.unparse(spec)}){returns}"


def result_type(snapshot: Snapshot) -> str:
    """The entry's annotation with the fields of the classes that it names, and what its docstring says it returns."""
    function = entry(snapshot)
    classes = {node.name: node for _, tree in modules(snapshot) for node in tree.body if isinstance(node, ast.ClassDef)}
    parts = [ast.unparse(function.returns)] if function.returns else []
    for part in parts:  # grows as classes are named
        for name in part.translate(str.maketrans("[](),|:'\"", " " * 9)).split():
            if name in classes and len(parts) <= _MAX_CLASSES:
                parts.append(_outline(classes.pop(name)))
    described = (ast.get_docstring(function) or "").partition(RETURNS)[2].strip().partition("\n\n")[0]
    return "; ".join(filter(None, [*parts, " ".join(described.split())]))


def first_task(snapshot: Snapshot) -> str:
    """The only kind of task that a saved package answers. It is empty if the package accepts any."""
    match from_task_call(entry(snapshot)):
        case ast.Call(args=[_, task, ast.Constant(str(text))], keywords=given):
            passes_task_on = any(ast.unparse(keyword.value) == ast.unparse(task) for keyword in given)
            return "" if passes_task_on else text
    return ""


def from_task_call(code: ast.AST) -> ast.Call | None:
    calls = (node for node in ast.walk(code) if isinstance(node, ast.Call))
    return next((call for call in calls if getattr(call.func, "id", "") == "from_task"), None)


def field_call(node: ast.AST | None) -> ast.Call | None:
    """The node, if it is a `Field(...)`."""
    match node:
        case ast.Call(ast.Name("Field" | "field") | ast.Attribute(attr="Field" | "field")):
            return node
    return None


def literal_constants(tree: ast.Module) -> dict[str, str]:
    """The source of each top-level name's value, if it is a literal and the name is bound only once."""
    bound = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    constants = {}
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)) if node.value:
                with contextlib.suppress(ValueError, TypeError):
                    ast.literal_eval(node.value)
                    constants[name] = ast.unparse(node.value)
    counts = collections.Counter(bound)
    return {name: source for name, source in constants.items() if counts[name] == 1}


def _outline(node: ast.ClassDef) -> str:
    members = []
    for item in node.body:
        if isinstance(item, ast.AnnAssign):
            members.append(f"{ast.unparse(item.target)}: {ast.unparse(item.annotation)}")
        elif isinstance(item, ast.Assign):
            members.append(ast.unparse(item))
    return f"class {node.name}({', '.join(map(ast.unparse, node.bases))}): {', '.join(members)}"


def _called(factory: ast.expr) -> ast.expr:
    return factory.body if isinstance(factory, ast.Lambda) else ast.Call(factory, [], [])


def _workflow_module(snapshot: Snapshot) -> ast.Module:
    return parse(snapshot.files["workflow.py"], f"{snapshot.name}/workflow.py")


def _expression(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body
