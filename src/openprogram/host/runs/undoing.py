"""`diff`, `undo` and `commit` of a stored run."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from openprogram import changes
from openprogram.changes import Change, Undone
from openprogram.core.settings import Settings
from openprogram.core.text import one_line
from openprogram.errors import Refused
from openprogram.host.edits.versions import Versions
from openprogram.journal import Claim, Journal, Run, history

_SUBJECT_CHARACTERS = 72


def diff(journal: Journal, run_id: str, version: int | None = None) -> list[Change]:
    """The run's changes that still stand, or those of one version. A running run's are those so far."""
    run = journal.get(run_id)
    if version is not None:
        Versions(journal, run).get(version)
    return changes.diff(changes_folder(journal, run), run.settings.workspace, version)


def undo(journal: Journal, run_id: str, force: Sequence[str] = (), version: int | None = None) -> Undone:
    """Take back the changes of the run, or of one version. `force` names what to put back even over a later change."""
    with journal.claim(run_id) as claim:
        if version is not None:
            Versions(journal, claim.run).get(version)
        notes: list[str] = []
        folder = changes_folder(journal, claim.run)
        workspace = claim.run.settings.workspace
        started = claim.run.created if _writes_elsewhere(claim.run.settings) else 0
        undone = changes.undo(
            folder, workspace, force, lambda: notes.extend(_forget(journal, claim, version)), started, version
        )
        return replace(undone, warnings=list(dict.fromkeys(notes)))


def commit(journal: Journal, run_id: str, branch: str, message: str | None = None) -> changes.Committed:
    with journal.claim(run_id) as claim:
        run = claim.run
        if message is not None and not message.strip():
            raise Refused("The message is empty. Leave out --message to use the run's task")
        return changes.commit(changes_folder(journal, run), run.settings.workspace, branch, message or _message(run))


def _message(run: Run) -> str:
    if run.target.kind != "task":
        return f"Apply {os.path.basename(run.target.name)}"
    task = run.target.name.strip()
    subject = one_line(task, _SUBJECT_CHARACTERS)
    return subject if subject == task else f"{subject}\n\n{task}"


def _writes_elsewhere(settings: Settings) -> bool:
    granted = settings.grants.values("write")
    return settings.no_sandbox or not all(Path(path).is_relative_to(settings.workspace) for path in granted)


def _forget(journal: Journal, claim: Claim, version: int | None) -> list[str]:
    """Discard the records of reads and writes, so that a resume does them again in the restored workspace.

    Model records stay: they answer only identical requests. This is stored before any file is touched.
    """
    run = claim.run
    calls = history.current_calls(journal, run, everything=True)
    attempts = journal.attempts(run.id)
    first = min((each.number for each in attempts if (each.version or 0) >= version), default=0) if version else 0
    records = [call for call in calls if call.key and call.trait != "http" and call.attempt >= first]
    over = [call for call in records if call.state in ("done", "failed") or (call.path and call.effect == "write")]
    note = f"This run's changes were undone. Resuming it makes them again: openprogram resume {run.id}"
    notes = [note if run.target.kind != "python" else note.partition(":")[0]]
    if once := sorted({call.name for call in over if call.effect == "once"}):
        notes.append(f"A resume does not repeat finished `once` calls ({', '.join(once)}), or their changes to files")
    run.warnings = list(dict.fromkeys([*run.warnings, *notes]))
    claim.save(undone=[call.id for call in over if call.effect in ("read", "write")])
    return notes


def changes_folder(journal: Journal, run: Run) -> Path:
    folder = journal.run_folder(run.id)
    if run.worker and not folder.exists() and run.settings.may_change_files:
        raise Refused(
            f"Run {run.id} ran on the cluster worker {run.worker}, which keeps the record of any changes that it made. "
            "Run this command on that machine, with that worker's OPENPROGRAM_HOME"
        )
    return folder
