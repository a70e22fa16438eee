"""Finds changes by comparing all files with what was last seen of them, where nothing reports the changes."""

import errno
import os
import stat
import time
from collections.abc import Iterator

from openprogram.changes import tree
from openprogram.changes.copies import stamp, version_at
from openprogram.changes.store import ABSENT, Store, Version, uncopied
from openprogram.changes.workspaces import home_of
from openprogram.core.disk import is_settled

SMALL_FILE = 1 << 20
MAX_LARGE_FILES = 2 << 30

_GIT_IS_THE_USERS = Version(stat.S_IFDIR, "?not tracked")
_UNSEEN = (ABSENT, 0)

Difference = tuple[str, Version, Version]


class Scanner:
    """`roots` are the names of what may be written, with "" for the workspace. The first scan copies all of that."""

    def __init__(self, store: Store, workspace: str, roots: list[str]) -> None:
        self._store = store
        self._workspace = workspace
        self._roots = roots
        self._home = tree.name_in(workspace, str(home_of(store.folder)))
        self._room = MAX_LARGE_FILES
        rows = store.db.execute("SELECT * FROM seen")
        self._seen = {os.fsdecode(path): (Version(mode, content), known) for path, mode, content, known in rows}

    def scan(self, *, is_ours: bool) -> list[Difference]:
        """What has changed since the last look. Unless it `is_ours`, it is only remembered."""
        closed = [self._home]
        known, _ = self._seen.get(".git", _UNSEEN)
        is_the_users = known == _GIT_IS_THE_USERS or (known == ABSENT and not is_ours)
        if is_the_users and tree.status_of(self._workspace, ".git"):
            self.remember(".git", _GIT_IS_THE_USERS)
            closed.append(".git")
        found = dict(self._walk(closed))
        gone = [path for path in self._seen.keys() - found.keys() if set(closed).isdisjoint(tree.lineage(path))]
        looked = (self.compare(path, found.get(path), is_ours=is_ours) for path in sorted([*found, *gone]))
        return list(filter(None, looked))

    def compare(self, path: str, status: os.stat_result | None, *, is_ours: bool) -> Difference | None:
        old, known = self._seen.get(path, _UNSEEN)
        if status and known == stamp(status):
            return None
        is_reliable = status and is_settled(status.st_ctime_ns, time.time_ns())
        new = version_at(self._workspace, path, status, self._store.keep) if is_ours else self._pack(path, status)
        self.remember(path, new, stamp(status) if is_reliable else 0)
        if not is_ours or (status and old == uncopied(status)):
            return None
        old = self._store.lasting(old)
        return None if old == new else (path, old, new)

    def remember(self, path: str, version: Version, known: int = 0) -> None:
        self._seen[path] = (version, known)
        self._store.db.execute("INSERT OR REPLACE INTO seen VALUES (?, ?, ?, ?)", (os.fsencode(path), *version, known))

    def _pack(self, path: str, status: os.stat_result | None) -> Version:
        if status and status.st_size > SMALL_FILE:
            if status.st_size > self._room:
                return uncopied(status)
            self._room -= status.st_size
        return version_at(self._workspace, path, status, self._store.pack)

    def _walk(self, closed: list[str]) -> Iterator[tuple[str, os.stat_result]]:
        """A folder that cannot be listed is added to `closed`."""
        waiting = [(root, tree.status_of(self._workspace, root)) for root in self._roots]
        while waiting:
            path, status = waiting.pop()
            if status is None or path in closed or len(path) >= tree.MAX_PATH:
                continue
            if path:
                yield path, status
            if stat.S_ISDIR(status.st_mode):
                folder = f"{path}/" if path else ""
                try:
                    with tree.opened(self._workspace, folder) as descriptor:
                        waiting += [
                            (folder + name, tree.status_in(descriptor, name)) for name in os.listdir(descriptor)
                        ]
                except OSError as error:
                    if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                        raise
                    closed.append(path)
