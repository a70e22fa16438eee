"""The static check of a package. It runs none of the package's code."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from openprogram.errors import Refused
from openprogram.packages.bundle import reach
from openprogram.packages.manifest import read_manifest
from openprogram.packages.snapshot import Snapshot
from openprogram.packages.source import entry, is_test, modules, parameters, parse
from openprogram.planner import lint

_ALWAYS_IMPORTABLE = {*sys.stdlib_module_names, "openprogram", "workflows", "pydantic", "typing_extensions"}


@dataclass(frozen=True)
class Findings:
    """A problem keeps a package from being published. A warning does not."""

    problems: list[str]
    warnings: list[str]


def check_snapshot(snapshot: Snapshot) -> Findings:
    name = snapshot.name
    try:
        reach([], {name: snapshot})
        for path in snapshot.files:
            if is_test(path) and path.endswith(".py"):
                parse(snapshot.files[path], f"{name}/{path}")
    except Refused as refusal:
        return Findings([str(refusal)], [])
    problems: list[str] = []
    for path, tree in modules(snapshot):
        problems += _module_problems(snapshot, path, tree)
    function = entry(snapshot)
    if not any("agentic_function" in ast.unparse(decorator) for decorator in function.decorator_list):
        problems.append(f"{name}/workflow.py:{function.lineno}: put @agentic_function above the entry, {name}.")
    warnings = []
    if [parameter.name for parameter in parameters(function)[:1]] != ["task"]:
        warnings.append(f"The first parameter of {name} should be `task`, which `openprogram run {name} TASK` fills.")
    if "README.md" not in snapshot.files:
        warnings.append(f"{name} has no README.md, which `search` and its users would read.")
    return Findings(problems, warnings)


def _module_problems(snapshot: Snapshot, path: str, tree: ast.Module) -> Iterator[str]:
    where = f"{snapshot.name}/{path}"
    try:
        found = [*lint.unknown_names(tree), *lint.wrong_arguments(tree), *_unresolvable_imports(snapshot, path, tree)]
    except SyntaxError as error:
        yield f"{where}:{error.lineno}: SyntaxError: {error.msg}"
        return
    yield from (f"{where}:{line}: {problem}" for line, problem in sorted(found))


def _unresolvable_imports(snapshot: Snapshot, path: str, tree: ast.Module) -> Iterator[tuple[int, str]]:
    """A distribution's name does not tell its modules', so with any dependency only relative imports are known."""
    has_dependencies = bool(read_manifest(snapshot).dependencies)
    optional: set[ast.stmt] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Try):
            optional.update(node.body)
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom) or node in optional:
            continue
        if isinstance(node, ast.ImportFrom) and node.level:
            target = "/".join([*path.split("/")[: -node.level], *(node.module or "").split(".")])
            if node.module and not _has_module(snapshot, target):
                yield node.lineno, f"there is no {target}.py in the package to import. Is it ignored by Git?"
            continue
        for module in _imported_names(node):
            top = module.partition(".")[0]
            if top in _ALWAYS_IMPORTABLE:
                continue
            if _has_module(snapshot, top):
                yield node.lineno, f"{top} is part of this package. Import it relatively: from .{module} import ..."
            elif not has_dependencies:
                advice = "List its distribution under `dependencies` in pyproject.toml."
                yield node.lineno, f"{top} cannot be imported. {advice}"


def _imported_names(node: ast.Import | ast.ImportFrom) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return [node.module or ""]
    return [alias.name for alias in node.names]


def _has_module(snapshot: Snapshot, path: str) -> bool:
    return any(file.startswith((f"{path}/", f"{path}.py")) for file in snapshot.files)
