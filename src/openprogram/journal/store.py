"""Reading the journal, and taking the right to write a run."""

import hashlib
import json
import re
import secrets
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from openprogram.core.protocol import Kind
from openprogram.core.settings import Settings
from openprogram.core.wire import dumps, load
from openprogram.errors import JournalError, Refused
from openprogram.journal.call_reader import NEVER, OF_RUN, CallReader
from openprogram.journal.claim import Claim
from openprogram.journal.database import Database, Fenced, Statement
from openprogram.journal.parse_cache import ParseCache
from openprogram.journal.removal import delete_hidden_runs, hiding
from openprogram.journal.rows import (
    CALL_COLUMNS,
    CORRECTION_COLUMNS,
    RETURNED,
    Attempt,
    Correction,
    ErrorInfo,
    ReplayState,
    Run,
    Settlement,
    StoredCall,
    Target,
    Usage,
    Version,
)

_RUN_ID = re.compile(r"\w[\w.:@+=-]{0,127}")
_NEW_RUN_COLUMNS = "id, status, created, updated, worker, target, settings, usage, error, warnings, replay"
_RUN_COLUMNS = f"version, follow_up, proposal, {_NEW_RUN_COLUMNS}, missing"
_decode = json.JSONDecoder().raw_decode
_IDS_AT_ONCE = 1000
WITH_CLUSTER = "handed = 1 AND status = 'running'"
"""Such a run needs no lock to count as running: Temporal finds it a worker."""


def parse(text: str) -> Any:
    try:
        return _decode(text)[0]
    except (TypeError, ValueError):
        raise JournalError("The journal is damaged: a stored value is not JSON. Restore a copy of it") from None


def _like_pattern(text: str) -> str:
    escaped = re.sub("([!%_])", r"!\1", text.lower())
    return f"%{escaped}%"


class Busy(Refused):
    """Another process has the run."""


