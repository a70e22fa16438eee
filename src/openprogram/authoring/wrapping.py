"""Make a `workflow.py` of a draft: add its imports above and the package's entry below, and change nothing else."""

import ast
import builtins
import contextlib
import json
import re
from typing import Any

from openprogram.agentic_programming.namespace import draft_namespace
from openprogram.authoring.defaults import edited, end_of
from openprogram.errors import Refused
from openprogram.packages.interface import RETURNS, from_task_call, plain
from openprogram.packages.source import Parameter, find_function, parameters, parse
from openprogram.planner import lint
from openprogram.planner.reply import without_call
from openprogram.saved import CHANGE, with_blanks

Function = ast.FunctionDef | ast.AsyncFunctionDef

_LINE = 120


def as_module(code: str, name: str, first_task: str, *, task_parameter: str | None = "", result: Any = None) -> str:
    """Code that already has the entry `name` only gets its imports.

    The package's task goes to the draft's `task`, or else to `task_parameter`. None stands for its first parameter,
    if that has no default. `result` is what the draft has returned, whose form goes in the entry's docstring.
    """
    code = without_call(re.sub(r"\r\n?", "\n", code.removeprefix("\ufeff")))
    tree = parse(code, "workflow.py")
    function = find_function(tree, "workflow")
    entry = find_function(tree, name)
    if entry and entry is not function:
        is_only_a_helper = function and "workflow" not in names_in(entry)
        if not is_only_a_helper:
            return _with_imports(code)
    if function is None:
        raise Refused("The code has no `def workflow():` at its top level.")
    is_borrowed = (name in draft_namespace() or hasattr(builtins, name)) and name in names_in(tree)
    if is_borrowed or name in (*lint.module_names(tree), "from_task", "agentic_function"):
        raise Refused(f"The code already uses the name {name}. Choose another name for the package.")
    form = "" if function.returns or result is None else _form_of(result, set(re.findall(r"\w+", code)))
    return _with_imports(f"{code}\n\n{_entry(function, name, first_task, task_parameter, form)}")


def first_task_of(source: bytes) -> str:
    """The task that a wrapped draft was written for, or ""."""
    with contextlib.suppress(Refused):
        match from_task_call(parse(source, "workflow.py")):
            case ast.Call(args=[_, _, ast.Constant(str(task))]):
                return task
    return ""


def with_revision(source: str, before: bytes, request: str) -> str:
    """The request joins the first task, so that a package no longer answers what it has ceased to do.

    It does not if the Planner has reworded the first task, or still describes `workflow()` in the same words.
    """
    first_task = first_task_of(before)
    tree = parse(source, "workflow.py")
    match from_task_call(tree):
        case ast.Call(args=[_, _, ast.Constant(task) as node]) if first_task and task == first_task:
            purpose = _purpose(tree)
            if purpose and purpose == _purpose(parse(before, "workflow.py")):
                return source
            return edited(source, [((node.lineno, node.col_offset), end_of(node), _quoted(task + CHANGE + request))])
    return source


def _purpose(tree: ast.Module) -> str | None:
    function = find_function(tree, "workflow")
    return ast.get_docstring(function) if function else None


def names_in(node: ast.AST) -> set[str]:
    """Every identifier that the code uses or binds."""
    fields = {ast.Name: "id", ast.arg: "arg", ast.FunctionDef: "name", ast.ClassDef: "name", ast.alias: "name"}
    return {getattr(item, fields[type(item)]) for item in ast.walk(node) if type(item) in fields}


