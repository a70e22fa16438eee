"""Telling the host which files the tree is about to change, and when it has finished with each."""

import errno
import marshal
import os
import stat
import time

from . import tree
from .hard_links import HardLinks
from .places import refusal, within

TICK = 0.01
"""How often to look whether a changed file is still open. Until it is reported, an edit to it counts as the tree's."""

KEEPS_CONTENT = 1 << 62
"""In place of the time at which a file was read, for a change that loses nothing of it, such as an append."""

_SHARE_OF_TIME = 0.1  # that is spent on looking, after a burst
_BURST_SECONDS = 0.3


class Reports:
    """It sends ("before", [(path, read_at), ...]) and waits for a yes, and sends ("after", [(path, is_ours), ...])."""

    def __init__(self, line: int, tracked: list[str]) -> None:
        self.links = HardLinks(tracked)
        self._line = line
        self._tracked = tracked
        self._read_at: dict[str, int] = {}
        self._inodes: dict[str, int] = {}  # what the tree's last change left at each path that is still unreported
        self._may_be_mapped = False
        self._parents: dict[int, int] = {}
        self._due = 0.0
        self._paid_until = 0.0

    @property
    def is_waiting(self) -> bool:
        return bool(self._inodes)

    def covers(self, path: str) -> bool:
        return any(within(path, folder) for folder in self._tracked)

    def reading(self, path: str) -> None:
        """By the file's own time, whose clock is so coarse that a later edit could seem earlier than now."""
        if self.covers(path):
            try:
                self._read_at[path] = os.stat(path).st_ctime_ns
            except OSError:
                self._read_at[path] = 1

    def allow_for_mapping(self) -> None:
        """A file that was opened to read and write can be changed through memory after it is closed."""
        self._may_be_mapped = True

    def before(self, replaced: list[str], kept: list[str]) -> None:
        """The content of the `replaced` paths is about to be lost."""
        self._settle_if_cheap()
        changes = [(path, self._read_at.get(path, 0)) for path in replaced]
        changes += [(path, KEEPS_CONTENT) for path in kept]
        self._send("before", changes)
        if os.read(self._line, 1) != b"y":
            raise refusal(errno.EIO)

    def before_program(self) -> None:
        """What the last program wrote is on record before the next one starts."""
        if self._inodes:
            self.before([], [])

    def changed(self, paths: list[str]) -> None:
        if not self._inodes:
            self._due = time.monotonic() + TICK
        for path in paths:
            self._inodes[path] = _inode(path)

    def settle_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self._settle_if_cheap()

    def _settle_if_cheap(self) -> None:
        """A file has to be seen closed twice, since a descriptor can pass to a new process during one look."""
        began = time.monotonic()
        if not self._inodes or began < self._paid_until - _BURST_SECONDS:
            return
        held = self._open_for_writing()
        if not held.issuperset(self._inodes.values()):
            held |= self._open_for_writing()
        finished = [path for path, inode in self._inodes.items() if inode not in held]
        if finished:
            self._send("after", [(path, self._inodes.pop(path) == _inode(path)) for path in finished])
        if not self._inodes:
            self._may_be_mapped = False
        now = time.monotonic()
        self._due = now + TICK
        self._paid_until = max(self._paid_until, began) + (now - began) / _SHARE_OF_TIME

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
            if self._may_be_mapped:
                inodes |= _shared_mappings(pid)
        return inodes


def _shared_mappings(pid: int) -> set[int]:
    """One that is read-only counts too, since it can be made writable."""
    rows = (row.split(maxsplit=5) for row in tree.read(pid, "maps").split(b"\n") if b"s " in row)
    return {int(fields[4]) for fields in rows if fields[1].endswith(b"s")}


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
