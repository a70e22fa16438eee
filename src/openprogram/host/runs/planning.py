"""Running the Planner for an attempt: what it is told, and what is stored of its plan."""

import contextlib
import difflib
import json
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass

from openprogram.core.failures import describe
from openprogram.core.model_config import configured
from openprogram.core.protocol import Call, Failure, Outcome, Place
from openprogram.core.settings import home
from openprogram.core.wire import dumps, load
from openprogram.errors import OpenProgramError, Refused, Stop
from openprogram.host.attempt.session import Session
from openprogram.host.attempt.sessions import open_session
from openprogram.host.attempt.worker_server import run_job
from openprogram.host.edits.rewind import Rewind, rewind
from openprogram.host.state.host_run import HostRun
from openprogram.journal import Attempt, ErrorInfo
from openprogram.journal.views import checkpoints
from openprogram.planner.plan import PackageBrief, PackageInfo, Parameter, Plan, PlanRequest, PreviousAttempt
from openprogram.worker.frames import Job

_PLANNER = "from openprogram.planner.workflow import workflow"
_PACKAGES_SHOWN = 8
_MODELS_SHOWN = 6
_MAX_RESULT_CHARACTERS = 1_000_000
_PROGRAMS = "python3 python pytest uv git make gcc node npm cargo go java mvn ruby Rscript sqlite3 pandoc jq rg"
_NOT_THE_PROGRAMS_FAULT = ("InputNeeded", "Cancelled", "CannotPlan")
_ABOUT_CODE_ALONE = ("DraftError", "NameError", "ImportError", "ModuleNotFoundError")


@dataclass(frozen=True)
class Author:
    """Makes a run write a package. Each plan goes to `test`, which says what is wrong with it, instead of running."""

    task: str
    package: PackageBrief
    test: Callable[[Plan], Failure | None]


def follow_ups(attempts: list[Attempt]) -> tuple[list[str], str]:
    """The follow-ups that the latest code follows, and the one that still waits for the Planner, if any."""
    applied: list[str] = []
    waiting = ""
    for attempt in attempts:
        waiting = attempt.follow_up or waiting
        if attempt.code is not None:
            if waiting and attempt.planned:
                applied.append(waiting)
            waiting = ""
    return applied, waiting


def write_plan(run: HostRun, attempt: Attempt, earlier: list[Attempt], author: Author | None) -> Plan | None:
    """Give the attempt its code, or end the run and return None."""
    session = open_session(run, attempt)
    request = None
    try:
        request = _request(session, [*earlier, attempt], author)
        outcome = _run_planner(session, request)
    except (OpenProgramError, Stop) as error:
        outcome = Outcome(failure=describe(error))
    except BaseException:
        session.close()
        raise
    previous = request.previous if request else None
    if outcome.failure or run.latch.stop:
        if outcome.failure and outcome.failure.type == "CannotPlan":
            if previous and previous.amending:
                attempt.code = previous.code  # the follow-up is dropped, so `resume` gives the earlier result
            _discard_records(run, attempt)
        session.finish(failure=outcome.failure)
        return None
    run.claim.save(calls=session.close())
    plan = load(Plan, json.loads(outcome.value))
    if plan.redo is not None:
        with contextlib.suppress(Refused):  # there is no such checkpoint
            rewind(run.journal, run.claim, Rewind(from_call=plan.redo))
    attempt.code = plan.code
    attempt.planned = True
    attempt.permissions = plan.permissions
    attempt.warnings = plan.warnings
    _discard_records(run, attempt)
    run.emit("plan", _diff(previous.code, plan.code) if previous and previous.amending else plan.code)
    if plan.summary and plan.summary not in plan.code:
        run.emit("notice", plan.summary)
    return plan


def _run_planner(session: Session, request: PlanRequest) -> Outcome:
    previous = request.previous
    step = "plan"
    if previous:
        step = "amend" if previous.amending else "revise"
    call = session.begin(Call("plan", step, Place(), request.whole_task))
    outcome = run_job(session, Job(session.run_info(), "planner.py", _PLANNER, (dumps(request), call.id)), [])
    session.end(call.id, Outcome(failure=outcome.failure, stopped=bool(session.run.latch.stop)))
    return outcome


def _discard_records(run: HostRun, attempt: Attempt) -> None:
    """Once the Planner has answered, the same request later on deserves a new answer."""
    used = [call.source or call.id for call in run.journal.calls(run.id, attempt.number) if call.key or call.source]
    run.claim.save(attempt=attempt, discard=used)


def _diff(before: str, after: str) -> str:
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), "before", "after", lineterm="")
    return "\n".join(lines) or "# The program is unchanged."


