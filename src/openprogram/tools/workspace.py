"""The files that a run may touch, under the same rules with or without a sandbox."""

import builtins
import contextlib
import errno
import hashlib
import itertools
import os
import stat
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

from openprogram.agentic_programming.recording.records import hashes_read
from openprogram.core import globs
from openprogram.core.advice import advice_of, denied
from openprogram.core.disk import (
    ChangedMeanwhile,
    Signature,
    is_secret,
    overwrite,
    read_regular,
    replace_file,
    signature,
)
from openprogram.core.grants import Grants
from openprogram.core.notices import Notice
from openprogram.errors import PermissionDenied, ToolError
from openprogram.formats.documents import has_document_name, is_document, pages_of, text_of
from openprogram.formats.encodings import NotText, Warn
from openprogram.formats.jobs import Parse, parse_here
from openprogram.formats.scans import has_picture_name, is_picture
from openprogram.secrecy.files import holds_credentials
from openprogram.tools import _text

T = TypeVar("T")

PIPED = "-"
MAX_FILE_BYTES = 64 << 20
MAX_FOUND_CHARACTERS = 32 << 20

_INSTALLATION = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_LOCKS = [threading.RLock() for _ in range(64)]


class Workspace:
    """A `path` is what a caller wrote; a `name` is what `resolve` made of it. "-" names the file `piped`."""

    def __init__(self, root: str, grants: Grants, piped: str = "", parse: Parse = parse_here) -> None:
        self.parse = parse
        self._piped = piped
        self.root = os.path.realpath(root)
        self._writable = list(grants.values("write"))
        if "write" in grants:
            self._writable.insert(0, self.root)
        self.may_write = bool(self._writable)
        self._readable = [self.root, *self._writable, *grants.values("read")]

    def resolve(self, path: str, *, write: bool = False, credentials_too: bool = False) -> str:
        """The file's one name, links followed: relative inside the workspace, and absolute under another grant.

        A credential file is refused, unless the caller is to `write` or wants `credentials_too`.
        """
        path = os.fspath(path)
        if path == PIPED and self._piped:
            if write:
                raise PermissionDenied('"-" is the piped input of the run, which cannot be written')
            return PIPED
        try:
            real = os.path.realpath(os.path.join(self.root, path))
        except ValueError:
            raise ToolError(f"{path!r} is not a valid file name") from None
        inside = _within(real, self.root)
        granted = self._writable if write else self._readable
        areas = [area for area in granted if _within(real, area)]
        if write and ".git" in real.lower().split("/"):
            raise PermissionDenied(f"{path} is in a .git folder, which no --allow lets a run write")
        if not areas and inside:
            raise denied(f"Writing {path} is not permitted in this run", "write")
        if not areas:
            grant = f"{'write' if write else 'read'}={real}"
            raise denied(f"{path} is outside the workspace", grant)
        area = self.root if inside else max(areas, key=len)
        below = real[len(area) :].lstrip("/")
        is_env_file = any(map(is_secret, below.split("/"))) or (inside and is_secret(os.path.basename(path)))
        if is_env_file and real not in granted:
            cause = f"{path} is hidden from runs, like all .env* files. Pass a variable with --env NAME"
            raise PermissionDenied(cause) if write else denied(f"{cause}, or grant the file", f"read={real}")
        if not (write or credentials_too):
            self.require_shown(path, real)
        if write and _is_installation(real, area):
            raise PermissionDenied(f"{path} is in OpenProgram's own installation, which no --allow lets a run write")
        return (below or ".") if inside else real

    def is_hidden(self, name: str, real: str = "") -> bool:
        """Whether it is a credential file, by its own name or by a link's, and no grant names that very file."""
        path = os.path.join(self.root, name)
        is_one = holds_credentials(path) or (real not in ("", path) and holds_credentials(real))
        return is_one and (real or os.path.realpath(path)) not in self._readable

    def require_shown(self, name: str, real: str = "") -> None:
        if self.is_hidden(name, real):
            grant = f"read={real or os.path.realpath(self.path_of(name))}"
            raise denied(f"{name} holds credentials, so it is hidden from the file tools", grant)

    def resolve_pattern(self, pattern: str) -> str:
        """The pattern in terms of names: its leading folders are resolved, so it can be matched against writes."""
        pattern = os.fspath(pattern) or "."
        if pattern == PIPED:
            return pattern
        if pattern.startswith(self.root + "/"):  # the workspace's own name may have brackets
            pattern = "." + pattern[len(self.root) :]
        parts = pattern.split("/")
        count = len(list(itertools.takewhile(globs.is_plain, parts)))
        if count == len(parts) and not os.path.isdir(os.path.join(self.root, pattern)):
            self.resolve(pattern)
            count -= 1
        folder = "/".join([*parts[:count], ""])
        rest = "/".join(parts[count:])
        if any(".." in choice or not choice[0] for choice in globs.alternatives(rest)):
            raise PermissionDenied(f"{pattern} may lead outside the workspace. Name the folder before any wildcard")
        if folder and os.path.isfile(os.path.join(self.root, pattern)):
            self.resolve(pattern)
            real = os.path.realpath(os.path.join(self.root, folder))
            name = os.path.relpath(real, self.root) if _within(real, self.root) else real
        else:
            name = self.resolve(folder)
        if name == ".":
            return rest or "**/*"
        return os.path.join(name, rest)

    def list(self, pattern: str = "**/*", warn: Warn = None) -> builtins.list[str]:
        """The sorted names of the matching files. `listing.select` says which a `.gitignore` leaves out."""
        from openprogram.tools import listing

        pattern = self.resolve_pattern(pattern)
        if pattern == PIPED and self._piped:
            return [PIPED]
        top = self.root
        lead = ""
        if os.path.isabs(pattern):
            if os.path.isfile(pattern):
                return [pattern]
            top = max((area for area in self._readable if _within(pattern, area)), key=len)
            lead = os.path.join(top, "")
        pattern = pattern[len(lead) :]
        with _naming(lead or "."):
            found = listing.select(top, pattern)
        names = [lead + name for name in found.files] if lead else found.files
        if hidden := {lead + name for name in found.suspects if self.is_hidden(lead + name)}:
            names = [name for name in names if name not in hidden]
        names += [name for name in self._granted_env_files() if globs.matches(lead + pattern, name)]
        unreadable = {lead + name: why for name, why in found.unreadable.items()}
        skipped = [Notice(f"{name} was skipped: {why}", name, missing="file") for name, why in unreadable.items()]
        if found.links:
            names += self._behind_links([lead + link for link in found.links], lead + pattern, names, skipped)
        if warn:
            for notice in skipped:
                warn(notice)
        return sorted(names)

    def _granted_env_files(self) -> builtins.list[str]:
        """A listing leaves out all others."""
        granted = {path for path in self._readable if is_secret(os.path.basename(path)) and os.path.isfile(path)}
        return [path.removeprefix(f"{self.root}/") for path in granted]

    def _behind_links(
        self, links: builtins.list[str], pattern: str, listed: builtins.list[str], skipped: builtins.list[Notice]
    ) -> builtins.list[str]:
        """The linked files that match. A file in a linked folder is left out if it is listed under another name."""
        from openprogram.tools import listing

        matches = globs.compile_glob(pattern)
        seen = set(map(self.path_of, listed))
        entered: set[str] = set()
        found = []
        waiting = deque(sorted(links))
        while waiting:
            link = waiting.popleft()
            real = os.path.realpath(self.path_of(link))
            if not matches(link) and not os.path.isdir(real) and (os.path.exists(real) or os.path.splitext(link)[1]):
                continue
            if self.is_hidden(link, real) or any(map(is_secret, os.path.relpath(real, self.root).split("/"))):
                continue
            try:
                self.resolve(link)
                is_folder = stat.S_ISDIR(os.stat(real).st_mode)
            except OSError as error:
                skipped += _skipped_link(link, error)
                continue
            if not is_folder:
                found += [link] if os.path.isfile(real) else []
            elif real not in entered and not _within(self.path_of(link), real):
                entered.add(real)
                files, inner = listing.walk(real, lambda _: True)
                new = [name for name in files if matches(f"{link}/{name}") and f"{real}/{name}" not in seen]
                new = [name for name in new if not self.is_hidden(f"{link}/{name}", f"{real}/{name}")]
                seen.update(f"{real}/{name}" for name in new)
                found += [f"{link}/{name}" for name in new]
                waiting += [f"{link}/{name}" for name in sorted(inner)]
        return found

    def path_of(self, name: str) -> str:
        """Where the file is on disk."""
        if name == PIPED and self._piped:
            return self._piped
        return name if name.startswith("/") else f"{self.root}/{name}"

    def read_bytes(self, name: str, limit: int = MAX_FILE_BYTES) -> bytes:
        try:
            data = read_regular(self.path_of(name), limit)
        except OSError as error:
            reason = "Nothing was piped to this run" if name == PIPED and not self._piped else error.strerror
            raise OSError(error.errno, reason, name) from None
        hashes = hashes_read.get()
        if hashes is not None:
            hashes.append(hashlib.sha256(data).hexdigest())
        return data

    def read(self, name: str, warn: Warn = None, encoding: str | None = None) -> str:
        """The text, as `read_file` gives it."""
        return text_of(name, self.read_bytes(name), warn, encoding, parse=self.parse)

    def read_pages(self, name: str, warn: Warn = None) -> builtins.list[str]:
        return pages_of(name, self.read_bytes(name), warn, parse=self.parse)

    def read_each(self, tool: str, pattern: str, read: Callable[..., T], warn: Warn) -> Iterator[tuple[str, T]]:
        """Each matching file's name and content. Binary files are skipped, and unreadable ones are missing.

        Pictures are read only if the pattern asks for them, which is to say that it would not match another suffix.
        """
        names = self.list(pattern, warn)
        pattern = self.resolve_pattern(pattern)
        is_one_file = names == [pattern]
        unasked = set() if is_one_file else {name for name in names if _is_unasked_picture(name, pattern)}
        if warn and 2 * len(unasked) > len(names):
            suffix = os.path.splitext(min(unasked))[1]
            warn(Notice(f"{tool} left out the pictures in {pattern}. To read them, end the pattern with *{suffix}"))
        for name in itertools.filterfalse(unasked.__contains__, names):
            data = b""
            try:
                data = self.read_bytes(name)
                if is_one_file or has_picture_name(name) or has_document_name(name) or not is_picture(data):
                    yield name, read(name, data, warn, parse=self.parse)
            except (OSError, ToolError) as error:
                if is_one_file:
                    raise
                is_binary = isinstance(error, NotText) or is_document(name, data)
                if warn and (has_document_name(name) or has_picture_name(name) or not is_binary):
                    problem = f"{name}: {error.strerror}" if isinstance(error, OSError) else str(error)
                    warn(Notice(f"{tool} skipped a file. {problem}", name, missing="file"))

    def search(self, regex: str, pattern: str = "**/*", warn: Warn = None, *, cut: bool = False) -> builtins.list[str]:
        """The matching lines, as "name:line: text". Long ones are cut if asked."""
        finder = _text.LineFinder(regex)
        found: builtins.list[str] = []
        size = 0
        for name, text in self.read_each("search_files", pattern, text_of, warn):
            for number, line, start in finder.find(name, text):
                found.append(f"{name}:{number}: {_text.around(line, start) if cut else line}")
                size += len(found[-1])
            if size > MAX_FOUND_CHARACTERS:
                raise ToolError(f"{regex!r} finds over {MAX_FOUND_CHARACTERS >> 20} MiB of lines. Narrow the search")
        return found

    def digest(self, name: str) -> str:
        """The SHA-256 of the file's bytes, or "" if there is no such file."""
        path = self.path_of(name)
        if not os.path.isfile(path):
            return ""
        with _naming(name), open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def edited(self, name: str, old: str, new: str) -> bytes:
        """What the file would hold with its one `old` replaced by `new`."""
        return _text.edit(name, self.read_bytes(name), old, new)

    def lock(self, name: str) -> contextlib.AbstractContextManager[bool]:
        """Hold this from `edited` to `replace`, so that two branches that edit one file both take effect."""
        return _LOCKS[hash(name) % len(_LOCKS)]

    def replace(self, name: str, data: bytes, expected: str | None = None) -> None:
        """Give the file this content, all or nothing unless it has to be written in place.

        It is refused if the file no longer has the `expected` hash.
        """
        path = os.path.normpath(os.path.join(self.root, self.resolve(name, write=True)))
        before = None if expected is None else signature(path)
        with self.lock(name), _naming(name):
            if expected is not None and not expected.startswith("?") and self.digest(name) != expected:
                raise ChangedMeanwhile
            if os.path.isdir(path):
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
            if os.path.lexists(path) and not os.path.isfile(path):
                raise OSError(errno.EINVAL, "Not a regular file")
            if os.path.isfile(path) and os.stat(path).st_nlink > 1:  # a new file would leave the other names behind
                overwrite(path, data)
                return
            try:
                _replace_in_folder(path, data, before)
            except OSError as error:
                # A sandbox that grants one file does not let it be replaced, or anything be made beside it.
                if path not in self._writable or error.errno not in (errno.EROFS, errno.EACCES, errno.EBUSY):
                    raise
                overwrite(path, data)


