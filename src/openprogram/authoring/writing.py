"""`create`, `save` and `revise`. Each commits only what has passed its check and its tests."""

import itertools
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from openprogram.authoring import scaffold
from openprogram.authoring.lifecycle import Report
from openprogram.authoring.planning import Candidate, ask_planner, built, planner_edits_code
from openprogram.authoring.recorded import CompletedRun, read_completed, real_scene
from openprogram.authoring.rehearsal import MAIN_TESTS, Scene, has_only_entry_test, is_generated, tested, tested_scene
from openprogram.authoring.requests import dependencies_used, permissions_used
from openprogram.authoring.wrapping import as_module, find_function, first_task_of
from openprogram.core.grants import Grants
from openprogram.core.settings import Settings
from openprogram.core.text import one_line
from openprogram.errors import Refused
from openprogram.host.runs.prepare import MAX_TASK_CHARACTERS
from openprogram.host.state.events import Listener
from openprogram.journal import open_journal
from openprogram.packages.bundle import unapproved
from openprogram.packages.manifest import Manifest, read_manifest
from openprogram.packages.repository import commit_snapshot, create_repository, require_unused
from openprogram.packages.snapshot import Snapshot, catalog_folder, committed, has_uncommitted_edits
from openprogram.packages.source import entry, parameters, parse
from openprogram.planner.needs import unstated_needs
from openprogram.planner.plan import PackageBrief, Plan

_MAX_SHOWN_CHARACTERS = 60_000
_ADD_PARAMETERS = "Make each value that the task states a parameter of workflow(). Change nothing else."
_COMMON_WORDS = ("which", "what", "each", "that", "this", "with", "from", "into", "please")


def create_package(
    task: str, name: str | None, given: Mapping[str, Any], on_event: Listener | None = None, *, with_data: bool = False
) -> Report:
    """Have the Planner write a package for tasks like this one. `given` are settings, as flags would give them."""
    _require_text("task", task)
    settings = Settings.load(given)
    chosen = _name_for(task) if name is None else name
    require_unused(chosen)

    def build(plan: Plan) -> Candidate:
        return _new_package(plan, chosen, task, settings, with_data)

    candidate = ask_planner(f"create {chosen}", task, PackageBrief(chosen), build, settings, on_event)
    return _commit_new(candidate, f"Create {chosen}")


def save_run(
    run_id: str,
    name: str,
    given: Mapping[str, Any],
    on_event: Listener | None = None,
    *,
    planner: bool = True,
    with_data: bool = False,
) -> Report:
    """Wrap a completed run's draft as a package. A hosted Planner is asked only to give parameters to one with none."""
    require_unused(name)
    with open_journal() as journal:
        completed = read_completed(journal, run_id)
    approved = [f"dep={dependency}" for dependency in completed.settings.grants.values("dep")]
    settings = Settings.load(given).changed({"allow": approved})
    message, warnings = f"Save run {run_id} as {name}", []

    def build(plan: Plan) -> Candidate:
        return _new_package(plan, name, completed.task, settings, with_data, completed)

    function = find_function(parse(completed.code.removeprefix("\ufeff"), "draft.py"), "workflow")
    if function and not parameters(function):
        try:
            if planner and planner_edits_code(settings):
                change = (completed.code, _ADD_PARAMETERS)
                command, brief = f"save {run_id} {name}", PackageBrief(name)
                candidate = ask_planner(command, completed.task, brief, build, settings, on_event, change)
                if candidate[1].ok:
                    return _commit_new(candidate, message)
                raise Refused(candidate[1].problems[0])
        except Refused as refusal:
            warnings.append(f"The run's own draft was saved, since the Planner's version did not pass: {refusal}")
    report = _commit_new(built(name, build, Plan(completed.code)), message)
    return replace(report, warnings=[*report.warnings, *warnings]) if report.ok else report


def revise_package(name: str, request: str, given: Mapping[str, Any], on_event: Listener | None = None) -> Report:
    """Have the Planner change a package. Tests that a person wrote must still pass, unless it replaces them."""
    _require_text("request", request)
    settings = Settings.load(given)
    head = committed(name)
    _require_clean(head)
    source = head.files.get("workflow.py", b"")

    def build(plan: Plan) -> Candidate:
        snapshot = _revised(head, plan, settings)
        if snapshot.files["workflow.py"].split() == source.split():
            return None, Report(name, ["The Planner's workflow.py is the same as before."])
        return tested(snapshot, [tested_scene(head), Scene()], settings, may_be_unplayable=has_only_entry_test(head))

    others = [
        f"{path}:\n```python\n{content.decode('utf-8-sig', 'replace')}```\n"
        for path, content in sorted(head.files.items())
        if path.endswith(".py") and not path.endswith("__init__.py") and path != "workflow.py"
        if content and not is_generated(content)
    ]
    brief = PackageBrief(name, "\n".join(others)[:_MAX_SHOWN_CHARACTERS])
    change = (source.decode("utf-8-sig", "replace"), request)
    task = read_manifest(head).description
    snapshot, report = ask_planner(f"revise {name}", task, brief, build, settings, on_event, change)
    if not (snapshot and report.ok):
        return report
    _require_clean(head)
    commit = commit_snapshot(snapshot, head.commit, f"Revise {name}: {one_line(request, 60)}\n\n{request}", over=head)
    return replace(report, commit=commit, warnings=[*report.warnings, *_lost_parameters(head, snapshot)])


