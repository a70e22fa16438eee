"""PostgreSQL and Temporal on free loopback ports, from the programs on this machine, with their data thrown away."""

import contextlib
import glob
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from openprogram.errors import Refused

_START_SECONDS = 90
_INSTALL = "micromamba install -c conda-forge postgresql temporalio-cli, or: brew install postgresql temporal"


@dataclass
class Service:
    """A child process that can be stopped and started again on the same port and data."""

    command: list[str]
    port: int
    log: Path
    is_ready: Callable[[], bool]
    options: Mapping[str, Any] = field(default_factory=dict)
    process: "subprocess.Popen[bytes] | None" = None

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **self.options
            )
        deadline = time.monotonic() + _START_SECONDS
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise Refused(f"{self.command[0]} did not start:\n{self.log.read_text(errors='replace')[-1000:]}")
            time.sleep(0.1)

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        if self.process:
            self.process.send_signal(how)
            try:
                self.process.wait(15)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()


@contextlib.contextmanager
def postgres() -> Iterator[tuple[Service, str]]:
    """The server, and the URL of its one database. Other users can reach loopback, so it has a password."""
    programs = Path(_find_program("initdb", "/usr/lib/postgresql/*/bin")).resolve().parent
    password = secrets.token_hex(12)
    port = _free_port()
    with tempfile.TemporaryDirectory(prefix="openprogram-postgres-") as folder:
        options: dict[str, Any] = {"cwd": folder}
        Path(folder, "password").write_text(password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, f"{folder}/password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        setup = ["-D", "data", "-U", "openprogram", "-A", "scram-sha-256", "--pwfile", "password", "-E", "UTF8"]
        try:
            made = subprocess.run(
                [programs / "initdb", *setup, "--no-locale", "--no-sync"], capture_output=True, text=True, **options
            )
        except OSError as error:
            raise Refused(f"{programs}/initdb cannot be run: {error.strerror}. Try as a user other than root") from None
        if made.returncode:
            raise Refused(f"initdb failed:\n{made.stderr}")
        ping = [f"{programs}/pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port), "-U", "openprogram"]
        command = [f"{programs}/postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        server = Service(command, port, Path(folder, "log"), lambda: subprocess.call(ping) == 0, options)
        with _running(server, signal.SIGQUIT):
            yield server, f"postgresql://openprogram:{password}@127.0.0.1:{port}/postgres"


@contextlib.contextmanager
def temporal() -> Iterator[tuple[Service, str]]:
    """The development server, and its address."""
    program = _find_program("temporal")
    port = _free_port()
    with tempfile.TemporaryDirectory(prefix="openprogram-temporal-") as folder:
        log = Path(folder, "log")
        address = f"127.0.0.1:{port}"
        flags = ["--headless", "--ip", "127.0.0.1", "--port", str(port), "--db-filename", f"{folder}/temporal.db"]
        options = {"env": {**os.environ, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}}  # no usage reports
        server = Service([program, "server", "start-dev", *flags], port, log, lambda: _is_listening(port), options)
        with _running(server, signal.SIGKILL):
            yield server, address


@contextlib.contextmanager
def _running(server: Service, quick_end: signal.Signals) -> Iterator[None]:
    try:
        server.start()
        yield
    finally:
        server.stop(quick_end)


def _find_program(name: str, folders: str = "") -> str:
    found = shutil.which(name) or shutil.which(name, path=os.pathsep.join(sorted(glob.glob(folders), reverse=True)))
    if found is None:
        raise Refused(f"A trial needs the program `{name}` on PATH. To get both services: {_INSTALL}")
    return found


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
