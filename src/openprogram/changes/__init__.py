"""What a run changed in its workspace: tracked while it runs, shown by `diff`, and taken back by `undo`."""

from openprogram.changes.diffing import Change, diff, fold
from openprogram.changes.own import LeftByRun
from openprogram.changes.reverting import keep_only, revert
from openprogram.changes.tracker import Tracker
from openprogram.changes.undo_plan import Conflict, Undone
from openprogram.changes.undoing import undo
from openprogram.changes.workspaces import record_workspace

__all__ = [
    "Change",
    "Conflict",
    "LeftByRun",
    "Tracker",
    "Undone",
    "diff",
    "fold",
    "keep_only",
    "record_workspace",
    "revert",
    "undo",
]
