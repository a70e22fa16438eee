"""The files as they were when an attempt first ran something whose reads are unknown, such as a command."""

import contextlib
import json
import os
import shutil
import zlib
from collections.abc import Iterable
from pathlib import Path

Stamps = dict[str, int]

_FOLDER = "surroundings"


def stamps_of(workspace: str, names: Iterable[str]) -> Stamps:
    stamps = {}
    for name in names:
        with contextlib.suppress(OSError):
            status = os.stat(os.path.join(workspace, name))
            stamps[name] = hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return stamps


def save(folder: Path, attempt: int, stamps: Stamps) -> None:
    """`folder` is the run's."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    (folder / _FOLDER).mkdir(exist_ok=True)
    unfinished = folder / _FOLDER / "new"
    unfinished.write_bytes(zlib.compress(json.dumps(stamps).encode(), 1))
    unfinished.replace(unfinished.with_name(str(attempt)))


def load(folder: Path, attempt: int) -> Stamps | None:
    """None if that attempt ran on another machine, or under an earlier release."""
    try:
        stamps: Stamps = json.loads(zlib.decompress((folder / _FOLDER / str(attempt)).read_bytes()))
    except (OSError, zlib.error):
        return None
    return stamps


def forget(folder: Path) -> None:
    shutil.rmtree(folder / _FOLDER, ignore_errors=True)
