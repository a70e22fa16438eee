"""The permissions and libraries that a program's syntax tree shows it to need."""

import ast
import re
import sys
from urllib.parse import urlsplit

from openprogram.core.grants import Grants, normalise
from openprogram.planner.lint import IMPORT_GUARDS, PROVIDED_MODULES, guarded_lines

TOOL_PERMISSIONS = {
    "write_file": "write",
    "edit_file": "write",
    "write_table": "write",
    "run_command": "shell",
    "fetch_url": "http",
    "http_request": "http",
}
_WRITING_METHODS = {"write_text", "write_bytes", "unlink", "mkdir", "touch", "rmdir"}
_WRITING_FUNCTIONS = {
    *(f"os.{name}" for name in ("remove", "rename", "replace", "makedirs")),
    *(f"shutil.{name}" for name in ("copy", "copy2", "copyfile", "copytree", "move", "rmtree")),
}
_PROCESS_MODULES = {"subprocess", "multiprocessing", "pty"}
_PROCESS_FUNCTIONS = re.compile(r"system|popen|(exec|spawn)[lv]p?e?|posix_spawnp?|create_subprocess_(exec|shell)")
_DYNAMIC_IMPORTS = {"import_module", "__import__"}
# Well-known libraries whose name on the package index is not the name that is imported.
_DISTRIBUTIONS = {
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "fitz": "pymupdf",
    "pptx": "python-pptx",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


def kinds_used(module: ast.Module) -> set[str]:
    """Which of `write`, `shell` and `http` the code uses. Comments and the words of its prompts do not count."""
    nodes = list(ast.walk(module))
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    names -= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    names -= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    names |= {node.name for node in nodes if isinstance(node, ast.alias) and node.asname}
    names |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and _is_our_tools(node.value)}
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    names |= {name for call in calls for name in _tools_by_name(call)}
    kinds = {TOOL_PERMISSIONS[name] for name in names & TOOL_PERMISSIONS.keys()}
    if any(map(_writes, calls)) and "tempfile" not in imported_modules(module):  # the scratch folder needs no grant
        kinds.add("write")
    return kinds


def imported_modules(module: ast.Module, *, optional: bool = False) -> set[str]:
    """The top-level modules that the code cannot run without, or with `optional` all that it imports."""
    skipped = set() if optional else guarded_lines(module, IMPORT_GUARDS)
    names = []
    for node in ast.walk(module):
        if isinstance(node, ast.Import) and node.lineno not in skipped:
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level and node.lineno not in skipped:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}


def libraries(module: ast.Module, *, optional: bool = False) -> set[str]:
    """The imported modules that a worker has only with `--allow dep=NAME`."""
    return imported_modules(module, optional=optional) - {*sys.stdlib_module_names, *PROVIDED_MODULES, "openprogram"}


def unstated_needs(module: ast.Module, stated: Grants, own_modules: set[str]) -> list[str]:
    """The permissions of each kind that the code uses and `stated` has none of.

    `own_modules` are the workspace's, whose names must never be looked for on the package index.
    """
    covered = {permission.partition("=")[0] for permission in stated.permissions}
    needed = sorted(kinds_used(module) - covered)
    hosts = _hosts(module) if "http" in needed else []
    if hosts:
        needed.remove("http")
        needed += [f"http={host}" for host in hosts]
    if "dep" not in covered:
        needed += map(dependency_for, sorted(libraries(module) - own_modules))
    return needed


def dependency_for(module: str) -> str:
    """The permission that most likely makes a top-level module importable."""
    return f"dep={_DISTRIBUTIONS.get(module, module)}"


def dependencies_needed(module: ast.Module, grants: Grants) -> list[str]:
    """The granted dependencies that the code imports, or all of them if it runs commands."""
    granted = grants.values("dep")
    imported = {normalise(dependency_for(name)) for name in libraries(module, optional=True)}
    called = {_called_name(node) for node in ast.walk(module) if isinstance(node, ast.Call)}
    # A module that is not named like any granted distribution may be in any of them.
    is_unknown = not imported <= set(grants.permissions) or bool(called & _DYNAMIC_IMPORTS)
    if is_unknown or _runs_commands(module, grants):
        return granted
    return [name for name in granted if f"dep={name}" in imported]


def _runs_commands(module: ast.Module, grants: Grants) -> bool:
    calls = [node for node in ast.walk(module) if isinstance(node, ast.Call)]
    if "shell" in grants and ("shell" in kinds_used(module) or any(map(_has_default_tools, calls))):
        return True
    if imported_modules(module, optional=True) & _PROCESS_MODULES:
        return True
    return any(_PROCESS_FUNCTIONS.fullmatch(_called_name(call)) for call in calls)


def _has_default_tools(call: ast.Call) -> bool:
    if _called_name(call) not in ("agent", "goal"):
        return False
    return all(isinstance(tools, ast.Constant) for tools in _tool_arguments(call))


def _called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _is_our_tools(node: ast.expr) -> bool:
    return ast.unparse(node) in ("tools", "openprogram.tools")


def _tools_by_name(call: ast.Call) -> list[str]:
    """The strings in an agent's list of tools."""
    return [text for node in _tool_arguments(call) for text in _strings(node)]


def _tool_arguments(call: ast.Call) -> list[ast.expr]:
    given = [keyword.value for keyword in call.keywords if keyword.arg == "tools"]
    if ast.unparse(call.func) == "agent":
        given += call.args[1:2]
    return given


def _writes(call: ast.Call) -> bool:
    name = _called_name(call)
    if name != "open":
        return name in _WRITING_METHODS or ast.unparse(call.func) in _WRITING_FUNCTIONS
    modes = [*call.args[:2], *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
    texts = [mode.value for mode in modes if isinstance(mode, ast.Constant) and isinstance(mode.value, str)]
    return any(text.strip("bt") in ("w", "a", "x", "r+", "w+", "a+") for text in texts)


def _hosts(module: ast.Module) -> list[str]:
    hosts = set()
    for text in _strings(module):
        if text.startswith(("http://", "https://")):
            try:
                hosts.add(urlsplit(text.split()[0]).hostname)
            except ValueError:
                continue
    return sorted(filter(None, hosts))


def _strings(tree: ast.AST) -> list[str]:
    return [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