def _commit_new(candidate: Candidate, message: str) -> Report:
    snapshot, report = candidate
    return replace(report, commit=create_repository(snapshot, message)) if snapshot and report.ok else report


def _new_package(
    plan: Plan, name: str, task: str, settings: Settings, with_data: bool, completed: CompletedRun | None = None
) -> Candidate:
    source = as_module(plan.code, name, task, given_task=completed is None or completed.given_task)
    permissions, dependencies = _requests(name, source, plan, settings, completed)
    manifest = Manifest(name, "0.1.0", dependencies=tuple(dependencies), permissions=tuple(permissions))
    snapshot = scaffold.package(manifest, {"workflow.py": source}, task or "TASK")
    snapshot = scaffold.with_files(snapshot, {MAIN_TESTS: plan.tests} if plan.tests else {})
    scenes = [Scene(), real_scene(source, task, settings, completed)]
    snapshot, report = tested(snapshot, scenes, settings, with_data=with_data, may_be_unplayable=completed is not None)
    if [parameter.name for parameter in parameters(entry(snapshot))] == ["task"] and "from_task(" in source:
        warning = f"{name} has no parameters, so it does the same whatever its task. Give workflow() some."
        report = replace(report, warnings=[*report.warnings, warning])
    return snapshot, report


def _requests(
    name: str, source: str, plan: Plan, settings: Settings, completed: CompletedRun | None = None
) -> tuple[list[str], list[str]]:
    """The package's permissions and dependencies. Code that has not run yet is also taken at its word."""
    module = parse(source, "workflow.py")
    if completed:
        used = permissions_used(module, completed.settings.grants, completed.settings.workspace, completed.tools)
        return used, dependencies_used(module, settings.grants)
    stated = Grants.parse(it for it in plan.permissions if not it.startswith(("read=", "write=")))
    grants = Grants.parse([*stated.permissions, *settings.allow])
    needed = Grants.parse([*stated.permissions, *unstated_needs(module, grants, set())]).permissions
    if missing := [it for it in needed if it.startswith("dep=") and it not in settings.grants]:
        raise unapproved({name: missing})
    used = permissions_used(module, Grants((*needed, *settings.allow)), settings.workspace)
    return sorted({*used, *(it for it in needed if not it.startswith("dep="))}), dependencies_used(module, grants)


def _revised(head: Snapshot, plan: Plan, settings: Settings) -> Snapshot:
    before = head.files.get("workflow.py", b"")
    source = as_module(plan.code, head.name, first_task_of(before), given_task=True)
    permissions, dependencies = _requests(head.name, source, plan, settings)
    snapshot = scaffold.with_files(head, {"workflow.py": source, **({MAIN_TESTS: plan.tests} if plan.tests else {})})
    return scaffold.next_version(snapshot, permissions, dependencies)


def _lost_parameters(before: Snapshot, after: Snapshot) -> list[str]:
    try:
        old, new = ({parameter.name for parameter in parameters(entry(snapshot))} for snapshot in (before, after))
    except Refused:  # the revision mended a package that had no entry
        return []
    return [
        f"{after.name} no longer takes {name}. Check what calls it: openprogram deps {after.name}"
        for name in sorted(old - new)
    ]


def _name_for(task: str) -> str:
    words = re.findall(r"[a-z]{4,}", re.sub(r"\S*[/.]\w\S*|\S+/", "", task.lower()))
    words = [word for word in words if word not in _COMMON_WORDS]
    stem = "_".join(words[:3])[:48] if len(words) > 1 else "_".join(["new", *words, "package"])[:48]
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(catalog_folder() / name))


def _require_text(what: str, text: str) -> None:
    if not text.strip() or len(text) > MAX_TASK_CHARACTERS:
        raise Refused(f"The {what} must have between 1 and {MAX_TASK_CHARACTERS:,} characters.")


def _require_clean(head: Snapshot) -> None:
    if has_uncommitted_edits(head):
        raise Refused(
            f"{head.name} has uncommitted edits, which a revision could overwrite. "
            f"Commit them with `openprogram publish {head.name}`, or move them away."
        )
