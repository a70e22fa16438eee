"""Start llama.cpp's server as a child process, and talk to it."""

import atexit
import json
import math
import os
import secrets
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any

from openprogram.core.settings import cache_folder
from openprogram.embedded.engine import kernels
from openprogram.errors import Cancelled, ModelError, ProviderUnavailable

_ENVIRONMENT = {
    "GOMP_SPINCOUNT": "2000",  # by default a waiting thread spins for milliseconds, which is slow on a busy machine
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # huge pages, so that loading the weights takes few page faults
    "GGML_NO_BACKTRACE": "1",
}


class Server:
    """One running server. `scratch` is its private folder, which goes when it does."""

    def __init__(self, file: Path, context_tokens: int, aborted: threading.Event) -> None:
        self.context_tokens = context_tokens
        self._file = file
        self._key = secrets.token_urlsafe()
        self._owner = os.getpid()
        self.scratch = Path(tempfile.mkdtemp(prefix="openprogram-model-"))
        inherited = {name: value for name, value in os.environ.items() if not name.endswith(("_KEY", "_TOKEN"))}
        with (self.scratch / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("serve.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                env=_ENVIRONMENT | inherited,
                start_new_session=True,  # Ctrl-C is the run's to handle
            )
        atexit.register(self.stop)
        try:
            self._port = self._wait_for_port(aborted)
        except BaseException:
            self.stop()
            raise

    def _wait_for_port(self, aborted: threading.Event) -> int:
        assert self.process.stdin and self.process.stdout
        options = {
            "file": str(self._file),
            "key": self._key,
            "parent": self._owner,
            "scratch": str(self.scratch),
            "context_tokens": self.context_tokens,
            "threads": _threads(),
            "kernels": str(kernels.library(cache_folder() / "kernels") or ""),
        }
        self.process.stdin.write(json.dumps(options).encode() + b"\n")
        while not select.select([self.process.stdout], [], [], 0.2)[0]:
            if aborted.is_set():
                raise Cancelled("The request was abandoned")
        address = self.process.stdout.readline()
        if not address:
            raise ProviderUnavailable(f"{self._file} could not be loaded: {self._last_words()}")
        return int(address.rpartition(b":")[2])

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    def cpu_seconds(self) -> float:
        with suppress(OSError):
            fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
            return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        return 0.0

    def stop(self) -> None:
        if os.getpid() == self._owner:
            atexit.unregister(self.stop)
            with self.process:
                self.process.kill()
            shutil.rmtree(self.scratch, ignore_errors=True)

    def call(self, path: str, body: dict[str, Any] | None = None, aborted: threading.Event | None = None) -> Any:
        with self._exchange(path, body, aborted) as response:
            return json.loads(response.read().decode(errors="replace"))

    def stream(self, path: str, body: dict[str, Any], aborted: threading.Event) -> Iterator[dict[str, Any]]:
        """The events of a streamed completion, up to its last."""
        with self._exchange(path, {**body, "stream": True}, aborted) as response:
            for line in response:
                if line.startswith(b"data: "):
                    event = json.loads(line[6:].decode(errors="replace"))
                    if "error" in event:
                        raise ModelError(f"The embedded model rejected the request: {event['error']['message']}")
                    yield event
                    if event.get("stop"):
                        return
            raise ConnectionResetError

    @contextmanager
    def _exchange(self, path: str, body: Any, aborted: threading.Event | None) -> Iterator[HTTPResponse]:
        connection = HTTPConnection("127.0.0.1", self._port)
        finished = threading.Event()
        try:
            connection.connect()
            if aborted:
                threading.Thread(target=_hang_up, args=(connection.sock, aborted, finished), daemon=True).start()
            payload = None if body is None else json.dumps(body, ensure_ascii=False).encode(errors="replace")
            headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
            connection.request("GET" if body is None else "POST", path, payload, headers)
            with connection.getresponse() as response:
                if response.status != 200:
                    message = json.load(response)["error"]["message"]
                    raise ModelError(f"The embedded model rejected the request: {message}")
                yield response
        except (OSError, HTTPException):
            if aborted and aborted.is_set():
                raise Cancelled("The request was abandoned") from None
            raise ProviderUnavailable(f"The embedded model's server stopped: {self._last_words()}") from None
        finally:
            finished.set()
            connection.close()

    def _last_words(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            if self.process.wait(timeout=1) == -9:
                return "it was killed, perhaps for lack of memory"
        with suppress(OSError):
            lines = (self.scratch / "log").read_text(errors="replace").partition("Traceback")[0].splitlines()
            if lines:
                return " ".join(lines[-4:])[-600:]
        return f"exit status {self.process.returncode}"


def _hang_up(connection: socket.socket, aborted: threading.Event, finished: threading.Event) -> None:
    while not finished.wait(0.2):
        if aborted.is_set():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            return


def _threads() -> int | None:
    """The cores that a container or an affinity mask leaves us. None lets llama.cpp count the physical ones."""
    total = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else total
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        allowed = min(allowed, math.ceil(int(quota) / int(period)))
    return allowed if allowed < total or total <= 4 else None
