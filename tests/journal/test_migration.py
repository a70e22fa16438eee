"""A release's journal is migrated in PostgreSQL just as in SQLite, where `tests/release` checks what comes of it."""

import contextlib
import sqlite3

import pytest
from release.stored_home import HOMES

from openprogram.errors import JournalError
from openprogram.journal import open_journal, schema


def stored_journal(folder, version):
    folder.mkdir()
    connection = sqlite3.connect(folder / "journal.db")
    connection.executescript((HOMES / f"format-{version}/cases/journal.sql").read_text(encoding="utf-8"))
    return contextlib.closing(connection)


def everything_in(journal):
    return [
        (run, list(journal.calls(run.id, bodies=True)), journal.corrections(run.id), journal.settlements(run.id))
        for run in journal.runs()
    ]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_both_databases_migrate_alike(database, version, tmp_path, monkeypatch):
    with stored_journal(tmp_path / "old", version) as old, monkeypatch.context() as release:
        release.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:version])
        with open_journal() as journal:
            for table in ("runs", "attempts", "calls"):
                rows = old.execute(f"SELECT * FROM {table}").fetchall()
                marks = ", ".join("?" for _ in rows[0])
                journal.database.write([(f"INSERT INTO {table} VALUES ({marks})", rows)])
    with open_journal() as shared, open_journal(tmp_path / "old") as local:
        assert len(everything_in(local)) > 10
        assert everything_in(shared) == everything_in(local)


def test_a_damaged_run_is_named_and_nothing_is_changed(tmp_path):
    with stored_journal(tmp_path / "old", 2) as old:
        with old:
            old.execute("UPDATE calls SET outcome = '{' WHERE run = (SELECT number FROM runs WHERE id = 'held')")
        before = list(old.iterdump())
        with pytest.raises(JournalError, match="run held is damaged"):
            open_journal(tmp_path / "old")
        assert list(old.iterdump()) == before
