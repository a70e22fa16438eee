"""The worker's end of the pipe: a `Host` that forwards every call."""

import itertools
import os
import threading
from queue import SimpleQueue
from typing import Any

from openprogram.core.failures import restore
from openprogram.core.protocol import (
    Call,
    ModelInfo,
    ModelRequest,
    Outcome,
    Place,
    Role,
    RunInfo,
    Ticket,
    ToolSpec,
)
from openprogram.core.wire import load
from openprogram.worker.frames import Pipe


class PipeHost:
    """One waiting thread reads for all, then hands that job on. So a lone caller never waits for a thread switch."""

    def __init__(self, pipe: Pipe, run_info: RunInfo) -> None:
        self._pipe = pipe
        self._surroundings = run_info
        self._pid = os.getpid()
        self._ids = itertools.count(1)
        self._lock = threading.Lock()
        self._reading = False
        self._arrived: dict[int, list[Any]] = {}
        self._waiting: dict[int, SimpleQueue[list[Any] | None]] = {}

    def _reply_to(self, number: int) -> list[Any]:
        with self._lock:
            if number in self._arrived:
                return self._arrived.pop(number)
            mailbox = self._waiting.setdefault(number, SimpleQueue()) if self._reading else None
            self._reading = True
        if mailbox and (frame := mailbox.get()):
            return frame
        try:
            return self._read_until(number)
        finally:
            with self._lock:
                self._reading = bool(self._waiting)
                if self._waiting:
                    self._waiting.popitem()[1].put(None)

    def _read_until(self, number: int) -> list[Any]:
        while True:
            frame: list[Any] | None = self._pipe.receive()
            if frame is None:
                os._exit(1)  # without a host nothing can be recorded
            if frame[0] == number:
                return frame
            with self._lock:
                if mailbox := self._waiting.pop(frame[0], None):
                    mailbox.put(frame)
                else:
                    self._arrived[frame[0]] = frame

    def request(self, operation: str, *arguments: object) -> Any:
        if os.getpid() != self._pid:
            raise RuntimeError("A child process cannot make recorded calls. Use parallel([...]) instead")
        number = next(self._ids)
        self._pipe.send([number, operation, *arguments])
        _, value, failure = self._reply_to(number)
        if failure:
            raise restore(failure)
        return value

    def run_info(self) -> RunInfo:
        return self._surroundings

    def model_info(self, model: str | None, role: Role) -> ModelInfo:
        return load(ModelInfo, self.request("model_info", model, role))

    def remote_tools(self) -> tuple[ToolSpec, ...]:
        return tuple(load(ToolSpec, spec) for spec in self.request("remote_tools"))

    def begin(self, call: Call) -> Ticket:
        return load(Ticket, self.request("begin", call))

    def end(self, call_id: int, outcome: Outcome) -> None:
        self.request("end", call_id, outcome)

    def ask(self, place: Place, request: ModelRequest) -> Ticket:
        return load(Ticket, self.request("ask", place, request))

    def perform(self, place: Place, name: str, arguments: dict[str, Any]) -> Ticket:
        return load(Ticket, self.request("perform", place, name, arguments))

    def warn(self, message: str) -> None:
        self.request("warn", message)

    def will_write(self) -> None:
        self.request("will_write")
