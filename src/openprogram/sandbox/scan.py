"""Find the places in a workspace that confinement treats specially."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

_SETTLED_NS = 2_000_000_000  # the coarsest file-system clock: a younger folder may change again and keep its time
_REMEMBERED_FOLDERS = 200_000


@dataclass(frozen=True)
class Findings:
    secrets: list[str] = field(default_factory=list)  # `.env*`, and folders that cannot be searched for them
    git: list[str] = field(default_factory=list)
    bytecode: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Listing:
    version: tuple[int, int]
    folders: list[str]
    marked: list[str]


_listings: dict[str, _Listing] = {}


def scan(workspace: str) -> Findings:
    """Walk the workspace without following links. A later walk lists only the folders that have changed."""
    found = Findings()
    pending = [workspace]
    while pending:
        folder = pending.pop()
        try:
            listing = _list(folder)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            found.secrets.append(folder)
            continue
        pending += listing.folders
        for path in listing.marked:
            name = os.path.basename(path)
            if name == ".git":
                found.git.append(path)
            elif name == "__pycache__":
                found.bytecode.append(path)
                pending.append(path)
            elif not os.path.isfile(f"{path}/pyvenv.cfg"):
                found.secrets.append(path)
            elif not os.path.islink(path):  # a virtualenv that is called .env
                pending.append(path)
    return found


def git_folders(workspace: str) -> set[str]:
    """Every `.git` in the workspace, relative to it. What is there after a run and was not before, the run made."""
    return {os.path.relpath(path, workspace) for path in scan(workspace).git}


def hard_links(workspace: str, files: list[str]) -> Iterator[str]:
    """The other names that these files have in the workspace."""
    shared = {}
    for path in files:
        with suppress(OSError):
            status = os.stat(path)
            if os.path.isfile(path) and status.st_nlink > 1:
                shared[status.st_ino] = status
    pending = [workspace] if shared else []
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif entry.inode() in shared and os.path.samestat(entry.stat(), shared[entry.inode()]):
                    yield entry.path


def _list(folder: str) -> _Listing:
    status = os.lstat(folder)
    version = (status.st_ino, status.st_ctime_ns)  # unlike mtime, a run cannot set ctime back
    known = _listings.get(folder)
    if known and known.version == version:
        return known
    settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
    listing = _Listing(version, folders=[], marked=[])
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if name[0] == "." and (name == ".git" or name.startswith(".env")):
                listing.marked.append(entry.path)
            elif entry.is_dir(follow_symlinks=False):
                if name == "__pycache__":
                    listing.marked.append(entry.path)
                else:
                    listing.folders.append(entry.path)
    if settled:
        if len(_listings) >= _REMEMBERED_FOLDERS:
            _listings.clear()
        _listings[folder] = listing
    return listing
