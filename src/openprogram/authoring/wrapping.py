"""Make a `workflow.py` of a draft: add its imports above and the package's entry below, and change nothing else."""

import ast
import builtins
import contextlib
import json
import re
from typing import Any

from openprogram.agentic_programming.namespace import draft_namespace
from openprogram.errors import Refused
from openprogram.packages.source import Parameter, parameters, parse
from openprogram.planner import lint
from openprogram.planner.reply import without_call
from openprogram.saved import with_blanks

Function = ast.FunctionDef | ast.AsyncFunctionDef

_LINE = 120


def as_module(code: str, name: str, first_task: str, *, given_task: bool = False) -> str:
    """Code that already has the entry `name` only gets its imports.

    With `given_task`, the draft's first parameter gets the package's task, if it has no default.
    """
    code = without_call(re.sub(r"\r\n?", "\n", code.removeprefix("\ufeff")))
    tree = parse(code, "workflow.py")
    function, entry = find_function(tree, "workflow"), find_function(tree, name)
    if entry and entry is not function and (not function or "workflow" in names_in(entry)):
        return _with_imports(code)
    if function is None:
        raise Refused("The code has no `def workflow():` at its top level.")
    is_borrowed = (name in draft_namespace() or hasattr(builtins, name)) and name in names_in(tree)
    if is_borrowed or name in (*lint.module_names(tree), "from_task", "agentic_function"):
        raise Refused(f"The code already uses the name {name}. Choose another name for the package.")
    return _with_imports(f"{code}\n\n{_entry(function, name, first_task, given_task)}")


def find_function(tree: ast.Module, name: str) -> Function | None:
    """The top-level function of that name, which `name = other` may have given it."""
    for node in reversed(tree.body):
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() if node.name == name:
                return node
            case ast.Assign([ast.Name(target)], ast.Name(other)) if target == name:
                name = other
    return None


def first_task_of(source: bytes) -> str:
    """The task that a wrapped draft was written for, or ""."""
    with contextlib.suppress(Refused):
        for node in ast.walk(parse(source, "workflow.py")):
            match node:
                case ast.Call(ast.Name("from_task"), [_, _, ast.Constant(str(task))]):
                    return task
    return ""


def names_in(node: ast.AST) -> set[str]:
    """Every identifier that the code uses or binds."""
    fields = {ast.Name: "id", ast.arg: "arg", ast.FunctionDef: "name", ast.ClassDef: "name", ast.alias: "name"}
    return {getattr(item, fields[type(item)]) for item in ast.walk(node) if type(item) in fields}


def _entry(function: Function, name: str, first_task: str, given_task: bool) -> str:
    own = list(parameters(function))
    by_position = own[0] if given_task and own and own[0].default is None else None
    task = next((parameter for parameter in own if parameter.name == "task"), by_position)
    required = [parameter for parameter in own if parameter is not task and parameter.default is None]
    optional = [parameter for parameter in own if parameter is not task and parameter.default is not None]
    task_default = None if required else task.default if task else '""'
    declared = [
        f"task: {(task and task.annotation) or 'str'}" + (f" = {task_default}" if task_default else ""),
        *(it.name + (f": {it.annotation}" if it.annotation else "") for it in required),
        *map(_optional, optional),
    ]
    passed = [*([f"{task.name}=task"] if task else []), *(f"{it.name}={it.name}" for it in required)]
    defaults = {parameter.name: _literal(parameter.default) for parameter in optional}
    summary = (ast.get_docstring(function) or "").partition("\n")[0] or with_blanks(first_task, defaults)
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    lines = ["@agentic_function", _listed(f"def {name}(", declared, f"){returns}:", "")]
    lines.append(f'    ""{_quoted(" ".join(summary.split())[:300] or f"The workflow {name}.")}""')
    if optional or not task:
        found = ["workflow", "task", _quoted(first_task), *passed, *(f"{it.name}={it.name}" for it in optional)]
        lines.append(_listed("    arguments = from_task(", found, ")", "    "))
        passed = ["**arguments"]
    call = f"workflow({', '.join(passed)})"
    if isinstance(function, ast.AsyncFunctionDef):
        return "\n".join([*lines, "    import asyncio", "", f"    return asyncio.run({call})", ""])
    return "\n".join([*lines, f"    return {call}", ""])


def _optional(parameter: Parameter) -> str:
    """None stands for "not given", so that `from_task` can tell."""
    value = _literal(parameter.default)
    kind = "" if value is None else type(value).__name__
    if isinstance(value, list | tuple) and value and len({type(item) for item in value}) == 1:
        kind = f"list[{type(value[0]).__name__}]" if isinstance(value[0], str | int | float) else kind
    written = _literal(parameter.annotation) or parameter.annotation  # an annotation may be in quotes
    if annotation := written or kind:
        return f"{parameter.name}: {annotation.removesuffix(' | None')} | None = None"
    return f"{parameter.name}=None"


def _literal(source: str | None) -> Any:
    try:
        return ast.literal_eval(source or "None")
    except (ValueError, TypeError):
        return None


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _listed(opening: str, items: list[str], closing: str, indent: str) -> str:
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) <= _LINE:
        return line
    return "\n".join([opening, *(f"{indent}    {item}," for item in items), f"{indent}{closing}"])


def _with_imports(code: str) -> str:
    """A draft has OpenProgram's names without importing them, and a package does not."""
    tree = parse(code, "workflow.py")
    homes = {name: lint.public_home(name) for name in draft_namespace()} | {"from_task": "openprogram.saved"}
    needed: dict[str, list[str]] = {}
    for name in sorted(_loaded(tree) & homes.keys() - lint.module_names(tree)):
        needed.setdefault(homes[name], []).append(name)
    if not needed:
        return code
    end = 0
    for index, node in enumerate(tree.body):
        if not (isinstance(node, ast.Import | ast.ImportFrom) or (index == 0 and ast.get_docstring(tree))):
            break
        end = node.end_lineno or 0
    imports = [f"from {module} import {', '.join(names)}" for module, names in sorted(needed.items())]
    lines = code.split("\n")
    return "\n".join([*lines[:end], *imports, "", "", "\n".join(lines[end:]).lstrip("\n")])


def _loaded(tree: ast.Module) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
