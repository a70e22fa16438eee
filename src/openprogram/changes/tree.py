"""Access to a workspace that untrusted code may be changing: nothing here follows a link."""

import contextlib
import os
import stat
from collections.abc import Iterator

MAX_PATH = 4096

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def is_plain_name(path: str) -> bool:
    """Whether this is a relative path that stays inside the workspace and has one spelling."""
    try:
        size = len(os.fsencode(path))
    except UnicodeError:
        return False
    return size <= MAX_PATH and "\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/"))


def split(path: str) -> tuple[str, str]:
    """A path's folder ("" or "a/b/") and its last part."""
    folder, slash, name = path.rpartition("/")
    return folder + slash, name


def lineage(path: str) -> list[str]:
    """The folders that hold a path, outermost first, and then the path."""
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]


@contextlib.contextmanager
def opened(workspace: str, folder: str) -> Iterator[int]:
    descriptor = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in folder.split("/")[:-1]:
            outer = descriptor
            descriptor = os.open(part, _FOLDER, dir_fd=outer)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


def status_in(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def status_of(workspace: str, path: str) -> os.stat_result | None:
    """None if there is no such path, or it cannot be reached."""
    folder, name = split(path)
    try:
        with opened(workspace, folder) as descriptor:
            return status_in(descriptor, name or ".")
    except OSError:
        return None


def chunks(folder: int, name: str, status: os.stat_result) -> Iterator[bytes]:
    """A file's content up to the size that it had, or a link's target."""
    if stat.S_ISLNK(status.st_mode):
        yield os.fsencode(os.readlink(name, dir_fd=folder))
        return
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    try:
        left = status.st_size
        while left:
            chunk = os.read(descriptor, min(left, 1 << 20))
            if not chunk:
                break
            left -= len(chunk)
            yield chunk
    finally:
        os.close(descriptor)
