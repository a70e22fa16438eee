"""Looking at what is at a path: by its hash alone, or keeping a copy."""

import contextlib
import hashlib
import itertools
import os
import stat
from collections.abc import Callable, Iterable

from openprogram.changes import tree
from openprogram.changes.store import ABSENT, Version, uncopied
from openprogram.core.disk import is_secret

MAX_FILE = 1 << 30

Keep = Callable[[Iterable[bytes]], str]


def hash_only(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def version_at(workspace: str, path: str, status: os.stat_result | None, keep: Keep = hash_only) -> Version:
    """`keep` takes the content, and names it."""
    if status is None:
        return ABSENT
    if stat.S_ISDIR(status.st_mode):
        return Version(status.st_mode, "")
    has_content = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
    if not has_content or status.st_size > MAX_FILE or any(map(is_secret, path.split("/"))):
        return uncopied(status)
    folder, name = tree.split(path)
    with contextlib.ExitStack() as stack:
        try:
            chunks = tree.chunks(stack.enter_context(tree.opened(workspace, folder)), name, status)
            first = next(chunks, b"")
        except OSError:
            return uncopied(status)
        return Version(status.st_mode, keep(itertools.chain([first], chunks)))


def current_version(workspace: str, path: str, known: Iterable[Version] = ()) -> Version:
    """What is at the path now, in a form that compares with the `known` versions, of which some may have no copy."""
    status = tree.status_of(workspace, path)
    if status and uncopied(status) in known:
        return uncopied(status)
    return version_at(workspace, path, status)


def stamp(status: os.stat_result | None) -> int:
    """It differs after any change to a file that is `disk.is_settled`."""
    return hash((status.st_ino, status.st_ctime_ns, status.st_size, status.st_mode)) if status else 0
