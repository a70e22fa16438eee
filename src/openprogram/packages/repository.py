"""The only code that changes a package's repository: creating it, committing to it, and cloning it."""

import contextlib
import fcntl
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from openprogram.core.git import GitError, find_commit, git, git_line, init_repository
from openprogram.errors import Refused
from openprogram.packages.manifest import parse_manifest, read_manifest
from openprogram.packages.snapshot import Snapshot, catalog_folder, check_name, package_folder, read_commit, read_folder
from openprogram.packages.source import entry, package_imports

_BUSY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply", "index.lock")
_COMMIT_SECONDS = 30
_FALLBACK_IDENTITY = {"NAME": "OpenProgram", "EMAIL": "openprogram@localhost"}


def require_unused(name: str) -> Path:
    """The folder that a new package would have."""
    check_name(name)
    if name == "tests":
        raise Refused("'tests' cannot name a package: its own tests folder would hide the entry. Choose another name.")
    folder = catalog_folder() / name
    if os.path.lexists(folder):
        raise Refused(f"The package {name} already exists, in {folder}. Choose another name, or move that folder away.")
    return folder


def create_repository(snapshot: Snapshot, message: str | None) -> str:
    """Make a new package, whole or not at all, and return its commit. With no message, nothing is committed."""
    require_unused(snapshot.name)
    with _staging() as staged:
        init_repository(staged)
        snapshot.write(staged)
        commit = _commit(staged, snapshot, None, message) if message else ""
        _move_in(staged, snapshot.name)
    return commit


def commit_snapshot(snapshot: Snapshot, parent: str | None, message: str, *, over: Snapshot | None = None) -> str:
    """Commit exactly these files on top of `parent`, if that is still HEAD.

    The working tree is not touched, unless it holds the snapshot `over`: then it is brought up to date.
    """
    folder = package_folder(snapshot.name)
    if not (folder / ".git").exists():
        init_repository(folder)
    with _committing(folder):
        for marker in _BUSY:
            if (folder / ".git" / marker).exists():
                raise Refused(f"Git is in the middle of something in {folder} ({marker}). Finish that, then try again.")
        if over is None:
            return _commit(folder, snapshot, parent, message)
        added = snapshot.files.keys() - over.files.keys()
        ignored = [path for path in added if os.path.lexists(folder / path)]
        if ignored:
            raise Refused(f"{folder / ignored[0]} is not in Git, and the revision would overwrite it. Move it away.")
        # The files go first. After a kill they are uncommitted edits; old files would look like a wish to revert.
        _replace_files(folder, over, snapshot)
        try:
            return _commit(folder, snapshot, parent, message)
        except Refused:
            _replace_files(folder, snapshot, over)
            raise


def _replace_files(folder: Path, old: Snapshot, new: Snapshot) -> None:
    new.write(folder, [path for path, content in new.files.items() if old.files.get(path) != content])
    for path in old.files.keys() - new.files.keys():
        (folder / path).unlink(missing_ok=True)


@contextlib.contextmanager
def _committing(folder: Path) -> Iterator[None]:
    """One commit at a time. If the last one was killed, remove the lock files that its Git left behind."""
    repository = Path(git_line(folder, "rev-parse", "--absolute-git-dir"))
    with open(repository / "openprogram-commit", "a+b", buffering=0) as mark:
        fcntl.flock(mark, fcntl.LOCK_EX)
        last = os.fstat(mark.fileno())
        if last.st_size:
            _remove_stale_locks(repository, last.st_mtime)
        mark.write(b"under way")
        try:
            yield
        except Refused:
            mark.truncate(0)
            raise
        mark.truncate(0)


def _remove_stale_locks(repository: Path, killed_commit_began: float) -> None:
    for lock in [*repository.glob("*.lock"), *repository.glob("refs/**/*.lock")]:
        with contextlib.suppress(FileNotFoundError):
            if 0 <= lock.stat().st_mtime - killed_commit_began < _COMMIT_SECONDS:
                lock.unlink()


def add_package(source: str) -> Snapshot:
    """Add the package at a Git URL or in a folder. Nothing of it runs, and nothing is left behind if it is unfit."""
    if not source.strip():
        raise Refused("Give a Git URL or a folder to add.")
    folder = Path(os.path.abspath(os.path.expanduser(source)))
    if os.path.isdir(folder) and not any(os.path.exists(folder / mark) for mark in (".git", "HEAD", "pyproject.toml")):
        raise Refused(f"{source} is no package: it has no pyproject.toml at its top.")
    if os.path.exists(folder / ".git") or not os.path.isfile(folder / "pyproject.toml"):
        return _clone(source)
    snapshot = _identified(read_folder("folder", folder), source)
    return replace(snapshot, commit=create_repository(snapshot, f"Add {snapshot.name}"))


