"""A home as files that can be committed, and back. Each database is SQL text, and each package is a Git bundle.

`files.json` holds the workspaces and the copies for `undo`.
"""

import contextlib
import hashlib
import json
import shutil
import sqlite3
from pathlib import Path
from typing import NamedTuple

from release.stored_cases import HEADERS
from support.packages import git

HOMES = Path(__file__).with_name("homes")
FORMATS = sorted(folder.name for folder in HOMES.iterdir())
ROOT = "/stored"
"""Stands for the folder that held the home and the workspaces."""


class Site(NamedTuple):
    """Where a home is: the folder that holds it, and the address that its runs send to."""

    root: str
    shop: str


STORED = Site(ROOT, "shop.invalid:80")


def pack(site: Site, folder: Path) -> None:
    root = Path(site.root)
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(root / "home/config.toml", folder)
    for package in root.glob("home/workflows/*"):
        git(package, "bundle", "create", folder / f"{package.name}.bundle", "--all")
    with contextlib.closing(sqlite3.connect(root / "home/journal.db")) as journal, journal:
        # The Planner's calls name the launcher of the command as their file.
        journal.execute("UPDATE calls SET file = '', line = 0 WHERE file LIKE '/%'")
    journal_text = _moved_journal(_dump(root / "home/journal.db"), site, STORED)
    (folder / "journal.sql").write_text(journal_text, encoding="utf-8")
    if (root / "workspaces").exists():
        write_json(folder / "files.json", _files(root), site)


def unpack(folder: Path, root: Path, shop: str = STORED.shop) -> None:
    site = Site(str(root), shop)
    (root / "home/workflows").mkdir(parents=True)
    shutil.copy(folder / "config.toml", root / "home")
    for bundle in folder.glob("*.bundle"):
        git(root / "home/workflows", "clone", bundle, bundle.stem)
    journal_text = (folder / "journal.sql").read_text(encoding="utf-8")
    _restore(root / "home/journal.db", _moved_journal(journal_text, STORED, site))
    if (folder / "files.json").exists():
        for name, entry in read_json(folder / "files.json", site).items():
            _restore_entry(root / name, entry)


def write_json(path: Path, value: object, site: Site) -> None:
    text = json.dumps(value, ensure_ascii=False, indent=1)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_moved(text, site, STORED) + "\n", encoding="utf-8")


def read_json(path: Path, site: Site) -> dict:
    return json.loads(_moved(path.read_text(encoding="utf-8"), STORED, site))


def _files(root: Path) -> dict:
    files = {}
    for path in sorted([*root.glob("workspaces/**/*"), *root.glob("home/runs/**/*")]):
        name = path.relative_to(root).as_posix()
        if path.is_dir():
            files[name] = {}
        elif path.suffix == ".db":
            files[name] = {"sql": _dump(path)}
        elif path.suffix not in (".db-wal", ".db-shm"):
            files[name] = {"mode": path.stat().st_mode & 0o777, "text": path.read_text(encoding="utf-8")}
    return files


def _restore_entry(path: Path, entry: dict) -> None:
    if "sql" in entry:
        _restore(path, entry["sql"])
    elif "text" in entry:
        path.write_text(entry["text"], encoding="utf-8")
        path.chmod(entry["mode"])
    else:
        path.mkdir(parents=True)


def _dump(path: Path) -> str:
    with contextlib.closing(sqlite3.connect(path)) as database:
        version = database.execute("PRAGMA user_version").fetchone()[0]
        return "\n".join(["PRAGMA journal_mode = WAL;", *database.iterdump(), f"PRAGMA user_version = {version};", ""])


def _restore(path: Path, sql: str) -> None:
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA synchronous = OFF")
        database.executescript(sql)


def _moved(text: str, old: Site, new: Site) -> str:
    return text.replace(old.root, new.root).replace(old.shop, new.shop)


def _moved_journal(sql: str, old: Site, new: Site) -> str:
    """The journal as its release would have written it at the `new` site. Some keys cover a path or an address."""
    query = """
        SELECT calls.key, calls.name, calls.input, json_extract(runs.settings, '$.workspace')
        FROM calls JOIN runs ON calls.run = runs.number
        WHERE calls.name IN ('read_file', 'write_file', 'edit_file', 'http_request')
            AND calls.key IS NOT NULL AND calls.input IS NOT NULL
    """
    with contextlib.closing(sqlite3.connect(":memory:")) as journal:
        journal.executescript(sql)
        calls = journal.execute(query).fetchall()
    for key, name, arguments, workspace in calls:
        old_keys = _keys(name, json.loads(arguments), workspace)
        new_keys = _keys(name, json.loads(_moved(arguments, old, new)), _moved(workspace, old, new))
        assert key in old_keys, f"{name}({arguments}) has another key than it used to"
        sql = sql.replace(key, new_keys[old_keys.index(key)])
    return _moved(sql, old, new)


def _keys(name: str, arguments: dict, workspace: str) -> list[str]:
    """The call's key in each release. The formulas are written out here, so that they cannot drift."""
    if name != "http_request":
        return [_digest([name, arguments, workspace])]
    url = arguments["url"]
    headers = HEADERS[url[url.rindex("/") :]]
    lasting = {header.lower(): value for header, value in (headers or {}).items() if header != "Authorization"}
    in_format_1 = [name, {**arguments, "headers": headers}]
    in_format_2 = [name, "known by", [arguments["method"], url, arguments["json"], lasting]]
    return [_digest(in_format_1), _digest(in_format_2)]


def _digest(request: list) -> str:
    return hashlib.sha256(json.dumps(request, separators=(",", ":"), sort_keys=True).encode()).hexdigest()[:32]
