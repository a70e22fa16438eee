"""A home as files that can be committed, and back. The journal is SQL text, and each package is a Git bundle."""

import contextlib
import hashlib
import json
import shutil
import sqlite3
from pathlib import Path

from support.packages import git

HOMES = Path(__file__).with_name("homes")
ROOT = "/stored"
"""Stands for the folder that held the home and the workspace."""


def pack(root: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    shutil.copy(root / "home/config.toml", folder)
    for package in (root / "home/workflows").iterdir():
        git(package, "bundle", "create", folder / f"{package.name}.bundle", "--all")
    with contextlib.closing(sqlite3.connect(root / "home/journal.db")) as journal:
        # The Planner's calls name the launcher of the command as their file.
        journal.execute("UPDATE calls SET file = '', line = 0 WHERE file LIKE '/%'")
        _move_file_records(journal, str(root), ROOT)
        version = journal.execute("PRAGMA user_version").fetchone()[0]
        lines = ["PRAGMA journal_mode = WAL;", *journal.iterdump(), f"PRAGMA user_version = {version};", ""]
    (folder / "journal.sql").write_text("\n".join(lines).replace(str(root), ROOT), encoding="utf-8")


def unpack(folder: Path, root: Path) -> None:
    (root / "home/workflows").mkdir(parents=True)
    shutil.copy(folder / "config.toml", root / "home")
    for bundle in folder.glob("*.bundle"):
        git(root / "home/workflows", "clone", bundle, bundle.stem)
    with contextlib.closing(sqlite3.connect(root / "home/journal.db")) as journal:
        journal.executescript((folder / "journal.sql").read_text(encoding="utf-8").replace(ROOT, str(root)))
        _move_file_records(journal, ROOT, str(root))


def _move_file_records(journal: sqlite3.Connection, old: str, new: str) -> None:
    """A file tool's key covers the workspace's path. The formula is written out here, so that it cannot drift."""

    def key(name: str, arguments: str, root: str) -> str:
        request = [name, json.loads(arguments), f"{root}/workspace"]
        return hashlib.sha256(json.dumps(request, separators=(",", ":"), sort_keys=True).encode()).hexdigest()[:32]

    query = "SELECT name, input FROM calls WHERE name IN ('read_file', 'write_file') AND key IS NOT NULL"
    with journal:
        for call in journal.execute(query).fetchall():
            moved = journal.execute("UPDATE calls SET key = ? WHERE key = ?", (key(*call, new), key(*call, old)))
            assert moved.rowcount == 1, f"{call} has another key than it used to"
