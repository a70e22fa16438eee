"""The journal's database on one machine: SQLite in WAL mode, with a lock file for each live run."""

import contextlib
import fcntl
import hashlib
import math
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from openprogram.errors import JournalError
from openprogram.journal import schema
from openprogram.journal.database import Owner, Statement

BUSY_SECONDS = 10.0

_PAGES_AT_ONCE = 128
_PAUSE_SECONDS = 0.001

_ADVICE = {
    sqlite3.SQLITE_FULL: "the disk is full. Free some space",
    sqlite3.SQLITE_IOERR: "the disk is full or failing. Free some space",
    sqlite3.SQLITE_BUSY: "it is locked by another program. Close that program",
    sqlite3.SQLITE_CORRUPT: "it is damaged. Restore a copy, or move it away to start an empty one",
    sqlite3.SQLITE_NOTADB: "it is damaged. Restore a copy, or move it away to start an empty one",
}


_open: dict[tuple[int, Path], "SQLite"] = {}
_opening = threading.Lock()


class SQLite:
    @classmethod
    def shared(cls, folder: Path) -> "SQLite":
        """The process's one connection to that journal. It stays open until each caller has closed it."""
        with _opening:
            if database := _open.get((os.getpid(), folder)):
                database._users += 1
                return database
            return _open.setdefault((os.getpid(), folder), cls(folder))

    def __init__(self, folder: Path) -> None:
        self._users = 1
        self._path = folder / "journal.db"
        self._locks = folder / "locks"
        self._mutex = threading.Lock()
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._locks.mkdir(exist_ok=True)
            _make_private(folder)
            self._db = sqlite3.connect(self._path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
            try:
                if self._migrations():
                    self._migrate()
                self._db.execute("PRAGMA synchronous = NORMAL")
                self._db.execute("PRAGMA secure_delete = FAST")  # or deleting would write as much as it frees
            except BaseException:
                self._db.close()
                raise
        except (OSError, sqlite3.Error) as error:
            raise self._explain(error) from None

    def _migrations(self) -> list[schema.Step]:
        return schema.steps_from(self._db.execute("PRAGMA user_version").fetchone()[0], str(self._path))

    def _migrate(self) -> None:
        with open(self._locks / "migration", "w") as guard:  # a change to WAL mode does not wait for other processes
            fcntl.flock(guard, fcntl.LOCK_EX)
            if migrations := self._migrations():
                self._db.execute("PRAGMA auto_vacuum = INCREMENTAL")
                self._db.execute("PRAGMA journal_mode = WAL")
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    schema.apply(migrations, self._execute, serial="INTEGER PRIMARY KEY AUTOINCREMENT", blob="BLOB")
                    self._db.execute(f"PRAGMA user_version = {len(schema.MIGRATIONS)}")

    def _execute(self, sql: str, parameters: Sequence[Any]) -> list[tuple[Any, ...]]:
        return self._db.execute(sql, parameters).fetchall()

    def _explain(self, error: Exception) -> JournalError:
        advice = _ADVICE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
        cause = f"{advice} ({error})" if advice else str(error)
        return JournalError(f"The journal at {self._path} cannot be used: {cause}")

    def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self._mutex:
            try:
                return self._execute(sql, parameters)
            except sqlite3.Error as error:
                raise self._explain(error) from None

    def write(self, statements: Sequence[Statement], *, sync: bool = False, owner: Owner | None = None) -> None:
        with self._mutex:
            try:
                if sync:
                    self._db.execute("PRAGMA synchronous = FULL")
                try:
                    self._transact(statements)
                finally:
                    if sync:
                        self._db.execute("PRAGMA synchronous = NORMAL")
            except sqlite3.Error as error:
                raise self._explain(error) from None

    def _transact(self, statements: Sequence[Statement]) -> None:
        if len(statements) == 1 and len(statements[0][1]) == 1:  # the commonest write is its own transaction
            self._db.execute(statements[0][0], statements[0][1][0])
            return
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            for sql, rows in statements:
                self._db.executemany(sql, rows)

    def next_epoch(self) -> int:
        return 0

    def _lock_file(self, run_id: str) -> Path:
        return self._locks / hashlib.sha256(run_id.encode()).hexdigest()[:32]

    def lock(self, run_id: str) -> Callable[[], None] | None:
        path = self._lock_file(run_id)
        for _ in range(10):  # `is_locked` holds the file for an instant, and a release unlinks it
            try:
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            except OSError as error:
                raise self._explain(error) from None
            with contextlib.suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    break
            os.close(descriptor)
            time.sleep(0.02)
        else:
            return None

        def release() -> None:
            path.unlink(missing_ok=True)
            os.close(descriptor)

        return release

    def is_locked(self, run_id: str) -> bool:
        try:
            with open(self._lock_file(run_id)) as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    def make_room(self) -> None:
        with self._mutex, contextlib.suppress(sqlite3.OperationalError):
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")
        time.sleep(_PAUSE_SECONDS)

    def shrink(self) -> None:
        """Each step cuts a few free pages off the file. If it is busy, later writes reuse the space."""
        free = math.inf
        with contextlib.suppress(sqlite3.OperationalError, JournalError):
            while 0 < (left := self.read("PRAGMA freelist_count")[0][0]) < free:
                free = left
                with self._mutex:
                    self._db.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
                self.make_room()
            self.read("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with _opening:
            self._users -= 1
            if self._users > 0:
                return
            key = (os.getpid(), self._path.parent)
            if _open.get(key) is self:
                del _open[key]
        with self._mutex:
            self._db.close()


def _make_private(folder: Path) -> None:
    """The journal holds prompts, and `runs` holds copies of files. The home itself may be open to others."""
    (folder / "runs").mkdir(mode=0o700, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (folder / "journal.db").touch(0o600, exist_ok=False)
    for name in ("runs", "journal.db", "journal.db-wal", "journal.db-shm"):
        with contextlib.suppress(OSError):  # it is absent, or another user's
            mode = (folder / name).stat().st_mode
            if mode & 0o077:
                (folder / name).chmod(mode & 0o700)
