"""What a run changed in its workspace: tracked while it runs, shown by `diff`, and taken back by `undo`."""

from openprogram.changes.diffing import Change, diff
from openprogram.changes.own import LeftByRun
from openprogram.changes.tracker import Tracker
from openprogram.changes.undoing import Conflict, Undone, undo

__all__ = ["Change", "Conflict", "LeftByRun", "Tracker", "Undone", "diff", "undo"]
