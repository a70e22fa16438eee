"""Compares the workspace with what was last seen of it, and logs the differences that are the run's."""

import contextlib
import errno
import functools
import itertools
import operator
import os
import stat
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

from openprogram.changes import tree
from openprogram.changes.other_runs import OtherRuns
from openprogram.changes.store import ABSENT, EVERYTHING, Store, Version, uncopied
from openprogram.changes.workspaces import home_of
from openprogram.core.disk import is_secret, is_settled, temporary_name

SMALL_FILE = 1 << 20
MAX_FILE = 1 << 30
MAX_LARGE_FILES = 2 << 30

_GIT_IS_THE_USERS = Version(stat.S_IFDIR, "?not tracked")
_UNSEEN = (ABSENT, 0)
_changed_at = operator.attrgetter("st_ctime_ns")


@dataclass(frozen=True, slots=True)
class _FolderTimes:
    """A folder that need not be listed again while these change times hold. The folder's own comes first."""

    names: list[bytes]
    times: list[int]
    folders: list[str]


class Observer:
    """A difference is the run's if its path is `open`, unless it came at or after `cutoff`, when the host died."""

    def __init__(self, store: Store, workspace: str, cutoff: int | None = None) -> None:
        self.open: Counter[str] = Counter()
        self.opened_at = 0
        self._others = OtherRuns(store.folder)
        self._store = store
        self._workspace = workspace
        self._cutoff = cutoff
        self._seen: defaultdict[str, dict[str, tuple[Version, int]]] = defaultdict(dict)
        self._unsaved: dict[str, tuple[Version, int]] = {}
        self._folder_times: dict[str, _FolderTimes] = {}
        self._late_folders: set[str] = set()
        self._room = MAX_LARGE_FILES
        # In process a workspace may hold the home, whose journal and copies are no change of the run's.
        self._home = tree.split(os.path.relpath(home_of(store.folder), workspace))

    def recover(self) -> None:
        """Look at the open paths once more, since the host was killed before it did."""
        opened = self._store.open_paths()
        self.open.update(opened.keys())
        self.opened_at = opened.get(EVERYTHING, 0)
        if not self.open:
            return
        for path, mode, content, stamp in self._store.db.execute("SELECT * FROM seen"):
            folder, name = tree.split(os.fsdecode(path))
            self._seen[folder][name] = (Version(mode, content), stamp)
        for path in sorted(self.open.keys() - {EVERYTHING}):
            folder, name = tree.split(path)
            with contextlib.suppress(OSError), tree.opened(self._workspace, folder) as descriptor:
                os.unlink(temporary_name(name), dir_fd=descriptor)
        self.look_at_open()

    def look_at_open(self) -> None:
        for path in sorted(self.open.keys() - {EVERYTHING}):
            self.look_at(path)
        if EVERYTHING in self.open:
            self.scan()
        self._others.close()

    def look_at(self, path: str) -> None:
        folder, name = tree.split(path)
        with contextlib.ExitStack() as stack:
            try:
                descriptor = stack.enter_context(tree.opened(self._workspace, folder))
                status = tree.status_in(descriptor, name)
            except PermissionError:
                return
            except OSError:
                descriptor = -1
                status = None
            self._compare(descriptor, folder, name, status, time.time_ns(), in_bulk=False)

    def scan(self) -> None:
        waiting = [""]
        while waiting:
            folder = waiting.pop()
            with contextlib.ExitStack() as stack:
                try:
                    descriptor = stack.enter_context(tree.opened(self._workspace, folder))
                    if known := self._times_if_unchanged(descriptor, folder):
                        waiting += known.folders
                        continue
                    now = time.time_ns()
                    own_time = os.fstat(descriptor).st_ctime_ns
                    found = {name: tree.status_in(descriptor, name) for name in os.listdir(descriptor)}
                except OSError as error:
                    if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                        raise
                    continue  # closed to us, or just removed, which the next look at its parent will tell
                waiting += self._compare_entries(descriptor, folder, found, own_time, now)

    def save(self) -> None:
        rows = [(os.fsencode(path), *version, stamp) for path, (version, stamp) in self._unsaved.items()]
        self._store.db.executemany("INSERT OR REPLACE INTO seen VALUES (?, ?, ?, ?)", rows)
        self._store.db.execute("DELETE FROM open")
        opened = [(os.fsencode(path), self.opened_at) for path in self.open]
        self._store.db.executemany("INSERT INTO open VALUES (?, ?)", opened)
        self._store.commit()
        self._unsaved.clear()
        self._others.close()

    def _times_if_unchanged(self, descriptor: int, folder: str) -> _FolderTimes | None:
        known = self._folder_times.get(folder)
        if known is None:
            return None
        statuses = map(functools.partial(os.lstat, dir_fd=descriptor), known.names)
        try:
            times = list(map(_changed_at, statuses))
        except FileNotFoundError:
            return None
        return known if times == known.times else None

    def _compare_entries(
        self, descriptor: int, folder: str, found: dict[str, os.stat_result | None], own_time: int, now: int
    ) -> list[str]:
        gone = self._seen[folder].keys() - found.keys()
        if not folder and ".git" in found and self._is_git_the_users():
            self._remember("", ".git", _GIT_IS_THE_USERS, 0)
            del found[".git"]
        if folder == self._home[0]:
            found.pop(self._home[1], None)
        for name in gone:
            self._compare(descriptor, folder, name, None, now, in_bulk=True)
        for name, status in found.items():
            self._compare(descriptor, folder, name, status, now, in_bulk=True)
        present = {name: status for name, status in found.items() if status and len(folder + name) < tree.MAX_PATH}
        folders = [f"{folder}{name}/" for name, status in present.items() if stat.S_ISDIR(status.st_mode)]
        times = [own_time, *map(_changed_at, present.values())]
        if is_settled(max(times), now):
            self._folder_times[folder] = _FolderTimes([b".", *map(os.fsencode, present)], times, folders)
        return folders

    def _is_git_the_users(self) -> bool:
        """The repository that was there is closed to the run, but one that the run makes is a change like any other."""
        known = self._seen[""].get(".git")
        return known[0] == _GIT_IS_THE_USERS if known else EVERYTHING not in self.open

    def _compare(
        self, descriptor: int, folder: str, name: str, status: os.stat_result | None, now: int, *, in_bulk: bool
    ) -> None:
        old, stamp = self._seen[folder].get(name, _UNSEEN)
        if status and stamp == _stamp(status) and (in_bulk or old.is_copied):
            return
        path = folder + name
        is_open = EVERYTHING in self.open or path in self.open
        if status is None:
            new = ABSENT
        elif stat.S_ISDIR(status.st_mode):
            new = Version(status.st_mode, "")
        else:
            new = self._copy(descriptor, path, status, to_pack=in_bulk and not is_open)
        if old.is_folder and not new.is_folder:
            self._forget_inside(path, now)
        if is_open and not (status and old == uncopied(status)):
            old = self._store.lasting(old)
            if old != new:
                self._log(path, old, new, status)
        new_stamp = _stamp(status) if status and is_settled(status.st_ctime_ns, now) else 0
        self._remember(folder, name, new, new_stamp)

    def _log(self, path: str, old: Version, new: Version, status: os.stat_result | None) -> None:
        others = [] if path in self.open else self._others.found(self.opened_at)  # a file tool named its path
        whole = os.path.join(self._workspace, path)
        if not any(other.made(whole, old, new) for other in others):
            shared = [str(other.store.folder) for other in others if other.may_have_made(whole, old, status)]
            in_place = path in self.open and status is not None and status.st_nlink > 1 and old.mode == new.mode
            doubtful = self._is_late(path, old, status)
            self._store.add_step(path, old, new, doubtful=doubtful, shared=shared, in_place=in_place)

    def _forget_inside(self, path: str, now: int) -> None:
        folders = [f"{path}/"]
        for folder in folders:
            folders += [f"{folder}{name}/" for name, (version, _) in self._seen[folder].items() if version.is_folder]
        for folder in reversed(folders):
            self._folder_times.pop(folder, None)
            for name in list(self._seen[folder]):
                self._compare(-1, folder, name, None, now, in_bulk=True)

    def _copy(self, descriptor: int, path: str, status: os.stat_result, *, to_pack: bool) -> Version:
        size = status.st_size
        parts = path.split("/")
        is_copyable = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
        if not is_copyable or size > MAX_FILE or any(map(is_secret, parts)):
            return uncopied(status)
        if to_pack and size > SMALL_FILE:
            if size > self._room:
                return uncopied(status)
            self._room -= size
        chunks = tree.chunks(descriptor, parts[-1], status)
        try:
            first = next(chunks, b"")
        except OSError:
            return uncopied(status)
        content = itertools.chain([first], chunks)
        return Version(status.st_mode, self._store.pack(content) if to_pack else self._store.keep(content))

    def _remember(self, folder: str, name: str, version: Version, stamp: int) -> None:
        self._unsaved[folder + name] = (version, stamp)
        self._seen[folder][name] = (version, stamp)
        if version == ABSENT:
            del self._seen[folder][name]

    def _is_late(self, path: str, old: Version, status: os.stat_result | None) -> bool:
        """Whether the change came after the kill. A removal, or a move with a folder, shows only in a folder's time."""
        if self._cutoff is None:
            return False
        ancestors = tree.lineage(path)[:-1]
        witnesses = (tree.status_of(self._workspace, ancestor) for ancestor in [*reversed(ancestors), ""])
        witness = status or next(filter(None, witnesses), None)
        is_late = not witness or witness.st_ctime_ns >= self._cutoff or not self._late_folders.isdisjoint(ancestors)
        if is_late and not old.is_folder:
            self._late_folders.add(path)
        return is_late


def _stamp(status: os.stat_result) -> int:
    return hash((status.st_ino, status.st_ctime_ns, status.st_size, status.st_mode))
