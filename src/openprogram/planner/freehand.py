"""Planning with a capable model, which writes the draft itself in one request."""

from typing import TYPE_CHECKING, Any

from openprogram.agentic_programming.asking import ask
from openprogram.core.grants import Grants
from openprogram.core.protocol import Message, ModelRequest, RunInfo
from openprogram.core.text import one_line
from openprogram.planner.look import fitting_packages, look_at
from openprogram.planner.plan import FailedAttempt, Plan, prompt_file
from openprogram.planner.reply import find_code, find_redo

if TYPE_CHECKING:
    from openprogram.packages import Package

_ERROR_CHARACTERS = 6000
_CHECKPOINT_CHARACTERS = 24_000
_FIRST_CHECKPOINTS, _LAST_CHECKPOINTS, _FAILED_CHECKPOINTS = 20, 35, 5

_PERMISSIONS = {
    "write": "write_file and edit_file in the workspace",
    "shell": "run_command",
    "http": "fetch_url, and GET with http_request, to public addresses",
    "sockets": "the network, for plain Python and commands",
    "write=": "write_file and edit_file under {}",
    "read=": "reading under {}",
    "http=": "fetch_url, and http_request with any method, to {}",
    "dep=": "importing the library {}",
    "mcp=": "the tools of the MCP server {}, which agent and goal have by default",
}


def write(task: str, around: RunInfo, failed_attempt: FailedAttempt | None) -> Plan:
    parts = [
        f"# Workspace\n{look_at(around.workspace, task).describe(task)}",
        f"# Permissions\n{_permissions(around.grants)}",
    ]
    if packages := fitting_packages(task):
        listed = "\n".join(_package(package, around.grants) for package in packages)
        parts.append(prompt_file("packages.md").format(packages=listed))
    parts.append(f"# Task\n{task}")
    if failed_attempt:
        parts.append(_revision(failed_attempt))
    messages = (Message("system", prompt_file("instructions.md")), Message("user", "\n\n".join(parts)))
    answer = ask(ModelRequest(messages, role="planner", fixed_messages=1))
    reply = answer.text()
    code = find_code(reply)
    redo = find_redo(reply) if failed_attempt else None
    return Plan(failed_attempt.code if failed_attempt and redo is not None and not code else code, redo=redo)


def _permissions(grants: Grants) -> str:
    lines = ["Permitted: list_files, read_file and search_files in the workspace"]
    for permission in grants.permissions:
        name, equals, value = permission.partition("=")
        lines.append(f"Permitted: {_PERMISSIONS[name + equals].format(value)}")
    lacking = [name for name in ("write", "shell", "http") if name not in grants]
    return "\n".join([*lines, *(f"Not permitted: {_PERMISSIONS[name]} (--allow {name})" for name in lacking)])


def _package(package: "Package", grants: Grants) -> str:
    lines = [
        f"from workflows.{package.name} import {package.name}",
        f"    {one_line(package.signature, 600)}",
        f"    {one_line(package.description, 400)}",
    ]
    if lacking := [permission for permission in package.permissions if permission not in grants]:
        lines.append(f"    It asks for --allow {' --allow '.join(lacking)}")
    return "\n".join(lines)


def _revision(failed_attempt: FailedAttempt) -> str:
    error = failed_attempt.error
    summary = f"{error.type}: {error.message}"
    told = error.traceback if error.message in error.traceback else f"{error.traceback}\n{summary}"
    return prompt_file("revision.md").format(
        code=failed_attempt.code.strip() or "# Your reply had no code in it.",
        error=_shorten((told or summary).strip(), _ERROR_CHARACTERS),
        checkpoints=_checkpoints(failed_attempt.checkpoints),
    )


def _checkpoints(entries: list[dict[str, Any]]) -> str:
    failed = [entry for entry in entries if "error" in entry][:_FAILED_CHECKPOINTS]
    kept = {e["call_index"]: e for e in (*entries[:_FIRST_CHECKPOINTS], *failed, *entries[-_LAST_CHECKPOINTS:])}
    room = min(2000, _CHECKPOINT_CHARACTERS // (2 * len(kept) or 1))
    lines = [
        f"{index}. {entry['fn']}({_shorten(entry['prompt'], room)!r}) "
        + (
            f"raised {_shorten(entry['error'], room)}"
            if "error" in entry
            else f"-> {_shorten(repr(entry['result']), room)}"
        )
        for index, entry in sorted(kept.items())
    ]
    if len(kept) < len(entries):
        lines.append(f"({len(entries) - len(kept)} more are not shown.)")
    return "\n".join(lines) or "None."


def _shorten(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    return f"{text[: room // 2]} [{len(text) - room} characters left out] {text[-(room // 2) :]}"
