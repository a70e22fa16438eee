"""The one way to run Git, such that nothing in a repository's hooks, attributes or configuration runs."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from openprogram.errors import Refused

_SWITCHED_OFF = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "log.showSignature=false", "gc.auto=0")
_INHERITED = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_", "GIT_SSH", "GIT_SSL_", "GIT_ASKPASS", "GIT_EXEC_PATH")


class GitError(Refused):
    """Git exited with an error."""


def git(folder: Path | None, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
    """Run Git on the repository in `folder`, never on one above it.

    Callers keep to commands that move objects unchanged. `status`, `add`, `diff`, `archive` and `checkout` all run
    filters that the repository chooses.
    """
    command = ["git", *(word for setting in _SWITCHED_OFF for word in ("-c", setting))]
    if folder:
        command += [f"--git-dir={folder / '.git'}", f"--work-tree={folder}"]
    variables = {
        **{key: value for key, value in os.environ.items() if not key.startswith("GIT_") or key.startswith(_INHERITED)},
        "GIT_ALLOW_PROTOCOL": "none",  # a partial clone would fetch missing objects with a command of its choice
        "GIT_NO_REPLACE_OBJECTS": "1",
        **(env or {}),
    }
    try:
        done = subprocess.run([*command, *arguments], input=stdin, capture_output=True, cwd=folder, env=variables)
    except FileNotFoundError as error:
        raise Refused(f"This needs Git, but {error.filename} was not found.") from None
    if done.returncode:
        where = f" in {folder}" if folder else ""
        raise GitError(f"git {arguments[0]} failed{where}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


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
