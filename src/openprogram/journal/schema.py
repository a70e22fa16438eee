"""The journal's tables, as a list of migrations. A released entry never changes: a new format appends one."""

from collections.abc import Callable

from openprogram.errors import JournalError
from openprogram.journal import format_3
from openprogram.journal.database import Transaction

Step = str | Callable[[Transaction], None]
"""SQL, with `{serial}` and `{blob}` left for the database to fill; or a function that converts rows."""

MIGRATIONS: list[list[Step]] = [
    [
        """CREATE TABLE runs (
            number {serial}, id TEXT NOT NULL UNIQUE, status TEXT NOT NULL,
            created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
            epoch BIGINT NOT NULL DEFAULT 0, cancel INTEGER NOT NULL DEFAULT 0,
            handed INTEGER NOT NULL DEFAULT 0, worker TEXT, takes INTEGER NOT NULL DEFAULT 0,
            seen DOUBLE PRECISION NOT NULL DEFAULT 0,
            usage TEXT NOT NULL, target TEXT NOT NULL, settings TEXT NOT NULL,
            error TEXT NOT NULL, warnings TEXT NOT NULL, pending TEXT NOT NULL, result TEXT NOT NULL)""",
        """CREATE TABLE attempts (
            run BIGINT NOT NULL, number INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (run, number))""",
        """CREATE TABLE calls (
            run BIGINT NOT NULL, id BIGINT NOT NULL, attempt INTEGER NOT NULL, parent BIGINT, branch TEXT NOT NULL,
            kind TEXT NOT NULL, name TEXT NOT NULL, file TEXT NOT NULL, line INTEGER NOT NULL,
            started_at DOUBLE PRECISION NOT NULL, ended_at DOUBLE PRECISION,
            key TEXT, effect TEXT, source BIGINT, state TEXT NOT NULL, ended BIGINT, discarded INTEGER NOT NULL,
            path TEXT, hash TEXT, input_tokens BIGINT NOT NULL, output_tokens BIGINT NOT NULL, cost DOUBLE PRECISION,
            input TEXT, outcome TEXT, PRIMARY KEY (run, id))""",
        "CREATE TABLE bundles (run BIGINT PRIMARY KEY, data {blob} NOT NULL)",
        """CREATE TABLE events (
            run BIGINT NOT NULL, epoch BIGINT NOT NULL, number BIGINT NOT NULL,
            at DOUBLE PRECISION NOT NULL, type TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (run, epoch, number))""",
    ],
    [
        "ALTER TABLE runs ADD COLUMN extra TEXT NOT NULL DEFAULT '{{}}'",
        "ALTER TABLE calls ADD COLUMN extra TEXT",
        "ALTER TABLE calls ADD COLUMN kept INTEGER",
        "CREATE INDEX calls_kept ON calls (run, kept, key) WHERE kept IS NOT NULL",
        "CREATE INDEX calls_by_parent ON calls (run, attempt, parent, id) WHERE kind = 'parallel' OR kind = 'item'",
        "CREATE TABLE inputs (run BIGINT PRIMARY KEY, data {blob} NOT NULL)",
    ],
    [
        "ALTER TABLE calls RENAME COLUMN hash TO file_hash",
        "ALTER TABLE calls ADD COLUMN trait TEXT",
        "ALTER TABLE calls ADD COLUMN is_glob INTEGER",
        "ALTER TABLE calls ADD COLUMN identity TEXT",
        "ALTER TABLE calls ADD COLUMN accepts TEXT",
        "ALTER TABLE calls ADD COLUMN is_doubtful INTEGER",
        "ALTER TABLE calls ADD COLUMN is_corrected INTEGER",
        "ALTER TABLE calls ADD COLUMN bound TEXT",
        "ALTER TABLE calls ADD COLUMN once_key TEXT",
        "ALTER TABLE calls ADD COLUMN inner_once TEXT",
        "ALTER TABLE calls ADD COLUMN same_as BIGINT",
        "ALTER TABLE calls ADD COLUMN is_settled INTEGER",
        "ALTER TABLE calls ADD COLUMN place BIGINT",
        "ALTER TABLE calls ADD COLUMN fork_hash TEXT",
        "ALTER TABLE calls ADD COLUMN variant TEXT",
        "ALTER TABLE calls ADD COLUMN body_hash BIGINT",
        "ALTER TABLE calls ADD COLUMN copy_number INTEGER",
        """CREATE TABLE packs (
            run BIGINT NOT NULL, first_id BIGINT NOT NULL, last_id BIGINT NOT NULL, clock BIGINT NOT NULL,
            attempt INTEGER NOT NULL, kinds TEXT NOT NULL, data {blob} NOT NULL, PRIMARY KEY (run, first_id))""",
        "ALTER TABLE calls ADD COLUMN intent TEXT",
        """CREATE TABLE corrections (
            run BIGINT NOT NULL, id BIGINT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL,
            created DOUBLE PRECISION NOT NULL, record BIGINT, identity TEXT, branch TEXT, occurrence INTEGER,
            item TEXT, fields TEXT, sources TEXT, discarded INTEGER NOT NULL, PRIMARY KEY (run, id))""",
        """CREATE TABLE pending (
            run BIGINT NOT NULL, id TEXT NOT NULL, position INTEGER NOT NULL, kind TEXT NOT NULL,
            shown TEXT NOT NULL, answer TEXT, PRIMARY KEY (run, id))""",
        """CREATE TABLE versions (
            run BIGINT NOT NULL, number INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (run, number))""",
        "CREATE TABLE chunks (run BIGINT NOT NULL, hash TEXT NOT NULL, data {blob} NOT NULL, PRIMARY KEY (run, hash))",
        "ALTER TABLE runs ADD COLUMN version INTEGER NOT NULL DEFAULT 1",
        "ALTER TABLE runs ADD COLUMN follow_up INTEGER",
        "ALTER TABLE runs ADD COLUMN proposal INTEGER",
        "ALTER TABLE runs ADD COLUMN owner BIGINT",
        "ALTER TABLE runs RENAME COLUMN extra TO replay",
        format_3.convert,
        "ALTER TABLE calls DROP COLUMN extra",
        "ALTER TABLE runs DROP COLUMN pending",
    ],
    ["ALTER TABLE runs ADD COLUMN missing TEXT NOT NULL DEFAULT '[]'"],
]


def steps_from(version: int, where: str) -> list[Step]:
    """What brings a journal of that format up to date."""
    if version > len(MIGRATIONS):
        raise JournalError(
            f"The journal at {where} has format {version}, from a newer version of OpenProgram; this one reads up to "
            f"format {len(MIGRATIONS)}. Nothing was changed. Upgrade OpenProgram"
        )
    return [step for migration in MIGRATIONS[version:] for step in migration]


def apply(steps: list[Step], transaction: Transaction, *, serial: str, blob: str) -> None:
    for step in steps:
        if callable(step):
            step(transaction)
        else:
            transaction(step.format(serial=serial, blob=blob), ())
