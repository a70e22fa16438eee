"""Taking a prepared run to its end: plan if need be, execute, and revise a planned draft that fails."""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

from openprogram import planner, sandbox
from openprogram.agentic_programming.scope import CallGroup, opened
from openprogram.core.advice import advice_of
from openprogram.core.failures import describe
from openprogram.core.protocol import Failure, Outcome
from openprogram.core.wire import digest
from openprogram.errors import JournalError, OpenProgramError, Refused, Stop
from openprogram.host.events import Asker, Listener
from openprogram.host.host_run import HostRun
from openprogram.host.limits import Latch
from openprogram.host.model_pool import ModelPool
from openprogram.host.pinning import pin
from openprogram.host.rewind import Rewind, rewind
from openprogram.host.session import Session
from openprogram.host.worker_server import run_job
from openprogram.journal import Attempt, Claim, ErrorInfo, Journal, Run
from openprogram.journal.views import checkpoints, latest_executed
from openprogram.models import Provider
from openprogram.worker.frames import Job

if TYPE_CHECKING:
    from openprogram.packages import Bundle


def drive(
    journal: Journal,
    claim: Claim,
    listener: Listener | None = None,
    asker: Asker | None = None,
    latch: Latch | None = None,
    stand_in: Provider | None = None,
) -> Run:
    """Releases the claim. Raises Refused, and stores no run, if a new one turns out to have unfit arguments."""
    with claim, contextlib.closing(ModelPool(claim.run.settings, stand_in)) as models:
        if claim.run.status != "completed":
            run = HostRun(journal, claim, models, listener, asker, latch or Latch())
            for warning in claim.run.warnings:
                run.emit("warning", warning)
            repositories = _repositories(run)
            try:
                while _attempt(run):
                    run.emit(
                        "revision", f"{claim.run.error.type}: {claim.run.error.message}" if claim.run.error else ""
                    )
                for made in sorted(_repositories(run) - repositories):
                    run.warn(f"The run made {made}. Git runs what its config and hooks say: check it before using Git")
                    claim.save()
            except JournalError as error:
                claim.run.status, claim.run.error = "failed", ErrorInfo("JournalUnavailable", str(error))
    return claim.run


def _repositories(run: HostRun) -> set[str]:
    can_write = "write" in run.settings.grants or run.settings.grants.values("write")
    return sandbox.git_folders(run.settings.workspace) if can_write else set()


def _attempt(run: HostRun) -> bool:
    """Make the next attempt. Says whether the Planner is to revise its draft."""
    stored, earlier = run.claim.run, run.journal.attempts(run.id)
    last = earlier[-1]
    attempt = Attempt(last.number + 1, None if last.revise else last.code) if last.started else earlier.pop()
    run.emit("attempt", str(attempt.number))
    is_task = stored.target.kind == "task"
    plan = None
    if is_task and attempt.code is None and not (plan := _plan(run, attempt, earlier)):
        return False
    planned = [other.code for other in (*earlier, attempt) if other.planned]
    may_revise = attempt.code in planned and len(planned) <= run.settings.max_revisions and not (plan and plan.final)
    problems = planner.check_draft(attempt.code or "", run.settings.grants) if attempt.code in planned else []
    bundle = None
    try:
        bundle = None if problems else pin(stored.target, attempt.code, run.settings, run.journal.bundle(run.id))
    except Refused as refusal:
        problems = [str(refusal)]
    only_plans = stored.target.plan_only and attempt.planned and not latest_executed(earlier)
    runs_now = not problems and not only_plans
    attempt.fingerprint = digest(attempt.code) if runs_now else None
    session = Session(run, attempt)
    try:
        if runs_now:
            outcome = _execute(session, attempt, bundle)
        elif problems:
            outcome = Outcome(failure=Failure("DraftError", "\n".join(problems)))
        else:
            outcome = Outcome(attempt.code)
            run.emit("notice", f"Nothing has run yet. To run this draft: openprogram resume {run.id}")
    except Refused as refusal:
        if not earlier and not is_task and not stored.usage.model_requests and stored.worker is None:
            session.close()
            run.journal.delete(run.claim)
            raise
        outcome, may_revise = Outcome(failure=Failure("Refused", str(refusal), advice=advice_of(refusal))), False
    except KeyboardInterrupt:
        run.latch.cancel()
        session.finish()
        raise
    except BaseException:
        session.close()
        raise
    attempt.revise = bool(outcome.failure and may_revise and not run.latch.stop)
    session.finish(outcome.value, outcome.failure)
    return attempt.revise and not run.latch.stop


def _execute(session: Session, attempt: Attempt, bundle: "Bundle | None") -> Outcome:
    run, target = session.run, session.run.claim.run.target
    for name in run.settings.env:
        if name not in os.environ:
            run.warn(f"--env {name} was given, but that variable is not set")
    names = {"file": os.path.basename(target.name), "package": target.name.partition("@")[0]}
    job = Job(session.run_info(), names.get(target.kind, "draft.py"), attempt.code, target.args, target.arguments)
    if bundle is None:
        return run_job(session, job, [])
    if attempt.planned:
        run.claim.save(bundle=bundle.to_bytes())
        for warning in bundle.warnings:
            run.warn(warning)
    with sandbox.scratch_folder(run.settings) as root:
        return run_job(session, job, bundle.unpack(Path(root)))


def _plan(run: HostRun, attempt: Attempt, earlier: list[Attempt]) -> planner.Plan | None:
    """Give the attempt its code, or end the run and return None."""
    failed = next((other for other in reversed(earlier) if other.code is not None and other.error), None)
    failed_attempt = None
    if failed and failed.code is not None and failed.error:
        failed_attempt = planner.FailedAttempt(failed.code, failed.error, checkpoints(run.journal, run.id))
    task = run.claim.run.target.name
    session = Session(run, attempt)
    try:
        with opened(session), CallGroup("plan", "revise" if failed_attempt else "plan", task):
            plan = planner.write_plan(task, failed_attempt)
    except (OpenProgramError, Stop) as error:
        session.finish(failure=describe(error))
        return None
    except BaseException:
        session.close()
        raise
    run.claim.save(calls=session.close())
    if plan.redo is not None:
        with contextlib.suppress(Refused):  # there is no such checkpoint
            rewind(run.journal, run.claim, Rewind(from_call=plan.redo))
    attempt.code, attempt.planned = plan.code, True
    # The same failure later on deserves a new answer.
    used = [call.source or call.id for call in run.journal.calls(run.id, attempt.number) if call.key or call.source]
    run.claim.save(attempt=attempt, discard=used)
    if failed_attempt:
        run.claim.run.warnings.clear()
    run.emit("plan", plan.code)
    return plan