def _identified(snapshot: Snapshot, source: str) -> Snapshot:
    if "pyproject.toml" not in snapshot.files:
        raise Refused(f"{source} is no package: it has no pyproject.toml at its top.")
    snapshot = replace(snapshot, name=parse_manifest(snapshot.files["pyproject.toml"], "pyproject.toml").name)
    package_imports(snapshot)
    entry(snapshot)
    return snapshot


def _clone(url: str) -> Snapshot:
    shown = re.sub(r"(?<=://)[^/]*@", "", url)
    with _staging() as staged:
        options = ["--quiet", "--no-checkout", "--no-local", "--no-recurse-submodules", "--template="]
        try:
            protocols = {"GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
            git(None, "clone", *options, "--", os.path.expanduser(url), str(staged), env=protocols)
        except GitError as error:
            raise Refused(f"Cannot fetch {shown}. {str(error).replace(url, shown)}") from None
        commit = find_commit(staged)
        if not commit:
            raise Refused(f"{shown} has no commit on its default branch. Its author should publish it first.")
        snapshot = _identified(read_commit("repository", staged, commit), shown)
        snapshot.write(staged)
        git(staged, "read-tree", commit)
        _move_in(staged, snapshot.name)
    return snapshot


def _write_tree(folder: Path, snapshot: Snapshot) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        copies = [Path(scratch, str(number)) for number in range(len(snapshot.files))]
        for copy, content in zip(copies, snapshot.files.values(), strict=True):
            copy.write_bytes(content)
        listing = b"".join(os.fsencode(copy) + b"\n" for copy in copies)
        ids = git_line(folder, "hash-object", "-w", "--no-filters", "--stdin-paths", stdin=listing).split()
        entries = "".join(
            f"{100755 if path in snapshot.executables else 100644} {id_}\t{path}\0"
            for path, id_ in zip(snapshot.files, ids, strict=True)
        )
        index = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
        git(folder, "update-index", "-z", "--index-info", stdin=os.fsencode(entries), env=index)
        return git_line(folder, "write-tree", env=index)


def _commit(folder: Path, snapshot: Snapshot, parent: str | None, message: str) -> str:
    tree = _write_tree(folder, snapshot)
    if parent and tree == git_line(folder, "rev-parse", f"{parent}^{{tree}}"):
        commit = parent
    else:
        commit = _advance_head(folder, tree, parent, message)
    # Also with no change, since the last publish may have been killed before these steps.
    git(folder, "read-tree", commit)
    with contextlib.suppress(GitError):  # a version keeps naming the first commit that had it
        if version := read_manifest(snapshot).version:
            git(folder, "update-ref", f"refs/tags/v{version}", commit, "")
    return commit


def _advance_head(folder: Path, tree: str, parent: str | None, message: str) -> str:
    identity = _missing_identity(folder)
    parents = ["-p", parent] if parent else []
    text = message.replace("\0", "").encode(errors="replace") + b"\n"
    commit = git_line(folder, "commit-tree", "--no-gpg-sign", *parents, tree, stdin=text, env=identity)
    try:
        git(folder, "update-ref", "-m", "publish", "HEAD", commit, parent or "", env=identity)
    except GitError as error:
        raise Refused(f"{folder.name} changed while it was tested, so nothing was committed. {error}") from None
    return commit


def _missing_identity(folder: Path) -> dict[str, str]:
    identity = {}
    for role in ("AUTHOR", "COMMITTER"):
        try:
            git(folder, "var", f"GIT_{role}_IDENT")
        except GitError:
            for key, fallback in _FALLBACK_IDENTITY.items():
                configured = git_line(folder, "config", "--default=", f"user.{key.lower()}")
                identity[f"GIT_{role}_{key}"] = os.environ.get(f"GIT_{role}_{key}") or configured or fallback
    return identity


@contextlib.contextmanager
def _staging() -> Iterator[Path]:
    """A path on the catalog's own file system that listings pass over."""
    try:
        catalog_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=catalog_folder(), prefix=".new-") as scratch:
            yield Path(scratch, "package")
    except OSError as error:
        raise Refused(f"No package can be made in {catalog_folder()}: {error.strerror or error}") from None


def _move_in(staged: Path, name: str) -> None:
    try:
        staged.rename(require_unused(name))
    except OSError:
        require_unused(name)  # another process got there first
        raise
