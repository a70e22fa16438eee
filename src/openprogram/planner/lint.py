"""Mistakes that show in a module's source. Where a program might be valid, nothing is reported."""

import ast
import builtins
import dis
import importlib
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from types import CodeType
from typing import NamedTuple

from openprogram.agentic_programming.namespace import draft_namespace
from openprogram.core.grants import Grants

_PUBLIC = ("", ".agentic_programming", ".agentic_programming.control_flow", ".tools", ".errors", ".testing")
PROVIDED_MODULES = ("pydantic", "pydantic_core", "annotated_types", "typing_extensions", "workflows")
IMPORT_GUARDS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_GIVES_NO_FUNCTION = ("llm", "extract", "agent", "goal", "route", "parallel", "for_each", "ask_user", "now")
_ACTIONS = ("action", "retry", "if_true", "if_false")
_BINDS_BY_STRING = {"globals", "locals", "vars", "exec"}


class Mistake(NamedTuple):
    """`text` says what is wrong, and the fix."""

    line: int
    text: str


def module_names(module: ast.Module) -> set[str]:
    """The names that the module binds at its top level. Raises SyntaxError for code that does not compile."""
    top = _compile(module)
    return _stored(top, "STORE_NAME").union(*(_stored(code, "STORE_GLOBAL") for code in _scopes(top)))


def unknown_names(module: ast.Module, given: Collection[str] = ()) -> list[Mistake]:
    """Names that are read but never bound, nor `given`. The compiler's own scoping decides."""
    if any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(module)):
        return []
    known = {*module_names(module), *given, *vars(builtins)}
    guarded = guarded_lines(module, {"NameError"})
    first_use: dict[str, int] = {}
    for code in _scopes(_compile(module)):
        own = _stored(code, "STORE_NAME")  # in a class's body
        for step in dis.get_instructions(code):
            name = step.argval
            line = step.positions.lineno if step.positions else None
            if step.opname not in ("LOAD_GLOBAL", "LOAD_NAME") or name in own or not line or line in guarded:
                continue
            if name in _BINDS_BY_STRING:
                return []
            if name not in known and not name.startswith("__"):
                first_use[name] = min(line, first_use.get(name, line))
    return [Mistake(line, f"NameError: {name} is not defined. {_fix(name, known)}") for name, line in first_use.items()]


def wrong_arguments(module: ast.Module, given: Collection[str] = ()) -> list[Mistake]:
    """Calls of OpenProgram's functions, imported or `given`, that cannot succeed."""
    ours = _our_names(module, given)
    functions = draft_namespace()

    def called(node: ast.AST) -> str:
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name | ast.Attribute):
            return ""
        head, dot, rest = ast.unparse(node.func).partition(".")
        home, _, name = (ours.get(head, "") + dot + rest).rpartition(".")
        is_ours = head in ours and home.removeprefix("openprogram") in _PUBLIC
        return name if is_ours and inspect.isfunction(functions.get(name)) else ""

    def is_result(node: ast.expr) -> bool:
        if name := called(node):
            return name in _GIVES_NO_FUNCTION or functions[name].__module__.startswith("openprogram.tools")
        return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and node.value is not None)

    mistakes = []
    for call in ast.walk(module):
        name = called(call)
        if not name or not isinstance(call, ast.Call):
            continue
        keywords = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
        if len(keywords) < len(call.keywords) or any(isinstance(node, ast.Starred) for node in call.args):
            continue
        signature = plain_signature(functions[name])
        try:
            arguments = signature.bind(*call.args, **keywords).arguments
        except TypeError as error:
            mistakes.append(Mistake(call.lineno, f"TypeError: {name}(): {error}. It is {name}{signature}"))
            continue
        actions = [arguments[key] for key in _ACTIONS if key in arguments] + _elements(arguments.get("actions"))
        mistakes += [
            Mistake(node.lineno, f"TypeError: {name}() needs a function here, not a result. Put `lambda:` before it")
            for node in actions
            if is_result(node)
        ]
    return mistakes


