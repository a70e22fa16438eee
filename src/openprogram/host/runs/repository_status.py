"""The branch, status and latest commits of the workspace's Git repository, for the Planner."""

import threading
from dataclasses import replace
from pathlib import Path

from openprogram.core.settings import Settings
from openprogram.errors import Refused, ToolError
from openprogram.host.tools.commands import run_command

# The sandbox hides .env* files, so Git would take a tracked one for changed.
_GIT = "git --no-optional-locks -c core.fsmonitor=false -c core.quotePath=false -c color.ui=false"
_STATUS = f"{_GIT} status --short --branch -- . ':(exclude,glob)**/.env*'"
_LOG = f"{_GIT} log --max-count=8 --no-show-signature --format='%h %as %s'"
_SECONDS = 5
_MAX_LINES = 25
_MAX_LINE_CHARACTERS = 120


def describe_repository(settings: Settings, aborted: threading.Event) -> str:
    """Empty if Git cannot tell. Git runs what the repository's config says, so it is confined even with no_sandbox."""
    workspace = Path(settings.workspace)
    if not any((folder / ".git").exists() for folder in (workspace, *workspace.parents)):
        return ""
    confined = replace(settings.read_only(), no_sandbox=False, env=())
    try:
        output = run_command(f"{_STATUS} && echo && {_LOG}", _SECONDS, confined, aborted)["stdout"]
    except (Refused, ToolError):
        return ""
    status, has_finished, log = output.partition("\n\n")
    if not has_finished:
        return ""
    return f"git status --short --branch:\n{_bounded(status)}\nLatest commits:\n{_bounded(log) or 'None yet.'}"


def _bounded(text: str) -> str:
    lines = text.splitlines()
    shown = [line[:_MAX_LINE_CHARACTERS] for line in lines[:_MAX_LINES]]
    if len(lines) > _MAX_LINES:
        shown.append(f"({len(lines) - _MAX_LINES:,} more are not shown.)")
    return "\n".join(shown)
