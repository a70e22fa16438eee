"""For `watch`: the files that a run reads or lists, as it saw them. One that is still growing is waited for."""

import contextlib
import hashlib
import os
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import Literal, NamedTuple

from openprogram.core import globs
from openprogram.core.disk import read_regular
from openprogram.core.settings import Settings, home
from openprogram.errors import OpenProgramError
from openprogram.host.state.limits import Latch
from openprogram.host.state.open_files import is_open_to_write, our_logs
from openprogram.tools import listing
from openprogram.tools.workspace import MAX_FILE_BYTES, PIPED, Workspace

Stamp = tuple[int, ...]

OPEN_SETTLE_SECONDS = 30
MAX_WAIT_SECONDS = 600


class Use(NamedTuple):
    kind: Literal["file", "folder", "pattern"]
    name: str


def everything(settings: Settings) -> list[Use]:
    """All that a run may read, where it is not known what it does read."""
    return [Use("pattern", pattern) for pattern in ("**/*", *settings.grants.values("read"))]


class InputsSeen:
    """A file has settled when it has not changed for `settle` seconds, or longer if someone has it open to write."""

    def __init__(self, settings: Settings, settle: float) -> None:
        self._workspace = Workspace(settings.workspace, settings.grants)
        self._settle = settle
        self._home = f"{os.path.realpath(home())}/"
        self._lock = threading.Lock()
        self._seen: dict[Use, dict[str, Stamp]] = {}
        self._used: set[Use] = set()
        self._hashes: dict[Stamp, str] = {}
        self._links: dict[str, str] = {}  # where each led. A use names only where it ended up.
        self._our_logs = our_logs()

    @property
    def uses(self) -> list[Use]:
        return sorted(self._seen)

    def begin_rerun(self, settings: Settings) -> None:
        """Until one has reached its end, any file may matter."""
        self._workspace = Workspace(settings.workspace, settings.grants)
        self._seen = {use: self._look(use) for use in self._seen or everything(settings)}
        self._used.clear()
        self._links = {name: self._target_of(name) for name in _links_in(self._workspace.root)}
        current = {stamp for stamps in self._seen.values() for stamp in stamps.values()}
        self._hashes = {stamp: self._hashes[stamp] for stamp in current & self._hashes.keys()}

    def end_rerun(self, *, has_returned: bool) -> None:
        """A rerun that stopped early may not have reached all its reads, so what was watched before still is."""
        if has_returned:
            self._seen = {use: self._seen[use] for use in self._used}
        paths = {self._path(use.name) for use in self._seen} if self._links else set()
        reached = {str(part) for path in map(PurePath, paths) for part in (path, *path.parents)}
        self._links = {name: target for name, target in self._links.items() if target in reached}

    def widen(self, settings: Settings, since: float) -> None:
        """Someone else ran it at that time, and it may have read anything. A rerun tells what it does read."""
        workspace = Workspace(settings.workspace, settings.grants)
        if workspace.root != self._workspace.root:
            self._seen.clear()
            self._links.clear()
        self._workspace = workspace
        for use in set(everything(settings)) - self._seen.keys():
            self._seen[use] = {name: stamp for name, stamp in self._look(use).items() if stamp[-1] / 1e9 < since}

    def note(self, use: Use, latch: Latch, is_own: Callable[[str], bool], *, reads: bool) -> None:
        """Call this just before the use. One that `reads` the files, and not only their names, waits for them."""
        if use.name == PIPED or use in self._used:
            return
        stamps = self._look(use)
        if reads and (young := [name for name in stamps if self._is_young(name) and not is_own(name)]):
            self.wait_for(young, latch)
            stamps = self._look(use)
        for name, stamp in stamps.items() if reads else ():
            self._hash_of(name, stamp)
        with self._lock:
            if use not in self._used:
                self._used.add(use)
                self._seen[use] = stamps

    def accept_own_changes(self, is_own: Callable[[str], bool]) -> None:
        for use, name, stamp in self._differences():
            if is_own(name):
                self._seen[use][name] = stamp
        for name in filter(is_own, self._moved_links()):
            self._links[name] = self._target_of(name)

    def changed(self) -> list[str]:
        return sorted({*(name for _, name, _ in self._differences()), *self._moved_links()})

    def _moved_links(self) -> list[str]:
        return [name for name, target in self._links.items() if self._target_of(name) != target]

    def _target_of(self, name: str) -> str:
        return os.path.realpath(self._path(name))

    def wait_for(self, names: Iterable[str], latch: Latch, seconds: float = MAX_WAIT_SECONDS) -> None:
        deadline = time.monotonic() + seconds
        waiting = list(names)
        while (waiting := list(filter(self._is_young, waiting))) and time.monotonic() < deadline:
            if latch.aborted.wait(0.1):
                return

    def folders(self) -> set[str]:
        """Those in which a change to any of the files would show, or a swap of a folder or a link above them."""
        paths = [self._path(name) for stamps in self._seen.values() for name in stamps]
        paths += map(self._path, self._links)
        found = set(map(os.path.dirname, paths))
        found.update(os.path.dirname(os.path.realpath(path)) for path in paths if os.path.islink(path))
        for use in self._seen:
            if use.kind == "pattern":
                found.update(self._folders_under(use.name))
            else:
                found.add(self._path(use.name) if use.kind == "folder" else os.path.dirname(self._path(use.name)))
        found.update([outer for folder in found for outer in self._folders_above(folder)])
        return set(map(_nearest_folder, found))

    def _folders_above(self, folder: str) -> Iterator[str]:
        """Up to the workspace. Outside it, only the nearest."""
        while folder != self._workspace.root:
            folder = os.path.dirname(folder)
            yield folder
            if not folder.startswith(f"{self._workspace.root}/"):
                return

    def _folders_under(self, pattern: str) -> list[str]:
        found = []
        for parts in globs.alternatives(pattern):
            count = next((index for index, part in enumerate(parts) if not globs.is_plain(part)), len(parts) - 1)
            top = self._path("/".join(parts[:count]) or ("/" if pattern.startswith("/") else "."))
            found.append(top)
            if len(parts) > count + 1 or parts[-1] in ("", "**"):
                found += _folders_in(top)
        return [folder for folder in found if not folder.startswith(self._home)]

    def _differences(self) -> list[tuple[Use, str, Stamp]]:
        """A file that was listed and then read counts as it was when it was read."""
        found = []
        for use, before in list(self._seen.items()):
            now = self._look(use)
            for name in before.keys() | now.keys():
                stamp = now.get(name, ())
                old = before.get(name, ())
                if stamp == old:
                    continue
                if old and stamp:
                    old = self._seen.get(Use("file", name), {}).get(name, old)
                    if stamp == old or self._hash_of(name, stamp) == self._hashes.get(old):
                        continue
                found.append((use, name, stamp))
        return found

    def _hash_of(self, name: str, stamp: Stamp) -> str:
        """So that a file which is only touched, or written again as it was, has not changed."""
        if stamp not in self._hashes:
            self._hashes[stamp] = str(stamp)
            with contextlib.suppress(OSError):
                data = read_regular(self._path(name), MAX_FILE_BYTES)
                if self._stamp(name) == stamp:
                    self._hashes[stamp] = hashlib.sha256(data).hexdigest()
        return self._hashes[stamp]

    def _look(self, use: Use) -> dict[str, Stamp]:
        names = [use.name] if use.kind == "file" else []
        with contextlib.suppress(OSError, OpenProgramError):
            if use.kind == "pattern":
                names = self._workspace.list(use.name)
            elif use.kind == "folder":
                names = [os.path.normpath(f"{use.name}/{name}") for name in os.listdir(self._path(use.name))]
        return {name: stamp for name in names if (stamp := self._stamp(name))}

    def _stamp(self, name: str) -> Stamp:
        """Of a folder, only that it is there."""
        path = self._path(name)
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return ()
        if path.startswith(self._home) or (status.st_ino, status.st_dev) in self._our_logs:
            return ()
        return (1,) if stat.S_ISDIR(status.st_mode) else (status.st_ino, status.st_size, status.st_ctime_ns)

    def _is_young(self, name: str) -> bool:
        stamp = self._stamp(name)
        if len(stamp) <= 1:
            return False
        age = abs(time.time() - stamp[-1] / 1e9)  # another machine's clock may be ahead
        return age < self._settle or (age < OPEN_SETTLE_SECONDS and is_open_to_write(self._path(name)))

    def _path(self, name: str) -> str:
        return os.path.normpath(self._workspace.path_of(name))


def _folders_in(top: str) -> list[str]:
    """Less those that a listing would not enter."""
    found = []

    def enter(folder: str) -> bool:
        found.append(f"{top}/{folder}")
        return True

    with contextlib.suppress(OSError):
        listing.walk(top, enter)
    return found


def _links_in(top: str) -> list[str]:
    with contextlib.suppress(OSError):
        return listing.walk(top, lambda _: True)[1]
    return []


def _nearest_folder(path: str) -> str:
    return os.path.realpath(path) if os.path.isdir(path) else _nearest_folder(os.path.dirname(path))
