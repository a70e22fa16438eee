"""Asking the Planner for a package's code until it passes, in a run of its own."""

import contextlib
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace

from openprogram import sandbox
from openprogram.authoring.lifecycle import Report
from openprogram.core.advice import advice_of
from openprogram.core.plugin import own_planner
from openprogram.core.protocol import Failure
from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.host.runs.amending import store_follow_up
from openprogram.host.runs.drive import drive
from openprogram.host.runs.in_process import script
from openprogram.host.runs.planning import Author
from openprogram.host.runs.prepare import check_machine
from openprogram.host.state.events import Listener
from openprogram.host.state.model_pool import ModelPool
from openprogram.journal import Attempt, Target, open_journal
from openprogram.packages.snapshot import Snapshot
from openprogram.planner.plan import PackageBrief, Plan

Candidate = tuple[Snapshot | None, Report]
Build = Callable[[Plan], Candidate]


def ask_planner(
    command: str,
    task: str,
    brief: PackageBrief,
    build: Build,
    settings: Settings,
    on_event: Listener | None,
    change: tuple[str, str] | None = None,
) -> Candidate:
    """A run of its own, in which each plan is built and tested. `change` is some code, and what to change in it."""
    candidates: list[Candidate] = []

    def test(plan: Plan) -> Failure | None:
        snapshot, report = built(brief.name, build, plan)
        candidates.append((snapshot, report))
        if report.ok:
            return None
        return Failure("DraftError", "\n".join([*report.problems, report.output[-4000:]]))

    stand_in, folder = script.get() or (None, None)
    with tempfile.TemporaryDirectory() as empty, open_journal(folder) as journal:
        if change or not _is_usable_workspace(settings):
            settings = settings.changed({"workspace": empty})
        if not stand_in:
            check_machine(settings, plans=True)
        target = Target("python", f"openprogram {command}")
        if change:
            code, request = change
            claim = journal.create(None, target, settings, Attempt(1, code, started=time.time(), ended=time.time()))
            with claim.released_on_error():
                store_follow_up(journal, claim, request, settings)
        else:
            claim = journal.create(None, target, settings, Attempt(1))
        run = drive(journal, claim, on_event, stand_in=stand_in, author=Author(task, brief, test))
    if run.status == "cancelled":
        raise KeyboardInterrupt
    snapshot, report = candidates[-1] if candidates else (None, Report(brief.name))
    if run.error and run.error.type != "DraftError":
        return None, replace(report, problems=[*report.problems, f"{run.error.type}: {run.error.message}"])
    return snapshot, report


def _is_usable_workspace(settings: Settings) -> bool:
    """A package can be written from any folder, even one that no run may work in, such as the home folder."""
    try:
        sandbox.check(settings)
    except Refused:
        return False
    return True


def planner_edits_code(settings: Settings) -> bool:
    """A model's own Planner only writes new drafts."""
    stand_in, _ = script.get() or (None, None)
    with contextlib.closing(ModelPool(settings, stand_in)) as models:
        return own_planner(models.get(None, "planner").info) is None


def built(name: str, build: Build, plan: Plan) -> Candidate:
    """Raises Refused for a dependency that is not approved, which no repair could make up for."""
    if not plan.code:
        return None, Report(name, ["The Planner's reply has no code in it. It needs `def workflow():`."])
    try:
        return build(plan)
    except Refused as refusal:
        if advice_of(refusal).allow:
            raise
        return None, Report(name, [str(refusal)])
