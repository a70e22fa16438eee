"""The worker's end of the pipe: a `Host` that forwards every call."""

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from openprogram.agentic_programming.context.scope import active
from openprogram.core.failures import restore
from openprogram.core.notices import Notice
from openprogram.core.protocol import (
    Access,
    Call,
    ModelInfo,
    ModelRequest,
    Outcome,
    ParseJob,
    Place,
    Role,
    RunInfo,
    Ticket,
    ToolSpec,
    WritePlan,
)
from openprogram.core.wire import load
from openprogram.worker.frames import Pipe

_FLUSH_SECONDS = 0.02


class PipeHost:
    """One waiting thread reads for all, then hands that job on. So a lone caller never waits for a thread switch.

    The calls that come by the thousand, and only group others, begin and end without waiting for the host. Their ids
    are negative, and the host translates them.
    """

    def __init__(self, pipe: Pipe, run_info: RunInfo) -> None:
        self.before_request: Callable[[], None] = lambda: None
        self._pipe = pipe
        self._run_info = run_info
        self._pid = os.getpid()
        self._ids = itertools.count(1)
        self._lock = threading.Lock()
        self._reading = False
        self._flusher: threading.Thread | None = None
        self._unflushed = threading.Event()
        self._corrected_calls = frozenset(run_info.corrected_calls)
        self._arrived: dict[int, list[Any]] = {}
        self._waiting: dict[int, SimpleQueue[list[Any] | None]] = {}

    def _reply_to(self, number: int) -> list[Any]:
        with self._lock:
            if number in self._arrived:
                return self._arrived.pop(number)
            mailbox = self._waiting.setdefault(number, SimpleQueue()) if self._reading else None
            self._reading = True
        if mailbox:
            frame = mailbox.get()
            if frame:  # None means that it is this thread's turn to read
                return frame
        try:
            return self._read_until(number)
        finally:
            with self._lock:
                self._reading = bool(self._waiting)
                if self._waiting:
                    _, next_reader = self._waiting.popitem()
                    next_reader.put(None)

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

    def _next_number(self) -> int:
        if os.getpid() != self._pid:
            raise RuntimeError("A child process cannot make recorded calls. Use parallel([...]) instead")
        return next(self._ids)

    def _notify(self, operation: str, *arguments: object) -> int:
        """Send a frame that gets no reply. It goes with the next request, or else after a moment."""
        self.before_request()
        number = -self._next_number()
        self._pipe.send([number, operation, *arguments], flush=False)
        if not self._unflushed.is_set():
            self._unflushed.set()
            with self._lock:
                if self._flusher is None:
                    self._flusher = threading.Thread(target=self._keep_flushing, daemon=True)
                    with contextlib.suppress(RuntimeError):  # out of threads: the frames wait for the next request
                        self._flusher.start()
        return number

    def _keep_flushing(self) -> None:
        while self._unflushed.wait():
            time.sleep(_FLUSH_SECONDS)
            self._unflushed.clear()
            self._pipe.flush()

    def request(self, operation: str, *arguments: object) -> Any:
        self.before_request()
        number = self._next_number()
        self._pipe.send([number, operation, *arguments])
        _, value, failure = self._reply_to(number)
        if failure:
            raise restore(failure)
        return value

    def run_info(self) -> RunInfo:
        return self._run_info

    def model_info(self, model: str | None, role: Role) -> ModelInfo:
        return load(ModelInfo, self.request("model_info", model, role))

    def remote_tools(self) -> tuple[ToolSpec, ...]:
        return tuple(load(ToolSpec, spec) for spec in self.request("remote_tools"))

    def begin(self, call: Call) -> Ticket:
        if call.kind in ("item", "llm") and call.identity not in self._corrected_calls:
            return Ticket(self._notify("begin", call))
        return load(Ticket, self.request("begin", call))

    def end(self, call_id: int, outcome: Outcome) -> None:
        if call_id < 0:
            self._notify("end", call_id, outcome)
        else:
            self.request("end", call_id, outcome)

    def ask(self, place: Place, request: ModelRequest) -> Ticket:
        return load(Ticket, self.request("ask", place, request))

    def perform(self, place: Place, name: str, arguments: dict[str, Any]) -> Ticket:
        return load(Ticket, self.request("perform", place, name, arguments))

    def parse(self, job: ParseJob) -> str | None:
        result: str | None = self.request("parse", job)
        return result

    def add_branches(self, number: int) -> None:
        self._notify("add_branches", number)

    def warn(self, message: str | Notice) -> None:
        scope = active.get()
        self.request("warn_inside", message, scope.parent if scope else None)

    def plan_write(self, call_id: int, plan: WritePlan) -> bool:
        return bool(self.request("plan_write", call_id, plan))

    def touch(self, place: Place, path: str, access: Access, thread: int) -> None:
        self.request("touch", place, path, access, thread)
