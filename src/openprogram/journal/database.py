"""What the journal needs from a database."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

Statement = tuple[str, Sequence[Sequence[Any]]]
"""SQL with `?` marks, and the rows of parameters to run it with."""


class Database(Protocol):
    """Safe to use from many threads. Every failure is a JournalError."""

    def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]: ...

    def write(self, statements: Sequence[Statement], *, sync: bool = False, owner: str | None = None) -> None:
        """One transaction. With `sync` it survives a power cut. With `owner` it needs that run's lock still held."""

    def lock(self, run_id: str) -> Callable[[], None] | None:
        """Take a run's lock, which dies with this process. Returns its release, or None if another has it."""

    def is_locked(self, run_id: str) -> bool: ...

    def shrink(self) -> None:
        """Give the space of deleted rows back."""

    def close(self) -> None: ...
