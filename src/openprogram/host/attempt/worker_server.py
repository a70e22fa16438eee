"""The host's end of the pipe. Nothing that comes through it is trusted."""

import codecs
import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from openprogram.core.advice import advised
from openprogram.core.failures import capture
from openprogram.core.notices import Notice
from openprogram.core.protocol import Access, Call, Failure, ModelRequest, Outcome, ParseJob, Place, Role, WritePlan
from openprogram.core.values import to_plain
from openprogram.core.wire import load
from openprogram.errors import Refused, Stop, UnstorableValue
from openprogram.host.attempt.session import Session
from openprogram.worker.frames import Job, Pipe
from openprogram.worker.launch import Process, start_worker

GRACE_SECONDS = 1.0
"""How long a stopped workflow may go on once no recorded call is under way."""

_OPERATIONS: dict[str, tuple[Any, ...]] = {
    "model_info": (str | None, Role),
    "remote_tools": (),
    "begin": (Call,),
    "end": (int, Outcome),
    "ask": (Place, ModelRequest),
    "perform": (Place, str, dict[str, Any]),
    "parse": (ParseJob,),
    "warn_inside": (str | Notice, int | None),
    "plan_write": (int, WritePlan),
    "touch": (Place, str, Access, int),
    "add_branches": (int,),
}
_SLOW = ("ask", "perform", "remote_tools")
_QUICK_TOUCHES = ("look", "read", "list", "close")  # a change may have to wait for another call's
_HOST_TRAITS = ("question", "command", "http")
_MAX_WAITING = 1024


def run_job(session: Session, job: Job, import_paths: list[Path]) -> Outcome:
    """Run the job in a new worker, and serve its calls. Raises Refused if its arguments do not fit."""
    piped = [Path(job.run_info.piped).parent] if job.run_info.piped else []  # it must be readable
    argv = ["-m", "openprogram.worker"]
    with start_worker(session.run.settings, argv, [*import_paths, *piped], session.file_users) as process:
        root = f"{os.path.realpath(import_paths[0])}{os.sep}" if import_paths else None
        return _Server(session, process, root).serve(job)


