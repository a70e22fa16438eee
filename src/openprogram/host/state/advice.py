"""How to go on with a run that did not complete."""

import os
import re
import shlex
from dataclasses import replace

from openprogram.core.grants import Grants
from openprogram.core.settings import Settings, home
from openprogram.core.text import count, duration, listed, money, one_line, printable
from openprogram.errors import Refused
from openprogram.journal import Journal, Run, views

_MOST_LISTED = 20
_MOST_SETTLED = 5


def next_step(run: Run) -> str | None:
    """One line, ending in the command to type."""
    if run.is_unchanged and run.answer is None:
        return f"Run {run.id} is still at version {run.version}, as it was. Mend the cause, and amend again"
    if run.status in ("completed", "running"):
        return None
    if run.status == "incomplete":
        return _how_to_finish(run)
    if run.target.is_command and not waits_for_permission(run):
        return f"To go on, repeat the command: {run.target.name} ..."
    if entry := next((entry for entry in run.pending if entry["kind"] == "correction"), None):
        undo = f"openprogram correct {run.id} --undo {entry['correction']}"
        return f"To go on, correct the same field anew, or else take the correction back: {undo}"
    if run.target.kind == "python" and not run.target.is_command:
        paths = [entry["path"] for entry in run.pending if entry["kind"] == "conflict"]
        keep = f", keep={paths!r}), or overwrite= instead" if paths else ")"
        return f"To go on, run the program again with Runtime(run_id={run.id!r}{keep}"
    resume = f"openprogram resume {run.id}"
    kinds = [entry["kind"] for entry in run.pending]
    if kinds == ["sample"]:
        return f"To run all the items: {resume}"
    if kinds and "permission" not in kinds:
        flags = "".join(" --answer TEXT" for kind in kinds if kind == "question")
        if "uncertain" in kinds:
            flags += " --uncertain retry|skip"
        if paths := [shlex.quote(printable(entry["path"])) for entry in run.pending if entry["kind"] == "conflict"]:
            keep = "".join(f" --keep {path}" for path in paths) if len(paths) <= _MOST_SETTLED else " --keep ."
            return f"To go on, keep what is there, or give --overwrite instead: {resume}{flags}{keep}"
        return f"To go on: {resume}{flags}"
    error = run.error
    if error is None or error.type in ("Cancelled", "TimedOut"):
        return f"To go on: {resume}"
    if error.advice.is_declined:
        return f"To be asked again: {resume}"
    if error.advice.budget:
        return f"To go on, raise the budget: {resume} --{error.advice.budget.replace('_', '-')} N"
    if error.advice.allow and missing_permissions(run):
        flags = "".join(f" --allow {shlex.quote(permission)}" for permission in error.advice.allow)
        return f"To go on, if you grant that: {resume}{flags}"
    if missing_permissions(run):
        return f"To go on, if it is meant to write in the workspace: {resume} --allow write"
    if error.type in ("ProviderUnavailable", "JournalUnavailable", "ModelError"):
        return f"To go on, once the cause is mended: {resume}"
    if error.type == "CannotPlan":
        return f"To go on, reword the task, or let a larger model plan: {resume} --planner-model MODEL"
    if run.target.kind == "package" and error.type == "Refused":  # it says what to do instead
        return None
    if run.target.kind == "package":
        return f"If the fault is in a package, publish a fix and start a new run. To retry these commits: {resume}"
    if error.advice.module.partition(".")[0] not in ("", "workflows"):
        return (
            "A draft has the standard library, packages, and the approved dependencies that it imports. "
            f"To go on, if that module is in a distribution on the package index: {resume} --allow dep=NAME"
        )
    if run.target.kind == "file":
        return f"To go on, mend the draft, then: {resume} --code {shlex.quote(run.target.name)}"
    return (
        f"To go on, mend the draft yourself (openprogram show {run.id} --code; resume with --code FILE.py), or let "
        "the Planner try again, on a larger --planner-model if need be: "
        f"{resume} --max-revisions {run.settings.max_revisions + 3}"
    )


def waits_for_permission(run: Run) -> bool:
    return run.status == "paused" and any(entry["kind"] == "permission" for entry in run.pending)


def _how_to_finish(run: Run) -> str:
    kinds = {entry["kind"] for entry in run.missing}
    if kinds == {"correction"} and run.target.kind != "python":
        undo = "".join(f" --undo {entry['name'].split()[-1]}" for entry in run.missing[:_MOST_LISTED])
        return f"To finish, make each correction again, or take it back: openprogram correct {run.id}{undo}"
    if run.replay.lacks_late_input and not run.target.piped:
        return "To finish, give the command again with --stdin"
    if kinds <= {"input", "plan"} and run.target.kind != "python":
        return f'To finish, change the program: openprogram amend {run.id} "..."'
    if run.target.kind == "python":
        return (
            f"To finish, mend the cause, and run the program again with Runtime(run_id={run.id!r}, retry_failed=True)"
        )
    needed = list(dict.fromkeys(entry["allow"] for entry in run.missing if "allow" in entry))
    flags = "".join(f" --allow {shlex.quote(permission)}" for permission in needed[:_MOST_LISTED])
    return f"To finish, mend the cause if need be, then: openprogram resume {run.id} --retry-failed{flags}"


