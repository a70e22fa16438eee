"""Making a run's arguments the defaults of its draft. None of the draft's code runs."""

import ast
import contextlib
import json
from dataclasses import dataclass, field
from typing import Any

from openprogram.agentic_programming.calls.fields import converted
from openprogram.core.values import to_plain
from openprogram.packages.interface import field_call, literal_constants
from openprogram.packages.signature import plain_type
from openprogram.packages.source import find_function, parse
from openprogram.saved import with_values
from openprogram.secrecy.masks import masks_in

_UNKNOWN: Any = object()

Edit = tuple[tuple[int, int], tuple[int, int], str]
"""Where a stretch of the code starts and ends, each as a line and a byte in it, and its new text."""


@dataclass(frozen=True)
class Defaults:
    """The draft and its task, with the run's values. `task_parameter` gets the package's task, if any does.

    `left_out` names the arguments that could not become defaults.
    """

    code: str
    task: str
    task_parameter: str = ""
    left_out: list[str] = field(default_factory=list)


def with_arguments(code: str, task: str, args: tuple[Any, ...], arguments: dict[str, Any]) -> Defaults:
    """`args` and `arguments` are as the run stored them: encoded, and mere text if they came from the command line."""
    tree = parse(code, "draft.py")
    function = find_function(tree, "workflow")
    if function is None:
        return Defaults(code, task)
    positional, by_name = _parameters_of(function.args)
    given = dict(zip((argument.arg for argument, _ in positional), args, strict=False)) | arguments
    takes_task = bool(args and positional) and positional[0][1] is None
    constants = literal_constants(tree)
    edits = []
    old = {}
    new = {}
    is_before_a_required_one = False
    for index, (argument, default) in reversed([*enumerate([*positional, *by_name])]):
        name = argument.arg
        before = _literal(_default_in(default), constants)
        edit = None
        if name in given and not (is_before_a_required_one or masks_in([json.dumps(given[name])])):
            value, needs_field = _typed(name, given[name], argument.annotation, before)
            edit = _edit(argument, default, value, needs_field=needs_field)
        if edit:
            edits.append(edit)
            new[name] = value
            if before is not _UNKNOWN:
                old[name] = before
        elif default is None and index < len(positional):
            is_before_a_required_one = True
    return Defaults(
        edited(code, edits),
        with_values(task, old, new),
        positional[0][0].arg if takes_task else "",
        [name for name in given if name not in new],
    )


def _parameters_of(spec: ast.arguments) -> tuple[list[tuple[ast.arg, ast.expr | None]], ...]:
    """The positional ones and the keyword-only ones, each with its default."""
    positional = [*spec.posonlyargs, *spec.args]
    defaults = [*[None] * (len(positional) - len(spec.defaults)), *spec.defaults]
    return list(zip(positional, defaults, strict=True)), list(zip(spec.kwonlyargs, spec.kw_defaults, strict=True))


def _typed(name: str, stored: Any, annotation: ast.expr | None, default: Any) -> tuple[Any, bool]:
    """The value that the draft got, and whether it is no literal, so that a `Field` must convert it at each run."""
    value = to_plain(stored)
    if annotation is None:
        if value != stored:  # a date or a path, with nothing to tell its type by
            return _UNKNOWN, False
        is_implied = type(default) in (bool, int, float, list, dict)
        kind = type(default) if is_implied else Any
    elif (kind := plain_type(annotation)) is None:
        return value, True
    try:
        return converted(name, value, kind), False
    except ValueError:
        return _UNKNOWN, False


def _edit(argument: ast.arg, default: ast.expr | None, value: Any, *, needs_field: bool) -> Edit | None:
    source = repr(value)
    try:
        ast.literal_eval(source)
    except (ValueError, SyntaxError):  # an infinity, or a value that is not known
        return None
    if call := field_call(default):
        limits = [ast.unparse(each) for each in call.keywords if each.arg not in ("default", "default_factory")]
        source = f"{ast.unparse(call.func)}({', '.join([source, *limits])})"
    elif needs_field:
        source = f"Field({source}, validate_default=True)"
    if default:
        return (default.lineno, default.col_offset), end_of(default), source
    return end_of(argument), end_of(argument), f" = {source}" if argument.annotation else f"={source}"


def end_of(node: ast.arg | ast.expr) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def edited(code: str, edits: list[Edit]) -> str:
    """The edits come last first."""
    data = code.encode()
    lines = data.splitlines(keepends=True)
    for *places, text in edits:
        start, end = (sum(map(len, lines[: line - 1])) + column for line, column in places)
        data = data[:start] + text.encode() + data[end:]
    return data.decode()


def _default_in(default: ast.expr | None) -> ast.expr | None:
    call = field_call(default)
    if call is None:
        return default
    return next(iter([*call.args, *(each.value for each in call.keywords if each.arg == "default")]), None)


def _literal(node: ast.expr | None, constants: dict[str, str]) -> Any:
    if node:
        with contextlib.suppress(ValueError, TypeError):
            return ast.literal_eval(constants.get(ast.unparse(node)) or node)
    return _UNKNOWN
