"""A run's latest attempt as one JSON file, which `replayed` plays back in a test."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from openprogram.core.grants import Grants
from openprogram.core.protocol import TOOLSET, ModelInfo, Outcome, Reply, Role
from openprogram.core.wire import dumps, load
from openprogram.errors import ModelError, Refused
from openprogram.host.state.model_pool import ModelPool
from openprogram.journal import Journal, Run, StoredCall
from openprogram.journal.store import parse
from openprogram.journal.views import in_tree_order, latest_executed

FORMAT = 1
NOTICE = "This file holds the run's real prompts, replies and tool results. Read it before you commit or share it."

_ROLES: tuple[Role, ...] = ("work", "judge", "second_judge")


@dataclass(frozen=True)
class ExportedCall:
    """A model request, a tool call, or a call that a person corrected.

    `key` is the hash of a whole model request, or of what a corrected call asked. `variant` is that of the model.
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
    toolset: int = 0
    models: dict[str, ModelInfo] = field(default_factory=dict)


def export(journal: Journal, run_id: str, path: str | os.PathLike[str]) -> Export:
    run, attempts = journal.get(run_id), journal.attempts(run_id)
    number = latest_executed(attempts)
    if run.status == "running" or not number:
        why = "is still running" if run.status == "running" else "has not run its program"
        raise Refused(f"Run {run_id} {why}. Export it when it has ended")
    calls = tuple(_outer_calls(journal, run_id, number))
    settings = run.settings
    exported = Export(
        FORMAT, NOTICE, run.id, run.status, run.result, calls, attempts[number - 1].code, settings.allow,
        settings.strict, settings.second_judge or "", settings.toolset, _models(run, calls),
    )  # fmt: skip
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
        exported = load(Export, data)
        Grants.parse(exported.allow)
        if not 1 <= exported.toolset <= TOOLSET:
            raise ValueError(f"its toolset is {exported.toolset}")
        for call in exported.calls:
            if call.kind == "model":
                if not all(isinstance(message["text"], str) and message["role"] for message in call.input):
                    raise TypeError("a prompt is not text")
                if not call.outcome.failure:
                    load(Reply, call.outcome.value)
        return exported
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}. {again}") from None
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise Refused(f"The export {path} is damaged ({error}). {again}") from None


def _outer_calls(journal: Journal, run_id: str, attempt: int) -> Iterator[ExportedCall]:
    """Calls inside a tool are left out, since the tool's own result is played back. So are the Planner's."""
    skipped_depth = None
    for depth, call in in_tree_order(journal.calls(run_id, attempt, bodies=True)):
        if skipped_depth is not None and depth > skipped_depth:
            continue
        skipped_depth = depth if call.kind in ("tool", "plan") else None
        if exported := _exported(call if call.source is None else journal.call(run_id, call.source), call.branch):
            yield exported


def _exported(record: StoredCall, branch: str) -> ExportedCall | None:
    if not record.outcome:
        return None
    outcome = load(Outcome, parse(record.outcome))
    if record.kind not in ("model", "tool") and not outcome.corrected:
        return None
    key = {"model": record.key, "tool": ""}.get(record.kind, record.hash) or ""
    variant = parse(record.extra or "{}").get("variant", "")
    return ExportedCall(record.kind, record.name, parse(record.input or "null"), outcome, branch, key, variant)


def _models(run: Run, calls: tuple[ExportedCall, ...]) -> dict[str, ModelInfo]:
    used = {call.name for call in calls if call.kind == "model"}
    models: dict[str, ModelInfo] = {}
    with contextlib.closing(ModelPool(run.settings)) as pool:
        for role in _ROLES:
            with contextlib.suppress(Refused, ModelError):
                if (info := pool.get(None, role).info).name in used:
                    models[role] = info
    return models
