"""`run_command`, which the host runs in a sandbox of its own."""

from dataclasses import dataclass
from typing import Any, cast

from openprogram.agentic_programming.recording.records import as_tool, perform
from openprogram.core.protocol import Effect
from openprogram.errors import ToolError
from openprogram.secrecy.masks import MASK


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str


@as_tool
def run_command(command: str, *, timeout: float = 120, effect: Effect = "write") -> CommandResult:
    """Run a shell command in the workspace. An exit code other than 0 is a result, not an error."""
    return _run({"command": command, "timeout": timeout, "effect": effect})


def run_for_agent(command: str, timeout: float) -> CommandResult:
    """Very long output loses its middle, where for a program that is an error."""
    if mask := MASK.search(command):
        raise ToolError(
            f"The command was not run: {mask[0]} stands for a secret, which is not put back in a command. "
            "Change its file with edit_file or write_file, or have the command read the secret from its file"
        )
    return _run({"command": command, "timeout": timeout, "effect": "write", "for_agent": True})


def _run(arguments: dict[str, Any]) -> CommandResult:
    result = perform("run_command", arguments, writes=arguments["effect"] != "read")
    if not result:  # None if it was skipped
        return cast(CommandResult, result)
    return CommandResult(**result)