def unresolvable_imports(module: ast.Module, grants: Grants) -> list[Mistake]:
    """A draft's imports that will fail in a worker. Packages are looked up later, when they are pinned."""
    nodes = list(ast.walk(module))
    # A distribution's name does not tell its modules' names.
    may_find_more = bool(grants.values("dep")) or any(
        isinstance(node, ast.Attribute) and node.attr in ("path", "modules") and ast.unparse(node.value) == "sys"
        for node in nodes
    )
    guarded = guarded_lines(module, IMPORT_GUARDS)
    mistakes = []
    for node in nodes:
        if not isinstance(node, ast.Import | ast.ImportFrom) or node.lineno in guarded:
            continue
        for alias in node.names:
            source = alias.name if isinstance(node, ast.Import) else "." * node.level + (node.module or "")
            top = source.partition(".")[0]
            if top == "openprogram":
                problem = _missing_from_openprogram(source, alias.name if isinstance(node, ast.ImportFrom) else "*")
            elif top in sys.stdlib_module_names or top in PROVIDED_MODULES or (top and may_find_more):
                problem = ""
            else:
                problem = (
                    f"{source} cannot be imported. A draft has the standard library, pydantic and workflows.NAME; "
                    "another library needs --allow dep=NAME, and the workspace's own code runs only in a command"
                )
            if problem:
                mistakes.append(Mistake(node.lineno, f"ImportError: {problem}"))
    return list(dict.fromkeys(mistakes))


def _compile(module: ast.Module) -> CodeType:
    with warnings.catch_warnings(action="ignore"):
        return compile(module, "draft.py", "exec", dont_inherit=True)


def _scopes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _scopes(constant)


def _stored(code: CodeType, operation: str) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname == operation}


def guarded_lines(module: ast.Module, errors: set[str]) -> set[int]:
    """The lines where one of these errors is expected, and those that only a type checker reads."""

    def names(node: ast.AST) -> set[str]:
        return {getattr(part, "id", getattr(part, "attr", "")) for part in ast.walk(node)}

    lines: set[int] = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Try):
            caught = [names(handler.type) if handler.type else {"BaseException"} for handler in node.handlers]
            guards = any(errors & kinds for kinds in caught)
        elif isinstance(node, ast.With):
            guards = any(errors & names(item) for item in node.items)
        elif isinstance(node, ast.If):
            guards = bool(names(node.test) & {"TYPE_CHECKING", "version_info"})
        else:
            continue
        if guards:
            last = node if isinstance(node, ast.If) else node.body[-1]
            lines.update(range(node.lineno, (last.end_lineno or 0) + 1))
    return lines


def _fix(name: str, known: set[str]) -> str:
    import difflib

    if name in draft_namespace():
        return f"Add `from {public_home(name)} import {name}`"
    if name in sys.stdlib_module_names:
        return f"Add `import {name}`"
    close = difflib.get_close_matches(name, sorted(known), 1, 0.75)
    return f"Did you mean {close[0]}?" if close else "Define it or import it first"


def public_home(name: str) -> str:
    """The module from which a package imports one of a draft's names."""
    homes = (f"openprogram.{part}" for part in ("agentic_programming", "tools", "errors"))
    return next((home for home in homes if name in importlib.import_module(home).__all__), "openprogram")


def _our_names(module: ast.Module, given: Collection[str]) -> dict[str, str]:
    """The dotted name in OpenProgram that each name stands for, less any that is bound to something else anywhere."""
    ours = {name: f"openprogram.{name}" for name in given}
    others: set[object] = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Import | ast.ImportFrom):
            lead = f"{'.' * node.level}{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                imported = alias.name if alias.asname else name
                meaning = lead + imported
                if meaning.partition(".")[0] == "openprogram":
                    ours[name] = meaning
                else:
                    others.add(name)
        elif isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                others.add(node.id)
        elif not isinstance(node, ast.alias | ast.keyword):
            others.update(getattr(node, field, None) for field in ("name", "arg", "rest"))
    return {} if "*" in others else {name: meaning for name, meaning in ours.items() if name not in others}


def _elements(node: ast.expr | None) -> list[ast.expr]:
    if isinstance(node, ast.List | ast.Tuple):
        return node.elts
    return [node.elt] if isinstance(node, ast.ListComp | ast.GeneratorExp) else []


def plain_signature(function: Callable[..., object]) -> inspect.Signature:
    """The signature without its annotations."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])


def _missing_from_openprogram(source: str, name: str) -> str:
    if source.removeprefix("openprogram") not in _PUBLIC:
        return "" if _is_module(source) else f"there is no module {source}. A draft needs no import from openprogram"
    if name == "*" or hasattr(importlib.import_module(source), name) or _is_module(f"{source}.{name}"):
        return ""
    fix = "Remove the import: a draft has that name already" if name in draft_namespace() else "Do without it"
    return f"{source} has no {name}. {fix}"


def _is_module(name: str) -> bool:
    """Looked for on disk: importing a module that a draft names would run it in the host."""
    path = os.path.join(os.path.dirname(os.path.dirname(__file__)), *name.split(".")[1:])
    return os.path.isdir(path) or os.path.isfile(f"{path}.py")
