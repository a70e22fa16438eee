"""The host's side of `undo`: it is told before and after each write, and limits the time spent on scans."""

import contextlib
import fcntl
import threading
import time
from collections import Counter
from pathlib import Path

from openprogram.changes import other_runs, tree, watcher, workspaces
from openprogram.changes.observer import Observer
from openprogram.changes.store import EVERYTHING, Store, explained, take_store
from openprogram.errors import JournalError

_BURST = 8
_LEAST_PAUSE = 0.25
_PAUSE_PER_SCAN = 20


class Tracker:
    """Tracks one attempt, and touches nothing until the first `before`. Raises `JournalError` if it cannot keep copies.

    `folder` is HOME/runs/NAME. A `path` is one file of the workspace. None means that anything may change, which takes
    a scan on each side. After a burst of those the closing scan waits, and calls that come meanwhile share it.
    """

    def __init__(self, folder: Path, workspace: str, version: int = 1) -> None:
        self._folder = folder
        self._version = version
        self._workspace = workspace
        self._lock = threading.Lock()
        self._resources = contextlib.ExitStack()
        self._observer: Observer | None = None
        self._closed = False
        self._calls = 0
        self._timer: threading.Timer | None = None
        self._pause = _LEAST_PAUSE
        self._paid_until = 0.0

    def before(self, path: str | None) -> None:
        if path is not None and not _is_tracked(path):
            return
        with self._lock, explained(self._folder):
            if self._closed:
                return
            observer = self._observer or self._start()
            if path is None and EVERYTHING in observer.open:
                self._calls += 1
                return
            if path is None:
                observer.opened_at = time.time_ns()
                observer.scan()
                observer.open[EVERYTHING] = 1
                self._calls = 1
            else:
                for part in tree.lineage(path):
                    observer.look_at(part)
                observer.open.update(tree.lineage(path))
            observer.save()

    def after(self, path: str | None) -> None:
        with self._lock, explained(self._folder):
            observer = self._observer
            if observer is None:
                return
            if path is None:
                self._calls = max(0, self._calls - 1)
                self._scan_if_idle(observer)
            elif path and path in observer.open:
                for part in tree.lineage(path):
                    observer.look_at(part)
                observer.open -= Counter(tree.lineage(path))
                observer.save()

    def reading(self, path: str | None) -> None:
        """Log a change that still awaits its scan, since the run may take it back first. None is a listing."""
        with self._lock, explained(self._folder):
            observer = self._observer
            if observer is None or EVERYTHING not in observer.open:
                return
            if path is None:
                observer.scan()
            elif _is_tracked(path):
                for part in tree.lineage(path):
                    observer.look_at(part)
            observer.save()

    def close(self) -> None:
        """Call this once nothing of the attempt can write any more."""
        with self._lock, explained(self._folder), self._resources:
            observer = self._observer
            self._observer = None
            self._closed = True
            if self._timer:
                self._timer.cancel()
            if observer:
                observer.look_at_open()
                self._store.end_attempt()
                (self._store.folder / "alive").unlink()

    def _start(self) -> Observer:
        if self._folder.parents[1] == Path(self._workspace):
            raise JournalError("A run cannot write in OPENPROGRAM_HOME itself. Give it another workspace")
        folder = workspaces.store_to_write(self._folder, self._workspace)
        with contextlib.ExitStack() as stack:
            lock = take_store(folder)
            if lock is None:
                raise JournalError(f"Another process is tracking this run's changes in {self._folder}")
            stack.enter_context(lock)
            fcntl.flock(stack.enter_context((folder / "host.lock").open("ab")), fcntl.LOCK_EX)
            self._store = stack.enter_context(contextlib.closing(Store(folder)))
            watcher.recover(self._store, self._workspace)
            self._store.begin_version(self._version)
            process = stack.enter_context(watcher.start(folder, self._workspace, lock))
            stack.callback(process.kill)
            other_runs.register(folder, self._workspace)
            assert process.stdout
            process.stdout.readline()
            self._resources.push(stack.pop_all())
        self._observer = Observer(self._store, self._workspace)
        return self._observer

    def _scan_if_idle(self, observer: Observer) -> None:
        if self._calls or self._timer or EVERYTHING not in observer.open:
            return
        now = time.monotonic()
        spent = time.thread_time()
        wait = self._paid_until - now - _BURST * self._pause
        if wait > 0:
            self._timer = threading.Timer(wait, self._scan_when_due)
            self._timer.daemon = True
            self._timer.start()
            return
        observer.scan()
        del observer.open[EVERYTHING]
        observer.save()
        self._pause = max(_LEAST_PAUSE, _PAUSE_PER_SCAN * (time.thread_time() - spent))
        self._paid_until = min(max(self._paid_until, now), now + _BURST * self._pause) + self._pause

    def _scan_when_due(self) -> None:
        # A failure leaves the changes open, so the next call or `close` meets it again and reports it.
        with self._lock, contextlib.suppress(JournalError), explained(self._folder):
            self._timer = None
            if self._observer:
                self._scan_if_idle(self._observer)


def _is_tracked(path: str) -> bool:
    return tree.is_plain_name(path) and ".git" not in path.split("/")
