"""Access to a workspace that untrusted code may be changing: nothing here follows a link."""

import contextlib
import os
import stat
from collections.abc import Iterator

MAX_PATH = 4096

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_ON_THE_WAY = _FOLDER | getattr(os, "O_PATH", 0)  # such a folder need not be readable


def name_in(workspace: str, real_path: str) -> str:
    """A path's one name: relative inside the workspace, and absolute elsewhere."""
    return "" if real_path == workspace else real_path.removeprefix(f"{workspace}/")


def split(path: str) -> tuple[str, str]:
    """A path's folder ("" or "a/b/") and its last part."""
    folder, slash, name = path.rpartition("/")
    return folder + slash, name


def lineage(path: str) -> list[str]:
    """The folders that hold a path, outermost first, and then the path."""
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(1 if parts[0] else 2, len(parts) + 1)]


@contextlib.contextmanager
def opened(workspace: str, folder: str) -> Iterator[int]:
    parts = folder.removeprefix("/").split("/")[:-1]
    descriptor = os.open("/" if folder.startswith("/") else workspace, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for number, part in enumerate(parts, 1):
            outer = descriptor
            descriptor = os.open(part, _FOLDER if number == len(parts) else _ON_THE_WAY, dir_fd=outer)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


def make_folders(workspace: str, folder: str) -> None:
    for path in lineage(folder.removesuffix("/")) if folder else ():
        if status_of(workspace, path) is None:
            outer, name = split(path)
            with opened(workspace, outer) as descriptor:
                os.mkdir(name, dir_fd=descriptor)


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
