"""`run_command`, which the host runs in a sandbox of its own."""

from dataclasses import dataclass
from typing import cast

from openprogram.agentic_programming.recording.records import as_tool, perform
from openprogram.core.protocol import Effect


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str


@as_tool
def run_command(command: str, *, timeout: float = 120, effect: Effect = "write") -> CommandResult:
    """Run a shell command in the workspace. An exit code other than 0 is a result, not an error."""
    arguments = {"command": command, "timeout": timeout, "effect": effect}
    result = perform("run_command", arguments, writes=effect != "read")
    if not result:  # None if it was skipped
        return cast(CommandResult, result)
    return CommandResult(**result)
