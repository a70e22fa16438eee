"""Where runs and their records are stored."""

from pathlib import Path

from openprogram._settings import home
from openprogram.journal.claim import Claim
from openprogram.journal.rows import Attempt, ErrorInfo, Run, StoredCall, Target, Usage
from openprogram.journal.sqlite import SQLite
from openprogram.journal.store import Journal

__all__ = ["Attempt", "Claim", "ErrorInfo", "Journal", "Run", "StoredCall", "Target", "Usage", "open_journal"]


def open_journal(folder: Path | None = None) -> Journal:
    """The journal of this home, or of another folder."""
    folder = folder or home()
    return Journal(SQLite(folder), folder)
