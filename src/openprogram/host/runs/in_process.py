"""`Runtime`: a recorded run in the caller's own process."""

import contextlib
import linecache
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple, Self

from openprogram.agentic_programming.calls.asking import require_model
from openprogram.agentic_programming.context.ambient import entered_on_loop, is_worker, opened
from openprogram.agentic_programming.context.bridge import in_thread
from openprogram.agentic_programming.context.generators import tied_to_generator
from openprogram.agentic_programming.context.opener import Opener, find_opener
from openprogram.agentic_programming.context.scope import Children, Scope, caller
from openprogram.agentic_programming.context.waiter import on_cancel
from openprogram.core.failures import describe
from openprogram.core.settings import Settings
from openprogram.core.wire import digest
from openprogram.errors import Refused, Stop
from openprogram.host.attempt.session import Session
from openprogram.host.attempt.sessions import in_replay, open_session
from openprogram.host.edits.rewind import Rewind, rewind
from openprogram.host.edits.versions import Versions
from openprogram.host.runs.resuming import new_permission_warnings, open_version_for, resumed_settings
from openprogram.host.runs.reusing import inheritance
from openprogram.host.runs.terminal import terminal_asker
from openprogram.host.state.events import Listener, LoopEvents
from openprogram.host.state.host_run import HostRun
from openprogram.host.state.limits import Latch
from openprogram.host.state.model_pool import ModelPool
from openprogram.host.tools.host_tools import granted_servers
from openprogram.journal import Attempt, Claim, Journal, Run, Target, Usage, open_journal
from openprogram.models import Provider

_SIBLINGS_SECONDS = 1.0

script: ContextVar[tuple[Provider, Path] | None] = ContextVar("script", default=None)
"""Inside `scripted`, the model and the journal's folder for every Runtime."""


class _ModelChoice(NamedTuple):
    model: str | None
    judge_model: str | None
    has_stand_in: bool


_open_choices: list[_ModelChoice] = []


