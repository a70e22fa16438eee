"""The journal's database for many machines: PostgreSQL, over one connection that is made again when it breaks."""

import contextlib
import hashlib
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from openprogram.errors import JournalError
from openprogram.journal import schema
from openprogram.journal.database import Fenced, Owner, Statement

T = TypeVar("T")
Cursor = psycopg.ClientCursor[tuple[Any, ...]]

RECONNECT_SECONDS = 120.0

_DEFAULTS = {
    "application_name": "openprogram",
    "connect_timeout": 4,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}
_MIGRATION_LOCK = 0x6F70656E70726F67
# Plain SQL has no `raise`, so a claim that is no longer the newest divides by zero.
_FENCE = "SELECT 1 / COUNT(*) FROM (SELECT 1 FROM runs WHERE id = ? AND epoch = ? FOR NO KEY UPDATE) held"
# The server must notice a machine that has vanished, or its locks would stay for hours.
_LOCK = """SELECT pg_try_advisory_lock(?), set_config('tcp_keepalives_idle', '10', false),
    set_config('tcp_keepalives_interval', '3', false), set_config('tcp_keepalives_count', '3', false)"""
_IS_LOCKED = """SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1
    AND (classid::bigint << 32 | objid::bigint) = ?"""


class Postgres:
    """Each transaction is sent as one message, so a process that freezes halfway leaves no row locked.

    `identity` tells this journal from any other.
    """

    def __init__(self, url: str) -> None:
        self._options = {**_DEFAULTS, **_parse(url), "client_encoding": "utf8"}
        self._where = "{host}:{port}/{dbname}".format_map({"host": "", "port": "5432", "dbname": "", **self._options})
        self._mutex = threading.RLock()
        self._held: set[int] = set()
        self._down_since: float | None = None
        self._connection: psycopg.Connection | None = None
        self._closed = False
        try:
            self.identity = self._migrate(self._cursor())
        except psycopg.Error as error:
            self.close()
            raise self._explain(error, " Check the server, and OPENPROGRAM_DATABASE_URL") from None
        except BaseException:
            self.close()
            raise

    def _migrate(self, cursor: Cursor) -> str:
        def execute(sql: str, parameters: Sequence[Any]) -> list[tuple[Any, ...]]:
            cursor.execute(_marked(sql), parameters)
            return cursor.fetchall() if cursor.description else []

        where = f"PostgreSQL {self._where}"
        version, identity = _format(cursor)
        if schema.steps_from(version, where):
            with cursor.connection.transaction():
                cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_MIGRATION_LOCK])  # processes start together
                cursor.execute("CREATE TABLE IF NOT EXISTS journal (format INTEGER NOT NULL, identity TEXT NOT NULL)")
                version, identity = _format(cursor)
                if not version:
                    identity = secrets.token_hex(6)
                    cursor.execute("CREATE SEQUENCE epochs; INSERT INTO journal VALUES (0, %s)", [identity])
                schema.apply(schema.steps_from(version, where), execute, serial="BIGSERIAL PRIMARY KEY", blob="BYTEA")
                cursor.execute("UPDATE journal SET format = %s", [len(schema.MIGRATIONS)])
        return identity

    def _cursor(self) -> Cursor:
        if self._closed:
            raise JournalError("The journal has been closed")
        if self._connection is None or self._connection.closed:
            self._connection = psycopg.connect(autocommit=True, **self._options)
            for key in self._held:  # if another has taken one meanwhile, the epoch refuses our writes
                Cursor(self._connection).execute(_marked(_LOCK), [key])
        return Cursor(self._connection)

    def _explain(self, error: Exception, advice: str = "") -> JournalError:
        cause = str(error).strip().partition("\n")[0].rpartition("failed: ")[2]  # later lines may quote a stored value
        return JournalError(f"The journal at PostgreSQL {self._where} cannot be used: {cause.rstrip('.')}.{advice}")

    def _with_reconnects(self, work: Callable[[Cursor], T]) -> T:
        """Retry while the server is down. After RECONNECT_SECONDS of that, each call gets only one try."""
        while True:
            with self._mutex:
                try:
                    result = work(self._cursor())
                except (psycopg.Error, UnicodeError) as error:
                    if self._connection and not self._connection.closed:
                        raise self._explain(error) from None
                    self._down_since = self._down_since or time.monotonic()
                    if time.monotonic() - self._down_since > RECONNECT_SECONDS:
                        raise self._explain(error, " Check the server") from None
                else:
                    self._down_since = None
                    return result
            time.sleep(0.25)

    def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return self._with_reconnects(lambda cursor: cursor.execute(_marked(sql), parameters).fetchall())

    def write(self, statements: Sequence[Statement], *, sync: bool = False, owner: Owner | None = None) -> None:
        """Every commit is synced: a record must outlive a crash of the server too."""
        if owner and owner.lost:
            raise type(owner.lost)(*owner.lost.args)
        fenced = [(_FENCE, [[owner.run_id, owner.epoch]]), *statements] if owner else statements

        def send(cursor: Cursor) -> None:
            try:
                cursor.execute(";".join(cursor.mogrify(_marked(sql), row) for sql, rows in fenced for row in rows))
            except psycopg.errors.DivisionByZero:
                assert owner is not None
                raise Fenced(f"Run {owner.run_id} was taken over or removed by another process") from None

        try:
            self._with_reconnects(send)
        except JournalError as error:
            if owner and self._down_since:
                owner.lost = error
            raise

    def next_epoch(self) -> int:
        return int(self.read("SELECT nextval('epochs')")[0][0])

    def _key(self, run_id: str) -> int:
        return int.from_bytes(hashlib.sha256(f"{self.identity}/{run_id}".encode()).digest()[:8]) >> 1

    def lock(self, run_id: str) -> Callable[[], None] | None:
        key = self._key(run_id)
        with self._mutex:  # the server would grant a lock twice to one connection
            if key in self._held or not self.read(_LOCK, [key])[0][0]:
                return None
            self._held.add(key)

        def release() -> None:
            with self._mutex, contextlib.suppress(psycopg.Error):  # a broken connection holds no lock
                self._held.discard(key)
                if self._connection:
                    self._connection.execute("SELECT pg_advisory_unlock(%s)", [key])

        return release

    def is_locked(self, run_id: str) -> bool:
        return bool(self.read(_IS_LOCKED, [self._key(run_id)]))

    def make_room(self) -> None:
        """The server needs no help."""

    def shrink(self) -> None:
        """The server's autovacuum does it."""

    def close(self) -> None:
        with self._mutex:
            self._closed = True
            if self._connection:
                self._connection.close()


def _marked(sql: str) -> str:
    return sql.replace("%", "%%").replace("?", "%s")


def _format(cursor: Cursor) -> tuple[int, str]:
    exists = cursor.execute("SELECT to_regclass('journal')").fetchall()[0][0]
    row = cursor.execute("SELECT format, identity FROM journal").fetchone() if exists else None
    return row or (0, "")


def _parse(url: str) -> dict[str, Any]:
    """Never quote the URL in an error: it holds the password, which an unescaped @ or / moves to other parts."""
    with contextlib.suppress(psycopg.Error, UnicodeError):
        options = conninfo_to_dict(url)
        ports = str(options.get("port", "")).replace(",", "")
        if "@" not in f"{options.get('host')}{options.get('dbname')}" and (ports.isdecimal() or not ports):
            return options
    raise JournalError(
        "OPENPROGRAM_DATABASE_URL is not a PostgreSQL address. Write it as "
        "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode any @ / % or space in the password"
    )
