"""The one way to run Git, such that nothing in a repository's hooks, attributes or configuration runs."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from openprogram.errors import Refused

MAX_SECONDS = 600
SILENT_SECONDS = 30
SILENT_SECONDS_AT_A_TERMINAL = 120  # long enough to type a password

_PROGRESS = re.compile(r"Cloning into |(remote: )?([A-Z][a-z]+ (objects|deltas|connectivity):|Total \d)")
_SWITCHED_OFF = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "log.showSignature=false", "gc.auto=0")
_INHERITED = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_", "GIT_SSH", "GIT_SSL_", "GIT_ASKPASS", "GIT_EXEC_PATH")


class GitError(Refused):
    """Git exited with an error."""


def git(folder: Path | None, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
    """Run Git on the repository in `folder`, never on one above it.

    Callers keep to commands that move objects unchanged. `status`, `add`, `diff`, `archive` and `checkout` all run
    filters that the repository chooses.
    """
    command = _command(folder, arguments)
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, cwd=folder, env=_variables(env or {}), timeout=MAX_SECONDS
        )
    except FileNotFoundError as error:
        raise _not_found(error) from None
    except subprocess.TimeoutExpired:
        raise Refused(f"git {arguments[0]} was stopped after {MAX_SECONDS} seconds.") from None
    if done.returncode:
        where = f" in {folder}" if folder else ""
        raise GitError(f"git {arguments[0]} failed{where}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def clone(url: str, into: Path, reference: Path | None = None) -> None:
    """The only command that reaches the network. It asks for a password only where a person sees the question."""
    options = ["--progress", "--no-checkout", "--no-local", "--no-recurse-submodules", "--template=", "--origin=origin"]
    if reference:
        options.append(f"--reference-if-able={reference}")
    is_watched = os.isatty(0) and os.isatty(2)
    env = {"GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
    if is_watched:
        env["GIT_TERMINAL_PROMPT"] = os.environ.get("GIT_TERMINAL_PROMPT", "1")
    else:
        env["GCM_INTERACTIVE"] = "never"
        env["SSH_ASKPASS_REQUIRE"] = os.environ.get("SSH_ASKPASS_REQUIRE", "never")
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                _command(None, ["clone", *options, "--", url, str(into)]),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=_variables(env),
                start_new_session=not is_watched,  # so SSH has no terminal to ask at
            )
        except FileNotFoundError as error:
            raise _not_found(error) from None
        try:
            _wait_while_it_progresses(process, log, SILENT_SECONDS_AT_A_TERMINAL if is_watched else SILENT_SECONDS)
        finally:
            _stop(process)
        if process.returncode:
            log.seek(0)
            lines = [line for line in log.read().decode(errors="replace").splitlines() if not _PROGRESS.match(line)]
            cause = "\n".join(lines[-20:]).strip()
            raise GitError(f"git clone failed: {cause}")


def _wait_while_it_progresses(process: "subprocess.Popen[bytes]", log: IO[bytes], silent_seconds: float) -> None:
    began = time.monotonic()
    last_heard = began
    heard = 0
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
            return
        now = time.monotonic()
        if (size := os.fstat(log.fileno()).st_size) > heard:
            heard = size
            last_heard = now
        if now - last_heard > silent_seconds:
            raise GitError(f"Git was stopped after {silent_seconds:g} seconds with no answer or password.")
        if now - began > MAX_SECONDS:
            raise GitError(f"Git was stopped after {MAX_SECONDS} seconds.")


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """With its helpers, such as SSH. SIGTERM lets one that asks for a password turn the terminal's echo back on."""
    if process.poll() is not None:
        return
    tree = [process.pid]
    for pid in tree:  # grows as children are found
        with contextlib.suppress(OSError):
            tree += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
    with contextlib.suppress(OSError):  # it leads a group only away from a terminal
        os.killpg(process.pid, signal.SIGTERM)
    for pid in tree:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGTERM)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    process.kill()
    process.wait()


def _command(folder: Path | None, arguments: Sequence[str]) -> list[str]:
    command = ["git", *(word for setting in _SWITCHED_OFF for word in ("-c", setting))]
    if folder:
        command += [f"--git-dir={folder / '.git'}", f"--work-tree={folder}"]
    return [*command, *arguments]


def _variables(env: Mapping[str, str]) -> dict[str, str]:
    return {
        **{key: value for key, value in os.environ.items() if not key.startswith("GIT_") or key.startswith(_INHERITED)},
        "GIT_ALLOW_PROTOCOL": "none",  # a partial clone would fetch missing objects with a command of its choice
        "GIT_NO_REPLACE_OBJECTS": "1",
        "GIT_TERMINAL_PROMPT": "0",
        **env,
    }


def _not_found(error: FileNotFoundError) -> Refused:
    return Refused(f"This needs Git, but {error.filename} was not found.")


def git_line(folder: Path, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
    return git(folder, *arguments, stdin=stdin, env=env).decode(errors="replace").strip()


def init_repository(folder: Path) -> None:
    git(None, "init", "--quiet", "--template=", "--initial-branch=main", str(folder))


def find_commit(folder: Path, revision: str = "HEAD") -> str | None:
    """The full id of a revision, or None if there is no such commit."""
    if "\0" in revision or not (folder / ".git").exists():
        return None
    try:
        return git_line(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    except GitError:
        return None


def is_ancestor(folder: Path, commit: str, of: str) -> bool:
    """A commit is its own ancestor. One that the repository lacks is no one's."""
    try:
        git(folder, "merge-base", "--is-ancestor", commit, of)
    except GitError:
        return False
    return True


def read_blobs(folder: Path, ids: Sequence[str]) -> list[bytes]:
    stream = git(folder, "cat-file", "--batch", stdin="".join(f"{id_}\n" for id_ in ids).encode())
    blobs = []
    position = 0
    for id_ in ids:
        start = stream.index(b"\n", position) + 1
        size = stream[position:start].split()[-1]
        if not size.isdigit():
            raise GitError(f"The repository in {folder} lacks the object {id_}. Check it with `git fsck`.")
        position = start + int(size) + 1
        blobs.append(stream[start : position - 1])
    return blobs
