"""A run's folder of changes: a SQLite log, the contents that it names, and the locks that say who is using them."""

import contextlib
import fcntl
import hashlib
import os
import sqlite3
import stat
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

from openprogram.errors import JournalError

FORMAT = 6

UNKNOWN = "?unknown"
"""The content that a write left, if someone else changed the file before it could be looked at."""

MAX_SPARE_BYTES = 64 << 20
"""How much is kept of the contents that only a resume could need, which lie between a file's first and its last."""

# Paths are bytes, because a file name need not be valid text. `seen`, `open` and `moving` last for one attempt.
_MIGRATIONS = (
    """
CREATE TABLE steps (id INTEGER PRIMARY KEY, path BLOB, old_mode, old_content, new_mode, new_content, at, doubtful);
CREATE INDEX steps_by_path ON steps (path);
CREATE TABLE seen (path BLOB PRIMARY KEY, mode, content, stamp) WITHOUT ROWID;
CREATE TABLE open (path BLOB PRIMARY KEY) WITHOUT ROWID;
""",
    """
ALTER TABLE steps ADD COLUMN began;
ALTER TABLE steps ADD COLUMN shared;
ALTER TABLE steps ADD COLUMN undoing;
ALTER TABLE open ADD COLUMN since;
""",
    "ALTER TABLE steps ADD COLUMN in_place;",
    """
CREATE TABLE version_steps (
    path BLOB, version, old_mode, old_content, new_mode, new_content, PRIMARY KEY (path, version)) WITHOUT ROWID;
CREATE TABLE current_version (number);
INSERT INTO current_version VALUES (1);
INSERT OR REPLACE INTO version_steps
    SELECT path, 1, old_mode, old_content, new_mode, new_content FROM steps WHERE NOT doubtful ORDER BY id;
""",
    """
ALTER TABLE steps RENAME COLUMN shared TO unsure;
UPDATE steps SET unsure = unsure IS NOT NULL AND unsure <> '[]';
ALTER TABLE version_steps ADD COLUMN is_broken;
ALTER TABLE current_version ADD COLUMN reruns DEFAULT 0;
CREATE TABLE heads (at, version, head);
CREATE TABLE moving (path BLOB PRIMARY KEY, mode, content) WITHOUT ROWID;
CREATE TABLE writes (id INTEGER PRIMARY KEY, path BLOB, attempt, call, what, state,
    old_mode, old_content, old_time, new_mode, new_content, new_time, meant, unsure, at);
INSERT INTO writes SELECT NULL, path, 0, 0, '', 'fixed', old_mode, old_content, 0, new_mode, new_content, 0,
    new_content, 0, at FROM steps WHERE id IN (SELECT MAX(id) FROM steps WHERE NOT doubtful GROUP BY path);
""",
    "CREATE TABLE overwritten (path BLOB, content, PRIMARY KEY (path, content)) WITHOUT ROWID;",
)


class Version(NamedTuple):
    """What is at a path. `content` is "" for a folder, a SHA-256, "@offset:size" in the pack, or from `uncopied`."""

    mode: int
    content: str

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_copied(self) -> bool:
        return not self.content.startswith("?")

    @property
    def uncopied_size(self) -> int:
        """0 if this version does not record one."""
        return int(self.content.split(":")[1]) if self.content.count(":") == 2 else 0


ABSENT = Version(0, "")


class VersionStep(NamedTuple):
    """What the run's version of this `number` did to a path, in all. It `is_broken` by someone's edit in between."""

    number: int
    old: Version
    new: Version
    is_broken: bool = False


def uncopied(status: os.stat_result) -> Version:
    """The version of a file that is not copied: its inode, size and time, which a move keeps."""
    modified = 0 if stat.S_ISFIFO(status.st_mode) else status.st_mtime_ns  # using a pipe does not change it
    return Version(status.st_mode, f"?{status.st_ino}:{status.st_size}:{modified}")


@dataclass(frozen=True)
class FileChange:
    """What the run did to a path while nobody else touched it. A `doubtful` one was found after a kill.

    `began` and `at` are the times of its first and last change, in nanoseconds. An `unsure` one was found by comparing
    the files before and after a call. `undoing` says that an `undo` has started to take it back. `in_place` says that
    it was written through a hard link, and so changed the file's other names too.
    """

    id: int
    path: str
    old: Version
    new: Version
    at: int
    doubtful: bool
    began: int
    unsure: bool
    undoing: bool
    in_place: bool

    @classmethod
    def from_row(cls, row: Any) -> Self:
        at, doubtful, began, unsure, undoing, in_place = row[6:]
        return cls(
            id=row[0],
            path=os.fsdecode(row[1]),
            old=Version(*row[2:4]),
            new=Version(*row[4:6]),
            at=at,
            doubtful=bool(doubtful),
            began=began or at,
            unsure=bool(unsure),
            undoing=bool(undoing),
            in_place=bool(in_place),
        )


