"""The static check of a draft. It finds mistakes early; it is no security layer."""

import ast
import warnings

from openprogram.agentic_programming.namespace import draft_namespace
from openprogram.core.grants import Grants
from openprogram.planner import lint


def check_entry(code: str, filename: str) -> list[str]:
    """What keeps the code from starting at all: bad syntax, or no `workflow()`."""
    if not code.strip():
        return [f"{filename} has no code in it. It needs `def workflow():`"]
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(code, filename)
        bound = lint.module_names(module)
    except SyntaxError as error:
        return [f"{filename}, line {error.lineno}: SyntaxError: {error.msg}\n    {(error.text or '').strip()}"]
    except (ValueError, RecursionError, MemoryError) as error:
        return [f"{filename} cannot be parsed: {str(error) or 'it nests too deeply'}"]
    return [] if "workflow" in bound else [f"{filename} has no `def workflow():` at its top level"]


def check_draft(code: str, grants: Grants, *, has_arguments: bool = False) -> list[str]:
    """Every mistake in a planned draft, each with its line and its fix. `has_arguments` if its run gives it some."""
    if problems := check_entry(code, "draft.py"):
        return problems
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse(code)
    given = draft_namespace()
    mistakes = [
        *lint.unknown_names(module, given),
        *lint.wrong_arguments(module, given),
        *lint.unresolvable_imports(module, grants),
    ]
    if not has_arguments:
        mistakes += _entry_arguments(module)
    lines = code.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return [f"draft.py, line {line}: {text}\n    {lines[line - 1].strip()[:200]}" for line, text in sorted(mistakes)]


def _entry(module: ast.Module) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    functions = (node for node in reversed(module.body) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    return next((function for function in functions if function.name == "workflow"), None)


def _entry_arguments(module: ast.Module) -> list[lint.Mistake]:
    entry = _entry(module)
    if entry is None or any("agentic_function" not in ast.unparse(node) for node in entry.decorator_list):
        return []
    spec = entry.args
    if len(spec.posonlyargs + spec.args) == len(spec.defaults) and all(spec.kw_defaults):
        return []
    return [lint.Mistake(entry.lineno, "workflow() is called with no arguments. Give each parameter a default")]