class Runtime:
    """Within its `with` block every call is recorded and budgeted. The code is not confined.

    In async code use `async with`, which does not block the event loop and calls `on_event` on it.

    A known `run_id` resumes that run, and options such as `answers`, `redo` and `retry_failed` then act as the flags
    of `openprogram resume` do. Any other setting can be given by its name, such as `judge_model` or `timeout`.
    """

    def __init__(
        self,
        *,
        model: str | Provider | None = None,
        workspace: str | os.PathLike[str] | None = None,
        allow: Sequence[str] | None = None,
        run_id: str | None = None,
        max_calls: int | None = None,
        on_event: Listener | None = None,
        **options: Any,
    ) -> None:
        if not (hasattr(model, "info") and hasattr(model, "complete")):
            require_model(model)
        self._rewind = Rewind.pop_from(options)
        self._reuse = options.pop("reuse", None)
        self._stand_in = None if model is None or isinstance(model, str) else model
        named = model if isinstance(model, str) else None
        self._given = {"model": named, "workspace": workspace, "allow": allow, "max_calls": max_calls, **options}
        self._settings = Settings.load(self._given)
        self._run_id = run_id
        self._listener = on_event
        self._latch = Latch()
        self._run: Run | None = None
        self._opener = caller().file
        self._is_implicit = False
        self._session: Session | None = None
        self._scope: Scope | None = None
        self._host_run: HostRun

    @property
    def id(self) -> str:
        return self._stored.id

    @property
    def usage(self) -> Usage:
        return self._stored.usage

    @property
    def status(self) -> str:
        return self._stored.status

    @property
    def warnings(self) -> list[str]:
        return list(self._stored.warnings)

    @property
    def missing(self) -> list[dict[str, Any]]:
        is_open = self._stored.status == "running"
        return self._host_run.notices.missing() if is_open and self._host_run else list(self._stored.missing)

    @property
    def pending(self) -> list[dict[str, Any]]:
        """The questions and uncertain calls that the run stopped at."""
        return list(self._stored.pending)

    def cancel(self) -> None:
        """From any thread: calls under way and all later ones raise `Cancelled`."""
        self._latch.cancel()

    @property
    def _stored(self) -> Run:
        if self._run is None:
            raise RuntimeError("This Runtime has not started. Use it as: with Runtime(...) as run")
        return self._run

    def __enter__(self) -> Self:
        opener = find_opener()
        self._check_unused()
        with contextlib.ExitStack() as stack:
            session = self._open(opener)
            stack.push(lambda kind, error, trace: self._close(session, error))
            # A thread that was running before a library called this code may be working for someone else.
            outsiders = set(threading.enumerate()) if opener == "callback" else set()
            shared = not self._is_implicit and opener != "handler"
            stack.enter_context(opened(session, shared=shared, outsiders=outsiders))
            stack.enter_context(self._latch.catching_ctrl_c())
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._stack.__exit__(kind, error, trace)

    async def __aenter__(self) -> Self:
        opener = find_opener()
        self._check_unused()
        async with contextlib.AsyncExitStack() as stack:
            if self._listener:
                self._listener = LoopEvents(self._listener, lambda error: self._host_run.drop_listener(error))
                stack.push_async_callback(self._listener.close)
            stack.push_async_exit(lambda kind, error, trace: self._close_from_loop(error))
            session = await in_thread(lambda: self._open(opener), must_finish=True)
            self._scope = Scope(session, session.run_info())
            stack.enter_context(entered_on_loop(self._scope))
            stack.enter_context(tied_to_generator(self._scope))
            self._async_stack = stack.pop_all()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._async_stack.__aexit__(kind, error, trace)

    async def _close_from_loop(self, error: BaseException | None) -> None:
        """`gather` raises its first error while other tasks are still at work. What they are paying for is kept."""
        session = self._session
        tasks = self._scope.children if self._scope else Children()
        if session is None:
            return

        def close() -> None:
            with on_cancel(self.cancel):
                if error:  # the other tasks may be about to fail too, or to ask questions of their own
                    self._latch.wait_while(lambda: bool(tasks.busy), _SIBLINGS_SECONDS)
                self._let_calls_finish(session)
            tasks.join()
            self._close(session, error)

        if _is_interruption(error):
            self.cancel()
        await in_thread(close, must_finish=True)

    def _let_calls_finish(self, session: Session) -> None:
        session.refuse_more()
        self._latch.wait_while(session.is_working)

    def _check_unused(self) -> None:
        if self._run is not None:
            raise RuntimeError(f"A Runtime runs once. To resume, make another: Runtime(run_id={self.id!r})")
        if is_worker() and script.get() is None:
            raise Refused("Workflow code is already in a run, and cannot open another")

    def _open(self, opener: Opener) -> Session:
        """A handler's questions are for its own user, so they never go to the server's terminal."""
        with contextlib.ExitStack() as stack:
            self._session = self._start(stack, opener == "handler")
            self._resources = stack.pop_all()
        return self._session

    def _start(self, stack: contextlib.ExitStack, is_handler: bool) -> Session:
        stand_in, folder = in_replay(script) or (None, None)
        journal = stack.enter_context(open_journal(folder))
        known = journal.find(self._run_id) if isinstance(self._run_id, str) else None
        if known and known.target.kind != "python":
            raise Refused(f"Run {known.id} ran in a worker. Go on with: openprogram resume {known.id}")
        if not known and self._rewind.answers and isinstance(self._rewind.answers, Mapping):
            raise Refused(f"There is no run {self._run_id!r} to answer. Give the run_id of the run that asked")
        settings = resumed_settings(known, self._given) if known else self._settings
        if not os.path.isdir(settings.workspace):
            raise Refused(f"The workspace {settings.workspace} is not a folder")
        granted_servers(settings.grants)
        models = ModelPool(settings, self._stand_in or stand_in)
        stack.callback(models.close)
        models.check_named()
        claim = stack.enter_context(journal.claim(known.id) if known else self._create(journal, settings))
        versions = Versions(journal, claim.run) if known else None
        if versions:
            versions.keep_current()
            open_version_for(versions, claim.run, self._rewind, self._given, is_edit=False)
        asker = None if is_handler else terminal_asker()
        run = self._host_run = HostRun(journal, claim, models, self._listener, asker, self._latch)
        self._run = claim.run
        before = claim.run.settings
        claim.run.settings = settings
        claim.run.warnings = []
        run.shares_process = is_handler
        if len(journal.attempts(run.id)) <= claim.run.replay.migrated or not (
            known or self._reuse
        ):  # no record has today's keys yet
            claim.run.replay.ignores_globals = is_handler
        self._guard_model_choice(stack, run, has_stand_in=bool(self._stand_in or stand_in))
        if known:
            rewind(journal, claim, self._rewind, versions)
        for warning in new_permission_warnings(before, settings):
            run.warn(warning)
        linecache.checkcache(self._opener)
        number = len(journal.attempts(run.id)) + 1 if known else 1
        attempt = Attempt(number, fingerprint=digest(linecache.getlines(self._opener)))
        run.emit("attempt", str(attempt.number))
        return open_session(run, attempt)

    def _create(self, journal: Journal, settings: Settings) -> Claim:
        inherited = inheritance(journal, self._reuse)
        target = Target("python", self._opener)
        return journal.create(
            self._run_id, target, settings, Attempt(1), replay=inherited.replay, copying=inherited.copying
        )

    def _guard_model_choice(self, stack: contextlib.ExitStack, run: HostRun, *, has_stand_in: bool) -> None:
        """A call that has no run may have been meant for an open one, whose model may be private."""
        choice = _ModelChoice(run.settings.model, run.settings.judge_model, has_stand_in)
        if not self._is_implicit:
            _open_choices.append(choice)
            stack.callback(_open_choices.remove, choice)
            return
        if any(other != choice for other in _open_choices.copy()):
            run.default_model_refusal = (
                "This call belongs to no run, while a run that has chosen another model is open. It was not sent to "
                "the default model. Pass the run's context to this thread, as in "
                "pool.submit(contextvars.copy_context().run, function), or open a Runtime for the call"
            )

    def _close(self, session: Session, error: BaseException | None) -> None:
        if _is_interruption(error):
            self.cancel()
        elif isinstance(error, Stop):
            self._latch.set(error)
        failed = error is not None and not (isinstance(error, SystemExit) and not error.code)
        with self._resources:
            if self._latch.stop:
                with contextlib.suppress(KeyboardInterrupt), self._latch.catching_ctrl_c():
                    self._let_calls_finish(session)
            session.finish(failure=describe(error) if error and failed else None)
        if not (isinstance(error, Stop) or _is_interruption(error)):
            self._latch.check()


def _is_interruption(error: BaseException | None) -> bool:
    """Ctrl-C, a cancelled task, or a generator that its consumer dropped, as when a client hangs up."""
    cancelled = getattr(sys.modules.get("asyncio"), "CancelledError", KeyboardInterrupt)
    return isinstance(error, (KeyboardInterrupt, GeneratorExit, cancelled))


def command_runtime(command: str, **options: Any) -> Runtime:
    """The run that holds a command's own model requests, listed under that command."""
    runtime = Runtime(**options)
    runtime._opener = f"openprogram {command}"
    return runtime


def implicit_runtime() -> Runtime:
    """The run of a call made outside any. Other threads may be making such calls too, so they do not join it."""
    runtime = Runtime()
    runtime._is_implicit = True
    return runtime
