"""Asking the Planner for a package's code until it passes, in a run of its own."""

import contextlib
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from openprogram import sandbox
from openprogram.authoring.lifecycle import Report
from openprogram.core.advice import advice_of
from openprogram.core.plugin import own_planner
from openprogram.core.protocol import Failure
from openprogram.core.settings import Settings
from openprogram.core.wire import dumps, load
from openprogram.errors import Refused
from openprogram.host.edits.rewind import Rewind, rewind
from openprogram.host.edits.versions import Versions
from openprogram.host.runs.amending import store_follow_up
from openprogram.host.runs.drive import drive
from openprogram.host.runs.in_process import script
from openprogram.host.runs.planning import Author
from openprogram.host.runs.prepare import check_machine
from openprogram.host.state.advice import waits_for_permission
from openprogram.host.state.events import Asker, Listener
from openprogram.host.state.model_pool import ModelPool
from openprogram.journal import Attempt, Claim, Journal, Target, open_journal
from openprogram.packages.snapshot import Snapshot
from openprogram.planner.plan import PackageBrief, Plan

Candidate = tuple[Snapshot | None, Report]
Build = Callable[[Plan, Settings], Candidate]

_WAITING_PLAN = "waiting-plan.json"


@dataclass(frozen=True)
class Order:
    """What the Planner is asked for. `change` is some code, and what to change in it.

    `command` and `arguments` are stored with the run, so that the same order finds it if it is paused.
    """

    command: str
    arguments: dict[str, Any]
    task: str
    brief: PackageBrief
    change: tuple[str, str] | None = None


def ask_planner(
    order: Order, build: Build, settings: Settings, on_event: Listener | None, asker: Asker | None = None
) -> Candidate:
    """A run of its own, in which each plan is built and tested. It pauses for a dependency that is not approved."""
    name = order.brief.name
    candidates: list[Candidate] = []
    target = Target("python", f"openprogram {order.command}", (), {**order.arguments, "workspace": settings.workspace})
    stand_in, folder = script.get() or (None, None)
    with tempfile.TemporaryDirectory() as empty, open_journal(folder) as journal:
        own = settings
        if order.change or not _is_usable_workspace(settings):
            own = settings.changed({"workspace": empty})
        if not stand_in:
            check_machine(own, plans=True)
        claim = _paused_run(journal, target, own) or _new_run(journal, target, own, order.change)
        waiting = journal.run_folder(claim.run.id) / _WAITING_PLAN

        def test(plan: Plan | None, allow: tuple[str, ...]) -> Failure | None:
            plan = plan or load(Plan, json.loads(waiting.read_bytes()))
            try:
                snapshot, report = built(name, build, plan, settings.changed({"allow": allow}))
            except Refused:
                waiting.parent.mkdir(0o700, parents=True, exist_ok=True)
                waiting.write_text(dumps(plan), encoding="utf-8")
                raise
            candidates.append((snapshot, report))
            if report.ok:
                return None
            return Failure("DraftError", "\n".join([*report.problems, report.output[-4000:]]))

        run = drive(journal, claim, on_event, asker, stand_in=stand_in, author=Author(order.task, order.brief, test))
    if run.status == "cancelled":
        raise KeyboardInterrupt
    if waits_for_permission(run):
        return None, Report(name, [entry["question"] for entry in run.pending], run=run.id, paused=True)
    snapshot, report = candidates[-1] if candidates else (None, Report(name))
    report = replace(report, run=run.id)
    if run.error and run.error.type != "DraftError":
        return None, replace(report, problems=[*report.problems, f"{run.error.type}: {run.error.message}"])
    return snapshot, report


def _new_run(journal: Journal, target: Target, settings: Settings, change: tuple[str, str] | None) -> Claim:
    if change is None:
        return journal.create(None, target, settings, Attempt(1))
    code, request = change
    claim = journal.create(None, target, settings, Attempt(1, code, started=time.time(), ended=time.time()))
    with claim.released_on_error():
        store_follow_up(journal, claim, request, settings)
    return claim


def _paused_run(journal: Journal, target: Target, settings: Settings) -> Claim | None:
    """The run of this very order, if its plan waits for a permission. It keeps those that it was granted."""
    paused = next((run for run in journal.runs_of(target) if run.status == "paused"), None)
    if paused is None or not (journal.run_folder(paused.id) / _WAITING_PLAN).exists():
        return None
    if not waits_for_permission(journal.get(paused.id)):
        return None
    claim = journal.claim(paused.id)
    with claim.released_on_error():
        versions = Versions(journal, claim.run)
        versions.keep_current()
        claim.run.settings = settings.changed({"allow": paused.settings.allow})
        claim.run.status = "running"
        rewind(journal, claim, Rewind(), versions)
    return claim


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


def built(name: str, build: Build, plan: Plan, settings: Settings) -> Candidate:
    """Raises Refused for a dependency that is not approved, which no repair could make up for."""
    if not plan.code:
        return None, Report(name, ["The Planner's reply has no code in it. It needs `def workflow():`."])
    try:
        return build(plan, settings)
    except Refused as refusal:
        if advice_of(refusal).allow:
            raise
        return None, Report(name, [str(refusal)])
