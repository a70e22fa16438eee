"""Run one shell command in a fresh sandbox."""

import os
import re
import selectors
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from openprogram import sandbox
from openprogram.core.settings import Settings
from openprogram.errors import Refused, ToolError
from openprogram.sandbox import repository, toolchain

MAX_COMMAND = 100_000  # bytes; Linux takes 128 KiB in one argument
MAX_OUTPUT = 32 << 20  # bytes of each stream
AGENTS_OUTPUT = 1_000_000  # an agent sees only the ends anyway
_TIMED_OUT = 124
_ABORTED = 130
_TICK = 0.05


class _Output:
    """The head and the tail of a stream, in bounded memory."""

    def __init__(self, limit: int) -> None:
        self.dropped = 0
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, data: bytes) -> None:
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = max(0, len(self._tail) - self._half)
        del self._tail[:excess]
        self.dropped += excess

    def text(self) -> str:
        gap = f"\n[... {self.dropped:,} bytes of output left out ...]\n".encode() if self.dropped else b""
        return (self._head + gap + self._tail).decode(errors="replace")


def run_command(
    command: str,
    timeout: float,
    settings: Settings,
    aborted: threading.Event,
    warn: Callable[[str], None] | None = None,
    watcher: sandbox.Watcher | None = None,
    more_variables: Mapping[str, str] | None = None,
    more_readable: Iterable[str] = (),
    *,
    for_agent: bool = False,
) -> dict[str, Any]:
    """The command's `exit_code`, `stdout` and `stderr`. Nothing that it started is left running."""
    if "\0" in command or len(command.encode(errors="replace")) > MAX_COMMAND:
        raise ToolError(f"A command must be text of at most {MAX_COMMAND:,} bytes, with no NUL. Put data in a file")
    if not timeout > 0:
        raise ToolError(f"timeout must be a positive number of seconds, not {timeout!r}")
    stdout = _Output(AGENTS_OUTPUT if for_agent else MAX_OUTPUT)
    stderr = _Output(AGENTS_OUTPUT if for_agent else MAX_OUTPUT)
    process = _start(command, settings, watcher, more_variables or {}, more_readable)
    with process, selectors.DefaultSelector() as pipes:
        process.stdin.close()
        pipes.register(process.stdout, selectors.EVENT_READ, stdout)
        pipes.register(process.stderr, selectors.EVENT_READ, stderr)
        deadline = time.monotonic() + timeout
        # The keeper holds stderr open until the tree is gone, so a command cannot end this loop by closing its pipes.
        while pipes.get_map() and not aborted.is_set() and time.monotonic() < deadline:
            _read(pipes, _TICK)
        cut_short = bool(pipes.get_map())
        process.kill()
        exit_code = process.wait()
        drain_until = time.monotonic() + _TICK
        while _read(pipes, 0) and time.monotonic() < drain_until:
            pass
    if (stdout.dropped or stderr.dropped) and not (for_agent or aborted.is_set()):
        raise ToolError(
            f"The command gave over {MAX_OUTPUT >> 20} MiB of output, which is the limit. "
            "Send it to a file or to /dev/null, or filter it in the command"
        )
    if cut_short:
        if aborted.is_set():
            exit_code = _ABORTED
            why = "the run stopped"
        else:
            exit_code = _TIMED_OUT
            why = f"it timed out after {timeout:g} s"
        stderr.add(f"\nopenprogram: The command was ended because {why}.\n".encode())
    tried_git = re.search(r"\bgit\s", command) or "not a git repository" in stdout.text() + stderr.text()
    problem = repository.why_git_fails(settings) if tried_git else None
    if problem:
        stderr.add(f"\nopenprogram: {problem}\n".encode(errors="replace"))
        if warn:
            warn(problem)
    return {"exit_code": exit_code, "stdout": stdout.text(), "stderr": stderr.text()}


def _start(
    command: str,
    settings: Settings,
    watcher: sandbox.Watcher | None,
    more_variables: Mapping[str, str],
    more_readable: Iterable[str],
) -> sandbox.Process:
    scratch = sandbox.scratch_folder(settings)
    variables = {
        "PATH": os.environ.get("PATH", os.defpath),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
        "GIT_CONFIG_NOSYSTEM": "1",  # Git dies on a file that it may not read
        **toolchain.rustup_home(),
        **more_variables,
    }
    shell = shutil.which("bash", path="/bin:/usr/bin") or "/bin/sh"
    try:
        readable = [*toolchain.readable_paths(settings), *repository.readable_paths(settings), *more_readable]
        return sandbox.start(settings, [shell, "-c", command], variables, readable, scratch, watcher, is_command=True)
    except (Refused, OSError) as error:
        scratch.cleanup()
        raise ToolError(f"The command could not be started. {error}") from None


def _read(pipes: selectors.BaseSelector, wait: float) -> bool:
    ready = pipes.select(wait)
    for key, _ in ready:
        if data := os.read(key.fd, 1 << 16):
            key.data.add(data)
        else:
            pipes.unregister(key.fileobj)
    return bool(ready)
