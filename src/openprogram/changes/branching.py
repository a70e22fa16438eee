"""`commit`: a run's changes alone, as one commit on a new branch. The working tree, the index and HEAD stay as is."""

import contextlib
import os
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path

from openprogram.changes.commits import head_of, repository_of
from openprogram.changes.copies import current_version
from openprogram.changes.diffing import caches_among
from openprogram.changes.own import versions_in
from openprogram.changes.recovery import recovered
from openprogram.changes.store import ABSENT, FileChange, Store, Version
from openprogram.changes.workspaces import stores
from openprogram.core.git import GitError, git, git_line
from openprogram.core.text import listed
from openprogram.errors import Refused

Entry = tuple[str, str]
"""A file in a Git tree: its mode and its object's id."""

_NOTHING = ("0", "")
_LINK = "120000"


@dataclass(frozen=True)
class Committed:
    commit: str
    branch: str
    paths: list[str]


def commit(folder: Path, workspace: str, branch: str, message: str) -> Committed:
    repository = repository_of(workspace)
    if repository is None:
        raise Refused(f"The run's workspace, {workspace}, is not in a Git repository")
    _require_new_branch(repository, branch)
    found = stores(folder, workspace).get(workspace)
    if found is None:
        raise Refused("The run has changed no file, so there is nothing to commit")
    head = head_of(repository)
    with recovered(found, workspace) as (store, is_ours), tempfile.TemporaryDirectory() as scratch:
        if not is_ours:
            raise Refused("The run is still changing files. Wait for it or cancel it, then commit")
        index = {"GIT_INDEX_FILE": f"{scratch}/index"}
        git(repository, "read-tree", head or "--empty", env=index)
        entries = _Entries(store, workspace, repository, head).changed(index)
        if not entries:
            raise Refused("The run has no change that is neither ignored nor committed, so there is nothing to commit")
        blank = "0" * len(git_line(repository, "hash-object", "--stdin"))
        lines = [f"{mode} {blob or blank}\t{name}\0" for name, (mode, blob) in entries.items()]
        git(repository, "update-index", "-z", "--index-info", stdin=os.fsencode("".join(lines)), env=index)
        tree = git_line(repository, "write-tree", env=index)
    parents = ["-p", head] if head else []
    made = git_line(repository, "commit-tree", tree, *parents, stdin=f"{message.strip()}\n".encode(errors="replace"))
    git(repository, "update-ref", "-m", "openprogram commit", f"refs/heads/{branch}", made, "")
    return Committed(made, branch, sorted(entries))


def _require_new_branch(repository: Path, branch: str) -> None:
    try:
        is_valid = "\0" not in branch and git_line(repository, "check-ref-format", "--branch", branch) == branch
    except GitError:
        is_valid = False
    if not is_valid:
        raise Refused(f"{branch!r} cannot be the name of a branch")
    with contextlib.suppress(GitError):
        git(repository, "show-ref", "--verify", f"refs/heads/{branch}")
        raise Refused(f"The branch {branch} exists. Give the branch a new name")
    with contextlib.suppress(GitError):
        if git_line(repository, "symbolic-ref", "HEAD") == f"refs/heads/{branch}":
            raise Refused(f"{branch} is the current branch. Give the branch a new name")


