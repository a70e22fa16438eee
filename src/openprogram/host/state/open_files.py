"""For `watch`: what Linux tells of the files that other processes have open."""

import contextlib
import fcntl
import os
import signal
import stat
from pathlib import Path

Inode = tuple[int, int]


def is_open_to_write(path: str) -> bool:
    """Linux refuses a read lease on such a file. It tells that only to the file's owner."""
    if not hasattr(fcntl, "F_SETLEASE"):
        return False
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # a writer that comes now must not end us by SIGIO
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
    return False


def our_logs() -> set[Inode]:
    """The files that this process's output goes to, also through a pipeline such as `| ts | tee watch.log`."""
    readers: dict[Inode, list[Path]] = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            status = (process / "fd/0").stat()
            if stat.S_ISFIFO(status.st_mode):
                readers.setdefault(_inode(status), []).append(process / "fd")
    outputs = []
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            outputs.append(_inode(os.fstat(descriptor)))
    for output in outputs:  # grows as the pipeline is followed
        for descriptors in readers.pop(output, []):
            outputs += _written(descriptors)
    return set(outputs)


def _written(descriptors: Path) -> list[Inode]:
    """In `/proc`, a descriptor's link has the mode with which it was opened."""
    found = []
    with contextlib.suppress(OSError):
        for link in descriptors.iterdir():
            with contextlib.suppress(OSError):
                if link.lstat().st_mode & stat.S_IWUSR:
                    found.append(_inode(link.stat()))
    return found


def _inode(status: os.stat_result) -> Inode:
    return status.st_ino, status.st_dev
