"""`amend`: have the Planner edit a stored run's program to follow a further instruction."""

from collections.abc import Mapping
from typing import Any

from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.host.edits.rewind import Rewind, rewind
from openprogram.host.edits.versions import Versions, settings_before_follow_up
from openprogram.host.runs.in_process import script
from openprogram.host.runs.prepare import MAX_TASK_CHARACTERS, check_machine
from openprogram.host.runs.resuming import new_permission_warnings, resumed_settings, with_same_sample
from openprogram.journal import Attempt, Claim, Journal, Run


def prepare_amend(
    journal: Journal, run_id: str, instruction: str, given: Mapping[str, Any], *, plan_only: bool = False
) -> Claim:
    """Store the follow-up for the Planner. It becomes a version once it has a program that runs.

    A refusal leaves the run as it was.
    """
    if not instruction.strip():
        raise Refused(f'The instruction is empty. Say what is to change: openprogram amend {run_id} "Sort by date"')
    if len(instruction) > MAX_TASK_CHARACTERS:
        raise Refused(f"The instruction is over {MAX_TASK_CHARACTERS:,} characters. Put its material in a file")
    _require_draft(journal.get(run_id))
    claim = journal.claim(run_id)
    with claim.released_on_error():
        run = claim.run
        settings = resumed_settings(run, with_same_sample(run, given))
        if journal.runs_here and script.get() is None:
            check_machine(settings, plans=True)
        store_follow_up(journal, claim, instruction, settings, plan_only=plan_only)
    return claim


def store_follow_up(
    journal: Journal, claim: Claim, instruction: str, settings: Settings, *, plan_only: bool = False
) -> None:
    run = claim.run
    versions = Versions(journal, run)
    versions.keep_current()
    number = len(journal.attempts(run.id)) + 1
    attempt = Attempt(number, follow_up=instruction, plan_only=plan_only, version=None, usage_before=run.usage)
    attempt.settings_before = _settings_without_proposal(journal, run).to_json()
    run.warnings = new_permission_warnings(run.settings, settings)
    run.settings = settings
    run.status = "running"
    run.follow_up = number
    run.proposal = None
    rewind(journal, claim, Rewind(), versions, attempt=attempt)


def decline(journal: Journal, run_id: str) -> Run:
    with journal.claim(run_id) as claim:
        if claim.run.proposal is None:
            raise Refused(f"Run {run_id} has no proposal. One is made by: openprogram amend {run_id} ... --plan-only")
        claim.run.settings = _settings_without_proposal(journal, claim.run)
        claim.run.proposal = None
        claim.save()
        return claim.run


def _settings_without_proposal(journal: Journal, run: Run) -> Settings:
    return settings_before_follow_up(journal, run, run.proposal) if run.proposal else run.settings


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
