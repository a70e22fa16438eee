"""The permissions that no `--allow` can give, and errors that must not ask for one."""

from collections.abc import Iterable
from dataclasses import replace

from openprogram.core.advice import NO_ADVICE
from openprogram.core.grants import Grants
from openprogram.core.protocol import Failure
from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.host.state.advice import path_problem
from openprogram.host.tools.host_tools import granted_servers


def why_impossible(permissions: Iterable[str], settings: Settings) -> list[str]:
    """A reason for each of the permissions that cannot be granted."""
    reasons = (_problem(permission, settings) for permission in dict.fromkeys(permissions))
    return [reason for reason in reasons if reason]


def without_impossible_advice(failure: Failure, settings: Settings) -> Failure:
    """If the failure asks for a permission that cannot be granted, it says why not instead."""
    reasons = why_impossible(failure.advice.allow, settings) if failure.advice.cause else []
    if not reasons:
        return failure
    flags = " ".join(f"--allow {permission}" for permission in failure.advice.allow)
    advice = f"Run it again with {flags}"
    reason = "\n".join(reasons)
    message = failure.message.replace(advice, reason)
    return replace(failure, message=message, traceback=failure.traceback.replace(advice, reason), advice=NO_ADVICE)


def _problem(permission: str, settings: Settings) -> str | None:
    kind, _, value = permission.partition("=")
    if kind == "dep":
        return _dependency_problem(value)
    if kind == "mcp":
        try:
            granted_servers(Grants((permission,)))
        except Refused as refusal:
            return str(refusal).removeprefix("--allow ")
    return path_problem(permission, settings)


def _dependency_problem(name: str) -> str | None:
    """Only asks the index. One that is out of reach may still have the library."""
    from openprogram.packages import dependencies, manifest

    if name in manifest.PROVIDED:
        return None
    try:
        wanted = manifest.requirement(name)
    except Refused as refusal:
        return f"dep={name} cannot be granted: {refusal}"
    try:
        dependencies.resolve([wanted], {})
    except dependencies.Unsatisfiable as refusal:
        return f"dep={name} cannot be granted. {refusal}"
    except Refused:
        return None
    return None
