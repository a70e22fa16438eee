"""What travels on the pipe: one line of JSON for each frame."""

import json
import os
import threading
from collections import deque
from dataclasses import dataclass, field
from typing import IO, Any

from openprogram.core.protocol import RunInfo
from openprogram.core.wire import dumps_unicode
from openprogram.errors import UnstorableValue

MAX_FRAME = 256 * 2**20  # a file of 64 MiB may take three times that as UTF-8

_parse = json.JSONDecoder(parse_constant=str).raw_decode
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Job:
    """The first frame: a draft's `code`, or else the name of a package. Argument values are encoded."""

    run_info: RunInfo
    name: str
    code: str | None = None
    args: tuple[Any, ...] = ()
    arguments: dict[str, Any] = field(default_factory=dict)


class Pipe:
    """Any thread may send; one receives. A thread that is writing also writes the frames that others add meanwhile."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._sending = threading.Lock()
        self._unsent: deque[bytes] = deque()
        self._lines: deque[bytearray] = deque()
        self._partial = bytearray()

    def send(self, frame: object, *, flush: bool = True) -> None:
        data = f"{dumps_unicode(frame)}\n".encode(errors="surrogatepass")
        if len(data) > MAX_FRAME:
            raise UnstorableValue(f"A value of {len(data) >> 20} MiB is over the limit of {MAX_FRAME >> 20} MiB")
        self._unsent.append(data)
        if flush:
            self.flush()

    def flush(self, *, wait: bool = False) -> None:
        """Only with `wait` is everything sure to have been written when this returns."""
        while (wait or self._unsent) and self._sending.acquire(wait):
            try:
                self._outgoing.write(b"".join([self._unsent.popleft() for _ in range(len(self._unsent))]))
                self._outgoing.flush()
            finally:
                self._sending.release()
            wait = False

    @property
    def has_more(self) -> bool:
        """Whether `receive` would return without waiting."""
        return bool(self._lines)

    def receive(self) -> Any:
        """The next frame, or None when the other side has gone. Raises ValueError for anything else."""
        while not self._lines:
            chunk = os.read(self._incoming.fileno(), _CHUNK)
            if not chunk:
                return None
            self._partial += chunk
            if b"\n" in chunk:
                *lines, self._partial = self._partial.split(b"\n")
                self._lines.extend(lines)
            elif len(self._partial) >= MAX_FRAME:
                raise ValueError(f"a frame is over the limit of {MAX_FRAME >> 20} MiB")
        return _parse(self._lines.popleft().decode(errors="surrogatepass"))[0]
