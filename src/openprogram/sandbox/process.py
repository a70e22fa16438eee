"""Start a process tree under a run's confinement, and end it."""

import marshal
import os
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Self, cast

from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.sandbox import backends, policy
from openprogram.sandbox.keeper import PYTHON

_LIMITS = {"OPENPROGRAM_MAX_MEMORY_MB": 4096, "OPENPROGRAM_MAX_PROCESSES": 512, "OPENPROGRAM_MAX_THREADS": 16384}

Scratch = tempfile.TemporaryDirectory[str]


class Process:
    """A process and all that it starts. An exit code above 128 means that a signal ended it."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._lock = threading.Lock()
        self._line, far_end = socket.socketpair()
        keeper = os.path.join(os.path.dirname(__file__), "keeper.py")
        with far_end:
            self._keeper = subprocess.Popen(
                [PYTHON, "-S", "-I", "-B", "-X", "utf8", keeper, str(far_end.fileno()), str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={},
                pass_fds=[far_end.fileno()],
                start_new_session=True,  # Ctrl-C is for the host alone
            )
        self.stdin = cast(IO[bytes], self._keeper.stdin)
        self.stdout = cast(IO[bytes], self._keeper.stdout)
        self.stderr = cast(IO[bytes], self._keeper.stderr)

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
        for pipe in (self.stdin, self.stdout, self.stderr):
            with suppress(OSError):
                pipe.close()
        self._scratch.cleanup()

    def _tell(self, message: bytes) -> None:
        with self._lock, suppress(OSError):
            self._line.sendall(message)


def check(settings: Settings) -> None:
    """Refuse a run that cannot be confined as its settings ask."""
    policy.check_paths(settings)
    if not settings.no_sandbox:
        _limits()
        backends.choose()


def scratch_folder(settings: Settings) -> Scratch:
    """A folder for `start`, which removes it. Only its `home` is writable from inside."""
    reachable = [os.path.realpath(settings.workspace), *settings.grants.values("write")]
    for place in map(os.path.realpath, (tempfile.gettempdir(), "/tmp", "/var/tmp")):
        if os.access(place, os.W_OK) and not any(policy.within(place, folder) for folder in reachable):
            return tempfile.TemporaryDirectory(prefix="openprogram-", dir=place, ignore_cleanup_errors=True)
    raise Refused("Every temporary folder is in the workspace or a write= grant. Set TMPDIR to one that is not")


def start(
    settings: Settings, argv: list[str], variables: Mapping[str, str], readable: Iterable[str], scratch: Scratch
) -> Process:
    """Run `argv` in the workspace. Its environment is a scratch home, UTF-8, what `--env` names, and `variables`."""
    process = Process(scratch)  # its interpreter starts while the workspace is scanned
    try:
        home = f"{scratch.name}/home"
        os.mkdir(home)
        passed = {name: os.environ[name] for name in settings.env if name in os.environ}
        environment = {"HOME": home, "TMPDIR": home, "LANG": "C.UTF-8", **passed, **variables}
        launch = policy.Launch(argv)
        limits = None
        if not settings.no_sandbox:
            launch = backends.choose().wrap(policy.build(settings, readable, home), argv)
            Path(scratch.name, "setup").write_bytes(launch.setup)
            limits = _limits()
        workspace = os.path.realpath(settings.workspace)
        process._tell(marshal.dumps((launch.argv, environment, workspace, launch.opened, scratch.name, limits)))
    except BaseException:
        process.__exit__()
        raise
    return process


def _limits() -> tuple[int, ...]:
    values = {name: os.environ.get(name) or str(default) for name, default in _LIMITS.items()}
    for name, value in values.items():
        if not value.isdecimal() or int(value) < 1:
            raise Refused(f"{name} must be a whole number of at least 1, not {value!r}")
    return tuple(map(int, values.values()))