class _Entries:
    """Names are relative to the repository's top."""

    def __init__(self, store: Store, workspace: str, repository: Path, head: str) -> None:
        self._store = store
        self._workspace = workspace
        self._repository = repository
        self._in_head: dict[str, Entry] = {}
        for line in git(repository, "ls-tree", "-r", "-z", head).split(b"\0")[:-1] if head else []:
            details, _, name = os.fsdecode(line).partition("\t")
            mode, _, blob = details.split()
            self._in_head[name] = (mode, blob)
        self._has_modes = git_line(repository, "config", "--type=bool", "--default=true", "core.fileMode") == "true"

    def changed(self, index: dict[str, str]) -> dict[str, Entry]:
        histories = self._histories()
        mixed = []
        entries = {}
        for name in sorted(histories.keys() - self._ignored(histories, index)):
            steps = histories[name]
            now = current_version(self._workspace, steps[0].path, versions_in(steps))
            in_head = self._in_head.get(name, _NOTHING)
            new = self._entry(name, steps[-1].new)
            if new == in_head:
                continue
            if now == steps[-1].new and self._began_from(in_head, name, self._own_since(steps)):
                entries[name] = new
            elif not self._is_committed_as_it_is(name, in_head):
                mixed.append(name)
        if mixed:
            raise Refused(
                f"Nothing was committed. These files may also hold changes that are not the run's, and are not "
                f"committed: {listed(mixed)}. Commit the files yourself, or take those changes out"
            )
        return entries

    def _histories(self) -> dict[str, list[FileChange]]:
        histories: dict[str, list[FileChange]] = {}
        for step in self._store.steps():
            path = Path(self._workspace, step.path)
            if path == self._repository / ".git":
                raise Refused("The run made this repository, and so wrote its config. Check that, and commit yourself")
            if path.is_relative_to(self._repository) and ".git" not in step.path.split("/"):
                histories.setdefault(str(path.relative_to(self._repository)), []).append(step)
        return {name: steps for name, steps in histories.items() if any(map(_is_a_file, versions_in(steps)))}

    def _ignored(self, histories: dict[str, list[FileChange]], index: dict[str, str]) -> set[str]:
        """A file that Git tracks is never ignored."""
        new = {steps[0].path: name for name, steps in histories.items() if name not in self._in_head}
        for name in new.values():
            nested = repository_of(os.path.dirname(self._repository / name))
            if nested != self._repository and not self._git_ignores([str(nested)], index):
                raise Refused(
                    f"The run changed files in {nested}, which is a repository of its own. Commit there first"
                )
        return {new[path] for path in caches_among(self._workspace, new)} | self._git_ignores([*new.values()], index)

    def _git_ignores(self, names: list[str], index: dict[str, str]) -> set[str]:
        given = os.fsencode("".join(f"{name if name[0] == '/' else './' + name}\0" for name in names))
        try:
            found = git(self._repository, "check-ignore", "--no-index", "-z", "--stdin", stdin=given, env=index)
        except GitError:  # it exits with 1 if none is ignored
            return set()
        return {os.fsdecode(name).removeprefix("./") for name in found.split(b"\0")[:-1]}

    def _own_since(self, steps: list[FileChange]) -> FileChange:
        """The first of the steps since someone else's edit. One that the run was told to overwrite has left nothing."""
        *earlier, step = steps
        while earlier and not step.doubtful and self._store.was_overwritten(step.path, step.old):
            step = earlier.pop()
        return step

    def _began_from(self, in_head: Entry, name: str, step: FileChange) -> bool:
        """Whether HEAD has the file as the run found it, or as one of the run's versions since then left it."""
        versions = self._store.version_steps(step.path).get(step.path, [])
        starts = [step.old]
        for version in reversed(versions):
            if version.new == step.old:
                break
            starts.append(version.new)
        kept = (start for start in starts if self._store.has(start))
        return not step.doubtful and any(self._entry(name, start, write=False)[1] == in_head[1] for start in kept)

    def _is_committed_as_it_is(self, name: str, in_head: Entry) -> bool:
        if not (self._repository / name).is_file():
            return in_head == _NOTHING
        return git_line(self._repository, "hash-object", "--", name) == in_head[1]

    def _entry(self, name: str, version: Version, *, write: bool = True) -> Entry:
        """The repository's own attributes apply, such as line ends and Git LFS."""
        if not _is_a_file(version):
            return _NOTHING
        if not version.is_copied:
            raise Refused(
                f"Nothing was committed. {name} is hidden or too large, so no copy was kept. Ignore it in Git"
            )
        is_link = stat.S_ISLNK(version.mode)
        options = ["--no-filters" if is_link else f"--path={name}", *(["-w"] if write else [])]
        blob = git_line(self._repository, "hash-object", *options, "--stdin", stdin=b"".join(self._store.read(version)))
        if is_link:
            return _LINK, blob
        if not self._has_modes:
            return self._in_head.get(name, ("100644", ""))[0], blob
        return "100755" if version.mode & stat.S_IXUSR else "100644", blob


def _is_a_file(version: Version) -> bool:
    return version != ABSENT and stat.S_IFMT(version.mode) in (stat.S_IFREG, stat.S_IFLNK)
