"""The settings and the version with which a stored run goes on."""

import itertools
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ParamSpec

from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.host.edits.rewind import Rewind
from openprogram.host.edits.versions import Versions
from openprogram.host.state.limits import Latch
from openprogram.journal import Claim, Journal, Run
from openprogram.journal.rows import VersionKind
from openprogram.journal.store import Busy

P = ParamSpec("P")

_WAIT_SECONDS = 0.5
_CHANGE_RESULTS = ("model", "judge_model", "workspace")
_FOLLOWED = ("question", "file", "listing", "whole_file", "query")


def when_free(
    prepare: Callable[P, Claim], say: Callable[[str], object] | None = None, latch: Latch | None = None
) -> Callable[P, Claim]:
    """`prepare`, once no other process has the run, or until `latch` is aborted."""
    aborted = (latch or Latch()).aborted

    def wait_and_prepare(*args: P.args, **kwargs: P.kwargs) -> Claim:
        for tries in itertools.count():
            try:
                return prepare(*args, **kwargs)
            except Busy:
                if say and not tries:
                    say("The run is running in another process. Waiting for that to end")
                if aborted.wait(_WAIT_SECONDS):
                    break
        raise Refused("The wait was cancelled")

    return wait_and_prepare


def resumed_settings(run: Run, given: Mapping[str, Any]) -> Settings:
    settings = run.settings.changed(given)
    has_asked = run.usage.model_requests or run.replay.since  # a rerun starts the count afresh
    if settings.model is None and not has_asked:  # it may have stopped because no model was set
        settings = replace(settings, model=Settings.load({}).model)
    return settings


def new_permission_warnings(before: Settings, after: Settings) -> list[str]:
    added = [permission for permission in after.allow if permission not in before.allow]
    if not any(permission.partition("=")[0] in ("write", "shell", "http", "mcp") for permission in added):
        return []
    return [f"New permissions ({', '.join(added)}) change the default tools, so agents that use those are asked again"]


def with_same_sample(run: Run, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """A run that is being tried on a sample is tried on one again, not on every item."""
    size = next((entry["size"] for entry in run.pending if entry["kind"] == "sample"), None)
    return {**given, "sample": size} if given.get("sample") is None else given


def open_version_for(versions: Versions, run: Run, wanted: Rewind, given: Mapping[str, Any], *, is_edit: bool) -> None:
    """Going on with an unfinished version opens none. Call this before the run is changed."""
    changed = [
        f"{name}={given[name]}"
        for name in _CHANGE_RESULTS
        if given.get(name) not in (None, getattr(run.settings, name))
    ]
    has_result = run.has_returned and bool(versions.current.attempt)
    if wanted.rerun:
        kind: VersionKind = "rerun"
    elif is_edit:
        kind = "edit"
    elif wanted.changes_results or (has_result and wanted.retry_failed):
        kind = "correction"
    elif has_result:
        kind = "resume"
    else:
        return
    if is_edit:
        changed.insert(0, "an edited draft")
    versions.open(kind, "; ".join(changed), run.usage)


def require_followable(journal: Journal, run: Run, attempt: int) -> None:
    """A resume sees which files have changed. It does not see behind a command, a web page, the clock or a tool."""
    in_agents: set[int | None] = set()
    in_plan: set[int | None] = set()
    for call in journal.calls(run.id, attempt):
        if call.kind == "plan" or call.parent in in_plan:
            in_plan.add(call.id)
        elif call.kind == "agent" or call.parent in in_agents:
            in_agents.add(call.id)
        is_followed = call.effect == "once" or call.trait in _FOLLOWED
        if call.kind == "tool" and call.id not in in_plan and (call.id in in_agents or not is_followed):
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.updated))
            raise Refused(
                f"Run {run.id} completed on {when}, and what its call of {call.name} gave may have changed since. "
                f"For today's result: openprogram rerun {run.id}. For the stored one: openprogram show {run.id}"
            )
