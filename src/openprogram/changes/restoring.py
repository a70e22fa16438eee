"""Brings paths to the versions that a store has of them."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from openprogram.changes import tree
from openprogram.changes.copies import current_version
from openprogram.changes.store import ABSENT, FileChange, Store, Version, uncopied
from openprogram.core.disk import ChangedMeanwhile, Signature, replace_file, signature


@dataclass(frozen=True)
class Conflict:
    path: str
    reason: str


@dataclass
class Plan:
    """Taking back these steps brings a path from what it is `now` to its `target`. `time` is to be the file's."""

    path: str
    now: Version
    target: Version
    steps: list[FileChange] = field(default_factory=list)
    forced: bool = False
    time: int = 0


class Restorer:
    """`conflicts` could not be restored, and folders that were `left` hold other files.

    If it `is_brief`, the files will soon change again. They are then not synced, and missing folders are made.
    """

    def __init__(self, store: Store, workspace: str, *, is_brief: bool = False) -> None:
        self.workspace = workspace
        self.conflicts: list[Conflict] = []
        self.left: list[Conflict] = []
        self.damaged: set[Version] = set()
        self._store = store
        self._signatures: dict[str, Signature] = {}
        self._is_brief = is_brief

    def restore(self, plans: list[Plan]) -> set[str]:
        """Returns the paths that could not be restored."""
        self.collect_moved_files(plans)
        self.carry_out(list(filter(self.can_restore, plans)))
        return {entry.path for entry in (*self.conflicts, *self.left)}

    def carry_out(self, plans: list[Plan]) -> None:
        """A plan that fails is left with no steps, and is named in the result."""
        # Make room from the inside out, build from the outside in, and set folders' modes last.
        for action, backwards in ((self._clear, True), (self._build, False), (self._set_folder_mode, True)):
            for plan in sorted(plans, key=lambda plan: plan.path, reverse=backwards):
                if plan.now != plan.target and not self._attempt(action, plan):
                    plan.steps = []
                    plan.now = plan.target

    def collect_moved_files(self, plans: list[Plan]) -> None:
        """A file that has no copy is moved back. It waits under a name of its own, since its place may be taken."""
        wanted = {plan.target.content: plan.target for plan in plans if not plan.target.is_copied}
        if not wanted:
            return
        for plan in plans:
            status = tree.status_of(self.workspace, plan.path)
            version = wanted.get(uncopied(status).content) if status else None
            if version and not self._is_waiting(version):
                folder, name = tree.split(plan.path)
                with contextlib.suppress(OSError), tree.opened(self.workspace, folder) as descriptor:
                    os.rename(name, self._waiting_place(version), src_dir_fd=descriptor)
                    plan.now = ABSENT

    def _waiting_place(self, version: Version) -> str:
        """It starts with .env so that a secret stays hidden from runs, should this process be killed."""
        return os.path.join(self.workspace, f".env.openprogram-undo-{version.content[1:].replace(':', '-')}")

    def _is_waiting(self, version: Version) -> bool:
        return os.path.lexists(self._waiting_place(version))

    def can_restore(self, plan: Plan) -> bool:
        problem = None
        if not plan.target.is_copied:
            if not self._is_waiting(plan.target):
                problem = "no copy was kept: it is a .env* file or .git, too large, or unreadable"
        elif plan.target.content:
            try:
                for _ in self._store.read(plan.target):
                    pass
            except OSError as error:
                problem = f"it could not be put back: {error.strerror}"
                self.damaged.add(plan.target)
        if problem:
            self.conflicts.append(Conflict(plan.path, problem))
        return not problem

    def _attempt(self, action: Callable[[int, str, Plan], None], plan: Plan) -> bool:
        folder, name = tree.split(plan.path)
        affected = plan.now if action == self._clear else plan.target
        if affected == ABSENT:
            return True
        try:
            if self._is_brief and action == self._build:
                tree.make_folders(self.workspace, folder)
            with tree.opened(self.workspace, folder) as descriptor, _writable(descriptor):
                self._require_unchanged(descriptor, name, plan)
                action(descriptor, name, plan)
        except OSError as error:
            if error.errno == errno.ENOTEMPTY and plan.target == ABSENT:
                self.left.append(Conflict(plan.path, "this folder holds files that were not removed"))
            else:
                where = f". It is at {self._waiting_place(plan.target)}" if self._is_waiting(plan.target) else ""
                self.conflicts.append(Conflict(plan.path, f"it could not be put back: {error.strerror}{where}"))
            return False
        return True

    def _require_unchanged(self, folder: int, name: str, plan: Plan) -> None:
        """Planning for many files takes a while, and someone may have saved one since."""
        if stat.S_ISREG(plan.now.mode) and plan.path not in self._signatures:
            self._signatures[plan.path] = signature(name, folder)
            if current_version(self.workspace, plan.path, [plan.now]) != plan.now:
                raise ChangedMeanwhile

    def _clear(self, folder: int, name: str, plan: Plan) -> None:
        if plan.now.is_folder and not plan.target.is_folder:
            os.rmdir(name, dir_fd=folder)
        elif not plan.now.is_folder and not stat.S_ISREG(plan.target.mode):
            os.unlink(name, dir_fd=folder)

    def _build(self, folder: int, name: str, plan: Plan) -> None:
        mode = stat.S_IMODE(plan.target.mode)
        if not plan.target.is_copied:
            waiting = self._waiting_place(plan.target)
            if stat.S_ISREG(os.lstat(waiting).st_mode):
                os.chmod(waiting, mode)
            os.rename(waiting, name, dst_dir_fd=folder)
        elif stat.S_ISREG(plan.target.mode) and _was_written_in_place(plan):
            descriptor = os.open(name, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW, dir_fd=folder)
            with open(descriptor, "wb") as file:
                file.writelines(self._store.read(plan.target))
                if plan.now.mode != plan.target.mode:
                    os.fchmod(descriptor, mode)
        elif stat.S_ISREG(plan.target.mode):
            expected = self._signatures.get(plan.path, () if plan.now == ABSENT else None)
            replace_file(folder, name, self._store.read(plan.target), mode, sync=not self._is_brief, expected=expected)
            if plan.time:
                os.utime(name, ns=(plan.time, plan.time), dir_fd=folder, follow_symlinks=False)
        elif stat.S_ISLNK(plan.target.mode):
            os.symlink(b"".join(self._store.read(plan.target)), name, dir_fd=folder)
        elif plan.now.is_folder:
            os.chmod(name, mode | stat.S_IRWXU, dir_fd=folder)
        elif not (self._is_brief and tree.status_in(folder, name)):
            os.mkdir(name, mode | stat.S_IRWXU, dir_fd=folder)

    def _set_folder_mode(self, folder: int, name: str, plan: Plan) -> None:
        if plan.target.is_folder:
            os.chmod(name, stat.S_IMODE(plan.target.mode), dir_fd=folder)


def _was_written_in_place(plan: Plan) -> bool:
    return all(step.in_place for step in plan.steps) and any(plan.now == step.new for step in plan.steps)


@contextlib.contextmanager
def _writable(folder: int) -> Iterator[None]:
    """Some tools leave read-only folders behind, such as Go's module cache."""
    mode = stat.S_IMODE(os.fstat(folder).st_mode)
    if mode & stat.S_IWUSR:
        yield
        return
    os.fchmod(folder, mode | stat.S_IWUSR)
    try:
        yield
    finally:
        os.fchmod(folder, mode)
