"""What Python source imports and defines, read without running it."""

import ast
import re
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from openprogram.errors import Refused
from openprogram.packages.snapshot import Snapshot

_PARSING = threading.Lock()  # the warning filters belong to the whole process
_IMPORT_IN_TEXT = re.compile(r"(?:from|import) +workflows\b|__import__\(\W*workflows\b")
_STATIC_FORM = "Write `from workflows.NAME import FUNCTION`, so that the package can be pinned before the run."


@dataclass(frozen=True)
class Import:
    """One `from workflows.PACKAGE import FUNCTION`, and the file and line that it is on."""

    package: str
    function: str
    where: str


@dataclass(frozen=True)
class Parameter:
    """A parameter of an entry. `annotation` and `default` are source text; a required one has no default."""

    name: str
    annotation: str | None = None
    default: str | None = None


@lru_cache(maxsize=256)
def parse(source: str | bytes, where: str) -> ast.Module:
    """The syntax tree, which is shared and must not be changed."""
    try:
        with _PARSING, warnings.catch_warnings(action="ignore"):
            return ast.parse(source, where)
    except SyntaxError as error:
        problem = f"{where}:{error.lineno or 1}: SyntaxError: {error.msg}"
    except (ValueError, RecursionError, MemoryError) as error:
        problem = f"{where} cannot be parsed: {str(error) or 'it is nested too deeply'}"
    if "null bytes" in problem or "utf-8" in problem.lower():
        problem += ". Save it as UTF-8."
    raise Refused(problem)


def is_test(path: str) -> bool:
    return path.startswith("tests/")


def modules(snapshot: Snapshot) -> Iterator[tuple[str, ast.Module]]:
    """The package's own modules, by path. Its tests are no part of a run."""
    for path, content in snapshot.files.items():
        if path.endswith(".py") and not is_test(path):
            yield path, parse(content, f"{snapshot.name}/{path}")


def package_imports(snapshot: Snapshot) -> list[Import]:
    name = snapshot.name
    return [
        found
        for path, tree in modules(snapshot)
        for found in workflow_imports(tree, f"{name}/{path}", name, depth=path.count("/") + 1)
    ]


def workflow_imports(tree: ast.Module, file: str, own: str = "", depth: int = 0) -> list[Import]:
    """A module's imports of packages. It lies `depth` folders down in the package `own`; a draft lies in none."""
    found = []
    nodes = list(ast.walk(tree))
    for node in nodes:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        where = f"{file}:{node.lineno}"
        names = [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom) and node.level:
            if own and node.level > depth:
                raise Refused(f"{where}: `{ast.unparse(node)}` reaches outside the package. {_STATIC_FORM}")
            continue
        imported = names if isinstance(node, ast.Import) else [node.module or ""]
        for module in imported:
            parts = module.split(".")
            if parts[0] != "workflows" or (len(parts) > 2 and parts[1] == own):
                continue
            if isinstance(node, ast.Import) or len(parts) != 2 or "*" in names:
                raise Refused(f"{where}: `{ast.unparse(node)}` is not how packages are imported. {_STATIC_FORM}")
            found += [Import(parts[1], name, where) for name in names]
    if call := _dynamic_import(nodes):
        raise Refused(f"{file}:{call.lineno}: `{ast.unparse(call)}` is a dynamic import of a workflow. {_STATIC_FORM}")
    return found


def _dynamic_import(nodes: list[ast.AST]) -> ast.Call | None:
    """A plain attempt to import a package by a string. A disguised one finds no snapshot, and fails when it runs."""
    importers = {"import_module", "__import__"}
    importers |= {
        node.asname for node in nodes if isinstance(node, ast.alias) and node.name in importers and node.asname
    }
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    for node in nodes:
        if not isinstance(node, ast.Call):
            continue
        if getattr(node.func, "id", "") in ("exec", "eval") and _IMPORT_IN_TEXT.search(ast.unparse(node)):
            return node
        if getattr(node.func, "attr", getattr(node.func, "id", "")) in importers:
            arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
            literals = [str(argument.value) for argument in arguments if isinstance(argument, ast.Constant)]
            candidates = literals if arguments and isinstance(arguments[0], ast.Constant) else texts
            if any(text.partition(".")[0] == "workflows" for text in candidates):
                return node
    return None


def exports(snapshot: Snapshot, path: str = "__init__.py", seen: frozenset[str] = frozenset()) -> set[str]:
    """The names that a top-level module binds, less any that it imports from a sibling that lacks them."""
    if path not in snapshot.files or path in seen:
        return set()
    names: set[str] = set()
    pending: list[ast.AST] = [parse(snapshot.files[path], f"{snapshot.name}/{path}")]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.ImportFrom):
            sibling = _sibling(snapshot, node)
            if sibling:
                names |= _imported_names(node, exports(snapshot, sibling, seen | {path}))
            else:
                pending += node.names
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        else:
            pending += ast.iter_child_nodes(node)
    return names


def _imported_names(node: ast.ImportFrom, offered: set[str]) -> set[str]:
    names: set[str] = set()
    for alias in node.names:
        if alias.name == "*":
            names |= offered
        elif alias.name in offered:
            names.add(alias.asname or alias.name)
    return names


def _sibling(snapshot: Snapshot, node: ast.ImportFrom) -> str | None:
    module = node.module or ""
    if not node.level:
        if not module.startswith("workflows."):
            return None
        module = module.removeprefix(f"workflows.{snapshot.name}.")
    path = f"{module}.py"
    return path if path in snapshot.files else None


def entry(snapshot: Snapshot) -> ast.FunctionDef:
    """The function that the package is named for."""
    name = snapshot.name
    if "workflow.py" not in snapshot.files:
        raise Refused(f"{name} has no workflow.py. Add one that defines the @agentic_function {name}(task).")
    body = parse(snapshot.files["workflow.py"], f"{name}/workflow.py").body
    found = [node for node in body if isinstance(node, ast.FunctionDef) and node.name == name]
    if any(isinstance(node, ast.AsyncFunctionDef) and node.name == name for node in body):
        raise Refused(f"{name}/workflow.py: {name} cannot be async. Write `def {name}(task)`.")
    if not found:
        raise Refused(f"{name}/workflow.py defines no function {name}. The entry is `def {name}(task)`, as its folder.")
    if name not in exports(snapshot):
        raise Refused(f"{name}/__init__.py does not export {name}. Add the line `from .workflow import {name}`.")
    return found[-1]


def parameters(function: ast.FunctionDef | ast.AsyncFunctionDef) -> tuple[Parameter, ...]:
    spec = function.args
    positional = [*spec.posonlyargs, *spec.args]
    required = [None] * (len(positional) - len(spec.defaults))
    defaults = [*required, *spec.defaults, *spec.kw_defaults]
    return tuple(
        Parameter(
            argument.arg,
            ast.unparse(argument.annotation) if argument.annotation else None,
            ast.unparse(default) if default else None,
        )
        for argument, default in zip([*positional, *spec.kwonlyargs], defaults, strict=True)
    )


def find_function(tree: ast.Module, name: str) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    """The top-level function of that name, which `name = other` may have given it."""
    for node in reversed(tree.body):
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() if node.name == name:
                return node
            case ast.Assign([ast.Name(target)], ast.Name(other)) if target == name:
                name = other
    return None
