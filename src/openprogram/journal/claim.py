"""Writing one run."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple
from operator import attrgetter, itemgetter
from types import NoneType
from typing import Any, Self

from openprogram.core.wire import dumps
from openprogram.journal.database import Database, Owner, Statement
from openprogram.journal.packs import packed
from openprogram.journal.rows import (
    CALL_COLUMNS,
    CORRECTION_COLUMNS,
    DISCARDED,
    REPLACED,
    UNDONE,
    Attempt,
    Correction,
    Run,
    StoredCall,
)

_CHANGING = (
    "state",
    "discarded",
    "ended",
    "ended_at",
    "source",
    "is_doubtful",
    "is_corrected",
    "inner_once",
    "same_as",
    "place",
    "variant",
    "body_hash",
    "file_hash",
    "intent",
    "outcome",
    "input_tokens",
    "output_tokens",
    "cost",
)
_SAVE_RUN = (
    "UPDATE runs SET status = ?, updated = ?, target = ?, settings = ?, usage = ?, error = ?, warnings = ?, "
    "replay = ?, missing = ?, result = ?, version = ?, follow_up = ?, proposal = ? WHERE number = ?"
)
_SAVE_PENDING = """INSERT INTO pending VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (run, id)
    DO UPDATE SET position = excluded.position, shown = excluded.shown, answer = excluded.answer"""
_SAVE_CORRECTION = f"""INSERT INTO corrections (run, {", ".join(CORRECTION_COLUMNS)})
    VALUES (?{", ?" * len(CORRECTION_COLUMNS)}) ON CONFLICT (run, id)
    DO UPDATE SET discarded = excluded.discarded, fields = excluded.fields, sources = excluded.sources"""
_SAVE_ATTEMPT = "INSERT INTO attempts VALUES (?, ?, ?) ON CONFLICT (run, number) DO UPDATE SET body = excluded.body"
_DISCARD = "UPDATE calls SET discarded = ?, kept = NULL WHERE run = ? AND id = ?"
_SAVE_PACK = "INSERT INTO packs VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
_PACK_SIZE = 4000
_columns = attrgetter(*CALL_COLUMNS)


class Claim:
    """The sole right to write a run, until the `with` block ends. Change `run`, then `save`."""

    def __init__(self, database: Database, number: int, run: Run, epoch: int, release: Callable[[], None]) -> None:
        self.run = run
        self.number = number
        self.owner = Owner(run.id, epoch)
        self.database = database
        self._release = release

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
        replaced: Iterable[int] = (),
        corrections: Iterable[Correction] = (),
        answered: Iterable[tuple[dict[str, Any], str]] = (),
        bundle: bytes | None = None,
        piped: bytes | None = None,
        also: Sequence[Statement] = (),
    ) -> None:
        """Store the run as it stands, with all that is given, in one transaction.

        `answered` has the pending entries of held calls that a person has settled, each with the answer.
        """
        run = self.run
        number = self.number
        run.updated = time.time()
        parts = (run.target, run.settings.to_json(), run.usage, run.error, run.warnings, run.replay)
        outcome = (dumps(run.missing), dumps(run.result))
        marks = ((DISCARDED, discard), (UNDONE, undone), (REPLACED, replaced))
        statements: list[Statement] = [
            (
                _SAVE_RUN,
                [
                    [
                        run.status,
                        run.updated,
                        *map(dumps, parts),
                        *outcome,
                        run.version,
                        run.follow_up,
                        run.proposal,
                        number,
                    ]
                ],
            ),
            *self._saving(calls),
            *self._saving_pending(answered),
            (_DISCARD, [[mark, number, record] for mark, records in marks for record in records]),
            (_SAVE_CORRECTION, [[number, *astuple(correction)] for correction in corrections]),
            *also,
        ]
        if attempt:
            statements.append((_SAVE_ATTEMPT, [[number, attempt.number, dumps(attempt)]]))
        for table, data in (("bundles", bundle), ("inputs", piped)):
            if data:
                sql = f"INSERT INTO {table} VALUES (?, ?) ON CONFLICT (run) DO UPDATE SET data = excluded.data"
                statements.append((sql, [[number, data]]))
        self.database.write([statement for statement in statements if statement[1]], owner=self.owner)

    def _saving_pending(self, answered: Iterable[tuple[dict[str, Any], str]]) -> list[Statement]:
        entries = [*answered, *((entry, None) for entry in self.run.pending)]
        rows = [
            [self.number, str(entry["id"]), position, entry["kind"], dumps(entry), answer]
            for position, (entry, answer) in enumerate(entries)
        ]
        return [("DELETE FROM pending WHERE run = ? AND answer IS NULL", [[self.number]]), (_SAVE_PENDING, rows)]

    def save_calls(
        self, calls: Iterable[StoredCall], *, replaced: Sequence[int] = (), usage: bool = False, sync: bool = False
    ) -> None:
        """The quick way to store records: it touches the run's row only if its `usage` has changed."""
        statements = self._saving(calls)
        if replaced:
            statements.append((_DISCARD, [[REPLACED, self.number, record] for record in replaced]))
        if usage:
            row = [dumps(self.run.usage), time.time(), self.number]
            statements.append(("UPDATE runs SET usage = ?, updated = ? WHERE number = ?", [row]))
        self.database.write(statements, sync=sync, owner=self.owner)

    def _saving(self, calls: Iterable[StoredCall]) -> list[Statement]:
        rows: dict[str, list[Sequence[Any]]] = {}
        replayed = []
        for call in calls:
            if call.repeats is not None:
                replayed.append(call)
                continue
            values = (self.number, *_columns(call))
            sql, present = _insert(tuple(map(type, values)))
            rows.setdefault(sql, []).append(present(values))
        replayed.sort(key=attrgetter("id"))
        for start in range(0, len(replayed), _PACK_SIZE):
            rows.setdefault(_SAVE_PACK, []).append([self.number, *packed(replayed[start : start + _PACK_SIZE])])
        return list(rows.items())

    def outcome(self, record: int) -> str:
        sql = "SELECT outcome FROM calls WHERE run = ? AND id = ?"
        rows = self.database.read(sql, (self.number, record))
        return rows[0][0] if rows else ""

    def cancel_requested(self) -> bool:
        """Also true once the run has a newer claim, so that a host that has lost it stops."""
        sql = "SELECT 1 FROM runs WHERE number = ? AND epoch = ? AND cancel = 0"
        return not self.database.read(sql, [self.number, self.owner.epoch])


@functools.cache
def _insert(types: tuple[type, ...]) -> tuple[str, Callable[[Sequence[Any]], Any]]:
    """The SQL for a row with values of these types, and what picks its parameters. Binding None is slow in sqlite3."""
    names = ["run", *CALL_COLUMNS]
    present = [index for index, kind in enumerate(types) if kind is not NoneType]
    sql = (
        f"INSERT INTO calls ({', '.join(names[index] for index in present)}) VALUES ({', '.join('?' * len(present))}) "
        f"ON CONFLICT (run, id) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in _CHANGING)}"
    )
    return sql, itemgetter(*present)