class Journal:
    """Runs by id. `folder` is where this machine keeps the files that go with them."""

    runs_here = True
    """False for a journal whose runs are left to other machines, which have their own keys and sandboxes."""

    def __init__(self, database: Database, folder: Path) -> None:
        self.database = database
        self._folder = folder
        self.parse_cache = ParseCache(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.parse_cache.close()
        self.database.close()

    def find(self, run_id: str) -> Run | None:
        if not _RUN_ID.fullmatch(run_id):
            return None
        rows = self.database.read(f"SELECT {_RUN_COLUMNS}, result FROM runs WHERE id = ?", [run_id])
        return self._run(rows[0]) if rows else None

    def get(self, run_id: str) -> Run:
        run = self.find(run_id)
        if run is None:
            raise Refused(f"There is no run {run_id!r}. `openprogram runs` lists them")
        return run

    def runs(
        self, *, status: str = "", containing: str = "", older_than: str = "", before: float | None = None
    ) -> Iterator[Run]:
        """Newest first, without their results. `containing` narrows them by the stored text of id, target and error."""
        where = " AND owner IS NULL"
        values: list[Any] = []
        if before is not None:
            where += " AND updated < ?"
            values += [before]
        if status:
            where += " AND status = ?"
            values += ["running" if status == "interrupted" else status]
        if containing:
            where += " AND (LOWER(id) LIKE ? ESCAPE '!' OR LOWER(target || error) LIKE ? ESCAPE '!')"
            stored = dumps(containing)[1:-1]
            as_id = containing if _RUN_ID.fullmatch(containing) else stored
            values += [_like_pattern(as_id), _like_pattern(stored)]
        if _RUN_ID.fullmatch(older_than):
            where += " AND number < (SELECT number FROM runs WHERE id = ?)"
            values += [older_than]
        last = 2**62
        sql = f"SELECT number, {_RUN_COLUMNS}, 'null' FROM runs WHERE number < ?{where} ORDER BY number DESC LIMIT 200"
        while rows := self.database.read(sql, [last, *values]):
            for row in rows:
                run = self._run(row[1:])
                if not status or run.status == status:
                    yield run
            last = rows[-1][0]

    def runs_of(self, target: Target) -> Iterator[Run]:
        """Newest first, without their results."""
        wanted = "WHERE target = ? AND owner IS NULL ORDER BY number DESC LIMIT 1000"
        sql = f"SELECT {_RUN_COLUMNS}, 'null' FROM runs {wanted}"
        return map(self._run, self.database.read(sql, [dumps(target)]))

    def questions_about(self, run_id: str, most: int) -> list[Run]:
        """The runs that `ask` made, newest first."""
        own = "(SELECT number FROM runs WHERE id = ?)"
        wanted = f"WHERE number > {own} AND owner = {own} ORDER BY number DESC LIMIT ?"
        rows = self.database.read(f"SELECT {_RUN_COLUMNS}, result FROM runs {wanted}", [run_id, run_id, most])
        return [self._run(row) for row in rows]

    def status_counts(self) -> dict[str, int]:
        counts = dict(self.database.read("SELECT status, COUNT(*) FROM runs WHERE owner IS NULL GROUP BY status"))
        if lost := sum(1 for _ in self.runs(status="interrupted")):
            counts |= {"interrupted": lost, "running": max(0, counts.get("running", 0) - lost)}
        return counts

    def _run(self, row: tuple[Any, ...]) -> Run:
        version, follow_up, proposal, run_id, status, created, updated, worker = row[:8]
        target, settings, usage, error, warnings, replay, missing, result = map(parse, row[8:])
        if status == "running" and not self.database.is_locked(run_id):
            # It may have finished, or been handed to the cluster, between the two looks.
            for latest, handed in self.database.read("SELECT status, handed FROM runs WHERE id = ?", [run_id]):
                if latest != "running":
                    return self.get(run_id)
                status = "running" if handed else "interrupted"
        return Run(
            id=run_id,
            target=load(Target, target),
            settings=Settings.from_json(settings),
            status=status,
            result=result,
            error=load(ErrorInfo, error) if error else None,
            warnings=warnings,
            pending=[] if status in RETURNED else self._pending(run_id),
            usage=Usage(**usage),
            created=created,
            updated=updated,
            worker=worker,
            replay=load(ReplayState, replay),
            version=version,
            follow_up=follow_up,
            proposal=proposal,
            missing=missing,
        )

    def _pending(self, run_id: str) -> list[dict[str, Any]]:
        sql = f"SELECT shown FROM pending WHERE {OF_RUN} AND answer IS NULL ORDER BY position"
        return [parse(shown) for (shown,) in self.database.read(sql, [run_id])]

    def settlements(self, run_id: str) -> list[Settlement]:
        """The answers to held calls since an attempt last completed."""
        sql = f"SELECT shown, answer FROM pending WHERE {OF_RUN} AND answer IS NOT NULL"
        found = []
        for shown, answer in self.database.read(sql, [run_id]):
            entry = parse(shown)
            found.append(Settlement(entry["id"], entry["like"], answer, entry.get("change")))
        return found

    def corrections(self, run_id: str) -> list[Correction]:
        """Oldest first, with those that were discarded."""
        sql = f"SELECT {', '.join(CORRECTION_COLUMNS)} FROM corrections WHERE {OF_RUN} ORDER BY id"
        return [Correction(*row) for row in self.database.read(sql, [run_id])]

    def versions(self, run_id: str) -> list[Version]:
        """Oldest first. A migrated run has none until it is next changed."""
        rows = self.database.read(f"SELECT body FROM versions WHERE {OF_RUN} ORDER BY number", [run_id])
        return [load(Version, parse(body)) for (body,) in rows]

    def version(self, run_id: str, number: int) -> Version | None:
        rows = self.database.read(f"SELECT body FROM versions WHERE {OF_RUN} AND number = ?", [run_id, number])
        return load(Version, parse(rows[0][0])) if rows else None

    def attempts(self, run_id: str) -> list[Attempt]:
        rows = self.database.read(f"SELECT body FROM attempts WHERE {OF_RUN} ORDER BY number", [run_id])
        return [load(Attempt, parse(body)) for (body,) in rows]

    def calls(
        self,
        run_id: str,
        attempt: int | None = None,
        *,
        bodies: bool = False,
        after: int = 0,
        until: int = NEVER,
        kinds: Collection[Kind] = (),
        ids: Sequence[int] = (),
    ) -> Iterator[StoredCall]:
        """In the order in which they started. With `bodies`, a call that took a record has that record's."""
        if attempt is not None:
            first, last = self._span(run_id, attempt)
            after = max(after, first)
            until = min(until, last)
        reader = CallReader(self.database, run_id, attempt, after, until, kinds, bodies)
        return iter(reader.with_ids(ids)) if ids else reader.all()

    def calls_with_ids(self, run_id: str, ids: Sequence[int], *, bodies: bool = False) -> Iterator[StoredCall]:
        """As `calls(ids=...)`, for any number of them."""
        for start in range(0, len(ids), _IDS_AT_ONCE):
            yield from self.calls(run_id, bodies=bodies, ids=ids[start : start + _IDS_AT_ONCE])

    def _span(self, run_id: str, attempt: int) -> tuple[int, int]:
        """The positions between which an attempt's calls lie, so that reading them costs no more in a long history."""
        sql = f"SELECT number, body FROM attempts WHERE {OF_RUN} AND number IN (?, ?)"
        rows = self.database.read(sql, [run_id, attempt, attempt + 1])
        starts = {number: parse(body).get("after") for number, body in rows}
        return starts.get(attempt) or 0, starts.get(attempt + 1) or NEVER

    def call(self, run_id: str, call_id: int) -> StoredCall:
        sql = f"SELECT {', '.join(CALL_COLUMNS)} FROM calls WHERE {OF_RUN} AND id = ?"
        rows = self.database.read(sql, [run_id, call_id])
        found = [StoredCall(*row) for row in rows] or list(self.calls(run_id, bodies=True, ids=[call_id]))
        if not found:
            raise Refused(f"Run {run_id} has no call {call_id}")
        return found[0]

    def is_discarded(self, run_id: str, record: int) -> bool:
        """Also if it has been pruned."""
        return not self.database.read(
            f"SELECT 1 FROM calls WHERE {OF_RUN} AND id = ? AND discarded = 0", [run_id, record]
        )

    def bundle(self, run_id: str) -> bytes | None:
        """The run's package snapshots."""
        rows = self.database.read(f"SELECT data FROM bundles WHERE {OF_RUN}", [run_id])
        return bytes(rows[0][0]) if rows else None

    def piped(self, run_id: str) -> bytes:
        """The run's standard input."""
        rows = self.database.read(f"SELECT data FROM inputs WHERE {OF_RUN}", [run_id])
        return bytes(rows[0][0]) if rows else b""

    def run_folder(self, run_id: str) -> Path:
        return self._folder / "runs" / hashlib.sha256(run_id.encode()).hexdigest()[:32]

    def create(
        self,
        run_id: str | None,
        target: Target,
        settings: Settings,
        first: Attempt,
        bundle: bytes | None = None,
        piped: bytes = b"",
        replay: ReplayState | None = None,
        copying: Sequence[Statement] = (),
    ) -> Claim:
        """Store a new run, and claim it. The run's id and epoch are added to each row of `copying`."""
        run_id = secrets.token_hex(5) if run_id is None else run_id
        if not isinstance(run_id, str) or not _RUN_ID.fullmatch(run_id):
            raise Refused(f"{run_id!r} cannot be a run's id. Use up to 128 letters, digits and . _ - : @ + =")
        values = (
            "?, 'running', ?, ?, NULL, ?, ?, '{}', 'null', '[]', ?, 'null', ?, (SELECT number FROM runs WHERE id = ?)"
        )
        ours = "FROM runs WHERE id = ? AND epoch = ? ON CONFLICT DO NOTHING"
        stored = dumps(target), dumps(settings.to_json()), dumps(replay or ReplayState())

        version = Version(1, "task", target.name, time.time(), target, first.code)

        def statements(epoch: int) -> list[Statement]:
            row = [run_id, time.time(), time.time(), *stored, epoch, target.about]
            return [
                (
                    f"INSERT INTO runs ({_NEW_RUN_COLUMNS}, result, epoch, owner) VALUES ({values}) "
                    "ON CONFLICT DO NOTHING",
                    [row],
                ),
                (f"INSERT INTO attempts SELECT number, 1, ? {ours}", [[dumps(first), run_id, epoch]]),
                (f"INSERT INTO versions SELECT number, 1, ? {ours}", [[dumps(version), run_id, epoch]]),
                (f"INSERT INTO bundles SELECT number, ? {ours}", [[bundle, run_id, epoch]] if bundle else []),
                (f"INSERT INTO inputs SELECT number, ? {ours}", [[piped, run_id, epoch]] if piped else []),
                *((sql, [[*values, run_id, epoch] for values in rows]) for sql, rows in copying),
            ]

        return self._claim(run_id, statements, is_new=True)

    def claim(self, run_id: str) -> Claim:
        """The right to write a stored run, which one process has at a time."""
        sql = "UPDATE runs SET cancel = 0, handed = 0, epoch = ? WHERE id = ? AND epoch <= ?"
        return self._claim(self.get(run_id).id, lambda epoch: [(sql, [[epoch, run_id, epoch]])], is_new=False)

    def _claim(self, run_id: str, statements: Callable[[int], list[Statement]], *, is_new: bool) -> Claim:
        release = self.database.lock(run_id)
        if release is None:
            raise Busy(f"Run {run_id} is running in another process. Wait, or: openprogram cancel {run_id}")
        try:
            if is_new and self.find(run_id):
                raise Refused(f"Run {run_id} has just been started by another process")
            if self.database.read(f"SELECT 1 FROM runs WHERE id = ? AND {WITH_CLUSTER}", [run_id]):
                raise Busy(f"Run {run_id} is running in the cluster. Wait, or: openprogram cancel {run_id}")
            epoch = self.database.next_epoch()
            self.database.write(statements(epoch))
            run = self.get(run_id)
            if run.status == "running" and not is_new:  # its last process died, and the lock that was seen is ours
                run.status = "interrupted"
            [(number,)] = self.database.read("SELECT number FROM runs WHERE id = ?", [run_id])
            return Claim(self.database, number, run, epoch, release)
        except BaseException:
            release()
            raise

    def request_cancel(self, run_id: str) -> None:
        self.database.write([("UPDATE runs SET cancel = 1 WHERE id = ?", [[run_id]])])

    def withdraw(self, run_id: str) -> None:
        """Cancel a run that is with the cluster, without its worker's help. That worker can write no more."""
        sql = f"UPDATE runs SET status = 'cancelled', error = ?, updated = ?, epoch = ? WHERE id = ? AND {WITH_CLUSTER}"
        error = dumps(ErrorInfo("Cancelled", "The run was cancelled"))
        self.database.write([(sql, [[error, time.time(), self.database.next_epoch(), run_id]])])

    def delete(self, claim: Claim) -> None:
        """The run is gone at once, with the questions about it. Its space is then given back a little at a time."""
        owned = self.database.read("SELECT id FROM runs WHERE owner = ?", [claim.number])
        run_ids = [run_id for (run_id,) in [*owned, (claim.run.id,)]]
        folders = list(map(self.run_folder, run_ids))
        self.parse_cache.forget(run_ids)
        try:
            self.database.write([hiding(claim.number)], owner=claim.owner)
        except Fenced:
            if self.find(claim.run.id):  # otherwise the first try went through, and only its reply was lost
                raise
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        delete_hidden_runs(self.database)
