"""The permissions and dependencies that a new package asks for: those that it uses, not all that were granted."""

import ast
import os
from collections.abc import Collection
from importlib import metadata

from packaging.utils import canonicalize_name

from openprogram.core.grants import Grants
from openprogram.packages import dependencies
from openprogram.packages.manifest import PROVIDED
from openprogram.planner.needs import TOOL_PERMISSIONS, imported_modules, kinds_used, libraries

_NETWORK_MODULES = {"socket", "ssl", "urllib", "http", "smtplib", "imaplib", "ftplib", "asyncio", "subprocess"}


def permissions_used(module: ast.Module, grants: Grants, workspace: str, called: Collection[str] = ()) -> list[str]:
    """`grants` are those of the first run, and `called` names the tools that it and its agents called."""
    kinds = kinds_used(module) | {TOOL_PERMISSIONS[tool] for tool in called if tool in TOOL_PERMISSIONS}
    if "shell" in kinds and "write" in grants:  # no record shows whether a command wrote
        kinds.add("write")
    used = {kind for kind in kinds if kind in grants or not grants.values(kind)}
    if "http" in kinds:
        used |= {f"http={host}" for host in grants.values("http")}
    if "write" in kinds - used:  # a path outside the workspace belongs to this machine, not to the package
        paths = (os.path.relpath(path, workspace) for path in grants.values("write"))
        used |= {f"write={path}" for path in paths if not path.startswith("..")}
    texts = [*called, *(str(node.value) for node in ast.walk(module) if isinstance(node, ast.Constant))]
    for server in grants.values("mcp"):
        if any(text.startswith(f"{server}__") for text in texts):
            used.add(f"mcp={server}")
    may_connect = "shell" in kinds or libraries(module) or imported_modules(module) & _NETWORK_MODULES
    if "sockets" in grants and may_connect:
        used.add("sockets")
    return sorted(used)


def dependencies_used(module: ast.Module, grants: Grants) -> list[str]:
    """The approved distributions that hold a module which the code imports."""
    approved = [name for name in grants.values("dep") if name not in PROVIDED]
    imported = libraries(module, optional=True)
    if not (approved and imported):
        return []
    folder = dependencies.install(dependencies.resolve(approved, {}))
    holders: set[str] = set()
    for distribution in metadata.distributions(path=[str(folder)]):
        top_modules = {path.parts[0].partition(".")[0] for path in distribution.files or ()}
        if imported & top_modules:
            holders.add(canonicalize_name(distribution.name))
    # A module that only came along with an approved distribution may have come with any of them.
    return sorted(holders) if holders <= set(approved) else approved
