"""Taking a prepared run to its end: plan if need be, execute, and revise a planned draft that fails."""

import contextlib
import os
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from openprogram import planner, sandbox
from openprogram.core.advice import Advice, advice_of
from openprogram.core.grants import Grants
from openprogram.core.protocol import Failure, Outcome
from openprogram.core.wire import digest
from openprogram.errors import JournalError, Refused
from openprogram.host.attempt.session import Session
from openprogram.host.attempt.sessions import open_session
from openprogram.host.attempt.worker_server import run_job
from openprogram.host.edits.rewind import discardable
from openprogram.host.edits.versions import Versions, as_reported
from openprogram.host.runs.impossible_grants import without_impossible_advice
from openprogram.host.runs.pinning import pin
from openprogram.host.runs.planning_permissions import ask_for, impossible_in, missing_behind, missing_for, pause_for
from openprogram.host.state.events import Asker, Listener
from openprogram.host.state.host_run import HostRun
from openprogram.host.state.limits import Latch
from openprogram.host.state.model_pool import ModelPool
from openprogram.journal import Attempt, Claim, ErrorInfo, Journal, Run
from openprogram.journal.views import latest_executed, since_last_request
from openprogram.models import Provider
from openprogram.worker.frames import Job

if TYPE_CHECKING:
    from openprogram.host.runs.planning import Author
    from openprogram.host.state.inputs_seen import InputsSeen
    from openprogram.packages import Bundle


@dataclass(frozen=True)
class _Program:
    """An attempt's pinned packages, or what keeps it from running: mistakes, or missing permissions."""

    bundle: "Bundle | None" = None
    problems: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


def drive(
    journal: Journal,
    claim: Claim,
    listener: Listener | None = None,
    asker: Asker | None = None,
    latch: Latch | None = None,
    stand_in: Provider | None = None,
    author: "Author | None" = None,
    inputs_seen: "InputsSeen | None" = None,
) -> Run:
    """Releases the claim. Raises Refused, and stores no run, if a new one turns out to have unfit arguments."""
    if claim.run.target.kind == "question":
        asker = None  # it must not be granted anything
    with claim, contextlib.closing(ModelPool(claim.run.settings, stand_in)) as models:
        if claim.run.status != "completed":
            run = HostRun(journal, claim, models, listener, asker, latch or Latch(), inputs_seen=inputs_seen)
            first_warnings = list(claim.run.warnings)
            for warning in first_warnings:
                run.emit("warning", warning)
            version = journal.version(claim.run.id, claim.run.version)
            if version and version.kind == "correction" and not version.attempt:
                run.emit("notice", f"Version {version.number}: {version.asked}")
            repositories = _repositories(run)
            try:
                while _attempt(run, author):
                    claim.run.warnings[:] = first_warnings  # the others were about the attempt that failed
                for made in sorted(_repositories(run) - repositories):
                    run.warn(f"The run made {made}. Git runs what its config and hooks say: check it before using Git")
                    claim.save()
                return as_reported(journal, claim.run)
            except JournalError as error:
                claim.run.status = "failed"
                claim.run.error = ErrorInfo("JournalUnavailable", str(error))
    return claim.run


def _repositories(run: HostRun) -> set[str]:
    can_write = "write" in run.settings.grants or run.settings.grants.values("write")
    return sandbox.git_folders(run.settings.workspace) if can_write else set()


def _attempt(run: HostRun, author: "Author | None") -> bool:
    """Make the next attempt. Says whether another is to follow."""
    stored = run.claim.run
    attempts = _with_next_attempt(run.journal.attempts(run.id), stored)
    attempt = attempts[-1]
    if stored.target.kind != "question":  # its id is no run that the user knows
        run.emit("attempt", str(attempt.number))
    plan = None
    if attempt.code is None and stored.target.kind != "package":
        from openprogram.host.runs.planning import write_plan

        plan = write_plan(run, attempt, attempts[:-1], author)
        if plan is None:
            return False
    origin = next((other for other in reversed(attempts) if other.planned and other.code == attempt.code), None)
    if origin:
        for warning in origin.warnings:
            run.warn(warning)
    since = since_last_request(attempts)
    has_revisions_left = sum(other.planned for other in since) <= run.settings.max_revisions
    may_revise = bool(origin) and has_revisions_left and not (plan and plan.final)
    if stored.follow_up:
        only_plans = since[0].plan_only
    else:
        only_plans = (
            stored.target.plan_only and attempt.planned and stored.version == 1 and not latest_executed(attempts)
        )

    program = _Program() if author else _checked(run, attempt.code, origin)
    while program.missing and not (program.problems or only_plans) and ask_for(run, program.missing):
        program = _checked(run, attempt.code, origin)
    if not (author or only_plans or program.problems or program.missing):
        attempt.fingerprint = digest(attempt.code)
    if stored.follow_up and not (only_plans or program.problems):
        _make_follow_up_a_version(run, since[0], attempt)

    session = open_session(run, attempt)
    try:
        if author:
            outcome = Outcome(failure=author.test(plan, run.settings.allow))
        else:
            outcome = _outcome(session, attempt, program, only_plans)
    except Refused as refusal:
        failure = Failure("Refused", str(refusal), advice=advice_of(refusal))
        has_done_nothing = len(attempts) == 1 and not origin and not stored.usage.model_requests
        if author and (missing := missing_behind(failure, "", stored)):
            return _wait_for_permission(session, failure, missing, ask=True)
        if has_done_nothing and stored.worker is None:
            session.close()
            run.journal.delete(run.claim)
            raise
        outcome = Outcome(failure=failure)
        may_revise = False
    except KeyboardInterrupt:
        run.latch.cancel()
        session.finish()
        raise
    except BaseException:
        session.close()
        raise
    if outcome.failure and len(attempts) == 1 and _has_refused_its_task(run, outcome.failure):
        session.close()
        run.journal.delete(run.claim)
        raise Refused(outcome.failure.message)
    return _end(session, attempt, outcome, is_plan=bool(origin) and not author, may_revise=may_revise)


