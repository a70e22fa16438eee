"""Which of a run's changes the user has committed since."""

import os
import time
from functools import cached_property
from pathlib import Path

from openprogram.changes.store import Store
from openprogram.core.git import find_commit, git
from openprogram.errors import Refused


def repository_of(workspace: str) -> Path | None:
    return next((folder for folder in (Path(workspace), *Path(workspace).parents) if (folder / ".git").exists()), None)


def head_of(repository: Path | None) -> str:
    """It is empty if there is no commit, or no Git."""
    try:
        return (repository and find_commit(repository)) or ""
    except Refused:
        return ""


def note_head(store: Store, workspace: str, version: int) -> None:
    row = (time.time_ns(), version, head_of(repository_of(workspace)))
    if store.db.execute("SELECT version, head FROM heads ORDER BY at DESC").fetchone() != row[1:]:
        store.db.execute("INSERT INTO heads VALUES (?, ?, ?)", row)


class Commits:
    """A change counts as committed if its file differs between today's HEAD and the one on which the run made it."""

    def __init__(self, store: Store, workspace: str) -> None:
        self._workspace = workspace
        self._repository = repository_of(workspace)
        self._heads: list[tuple[int, int, str]] = store.db.execute("SELECT * FROM heads ORDER BY at DESC").fetchall()
        self._differing: dict[str, set[str]] = {}

    @cached_property
    def _head(self) -> str:
        return head_of(self._repository)

    def start_of(self, version: int) -> int:
        """When that version of the run first wrote, or 0."""
        return min((at for at, number, _ in self._heads if number == version), default=0)

    def has(self, path: str, *, since: int) -> bool:
        base = next((head for at, _, head in self._heads if at <= since), None)
        if base is None or self._head in ("", base):
            return False
        if base not in self._differing:
            self._differing[base] = self._paths_since(base)
        return os.path.join(self._workspace, path) in self._differing[base]

    def _paths_since(self, base: str) -> set[str]:
        command = ["diff-tree", base] if base else ["ls-tree"]
        try:
            names = git(self._repository, *command, "-r", "-z", "--name-only", self._head)
        except Refused:  # that commit is gone
            return self._paths_since("") if base else set()
        return {f"{self._repository}/{os.fsdecode(name)}" for name in names.split(b"\0")}