class Store:
    """Writes count once `commit` returns. The pack holds a scan's copies, and is dropped when an attempt ends."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._pack: BinaryIO | None = None
        self._packed = 0
        self._unswept = 0
        self.db = sqlite3.connect(folder / "changes.db", timeout=30, check_same_thread=False)
        found = self.db.execute("PRAGMA user_version").fetchone()[0]
        if found > FORMAT:
            self.db.close()
            raise JournalError(f"{folder} was written by a newer OpenProgram. Upgrade to use this run's changes")
        self.db.execute("PRAGMA synchronous = NORMAL")
        if not found:
            (folder / "contents").mkdir(exist_ok=True)
            self.db.execute("PRAGMA journal_mode = WAL")
        if found < FORMAT:
            self.db.executescript(f"BEGIN; {''.join(_MIGRATIONS[found:])} PRAGMA user_version = {FORMAT}; COMMIT;")

    def steps(self, path: str | None = None, *, reverted: bool = False) -> list[FileChange]:
        """Oldest first. `reverted` includes those that the run took back itself, such as a temporary file."""
        if path is None:
            rows = self.db.execute("SELECT * FROM steps ORDER BY id")
        else:
            rows = self.db.execute("SELECT * FROM steps WHERE path = ? ORDER BY id", [os.fsencode(path)])
        steps = map(FileChange.from_row, rows)
        return [step for step in steps if reverted or step.old != step.new]

    def add_step(
        self,
        path: str,
        old: Version,
        new: Version,
        *,
        doubtful: bool = False,
        unsure: bool = False,
        in_place: bool = False,
        is_the_versions: bool = True,
    ) -> None:
        """A step that carries on from the last one is merged with it."""
        if is_the_versions and not doubtful:
            self._add_version_step(path, old, new)
        now = time.time_ns()
        began = now
        last = next(reversed(self.steps(path, reverted=True)), None)
        if last and last.new == old and not (doubtful or last.doubtful):
            self.remove_step(last)
            old = last.old
            began = last.began
            unsure |= last.unsure
            in_place &= last.in_place
        row = (os.fsencode(path), *old, *new, now, doubtful, began, unsure, in_place)
        self.db.execute("INSERT INTO steps VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?)", row)

    def note_overwritten(self, path: str, edit: Version) -> None:
        """A person has let the run replace all of their edit, which it had not read."""
        self.db.execute("INSERT OR IGNORE INTO overwritten VALUES (?, ?)", [os.fsencode(path), edit.content])

    def was_overwritten(self, path: str, edit: Version) -> bool:
        sql = "SELECT 1 FROM overwritten WHERE path = ? AND content = ?"
        return bool(self.db.execute(sql, [os.fsencode(path), edit.content]).fetchone())

    def begin_version(self, number: int) -> None:
        """Later steps belong to this version of the run."""
        self.db.execute("UPDATE current_version SET number = ?", [number])
        self.db.commit()

    def _add_version_step(self, path: str, old: Version, new: Version) -> None:
        sql = """INSERT INTO version_steps SELECT ?, number, ?, ?, ?, ?, 0 FROM current_version WHERE true
            ON CONFLICT DO UPDATE SET new_mode = excluded.new_mode, new_content = excluded.new_content,
            is_broken = is_broken OR new_content <> excluded.old_content AND excluded.old_mode"""
        self.db.execute(sql, (os.fsencode(path), *old, *new))

    def version_steps(self, only: str | None = None) -> dict[str, list[VersionStep]]:
        """For each path, what each version of the run made of it, oldest first."""
        where, values = ("", []) if only is None else ("WHERE path = ?", [os.fsencode(only)])
        found: dict[str, list[VersionStep]] = {}
        for path, number, *states in self.db.execute(f"SELECT * FROM version_steps {where} ORDER BY version", values):
            step = VersionStep(number, Version(*states[:2]), Version(*states[2:4]), bool(states[4]))
            found.setdefault(os.fsdecode(path), []).append(step)
        return found

    def steps_of_version(self, number: int) -> list[FileChange]:
        """A broken one is doubtful."""
        unsure = {step.path for step in self.steps() if step.unsure}
        return [
            FileChange(0, path, step.old, step.new, 0, step.is_broken, 0, path in unsure, undoing=False, in_place=False)
            for path, steps in self.version_steps().items()
            for step in steps
            if step.number == number and step.old != step.new
        ]

    def remove_version_step(self, path: str, step: VersionStep) -> None:
        self.db.execute("DELETE FROM version_steps WHERE path = ? AND version = ?", [os.fsencode(path), step.number])

    def remove_step(self, step: FileChange) -> None:
        self.db.execute("DELETE FROM steps WHERE id = ?", [step.id])

    def mark_undoing(self, steps: Iterable[FileChange]) -> None:
        """Mark these steps, and no others."""
        self.db.execute("UPDATE steps SET undoing = NULL")
        self.db.executemany("UPDATE steps SET undoing = 1 WHERE id = ?", [[step.id] for step in steps])

    def pack(self, chunks: Iterable[bytes]) -> str:
        """Append a content to one big file. That is cheaper than `keep`, and most are never needed."""
        if self._pack is None:
            self._pack = (self.folder / "pack").open("ab", 1 << 20)
            self._packed = self._pack.tell()
        start = self._packed
        for chunk in chunks:
            self._packed += self._pack.write(chunk)
        return f"@{start}:{self._packed - start}"

    def keep(self, chunks: Iterable[bytes]) -> str:
        """Store a content under its hash."""
        digest = hashlib.sha256()
        incoming = self.folder / "contents" / "incoming"
        with incoming.open("wb") as file:
            for chunk in chunks:
                digest.update(chunk)
                self._unswept += file.write(chunk)
        incoming.replace(incoming.with_name(digest.hexdigest()))
        return digest.hexdigest()

    def lasting(self, version: Version) -> Version:
        """The same version, with its content copied out of the pack so that it outlasts the attempt."""
        if not version.content.startswith("@"):
            return version
        if self._pack:
            self._pack.flush()
        start, size = map(int, version.content[1:].split(":"))
        with (self.folder / "pack").open("rb") as pack:
            if os.fstat(pack.fileno()).st_size < start + size:  # lost in a power cut
                return Version(version.mode, "?lost")
            pack.seek(start)
            chunks = (pack.read(min(left, 1 << 20)) for left in range(size, 0, -(1 << 20)))
            return Version(version.mode, self.keep(chunks))

    def has(self, version: Version) -> bool:
        return version.is_copied and (self.folder / "contents" / version.content).exists()

    def size(self, version: Version) -> int:
        return (self.folder / "contents" / version.content).stat().st_size if version.content else 0

    def read(self, version: Version) -> Iterator[bytes]:
        digest = hashlib.sha256()
        with (self.folder / "contents" / version.content).open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
                yield chunk
        if digest.hexdigest() != version.content:
            raise OSError(0, "the saved copy is damaged")

    def commit(self) -> None:
        if self._pack:
            self._pack.flush()
        self.db.commit()
        if self._unswept > 256 << 20:
            self._sweep()

    def end_attempt(self) -> None:
        """Keep only what `diff` and `undo` need."""
        for table in ("seen", "open", "moving"):
            self.db.execute(f"DELETE FROM {table}")
        self.commit()
        self._sweep()
        if (self.folder / "pack").exists():
            (self.folder / "pack").unlink()
            self.db.execute("VACUUM")

    def close(self) -> None:
        self.db.close()
        if self._pack:
            self._pack.close()

    def _sweep(self) -> None:
        columns = "old_mode, old_content, new_mode, new_content"
        query = f"""WITH net AS (SELECT {columns} FROM steps WHERE (old_mode, old_content) != (new_mode, new_content)
            UNION ALL SELECT {columns} FROM version_steps)
            SELECT old_content FROM net UNION SELECT new_content FROM net UNION SELECT content FROM seen
            UNION SELECT meant FROM writes WHERE state IN ('fixed', 'held', 'open') OR meant <> new_content
            UNION SELECT old_content FROM writes WHERE state = 'open'"""
        needed = {content for (content,) in self.db.execute(query)}
        spare = set(os.listdir(self.folder / "contents")) - needed
        room = MAX_SPARE_BYTES
        newest_first = "SELECT new_content, old_content FROM writes WHERE state <> 'fixed' ORDER BY id DESC"
        for contents in self.db.execute(newest_first).fetchall() if spare else ():
            for name in spare.intersection(contents):
                room -= (self.folder / "contents" / name).stat().st_size
                if room >= 0:
                    spare.remove(name)
        for name in spare:
            (self.folder / "contents" / name).unlink()
        self._unswept = 0


def take_store(folder: Path) -> BinaryIO | None:
    """Lock the store, after waiting for another command. None if an attempt has it."""
    while True:
        if lock := _try_lock(folder / "store.lock", fcntl.LOCK_EX):
            return lock
        no_host = _try_lock(folder / "host.lock", fcntl.LOCK_SH)
        if no_host is None:
            return None
        no_host.close()
        time.sleep(0.02)


def _try_lock(path: Path, kind: int) -> BinaryIO | None:
    file = path.open("ab")
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


@contextlib.contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise JournalError(f"The copies for diff and undo in {folder} cannot be read or written: {error}") from None
