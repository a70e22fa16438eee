"""The host's end of a keeper: a process tree that it can wait for and end, and that tells of its changes to files."""

import marshal
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, Any, Protocol, Self, cast

from openprogram.sandbox.policy import Launch, Policy, of_a_trial

PYTHON = os.path.realpath(getattr(sys, "_base_executable", sys.executable))

_START = """import os, sys
sys.path.append(sys.argv[1])
from keeper.main import main
os._exit(main(*map(int, sys.argv[2:])))"""

Scratch = tempfile.TemporaryDirectory[str]


class Watcher(Protocol):
    """Is told of a tree's changes to files, by their real paths. When the tree ends, the keeper touches `end_mark`."""

    @property
    def end_mark(self) -> str: ...

    def before(self, paths: list[tuple[str, int]]) -> bool:
        """Each path comes with the time at which the tree last read it. False refuses the change."""

    def after(self, paths: list[tuple[str, bool]]) -> None:
        """Each path comes with whether it is still the file that the tree left there."""


class Process:
    """A process and all that it starts. An exit code above 128 means that a signal ended it."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._lock = threading.Lock()
        self._listener: threading.Thread | None = None
        self._line, far_end = socket.socketpair()
        self._reports, far_reports = socket.socketpair()
        with far_end, far_reports:
            passed = [far_end.fileno(), far_reports.fileno()]
            arguments = [os.path.dirname(__file__), *map(str, passed), str(os.getpid())]
            self._keeper = subprocess.Popen(
                [PYTHON, "-S", "-I", "-X", "utf8", "-c", _START, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={},
                pass_fds=passed,
                start_new_session=True,  # Ctrl-C is for the host alone
            )
        self.stdin = cast(IO[bytes], self._keeper.stdin)
        self.stdout = cast(IO[bytes], self._keeper.stdout)
        self.stderr = cast(IO[bytes], self._keeper.stderr)

    def launch(
        self,
        launch: Launch,
        environment: Mapping[str, str],
        folder: str,
        limits: tuple[int, ...] | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        if watcher:
            self._listener = threading.Thread(target=self._pass_on_reports, args=[watcher], daemon=True)
            self._listener.start()
        end_mark = watcher.end_mark if watcher else ""
        order: Any = (launch.argv, environment, folder, launch.setup, self._scratch.name, limits, end_mark)
        self._tell(marshal.dumps(order))

    def _pass_on_reports(self, watcher: Watcher) -> None:
        with suppress(OSError, EOFError), self._reports, self._reports.makefile("rb") as reports:
            while True:
                kind, paths = marshal.load(reports)
                if kind == "before":
                    self._reports.sendall(b"y" if watcher.before(paths) else b"n")
                else:
                    watcher.after(paths)

    def poll(self) -> int | None:
        return self._keeper.poll()

    def wait(self, timeout: float | None = None) -> int:
        """The exit code, once the whole tree is gone. Raises `subprocess.TimeoutExpired`."""
        return self._keeper.wait(timeout)

    def kill(self) -> None:
        self._tell(b"!")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            with suppress(OSError):
                self._line.shutdown(socket.SHUT_WR)
            self._keeper.wait()
            self._line.close()
        if self._listener:
            self._listener.join()
        for pipe in (self.stdin, self.stdout, self.stderr, self._reports):
            with suppress(OSError):
                pipe.close()
        self._scratch.cleanup()

    def _tell(self, message: bytes) -> None:
        with self._lock, suppress(OSError):
            self._line.sendall(message)


def trial(wrap: Callable[[Policy, list[str]], Launch]) -> str | None:
    """Why a back end cannot start a process that needs its broker, or None if it can."""
    scratch = tempfile.TemporaryDirectory(prefix="openprogram-", ignore_cleanup_errors=True)
    with Process(scratch) as process:
        home = os.path.realpath(f"{scratch.name}/home")
        os.mkdir(home)
        process.launch(wrap(of_a_trial(home), ["/bin/sh", "-c", ": > tried"]), {}, home)
        said = process.stderr.read().decode(errors="replace").strip()
        return (said.rpartition("could not be started: ")[2] or "it was killed") if process.wait() else None
