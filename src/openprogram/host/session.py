"""The `Host` for one attempt, or for the planning before it."""

import contextlib
import threading
import time
from typing import TYPE_CHECKING, Any

from openprogram.core.advice import advice_of
from openprogram.core.failures import capture
from openprogram.core.protocol import (
    Call,
    Failure,
    ModelInfo,
    ModelRequest,
    Outcome,
    Place,
    Role,
    RunInfo,
    Ticket,
    ToolSpec,
)
from openprogram.core.values import encode
from openprogram.core.wire import digest
from openprogram.errors import Cancelled, InputNeeded, JournalError, JournalUnavailable, Stop, TimedOut
from openprogram.host.host_run import HostRun
from openprogram.host.host_tools import HostTools, PreparedCall, Unanswered
from openprogram.host.model_calls import ModelCalls
from openprogram.host.recorder import Recorder
from openprogram.host.replay import Replay, last_edit
from openprogram.host.rewind import discardable, pending
from openprogram.journal import Attempt, ErrorInfo, StoredCall
from openprogram.journal.rows import UNDONE
from openprogram.journal.views import call_info, prompt_text

if TYPE_CHECKING:
    from openprogram.changes import Tracker

_WATCH_SECONDS = 0.2


class Session:
    """Stores `attempt` when made, and serves its calls until `finish`."""

    def __init__(self, run: HostRun, attempt: Attempt) -> None:
        self.run = run
        self._attempt = attempt
        self._tools = HostTools(run)
        stored = run.claim.run
        stored.status, stored.result, stored.error, stored.pending = "running", None, None, []
        attempt.started = attempt.started or time.time()
        run.claim.save(attempt=attempt)
        self._replay = Replay(run.journal.calls(run.id), last_edit(run.journal.attempts(run.id)))
        self._recorder = Recorder(run, attempt.number, self._replay)
        self._models = ModelCalls(run, self._recorder)
        self._tracker: Tracker | None = None
        self._finished = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def run_info(self) -> RunInfo:
        settings = self.run.settings
        return RunInfo(
            settings.workspace,
            settings.grants,
            settings.strict,
            settings.toolset,
            second_judge=settings.second_judge or "",
        )

    def model_info(self, model: str | None, role: Role) -> ModelInfo:
        return self._models.provider(model, role).info

    def remote_tools(self) -> tuple[ToolSpec, ...]:
        return self.run.latch.wait_for(self._tools.mcp.specs) if self._tools.mcp else ()

    def begin(self, call: Call) -> Ticket:
        recorder = self._recorder
        if call.key:
            if ticket := recorder.replay(call):
                return ticket
            recorder.admit(call.place, live=True)
        elif not isinstance(self.run.latch.stop, InputNeeded):
            recorder.admit(call.place)
        if call.effect in ("write", "once"):
            self._before_write(call.file.path if call.file else None)
        return Ticket(recorder.open(call).row.id)

    def end(self, call_id: int, outcome: Outcome) -> None:
        node = self._recorder.close(call_id, outcome)
        if node and node.row.effect in ("write", "once"):
            self._after_write(node.row.path)
        if node and node.stopped and not outcome.stopped:
            self.run.latch.check()

    def ask(self, place: Place, request: ModelRequest) -> Ticket:
        return self._models.ask(place, request)

    def perform(self, place: Place, name: str, arguments: dict[str, Any]) -> Ticket:
        prepared = self._tools.prepare(name, arguments)
        call = Call("tool", name, place, encode(prepared.shown), prepared.effect, digest([name, arguments]))
        return self._recorder.replay(call) or self._perform(call, prepared)

    def _perform(self, call: Call, prepared: PreparedCall) -> Ticket:
        recorder, latch = self._recorder, self.run.latch
        if call.name != "ask_user" or not isinstance(latch.stop, InputNeeded) or self._replay.uncertain:
            recorder.admit(call.place, live=True)
        if prepared.changes_files:
            self._before_write(None)
        call_id = recorder.open(call, store=True).row.id
        outcome, asked = Outcome(stopped=True), False
        try:
            try:
                ended = Outcome(encode(latch.wait_for(prepared.work)))
            except Unanswered:
                asked = True
                latch.set(InputNeeded("The workflow has a question"))
            except Exception as error:
                ended = Outcome(failure=capture(error))
            if asked or latch.aborted.is_set():  # an aborted command also returns, but with half its work
                latch.check()
            outcome = ended
        except Stop:
            recorder.stop_at(call.place)
            raise
        finally:
            recorder.close(call_id, outcome, asked=asked)
            if prepared.changes_files and not latch.aborted.is_set():
                self._after_write(None)
        return Ticket(call_id, outcome)

    def warn(self, message: str) -> None:
        self.run.warn(message)

    def will_write(self) -> None:
        with contextlib.suppress(JournalError):
            if self.run.claim.cancel_requested():  # no record guards this write, and the run may have moved
                self.run.latch.halt(Cancelled("The run was cancelled"))
        self._before_write(None)

    def is_working(self) -> bool:
        return self._recorder.is_working()

    def refuse_more(self) -> None:
        """Start no further call. Those under way still finish, and are recorded."""
        self._recorder.closed = True

    def _before_write(self, path: str | None) -> None:
        if not self.run.settings.may_change_workspace:
            return
        try:
            with self._recorder.lock:
                if self._tracker is None:
                    from openprogram import changes

                    folder = self.run.journal.run_folder(self.run.id)
                    self._tracker = changes.Tracker(folder, self.run.settings.workspace)
            self._tracker.before(path)
        except JournalError as error:
            self.run.latch.halt(JournalUnavailable(str(error)))

    def _after_write(self, path: str | None) -> None:
        if self._tracker:
            try:
                self._tracker.after(path)
            except JournalError as error:  # the call itself is on record, so only the next one is refused
                self.run.latch.set(JournalUnavailable(str(error)))

    def _watch(self) -> None:
        timeout = self.run.settings.timeout
        while not self._finished.wait(_WATCH_SECONDS):
            if timeout and time.time() - self._attempt.started > timeout:
                self.run.latch.set(TimedOut(f"The attempt has run for its {timeout:g} seconds (--timeout)"))
            with contextlib.suppress(Stop, JournalError):  # the next record meets the same trouble, and reports it
                if self.run.claim.cancel_requested():
                    self.run.latch.cancel()
                self._recorder.flush()

    def close(self) -> list[StoredCall]:
        """Stop serving. Returns the calls that are still to be stored."""
        self._finished.set()
        calls = self._recorder.finish()
        self._watcher.join()
        self._tools.close()
        if self._tracker:
            try:
                self._tracker.close()
            except JournalError as error:
                self.run.warn(f"`diff` and `undo` may miss the last changes: {error}")
        return calls

    def finish(self, result: Any = None, failure: Failure | None = None, waiting: dict[str, Any] | None = None) -> None:
        """End the attempt, and store how the run stands. A latched `Stop` outranks whatever the workflow did.

        `waiting` is a pending entry that belongs to no call, such as a missing permission.
        """
        run, stored, attempt = self.run, self.run.claim.run, self._attempt
        calls, stop = self.close(), run.latch.stop
        if stop:
            stored.status = stop.status  # type: ignore[assignment]
            stored.error = ErrorInfo(type(stop).__name__, str(stop), advice=advice_of(stop))
        elif failure:
            stored.status = "running" if attempt.revise else "failed"
            stored.error = ErrorInfo(failure.type, failure.message, failure.traceback, failure.advice)
        else:
            stored.status, stored.result = "completed", result
        attempt.ended, attempt.error = time.time(), stored.error
        try:
            if stored.status == "completed":
                self._warn_of_leftovers()
            else:
                stored.pending = pending(run.journal, run.id, attempt.number) + ([waiting] if waiting else [])
            discard = discardable(run.journal, run.id, failure.blame) if failure and not stop else []
            run.claim.save(attempt=attempt, calls=calls, discard=discard)
        except JournalError as error:
            run.latch.set(JournalUnavailable(str(error)))
            stored.status, stored.result, stored.error = "failed", None, ErrorInfo("JournalUnavailable", str(error))

    def _warn_of_leftovers(self) -> None:
        if not self._attempt.fingerprint:
            return
        if leftovers := [*self._replay.writes_not_taken(), *self._replay.uncertain]:
            undone = {call.id for call in self.run.journal.calls(self.run.id) if call.discarded == UNDONE}
            leftovers = [record for record in leftovers if record.id not in undone]
        if leftovers:
            first = call_info(self.run.journal.call(self.run.id, leftovers[0].id))
            others = f" and {len(leftovers) - 1} more" if len(leftovers) > 1 else ""
            self.run.warn(
                f"An earlier attempt's write was not taken by this one, and is not undone: "
                f"{first.name}({prompt_text(first.prompt)[:200]}){others}"
            )
