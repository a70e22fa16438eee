"""`create`, `save` and `revise`. Each commits only what has passed its check and its tests."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from openprogram.authoring import scaffold
from openprogram.authoring.generated import MAIN_TESTS, generated_tests, recorded_scenes, without_generated_tests
from openprogram.authoring.lifecycle import Report, require_imports_unmoved, unshared_imports, with_record
from openprogram.authoring.planning import Candidate, Order, ask_planner, built, planner_edits_code
from openprogram.authoring.recorded import CompletedRun, read_completed, real_scene
from openprogram.authoring.rehearsal import runs_on_made_up_data, tested
from openprogram.authoring.requests import PathUse, dependencies_used, is_in_workspace, paths_outside, permissions_used
from openprogram.authoring.saving_again import SavedBefore, merged, save_message, saved_before
from openprogram.authoring.wrapping import as_module, first_task_of, with_revision
from openprogram.core.grants import Grants
from openprogram.core.settings import Settings
from openprogram.core.text import one_line
from openprogram.core.wire import digest
from openprogram.errors import Refused
from openprogram.host.runs.prepare import MAX_TASK_CHARACTERS
from openprogram.host.runs.reusing import note_saved_from
from openprogram.host.state.advice import waits_for_permission
from openprogram.host.state.events import Asker, Listener
from openprogram.journal import Run, open_journal
from openprogram.packages.bundle import unapproved
from openprogram.packages.manifest import Manifest, read_manifest
from openprogram.packages.repository import commit_snapshot, create_repository, require_unused
from openprogram.packages.snapshot import Snapshot, catalog_folder, committed, has_uncommitted_edits
from openprogram.packages.source import entry, find_function, parameters, parse
from openprogram.planner.needs import unstated_needs
from openprogram.planner.plan import PackageBrief, Plan
from openprogram.secrecy.masker import Masker, known_secrets
from openprogram.secrecy.masks import MASK, masks_in
from openprogram.testing.stage import Scene

_MAX_SHOWN_CHARACTERS = 60_000
_ADD_PARAMETERS = "Make each value that the task states a parameter of workflow(). Change nothing else."
_COMMON_WORDS = ("which", "what", "each", "that", "this", "with", "from", "into", "please")


def create_package(
    task: str,
    name: str | None,
    given: Mapping[str, Any],
    on_event: Listener | None = None,
    *,
    with_data: bool = False,
    asker: Asker | None = None,
) -> Report:
    """Have the Planner write a package for tasks like this one. `given` are settings, as flags would give them."""
    _require_text("task", task)
    settings = Settings.load(given)
    task = Masker(known_secrets(settings)).mask(task)
    chosen = _name_for(task) if name is None else name
    require_unused(chosen)

    def build(plan: Plan, settings: Settings) -> Candidate:
        return _new_package(plan, chosen, task, settings, with_data)

    order = Order(f"create {chosen}", {"task": task, "with_data": with_data}, task, PackageBrief(chosen))
    return _commit(ask_planner(order, build, settings, on_event, asker), f"Create {chosen}")


def save_run(
    run_id: str,
    name: str,
    given: Mapping[str, Any],
    on_event: Listener | None = None,
    *,
    planner: bool = True,
    with_data: bool = False,
    overwrite: bool = False,
) -> Report:
    """Wrap a completed run's draft as a package, or as the next version of the one that it was saved as.

    A hosted Planner is asked only to give parameters to a draft with none.
    """
    with open_journal() as journal:
        run = journal.get(run_id)
        before = saved_before(run, name, overwrite=overwrite)
        if before:
            _require_clean(before.head)
        else:
            require_unused(name)
        completed = read_completed(journal, run_id)
    draft = completed.draft
    approved = [f"dep={dependency}" for dependency in completed.settings.grants.values("dep")]
    settings = Settings.load(given).changed({"allow": approved})
    warnings = _warnings_for(name, completed)

    def build(plan: Plan, settings: Settings) -> Candidate:
        return _new_package(plan, name, draft.task, settings, with_data, completed, before)

    candidate = None
    function = find_function(parse(draft.code, "draft.py"), "workflow")
    if planner and function and not parameters(function):
        try:
            if planner_edits_code(settings):
                arguments = {"draft": digest(draft.code)}
                change = (draft.code, _ADD_PARAMETERS)
                order = Order(f"save {run_id} {name}", arguments, draft.task, PackageBrief(name), change)
                snapshot, report = ask_planner(order, build, settings, on_event)
                if not report.ok:
                    raise Refused(report.problems[0])
                candidate = (snapshot, report)
        except Refused as refusal:
            warnings.append(f"The run's own draft was saved, since the Planner's version did not pass: {refusal}")
    candidate = candidate or built(name, build, Plan(draft.code), settings)
    report = _commit(candidate, save_message(run_id, name), before.head if before else None)
    if not report.ok:
        return report
    note_saved_from(name, run)
    return replace(report, warnings=[*report.warnings, *warnings])


def revise_package(
    name: str, request: str, given: Mapping[str, Any], on_event: Listener | None = None, *, asker: Asker | None = None
) -> Report:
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

    def build(plan: Plan, settings: Settings) -> Candidate:
        snapshot = _revised(handwritten, plan, request, settings)
        if snapshot.files["workflow.py"].split() == source.split():
            return None, Report(name, ["The Planner's workflow.py is the same as before."])
        first_task = first_task_of(snapshot.files["workflow.py"])
        played = [_with_task(scene, first_task_of(source), first_task) for scene in scenes]
        # The data of these scenes is in the package already.
        return tested(snapshot, [*played, Scene()], settings, with_data=True, may_be_unplayable=may_be_unplayable)

    order = Order(
        f"revise {name}",
        {"request": request, "commit": head.commit},
        read_manifest(head).description,
        PackageBrief(name, _other_modules(handwritten)),
        (source.decode("utf-8-sig", "replace"), request),
    )
    message = f"Revise {name}: {one_line(request, 60)}\n\n{request}"
    return _commit(ask_planner(order, build, settings, on_event, asker), message, head)


def is_resumable(run: Run) -> bool:
    """Whether the run is a `create` or a `revise` that waits for a permission."""
    return run.target.is_command and waits_for_permission(run) and run.target.name.split()[1] in ("create", "revise")


def resume_writing(
    run: Run, given: Mapping[str, Any], on_event: Listener | None = None, asker: Asker | None = None
) -> Report:
    """Go on with a run that `is_resumable`. Its plan is tested again, and is not paid for again."""
    _, command, name = run.target.name.split()
    ordered = run.target.arguments
    settings = run.settings.changed({**given, "workspace": ordered["workspace"]}).to_json()
    if command == "create":
        return create_package(ordered["task"], name, settings, on_event, with_data=ordered["with_data"], asker=asker)
    if committed(name).commit != ordered["commit"]:
        raise Refused(f"{name} has changed since run {run.id} planned its revision. Repeat `openprogram revise`.")
    return revise_package(name, ordered["request"], settings, on_event, asker=asker)


def _other_modules(snapshot: Snapshot) -> str:
    """The code beside `workflow.py`, as the Planner is shown it."""
    blocks = []
    for path, content in sorted(snapshot.files.items()):
        is_other_module = path.endswith(".py") and not path.endswith("__init__.py") and path != "workflow.py"
        if is_other_module and content:
            blocks.append(f"{path}:\n```python\n{content.decode('utf-8-sig', 'replace')}```\n")
    return "\n".join(blocks)[:_MAX_SHOWN_CHARACTERS]


def _commit(candidate: Candidate, message: str, head: Snapshot | None = None) -> Report:
    """As a new package, or as the version after `head`."""
    snapshot, report = candidate
    if not (snapshot and report.ok):
        return report
    require_imports_unmoved(snapshot)
    if head is None:
        return replace(report, commit=create_repository(snapshot, message))
    if not snapshot.differences(head):
        warning = f"{head.name} has no change since its last commit."
        return replace(report, commit=head.commit, warnings=[*report.warnings, warning])
    _require_clean(head)
    commit = commit_snapshot(scaffold.next_version(snapshot), head.commit, message, over=head)
    warnings = [*report.warnings, *_lost_parameters(head, snapshot), *unshared_imports(snapshot)]
    return replace(report, commit=commit, warnings=warnings)


def _warnings_for(name: str, completed: CompletedRun) -> list[str]:
    warnings = [
        f"The run's argument {argument} is no default of {name}: it is a secret, or cannot be written down. "
        f"Give it to each run, with --arg {argument}=VALUE."
        for argument in completed.draft.left_out
    ]
    if outside := _paths_outside(completed):
        warnings.append(
            f"{name} asks for {', '.join(outside)}, outside the workspace. If those whom you share it with "
            "keep their files elsewhere, take that out of its pyproject.toml."
        )
    return warnings


def _paths_outside(completed: CompletedRun) -> list[str]:
    settings = completed.settings
    used = [*completed.paths, *(PathUse("write", path) for path in completed.changed)]
    return paths_outside(settings.grants, settings.workspace, completed.declared, used)


def _new_package(
    plan: Plan,
    name: str,
    task: str,
    settings: Settings,
    with_data: bool,
    completed: CompletedRun | None = None,
    before: SavedBefore | None = None,
) -> Candidate:
    if completed:
        task_parameter = completed.draft.task_parameter
        source = as_module(plan.code, name, task, task_parameter=task_parameter, result=completed.result)
    else:
        source = as_module(plan.code, name, task, task_parameter=None)
    permissions, dependencies = _requests(name, source, plan, settings, completed)
    manifest = Manifest(name, "0.1.0", dependencies=tuple(dependencies), permissions=tuple(permissions))
    snapshot = scaffold.package(manifest, {"workflow.py": source}, task or "TASK")
    if before:
        snapshot = merged(before, snapshot)
    snapshot = with_record(snapshot)
    if plan.tests and MAIN_TESTS not in snapshot.files:
        snapshot = scaffold.with_files(snapshot, {MAIN_TESTS: plan.tests})
    scenes = [Scene(), real_scene(source, task, settings, completed)]
    snapshot, report = tested(snapshot, scenes, settings, with_data=with_data, may_be_unplayable=completed is not None)
    if _parameter_names(snapshot) == {"task"} and "from_task(" in source:
        warning = f"{name} has no parameters, so it can only do its first task again. Give workflow() some."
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
        ran_with = completed.settings
        declared = completed.declared
        used = permissions_used(
            module, ran_with.grants, ran_with.workspace, completed.tools, declared, completed.changed
        )
        libraries = dependencies_used(module, settings.grants, declared, runs_commands="shell" in used)
        return sorted([*used, *_paths_outside(completed)]), libraries
    stated = Grants.parse(_without_paths(plan.permissions, settings.workspace))
    grants = Grants.parse([*stated.permissions, *settings.allow])
    needed = Grants.parse([*stated.permissions, *unstated_needs(module, grants, set())]).permissions
    libraries = [permission for permission in needed if permission.startswith("dep=")]
    missing = [library for library in libraries if library not in settings.grants]
    if missing:
        raise unapproved({name: missing})
    used = permissions_used(module, Grants((*needed, *settings.allow)), settings.workspace)
    permissions = set(used) | (set(needed) - set(libraries))
    return sorted(permissions), dependencies_used(module, grants, plan.permissions)


def _without_paths(permissions: Iterable[str], workspace: str) -> Iterator[str]:
    """A plan's paths are those of its one task."""
    for permission in permissions:
        kind, _, path = permission.partition("=")
        if kind not in ("read", "write"):
            yield permission
        elif kind == "write" and is_in_workspace(path, workspace):
            yield kind


def _with_task(scene: Scene, old: str, new: str) -> Scene:
    return replace(scene, arguments={**scene.arguments, "task": new}) if scene.arguments.get("task") == old else scene


def _revised(head: Snapshot, plan: Plan, request: str, settings: Settings) -> Snapshot:
    before = head.files.get("workflow.py", b"")
    source = as_module(plan.code, head.name, first_task_of(before), task_parameter=None)
    if source.encode().split() != before.split():
        source = with_revision(source, before, request)
    permissions, dependencies = _requests(head.name, source, plan, settings)
    files = {"workflow.py": source}
    if plan.tests:
        files[MAIN_TESTS] = plan.tests
    snapshot = scaffold.with_requests(scaffold.with_files(head, files), permissions, dependencies)
    return with_record(scaffold.with_parameter_table(snapshot))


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
            f"{head.name} has uncommitted edits, which a new version could overwrite. "
            f"Commit them with `openprogram publish {head.name}`, or move them away."
        )
