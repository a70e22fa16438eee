"""The journal's tables, as a list of migrations. A released entry never changes: a new format appends one."""

from openprogram.errors import JournalError

MIGRATIONS: list[list[str]] = [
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
]


def statements_from(version: int, where: str) -> list[str]:
    """What brings a journal of that format up to date, with `{serial}` and `{blob}` left for the database to fill."""
    if version > len(MIGRATIONS):
        raise JournalError(
            f"The journal at {where} has format {version}, from a newer version of OpenProgram; this one reads up to "
            f"format {len(MIGRATIONS)}. Nothing was changed. Upgrade OpenProgram"
        )
    return [statement for migration in MIGRATIONS[version:] for statement in migration]
