"""What travels on the pipe: one line of JSON for each frame."""

import json
import threading
from dataclasses import dataclass, field
from typing import IO, Any

from openprogram.core.protocol import RunInfo
from openprogram.core.wire import dumps_unicode
from openprogram.errors import UnstorableValue

MAX_FRAME = 256 * 2**20  # a file of 64 MiB may take three times that as UTF-8

_parse = json.JSONDecoder(parse_constant=str).decode


@dataclass(frozen=True)
class Job:
    """The first frame: a draft's `code`, or else the name of a package. Argument values are encoded."""

    run_info: RunInfo
    name: str
    code: str | None = None
    args: tuple[Any, ...] = ()
    arguments: dict[str, Any] = field(default_factory=dict)


class Pipe:
    """Any thread may send; one receives."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._sending = threading.Lock()

    def send(self, frame: object, *, flush: bool = True) -> None:
        data = f"{dumps_unicode(frame)}\n".encode(errors="surrogatepass")
        if len(data) > MAX_FRAME:
            raise UnstorableValue(f"A value of {len(data) >> 20} MiB is over the limit of {MAX_FRAME >> 20} MiB")
        with self._sending:
            self._outgoing.write(data)
            if flush:
                self._outgoing.flush()

    def flush(self) -> None:
        with self._sending:
            self._outgoing.flush()

    def receive(self) -> Any:
        """The next frame, or None when the other side has gone. Raises ValueError for anything else."""
        line = self._incoming.readline(MAX_FRAME)
        if line.endswith(b"\n"):
            return _parse(line.decode(errors="surrogatepass"))
        if len(line) == MAX_FRAME:
            raise ValueError(f"a frame is over the limit of {MAX_FRAME >> 20} MiB")
        return None
