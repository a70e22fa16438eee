"""Telling the host which files the tree is about to change, and when it has finished with each."""

import errno
import marshal
import os
import stat
import time

from . import tree
from .places import DELETED, refusal, within

TICK = 0.01
"""How often to look whether a changed file is still open. Until it is reported, an edit to it counts as the tree's."""

KEEPS_CONTENT = 1 << 62
"""In place of the time at which a file was read, for a change that loses nothing of it, such as an append."""


class Reports:
    """It sends ("before", [(path, read_at), ...]) and waits for a yes, and sends ("after", [(path, is_ours), ...])."""

    def __init__(self, line: int, tracked: list[str]) -> None:
        self._line = line
        self._tracked = tracked
        self._read_at: dict[str, int] = {}
        self._inodes: dict[str, int] = {}  # what the tree's last change left at each path that is still unreported
        self._seen_closed: set[str] = set()
        self._parents: dict[int, int] = {}
        self._due = 0.0

    @property
    def is_waiting(self) -> bool:
        return bool(self._inodes)

    def covers(self, path: str) -> bool:
        return any(within(path, folder) for folder in self._tracked) and not path.endswith(DELETED)

    def reading(self, path: str) -> None:
        if self.covers(path):
            self._read_at[path] = time.time_ns()

    def before(self, replaced: list[str], kept: list[str]) -> None:
        """The content of the `replaced` paths is about to be lost."""
        changes = [(path, self._read_at.get(path, 0)) for path in replaced]
        changes += [(path, KEEPS_CONTENT) for path in kept]
        self._send("before", changes)
        if os.read(self._line, 1) != b"y":
            raise refusal(errno.EIO)

    def changed(self, paths: list[str]) -> None:
        if not self._inodes:
            self._due = time.monotonic() + TICK
        for path in paths:
            self._inodes[path] = _inode(path)
            self._seen_closed.discard(path)

    def settle(self) -> None:
        """A file has to be seen closed twice, since a descriptor can pass to a new process during one look."""
        if not self._inodes or time.monotonic() < self._due:
            return
        began = time.monotonic()
        held = self._open_for_writing()
        closed = {path for path, inode in self._inodes.items() if inode not in held}
        finished = closed & self._seen_closed
        self._seen_closed = closed - finished
        if finished:
            self._send("after", [(path, self._inodes.pop(path) == _inode(path)) for path in finished])
        self._due = began + max(TICK, 5 * (time.monotonic() - began))

    def _send(self, kind: str, paths: list[tuple[str, int]]) -> None:
        with open(self._line, "wb", closefd=False) as line:
            line.write(marshal.dumps((kind, paths)))

    def _open_for_writing(self) -> set[int]:
        inodes = set()
        for pid in tree.descendants(self._parents):
            for link in _descriptors(pid):
                try:
                    if os.lstat(link).st_mode & stat.S_IWUSR:
                        inodes.add(os.stat(link).st_ino)
                except OSError:
                    continue
        return inodes


def _descriptors(pid: int) -> list[str]:
    try:
        return [f"/proc/{pid}/fd/{name}" for name in os.listdir(f"/proc/{pid}/fd")]
    except OSError:
        return []


def _inode(path: str) -> int:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return -1
