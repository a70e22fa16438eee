"""The runs that the MCP server has started. Each has a thread of its own, so it can outlast a request."""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

from openprogram import cluster
from openprogram import packages as catalog
from openprogram.core.settings import Settings
from openprogram.core.text import one_line
from openprogram.errors import Refused, TimedOut
from openprogram.host.edits.rewind import Rewind
from openprogram.host.runs.draft_files import check_draft_text
from openprogram.host.runs.drive import drive
from openprogram.host.runs.prepare import prepare_code, prepare_resume, prepare_target
from openprogram.host.state.events import Event
from openprogram.host.state.limits import Latch
from openprogram.journal import Claim, Journal, Run, open_journal
from openprogram.mcp_server.own_tools import RUN_DRAFT
from openprogram.packages.signature import task_first

MAX_RUNS_AT_ONCE = 32

_DRAFT = "(from an MCP client)/draft.py"  # no draft's file has this name, since theirs are absolute
_JOINABLE_SECONDS = 120  # after a run ends; a later call wants a fresh result


class ServedRun:
    """A run on its way to its next stop. It is `unattended` while its request has ended and no other waits for it."""

    def __init__(self, call: object, run_id: str | None) -> None:
        self.call = call
        self.run_id = run_id
        self.unattended = False
        self.ended_at = math.inf
        self.latch = Latch()
        self.progress: deque[str] = deque(maxlen=20)
        self.outcome: Future[Run] = Future()

    def on_event(self, event: Event) -> None:
        if event.type == "attempt":
            self.progress.append(f"Run {event.run} has started")
        elif event.type in ("warning", "notice"):
            self.progress.append(one_line(event.text, 300))
        elif event.call and event.call.kind not in ("model", "parallel"):
            state = "started" if event.type == "start" else event.call.state
            self.progress.append(f"{one_line(event.call.name, 60)}: {state}")


class Jobs:
    """The jobs whose outcome no client has had yet. `given` is the settings of every run."""

    def __init__(self, given: Mapping[str, Any], in_cluster: bool) -> None:
        self.open: list[ServedRun] = []
        self._given = given
        self._in_cluster = in_cluster
        self._slots = threading.Semaphore(MAX_RUNS_AT_ONCE)

    @property
    def settings(self) -> Settings:
        return Settings.load(self._given)

    def call(self, name: str, arguments: dict[str, Any]) -> ServedRun:
        """A client that repeats a call which it gave up on joins that run, and does not pay for a second."""
        self.open = [job for job in self.open if time.monotonic() - job.ended_at < _JOINABLE_SECONDS]
        for job in self.open:
            if job.unattended and job.call == (name, arguments):
                return job
        return self._start(ServedRun((name, arguments), None), partial(self._new_run, name, arguments))

    def resume(self, run_id: str, answers: Mapping[Any, str], call: object) -> ServedRun:
        prepare = partial(prepare_resume, run_id=run_id, given={}, wanted=Rewind(answers=answers))
        return self._start(ServedRun(call, run_id), prepare)

    def find(self, run_id: str) -> ServedRun | None:
        return next((job for job in self.open if job.run_id == run_id), None)

    def forget(self, job: ServedRun) -> None:
        with contextlib.suppress(ValueError):  # two requests waited for it
            self.open.remove(job)

    def stored(self, run_id: str) -> Run:
        """A run that this server could have started. The user's other runs are closed to a client."""
        with open_journal() as journal:
            run = journal.find(run_id)
        if run is None or not _could_have_started(run, self.settings):
            raise Refused(f"This server has no run {run_id!r}")
        return run

    def stop_all(self) -> bool:
        """Says whether any is still running. An unattended run is only paused, and on a cluster it goes on."""
        running = [job for job in self.open if not job.outcome.done() and not (job.unattended and self._in_cluster)]
        for job in running:
            if job.unattended:
                job.latch.set(TimedOut("The MCP server ended before the run did"))
            else:
                job.latch.cancel()
        return bool(running)

    def _new_run(self, name: str, arguments: dict[str, Any], journal: Journal) -> Claim:
        if name == RUN_DRAFT:
            return self._draft_run(journal, **arguments)
        package = catalog.get_package(name)  # which also refuses a path, or a NAME@REV
        if package.problem:
            raise Refused(package.problem)
        return prepare_target(journal, package.name, *task_first(package, arguments), self._given)

    def _draft_run(
        self,
        journal: Journal,
        code: str,
        arguments: dict[str, Any] | None = None,
        sample: int | None = None,
        run: str | None = None,
    ) -> Claim:
        given = {**self._given, "sample": int(sample)} if sample else self._given
        check_draft_text(code, _DRAFT)
        if run is None:
            return prepare_code(journal, _DRAFT, code, arguments or {}, given)
        return prepare_resume(journal, self.stored(run).id, given, code=code, arguments=arguments)

    def _start(self, job: ServedRun, prepare: Callable[[Journal], Claim]) -> ServedRun:
        def work() -> None:
            try:
                with self._slots:
                    job.outcome.set_result(self._run(job, prepare))
            except BaseException as error:
                job.outcome.set_exception(error)
            job.ended_at = time.monotonic()

        self.open.append(job)
        threading.Thread(target=work, daemon=True).start()
        return job

    def _run(self, job: ServedRun, prepare: Callable[[Journal], Claim]) -> Run:
        if self._in_cluster:
            with cluster.Cluster() as remote:
                run = remote.submit(prepare)
                job.run_id = run.id
                return remote.wait(run, job.on_event, job.latch)
        with open_journal() as journal:
            claim = prepare(journal)
            job.run_id = claim.run.id
            return drive(journal, claim, job.on_event, latch=job.latch)


def _could_have_started(run: Run, server: Settings) -> bool:
    return (
        (run.target.kind == "package" or (run.target.kind, run.target.name) == ("file", _DRAFT))
        and run.settings.workspace == server.workspace
        and run.settings.no_sandbox == server.no_sandbox
        and set(run.settings.allow) <= set(server.allow)
        and set(run.settings.env) <= set(server.env)
    )
