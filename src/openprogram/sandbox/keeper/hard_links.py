"""The other names of a file, which change whenever it does."""

import os
import stat
import time

_COARSEST_CLOCK_NS = 2_000_000_000


class HardLinks:
    """It searches the `tracked` folders only for a file that has more names than it knows of."""

    def __init__(self, tracked: list[str]) -> None:
        self._tracked = tracked
        self._names: dict[int, list[str]] = {}  # by inode, and some may be out of date
        self._searched_at = 0
        self._searched_for: set[tuple[int, int]] = set()

    def note(self, path: str, inode: int) -> None:
        names = self._names.setdefault(inode, [])
        if path not in names:
            names.append(path)

    def names_of(self, file: os.stat_result) -> list[str]:
        names = self._known_names(file)
        may_have_new_names = file.st_ctime_ns > self._searched_at - _COARSEST_CLOCK_NS
        wanted = (file.st_ino, file.st_nlink)
        if len(names) == file.st_nlink or not may_have_new_names or wanted in self._searched_for:
            return names
        self._search()
        names = self._known_names(file)
        if len(names) < file.st_nlink:  # the others are not tracked
            self._searched_for.add(wanted)
        return names

    def _known_names(self, file: os.stat_result) -> list[str]:
        return [path for path in dict.fromkeys(self._names.get(file.st_ino, ())) if is_named(file, path)]

    def _search(self) -> None:
        self._searched_at = time.time_ns()
        self._names = {}
        pending = list(self._tracked)
        while pending:
            try:
                with os.scandir(pending.pop()) as entries:
                    for entry in entries:
                        if entry.is_dir(follow_symlinks=False):
                            pending.append(entry.path)
                        else:
                            self._names.setdefault(entry.inode(), []).append(entry.path)
            except OSError:
                continue


def is_named(file: os.stat_result, path: str) -> bool:
    try:
        return os.path.samestat(file, os.lstat(path))
    except OSError:
        return False


def has_several_names(path: str) -> bool:
    try:
        file = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISREG(file.st_mode) and file.st_nlink > 1
