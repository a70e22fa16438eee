"""Noticing plain Python's first change to files, so that a run that makes none pays nothing for `undo`."""

import os
import sys
from types import FrameType
from typing import Any

from openprogram.core.failures import OWN_FOLDER
from openprogram.core.protocol import Host

_CHANGES = {f"os.{name}" for name in ("remove", "rename", "mkdir", "rmdir", "chmod", "link", "symlink", "truncate")}
_MAY_CHANGE = {
    "os.system",
    "os.exec",
    "os.fork",
    "os.posix_spawn",
    "subprocess.Popen",
    "sqlite3.connect",
    "ctypes.dlsym",
}
_FILE_TOOLS = f"{OWN_FOLDER}tools{os.sep}"


def watch_writes(host: Host) -> None:
    reported = False

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal reported
        if reported or not _may_write(event, arguments):
            return
        frame: FrameType | None = sys._getframe()
        while frame:
            if frame.f_code.co_filename.startswith(_FILE_TOOLS):  # these say themselves what they write
                return
            frame = frame.f_back
        host.will_write()
        reported = True

    sys.addaudithook(audit)


def _may_write(event: str, arguments: tuple[Any, ...]) -> bool:
    if event != "open":
        return event in _CHANGES or event in _MAY_CHANGE
    path, _, flags = arguments
    return not isinstance(path, int) and bool(flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT))
