"""A run's latest attempt as one JSON file, which `replayed` plays back in a test."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from openprogram.core.grants import Grants
from openprogram.core.protocol import FieldCorrection, ModelInfo, Outcome, Reply, Role
from openprogram.core.wire import dumps, load
from openprogram.errors import ModelError, Refused
from openprogram.host.replay.corrections import Corrections
from openprogram.host.state.model_pool import ModelPool
from openprogram.host.state.run_secrets import masker_for_stored
from openprogram.journal import Journal, Run, StoredCall
from openprogram.journal.old_exports import FORMAT, updated_export
from openprogram.journal.store import parse
from openprogram.journal.views import in_tree_order, latest_executed
from openprogram.secrecy.data import masked_data
from openprogram.testing.stage import Rehearsal, is_inside

NOTICE = "This file holds the run's real prompts, replies and tool results. Read it before you commit or share it."

TOOL_KEY_LENGTH = 8
"""Enough of a tool's key to tell its calls apart, and too little to check a guess at a value that it is bound to."""

_ROLES: tuple[Role, ...] = ("work", "judge", "second_judge")


@dataclass(frozen=True)
class ExportedCall:
    """A model request, a tool call, a verdict, a call of a stand-in, or a call that a person corrected.

    `key` is a request's intent, the start of a tool's key, or any other call's identity. A request from before
    journal format 3 `lacks_intent`, so it has its record's key, and the `variant` of its model.
    """

    kind: str
    name: str
    input: Any
    outcome: Outcome
    branch: str = ""
    key: str = ""
    variant: str = ""
    lacks_intent: bool = False


@dataclass(frozen=True)
class Export:
    """`models` says, by role, what the workflow knew of each model. `code` is that of a draft or a plan.

    One that `asks_the_judge` holds the judge's model requests in place of its verdicts. If it `has_masks`, they stand
    where the run had secrets.
    """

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
    asks_the_judge: bool = False
    has_masks: bool = False
    rehearsal: Rehearsal | None = None
    corrected_items: dict[str, tuple[FieldCorrection, ...]] = field(default_factory=dict)


def export(journal: Journal, run_id: str, path: str | os.PathLike[str]) -> Export:
    run = journal.get(run_id)
    attempts = journal.attempts(run_id)
    number = latest_executed(attempts)
    if run.status == "running" or not number:
        why = "is still running" if run.status == "running" else "has not run its program"
        raise Refused(f"Run {run_id} {why}. Export it when it has ended")
    asks_the_judge = number <= run.replay.migrated  # such a verdict's reason was not stored apart from its note
    calls = tuple(exported_calls(journal, run, number, asks_the_judge=asks_the_judge))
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
        asks_the_judge=asks_the_judge,
        corrected_items=Corrections(journal.corrections(run_id)).by_item(),
    )
    exported = _masked(exported, journal, run)
    try:
        Path(path).write_bytes(export_text(exported).encode())
    except OSError as error:
        raise Refused(f"{path} cannot be written: {error.strerror}") from None
    return exported


def _masked(exported: Export, journal: Journal, run: Run) -> Export:
    data = json.loads(dumps(exported))
    masked = masked_data(data, masker_for_stored(journal, run, data))
    return exported if masked == data else replace(load(Export, masked), has_masks=True)


def export_text(exported: Export) -> str:
    text = json.dumps(json.loads(dumps(exported)), ensure_ascii=False, indent=1)
    return f"{text}\n".encode(errors="backslashreplace").decode()  # a lone surrogate becomes its JSON escape


def read_export(path: str | os.PathLike[str]) -> Export:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}. {_how_to_make(path)}") from None
    return parse_export(content, path)


def parse_export(content: bytes, path: str | os.PathLike[str]) -> Export:
    try:
        data = json.loads(content)
        version = data.get("openprogram_export") if isinstance(data, dict) else None
        if version is None:
            raise Refused(f"{path} is not an export of a run. {_how_to_make(path)}")
        if version > FORMAT:
            raise Refused(f"{path} was exported by a newer OpenProgram. Upgrade this one")
        exported = load(Export, updated_export(data))
        _check(exported)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise Refused(f"The export {path} is damaged ({error}). {_how_to_make(path)}") from None
    return exported


def _how_to_make(path: str | os.PathLike[str]) -> str:
    return f"Make it with: openprogram export RUN {path}"


def _check(exported: Export) -> None:
    """Raises for damage that the types of the fields let through."""
    Grants.parse(exported.allow)
    for call in exported.calls:
        if call.kind != "model":
            continue
        if not all(isinstance(message["text"], str) and message["role"] for message in call.input):
            raise TypeError("a prompt is not text")
        if not call.outcome.failure:
            load(Reply, call.outcome.value)
    if exported.rehearsal and not all(map(is_inside, exported.rehearsal.scene.files)):
        raise ValueError("a sample file lies outside its folder")


def exported_calls(
    journal: Journal, run: Run, attempt: int, *, runs_tools: bool = False, asks_the_judge: bool = False
) -> Iterator[ExportedCall]:
    """The calls that a replay answers. What they called in turn is left out, and so are the Planner's calls."""
    skipped_depth = None
    for depth, call in in_tree_order(journal.calls(run.id, attempt, bodies=True)):
        if skipped_depth is not None and depth > skipped_depth:
            continue
        if call.kind == "tool":
            is_answered = bool(call.key or call.source) and not runs_tools
        elif call.trait == "verdict":
            is_answered = bool(call.is_corrected) or not asks_the_judge
        else:
            is_answered = call.kind == "model" or call.trait == "stand_in" or bool(call.is_corrected)
        skipped_depth = depth if is_answered or call.kind == "plan" else None
        if is_answered and call.outcome:
            record = journal.call(run.id, call.source) if call.source else call
            given = parse(call.input or "null")
            outcome = load(Outcome, parse(call.outcome))
            lacks_intent = record.kind == "model" and not record.intent
            variant = (record.variant or "") if lacks_intent else ""
            yield ExportedCall(
                call.kind, call.name, given, outcome, call.branch, _key_of(record), variant, lacks_intent
            )


def _key_of(record: StoredCall) -> str:
    if record.kind == "tool":
        return (record.key or "")[:TOOL_KEY_LENGTH]
    if record.kind != "model":
        return record.identity or ""
    return record.intent or record.key or ""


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
