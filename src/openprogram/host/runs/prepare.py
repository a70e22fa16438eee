"""Checking a request to run something, and storing it. Each function returns the claimed run, or raises Refused.

All that `drive` needs is then in the journal, so another process or machine can take the run from here.
"""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from openprogram import sandbox
from openprogram.core.settings import Settings
from openprogram.core.values import encode
from openprogram.core.wire import digest, dumps
from openprogram.errors import Refused, UnstorableValue
from openprogram.host.attempt.batches import require_something_to_sample
from openprogram.host.edits.kept_items import is_stopped
from openprogram.host.edits.rewind import Rewind, rewind
from openprogram.host.edits.versions import Versions
from openprogram.host.runs.draft_files import changed_draft, is_planned, note_draft_file, read_draft
from openprogram.host.runs.pinning import newer_commit_warnings, pin
from openprogram.host.runs.resuming import (
    new_permission_warnings,
    open_version_for,
    require_followable,
    resumed_settings,
    with_same_sample,
)
from openprogram.host.runs.reusing import from_unfinished_twin, inheritance, note_first_run, run_saved_as
from openprogram.host.state.model_pool import ModelPool
from openprogram.host.tools.host_tools import granted_servers
from openprogram.journal import Attempt, Claim, Journal, Run, Target
from openprogram.journal.rows import KeptItems
from openprogram.journal.views import latest_code, latest_executed, since_last_request

MAX_TASK_CHARACTERS = 100_000


def prepare_task(
    journal: Journal,
    task: str,
    given: Mapping[str, Any],
    run_id: str | None = None,
    *,
    plan_only: bool = False,
    piped: bytes = b"",
    reuse: str | None = None,
) -> Claim:
    if not task.strip():
        raise Refused('The task is empty. Say what is to be done, as in: openprogram do "Summarise README.md"')
    if len(task) > MAX_TASK_CHARACTERS:
        raise Refused(f"The task is over {MAX_TASK_CHARACTERS:,} characters. Put its material in a file, and name that")
    return _prepare(journal, Target("task", task, plan_only=plan_only), None, given, run_id, piped, reuse)


def prepare_target(
    journal: Journal,
    name: str,
    args: Sequence[Any],
    arguments: Mapping[str, Any],
    given: Mapping[str, Any],
    run_id: str | None = None,
    piped: bytes = b"",
    reuse: str | None = None,
) -> Claim:
    """`name` is a draft's file, or a package's NAME or NAME@REV."""
    is_file = name.endswith(".py") or os.sep in name.partition("@")[0]
    if is_file and os.path.isdir(name):
        raise Refused(
            f"{name} is a folder. Run a package by its name, once it is in the catalog: openprogram add {name}"
        )
    values = tuple(_encoded(dict(enumerate(args))).values()), _encoded(arguments)
    target = Target("file", os.path.abspath(name), *values) if is_file else Target("package", name, *values)
    return _prepare(journal, target, read_draft(name) if is_file else None, given, run_id, piped, reuse)


def prepare_code(
    journal: Journal, name: str, code: str, arguments: Mapping[str, Any], given: Mapping[str, Any]
) -> Claim:
    """A draft that no file holds."""
    return _prepare(journal, Target("file", name, (), _encoded(arguments)), code, given, None, b"", None)


def prepare_resume(
    journal: Journal,
    run_id: str,
    given: Mapping[str, Any],
    wanted: Rewind | None = None,
    code: str | None = None,
    *,
    arguments: Mapping[str, Any] | None = None,
    latest: bool = False,
    piped: bytes = b"",
    runs_proposal: bool | None = None,
    watched: str = "",
) -> Claim:
    """With `wanted.rerun` this is a rerun, which may take new `arguments`, `piped` input and the `latest` commits.

    A resume that asks for nothing else runs the run's proposal, if it has one, unless `runs_proposal` says otherwise.
    A rerun that `watch` makes says in `watched` what woke it.
    """
    wanted = wanted or Rewind()
    claim = journal.claim(run_id)
    with claim.released_on_error():
        run = claim.run
        _require_a_worker(run)
        if code is not None and run.target.kind == "package":
            raise Refused(f"Run {run_id} is pinned to a commit of {run.target.name}, so it takes no --code")
        attempts = journal.attempts(run_id)
        is_plain = wanted.is_plain and code is None
        if code is None and wanted.rerun:
            code = changed_draft(journal, run)
        keeps_items = wanted.only_corrects and code is None and is_stopped(journal, run)
        if wanted.correct or wanted.uncorrect or keeps_items:
            given = with_same_sample(run, given)
        settings = resumed_settings(run, given)

        versions = Versions(journal, run)
        if not (run.follow_up and is_plain):  # otherwise the Planner goes on with a follow-up that was cut short
            versions.keep_current()
        if run.proposal and (is_plain if runs_proposal is None else runs_proposal):
            request = since_last_request(attempts[: run.proposal])[0]
            versions.open("follow-up", request.follow_up, request.usage_before or run.usage)
            code = code or attempts[run.proposal - 1].code
        elif not run.follow_up:
            open_version_for(versions, run, wanted, given, is_edit=code not in (None, latest_code(attempts)))
        run.replay.kept_items = None
        if keeps_items:
            was_sampled = any(entry["kind"] == "sample" for entry in run.pending)
            run.replay.kept_items = KeptItems(run.version, latest_executed(attempts), (), was_sampled)
        if watched:
            versions.mark_watched(watched)
        if code is not None:
            run.proposal = None

        draft = code or latest_code(attempts)
        _check_machine(journal, settings, plans=run.target.kind == "task" and not draft)
        target = _with_arguments(run.target, arguments or {}, piped)
        if latest and target.kind == "package":
            target = replace(target, name=target.name.partition("@")[0])
        bundle = pin(target, draft, settings, None) if latest else pin(target, code, settings, journal.bundle(run_id))
        if latest and bundle is None:
            raise Refused(f"Run {run_id} uses no package, so --latest has nothing to bring up to date")
        require_something_to_sample(given.get("sample"), draft, bundle)

        run.warnings = new_permission_warnings(run.settings, settings) if latest_executed(attempts) else []
        if bundle and latest:
            run.warnings += bundle.warnings
        elif bundle and wanted.rerun:
            run.warnings += newer_commit_warnings(bundle)
        note_draft_file(journal, run, code)
        if settings.workspace != run.settings.workspace:
            from openprogram.changes import record_workspace

            record_workspace(journal.run_folder(run_id), run.settings.workspace)
        versions.swap_piped_input(target.piped)
        run.settings = settings
        run.target = target
        run.status = "running"
        edit = Attempt(len(attempts) + 1, code, version=run.version) if code is not None else None
        stored_bundle = bundle.to_bytes() if bundle else None
        rewind(journal, claim, wanted, versions, attempt=edit, bundle=stored_bundle, piped=piped)
    return claim


