"""Deleting rows in small transactions. Each needs little free space, and keeps other runs waiting only for a moment."""

from collections.abc import Iterable, Iterator

from openprogram.journal.database import Database, Owner, Statement

_REMOVED = -1  # as a run's owner
_BYTES_AT_ONCE = 1 << 22
_ROWS_AT_ONCE = 50

# For each table with large rows: its key within a run, and a row's size.
_LARGE_ROWS = {
    "calls": ("id", "COALESCE(LENGTH(input), 0) + COALESCE(LENGTH(outcome), 0)"),
    "packs": ("first_id", "LENGTH(data)"),
    "chunks": ("hash", "LENGTH(data)"),
}
_SMALL_TABLES = ("attempts", "versions", "corrections", "pending", "bundles", "inputs", "events")


def hiding(number: int) -> Statement:
    """What frees a run's id and takes it off every list, so that nothing can resume it with half its records."""
    sql = f"""UPDATE runs SET id = ' removed ' || number, owner = {_REMOVED}, status = 'cancelled'
        WHERE number = ? OR owner = ?"""
    return sql, [[number, number]]


def delete_hidden_runs(database: Database) -> None:
    """Also those whose removal was cut short."""
    for (number,) in database.read(f"SELECT number FROM runs WHERE owner = {_REMOVED}"):
        for table in _LARGE_ROWS:
            while rows := sizes(database, table, number, f"LIMIT {_ROWS_AT_ONCE}"):
                delete_rows(database, table, number, rows)
        for table in _SMALL_TABLES:
            database.write([(f"DELETE FROM {table} WHERE run = ?", [[number]])])
        database.write([("DELETE FROM runs WHERE number = ?", [[number]])])
        database.shrink()


def sizes(database: Database, table: str, run: int, rest: str = "") -> list[tuple[object, int]]:
    """The key and the size of a run's rows. `rest` ends the query."""
    key, size = _LARGE_ROWS[table]
    return database.read(f"SELECT {key}, {size} FROM {table} WHERE run = ? {rest}", [run])


def delete_rows(
    database: Database, table: str, run: int, rows: Iterable[tuple[object, int]], owner: Owner | None = None
) -> None:
    sql = f"DELETE FROM {table} WHERE run = ? AND {_LARGE_ROWS[table][0]} = ?"
    for keys in _batches(rows):
        database.write([(sql, [[run, key] for key in keys])], owner=owner)
        database.make_room()


def _batches(rows: Iterable[tuple[object, int]]) -> Iterator[list[object]]:
    keys: list[object] = []
    total = 0
    for key, size in rows:
        keys.append(key)
        total += size
        if total >= _BYTES_AT_ONCE or len(keys) == _ROWS_AT_ONCE:
            yield keys
            keys = []
            total = 0
    if keys:
        yield keys