def way_back(run: Run) -> str | None:
    if run.status != "failed" or run.version == 1 or run.is_unchanged:
        return None
    return f"The earlier versions are kept. See `openprogram history {run.id}`, and go back to one with `revert`"


def better_model_line(run: Run) -> str | None:
    """After a weak result of a run that has only the default model. It is given once in each home, so print it."""
    is_weak = run.warnings or run.missing or run.status == "failed"
    if not (is_weak and run.usage.model_requests and set(run.settings.named_models) <= {"local"}):
        return None
    try:
        (home() / "told-of-models").touch(exist_ok=False)
    except OSError:
        return None
    return (
        "The embedded model is small. For a better one, use --model local:OWNER/REPO/FILE.gguf with any open model "
        "on Hugging Face, or a hosted one such as --model openai:NAME. --planner-model changes only the Planner"
    )


def reuse_line(run: Run) -> str | None:
    """What a rerun reused, what was new, and what that saved."""
    reuse = run.replay.reuse
    if reuse is None:
        return None
    line = f"Model requests: {reuse.model_requests:,} reused, {run.usage.model_requests:,} new"
    if reuse.model_requests:
        cost = [money(reuse.saved_cost)] if reuse.saved_cost else []
        saved = [*cost, count(reuse.saved_tokens, "token"), f"{duration(reuse.saved_seconds)} of the model's time"]
        line += f". That saved {', '.join(saved)}"
    if reuse.changed_files:
        line += f". {count(reuse.changed_files, 'file')} had changed"
    if reuse.once_calls:
        line += f". {count(reuse.once_calls, '`once` call')} not repeated"
    return line


def corrections_line(run: Run) -> str | None:
    """The corrections are the user's test set, so this says how the model does on them."""
    counts = run.replay.corrections
    if counts is None:
        return None
    line = f"Corrections: {counts.applied:,} applied"
    if counts.waiting:
        line += f", {counts.waiting:,} waiting for an item to come back"
    if counts.compared:
        line += f". The model now gets {counts.right_unaided:,} of {counts.compared:,} right unaided"
    return line


def doubtful_verdicts(journal: Journal, run: Run) -> list[str]:
    """A warning that lists the latest attempt's close verdicts, ready to be corrected."""
    close = [entry for entry in views.checkpoints(journal, run.id) if entry.get("doubtful")]
    if not close:
        return []
    about = [f"{entry['result']} for {entry.get('item') or _judged(entry['prompt'])}" for entry in close]
    indexes = listed((f"{entry['call_index']}={entry['result']}" for entry in close), _MOST_LISTED)
    how = (
        "Runtime(set={INDEX: VALUE})"
        if run.target.kind == "python"
        else f"openprogram resume {run.id} --set INDEX=VALUE"
    )
    return [
        f"Close verdicts, which may be wrong: {listed(about, _MOST_LISTED)}. "
        f"See them with `openprogram show {run.id} --checkpoints`, as {indexes}, and correct one with: {how}"
    ]


def _judged(prompt: str) -> str:
    return repr(one_line(re.sub("</?text[0-9]*>", "", prompt[:1000]), 60))


def missing_permissions(run: Run) -> tuple[str, ...]:
    """The permissions that the run stopped for. There are none if one of them cannot be granted."""
    if run.error is None:
        return ()
    missing = run.error.advice.allow
    if not missing and _needs_write(run.settings, run.error.advice.refused_path):
        missing = ("write",)
    return () if any(path_problem(permission, run.settings) for permission in missing) else missing


def path_problem(permission: str, settings: Settings) -> str | None:
    """Why a permission to read or write cannot be granted, if so."""
    if permission.partition("=")[0] not in ("read", "write"):
        return None
    if _refusal(replace(settings, allow=())):  # the workspace is on another machine, so its paths are too
        return None
    return _refusal(replace(settings, allow=Grants.parse([permission]).permissions))


def _refusal(settings: Settings) -> str | None:
    from openprogram.sandbox.policy import check_paths

    try:
        check_paths(settings)
    except Refused as refusal:
        return str(refusal).removeprefix("--allow ")
    return None


def _needs_write(settings: Settings, refused: str) -> bool:
    """When the sandbox refuses a write by plain Python, the error is the system's and names no permission."""
    if not refused or settings.no_sandbox or "write" in settings.grants:
        return False
    path = os.path.relpath(os.path.join(settings.workspace, refused), settings.workspace)
    return not any(part in ("..", ".git") or part.startswith(".env") for part in path.split(os.sep))
