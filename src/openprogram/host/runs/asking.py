"""`ask`: have the Planner answer a question about a run.

The question is a run of its own, which may only read. It is on no list, and is removed with the run that it is about.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from openprogram.core.text import as_text
from openprogram.errors import Refused
from openprogram.host.runs.history import corrections_json
from openprogram.host.runs.in_process import script
from openprogram.host.runs.prepare import MAX_TASK_CHARACTERS, check_machine
from openprogram.host.runs.resuming import resumed_settings
from openprogram.journal import Attempt, Claim, Journal, Run, Target
from openprogram.journal.items import listed_items


def prepare_question(journal: Journal, run_id: str, question: str, given: Mapping[str, Any]) -> Claim:
    if not question.strip():
        raise Refused(f'The question is empty. Ask as in: openprogram ask {run_id} "Why is the total so low?"')
    if len(question) > MAX_TASK_CHARACTERS:
        raise Refused(f"The question is over {MAX_TASK_CHARACTERS:,} characters. Put its material in a file")
    run = journal.get(run_id)
    if run.status == "running":
        raise Refused(
            f"Run {run_id} is still running, so it has no result to ask about. Wait for it, look at it with "
            f"`openprogram show {run_id}`, or stop it with `openprogram cancel {run_id}`"
        )
    settings = resumed_settings(run, given)
    reading = [permission for permission in settings.allow if permission.startswith(("read=", "dep="))]
    reading += [f"read={path}" for path in settings.grants.values("write")]
    settings = replace(settings, allow=tuple(reading), sample=None)
    if journal.runs_here and script.get() is None:
        check_machine(settings, plans=True)
    facts = {
        "result": run.result,
        "items": list(listed_items(journal, run_id)),
        "corrections": corrections_json(journal, run),
    }
    piped = json.dumps(facts, ensure_ascii=False, indent=1).encode(errors="backslashreplace")
    target = Target("question", question, piped=hashlib.sha256(piped).hexdigest(), about=run_id)
    return journal.create(None, target, settings, Attempt(1), piped=piped)


def answer_of(question: Run) -> str:
    """Raises Refused if the question's run did not complete."""
    if question.status != "completed":
        cause = f"{question.error.type}: {question.error.message}" if question.error else question.status
        raise Refused(f"The question got no answer, and run {question.target.about} is as it was. {cause}")
    return as_text(question.result)
