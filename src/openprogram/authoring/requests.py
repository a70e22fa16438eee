"""The permissions and dependencies that a new package asks for: those that it uses, not all that were granted."""

import ast
import os
from collections.abc import Collection
from importlib import metadata
from pathlib import PurePath
from typing import NamedTuple

from packaging.utils import canonicalize_name

from openprogram.core.grants import Grants
from openprogram.packages import dependencies
from openprogram.packages.manifest import PROVIDED
from openprogram.planner.needs import TOOL_PERMISSIONS, imported_modules, kinds_used, libraries

_NETWORK_MODULES = {"socket", "ssl", "urllib", "http", "smtplib", "imaplib", "ftplib", "asyncio", "subprocess"}


class PathUse(NamedTuple):
    """`kind` is `read` or `write`."""

    kind: str
    path: str

    def is_within(self, grant: "PathUse") -> bool:
        return grant.kind in (self.kind, "write") and PurePath(self.path).is_relative_to(grant.path)


def permissions_used(
    module: ast.Module,
    grants: Grants,
    workspace: str,
    called: Collection[str] = (),
    declared: Collection[str] = (),
    changed: Collection[str] = (),
) -> list[str]:
    """`grants` are those of the first run, and `called` names the tools that it and its agents called.

    `declared` are the permissions that its plan stated, and `changed` the files that it changed.
    """
    kinds = kinds_used(module) | {TOOL_PERMISSIONS[tool] for tool in called if tool in TOOL_PERMISSIONS}
    granted_kinds = {permission.partition("=")[0] for permission in grants.permissions}
    for permission in declared:
        kind, _, value = (part.strip() for part in permission.partition("="))
        writes_here = kind == "write" and is_in_workspace(value, workspace)
        if kind in granted_kinds and (writes_here or kind in ("shell", "http", "sockets")):
            kinds.add(kind)
    if grants.may_write and any(is_in_workspace(path, workspace) for path in changed):
        kinds.add("write")
    if "shell" in kinds and "write" in grants:  # a command that changed nothing this time may do so the next
        kinds.add("write")
    used = {kind for kind in kinds if kind in grants or not grants.values(kind)}
    if "http" in kinds:
        used |= {f"http={host}" for host in grants.values("http")}
    if "write" in kinds - used:
        paths = (os.path.relpath(path, workspace) for path in grants.values("write"))
        used |= {f"write={path}" for path in paths if not path.startswith("..")}
    texts = [*called, *(str(node.value) for node in ast.walk(module) if isinstance(node, ast.Constant))]
    for server in grants.values("mcp"):
        if f"mcp={server}" in declared or any(text.startswith(f"{server}__") for text in texts):
            used.add(f"mcp={server}")
    may_connect = "shell" in kinds or libraries(module) or imported_modules(module) & _NETWORK_MODULES
    if "sockets" in grants and may_connect:
        used.add("sockets")
    return sorted(used)


def is_in_workspace(path: str, workspace: str) -> bool:
    whole = os.path.normpath(os.path.join(workspace, os.path.expanduser(path)))
    return PurePath(whole).is_relative_to(workspace)


def paths_outside(grants: Grants, workspace: str, declared: Collection[str], used: Collection[PathUse]) -> list[str]:
    """The granted paths outside the workspace that the plan declared, in its spelling, or that the run used."""
    granted = [PathUse(kind, path) for kind in ("read", "write") for path in grants.values(kind)]
    kept = {}
    for permission in declared:
        kind, _, path = (part.strip() for part in permission.partition("="))
        use = PathUse(kind, os.path.realpath(os.path.join(workspace, os.path.expanduser(path))))
        if kind in ("read", "write") and not is_in_workspace(use.path, workspace) and any(map(use.is_within, granted)):
            kept[f"{kind}={path}"] = use
    for use in sorted(used, reverse=True):  # writes first, since they allow reading too
        grant = next(filter(use.is_within, granted), None)
        if grant and not is_in_workspace(use.path, workspace) and not any(map(use.is_within, kept.values())):
            kept[f"{use.kind}={grant.path}"] = PathUse(use.kind, grant.path)
    return sorted(kept)


def dependencies_used(
    module: ast.Module, grants: Grants, declared: Collection[str] = (), *, runs_commands: bool = False
) -> list[str]:
    """The approved distributions that the plan declared or the code imports. A command may use any of them."""
    approved = [name for name in grants.values("dep") if name not in PROVIDED]
    if runs_commands:
        return approved
    stated = {canonicalize_name(word.partition("=")[2].strip()) for word in declared if word.startswith("dep")}
    return sorted({*_holders_of_imports(module, approved), *(name for name in approved if name in stated)})


def _holders_of_imports(module: ast.Module, approved: list[str]) -> list[str]:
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
