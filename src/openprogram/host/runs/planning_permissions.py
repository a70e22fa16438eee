"""The permissions that a plan lacks, and asking the user for them."""

import ast
import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from openprogram import sandbox
from openprogram.core.advice import advised
from openprogram.core.grants import Grants
from openprogram.core.protocol import Failure
from openprogram.core.settings import Settings
from openprogram.errors import InputNeeded, Refused, Stop
from openprogram.host.runs.impossible_grants import why_impossible
from openprogram.host.state.advice import missing_permissions
from openprogram.host.state.host_run import HostRun
from openprogram.host.tools.host_tools import granted_servers
from openprogram.journal import ErrorInfo, Run
from openprogram.planner.needs import dependency_for, libraries, unstated_needs


def missing_for(code: str, stated: Iterable[str], settings: Settings) -> list[str]:
    """What a plan states or is seen to need, less what is granted. Raises Refused if it states no real permission."""
    needed = Grants.parse(_in_workspace(permission, settings.workspace) for permission in stated).permissions
    unstated = unstated_needs(_parse(code), Grants((*needed, *settings.allow)), _own_modules(settings.workspace))
    return [it for it in Grants.parse([*needed, *unstated]).permissions if not _is_granted(it, settings)]


def impossible_in(stated: Iterable[str], missing: list[str], settings: Settings) -> list[str]:
    """Why the plan cannot have what it asks for. A wider grant does not open `.git` or `.env`."""
    needed = Grants.parse(_in_workspace(permission, settings.workspace) for permission in stated).permissions
    paths = [it for it in needed if it.startswith(("read=", "write=")) and not _may_be_made(it.partition("=")[2])]
    return why_impossible([*paths, *missing], settings)


def missing_behind(failure: Failure, code: str, run: Run) -> list[str]:
    """The permissions whose lack caused a plan's failure. No revision could make up for them."""
    missing = missing_permissions(replace(run, error=ErrorInfo(failure.type, failure.message, advice=failure.advice)))
    module = failure.advice.module
    if module and module in libraries(_parse(code)) - _own_modules(run.settings.workspace):
        missing = Grants.parse([dependency_for(module)]).permissions
    lacking = [permission for permission in missing if permission not in run.settings.allow]
    return [] if why_impossible(lacking, run.settings) else lacking


def ask_for(run: HostRun, missing: list[str]) -> bool:
    """Ask the person at the terminal, if there is one, and add the permissions to the run if they agree."""
    asker = run.asker
    if asker is None or run.latch.stop:
        return False
    try:
        if run.latch.wait_for(lambda: asker(f"{_needs(missing)}. Allow that for this run?", ["yes", "no"])) != "yes":
            return False
        settings = run.settings.changed({"allow": missing})
        sandbox.check(settings)
        granted_servers(settings.grants)
    except Refused as refusal:
        run.warn(str(refusal))
        return False
    except Stop:
        return False
    run.claim.run.settings = settings
    run.claim.save()
    return True


def pause_for(run: HostRun, missing: list[str]) -> dict[str, Any]:
    """Pause the run, and return its pending entry."""
    run.latch.set(advised(InputNeeded(_needs(missing)), allow=tuple(missing)))
    return {"id": f"allow:{','.join(missing)}", "kind": "permission", "allow": missing, "question": _needs(missing)}


def _needs(missing: list[str]) -> str:
    return f"The plan needs {' '.join(f'--allow {permission}' for permission in missing)}"


def _in_workspace(permission: str, workspace: str) -> str:
    """A plan's paths are relative to the workspace. One that it is yet to make cannot be granted alone."""
    kind, _, value = (part.strip() for part in permission.partition("="))
    if kind not in ("read", "write") or not value:
        return permission
    path = os.path.normpath(os.path.join(workspace, os.path.expanduser(value)))
    return "write" if kind == "write" and _within(path, workspace) and _may_be_made(path) else f"{kind}={path}"


def _may_be_made(path: str) -> bool:
    return not os.path.exists(path) and ".git" not in path.split(os.sep)


def _is_granted(permission: str, settings: Settings) -> bool:
    grants = settings.grants
    workspace = settings.workspace
    kind, _, value = permission.partition("=")
    if kind in ("read", "write") and value:
        roots = [*grants.values("write"), *grants.values(kind)]
        if kind == "read" or "write" in grants:
            roots.append(workspace)
        return any(_within(value, root) for root in roots)
    if kind == "http" and value:
        return "http" in grants or any(value in (host, host.rpartition(":")[0]) for host in grants.values("http"))
    # The user's narrower grant may well do. If not, the run pauses when it is refused.
    return permission in grants or (not value and bool(grants.values(kind)))


def _within(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder


def _own_modules(workspace: str) -> set[str]:
    folders = filter(os.path.isdir, (workspace, os.path.join(workspace, "src")))
    return {name.removesuffix(".py") for folder in folders for name in os.listdir(folder)}


def _parse(code: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(code)
