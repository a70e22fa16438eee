"""How to go on with a run that did not complete."""

import re
import shlex

from openprogram.journal import Run

_PERMISSION = re.compile(r"--allow ([\w=./:@-]*[\w/])")
_BUDGET = re.compile(r"\((--max-\w+|--timeout)\)")


def next_step(run: Run) -> str | None:
    """One line, ending in the command to type."""
    if run.status in ("completed", "running"):
        return None
    if run.target.kind == "python":
        return f"To go on, run the program again with Runtime(run_id={run.id!r})"
    resume = f"openprogram resume {run.id}"
    kinds = [entry["kind"] for entry in run.pending]
    if kinds:
        flags = " --answer TEXT" * kinds.count("question") + " --uncertain retry|skip" * ("uncertain" in kinds)
        return f"To go on: {resume}{flags}"
    error = run.error
    if error is None or error.type in ("Cancelled", "TimedOut"):
        return f"To go on: {resume}"
    if error.type == "BudgetSpent" and (budget := _BUDGET.search(error.message)):
        return f"To go on, raise the budget: {resume} {budget[1]} N"
    if permission := _PERMISSION.search(error.message):
        return f"To go on, if you grant that: {resume} --allow {shlex.quote(permission[1])}"
    if run.target.kind == "package" or error.type in ("ProviderUnavailable", "JournalUnavailable", "ModelError"):
        return f"To go on, once the cause is mended: {resume}"
    if run.target.kind == "file":
        return f"To go on, mend the draft, then: {resume} --code {shlex.quote(run.target.name)}"
    return (
        f"To go on, mend the draft yourself (openprogram show {run.id} --code; resume with --code FILE.py), or let "
        f"the Planner try again: {resume} --max-revisions {run.settings.max_revisions + 3}"
    )
