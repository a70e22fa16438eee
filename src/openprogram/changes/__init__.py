"""What a run changed in its files: tracked while it runs, shown by `diff`, and taken back by `undo`."""

from openprogram.changes.branching import Committed, commit
from openprogram.changes.diffing import Change, changed_paths, diff, fold
from openprogram.changes.restoring import Conflict
from openprogram.changes.reverting import keep_only, revert
from openprogram.changes.undo_plan import Undone
from openprogram.changes.undoing import undo
from openprogram.changes.workspaces import record_workspace

__all__ = [
    "Change",
    "Committed",
    "Conflict",
    "Undone",
    "changed_paths",
    "commit",
    "diff",
    "fold",
    "keep_only",
    "record_workspace",
    "revert",
    "undo",
]