def _has_refused_its_task(run: HostRun, failure: Failure) -> bool:
    """Whether the package that was run did, before it began. A package that it calls may refuse at any time."""
    stored = run.claim.run
    if failure.type != "OtherTask" or stored.target.kind != "package" or stored.worker is not None:
        return False
    kinds = [call.kind for call in run.journal.calls(run.id, 1)]
    return kinds.count("function") == 1 and "tool" not in kinds


def _with_next_attempt(attempts: list[Attempt], run: Run) -> list[Attempt]:
    """An edit or a follow-up has stored the next attempt already."""
    last = attempts[-1]
    if not last.started and (last.version or run.follow_up):
        return attempts
    if not run.follow_up:
        last = next(attempt for attempt in reversed(attempts) if attempt.version)
    return [*attempts, Attempt(len(attempts) + 1, None if last.revise else last.code)]


def _make_follow_up_a_version(run: HostRun, request: Attempt, attempt: Attempt) -> None:
    stored = run.claim.run
    versions = Versions(run.journal, stored)
    attempt.version = versions.open("follow-up", request.follow_up, request.usage_before or stored.usage).number
    run.claim.save(attempt=attempt, also=versions.statements())


def _end(session: Session, attempt: Attempt, outcome: Outcome, *, is_plan: bool, may_revise: bool) -> bool:
    run = session.run
    if outcome.failure:
        outcome = replace(outcome, failure=without_impossible_advice(outcome.failure, run.settings))
    failure = None if run.latch.stop else outcome.failure
    if failure and is_plan and run.claim.run.target.kind != "question":
        missing = missing_behind(failure, attempt.code or "", run.claim.run)
        if missing:
            return _wait_for_permission(session, failure, missing, ask=bool(attempt.fingerprint))
    # The Planner must not be asked to find a way around a person's no.
    attempt.revise = failure is not None and may_revise and not failure.advice.is_declined
    session.finish(outcome.value, outcome.failure)
    if failure and attempt.revise and not run.latch.stop:
        run.emit("revision", f"{failure.type}: {failure.message}")
    return run.claim.run.status == "running"


def _checked(run: HostRun, code: str | None, origin: Attempt | None) -> _Program:
    """Pin the code's packages, and check it if it is the plan of the attempt `origin`."""
    target = run.claim.run.target
    settings = run.settings
    missing: list[str] = []
    try:
        if origin and code is not None:
            if problems := planner.check_entry(code, "draft.py"):
                return _Program(problems=problems)
            missing = missing_for(code, origin.permissions, settings)
            if missing and target.kind == "question":
                return _Program(problems=[f"A program that answers a question may only read. It needs: {missing[0]}"])
            if problems := impossible_in(origin.permissions, missing, settings):
                return _Program(problems=problems)
            grants = Grants((*settings.allow, *missing))
            has_arguments = bool(target.args or target.arguments)
            if problems := planner.check_draft(code, grants, has_arguments=has_arguments):
                return _Program(problems=problems)
        return _Program(pin(target, code, settings, run.journal.bundle(run.id)), missing=missing)
    except Refused as refusal:
        for_packages = advice_of(refusal).allow
        if origin and for_packages:
            more = [permission for permission in for_packages if permission not in missing]
            return _Program(missing=[*missing, *more])
        return _Program(problems=[str(refusal)])


def _outcome(session: Session, attempt: Attempt, program: _Program, only_plans: bool) -> Outcome:
    if program.problems:
        return Outcome(failure=Failure("DraftError", "\n".join(program.problems)))
    if only_plans:
        flags = "".join(f" --allow {shlex.quote(permission)}" for permission in program.missing)
        run = session.run
        notice = f"Nothing has run yet. To run this draft: openprogram resume {run.id}{flags}"
        if run.claim.run.follow_up:
            notice += f"\nTo decline it: openprogram decline {run.id}"
        run.emit("notice", notice)
        return Outcome(attempt.code)
    if program.missing:
        return Outcome(failure=Failure("PermissionDenied", "", advice=Advice(allow=tuple(program.missing))))
    if session.batches.pause_if_nothing_to_sample(attempt.code, program.bundle):
        return Outcome()
    return _execute(session, attempt, program.bundle)


def _wait_for_permission(session: Session, failure: Failure, missing: list[str], *, ask: bool) -> bool:
    """Says whether they were granted just now. Otherwise the run pauses."""
    run = session.run
    run.claim.save(discard=discardable(run.journal, run.id, failure.blame))
    granted = ask and ask_for(run, missing)
    session.finish(failure=failure, waiting=None if granted else pause_for(run, missing))
    return granted and not run.latch.stop


def _execute(session: Session, attempt: Attempt, bundle: "Bundle | None") -> Outcome:
    run = session.run
    target = session.run.claim.run.target
    for name in run.settings.env:
        if name not in os.environ:
            run.warn(f"--env {name} was given, but that variable is not set")
    names = {"file": os.path.basename(target.name), "package": target.name.partition("@")[0]}
    job = Job(session.run_info(), names.get(target.kind, "draft.py"), attempt.code, target.args, target.arguments)
    if bundle is None:
        return run_job(session, job, [])
    if target.kind != "package":  # a plan may have added packages since the run was stored
        run.claim.save(bundle=bundle.to_bytes())
        for warning in bundle.warnings:
            run.warn(warning)
    with sandbox.scratch_folder(run.settings) as root:
        return run_job(session, job, bundle.unpack(Path(root)))
