"""What a run's heading offers beside its result: the files that it made, a commit, and a watch."""

import os
from typing import Any

from openprogram import cluster
from openprogram.changes import changed_paths
from openprogram.changes.commits import repository_of
from openprogram.changes.diffing import built_among
from openprogram.errors import Refused
from openprogram.host.runs import watch_state
from openprogram.host.runs.undoing import changes_folder
from openprogram.journal import Attempt, Journal, Run
from openprogram.journal.views import latest_executed
from openprogram.web.visit import Visit

_MOST_KEPT = 32

_changed: dict[tuple[str, float], list[str]] = {}  # by the run's folder and when the run last changed


def offers(visit: Visit, run: Run, attempts: list[Attempt]) -> dict[str, Any]:
    is_here = not (visit.site.cluster or cluster.keeps(run))
    is_idle = run.status != "running"
    changed = _changed_by(visit.journal, run) if is_idle and run.settings.may_change_files else []
    can_watch = is_here and is_idle and run.target.kind != "python" and bool(latest_executed(attempts))
    return {
        "made": [name for name in changed[:200] if os.path.isfile(os.path.join(run.settings.workspace, name))],
        "can_commit": bool(changed and repository_of(run.settings.workspace)),
        "can_watch": can_watch,
        "is_watched": is_here and watch_state.is_watched(visit.journal, run.id),
        "watch_ending": watch_state.ending(visit.journal, run.id) if can_watch else "",
    }


def changed_names(journal: Journal, run: Run) -> list[str]:
    """The paths of the run's changes, as the file tools name them."""
    workspace = run.settings.workspace
    try:
        paths = changed_paths(changes_folder(journal, run), workspace)
    except Refused:  # another machine has them
        return []
    return sorted({path.removeprefix(os.path.join(workspace, "")) for path in paths})


def _changed_by(journal: Journal, run: Run) -> list[str]:
    """Less caches and what builds make. Every refresh of a page asks, and the answer is slow for a long list."""
    key = str(journal.run_folder(run.id)), run.updated
    found = _changed.get(key)
    if found is None:
        names = changed_names(journal, run)
        built = built_among(run.settings.workspace, names)
        found = [name for name in names if name not in built]
        if len(_changed) >= _MOST_KEPT:
            _changed.clear()
        _changed[key] = found
    return found
