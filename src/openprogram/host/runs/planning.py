"""Running the Planner for an attempt: what it is told, and what is stored of its plan."""

import contextlib
import difflib
import json
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace

from openprogram import sandbox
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
from openprogram.host.edits.versions import Versions
from openprogram.host.runs.history import corrections_json
from openprogram.host.runs.repository_status import describe_repository
from openprogram.host.state.host_run import HostRun
from openprogram.journal import Attempt, ErrorInfo, Journal, Run
from openprogram.journal.views import checkpoints, latest_code
from openprogram.models.base import Control, load_early
from openprogram.planner.plan import PackageBrief, PackageInfo, Parameter, Plan, PlanRequest, PreviousAttempt
from openprogram.secrecy.masks import restored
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
    """Makes a run write a package. Each plan goes to `test`, which says what is wrong with it, instead of running.

    `test` also gets the run's permissions. It gets None for the last plan again, once more of them are granted.
    """

    task: str
    package: PackageBrief
    test: Callable[[Plan | None, tuple[str, ...]], Failure | None]


def write_plan(run: HostRun, attempt: Attempt, earlier: list[Attempt], author: Author | None) -> Plan | None:
    """Give the attempt its code, or end the run and return None."""
    session = open_session(run, attempt)
    request = None
    try:
        load_early(run.models.get(None, "planner"), Control(on_notice=lambda text: run.emit("notice", text)))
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
            _discard_records(run, attempt)
        session.finish(failure=outcome.failure)
        return None
    plan = load(Plan, json.loads(outcome.value))
    if previous:
        plan = replace(plan, code=restored(plan.code, previous.code))
    if plan.answer is not None:
        attempt.answer = plan.answer
        _discard_records(run, attempt)
        session.finish(plan.answer)
        return None
    run.claim.save(calls=session.close())
    if plan.redo is not None and not run.claim.run.follow_up:  # a follow-up must leave the version before it whole
        with contextlib.suppress(Refused):  # there is no such checkpoint
            rewind(run.journal, run.claim, Rewind(from_call=plan.redo))
    attempt.code = plan.code
    attempt.planned = True
    attempt.permissions = plan.permissions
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
    stored = run.claim.run
    look = _may_look(run)
    if target.kind == "question":
        about = run.journal.get(target.about)
        task = about.target.name if about.target.kind == "task" else ""
        subject = _program_so_far(run.journal, about, look=look)
        asked = Versions(run.journal, about).current.follow_ups
    else:
        subject = None
        asked = Versions(run.journal, stored).current.follow_ups
    if stored.follow_up:
        asked += (attempts[stored.follow_up - 1].follow_up,)
    return PlanRequest(
        task,
        session.run_info(),
        asked,
        _packages("\n".join([task, *asked]), author.package.name if author else ""),
        _previous(run, attempts, look=look),
        author.package if author else None,
        look,
        _budgets(run),
        tuple(name for name in _PROGRAMS.split() if shutil.which(name)),
        target.name if subject else "",
        subject,
        describe_repository(run.settings, run.latch.aborted) if look else "",
        () if run.settings.no_sandbox else tuple(sandbox.describe().breaks),
    )


def _may_look(run: HostRun) -> bool:
    """Someone who has a local model do the work may be keeping their files from the hosted one that plans."""
    if run.settings.no_look is not None:
        return not run.settings.no_look
    planner = run.models.get(None, "planner").info.name
    worker = run.models.get(None, "work").info.name
    if all(run.models.on_this_machine("planner")):
        return True
    if run.models.on_this_machine("work")[0]:
        return False
    return _is_local(planner) or not _is_local(worker)  # Ollama on another machine is still the user's own


def _previous(run: HostRun, attempts: list[Attempt], *, look: bool) -> PreviousAttempt | None:
    """The program that the Planner is to amend, or that has failed."""
    stored = run.claim.run
    candidates = attempts[stored.follow_up - 1 :] if stored.follow_up else [each for each in attempts if each.version]
    last = next((attempt for attempt in reversed(candidates) if attempt.code is not None), None)
    if last and last.code is not None:
        failed = _with_error(PreviousAttempt(last.code), last.error, look=look)
        return _with_checkpoints(failed, run.journal, run.id) if look else failed
    if stored.follow_up and latest_code(attempts) is not None:
        return replace(_program_so_far(run.journal, stored, look=look), amending=True)
    return None


def _program_so_far(journal: Journal, run: Run, *, look: bool) -> PreviousAttempt:
    """The current version. Without `look`, nothing of its data."""
    versions = Versions(journal, run)
    version = versions.current
    program = _with_error(PreviousAttempt(version.code or ""), version.error, look=look)
    if not look:
        return program
    result = versions.chunks.get(version.result)
    items = [{"item": name, "results": item.results} for name, item in versions.items_of(version).items()]
    return replace(
        _with_checkpoints(program, journal, run.id),
        result=_as_json(result),
        items=_as_json(items or None),
        corrections=_as_json(corrections_json(journal, run) or None),
    )


def _as_json(value: object) -> str:
    return "" if value is None else json.dumps(value, ensure_ascii=False)[:_MAX_RESULT_CHARACTERS]


def _with_error(program: PreviousAttempt, error: ErrorInfo | None, *, look: bool) -> PreviousAttempt:
    if error is None or error.type in _NOT_THE_PROGRAMS_FAULT:
        return program
    if not look:
        return replace(program, error=_without_data(error))
    is_in_traceback = error.traceback and error.message in error.traceback
    told = error.traceback if is_in_traceback else f"{error.traceback}{error.type}: {error.message}"
    return replace(program, error=told.strip())


def _with_checkpoints(program: PreviousAttempt, journal: Journal, run_id: str) -> PreviousAttempt:
    calls = checkpoints(journal, run_id) if program.error else []
    return replace(program, checkpoints=tuple(map(_bounded, calls)))


def _bounded(checkpoint: dict[str, object], room: int = 4000) -> dict[str, object]:
    """All the checkpoints must fit one frame of the worker's pipe. A large table's cells are stored compressed."""
    result = checkpoint["result"]
    if isinstance(result, dict) and "zlib" in result:
        checkpoint = checkpoint | {"result": {key: value for key, value in result.items() if key != "zlib"}}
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
    by_name = {package.name: package for package in everything}
    return tuple(
        PackageInfo(
            it.name,
            it.description,
            it.signature,
            parameters=tuple(Parameter(**vars(parameter)) for parameter in it.parameters),
            permissions=tuple(catalog.needs_with_imports(it.name, by_name)),
            matches=it not in others,
            dependencies=it.dependencies,
            limits=tuple(f"{each.name} = {each.default}" for each in it.declared if each not in it.parameters),
            returns=it.returns,
            first_task=it.first_task,
        )
        for it in usable[:_PACKAGES_SHOWN]
    )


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
