"""What the journal needs from a database."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from openprogram.errors import JournalError

Statement = tuple[str, Sequence[Sequence[Any]]]
"""SQL with `?` marks, and the rows of parameters to run it with."""

Transaction = Callable[[str, Sequence[Any]], list[tuple[Any, ...]]]
"""Runs one statement within a migration, and gives its rows."""


class Fenced(JournalError):
    """The run has a newer claim, or is gone, so nothing was written."""


@dataclass(slots=True)
class Owner:
    """The claim behind a write. `lost` is set if one of its writes may be missing, and then none may follow."""

    run_id: str
    epoch: int
    lost: JournalError | None = None


class Database(Protocol):
    """Safe to use from many threads. Every failure is a JournalError."""

    def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]: ...

    def write(self, statements: Sequence[Statement], *, sync: bool = False, owner: Owner | None = None) -> None:
        """One transaction, which must be harmless to repeat. With `sync` it survives a power cut.

        With `owner` it raises Fenced unless the run still has that epoch.
        """

    def next_epoch(self) -> int:
        """A number above any earlier one. SQLite needs none, and gives 0: its lock lasts as long as the process."""

    def lock(self, run_id: str) -> Callable[[], None] | None:
        """Take a run's lock, which dies with this process. Returns its release, or None if another has it."""

    def is_locked(self, run_id: str) -> bool: ...

    def make_room(self) -> None:
        """Called between the steps of a long deletion, so that its log stays short and others get to write."""

    def shrink(self) -> None:
        """Give the space of deleted rows back."""

    def close(self) -> None: ...
