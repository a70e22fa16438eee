"""What parsers made of users' files, kept in the home so that no file is parsed twice. All of it can be made again."""

import contextlib
import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

MAX_BYTES = 1 << 30

_SETUP = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = 8000000;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS readers (key TEXT, run TEXT, used REAL, PRIMARY KEY (key, run)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS readers_by_run ON readers (run);
"""
_NOTE_READER = "INSERT OR REPLACE INTO readers VALUES (?, ?, ?)"
_WAIT_SECONDS = 2
_PASSING_FAULTS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL")


class ParseCache:
    """No fault of it reaches a run: what it cannot give is parsed again, and a damaged file is started anew."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "parsed.db"
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def get(self, key: str, run_id: str) -> str | None:
        with self._lock, self._surviving(), self._connected() as database:
            for (data,) in database.execute("SELECT data FROM results WHERE key = ?", [key]).fetchall():
                database.execute(_NOTE_READER, [key, run_id, time.time()])
                return zlib.decompress(data).decode()
        return None

    def put(self, key: str, run_id: str, text: str) -> None:
        data = zlib.compress(text.encode(), 1)
        with self._lock, self._surviving(), self._connected() as database:
            database.execute("INSERT OR REPLACE INTO results VALUES (?, ?)", [key, data])
            database.execute(_NOTE_READER, [key, run_id, time.time()])
            _make_room(database)

    def forget(self, run_ids: Sequence[str]) -> None:
        """Erase what only these runs read. If that fails, everything goes."""
        if not self._path.exists():
            return
        with self._lock:
            try:
                with self._connected() as database:
                    for run_id in run_ids:
                        keys = database.execute("SELECT key FROM readers WHERE run = ?", [run_id]).fetchall()
                        database.execute("DELETE FROM readers WHERE run = ?", [run_id])
                        unread = "NOT EXISTS (SELECT 1 FROM readers WHERE readers.key = results.key)"
                        database.executemany(f"DELETE FROM results WHERE key = ? AND {unread}", keys)
                is_blocked, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            except (sqlite3.Error, OSError):
                is_blocked = True
            if is_blocked:
                self._remove()

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            if not self._path.exists():
                os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._connection = sqlite3.connect(self._path, _WAIT_SECONDS, check_same_thread=False)
            self._connection.executescript(_SETUP)
        return self._connection

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, zlib.error, OSError, TypeError, ValueError) as error:
            self._disconnect()
            if not getattr(error, "sqlite_errorname", "").startswith(_PASSING_FAULTS):
                self._remove()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _remove(self) -> None:
        self._disconnect()
        for suffix in ("", "-wal", "-shm"):
            with contextlib.suppress(OSError):
                os.unlink(f"{self._path}{suffix}")


def _make_room(database: sqlite3.Connection) -> None:
    """Past the limit, a quarter of it is freed, from what was used longest ago."""
    (size,) = database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
    if size <= MAX_BYTES:
        return
    oldest = "SELECT key, LENGTH(data) FROM results JOIN readers USING (key) GROUP BY key ORDER BY MAX(used)"
    for key, length in database.execute(oldest).fetchall():
        if size <= MAX_BYTES * 3 // 4:
            break
        database.execute("DELETE FROM results WHERE key = ?", [key])
        database.execute("DELETE FROM readers WHERE key = ?", [key])
        size -= length
