"""Tells a run's own changes from other people's, so that a resume knows which reads still hold."""

from openprogram.changes.copies import current_version
from openprogram.changes.store import FileChange, Store, Version


def versions_in(steps: list[FileChange]) -> list[Version]:
    return [version for step in steps for version in (step.old, step.new)]


def is_left_by_run(store: Store, workspace: str, path: str, *, read_at: float | None, sha256: str | None) -> bool:
    """Whether the run changed the path, it is now as the run left it, and nobody else changed it in between.

    A change in between does not count if a read came after it. `read_at` and `sha256` describe that read, if any.
    """
    steps = store.steps(path, reverted=True)
    if not steps or steps[-1].doubtful:
        return False
    last = steps[-1]
    unbroken = len(steps) == 1 or read_at is None or read_at * 1e9 >= last.began or sha256 == last.old.content
    return unbroken and current_version(workspace, path, versions_in(steps)) == last.new
