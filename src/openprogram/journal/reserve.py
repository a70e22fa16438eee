"""A little disk space that is set aside, since even deleting from the journal has to write."""

import contextlib
import os
from pathlib import Path

_BYTES = 2**19


def keep_reserve(folder: Path) -> None:
    """If there is no room for it now, the next process tries again."""
    with contextlib.suppress(OSError), open(folder / "reserve", "xb") as file:
        try:
            os.fchmod(file.fileno(), 0o600)
            file.write(os.urandom(_BYTES))  # zeros may take no space
        except OSError:
            release_reserve(folder)


def release_reserve(folder: Path) -> None:
    with contextlib.suppress(OSError):
        (folder / "reserve").unlink()
