"""Notice Python bytecode that a command would run in place of an edited source."""

import os
import time
from contextlib import suppress


def may_hide_an_edit(cache: str) -> bool:
    """Python trusts bytecode whose source has the same size and the same whole second, even if it has changed since."""
    if "/site-packages/" in cache:
        return False
    with suppress(OSError), os.scandir(cache) as entries:
        for entry in entries:
            with suppress(OSError):
                if _is_stale_but_trusted(cache, entry):
                    return True
    return False


def _is_stale_but_trusted(cache: str, bytecode: os.DirEntry[str]) -> bool:
    module = bytecode.name.partition(".")[0]
    source = os.stat(f"{os.path.dirname(cache)}/{module}.py")
    changed = source.st_ctime_ns >= bytecode.stat().st_mtime_ns or time.time() - source.st_mtime < 1
    if not changed or not bytecode.is_file(follow_symlinks=False):
        return False
    with open(os.open(bytecode, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
        recorded_mtime = file.read(12)[8:]
    return recorded_mtime == (int(source.st_mtime) & 0xFFFFFFFF).to_bytes(4, "little")