def _require_a_worker(run: Run) -> None:
    if run.target.is_command:
        raise Refused(f"Run {run.id} holds the Planner's requests for `{run.target.name}`. Repeat that command")
    if run.target.kind == "python":
        raise Refused(
            f"Run {run.id} ran inside a Python program, {run.target.name}. Run that again with "
            f"Runtime(run_id={run.id!r}), which also takes rerun=, answers=, uncertain=, redo= and the like"
        )


def _with_arguments(target: Target, arguments: Mapping[str, Any], piped: bytes) -> Target:
    """New arguments join the old ones. The first one that `run` took by position goes by the name `task`."""
    named = _encoded(arguments)
    args = (named.pop("task"), *target.args[1:]) if target.args and "task" in named else target.args
    return replace(target, args=args, arguments={**target.arguments, **named}, piped=_hash(piped) or target.piped)


def _encoded(arguments: Mapping[Any, Any]) -> dict[Any, Any]:
    try:
        return {key: encode(value) for key, value in arguments.items()}
    except UnstorableValue as error:
        raise Refused(f"An argument cannot be passed: {error}") from None


def _hash(piped: bytes) -> str:
    return hashlib.sha256(piped).hexdigest() if piped else ""


def _prepare(
    journal: Journal,
    target: Target,
    code: str | None,
    given: Mapping[str, Any],
    run_id: str | None,
    piped: bytes,
    reuse: str | None,
) -> Claim:
    target = replace(target, piped=_hash(piped))
    known = None if run_id is None else journal.find(run_id)
    if known:
        return _again(journal, known, replace(target, piped=target.piped or known.target.piped), code, given)
    settings = Settings.load(given)
    saved_from = None if reuse else run_saved_as(journal, target, settings)
    reuse = reuse or saved_from
    if reuse and settings.model is None:  # another model could use none of the replies
        settings = replace(settings, model=journal.get(reuse).settings.model)
    _check_machine(journal, settings, plans=target.kind == "task")
    bundle = pin(target, code, settings, None)
    require_something_to_sample(settings.sample, code, bundle)
    inherited = inheritance(journal, reuse) if reuse or run_id else from_unfinished_twin(journal, target, settings)
    if code is not None:
        inherited.replay.draft_hash = digest(code)
    stored_bundle = bundle.to_bytes() if bundle else None
    claim = journal.create(
        run_id, target, settings, Attempt(1, code), stored_bundle, piped, inherited.replay, inherited.copying
    )
    if saved_from:
        with claim.released_on_error():
            note_first_run(target.name.partition("@")[0], claim.run.id)
    if bundle and bundle.warnings:
        with claim.released_on_error():
            claim.run.warnings = list(bundle.warnings)
            claim.save()
    return claim


def _again(journal: Journal, known: Run, target: Target, code: str | None, given: Mapping[str, Any]) -> Claim:
    """A known id. A draft that was edited since is the same target, and runs as an edit."""
    runs_the_plan = known.target.plan_only and not target.plan_only
    asked = replace(target, plan_only=True) if runs_the_plan else target
    if json.loads(dumps(known.target)) != json.loads(dumps(asked)):
        raise Refused(
            f"Run {known.id} exists, with another target, other arguments or other input ({known.target.name[:100]}). "
            f"Choose another id, use `openprogram rerun` with --arg, or remove it: openprogram rm {known.id}"
        )
    attempts = journal.attempts(known.id)
    stored = latest_code(attempts)
    if code is not None and is_planned(stored, attempts):
        code = changed_draft(journal, known)
    edit = None if code == stored else code
    if known.has_returned and edit is None:
        if not latest_executed(attempts) and not runs_the_plan:
            return journal.claim(known.id)  # the plan that was asked for is there
        require_followable(journal, known, latest_executed(attempts))
    return prepare_resume(journal, known.id, given, code=edit, runs_proposal=False)


def _check_machine(journal: Journal, settings: Settings, *, plans: bool) -> None:
    if journal.runs_here:
        check_machine(settings, plans=plans)


def check_machine(settings: Settings, *, plans: bool) -> None:
    """Refuse unless this machine has the sandbox and the keys that the settings need."""
    sandbox.check(settings)
    granted_servers(settings.grants)
    models = ModelPool(settings)
    try:
        models.check_named()
        if plans:
            models.check(models.get(None, "planner"))
    finally:
        models.close()
