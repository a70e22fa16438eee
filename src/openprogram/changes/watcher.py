"""A small process that scans the workspace as soon as its host is killed, before the user can change anything."""

import contextlib
import os
import select
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from openprogram.changes.observer import Observer
from openprogram.changes.store import Store, explained, take_store

_BEAT_NS = 25_000_000
_START = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import watch; watch(*sys.argv[2:])"


def start(folder: Path, workspace: str, lock: BinaryIO) -> "subprocess.Popen[bytes]":
    """It shares the store's lock, so whoever comes after a kill waits for it. It prints a line when it is ready."""
    (folder / "alive").touch()
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _START, Path(__file__).parents[2], folder, workspace],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pass_fds=[lock.fileno()],
        start_new_session=True,
        env={name: value for name, value in os.environ.items() if name.startswith(("LC_", "LANG", "LD_LIBRARY_PATH"))},
    )


def watch(folder: str, workspace: str) -> None:
    alive = os.open(os.path.join(folder, "alive"), os.O_RDONLY)
    os.write(1, b"\n")
    while not select.select([0], [], [], _BEAT_NS / 1e9)[0]:
        os.utime(alive)
    os.utime(alive)
    with contextlib.closing(Store(Path(folder))) as store:
        recover(store, workspace, slack_ns=0)


def recover(store: Store, workspace: str, slack_ns: int = _BEAT_NS) -> None:
    """Finish the log of an attempt that was killed. If its watcher died too, its last heartbeat says when."""
    alive = store.folder / "alive"
    if alive.exists():
        Observer(store, workspace, cutoff=alive.stat().st_mtime_ns + slack_ns).recover()
        store.end_attempt()
        alive.unlink()


@contextlib.contextmanager
def recovered(folder: Path, workspace: str) -> Iterator[tuple[Store, bool]]:
    """The store, and whether it may be written, which it may not while an attempt is using it."""
    with (
        explained(folder),
        take_store(folder) or contextlib.nullcontext() as lock,
        contextlib.closing(Store(folder)) as store,
    ):
        if lock:
            recover(store, workspace)
        yield store, bool(lock)
