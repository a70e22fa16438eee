"""`diff` and `undo` of a stored run."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from openprogram import changes
from openprogram.changes import Change, Undone
from openprogram.errors import Refused
from openprogram.journal import Claim, Journal, Run

_BLIND_TO_FILES = ("fetch_url", "http_request")


def diff(journal: Journal, run_id: str) -> list[Change]:
    """The run's changes that still stand. A running run's are those so far."""
    run = journal.get(run_id)
    return changes.diff(_folder(journal, run), run.settings.workspace)


def undo(journal: Journal, run_id: str, force: Sequence[str] = ()) -> Undone:
    """Take back the run's changes. `force` names files or folders to put back even over a later change."""
    with journal.claim(run_id) as claim:
        workspace = claim.run.settings.workspace
        names = [os.path.relpath(os.path.join(workspace, path), workspace) for path in force]
        notes: list[str] = []
        folder = _folder(journal, claim.run)
        undone = changes.undo(folder, workspace, names, on_start=lambda: notes.extend(_forget(journal, claim)))
        return replace(undone, warnings=notes)


def _forget(journal: Journal, claim: Claim) -> list[str]:
    """Replay would take a write for done, and a read for true, in a workspace that no longer shows either.

    Model records stay: they answer only identical requests. This is stored before any file is touched.
    """
    run = claim.run
    records = [call for call in journal.calls(run.id) if call.key and call.name not in _BLIND_TO_FILES]
    over = [call for call in records if call.state in ("done", "failed") or call.path]
    note = f"This run's changes were undone. Resuming it makes them again: openprogram resume {run.id}"
    notes = [note if run.target.kind != "python" else note.partition(":")[0]]
    if once := sorted({call.name for call in over if call.effect == "once"}):
        notes.append(f"A resume does not repeat finished `once` calls ({', '.join(once)}), or their changes to files")
    run.warnings = list(dict.fromkeys([*run.warnings, *notes]))
    claim.save(undone=[call.id for call in over if call.effect in ("read", "write")])
    return notes


def _folder(journal: Journal, run: Run) -> Path:
    folder = journal.run_folder(run.id)
    if run.worker and not folder.exists() and run.settings.may_change_workspace:
        raise Refused(
            f"Run {run.id} ran on the cluster worker {run.worker}, which keeps the record of any changes that it made. "
            "Run this command on that machine, with that worker's OPENPROGRAM_HOME"
        )
    return folder
