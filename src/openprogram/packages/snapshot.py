"""A package's files, read from one commit or from its working tree."""

import difflib
import keyword
import os
import stat
import tempfile
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from openprogram.core.git import find_commit, git, init_repository, read_blobs
from openprogram.core.settings import home
from openprogram.errors import Refused
from openprogram.packages.remotes import upstream_of

MAX_FILES = 10_000
MAX_BYTES = 64 * 1024 * 1024
_NEVER_PUBLISHED = ("__pycache__", "*.pyc", ".env", ".env.*", ".venv", ".*_cache", ".DS_Store")


@dataclass(frozen=True)
class Snapshot:
    """Every file of a package, by its relative path. `commit` is empty for files that are not committed."""

    name: str
    commit: str
    files: Mapping[str, bytes]
    executables: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        check_name(self.name)
        for path in self.files:
            if {"", ".", "..", ".git"} & set(path.lower().split("/")):
                raise Refused(f"{self.name} holds the path {path!r}, which is not a file of its own. Remove it.")

    def write(self, folder: Path, paths: Iterable[str] | None = None) -> None:
        if paths is None:
            paths = self.files
        for path in paths:
            target = folder / path
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(self.files[path])
            if path in self.executables:
                target.chmod(0o755)
            elif (mode := target.stat().st_mode) & 0o111:
                target.chmod(mode & 0o666)

    def differences(self, other: "Snapshot") -> list[str]:
        """The paths that differ, line endings aside: Git may have converted those on checkout."""

        def content(snapshot: Snapshot, path: str) -> bytes | None:
            return snapshot.files[path].replace(b"\r\n", b"\n") if path in snapshot.files else None

        return sorted(path for path in {*self.files, *other.files} if content(self, path) != content(other, path))


def catalog_folder() -> Path:
    return home() / "workflows"


def check_name(name: str) -> None:
    # Python normalises identifiers, so a folder spelled any other way could never be imported.
    if not name.isidentifier() or keyword.iskeyword(name) or unicodedata.normalize("NFKC", name) != name:
        raise Refused(
            f"{name!r} cannot name a package, because it is not a Python identifier. "
            "Use letters, digits and underscores, as in paper_search."
        )
    if len(name) > 64 or name.startswith("__"):
        raise Refused(f"{name!r} cannot name a package. Use at most 64 characters, and do not begin with __.")


def package_folder(name: str, wanted_by: str = "") -> Path:
    """The folder of a package that exists."""
    check_name(name)
    folder = catalog_folder() / name
    if folder.is_dir():
        return folder
    close = difflib.get_close_matches(name, os.listdir(folder.parent) if folder.parent.is_dir() else [], n=1)
    if wanted_by:
        problem = f"{wanted_by} imports workflows.{name}, but that package is missing from {folder.parent}."
    else:
        problem = f"No package {name} is in {folder.parent}."
    if close:
        problem += f" Did you mean {close[0]}?"
    raise Refused(f"{problem} Get it with `openprogram add GIT_URL`, or start it with `openprogram init {name}`.")


def committed(name: str, revision: str | None = None, wanted_by: str = "") -> Snapshot:
    """A package at a commit, branch, tag or published version; by default at HEAD."""
    folder = package_folder(name, wanted_by)
    commit = find_commit(folder, revision or "HEAD")
    if not commit and revision:
        commit = find_commit(folder, f"v{revision}")
    if not commit and revision and (upstream := upstream_of(folder)):  # a clone has only one branch as its own
        commit = find_commit(folder, f"refs/remotes/{upstream.remote}/{revision}")
    if commit:
        return read_commit(name, folder, commit)
    if revision and find_commit(folder):
        fetch = f", or get new ones with `openprogram update {name}`" if upstream_of(folder) else ""
        raise Refused(
            f"{name} has no revision {revision!r}. See its commits with `git -C {folder} log --oneline`{fetch}."
        )
    raise Refused(f"{name} has no commit, and only committed code runs. Commit it with `openprogram publish {name}`.")


def read_commit(name: str, folder: Path, commit: str) -> Snapshot:
    """The commit's own bytes: what `git archive` gives when no attribute or filter applies."""
    ids = {}
    executables = set()
    size = 0
    for entry in filter(None, git(folder, "ls-tree", "-rlz", "--full-tree", commit).split(b"\0")):
        details, _, raw_path = entry.partition(b"\t")
        mode, _, id_, length = details.decode().split()
        path = os.fsdecode(raw_path)
        if mode in ("120000", "160000"):
            raise _not_a_file(name, path, "a symbolic link" if mode == "120000" else "a link to a submodule")
        if not _is_bytecode(path):
            ids[path] = id_
            if length.isdigit():
                size += int(length)
            if mode == "100755":
                executables.add(path)
    _check_size(name, len(ids), size)
    files = dict(zip(ids, read_blobs(folder, list(ids.values())), strict=True))
    return Snapshot(name, commit, files, frozenset(executables))


def working_tree(name: str) -> Snapshot:
    """The files that publishing would commit now."""
    return read_folder(name, package_folder(name))


def _list_files(folder: Path) -> bytes:
    command = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    command += [f"--exclude={pattern}" for pattern in _NEVER_PUBLISHED]
    if (folder / ".git").exists():
        return git(folder, *command)
    with tempfile.TemporaryDirectory() as empty:
        init_repository(Path(empty))
        return git(Path(empty), f"--work-tree={folder}", "-C", str(folder), *command)


def read_folder(name: str, folder: Path) -> Snapshot:
    """The files in a folder that Git tracks or would add. It need not be a repository yet."""
    listed = _list_files(folder)
    files: dict[str, bytes] = {}
    executables = set()
    size = 0
    for path in sorted({os.fsdecode(raw) for raw in listed.split(b"\0") if raw}):
        if _is_bytecode(path) or not os.path.lexists(folder / path):
            continue
        status = (folder / path).lstat()
        if stat.S_ISDIR(status.st_mode) and not (folder / path / ".git").exists():
            continue  # a committed file that has since become a folder
        if not stat.S_ISREG(status.st_mode) or (folder / path).resolve() != folder.resolve() / path:
            raise _not_a_file(name, path, "a link or a nested repository")
        size += status.st_size
        _check_size(name, len(files) + 1, size)
        try:
            files[path] = (folder / path).read_bytes()
        except OSError as error:
            raise Refused(f"{name}/{path} cannot be read: {error.strerror}") from None
        if status.st_mode & stat.S_IXUSR:
            executables.add(path)
    return Snapshot(name, "", files, frozenset(executables))


def has_uncommitted_edits(head: Snapshot) -> bool:
    try:
        return bool(working_tree(head.name).differences(head))
    except Refused:  # the commit could be read, so whatever is wrong was added since
        return True


def _is_bytecode(path: str) -> bool:
    """Python may load cached bytecode in place of the source that was checked."""
    return "__pycache__" in path.split("/") or path.endswith(".pyc")


def _not_a_file(name: str, path: str, what: str) -> Refused:
    return Refused(f"{name}/{path} is {what}, and a snapshot holds only plain files. Put a copy in its place.")


def _check_size(name: str, files: int, size: int) -> None:
    if files > MAX_FILES or size > MAX_BYTES:
        raise Refused(
            f"{name} is over the limit of {MAX_FILES:,} files and {MAX_BYTES >> 20} MB for a package. "
            "Keep data in the workspace, or list it in .gitignore."
        )
