"""The journal that a cluster shares: queueing a run, taking it, and storing its events."""

import contextlib
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from openprogram.core.extras import require_extra
from openprogram.core.settings import home, machine_setting
from openprogram.core.wire import dumps
from openprogram.errors import JournalError, Refused
from openprogram.journal.call_reader import OF_RUN
from openprogram.journal.claim import Claim
from openprogram.journal.database import Database
from openprogram.journal.store import WITH_CLUSTER, Journal, parse

SILENCE_SECONDS = 4.0
"""A worker that has not renewed a claim for this long may lose the run to another."""

_NOW = "date_part('epoch', clock_timestamp())"  # the server's clock is the one that all machines share
_SILENT = f"seen < {_NOW} - {SILENCE_SECONDS}"


@dataclass(frozen=True)
class StoredEvent:
    """An event that is not a call. `position` orders a run's events; `at` is on its worker's clock."""

    position: tuple[int, int]
    at: float
    type: str
    text: str


class SharedJournal(Journal):
    def __init__(self, database: Database, identity: str, folder: Path) -> None:
        super().__init__(database, folder)
        self.identity = identity

    @classmethod
    def open(cls) -> Self:
        url = machine_setting("database_url")
        if not url:
            raise Refused("A cluster needs its PostgreSQL. Set OPENPROGRAM_DATABASE_URL, or: openprogram cluster-trial")
        require_extra("cluster", "OPENPROGRAM_DATABASE_URL")
        from openprogram.journal.postgres import Postgres

        database = Postgres(str(url).strip())
        return cls(database, database.identity, home())

    def run_folder(self, run_id: str) -> Path:
        """By number, since another machine may remove the run and use its id again."""
        rows = self.database.read("SELECT number FROM runs WHERE id = ?", [run_id])
        return self._folder / "runs" / f"{self.identity}-{rows[0][0] if rows else 0}"

    def sweep(self) -> None:
        """Remove this machine's folders of runs that were removed elsewhere."""
        for folder in self._folder.glob(f"runs/{self.identity}-*"):
            number = folder.name.rpartition("-")[2]
            if number.isdecimal() and not self.database.read("SELECT 1 FROM runs WHERE number = ?", [int(number)]):
                shutil.rmtree(folder, ignore_errors=True)

    def hand_over(self, claim: Claim) -> None:
        """From now on the run is running without a lock, and any worker may take it."""
        only = [[claim.number]]
        queue = "UPDATE runs SET handed = 1, worker = '', takes = 0, seen = 0 WHERE number = ?"
        self.database.write([("DELETE FROM events WHERE run = ?", only), (queue, only)], owner=claim.owner)
        claim.run.worker = ""

    def take(self, run_id: str, worker: str) -> Claim | None:
        """Claim a queued run, or one whose worker has stopped renewing its claim. The old worker can then not write."""
        free = f"id = ? AND {WITH_CLUSTER} AND {_SILENT}"
        if not self.database.read(f"SELECT 1 FROM runs WHERE {free}", [run_id]):
            return None
        epoch = self.database.next_epoch()
        sql = f"UPDATE runs SET epoch = ?, worker = ?, takes = takes + 1, seen = {_NOW} WHERE {free} AND epoch < ?"
        self.database.write([(sql, [[epoch, worker, run_id, epoch]])])
        rows = self.database.read("SELECT number FROM runs WHERE id = ? AND epoch = ?", [run_id, epoch])
        run = self.find(run_id) if rows else None

        def release() -> None:
            with contextlib.suppress(JournalError):  # the claim then simply expires
                self.database.write([("UPDATE runs SET seen = 0 WHERE id = ? AND epoch = ?", [[run_id, epoch]])])

        return Claim(self.database, rows[0][0], run, epoch, release) if run else None

    def is_hosted(self, run_id: str) -> bool:
        """Whether a worker holds the run. One may still add a warning to a run that has just ended."""
        return bool(self.database.read(f"SELECT 1 FROM runs WHERE id = ? AND NOT {_SILENT}", [run_id]))

    def takes(self, claim: Claim) -> int:
        """How often a worker has taken the run since it was handed over."""
        rows = self.database.read("SELECT takes FROM runs WHERE number = ?", [claim.number])
        return int(rows[0][0]) if rows else 0

    def renew(self, claims: Iterable[Claim]) -> None:
        sql = f"UPDATE runs SET seen = {_NOW} WHERE number = ? AND epoch = ? AND seen > 0"
        if rows := [[claim.number, claim.owner.epoch] for claim in claims]:
            self.database.write([(sql, rows)])

    def tell(self, claim: Claim, number: int, kind: str, text: str) -> None:
        row = [claim.number, claim.owner.epoch, number, time.time(), kind, dumps(text)]
        sql = "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        self.database.write([(sql, [row])], owner=claim.owner)

    def events(self, run_id: str, after: tuple[int, int] = (0, 0)) -> list[StoredEvent]:
        """Those since the run was last handed over."""
        sql = """SELECT e.epoch, e.number, e.at, e.type, e.body FROM events e JOIN runs r ON r.number = e.run
            WHERE r.id = ? AND (e.epoch, e.number) > (?, ?) ORDER BY e.epoch, e.number"""
        rows = self.database.read(sql, [run_id, *after])
        return [StoredEvent((epoch, number), at, kind, parse(body)) for epoch, number, at, kind, body in rows]

    def last_call_before(self, run_id: str, attempt: int) -> int:
        sql = f"""SELECT MAX(id) FROM calls WHERE {OF_RUN} AND attempt < ?
            UNION ALL SELECT MAX(last_id) FROM packs WHERE {OF_RUN} AND attempt < ?"""
        return max(int(last or 0) for (last,) in self.database.read(sql, [run_id, attempt, run_id, attempt]))