class _Server:
    def __init__(self, session: Session, process: Process, root: str | None) -> None:
        self._session = session
        self._process = process
        self._root = root
        self._pipe = Pipe(process.stdout, process.stdin)
        self._over = threading.Event()
        self._last_words = ""
        self._ids: dict[int | None, int] = {}  # ours, for the worker's negative ones

    def serve(self, job: Job) -> Outcome:
        printer = threading.Thread(target=self._relay_prints, daemon=True)
        printer.start()
        threading.Thread(target=self._enforce_stop, daemon=True).start()
        with ThreadPoolExecutor(_MAX_WAITING) as pool:  # its exit waits for calls that are already paid for
            try:
                with contextlib.suppress(OSError):
                    self._pipe.send(job)
                outcome = self._dispatch(pool.submit)
                if outcome is None:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        self._process.wait(0.5)
                    exit_code = self._process.poll()
            except KeyboardInterrupt:
                self._session.run.latch.cancel()
                raise
            finally:
                self._over.set()
                self._session.refuse_more()
                self._process.kill()
        printer.join(1)
        return outcome or Outcome(failure=self._death(exit_code))

    def _dispatch(self, in_background: Callable[..., object]) -> Outcome | None:
        try:
            while (frame := self._pipe.receive()) is not None:
                number, operation, *arguments = frame
                if operation in ("ended", "refused"):
                    return self._ending(operation, load(Outcome, arguments[0]))
                self._handle(number, operation, self._checked(number, operation, arguments), in_background)
                if not self._pipe.has_more:  # the replies to a burst of frames go together
                    with contextlib.suppress(OSError):
                        self._pipe.flush()
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            return Outcome(failure=Failure("WorkerDied", f"The worker broke the protocol, and was ended: {error}"))
        return None

    def _checked(self, number: Any, operation: Any, arguments: list[Any]) -> list[Any]:
        kinds = _OPERATIONS[operation]
        if type(number) is not int or len(arguments) != len(kinds):
            raise ValueError(f"a {operation} frame has the wrong shape")
        checked = list(map(load, kinds, arguments))
        if checked:
            self._vet(checked[0])
        if operation == "warn_inside":
            checked[1] = self._ids.get(checked[1], checked[1])
        return checked

    def _handle(self, number: int, operation: str, arguments: list[Any], in_background: Callable[..., object]) -> None:
        method = getattr(self._session, operation)
        is_slow = operation in _SLOW or (operation == "begin" and self._session.may_wait(arguments[0]))
        is_slow |= operation == "touch" and arguments[2] not in _QUICK_TOUCHES
        is_slow |= operation == "parse" and arguments[0].data is not None
        if number < 0:
            self._on_notification(number, operation, arguments)
        elif not is_slow:
            self._answer(number, method, arguments, flush=False)
        elif operation != "ask" or not self._answer_from_record(number, *arguments):
            in_background(self._answer, number, method, arguments)

    def _answer_from_record(self, number: int, place: Place, request: ModelRequest) -> bool:
        """A replayed request needs no thread. An error here is met again, and reported, when the request is asked."""
        try:
            ticket = self._session.recorded_reply(place, request)
        except (Exception, Stop):
            return False
        if ticket:
            self._answer(number, lambda: ticket, [], flush=False)
        return ticket is not None

    def _vet(self, subject: object) -> None:
        if isinstance(subject, Call):
            # A tool with neither a key nor an effect is an agent's call that could not be made. It is no record.
            is_record = bool(subject.key or subject.effect)
            is_tool_record = subject.kind == "tool" and subject.key and subject.effect
            is_the_hosts = subject.kind in ("model", "plan") or subject.trait in _HOST_TRAITS
            if is_the_hosts or (is_record and not is_tool_record):
                raise ValueError(f"it may not begin such a {subject.kind} call")
            subject = subject.place
        if isinstance(subject, Place):
            subject.parent = self._ids.get(subject.parent, subject.parent)
            if self._root:
                subject.file = subject.file.removeprefix(self._root)

    def _on_notification(self, number: int, operation: str, arguments: list[Any]) -> None:
        """A frame that gets no reply. If the run has stopped, the worker learns that from its next request."""
        if operation not in ("begin", "end", "add_branches") or (operation == "begin" and arguments[0].key):
            raise ValueError(f"it must wait for the reply to such a {operation}")
        try:
            if operation == "begin":
                self._ids[number] = self._session.begin(arguments[0]).id
            elif operation == "add_branches":
                self._session.add_branches(arguments[0])
            elif call_id := self._ids.pop(arguments[0], None):
                self._session.end(call_id, arguments[1])
        except Stop:
            pass

    def _ending(self, how: str, outcome: Outcome) -> Outcome:
        if failure := outcome.failure:
            if how == "refused":
                raise advised(Refused(failure.message), cause=failure.advice.cause)
            if self._root:
                failure.traceback = failure.traceback.replace(self._root, "")
        return Outcome(to_plain(outcome.value), failure)

    def _answer(self, number: int, method: Callable[..., object], arguments: list[Any], flush: bool = True) -> None:
        with contextlib.suppress(OSError, ValueError):  # the worker has gone
            try:
                reply = [number, method(*arguments), None]
            except (Exception, Stop) as error:
                reply = [number, None, capture(error)]
            try:
                self._pipe.send(reply, flush=flush)
            except UnstorableValue as error:
                self._pipe.send([number, None, capture(error)])

    def _relay_prints(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with contextlib.suppress(OSError, ValueError):
            while chunk := os.read(self._process.stderr.fileno(), 65536):
                text = decoder.decode(chunk)
                self._last_words = (self._last_words + text)[-500:]
                self._session.run.emit("print", text)

    def _enforce_stop(self) -> None:
        session = self._session
        latch = session.run.latch
        usage = session.run.claim.run.usage
        busy_at = time.monotonic()
        replayed = usage.replayed
        while not self._over.wait(0.05):
            is_busy = usage.replayed > replayed or session.is_working() or session.has_unfinished_siblings()
            replayed = usage.replayed
            if latch.stop is None or is_busy:
                busy_at = time.monotonic()
            if latch.aborted.is_set() or time.monotonic() - busy_at > GRACE_SECONDS:
                self._process.kill()
                return

    def _death(self, exit_code: int | None) -> Failure:
        how = "closed its pipe" if exit_code is None else f"exited with code {exit_code}"
        if exit_code is not None and not 0 <= exit_code <= 128:
            how = f"was killed by signal {abs(exit_code) % 128}"
        last = self._last_words.strip().rpartition("\n")[2]
        return Failure("WorkerDied", f"The worker {how} before the workflow returned" + (f": {last}" if last else ""))
