"""Reading and replacing files safely, for the file tools and for `undo`."""

import contextlib
import errno
import functools
import os
import stat
import zlib
from collections.abc import Callable, Iterable

TEMPORARY_SUFFIX = ".openprogram-tmp"

_EXCHANGE = 2

Signature = tuple[int, ...]


class ChangedMeanwhile(OSError):
    def __init__(self) -> None:
        super().__init__(errno.EAGAIN, "Someone else changed it just as it was to be written, so it was left as it is")


def signature(path: str, folder: int | None = None) -> Signature:
    """It changes with a file's content, but not with its name. It is empty if there is no file."""
    try:
        status = os.lstat(path, dir_fd=folder)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def is_settled(changed_ns: int, now_ns: int) -> bool:
    """Whether any later change must give a file another time than this. Some file systems count in whole seconds."""
    has_fine_clock = changed_ns % 1_000_000_000 != 0
    margin_ns = 50_000_000 if has_fine_clock else 2_000_000_000
    return now_ns - changed_ns > margin_ns


def is_secret(name: str) -> bool:
    """Whether one part of a path is among the `.env*` names that no run sees."""
    return name[:4].lower() == ".env"


def read_regular(path: str, limit: int) -> bytes:
    """A file's bytes. Raises OSError for a pipe, a device or a folder, and past `limit` bytes."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        status = os.fstat(descriptor)
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", path)
        if status.st_size > limit:
            raise OSError(errno.EFBIG, f"Larger than the limit of {limit >> 20} MiB", path)
        data = os.read(descriptor, status.st_size + 1)
        if len(data) == status.st_size:
            return data
        with open(descriptor, "rb", closefd=False) as rest:
            return data + rest.read(limit)
    finally:
        os.close(descriptor)


def temporary_name(name: str) -> str:
    """Where a file's next content waits. It is always the same, so the next write removes what a kill left."""
    return f".{zlib.crc32(os.fsencode(name)):08x}{TEMPORARY_SUFFIX}"


def replace_file(
    folder: int,
    name: str,
    chunks: Iterable[bytes],
    mode: int | None = None,
    *,
    sync: bool = True,
    expected: Signature | None = None,
) -> None:
    """Give `name`, in an open folder, new content in one step. It keeps its owner, and by default its mode.

    Raises ChangedMeanwhile, and leaves the file, if it no longer has the `expected` signature.
    """
    temporary = temporary_name(name)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(temporary, dir_fd=folder)
    try:
        old = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        old = None
    unnamed = _open_unnamed(folder)
    descriptor = unnamed or os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            if old and stat.S_ISREG(old.st_mode):
                with contextlib.suppress(OSError):
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                if mode is None:
                    mode = stat.S_IMODE(old.st_mode)
            if mode is not None and mode != stat.S_IMODE(os.fstat(descriptor).st_mode):
                os.fchmod(descriptor, mode)
            file.writelines(chunks)
            file.flush()
            if sync:
                os.fsync(descriptor)
            if unnamed:
                os.link(f"/proc/self/fd/{descriptor}", temporary if old else name, dst_dir_fd=folder)
        if old or not unnamed:
            _put_in_place(folder, temporary, name, expected)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary, dir_fd=folder)
        raise
    if sync:
        os.fsync(folder)


def _put_in_place(folder: int, temporary: str, name: str, expected: Signature | None) -> None:
    """A check before a rename would miss an edit between the two. So the files are swapped, and the old one checked."""
    if expected is not None and signature(name, folder) != expected:
        raise ChangedMeanwhile
    if not (expected and _swap(folder, temporary, name)):
        os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    elif signature(temporary, folder) == expected:
        os.unlink(temporary, dir_fd=folder)
    else:
        _swap(folder, temporary, name)
        raise ChangedMeanwhile


def _swap(folder: int, one: str, other: str) -> bool:
    """False where the system cannot."""
    rename = _renameat2()
    return rename is not None and rename(folder, os.fsencode(one), folder, os.fsencode(other), _EXCHANGE) == 0


@functools.cache
def _renameat2() -> Callable[..., int] | None:
    import ctypes

    return getattr(ctypes.CDLL(None), "renameat2", None)


def overwrite(path: str, data: bytes) -> None:
    """Write in place, which keeps hard links but is not atomic. A full disk leaves the old content whole."""
    with open(path, "r+b", buffering=0) as raw:
        size = raw.seek(0, os.SEEK_END)
        try:
            _write_all(raw.fileno(), data[size:], size)
        except OSError:
            raw.truncate(size)
            raise
        _write_all(raw.fileno(), data[:size], 0)
        raw.truncate(len(data))
        os.fsync(raw.fileno())


def _write_all(descriptor: int, data: bytes, offset: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, data[done:], offset + done)


def _open_unnamed(folder: int) -> int | None:
    """A file that vanishes with the process unless it is linked, where the system has such files."""
    if hasattr(os, "O_TMPFILE") and os.path.exists(f"/proc/self/fd/{folder}"):
        with contextlib.suppress(OSError):
            return os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o666, dir_fd=folder)
    return None
