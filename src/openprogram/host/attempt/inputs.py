"""Whether the files that a record read are still as it saw them."""

import contextlib
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from openprogram.core.disk import is_settled
from openprogram.core.globs import matches
from openprogram.core.protocol import Access, FileUse
from openprogram.core.text import one_line
from openprogram.core.values import to_plain
from openprogram.core.wire import digest
from openprogram.errors import OpenProgramError
from openprogram.host.attempt.open_call import OpenCall
from openprogram.host.attempt.unknown_reads import UnknownReads
from openprogram.host.replay.branch import Branch
from openprogram.host.replay.records import Record
from openprogram.host.state.host_run import HostRun
from openprogram.journal import Attempt
from openprogram.journal.store import parse
from openprogram.tools.workspace import MAX_FILE_BYTES, PIPED, Workspace

if TYPE_CHECKING:
    from openprogram.host.attempt.files import Files

_WORTH_REMEMBERING = 1 << 16  # bytes
_NAMES_SHOWN = 10
_MOST_PLAIN_READS = 100_000
_ANY_FILE = ""


class Inputs:
    """`changed` lists the files that were read again."""

    def __init__(
        self, run: HostRun, attempt: Attempt, files: "Files | None", outcome_of: Callable[[Record], str]
    ) -> None:
        self.changed: set[str] = set()
        self.unknown = UnknownReads(run, attempt, files)
        self._edited: set[str] = set()
        self._files = files
        self.read_piped = False
        self._run = run
        self._outcome_of = outcome_of
        self._workspace = Workspace(run.settings.workspace, run.settings.grants)
        self._hashes: dict[tuple[int, ...], str] = {}
        self._folders: dict[str, str] = {}

    def left_by_run(self, path: str, record: Record | None = None) -> bool:
        """Whether the run itself changed the file, after this record read it, and nobody has since."""
        if self._files is None:
            return False
        if record is None:
            return self._files.is_as_left(path)
        return self._files.is_as_left(path, read_at=record.row.started_at, sha256=record.row.file_hash)

    def note_plain_read(self, tool: OpenCall, real_path: str, access: Access) -> None:
        """A folder's name ends in a slash. `_ANY_FILE` stands for what a program that the tool started may read."""
        name = real_path.removeprefix(f"{self._workspace.root}/")
        if access == "anything":
            self.unknown.note()
            name = _ANY_FILE
        elif access == "list":
            name = f"{name}/"
        elif access not in ("read", "look"):
            return
        tool.files_read = tool.files_read or {}
        if name not in tool.files_read and len(tool.files_read) < _MOST_PLAIN_READS:
            tool.files_read[name] = self._state_of(name)

    def _state_of(self, name: str) -> str:
        if name == _ANY_FILE:
            return ""
        with contextlib.suppress(OSError, ValueError, OpenProgramError):
            if name.endswith("/"):
                return digest(sorted(os.listdir(self._workspace.path_of(self._workspace.resolve(name)))))
            _, status = self._located(name)
            if status.st_size > MAX_FILE_BYTES:
                return f"{status.st_size} bytes, of {status.st_mtime_ns}"
        return self.hash_of(name)

    def unnamed_differences(self, record: Record, *, in_agent: bool) -> list[str]:
        """For a command, or a tool that reads with plain Python. A new file alone does not start an agent afresh."""
        if record.row.trait == "command":
            return self.unknown.changed_since(record, new_files_too=not in_agent)
        text = self._outcome_of(record) if record.effect == "read" else ""
        files_read = parse(text).get("files_read", {}) if '"files_read"' in text else {}
        found = self.unknown.changed_since(record, new_files_too=not in_agent) if _ANY_FILE in files_read else []
        for name, state in files_read.items():
            if state == self._state_of(name) or (in_agent and name.endswith("/")):
                continue
            if not (self._files and self._files.read_holds(name, state, record)):
                found.append(name)
        return found

    def hash_of(self, name: str) -> str:
        """The SHA-256 of a file's bytes, or "" if it cannot be read."""
        if name == PIPED:
            self.read_piped = True
            return self._run.claim.run.target.piped
        try:
            path, status = self._located(name)
            if not stat.S_ISREG(status.st_mode):
                return ""
            signature = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
            found = self._hashes.get(signature)
            if found is None:
                found = _sha256(path)
                if status.st_size > _WORTH_REMEMBERING and is_settled(status.st_ctime_ns, time.time_ns()):
                    self._hashes[signature] = found
        except (OSError, ValueError, OpenProgramError):
            return ""
        return found

    def _located(self, name: str) -> tuple[str, os.stat_result]:
        """The name comes from the worker, so its folder must be one that the run may read, and it may be no link."""
        folder, base = os.path.split(name)
        if folder not in self._folders:
            resolved = self._workspace.resolve(name, credentials_too=True)
            self._folders[folder] = os.path.dirname(os.path.join(self._workspace.root, resolved))
        path = f"{self._folders[folder]}/{base}"
        return path, os.lstat(path)

    def differences(self, record: Record, file: FileUse, branch: Branch, *, exact: bool, in_agent: bool) -> list[str]:
        """The files that are neither as the record read them nor, unless `exact`, as the run has left them since."""
        if file.is_glob:
            try:
                if in_agent:
                    changed = self.unknown.changed_since(record, new_files_too=False)
                    covered = [name for name in changed if matches(file.path, name)]
                    return [name for name in covered if record.row.trait != "listing" or not self.hash_of(name)]
                return list(self._glob_differences(record, file.path, branch))
            except (OSError, OpenProgramError):
                return [file.path]
        if record.row.file_hash == (file.now or self.hash_of(file.path)):
            return []
        holds = not exact and self._files and self._files.read_holds(file.path, record.row.file_hash or "", record)
        if holds and not self.left_by_run(file.path):
            self._edited.add(file.path)
        return [] if holds else [file.path]

    def _glob_differences(self, record: Record, pattern: str, branch: Branch) -> Iterator[str]:
        names = self._workspace.list(pattern)
        present = set(names)
        found = to_plain(parse(self._outcome_of(record)).get("value")) or []
        if record.row.trait == "listing":
            yield from (name for name in present.symmetric_difference(found) if not self.left_by_run(name, record))
            return
        for name in names:
            if self._touched_since(name, record):
                real = self._workspace.resolve(name)  # replay knows a write by the name that a link leads to
                if branch.horizon(FileUse(real)) > record.position or not self.left_by_run(real, record):
                    yield name
        for folder in {name[:end] for name in names for end in _positions(name, "/")}:
            status = os.stat(os.path.join(self._workspace.root, folder))
            is_moved = status.st_ctime > record.row.started_at and status.st_ctime_ns != status.st_mtime_ns
            if is_moved and not self.left_by_run(folder, record):  # the files in it keep their old times
                yield f"{folder}/"
        for sources in map(_possible_sources, found):
            if present.isdisjoint(sources) and not any(self.left_by_run(name, record) for name in sources):
                yield from sources[:1]

    def _touched_since(self, name: str, record: Record) -> bool:
        try:
            path = os.path.join(self._workspace.root, name)
            return max(os.stat(path).st_ctime, os.lstat(path).st_ctime) > record.row.started_at
        except OSError:
            return record.state == "done"

    def warnings(self) -> Iterator[str]:
        if self.changed:
            yield f"These files have changed since the run read them, so it read them again: {_listed(self.changed)}"
        if self._edited:
            yield (
                f"The run read and rewrote {_listed(self._edited)}, and it was edited afterwards. The edit stays, but "
                f"the run went on from what it had read. To start from today's files: openprogram rerun {self._run.id}"
            )


def _sha256(path: str) -> str:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    digest = hashlib.sha256()
    try:
        while chunk := os.read(descriptor, 1 << 16):
            digest.update(chunk)
    finally:
        os.close(descriptor)
    return digest.hexdigest()


def _possible_sources(match: Any) -> list[str]:
    """The file that a passage or a line of a search came from. A name may itself hold a colon."""
    return [match["path"]] if isinstance(match, dict) else [match[:end] for end in _positions(match[:4096], ":")]


def _positions(text: str, mark: str) -> Iterator[int]:
    return (index for index, character in enumerate(text) if index and character == mark)


def _listed(names: set[str]) -> str:
    shown = ", ".join(one_line(name, 200) for name in sorted(names)[:_NAMES_SHOWN])
    return shown + (f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else "")
