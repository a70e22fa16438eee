"""`amend`: have the Planner edit a stored run's program to follow a further instruction."""

from collections.abc import Mapping
from typing import Any

from openprogram.errors import Refused
from openprogram.host.edits.rewind import Rewind, rewind
from openprogram.host.runs.in_process import script
from openprogram.host.runs.prepare import MAX_TASK_CHARACTERS, check_machine
from openprogram.host.runs.resuming import new_permission_warnings, resumed_settings
from openprogram.journal import Attempt, Claim, Journal, Run


def prepare_amend(
    journal: Journal, run_id: str, instruction: str, given: Mapping[str, Any], *, plan_only: bool = False
) -> Claim:
    """Store the follow-up as the run's next attempt. A refusal leaves the run as it was."""
    if not instruction.strip():
        raise Refused(f'The instruction is empty. Say what is to change: openprogram amend {run_id} "Sort by date"')
    if len(instruction) > MAX_TASK_CHARACTERS:
        raise Refused(f"The instruction is over {MAX_TASK_CHARACTERS:,} characters. Put its material in a file")
    _require_draft(journal.get(run_id))
    claim = journal.claim(run_id)
    with claim.released_on_error():
        run = claim.run
        attempts = journal.attempts(run_id)
        # A run that is being tried on a sample is tried on one again, not on every item.
        size = next((entry["size"] for entry in run.pending if entry["kind"] == "sample"), None)
        settings = resumed_settings(run, {**given, "sample": size} if given.get("sample") is None else given)
        if journal.runs_here and script.get() is None:
            check_machine(settings, plans=True)
        result = run.result if attempts[-1].fingerprint else _kept_result(attempts)
        run.warnings = new_permission_warnings(run.settings, settings)
        run.settings = settings
        run.status = "running"
        attempt = Attempt(attempts[-1].number + 1, follow_up=instruction, plan_only=plan_only, earlier_result=result)
        rewind(journal, claim, Rewind(), attempt=attempt)
    return claim


def _kept_result(attempts: list[Attempt]) -> Any:
    """The result that an earlier follow-up put aside, if no program has run since."""
    latest = next((attempt for attempt in reversed(attempts) if attempt.fingerprint or attempt.follow_up), None)
    return latest.earlier_result if latest and not latest.fingerprint else None


def _require_draft(run: Run) -> None:
    target = run.target
    if target.kind == "package":
        name = target.name.partition("@")[0]
        raise Refused(
            f'Run {run.id} ran the package {name}, which no run changes. Use: openprogram revise {name} "..."'
        )
    if target.is_command:
        raise Refused(f"Run {run.id} holds the Planner's requests for `{target.name}`. Use `openprogram revise`")
    if target.kind == "python":
        raise Refused(f"Run {run.id} ran inside a Python program, so it has no draft to amend. Edit {target.name}")
