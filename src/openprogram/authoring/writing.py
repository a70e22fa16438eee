"""`create`, `save` and `revise`. Each commits only what has passed its check and its tests."""

import itertools
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from openprogram.authoring import scaffold
from openprogram.authoring.generated import MAIN_TESTS, generated_tests, recorded_scenes, without_generated_tests
from openprogram.authoring.lifecycle import Report
from openprogram.authoring.planning import Candidate, ask_planner, built, planner_edits_code
from openprogram.authoring.recorded import CompletedRun, read_completed, real_scene
from openprogram.authoring.rehearsal import runs_on_made_up_data, tested
from openprogram.authoring.requests import dependencies_used, permissions_used
from openprogram.authoring.wrapping import as_module, find_function, first_task_of
from openprogram.core.grants import Grants
from openprogram.core.settings import Settings
from openprogram.core.text import one_line
from openprogram.errors import Refused
from openprogram.host.runs.prepare import MAX_TASK_CHARACTERS
from openprogram.host.runs.reusing import note_saved_from
from openprogram.host.state.events import Listener
from openprogram.journal import open_journal
from openprogram.packages.bundle import unapproved
from openprogram.packages.manifest import Manifest, read_manifest
from openprogram.packages.repository import commit_snapshot, create_repository, require_unused
from openprogram.packages.snapshot import Snapshot, catalog_folder, committed, has_uncommitted_edits
from openprogram.packages.source import entry, parameters, parse
from openprogram.planner.needs import unstated_needs
from openprogram.planner.plan import PackageBrief, Plan
from openprogram.secrecy.masker import Masker, known_secrets
from openprogram.secrecy.masks import MASK, masks_in
from openprogram.testing.stage import Scene

_MAX_SHOWN_CHARACTERS = 60_000
_ADD_PARAMETERS = "Make each value that the task states a parameter of workflow(). Change nothing else."
_COMMON_WORDS = ("which", "what", "each", "that", "this", "with", "from", "into", "please")


def create_package(
    task: str, name: str | None, given: Mapping[str, Any], on_event: Listener | None = None, *, with_data: bool = False
) -> Report:
    """Have the Planner write a package for tasks like this one. `given` are settings, as flags would give them."""
    _require_text("task", task)
    settings = Settings.load(given)
    task = Masker(known_secrets(settings)).mask(task)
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
    message = f"Save run {run_id} as {name}"
    warnings = []

    def build(plan: Plan) -> Candidate:
        return _new_package(plan, name, completed.task, settings, with_data, completed)

    def commit(candidate: Candidate) -> Report:
        report = _commit_new(candidate, message)
        if report.ok:
            note_saved_from(name, run_id)
        return report

    function = find_function(parse(completed.code.removeprefix("\ufeff"), "draft.py"), "workflow")
    if planner and function and not parameters(function):
        try:
            if planner_edits_code(settings):
                command = f"save {run_id} {name}"
                change = (completed.code, _ADD_PARAMETERS)
                brief = PackageBrief(name)
                snapshot, report = ask_planner(command, completed.task, brief, build, settings, on_event, change)
                if not report.ok:
                    raise Refused(report.problems[0])
                return commit((snapshot, report))
        except Refused as refusal:
            warnings.append(f"The run's own draft was saved, since the Planner's version did not pass: {refusal}")
    report = commit(built(name, build, Plan(completed.code)))
    return replace(report, warnings=[*report.warnings, *warnings]) if report.ok else report


def revise_package(name: str, request: str, given: Mapping[str, Any], on_event: Listener | None = None) -> Report:
    """Have the Planner change a package. Tests that a person wrote must still pass, unless it replaces them."""
    _require_text("request", request)
    settings = Settings.load(given)
    request = Masker(known_secrets(settings)).mask(request)
    head = committed(name)
    _require_clean(head)
    source = head.files.get("workflow.py", b"")
    handwritten = without_generated_tests(head)
    scenes = recorded_scenes(head)
    # A revision need not run on made-up data if the package did not either, and has no data of its own.
    lacks_data = bool(generated_tests(head)) and not scenes
    may_be_unplayable = lacks_data and not runs_on_made_up_data(handwritten, settings)

    def build(plan: Plan) -> Candidate:
        snapshot = _revised(handwritten, plan, settings)
        if snapshot.files["workflow.py"].split() == source.split():
            return None, Report(name, ["The Planner's workflow.py is the same as before."])
        # The data of these scenes is in the package already.
        return tested(snapshot, [*scenes, Scene()], settings, with_data=True, may_be_unplayable=may_be_unplayable)

    brief = PackageBrief(name, _other_modules(handwritten))
    change = (source.decode("utf-8-sig", "replace"), request)
    task = read_manifest(head).description
    snapshot, report = ask_planner(f"revise {name}", task, brief, build, settings, on_event, change)
    if not (snapshot and report.ok):
        return report
    _require_clean(head)
    commit = commit_snapshot(snapshot, head.commit, f"Revise {name}: {one_line(request, 60)}\n\n{request}", over=head)
    return replace(report, commit=commit, warnings=[*report.warnings, *_lost_parameters(head, snapshot)])


