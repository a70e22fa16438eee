"""The files that a run may touch, under the same rules with or without a sandbox."""

import builtins
import codecs
import contextlib
import errno
import hashlib
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator

from openprogram.core import globs
from openprogram.core.advice import denied
from openprogram.core.disk import is_secret, read_regular, replace_file
from openprogram.core.grants import Grants
from openprogram.errors import PermissionDenied, ToolError
from openprogram.tools import _text, listing

MAX_FILE_BYTES = 64 << 20
MAX_FOUND_CHARACTERS = 32 << 20

_INSTALLATION = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_LOCKS = [threading.RLock() for _ in range(64)]


class Workspace:
    """A `path` is what a caller wrote; a `name` is what `resolve` made of it."""

    def __init__(self, root: str, grants: Grants) -> None:
        self.root = os.path.realpath(root)
        self._writable = [*([self.root] if "write" in grants else []), *grants.values("write")]
        self._readable = [self.root, *self._writable, *grants.values("read")]

    def resolve(self, path: str, *, write: bool = False) -> str:
        """The file's one name, links followed: relative inside the workspace, and absolute under another grant."""
        path = os.fspath(path)
        try:
            real = os.path.realpath(os.path.join(self.root, path))
        except ValueError:
            raise ToolError(f"{path!r} is not a valid file name") from None
        inside = _within(real, self.root)
        areas = [area for area in (self._writable if write else self._readable) if _within(real, area)]
        if not areas and inside:
            raise denied(f"Writing {path} is not permitted in this run", "write")
        if not areas:
            grant = f"{'write' if write else 'read'}={real}"
            raise denied(f"{path} is outside the workspace", grant)
        area = self.root if inside else max(areas, key=len)
        below = real[len(area) :].lstrip("/")
        if any(map(is_secret, below.split("/"))) or (inside and is_secret(os.path.basename(path))):
            raise PermissionDenied(f"{path} is hidden from runs, like all .env* files. Pass a variable with --env NAME")
        if write and ".git" in real.lower().split("/"):
            raise PermissionDenied(f"{path} is in a .git folder, which no --allow lets a run write")
        if write and _is_installation(real, area):
            raise PermissionDenied(f"{path} is in OpenProgram's own installation, which no --allow lets a run write")
        return (below or ".") if inside else real

    def resolve_pattern(self, pattern: str) -> str:
        """The pattern in terms of names: its leading folders are resolved, so it can be matched against writes."""
        pattern = os.fspath(pattern) or "."
        if pattern.startswith(self.root + "/"):  # the workspace's own name may have brackets
            pattern = "." + pattern[len(self.root) :]
        parts = pattern.split("/")
        count = len([*itertools.takewhile(globs.is_plain, parts)])
        if count == len(parts) and not os.path.isdir(os.path.join(self.root, pattern)):
            self.resolve(pattern)
            count -= 1
        folder, rest = "/".join([*parts[:count], ""]), "/".join(parts[count:])
        if any(".." in choice or not choice[0] for choice in globs.alternatives(rest)):
            raise PermissionDenied(f"{pattern} may lead outside the workspace. Name the folder before any wildcard")
        if folder and os.path.isfile(os.path.join(self.root, pattern)):
            self.resolve(pattern)
            real = os.path.realpath(os.path.join(self.root, folder))
            name = os.path.relpath(real, self.root) if _within(real, self.root) else real
        else:
            name = self.resolve(folder)
        return (rest or "**/*") if name == "." else os.path.join(name, rest)

    def list(self, pattern: str = "**/*") -> builtins.list[str]:
        """The sorted names of the matching files that no `.gitignore` excludes."""
        pattern = self.resolve_pattern(pattern)
        top, lead = self.root, ""
        if os.path.isabs(pattern):
            if os.path.isfile(pattern):
                return [pattern]
            top = max((area for area in self._readable if _within(pattern, area)), key=len)
            lead = os.path.join(top, "")
        pattern = pattern[len(lead) :]
        with _naming(lead or "."):
            names, links = listing.walk(top, _folder_filter(pattern))
        names += [link for link in links if self._is_readable_file(lead + link)]
        if pattern not in ("**/*", "**", ""):
            names = [*filter(globs.compile_glob(pattern).fullmatch, names)]
        names.sort()
        return [lead + name for name in names] if lead else names

    def read(self, name: str) -> str:
        return _text.decode(name, self._bytes(name))

    def search(
        self, regex: str, pattern: str = "**/*", warn: Callable[[str], None] | None = None
    ) -> builtins.list[str]:
        """The matching lines, as "name:line: text". Binary files are passed over; `warn` hears of others that are."""
        find = _text.line_finder(regex)
        names = self.list(pattern)
        named_outright = names == [self.resolve_pattern(pattern)]
        lead = "" if names and os.path.isabs(names[0]) else self.root + "/"
        found: builtins.list[str] = []
        unread, size = [], 0
        for name in names:
            data = b""
            try:
                data = read_regular(lead + name, MAX_FILE_BYTES)
                lines = find(_text.decode(name, data))
            except (OSError, ToolError):
                if named_outright:
                    self.read(name)
                if b"\0" not in data or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    unread.append(name)
                continue
            for number, line in lines:
                found.append(f"{name}:{number}: {line}")
                size += len(found[-1])
            if size > MAX_FOUND_CHARACTERS:
                raise ToolError(f"{regex!r} finds over {MAX_FOUND_CHARACTERS >> 20} MiB of lines. Narrow the search")
        if unread and warn:
            more = f" and {len(unread) - 5} more" if len(unread) > 5 else ""
            warn(f"search_files passed over {', '.join(unread[:5])}{more}: not UTF-8, too large or unreadable")
        return found

    def digest(self, name: str) -> str:
        """The SHA-256 of the file's bytes, or "" if there is no such file."""
        path = os.path.join(self.root, name)
        if not os.path.isfile(path):
            return ""
        with _naming(name), open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def edited(self, name: str, old: str, new: str) -> bytes:
        """What the file would hold with its one `old` replaced by `new`."""
        return _text.edit(name, self._bytes(name), old, new)

    def lock(self, name: str) -> contextlib.AbstractContextManager[bool]:
        """Hold this from `edited` to `replace`, so that two branches that edit one file both take effect."""
        return _LOCKS[hash(name) % len(_LOCKS)]

    def replace(self, name: str, data: bytes) -> None:
        """Give the file this content, all or nothing."""
        path = os.path.normpath(os.path.join(self.root, self.resolve(name, write=True)))
        with self.lock(name), _naming(name):
            if os.path.isdir(path):
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
            if os.path.lexists(path) and not os.path.isfile(path):
                raise OSError(errno.EINVAL, "Not a regular file")
            try:
                _replace_in_folder(path, data)
            except OSError as error:
                # A sandbox that grants one file does not let it be replaced, or anything be made beside it.
                if path not in self._writable or error.errno not in (errno.EROFS, errno.EACCES, errno.EBUSY):
                    raise
                _overwrite(path, data)

    def _bytes(self, name: str) -> bytes:
        with _naming(name):
            return read_regular(os.path.join(self.root, name), MAX_FILE_BYTES)

    def _is_readable_file(self, link: str) -> bool:
        try:
            return os.path.isfile(os.path.join(self.root, self.resolve(link)))
        except OSError:
            return False


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def _is_installation(path: str, area: str) -> bool:
    """Python's prefix counts only when the writable area holds it: a project may well live under /usr."""
    prefixes = (os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix))
    held = [prefix for prefix in prefixes if prefix != area and _within(prefix, area)]
    return any(_within(path, folder) for folder in (_INSTALLATION, *held))


def _folder_filter(pattern: str) -> Callable[[str], bool]:
    """Whether a folder ("a/b/") can hold a match."""
    reaches = []
    for parts in globs.alternatives(pattern):
        start = "".join(f"{part}/" for part in itertools.takewhile(globs.is_plain, parts))
        is_deep = "**" in parts or not {"*", "?"} & {*parts[-1]}
        reaches.append((start, sys.maxsize if is_deep else len(parts)))
    if ("", sys.maxsize) in reaches:
        return bool
    return lambda folder: any(
        start.startswith(folder) or (folder.startswith(start) and folder.count("/") < depth) for start, depth in reaches
    )


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    """Errors carry the name that the caller knows, which is the same on every machine."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, name) from None


def _replace_in_folder(path: str, data: bytes) -> None:
    parent, name = os.path.split(path)
    with contextlib.suppress(FileExistsError):
        os.makedirs(parent)
    folder = os.open(parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        replace_file(folder, name, [data])
    finally:
        os.close(folder)


def _overwrite(path: str, data: bytes) -> None:
    with open(path, "r+b") as file:
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())
