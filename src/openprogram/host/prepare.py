"""Checking a request to run something, and storing it. Each function returns the claimed run, or raises Refused.

All that `drive` needs is then in the journal, so another process or machine can take the run from here.
"""

import json
import os
import tokenize
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from openprogram import sandbox
from openprogram.core.settings import Settings
from openprogram.core.values import encode
from openprogram.core.wire import dumps
from openprogram.errors import Refused, UnstorableValue
from openprogram.host.host_tools import granted_servers
from openprogram.host.model_pool import ModelPool
from openprogram.host.pinning import pin
from openprogram.host.resuming import new_permission_warnings, resumed_settings
from openprogram.host.rewind import Rewind, rewind
from openprogram.journal import Attempt, Claim, Journal, Run, Target
from openprogram.journal.views import latest_executed
from openprogram.planner.check import check_entry

MAX_DRAFT_BYTES = 2**20
MAX_TASK_CHARACTERS = 100_000


def prepare_task(
    journal: Journal, task: str, given: Mapping[str, Any], run_id: str | None = None, *, plan_only: bool = False
) -> Claim:
    if not task.strip():
        raise Refused('The task is empty. Say what is to be done, as in: openprogram do "Summarise README.md"')
    if len(task) > MAX_TASK_CHARACTERS:
        raise Refused(f"The task is over {MAX_TASK_CHARACTERS:,} characters. Put its material in a file, and name that")
    return _prepare(journal, Target("task", task, plan_only=plan_only), None, given, run_id)


def prepare_target(
    journal: Journal,
    name: str,
    args: Sequence[Any],
    arguments: Mapping[str, Any],
    given: Mapping[str, Any],
    run_id: str | None = None,
) -> Claim:
    """`name` is a draft's file, or a package's NAME or NAME@REV."""
    is_file = name.endswith(".py") or os.sep in name.partition("@")[0]
    if is_file and os.path.isdir(name):
        raise Refused(
            f"{name} is a folder. Run a package by its name, once it is in the catalog: openprogram add {name}"
        )
    try:
        values = tuple(map(encode, args)), {key: encode(value) for key, value in arguments.items()}
    except UnstorableValue as error:
        raise Refused(f"An argument cannot be passed: {error}") from None
    target = Target("file", os.path.abspath(name), *values) if is_file else Target("package", name, *values)
    return _prepare(journal, target, read_draft(name) if is_file else None, given, run_id)


def prepare_resume(
    journal: Journal, run_id: str, given: Mapping[str, Any], wanted: Rewind | None = None, code: str | None = None
) -> Claim:
    claim = journal.claim(run_id)
    with claim.released_on_error():
        run, attempts = claim.run, journal.attempts(run_id)
        if run.target.is_command:
            raise Refused(f"Run {run_id} holds the Planner's requests for `{run.target.name}`. Repeat that command")
        if run.target.kind == "python":
            raise Refused(
                f"Run {run_id} ran inside a Python program, {run.target.name}. Run that again with "
                f"Runtime(run_id={run_id!r}), which also takes answers=, uncertain=, retry_failed= and from_call="
            )
        if code is not None and run.target.kind == "package":
            raise Refused(f"Run {run_id} is pinned to a commit of {run.target.name}, so it takes no --code")
        latest = attempts[-1].code if attempts else None
        settings = resumed_settings(run, given)
        _check_machine(journal, settings, plans=run.target.kind == "task" and not (code or latest))
        bundle = pin(run.target, code, settings, journal.bundle(run_id))
        run.warnings = new_permission_warnings(run.settings, settings)
        if code is None and run.target.kind == "file" and _has_changed(run.target.name, attempts):
            run.warnings.append(
                f"{run.target.name} has changed, but the stored code runs. Pass it with --code to use it"
            )
        run.settings = settings
        rewind(journal, claim, wanted or Rewind())
        run.status, run.pending = "running", []
        edit = Attempt(len(attempts) + 1, code) if code is not None else None
        claim.save(attempt=edit, bundle=bundle.to_bytes() if bundle else None)
    return claim


def read_draft(path: str) -> str:
    try:
        if os.path.getsize(path) > MAX_DRAFT_BYTES:
            raise Refused(f"{path} is over {MAX_DRAFT_BYTES >> 20} MiB, the limit for a draft")
        with tokenize.open(path) as file:
            code = file.read()
    except OSError as error:
        raise Refused(f"The draft {path} cannot be read: {error.strerror}") from None
    except (SyntaxError, UnicodeError):
        raise Refused(f"The draft {path} is not UTF-8 text. Save it as UTF-8") from None
    if problems := check_entry(code, path):
        raise Refused("\n".join(problems))
    return code


def _prepare(journal: Journal, target: Target, code: str | None, given: Mapping[str, Any], run_id: str | None) -> Claim:
    if run_id is not None and (known := journal.find(run_id)):
        return _again(journal, known, target, code, given)
    settings = Settings.load(given)
    _check_machine(journal, settings, plans=target.kind == "task")
    bundle = pin(target, code, settings, None)
    claim = journal.create(run_id, target, settings, Attempt(1, code), bundle.to_bytes() if bundle else None)
    if bundle and bundle.warnings:
        with claim.released_on_error():
            claim.run.warnings = list(bundle.warnings)
            claim.save()
    return claim


def _again(journal: Journal, known: Run, target: Target, code: str | None, given: Mapping[str, Any]) -> Claim:
    """A known id. A draft that was edited since is the same target, and runs as an edit."""
    runs_the_plan = known.target.plan_only and not target.plan_only
    if json.loads(dumps(known.target)) != json.loads(
        dumps(replace(target, plan_only=True) if runs_the_plan else target)
    ):
        raise Refused(
            f"Run {known.id} exists, with another target or other arguments ({known.target.name[:100]}). "
            f"Choose another id, or remove it: openprogram rm {known.id}"
        )
    attempts = journal.attempts(known.id)
    edited = code is not None and (not attempts or code != attempts[-1].code)
    if known.status == "completed" and not edited and not (runs_the_plan and not latest_executed(attempts)):
        return journal.claim(known.id)
    return prepare_resume(journal, known.id, given, code=code if edited else None)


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


def _has_changed(path: str, attempts: list[Attempt]) -> bool:
    try:
        return read_draft(path) not in [attempt.code for attempt in attempts]
    except Refused:
        return False