def _entry(function: Function, name: str, first_task: str, task_parameter: str | None, result_form: str) -> str:
    """The source of the package's entry, which calls the draft's `function`."""
    own = list(parameters(function))
    task = _task_parameter(own, task_parameter)
    others = [parameter for parameter in own if parameter is not task]
    required = [parameter for parameter in others if parameter.default is None]
    optional = [parameter for parameter in others if parameter.default is not None]

    declared = [
        _declare_task(task, is_required=bool(required)),
        *map(_declare_required, required),
        *map(_declare_optional, optional),
    ]
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    lines = ["@agentic_function", _listed(f"def {name}(", declared, f"){returns}:", "")]
    summary = _summary(function, first_task, optional) or f"The workflow {name}."
    if result_form:
        lines += [f'    ""{_quoted(summary)[:-1]}', "", f"    {RETURNS} {result_form}, as JSON shows it.", '    """']
    else:
        lines.append(f'    ""{_quoted(summary)}""')

    passed = [f"{parameter.name}={parameter.name}" for parameter in (*required, *optional)]
    if task:
        passed.insert(0, f"{task.name}=task")
    if optional or not task:
        lines.append(
            _listed("    arguments = from_task(", ["workflow", "task", _quoted(first_task), *passed], ")", "    ")
        )
        passed = ["**arguments"]
    call = f"workflow({', '.join(passed)})"
    if isinstance(function, ast.AsyncFunctionDef):
        lines += ["    import asyncio", ""]
        call = f"asyncio.run({call})"
    return "\n".join([*lines, f"    return {call}", ""])


def _task_parameter(own: list[Parameter], name: str | None) -> Parameter | None:
    """The draft's parameter that gets the package's task."""
    by_name = {parameter.name: parameter for parameter in own}
    if name is None and own and own[0].default is None:
        name = own[0].name
    return by_name.get("task") or by_name.get(name or "")


def _form_of(value: Any, words: set[str], depth: int = 0) -> str:
    """A value's types. A key is shown only if it is one of the code's `words`, since any other is the user's data."""
    if not (isinstance(value, list | dict) and value and depth < 3):
        return "None" if value is None else type(value).__name__
    if isinstance(value, dict) and value.keys() <= words:
        return "{" + ", ".join(f"{key}: {_form_of(item, words, depth + 1)}" for key, item in value.items()) + "}"
    items = value.values() if isinstance(value, dict) else value
    form = _form_of(next((item for item in items if item is not None), None), words, depth + 1)
    return f"dict[str, {form}]" if isinstance(value, dict) else f"list[{form}]"


def _summary(function: Function, first_task: str, optional: list[Parameter]) -> str:
    defaults = {parameter.name: _literal(plain(parameter).default) for parameter in optional}
    docstring = ast.get_docstring(function) or ""
    summary = docstring.partition("\n")[0] or with_blanks(first_task, defaults)
    return " ".join(summary.split())[:300]


def _declare_task(task: Parameter | None, *, is_required: bool) -> str:
    annotation = task.annotation if task else None
    default = task.default if task else '""'
    declared = f"task: {annotation or 'str'}"
    if is_required or not default:
        return declared
    return f"{declared} = {default}"


def _declare_required(parameter: Parameter) -> str:
    return f"{parameter.name}: {parameter.annotation}" if parameter.annotation else parameter.name


def _declare_optional(parameter: Parameter) -> str:
    """None stands for "not given", so that `from_task` can tell."""
    written = _literal(parameter.annotation) or parameter.annotation  # an annotation may be in quotes
    annotation = written or _type_of(_literal(plain(parameter).default))
    if annotation:
        return f"{parameter.name}: {annotation.removesuffix(' | None')} | None = None"
    return f"{parameter.name}=None"


def _type_of(value: Any) -> str:
    """The annotation that a default value suggests, or ""."""
    if value is None:
        return ""
    is_uniform_list = isinstance(value, list | tuple) and len({type(item) for item in value}) == 1
    if is_uniform_list and isinstance(value[0], str | int | float):
        return f"list[{type(value[0]).__name__}]"
    return type(value).__name__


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
    homes = {name: lint.public_home(name) for name in draft_namespace()}
    homes |= {"from_task": "openprogram.saved", "Field": "pydantic"}
    needed: dict[str, list[str]] = {}
    for name in sorted(_loaded(tree) & homes.keys() - lint.module_names(tree)):
        needed.setdefault(homes[name], []).append(name)
    if not needed:
        return code
    end = 0
    for index, node in enumerate(tree.body):
        is_docstring = index == 0 and ast.get_docstring(tree)
        if not (is_docstring or isinstance(node, ast.Import | ast.ImportFrom)):
            break
        end = node.end_lineno or 0
    imports = [f"from {module} import {', '.join(names)}" for module, names in sorted(needed.items())]
    lines = code.split("\n")
    body = "\n".join(lines[end:]).lstrip("\n")
    return "\n".join([*lines[:end], *imports, "", "", body])


def _loaded(tree: ast.Module) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
