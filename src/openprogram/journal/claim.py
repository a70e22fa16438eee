"""Writing one run."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Self

from openprogram.core.wire import dumps
from openprogram.journal.database import Database, Owner, Statement
from openprogram.journal.rows import CALL_COLUMNS, UNDONE, Attempt, Run, StoredCall

_CHANGING = ("state", "ended", "ended_at", "outcome", "input_tokens", "output_tokens", "cost")
_SAVE_CALL = (
    f"INSERT INTO calls (run, {', '.join(CALL_COLUMNS)}) VALUES ({{run}}{', ?' * len(CALL_COLUMNS)}) "
    f"ON CONFLICT (run, id) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in _CHANGING)}"
)
_SAVE_RUN = (
    "UPDATE runs SET status = ?, updated = ?, settings = ?, usage = ?, error = ?, warnings = ?, pending = ?, "
    "result = ? WHERE number = ?"
)
_SAVE_ATTEMPT = "INSERT INTO attempts VALUES (?, ?, ?) ON CONFLICT (run, number) DO UPDATE SET body = excluded.body"
_columns = attrgetter(*CALL_COLUMNS)


class Claim:
    """The sole right to write a run, until the `with` block ends. Change `run`, then `save`."""

    def __init__(self, database: Database, number: int, run: Run, epoch: int, release: Callable[[], None]) -> None:
        self.run = run
        self.number = number
        self.owner = Owner(run.id, epoch)
        self._database = database
        self._release = release
        self._save_call = _SAVE_CALL.format(run=number)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._release()

    @contextlib.contextmanager
    def released_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._release()
            raise

    def save(
        self,
        *,
        attempt: Attempt | None = None,
        calls: Iterable[StoredCall] = (),
        discard: Iterable[int] = (),
        undone: Iterable[int] = (),
        bundle: bytes | None = None,
    ) -> None:
        """Store the run as it stands, with all that is given, in one transaction."""
        run, number = self.run, self.number
        run.updated = time.time()
        values = map(dumps, (run.settings.to_json(), run.usage, run.error, run.warnings, run.pending, run.result))
        statements: list[Statement] = [
            (_SAVE_RUN, [[run.status, run.updated, *values, number]]),
            (self._save_call, [_columns(call) for call in calls]),
            ("UPDATE calls SET discarded = 1 WHERE run = ? AND id = ?", [[number, record] for record in discard]),
            ("UPDATE calls SET discarded = ? WHERE run = ? AND id = ?", [[UNDONE, number, call] for call in undone]),
        ]
        if attempt:
            statements.append((_SAVE_ATTEMPT, [[number, attempt.number, dumps(attempt)]]))
        if bundle:
            sql = "INSERT INTO bundles VALUES (?, ?) ON CONFLICT (run) DO UPDATE SET data = excluded.data"
            statements.append((sql, [[number, bundle]]))
        self._database.write([statement for statement in statements if statement[1]], owner=self.owner)

    def save_calls(self, calls: Iterable[StoredCall], *, usage: bool = False, sync: bool = False) -> None:
        """The quick way to store records: it touches the run's row only if its `usage` has changed."""
        statements: list[Statement] = [(self._save_call, [_columns(call) for call in calls])]
        if usage:
            row = [dumps(self.run.usage), time.time(), self.number]
            statements.append(("UPDATE runs SET usage = ?, updated = ? WHERE number = ?", [row]))
        self._database.write(statements, sync=sync, owner=self.owner)

    def outcome(self, record: int) -> str:
        sql = "SELECT outcome FROM calls WHERE run = ? AND id = ?"
        rows = self._database.read(sql, (self.number, record))
        return rows[0][0] if rows else ""

    def cancel_requested(self) -> bool:
        """Also true once the run has a newer claim, so that a host that has lost it stops."""
        sql = "SELECT 1 FROM runs WHERE number = ? AND epoch = ? AND cancel = 0"
        return not self._database.read(sql, [self.number, self.owner.epoch])