def _other_modules(snapshot: Snapshot) -> str:
    """The code beside `workflow.py`, as the Planner is shown it."""
    blocks = []
    for path, content in sorted(snapshot.files.items()):
        is_other_module = path.endswith(".py") and not path.endswith("__init__.py") and path != "workflow.py"
        if is_other_module and content:
            blocks.append(f"{path}:\n```python\n{content.decode('utf-8-sig', 'replace')}```\n")
    return "\n".join(blocks)[:_MAX_SHOWN_CHARACTERS]


def _commit_new(candidate: Candidate, message: str) -> Report:
    snapshot, report = candidate
    if not (snapshot and report.ok):
        return report
    return replace(report, commit=create_repository(snapshot, message))


def _new_package(
    plan: Plan, name: str, task: str, settings: Settings, with_data: bool, completed: CompletedRun | None = None
) -> Candidate:
    source = as_module(plan.code, name, task, given_task=completed is None or completed.given_task)
    permissions, dependencies = _requests(name, source, plan, settings, completed)
    manifest = Manifest(name, "0.1.0", dependencies=tuple(dependencies), permissions=tuple(permissions))
    snapshot = scaffold.package(manifest, {"workflow.py": source}, task or "TASK")
    if plan.tests:
        snapshot = scaffold.with_files(snapshot, {MAIN_TESTS: plan.tests})
    scenes = [Scene(), real_scene(source, task, settings, completed)]
    snapshot, report = tested(snapshot, scenes, settings, with_data=with_data, may_be_unplayable=completed is not None)
    if _parameter_names(snapshot) == {"task"} and "from_task(" in source:
        warning = f"{name} has no parameters, so it does the same whatever its task. Give workflow() some."
        report = replace(report, warnings=[*report.warnings, warning])
    if masks_in([source]):
        warning = f"{name} has a mask in workflow.py in place of a secret. Pass the secret with --arg or --env."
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
    stated = Grants.parse(wanted for wanted in plan.permissions if not wanted.startswith(("read=", "write=")))
    grants = Grants.parse([*stated.permissions, *settings.allow])
    needed = Grants.parse([*stated.permissions, *unstated_needs(module, grants, set())]).permissions
    libraries = [permission for permission in needed if permission.startswith("dep=")]
    missing = [library for library in libraries if library not in settings.grants]
    if missing:
        raise unapproved({name: missing})
    used = permissions_used(module, Grants((*needed, *settings.allow)), settings.workspace)
    permissions = set(used) | (set(needed) - set(libraries))
    return sorted(permissions), dependencies_used(module, grants)


def _revised(head: Snapshot, plan: Plan, settings: Settings) -> Snapshot:
    before = head.files.get("workflow.py", b"")
    source = as_module(plan.code, head.name, first_task_of(before), given_task=True)
    permissions, dependencies = _requests(head.name, source, plan, settings)
    files = {"workflow.py": source}
    if plan.tests:
        files[MAIN_TESTS] = plan.tests
    return scaffold.next_version(scaffold.with_files(head, files), permissions, dependencies)


def _lost_parameters(before: Snapshot, after: Snapshot) -> list[str]:
    try:
        lost = _parameter_names(before) - _parameter_names(after)
    except Refused:  # the revision mended a package that had no entry
        return []
    return [
        f"{after.name} no longer takes {name}. Check what calls it: openprogram deps {after.name}"
        for name in sorted(lost)
    ]


def _parameter_names(snapshot: Snapshot) -> set[str]:
    return {parameter.name for parameter in parameters(entry(snapshot))}


def _name_for(task: str) -> str:
    without_paths = re.sub(r"\S*[/.]\w\S*|\S+/", "", MASK.sub("", task).lower())
    words = [word for word in re.findall(r"[a-z]{4,}", without_paths) if word not in _COMMON_WORDS]
    if len(words) < 2:
        words = ["new", *words, "package"]
    stem = "_".join(words[:3])[:48]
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
