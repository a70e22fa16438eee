"""Finds the runs that write in the same folders at the same time, so that one does not log another's change."""

import contextlib
import os
import secrets
from dataclasses import dataclass
from pathlib import Path

from openprogram.changes.store import EVERYTHING, Store, Version
from openprogram.changes.workspaces import home_of, workspace_of

UNDONE = "undone"
"""A file in a store, from `undo` until the run writes again."""

_LINKS = "other-runs"
_HEARTBEAT_SLACK_NS = 5_000_000_000


def register(store: Path, workspace: str) -> None:
    """Link this attempt's store with those of the attempts that are writing in an overlapping workspace."""
    (store / UNDONE).unlink(missing_ok=True)
    (store / _LINKS).mkdir(exist_ok=True)
    for link in (store / _LINKS).iterdir():
        link.unlink()
    writers = home_of(store) / "writers"
    writers.mkdir(0o700, exist_ok=True)
    (writers / secrets.token_hex(8)).symlink_to(store.absolute())
    for entry in writers.iterdir():
        with contextlib.suppress(FileNotFoundError):  # its run was removed meanwhile
            other = entry.readlink()
            theirs = workspace_of(other)
            if theirs is None or not (other / "alive").exists():
                entry.unlink()
            elif other != store.absolute() and os.path.commonpath([workspace, theirs]) in (workspace, theirs):
                (store / _LINKS / secrets.token_hex(8)).symlink_to(other)
                (other / _LINKS / secrets.token_hex(8)).symlink_to(store.absolute())


@dataclass(frozen=True)
class OtherRun:
    """Another run's log, asked about an absolute path that changed while a command of ours ran, from `since` on."""

    store: Store
    workspace: str
    since: int

    def made(self, path: str, old: Version, new: Version) -> bool:
        """Whether this very change is known to be that run's."""
        return any(
            step.at >= self.since
            and not (step.shared or step.doubtful)
            and step.new == new
            and (step.old == old or step.began < self.since)
            for step in self.store.steps(os.path.relpath(path, self.workspace), reverted=True)
        )

    def may_have_made(self, path: str, old: Version, status: os.stat_result | None) -> bool:
        name = os.path.relpath(path, self.workspace)
        if name.split("/")[0] == "..":
            return False
        # In this order, since that run logs a step and closes its path in one commit.
        if self._is_changing(name, status):
            return True
        return any(step.at >= self.since and step.new != old for step in self.store.steps(name, reverted=True))

    def _is_changing(self, name: str, status: os.stat_result | None) -> bool:
        try:
            if (self.store.folder / "alive").stat().st_mtime_ns < self.since - _HEARTBEAT_SLACK_NS:
                return False
        except FileNotFoundError:
            return False
        opened = self.store.open_paths()
        if name not in opened and EVERYTHING not in opened:
            return False
        row = self.store.db.execute("SELECT mode FROM seen WHERE path = ?", [os.fsencode(name)]).fetchone()
        seen = Version(row[0] if row else 0, "")
        if seen.mode != (status.st_mode if status else 0):
            return True
        return bool(status and not seen.is_folder and status.st_ctime_ns >= opened.get(EVERYTHING, 0))


class OtherRuns:
    """The linked runs' logs, opened when a scan first finds a change, and until `close`."""

    def __init__(self, store: Path) -> None:
        self._links = store / _LINKS
        self._found: list[OtherRun] | None = None

    def found(self, since: int) -> list[OtherRun]:
        if self._found is None:
            self._found = []
            for other in {link.readlink() for link in self._links.glob("*")}:
                if workspace := workspace_of(other):
                    self._found.append(OtherRun(Store(other), workspace, since))
        return self._found

    def close(self) -> None:
        for other in self._found or ():
            other.store.close()
        self._found = None
