"""What Git needs beyond the workspace, when that is a worktree, a submodule or a subfolder of a repository."""

import os
import re
import shlex
import shutil
from contextlib import suppress

from openprogram.core.disk import read_regular
from openprogram.core.settings import Settings
from openprogram.sandbox.policy import Policy, access, parents, within, writable_paths

_MAX_BYTES = 1 << 20
_MAX_INDEX_BYTES = 256 << 20
_ASSUME_UNCHANGED = 0x80


def readable_paths(settings: Settings) -> list[str]:
    """The Git folder of a worktree or submodule that the run may read whole. An ordinary `.git` shows as much."""
    top = _repository_root(settings)
    if top is None or not _is_granted(top, settings):
        return []
    folder = _linked_folder(top)
    if folder is None:
        return []
    # A run can write a .git file, so the link counts only if a folder that it cannot write links back.
    if any(within(folder, path) for path in (top, *writable_paths(settings))):
        return []
    is_worktree = os.path.realpath(os.path.join(folder, _read_text(f"{folder}/gitdir"))) == os.path.join(top, ".git")
    named = re.findall(r'^\s*worktree = "?(.+?)"?$', _read_text(f"{folder}/config"), re.MULTILINE)
    is_submodule = top in (os.path.realpath(os.path.join(folder, path)) for path in named)
    shared = _shared_folder(folder)  # a bare repository may hold its worktrees, and so other people's files
    return [shared] if (is_worktree or is_submodule) and not within(top, shared) else []


def why_git_fails(settings: Settings) -> str | None:
    """What keeps a command from reading the workspace's repository, and the cure. None if nothing does."""
    top = _repository_root(settings)
    if top is None or settings.no_sandbox:
        return None
    if not _is_granted(top, settings):
        needed = [top]
    else:
        folder = _shared_folder(_linked_folder(top) or os.path.realpath(os.path.join(top, ".git")))
        borrowed = _read_text(f"{folder}/objects/info/alternates").splitlines()
        needed = [folder, *(os.path.realpath(os.path.join(folder, "objects", path)) for path in borrowed)]
    opened = readable_paths(settings)
    if missing := [path for path in needed if path not in opened and not _is_granted(path, settings)]:
        flags = " ".join(f"--allow read={shlex.quote(path)}" for path in missing)
        return f"Git cannot see this workspace's repository, which lies outside it. To let commands read it: {flags}"
    return None


def index_without_secrets(policy: Policy) -> dict[str, str]:
    """The repository's index, and a copy to show in its place, if Git tracks a hidden file such as `.env.example`.

    The copy marks those files as unchanged. Otherwise `git diff` would stop at the first, which it cannot read.
    """
    index = f"{policy.workspace}/.git/index"
    hidden = [path for path, level in policy.rules.items() if level == "hidden" and within(path, policy.workspace)]
    if not hidden or os.path.realpath(index) != index or access(policy.rules, index) != "read":
        return {}
    try:
        original = read_regular(index, _MAX_INDEX_BYTES)
    except OSError:
        return {}
    marked = bytearray(original)
    for path in hidden:
        name = os.fsencode(os.path.relpath(path, policy.workspace))
        flags_at = original.find(len(name).to_bytes(2) + name + b"\0")
        if flags_at > 0:
            marked[flags_at] |= _ASSUME_UNCHANGED
    if marked == original:
        return {}
    copy = f"{os.path.dirname(policy.scratch)}/index"
    with open(copy, "wb") as file:
        file.write(marked)
    shutil.copystat(index, copy)  # Git reads again the files that are as new as its index
    return {index: copy}


def _repository_root(settings: Settings) -> str | None:
    workspace = os.path.realpath(settings.workspace)
    places = (workspace, *parents(workspace))
    return next((place for place in places if os.path.exists(os.path.join(place, ".git"))), None)


def _is_granted(path: str, settings: Settings) -> bool:
    granted = (os.path.realpath(settings.workspace), *settings.grants.values("read"), *writable_paths(settings))
    return any(within(path, folder) for folder in granted)


def _linked_folder(top: str) -> str | None:
    link = _read_text(os.path.join(top, ".git"))
    return os.path.realpath(os.path.join(top, link.removeprefix("gitdir: "))) if link.startswith("gitdir: ") else None


def _shared_folder(folder: str) -> str:
    """A worktree's Git folder is REPOSITORY/worktrees/NAME."""
    above = os.path.dirname(folder)
    return os.path.dirname(above) if os.path.basename(above) == "worktrees" else folder


def _read_text(path: str) -> str:
    with suppress(OSError):
        return os.fsdecode(read_regular(path, _MAX_BYTES).replace(b"\0", b"")).strip()
    return ""
