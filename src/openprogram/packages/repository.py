"""The only code that changes a package's files: creating it, committing to it, and moving its HEAD."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePath

from openprogram.core.git import GitError, git, git_line, init_repository
from openprogram.errors import Refused
from openprogram.packages.manifest import read_manifest
from openprogram.packages.snapshot import Snapshot, catalog_folder, check_name, package_folder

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
    with staging() as staged:
        commit = stage_repository(staged, snapshot, message)
        move_in(staged, snapshot.name)
    return commit


def stage_repository(staged: Path, snapshot: Snapshot, message: str | None) -> str:
    init_repository(staged)
    snapshot.write(staged)
    return _commit(staged, snapshot, None, message) if message else ""


def commit_snapshot(snapshot: Snapshot, parent: str | None, message: str, *, over: Snapshot | None = None) -> str:
    """Commit exactly these files on top of `parent`, if that is still HEAD.

    The working tree is not touched, unless it holds the snapshot `over`: then it is brought up to date.
    """
    folder = package_folder(snapshot.name)
    if not (folder / ".git").exists():
        init_repository(folder)
    with _committing(folder), _files_replaced(folder, over or snapshot, snapshot):
        return _commit(folder, snapshot, parent, message)


def fast_forward(head: Snapshot, new: Snapshot) -> None:
    """Move a package whose working tree holds `head` to a later commit, which its repository has."""
    folder = package_folder(head.name)
    with _committing(folder):
        with _files_replaced(folder, head, new):
            git(folder, "update-ref", "-m", "update", "HEAD", new.commit, head.commit, env=_missing_identity(folder))
        git(folder, "read-tree", new.commit)


def require_idle(folder: Path) -> None:
    for marker in _BUSY:
        if (folder / ".git" / marker).exists():
            raise Refused(f"Git is in the middle of something in {folder} ({marker}). Finish that, then try again.")


def require_room(old: Snapshot, new: Snapshot) -> None:
    """Refuse if a file that Git ignores stands where `new` has a file or a folder."""
    folder = package_folder(old.name)
    for path in sorted(new.files.keys() - old.files.keys()):
        target = folder / path
        there = [folder / parent for parent in PurePath(path).parents[:-1]]
        there += [target, *target.rglob("*")]
        for found in there:
            is_file = found.is_symlink() or found.is_file()
            if is_file and found.relative_to(folder).as_posix() not in old.files:
                raise Refused(f"{found} is not in Git, and the new version would overwrite it. Move it away.")


@contextlib.contextmanager
def _files_replaced(folder: Path, old: Snapshot, new: Snapshot) -> Iterator[None]:
    """The files go first. After a kill they are uncommitted edits; old files would look like a wish to revert."""
    require_idle(folder)
    require_room(old, new)
    try:
        _replace_files(folder, old, new)
        yield
    except Refused:
        _replace_files(folder, new, old)
        raise


def _replace_files(folder: Path, old: Snapshot, new: Snapshot) -> None:
    for path in old.files.keys() - new.files.keys():
        (folder / path).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # only the folders that are now empty go
            os.removedirs((folder / path).parent)
    changed = {path for path, content in new.files.items() if old.files.get(path) != content}
    new.write(folder, changed | ((old.executables ^ new.executables) & new.files.keys()))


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
def staging() -> Iterator[Path]:
    """A path on the catalog's own file system that listings pass over."""
    try:
        catalog_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=catalog_folder(), prefix=".new-") as scratch:
            yield Path(scratch, "package")
    except OSError as error:
        raise Refused(f"No package can be made in {catalog_folder()}: {error.strerror or error}") from None


def move_in(staged: Path, name: str) -> None:
    try:
        staged.rename(require_unused(name))
    except OSError:
        require_unused(name)  # another process got there first
        raise
