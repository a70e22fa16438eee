"""`diff` and `undo` of a stored run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from openprogram import changes
from openprogram.changes import Change, Undone
from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.journal import Claim, Journal, Run, history


def diff(journal: Journal, run_id: str) -> list[Change]:
    """The run's changes that still stand. A running run's are those so far."""
    run = journal.get(run_id)
    return changes.diff(changes_folder(journal, run), run.settings.workspace)


def undo(journal: Journal, run_id: str, force: Sequence[str] = ()) -> Undone:
    """Take back the run's changes. `force` names files or folders to put back even over a later change."""
    with journal.claim(run_id) as claim:
        notes: list[str] = []
        folder = changes_folder(journal, claim.run)
        workspace = claim.run.settings.workspace
        started = claim.run.created if _writes_elsewhere(claim.run.settings) else 0
        undone = changes.undo(folder, workspace, force, lambda: notes.extend(_forget(journal, claim)), started)
        return replace(undone, warnings=list(dict.fromkeys(notes)))


def _writes_elsewhere(settings: Settings) -> bool:
    granted = settings.grants.values("write")
    return settings.no_sandbox or not all(Path(path).is_relative_to(settings.workspace) for path in granted)


def _forget(journal: Journal, claim: Claim) -> list[str]:
    """Discard the records of reads and writes, so that a resume does them again in the restored workspace.

    Model records stay: they answer only identical requests. This is stored before any file is touched.
    """
    run = claim.run
    calls = history.current_calls(journal, run, everything=True)
    records = [call for call in calls if call.key and call.trait != "http"]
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
    if run.worker and not folder.exists() and run.settings.may_change_workspace:
        raise Refused(
            f"Run {run.id} ran on the cluster worker {run.worker}, which keeps the record of any changes that it made. "
            "Run this command on that machine, with that worker's OPENPROGRAM_HOME"
        )
    return folder
