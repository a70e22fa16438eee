"""A fingerprint of a tool's source and of the module-level definitions that it names, less comments and layout.

Stored runs have keys made from it, so it must not change. What it leaves out is traced in `_identity/closure.py`.
"""

import ast
import functools
import inspect
import linecache
import sysconfig
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from openprogram.core.failures import OWN_FOLDER
from openprogram.core.wire import digest

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_CONSTANTS = (str, int, float, bool, bytes)


class Source:
    """Takes the text now, since the file may be edited while its old code runs, and parses it on first use."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = inspect.unwrap(function)
        code = getattr(self._function, "__code__", None)
        if code:
            linecache.checkcache(code.co_filename)
        self._lines = _lines_of(self._function)

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest(sorted(set(_parts(self._function, self._lines, set()))))


def _lines_of(function: Any) -> list[str]:
    code = getattr(function, "__code__", None)
    return linecache.getlines(code.co_filename, function.__globals__) if code else []


def _parts(function: Any, lines: list[str], seen: set[int]) -> Iterator[str]:
    if not isinstance(function, FunctionType) or id(function) in seen:
        return
    seen.add(id(function))
    bindings, definitions = _index("".join(lines))
    own = definitions.get((function.__code__.co_firstlineno, function.__code__.co_name))
    if isinstance(own, ast.AsyncFunctionDef) and len(seen) > 1:  # stored keys know an async helper by its bytecode
        own = None
    yield _spelled(own) if own else _compiled(function.__code__)
    waiting = _names(own) if own else _code_names(function.__code__)
    names = set(waiting)
    while waiting:
        for statement in bindings.get(waiting.pop(), ()):
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                yield _spelled(statement)
                waiting += (found := [name for name in _names(statement) if name not in names])
                names.update(found)
    for name in names & function.__globals__.keys():
        imported = any(isinstance(statement, ast.Import | ast.ImportFrom) for statement in bindings.get(name, ()))
        if imported or name not in bindings:  # from another of the author's files, or another cell of a notebook
            yield from _elsewhere(name, function.__globals__[name], names, seen)


def _spelled(node: object) -> str:
    """A syntax tree as text that is the same on every Python, as neither `ast.unparse` nor `ast.dump` is."""
    if isinstance(node, list):
        return f"[{','.join(map(_spelled, node))}]"
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # some versions leave empty pieces of text in it
        return "f" + _spelled([part for part in node.values if not isinstance(part, ast.Constant) or part.value])
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = (f"{name}={_spelled(value)}" for name, value in ast.iter_fields(node) if value not in (None, []))
    return f"{type(node).__name__}({','.join(fields)})"


def _elsewhere(name: str, value: Any, names: set[str], seen: set[int]) -> Iterator[str]:
    if isinstance(value, _CONSTANTS) and not name.startswith("__"):
        yield f"{name} = {value!r}"
    elif isinstance(value, ModuleType | type | FunctionType) and id(value) not in seen:
        value = inspect.unwrap(value) if isinstance(value, FunctionType) else value
        yield f"{name} is {value.__name__}"
        if not _has_authors_file(value):
            return
        if isinstance(value, FunctionType):
            yield from _parts(value, _lines_of(value), seen)
            return
        seen.add(id(value))
        for member, inner in list(vars(value).items()):
            if f".{member}" in names or isinstance(value, type):
                yield from _elsewhere(member, getattr(inner, "__func__", inner), names, seen)


def _has_authors_file(value: Any) -> bool:
    try:
        return not _is_installed(inspect.getfile(value))
    except (TypeError, OSError):
        return False


def is_authors(value: Any) -> bool:
    """Whether a function, class or module is the author's own, and no library's."""
    try:
        return is_authors_file(inspect.getfile(value))
    except (TypeError, OSError):  # built in, or a class in a notebook
        return getattr(value, "__module__", None) == "__main__"


def is_authors_file(file: str) -> bool:
    return not _is_installed(file) and "/cache/dependencies/" not in file


@functools.lru_cache(maxsize=1024)
def _is_installed(file: str) -> bool:
    return file.startswith((OWN_FOLDER, sysconfig.get_path("stdlib"), "<frozen ")) or "-packages" in file


def definition(value: Any) -> str:
    """A hash of the author's function alone, without what it names. Anything else is known by its name."""
    if isinstance(value, FunctionType) and is_authors(value):
        return _definition(value.__code__, value.__code__.co_filename)
    return str(getattr(value, "__qualname__", type(value).__name__))


@functools.lru_cache(maxsize=4096)
def _definition(code: CodeType, file: str) -> str:
    linecache.checkcache(file)
    own = _index("".join(linecache.getlines(file)))[1].get((code.co_firstlineno, code.co_name))
    return digest(_spelled(own) if own else _compiled(code))


@functools.lru_cache(maxsize=32)
def _index(text: str) -> tuple[dict[str, list[ast.stmt]], dict[tuple[int, str], ast.AST]]:
    """The top-level statements that bind or change each name, and every function by its first line and name."""
    try:
        module = ast.parse(text)
    except SyntaxError:
        return {}, {}
    bindings: dict[str, list[ast.stmt]] = {}
    for statement in _top_level(module.body):
        for name in _bound_by(statement):
            bindings.setdefault(name, []).append(statement)
    functions = [node for node in ast.walk(module) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    return bindings, {
        (min([node.lineno, *(line.lineno for line in node.decorator_list)]), node.name): node for node in functions
    }


def _top_level(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """A script's `with` block or main guard holds the whole program, so its statements count one by one."""
    for statement in body:
        is_guard = isinstance(statement, ast.If) and "__name__" in _names(statement.test)
        if isinstance(statement, ast.With | ast.If) and (is_guard or isinstance(statement, ast.With)):
            yield from _top_level(statement.body)
        else:
            yield statement


def _bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    names = set()
    changed: list[ast.AST] = []
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        changed += [statement.value.func] if isinstance(statement.value.func, ast.Attribute) else []
    for node in ast.walk(statement):
        if isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, _DEFINITIONS):
            names.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            changed.append(node)
    for node in changed:
        while isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        names |= {node.id} if isinstance(node, ast.Name) else set()
    return names


def _names(tree: ast.AST) -> list[str]:
    """The names and attributes that the code uses, less a function's own variables."""
    nodes = list(ast.walk(tree))
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    if isinstance(tree, ast.FunctionDef):
        outside = {
            node.id for part in (*tree.decorator_list, tree.args) for node in ast.walk(part) if type(node) is ast.Name
        }
        outside |= {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        local = {node.arg for node in ast.walk(tree.args) if isinstance(node, ast.arg)}
        assigned = (target for node in tree.body if isinstance(node, ast.Assign) for target in node.targets)
        used -= (local | {target.id for target in assigned if isinstance(target, ast.Name)}) - outside
    return [*used, *(f".{node.attr}" for node in nodes if isinstance(node, ast.Attribute))]


def _code_names(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _code_names(constant))
    return [*code.co_names, *(f".{name}" for name in code.co_names), *inner]


def _compiled(code: CodeType) -> str:
    """For a function with no source, such as one typed at the prompt."""
    constants = [
        _compiled(item)
        if isinstance(item, CodeType)
        else sorted(map(repr, item))
        if type(item) is frozenset
        else repr(item)
        for item in code.co_consts
    ]
    return repr([code.co_code, code.co_names, constants])