def _is_unasked_picture(name: str, pattern: str) -> bool:
    return has_picture_name(name) and globs.matches(pattern, f"{os.path.splitext(name)[0]}.any-other")


def _skipped_link(link: str, error: OSError) -> list[Notice]:
    """A link that no grant opens is hidden by design."""
    allow = advice_of(error).allow
    is_an_editors_lock = os.path.basename(link).startswith(".#")
    if is_an_editors_lock or (isinstance(error, PermissionDenied) and not allow):
        return []
    why = "it leads out of the workspace" if allow else error.strerror
    return [Notice(f"The link {link} was skipped: {why}", link, missing="file", allow=allow[0] if allow else "")]


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def _is_installation(path: str, area: str) -> bool:
    """Python's prefix counts only when the writable area holds it: a project may well live under /usr."""
    prefixes = (os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix))
    held = [prefix for prefix in prefixes if prefix != area and _within(prefix, area)]
    return any(_within(path, folder) for folder in (_INSTALLATION, *held))


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    """Errors carry the name that the caller knows, which is the same on every machine."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, name) from None


def _replace_in_folder(path: str, data: bytes, expected: Signature | None) -> None:
    parent, name = os.path.split(path)
    with contextlib.suppress(FileExistsError):
        os.makedirs(parent)
    folder = os.open(parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        replace_file(folder, name, [data], expected=expected)
    finally:
        os.close(folder)
