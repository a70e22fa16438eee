"""Where runs and their records are stored."""

from pathlib import Path

from openprogram.core.settings import home, machine_setting
from openprogram.journal.claim import Claim
from openprogram.journal.reserve import keep_reserve, release_reserve
from openprogram.journal.rows import Attempt, Correction, ErrorInfo, Reuse, Run, StoredCall, Target, Usage, Version
from openprogram.journal.sqlite import SQLite
from openprogram.journal.store import Journal

__all__ = [
    "Attempt",
    "Claim",
    "Correction",
    "ErrorInfo",
    "Journal",
    "Reuse",
    "Run",
    "StoredCall",
    "Target",
    "Usage",
    "Version",
    "open_journal",
]


def open_journal(folder: Path | None = None, *, shared: bool = False, to_free_space: bool = False) -> Journal:
    """The journal in `folder`. With none: the shared one if it is set or `shared` demands it, else this home's."""
    if folder is None and (shared or machine_setting("database_url")):
        from openprogram.journal.shared import SharedJournal

        return SharedJournal.open()
    folder = folder or home()
    if to_free_space:
        release_reserve(folder)
    database = SQLite.shared(folder)
    if not to_free_space:
        keep_reserve(folder)
    return Journal(database, folder)
