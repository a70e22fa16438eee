"""Run one SELECT over tables. SQLite does the work, on a statement rewritten so that no word passes for a number."""

from openprogram.tables.sql.loading import Loaded
from openprogram.tables.sql.running import run

__all__ = ["Loaded", "run"]
