"""Finishing the log of an attempt that was killed."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from openprogram.changes import tree
from openprogram.changes.copies import version_at
from openprogram.changes.scanning import Scanner
from openprogram.changes.store import UNKNOWN, Store, Version, explained, take_store
from openprogram.changes.writes import Write, WriteLog
from openprogram.core.disk import temporary_name

END_MARK = "alive"
"""A file in the store while an attempt uses it. Each keeper touches it once its tree has ended."""

_KEEPER_SECONDS = 10.0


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


def recover(store: Store, workspace: str) -> None:
    mark = store.folder / END_MARK
    if not mark.exists():
        return
    _wait_for_keepers(store.folder)
    ended = mark.stat().st_mtime_ns
    log = WriteLog(store)
    for write in log:
        if write.state == "open":
            _finish(store, workspace, log, write, ended)
    for name, *old in store.db.execute("SELECT * FROM moving").fetchall():
        path = os.fsdecode(name)
        now = _copy(store, workspace, path)
        if now != Version(*old) and log.follow(path, now):
            store.add_step(path, Version(*old), now)
    if store.db.execute("SELECT 1 FROM open").fetchone():
        _finish_scan(store, workspace, ended)
    store.end_attempt()
    mark.unlink()


def _wait_for_keepers(folder: Path) -> None:
    """Each holds a lock on the folder."""
    deadline = time.monotonic() + _KEEPER_SECONDS
    descriptor = os.open(folder, os.O_RDONLY)
    with contextlib.suppress(OSError):
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.01)
    os.close(descriptor)


def _copy(store: Store, workspace: str, path: str) -> Version:
    folder, name = tree.split(path)
    with contextlib.suppress(OSError), tree.opened(workspace, folder) as descriptor:
        os.unlink(temporary_name(name), dir_fd=descriptor)
    return version_at(workspace, path, tree.status_of(workspace, path), store.keep)


def _finish(store: Store, workspace: str, log: WriteLog, write: Write, ended: int) -> None:
    """A file tool has said what it was about to write. Any other change is the run's if it came before the end."""
    now = _copy(store, workspace, write.path)
    if now == write.old:
        log.remove(write)
        return
    is_ours = now.is_folder or (bool(write.meant) and now.content == write.new.content)
    is_ours = is_ours or not _is_later(workspace, write.path, ended)
    store.add_step(write.path, write.old, now, doubtful=not is_ours)
    write.new = now if is_ours else Version(now.mode, UNKNOWN)
    write.meant = write.meant if is_ours and write.meant else write.new.content
    log.set_state(write, "applied")


def _finish_scan(store: Store, workspace: str, ended: int) -> None:
    """An earlier release listed there the paths of its file tools, and "" for a scan."""
    opened = [os.fsdecode(path) for (path,) in store.db.execute("SELECT path FROM open")]
    outside = {os.fsdecode(path) for (path,) in store.db.execute("SELECT path FROM seen") if path.startswith(b"/")}
    scanner = Scanner(store, workspace, ["", *(path for path in outside if os.path.dirname(path) not in outside)])
    if "" in opened:
        found = scanner.scan(is_ours=True)
    else:
        looked = (scanner.compare(path, tree.status_of(workspace, path), is_ours=True) for path in sorted(opened))
        found = list(filter(None, looked))
    for path, old, new in found:
        store.add_step(path, old, new, unsure=True, doubtful=_is_later(workspace, path, ended))


def _is_later(workspace: str, path: str, ended: int) -> bool:
    """A removal shows only in a folder's time."""
    witnesses = (tree.status_of(workspace, each) for each in [*reversed(tree.lineage(path)), ""])
    witness = next(filter(None, witnesses), None)
    return witness is None or witness.st_ctime_ns > ended
