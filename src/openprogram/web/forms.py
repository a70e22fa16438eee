"""Reading a form's fields as the settings and the changes that the host takes."""

import os
import shlex
from typing import Any

from openprogram.core.settings import Settings
from openprogram.core.text import printable
from openprogram.errors import Refused
from openprogram.host.runs.draft_files import read_draft
from openprogram.journal import Run
from openprogram.journal.views import latest_code, latest_executed
from openprogram.planner.check import check_entry
from openprogram.web.corrections import correction_of
from openprogram.web.visit import Visit
from openprogram.web.wording import FIELD_LABELS

_NUMBERS = {
    "max_calls": "a whole number",
    "max_tokens": "a whole number",
    "max_cost": "a number",
    "timeout": "a number above 0",
    "sample": "a whole number above 0",
}
_STALE_FORM = "The run has moved on since this form was drawn. Look at how it stands now, and try again"


def _permissions(visit: Visit, workspace: str) -> list[str]:
    """Exactly those in the form. A path in one is relative to the workspace."""
    try:
        permissions = [*visit.values.getlist("allow"), *shlex.split(visit.text("more"))]
    except ValueError as error:
        raise Refused(f"“Further permissions” cannot be read: {error}. Put spaces between them") from None
    allow = []
    for permission in permissions:
        kind, _, path = (part.strip() for part in permission.partition("="))
        whole = os.path.join(workspace, os.path.expanduser(path))
        allow.append(f"{kind}={whole}" if kind in ("read", "write") and path else permission)
    return allow


def settings(visit: Visit, workspace: str) -> dict[str, Any]:
    allow = _permissions(visit, workspace)
    given = {name: visit.text(name) or None for name in FIELD_LABELS}
    given["sample"] = visit.text("sample") if visit.text("trial") else None  # the field goes with the button Try
    if any("\0" in (text or "") for text in (*given.values(), *allow)):  # no command line can hold one
        raise Refused("A setting cannot hold a NUL character")
    for name, kind in _NUMBERS.items():
        try:
            Settings().changed({name: given[name]})
        except Refused:
            raise Refused(f"“{FIELD_LABELS[name]}” must be {kind}, not {given[name]!r}") from None
    if given["workspace"] and not os.path.isdir(os.path.expanduser(given["workspace"])):
        raise Refused(f"“{FIELD_LABELS['workspace']}” must name a folder, and {given['workspace']} is none")
    return {**given, "allow": allow}


def larger_sample(visit: Visit, run: Run, more: str) -> int:
    """A further try keeps the items that were tried, and adds `more`."""
    entry = next((entry for entry in run.pending if entry["kind"] == "sample"), None)
    if entry is None or visit.number("tried") != entry["tried"] or entry.get("size", 1) is None:
        raise Refused(_STALE_FORM)
    size: int = entry.get("size", entry["tried"]) + int(more)
    if size >= entry["total"]:
        left = entry["total"] - entry["tried"]
        raise Refused(f"That would be all the items. Try fewer, or choose “Run the other {left:,}”")
    return size


def require_version(visit: Visit, run: Run) -> None:
    if visit.number("current") != run.version:
        raise Refused(_STALE_FORM)


def runs_proposal(visit: Visit, run: Run) -> bool:
    """Only the proposal's own form runs it, and only while it is the one that the form showed."""
    shown = visit.number("proposal")
    if shown is not None and shown != run.proposal:
        raise Refused(_STALE_FORM)
    return shown is not None


def edited_draft(visit: Visit, run: Run) -> str | None:
    if visit.text("reread") and run.target.kind == "file":
        return read_draft(run.target.name)
    code = visit.values.get("code")
    attempts = visit.journal.attempts(run.id)
    stored = attempts[run.proposal - 1].code if run.proposal and runs_proposal(visit, run) else latest_code(attempts)
    if code is None or code == printable(stored or ""):
        return None
    if problems := check_entry(code, "draft.py"):
        raise Refused("\n".join(problems))
    return code


def rewind(visit: Visit, run: Run) -> dict[str, Any]:
    """The fields of a `Rewind`. `set_calls` is a list of pairs, since JSON has no numbers as keys."""
    checkpoint = visit.number("from")
    redo = visit.number("redo")
    corrected = visit.number("set")
    taken_back = visit.number("uncorrect")
    is_about_calls = checkpoint is not None or redo or corrected
    if is_about_calls and visit.number("attempt") != latest_executed(visit.journal.attempts(run.id)):
        raise Refused(_STALE_FORM)
    changes = _pending_answers(visit, run)
    if corrected:
        changes["set_calls"].append((corrected, _correction(visit, run, corrected)))
    return changes | {
        "from_call": checkpoint,
        "retry_failed": bool(visit.text("retry_failed")),
        "redo_calls": [redo] if redo else [],
        "uncorrect": [taken_back] if taken_back else [],
    }


def _correction(visit: Visit, run: Run, call_id: int) -> str:
    for correction in map(correction_of, visit.journal.calls(run.id, bodies=True, ids=[call_id])):
        if correction and correction.choices:
            return _chosen_option(visit, "choice", correction.choices)
    return visit.values.get("value", "")


def _pending_answers(visit: Visit, run: Run) -> dict[str, Any]:
    """Fields are named for their pending entries, so that an old form cannot answer a newer question."""
    entries = {f"pending.{entry['id']}": entry for entry in run.pending}
    answers = {}
    uncertain = []
    results = []
    settled: dict[str, list[str]] = {"keep": [], "overwrite": []}
    for name in visit.values:
        if not name.startswith("pending."):
            continue
        entry = entries.get(name)
        if entry is None:
            raise Refused(_STALE_FORM)
        if entry["kind"] == "uncertain":
            uncertain.append(f"{entry['id']}={visit.text(name)}")
            result = visit.text(f"result.{entry['id']}")
            if visit.text(name) == "skip" and result:
                results.append((entry["id"], result))
        elif entry["kind"] == "conflict":
            settled["overwrite" if visit.text(name) == "overwrite" else "keep"].append(entry["path"])
        elif entry["kind"] == "question" and not visit.text(f"later.{entry['id']}"):
            options = entry["options"]
            answers[str(entry["id"])] = _chosen_option(visit, name, options) if options else visit.values[name]
    return {"answers": answers, "uncertain": uncertain, "set_calls": results, **settled}


def _chosen_option(visit: Visit, name: str, options: list[str]) -> str:
    """An option is sent by its position, since a form does not keep every character."""
    position = visit.number(name)
    if position is None or position >= len(options):
        raise Refused("Choose one of the options")
    return options[position]