def _request(session: Session, attempts: list[Attempt], author: Author | None) -> PlanRequest:
    run = session.run
    target = session.run.claim.run.target
    task = target.name if target.kind == "task" else ""
    if author:
        task = author.task
    applied, waiting = follow_ups(attempts)
    asked = (*applied, waiting) if waiting else tuple(applied)
    look = _may_look(run)
    return PlanRequest(
        task,
        session.run_info(),
        asked,
        _packages("\n".join([task, *asked]), author.package.name if author else ""),
        _previous(run, attempts, amending=bool(waiting), look=look),
        author.package if author else None,
        look,
        _budgets(run),
        tuple(name for name in _PROGRAMS.split() if shutil.which(name)),
    )


def _may_look(run: HostRun) -> bool:
    """Someone who has a local model do the work may be keeping their files from the hosted one that plans."""
    if run.settings.no_look is not None:
        return not run.settings.no_look
    return _is_local(run.models.get(None, "planner").info.name) or not _is_local(run.models.get(None, "work").info.name)


def _previous(run: HostRun, attempts: list[Attempt], *, amending: bool, look: bool) -> PreviousAttempt | None:
    last = next((attempt for attempt in reversed(attempts) if attempt.code is not None), None)
    if last is None or last.code is None:
        return None
    error = last.error if last.error and last.error.type not in _NOT_THE_PROGRAMS_FAULT else None
    if not look:
        return PreviousAttempt(last.code, _without_data(error) if error else "", amending=amending)
    told = ""
    if error:
        summary = f"{error.type}: {error.message}"
        told = error.traceback if error.traceback and error.message in error.traceback else error.traceback + summary
    result = next(attempt.earlier_result for attempt in reversed(attempts) if attempt.follow_up) if amending else None
    shown = "" if result is None else json.dumps(result, ensure_ascii=False)[:_MAX_RESULT_CHARACTERS]
    calls = checkpoints(run.journal, run.id) if error else []
    return PreviousAttempt(last.code, told.strip(), shown, tuple(map(_bounded, calls)), amending)


def _bounded(checkpoint: dict[str, object], room: int = 4000) -> dict[str, object]:
    """All the checkpoints must fit one frame of the worker's pipe."""
    return {key: value if len(str(value)) <= room else f"{str(value)[:room]}..." for key, value in checkpoint.items()}


def _without_data(error: ErrorInfo) -> str:
    """An error's message may quote a file."""
    if error.type in _ABOUT_CODE_ALONE:
        return f"{error.type}: {error.message}"
    lines = ", ".join(re.findall(r'^  File "draft\.py", line (\d+)', error.traceback, re.MULTILINE))
    where = f" through the lines {lines}" if lines else ""
    return f"{error.type}{where}. Its message is withheld, as it may quote a file."


def _packages(task: str, being_written: str) -> tuple[PackageInfo, ...]:
    """The best matches first. A small catalog is shown whole, since a task may use other words than a package."""
    if not (home() / "workflows").is_dir():
        return ()
    from openprogram import packages as catalog

    found = catalog.search(task)
    everything = catalog.list_packages()
    others = [package for package in everything if package not in found] if len(everything) <= _PACKAGES_SHOWN else []
    usable = [it for it in (*found, *others) if not it.problem and being_written not in (it.name, *it.calls)]
    offered = []
    for it in usable[:_PACKAGES_SHOWN]:
        parameters = tuple(Parameter(**vars(parameter)) for parameter in it.parameters)
        offered.append(PackageInfo(it.name, it.description, it.signature, parameters, it.needs, it not in others))
    return tuple(offered)


def _budgets(run: HostRun) -> str:
    settings = run.settings
    limits = [f"{settings.max_calls:,} model requests, {settings.concurrency} at a time"]
    if settings.max_tokens:
        limits.append(f"{settings.max_tokens:,} tokens")
    if settings.max_cost:
        limits.append(f"${settings.max_cost:g}")
    if settings.timeout:
        limits.append(f"{settings.timeout:g} seconds")
    model = run.models.get(None, "work").info
    lines = [
        f"Budgets: {'; '.join(limits)}.",
        f"The program's calls go to the model {model.name}, whose context holds {model.context_tokens:,} tokens.",
    ]
    if not _is_local(model.name):  # otherwise another model would take the work off this machine
        for name, entry in list(configured().items())[:_MODELS_SHOWN]:
            price = f", at ${entry.price.input:g} for a million input tokens" if entry.price else ""
            lines.append(f"It may also use model={name!r} ({entry.name}{price}).")
    return "\n".join(lines)


def _is_local(model: str) -> bool:
    return model.partition(":")[0] in ("local", "ollama")
