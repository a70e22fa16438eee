"""What all the pages of a run show: how it stands, and how to go on, in the words of the page's own buttons."""

import contextlib
import difflib
from dataclasses import dataclass
from typing import Any

from openprogram import authoring, errors
from openprogram.host.runs.draft_files import has_draft_changed
from openprogram.host.runs.planning_permissions import missing_for
from openprogram.host.state.advice import missing_permissions, next_step, reuse_line
from openprogram.journal import Attempt, Run
from openprogram.journal.items import Batch, batches
from openprogram.journal.views import latest_code, since_last_request
from openprogram.web.missing import lacks
from openprogram.web.offers import offers
from openprogram.web.visit import Visit
from openprogram.web.wording import FIELD_LABELS, in_page_words

_MAX_COMPARED_LINES = 5000
_MOST_PERMISSIONS = 20
_STOP_STATUSES = {
    stop.__name__: stop.status for stop in (errors.BudgetSpent, errors.TimedOut, errors.InputNeeded, errors.Cancelled)
}


@dataclass(frozen=True)
class Plan:
    """A draft that has not run. `needs` are the permissions that it lacks. A proposal has what was `asked`."""

    code: str
    needs: list[str]
    diff: str | None
    asked: str


def heading(visit: Visit, run_id: str) -> dict[str, Any]:
    run = visit.run(run_id)
    attempts = visit.journal.attempts(run_id) or [Attempt(1)]
    can_resume = run.status != "running" and run.target.kind != "python"
    shown_batches = _shown_batches(visit, run, attempts)
    plan = _plan(run, attempts)
    questions = visit.journal.questions_about(run_id, 1)
    version = visit.journal.version(run_id, run.version) if questions else None
    return {
        **offers(visit, run, attempts),
        "run": run,
        "attempts": attempts,
        "batches": shown_batches,
        "plan": None if run.proposal else plan,
        "proposal": plan if run.proposal else None,
        "lacks": lacks(visit, run, shown_batches) if run.status == "incomplete" else [],
        "last_question": next((each for each in questions if not version or each.created > version.created), None),
        "draft": latest_code(attempts),
        "follow_up": attempts[-1] if not (attempts[-1].version or run.follow_up) else None,
        "sample": next((entry for entry in run.pending if entry["kind"] == "sample"), None),
        "file_has_changed": can_resume and has_draft_changed(visit.journal, run),
        "reuse": reuse_line(run),
        "advice": _advice(run),
        "stop_statuses": _STOP_STATUSES,
        "wanted_permissions": _wanted_permissions(run),
        "can_resume": can_resume,
        "writes_package": authoring.is_resumable(run),
    }


def _shown_batches(visit: Visit, run: Run, attempts: list[Attempt]) -> list[Batch]:
    """The latest attempt's. While a new one has not yet reached its `for_each`, those of the one before."""
    executed = [attempt.number for attempt in reversed(attempts) if attempt.fingerprint]
    candidates = executed[:2] if run.status == "running" else executed[:1]
    for number in candidates:
        if found := batches(visit.journal, run.id, number):
            return found
    return []


def code_diff(before: str, after: str) -> str | None:
    """None if the drafts are too long to compare: difflib can take quadratic time."""
    old = before.splitlines()
    new = after.splitlines()
    if len(old) + len(new) > _MAX_COMPARED_LINES:
        return None
    return "\n".join(difflib.unified_diff(old, new, lineterm=""))


def _plan(run: Run, attempts: list[Attempt]) -> Plan | None:
    """A proposal, or else a first plan that has not run."""
    if run.target.kind == "python":
        return None
    if run.proposal and run.status != "running":
        planned = attempts[run.proposal - 1]
    else:
        planned = next(attempt for attempt in reversed(attempts) if attempt.version)
        if run.status != "completed" or planned.fingerprint or not planned.planned:
            return None
    if planned.code is None:
        return None
    needs: list[str] = []
    with contextlib.suppress(errors.Refused):  # as when a folder that it names is gone; running it will say so
        needs = missing_for(planned.code, planned.permissions, run.settings)
    before = latest_code(attempts) if run.proposal else None
    asked = since_last_request(attempts[: planned.number])[0].follow_up
    return Plan(planned.code, needs, code_diff(before, planned.code) if before else None, asked)


def _wanted_permissions(run: Run) -> list[str]:
    for_missing = (entry["allow"] for entry in run.missing[:_MOST_PERMISSIONS] if "allow" in entry)
    return list(dict.fromkeys([*missing_permissions(run), *for_missing]))


def _advice(run: Run) -> str:
    error = run.error
    if run.target.is_command:
        return "This run holds what the Planner was asked for a package. Only asking for it anew goes on with it."
    if run.target.kind == "python":  # only its own program can go on with it
        return in_page_words(next_step(run) or "")
    if run.status == "incomplete":
        return _how_to_finish(run)
    if error is None or error.type == "Cancelled":
        return "Resume goes on from where it stopped."
    if error.advice.is_declined:
        return "You answered no, so the run stopped there. Nothing is wrong with the program."
    budget = "timeout" if error.type == "TimedOut" else error.advice.budget
    if budget:
        return f"To go on, choose Resume and raise “{FIELD_LABELS[budget]}”."
    if wanted := missing_permissions(run):
        return f"To go on, choose Resume and tick “Grant {wanted[0]}”."
    if error.type in ("ProviderUnavailable", "JournalUnavailable", "ModelError"):
        return "Once the cause is mended, choose Resume."
    if run.target.kind == "package":
        return "If the fault is in the package, publish a fix, then choose Rerun and tick “Use the newest commit”."
    if run.target.kind == "file":
        return "To go on, mend the draft's file, then choose Resume."
    return "To go on, say under “Follow-up” what to change, or choose Resume and edit the draft."


def _how_to_finish(run: Run) -> str:
    kinds = {entry["kind"] for entry in run.missing}
    if kinds == {"correction"}:
        return "To finish, make each correction again, or take it back."
    if kinds == {"value"}:
        return "To finish, correct or confirm each such cell. Resume asks the model again instead."
    if kinds == {"input"}:
        return "To finish, change the program."
    return "To finish, mend the cause if need be, then choose Resume, which tries the missing parts again."
