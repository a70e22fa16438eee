"""Tells a run's own changes from other people's, so that a resume knows which reads still hold."""

import contextlib
import hashlib
import stat
from pathlib import Path

from openprogram.changes import tree
from openprogram.changes.store import ABSENT, FileChange, Version, uncopied
from openprogram.changes.watcher import recovered
from openprogram.changes.workspaces import stores


class LeftByRun:
    """The run's changes up to the moment that this is made. Files are looked at when they are asked about."""

    def __init__(self, folder: Path, workspace: str) -> None:
        self._workspace = workspace
        self._histories: dict[str, list[FileChange]] = {}
        if found := stores(folder, workspace).get(workspace):
            with recovered(found, workspace) as (store, _):
                for step in store.steps(reverted=True):
                    self._histories.setdefault(step.path, []).append(step)

    @property
    def paths(self) -> list[str]:
        """Every file, link and folder that the run changed, even if it then changed it back."""
        return sorted(path for path, steps in self._histories.items() if not all(step.doubtful for step in steps))

    def __call__(self, path: str, *, read_at: float = 0, sha256: str | None = None) -> bool:
        """Whether the run changed the path, it is now as the run left it, and nobody else changed it in between.

        A change in between does not count if a read came after it. `read_at` and `sha256` describe that read.
        """
        steps = self._histories.get(path)
        if not steps or steps[-1].doubtful:
            return False
        last = steps[-1]
        unbroken = len(steps) == 1 or read_at * 1e9 >= last.began or sha256 == last.old.content
        return unbroken and current_version(self._workspace, path, steps) == last.new


def current_version(workspace: str, path: str, steps: list[FileChange]) -> Version:
    """What is at the path now, in a form that compares with the steps' versions."""
    status = tree.status_of(workspace, path)
    if status is None:
        return ABSENT
    if stat.S_ISDIR(status.st_mode):
        return Version(status.st_mode, "")
    has_content = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK)
    was_not_copied = any(uncopied(status) in (step.old, step.new) for step in steps)
    if has_content and not was_not_copied:
        folder, name = tree.split(path)
        with contextlib.suppress(OSError), tree.opened(workspace, folder) as descriptor:
            digest = hashlib.sha256()
            for chunk in tree.chunks(descriptor, name, status):
                digest.update(chunk)
            return Version(status.st_mode, digest.hexdigest())
    return uncopied(status)
