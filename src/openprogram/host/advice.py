"""How to go on with a run that did not complete."""

import os
import shlex

from openprogram.core.settings import Settings
from openprogram.journal import Run


def next_step(run: Run) -> str | None:
    """One line, ending in the command to type."""
    if run.status in ("completed", "running"):
        return None
    if run.target.is_command:
        return f"To go on, repeat the command: {run.target.name} ..."
    if run.target.kind == "python":
        return f"To go on, run the program again with Runtime(run_id={run.id!r})"
    resume = f"openprogram resume {run.id}"
    kinds = [entry["kind"] for entry in run.pending]
    if kinds and "permission" not in kinds:
        flags = " --answer TEXT" * kinds.count("question") + " --uncertain retry|skip" * ("uncertain" in kinds)
        return f"To go on: {resume}{flags}"
    error = run.error
    if error is None or error.type in ("Cancelled", "TimedOut"):
        return f"To go on: {resume}"
    if error.advice.budget:
        return f"To go on, raise the budget: {resume} --{error.advice.budget.replace('_', '-')} N"
    if error.advice.allow:
        flags = "".join(f" --allow {shlex.quote(permission)}" for permission in error.advice.allow)
        return f"To go on, if you grant that: {resume}{flags}"
    if missing_permissions(run):
        return f"To go on, if it is meant to write in the workspace: {resume} --allow write"
    if error.type in ("ProviderUnavailable", "JournalUnavailable", "ModelError"):
        return f"To go on, once the cause is mended: {resume}"
    if run.target.kind == "package":
        return f"If the fault is in a package, publish a fix and start a new run. To retry these commits: {resume}"
    if error.advice.module.partition(".")[0] not in ("", "workflows"):
        return (
            "A draft can import the standard library, packages and approved dependencies. "
            f"To go on, if that module is in a distribution on the package index: {resume} --allow dep=NAME"
        )
    if run.target.kind == "file":
        return f"To go on, mend the draft, then: {resume} --code {shlex.quote(run.target.name)}"
    return (
        f"To go on, mend the draft yourself (openprogram show {run.id} --code; resume with --code FILE.py), or let "
        "the Planner try again, on a larger --planner-model if need be: "
        f"{resume} --max-revisions {run.settings.max_revisions + 3}"
    )


def missing_permissions(run: Run) -> tuple[str, ...]:
    """Those whose lack stopped the run."""
    if run.error is None:
        return ()
    return run.error.advice.allow or (("write",) if _needs_write(run.settings, run.error.advice.refused_path) else ())


def _needs_write(settings: Settings, refused: str) -> bool:
    """Plain Python learns of the sandbox only from the operating system, which names no flag."""
    if not refused or settings.no_sandbox or "write" in settings.grants:
        return False
    path = os.path.relpath(os.path.join(settings.workspace, refused), settings.workspace)
    return not any(part in ("..", ".git") or part.startswith(".env") for part in path.split(os.sep))
