"""A run's latest attempt as one JSON file, which `replayed` plays back in a test."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from openprogram.core.grants import Grants
from openprogram.core.protocol import ModelInfo, Outcome, Reply, Role
from openprogram.core.wire import dumps, load
from openprogram.errors import ModelError, Refused
from openprogram.host.state.model_pool import ModelPool
from openprogram.journal import Journal, Run, StoredCall
from openprogram.journal.old_exports import FORMAT, loose_key, updated_export
from openprogram.journal.store import parse
from openprogram.journal.views import in_tree_order, latest_executed

NOTICE = "This file holds the run's real prompts, replies and tool results. Read it before you commit or share it."

TOOL_KEY_LENGTH = 8
"""Enough of a tool's key to tell its calls apart, and too little to check a guess at a value that it is bound to."""

_ROLES: tuple[Role, ...] = ("work", "judge", "second_judge")


@dataclass(frozen=True)
class ExportedCall:
    """A model request, a tool call, or a call that a person corrected.

    `key` is the hash of a model request, of what a corrected call asked, or the start of a tool's key.
    `variant` is that of the model.
    """

    kind: str
    name: str
    input: Any
    outcome: Outcome
    branch: str = ""
    key: str = ""
    variant: str = ""


@dataclass(frozen=True)
class Export:
    """`models` says, by role, what the workflow knew of each model. `code` is that of a draft or a plan."""

    openprogram_export: int
    notice: str
    run: str
    status: str
    result: Any
    calls: tuple[ExportedCall, ...]
    code: str | None = None
    allow: tuple[str, ...] = ()
    strict: bool = False
    second_judge: str = ""
    models: dict[str, ModelInfo] = field(default_factory=dict)


def export(journal: Journal, run_id: str, path: str | os.PathLike[str]) -> Export:
    run = journal.get(run_id)
    attempts = journal.attempts(run_id)
    number = latest_executed(attempts)
    if run.status == "running" or not number:
        why = "is still running" if run.status == "running" else "has not run its program"
        raise Refused(f"Run {run_id} {why}. Export it when it has ended")
    calls = tuple(_outer_calls(journal, run, number))
    exported = Export(
        openprogram_export=FORMAT,
        notice=NOTICE,
        run=run.id,
        status=run.status,
        result=run.result,
        calls=calls,
        code=attempts[number - 1].code,
        allow=run.settings.allow,
        strict=run.settings.strict,
        second_judge=run.settings.second_judge or "",
        models=_models(run, calls),
    )
    text = json.dumps(json.loads(dumps(exported)), ensure_ascii=False, indent=1)
    try:
        Path(path).write_text(f"{text}\n", encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise Refused(f"{path} cannot be written: {error.strerror}") from None
    return exported


def read_export(path: str | os.PathLike[str]) -> Export:
    again = f"Make it with: openprogram export RUN {path}"
    try:
        data = json.loads(Path(path).read_bytes())
        version = data.get("openprogram_export") if isinstance(data, dict) else None
        if version is None:
            raise Refused(f"{path} is not an export of a run. {again}")
        if version > FORMAT:
            raise Refused(f"{path} was exported by a newer OpenProgram. Upgrade this one")
        exported = load(Export, updated_export(data))
        Grants.parse(exported.allow)
        for call in exported.calls:
            if call.kind == "model":
                if not all(isinstance(message["text"], str) and message["role"] for message in call.input):
                    raise TypeError("a prompt is not text")
                if not call.outcome.failure:
                    load(Reply, call.outcome.value)
        return exported
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}. {again}") from None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise Refused(f"The export {path} is damaged ({error}). {again}") from None


def _outer_calls(journal: Journal, run: Run, attempt: int) -> Iterator[ExportedCall]:
    """Calls inside a tool are left out, since the tool's own result is played back. So are the Planner's."""
    skipped_depth = None
    for depth, call in in_tree_order(journal.calls(run.id, attempt, bodies=True)):
        if skipped_depth is not None and depth > skipped_depth:
            continue
        skipped_depth = depth if call.kind in ("tool", "plan") else None
        is_record = call.kind in ("model", "tool") and bool(call.key or call.source)
        if call.outcome and (is_record or call.is_corrected):
            record = journal.call(run.id, call.source) if call.source else call
            given = parse(call.input or "null")
            outcome = load(Outcome, parse(call.outcome))
            key = _key_of(record, given, run)
            yield ExportedCall(call.kind, call.name, given, outcome, call.branch, key, record.variant or "")


def _key_of(record: StoredCall, given: Any, run: Run) -> str:
    if record.kind == "tool":
        return (record.key or "")[:TOOL_KEY_LENGTH]
    if record.kind != "model":
        return record.identity or ""
    # An MCP server's tools are in a request's key, but are not on record.
    has_unknown_tools = run.settings.grants.values("mcp") or (
        run.replay.has_old_agents and record.attempt <= run.replay.migrated
    )
    return loose_key(given) if has_unknown_tools else record.key or ""


def _models(run: Run, calls: tuple[ExportedCall, ...]) -> dict[str, ModelInfo]:
    used = {call.name for call in calls if call.kind == "model"}
    models: dict[str, ModelInfo] = {}
    with contextlib.closing(ModelPool(run.settings)) as pool:
        for role in _ROLES:
            with contextlib.suppress(Refused, ModelError):
                info = pool.get(None, role).info
                if info.name in used:
                    models[role] = info
    return models
