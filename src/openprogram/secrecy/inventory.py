"""Gathers the secrets of the credential files in the folders that a run may read."""

import functools
import os
import threading
import time
from collections import deque
from collections.abc import Iterator

from openprogram.core.disk import is_secret, is_settled, read_regular
from openprogram.secrecy import values
from openprogram.secrecy.files import FOLDERS, holds_credentials, may_hold_credentials
from openprogram.secrecy.values import Secret

MAX_FOLDERS = 20_000
MAX_FILE_BYTES = 4 << 20

_NOT_ENTERED = {".git", "node_modules", "site-packages", "__pycache__"}
_REST = 50  # times as long as a walk took, so that a server's many short runs share one


class Inventory:
    """It is shared by the runs of a process. A later walk lists only the folders that have changed."""

    def __init__(self, places: tuple[str, ...]) -> None:
        self._places = places
        self._lock = threading.Lock()
        self._listings: dict[str, tuple[int, list[str], list[str]]] = {}
        self._secrets: frozenset[Secret] = frozenset()
        self._good_until = 0.0

    def secrets(self, *, fresh: bool) -> frozenset[Secret]:
        with self._lock:
            if fresh or time.monotonic() > self._good_until:
                is_first = not self._listings
                started = time.thread_time()
                self._secrets = frozenset().union(*map(_secrets_of, self._files()))
                self._good_until = time.monotonic() + (0 if is_first else _REST * (time.thread_time() - started))
            return self._secrets

    def _files(self) -> Iterator[str]:
        """The folders nearest the top come first."""
        named = [place for place in self._places if not os.path.isdir(place)]
        yield from filter(_is_wanted, named)
        waiting = deque(place for place in self._places if place not in named)
        for _ in range(MAX_FOLDERS):
            if not waiting:
                return
            try:
                folders, files = self._list(waiting.popleft())
            except OSError:
                continue
            waiting += folders
            yield from filter(_is_wanted, files)

    def _list(self, folder: str) -> tuple[list[str], list[str]]:
        changed = os.stat(folder).st_ctime_ns
        known = self._listings.get(folder)
        if known and known[0] == changed:
            return known[1:]
        stamp = changed if is_settled(changed, time.time_ns()) else 0
        in_secret_folder = is_secret(os.path.basename(folder))
        folders = []
        files = []
        with os.scandir(folder) as entries:
            for entry in entries:
                name = entry.name
                if entry.is_dir(follow_symlinks=name.lower() in FOLDERS):
                    folders += [] if name in _NOT_ENTERED else [entry.path]
                elif in_secret_folder or is_secret(name) or may_hold_credentials(name, folder):
                    files.append(entry.path)
        self._listings[folder] = (stamp, folders, files)
        return folders, files


inventory_of = functools.lru_cache(maxsize=16)(Inventory)


def _is_wanted(path: str) -> bool:
    *_, folder, name = path.split("/")
    return is_secret(name) or (is_secret(folder) and name != "pyvenv.cfg") or holds_credentials(path)


def _secrets_of(path: str) -> frozenset[Secret]:
    try:
        return _parsed(os.path.basename(path), read_regular(path, MAX_FILE_BYTES))
    except OSError:
        return frozenset()


@functools.lru_cache(maxsize=256)
def _parsed(name: str, data: bytes) -> frozenset[Secret]:
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return frozenset(values.in_file(name, data.decode("utf-16", "replace")))
    return frozenset(() if b"\0" in data else values.in_file(name, data.decode("utf-8-sig", "replace")))
