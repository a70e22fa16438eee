"""`undo`: puts back what a run changed. It never overwrites a later change, or removes the only copy of a file."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

from openprogram.changes import tree
from openprogram.changes.other_runs import UNDONE
from openprogram.changes.store import ABSENT, Store, Version, uncopied
from openprogram.changes.undo_plan import (
    Conflict,
    Histories,
    Plan,
    Undone,
    plan_paths,
    spare_files_moved_in,
    spare_last_copies,
)
from openprogram.changes.watcher import recovered
from openprogram.changes.workspaces import stores
from openprogram.core.disk import replace_file
from openprogram.errors import Refused


def undo(
    folder: Path,
    workspace: str,
    force: Collection[str] = (),
    on_start: Callable[[], None] = lambda: None,
    keep_older_than: float = 0,
) -> Undone:
    """Put back what the run changed, but for later changes by others, unless their paths are in `force`.

    `on_start` is called before the first file is touched. Paths in the run's earlier workspaces are absolute.
    If the run could move files in from elsewhere, `keep_older_than` is its start, and such files are not removed.
    """
    forced = {os.path.normpath(os.path.join(workspace, path)) for path in force}
    result = Undone()
    with contextlib.ExitStack() as stack:
        places = []
        for place, store_folder in reversed(stores(folder, workspace).items()):
            store, is_ours = stack.enter_context(recovered(store_folder, place))
            if not is_ours:
                raise Refused("The run is still changing files. Wait for it or cancel it, then undo")
            if os.path.isdir(place):
                places.append(WorkspaceUndo(store, place))
            elif place == workspace:
                raise Refused(f"The run's workspace, {workspace}, is gone. Put it back there, then undo")
            elif store.steps():
                result.conflicts.append(Conflict(place, "the run changed this workspace too, but it is gone"))
        unknown = forced.difference(*(each.paths() for each in places)) if forced else set()
        if unknown:
            name = os.path.relpath(min(unknown), workspace)
            raise Refused(f"The run has no change to {name}. Give --force a path that `undo` or `diff` names")
        for each in places:
            each.run({os.path.relpath(path, each.workspace) for path in forced}, on_start, keep_older_than)
            prefix = "" if each.workspace == workspace else f"{each.workspace}/"
            result.restored.extend(prefix + path for path in each.result.restored)
            result.conflicts.extend(replace(entry, path=prefix + entry.path) for entry in each.result.conflicts)
            result.left.extend(replace(entry, path=prefix + entry.path) for entry in each.result.left)
    return result


class WorkspaceUndo:
    def __init__(self, store: Store, workspace: str) -> None:
        self.workspace = workspace
        self.result = Undone()
        self._store = store
        self._damaged: set[Version] = set()
        self._histories: Histories = {}
        for step in store.steps():
            self._histories.setdefault(step.path, []).append(step)

    def paths(self) -> set[str]:
        return {os.path.join(self.workspace, part) for path in self._histories for part in tree.lineage(path)}

    def run(self, force: Collection[str], on_start: Callable[[], None], keep_older_than: float) -> None:
        store = self._store
        plans = plan_paths(self.workspace, self._histories, force, self.result)
        changing = {plan.path for plan in plans if plan.now != plan.target}
        if changing:
            on_start()
        store.mark_undoing(step for plan in plans for step in plan.steps)
        store.commit()
        self._collect_moved_files([plan for plan in plans if plan.path in changing])
        plans = [plan for plan in plans if plan.now == plan.target or self.can_restore(plan)]
        plans = spare_last_copies(store, plans, self._lost(plans), self.result)
        if keep_older_than:
            plans = spare_files_moved_in(self.workspace, plans, keep_older_than, self.result)
        self.carry_out(plans)
        reverted = [step for step in store.steps(reverted=True) if step.old == step.new]
        for step in [*reverted, *(step for plan in plans for step in plan.steps)]:
            store.remove_step(step)
        self.result.restored.extend(plan.path for plan in plans if plan.steps and plan.path in changing)
        store.mark_undoing(())
        store.end_attempt()
        (store.folder / UNDONE).touch()

    def carry_out(self, plans: list[Plan]) -> None:
        """A plan that fails is left with no steps, and is named in the result."""
        # Make room from the inside out, build from the outside in, and set folders' modes last.
        for action, backwards in ((self._clear, True), (self._build, False), (self._set_folder_mode, True)):
            for plan in sorted(plans, key=lambda plan: plan.path, reverse=backwards):
                if plan.now != plan.target and not self._attempt(action, plan):
                    plan.steps = []
                    plan.now = plan.target

    def _collect_moved_files(self, plans: list[Plan]) -> None:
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
                self._damaged.add(plan.target)
        if problem:
            self.result.conflicts.append(Conflict(plan.path, problem))
        return not problem

    def _lost(self, plans: list[Plan]) -> dict[str, int]:
        """The sizes of what the run replaced or removed, if it has no good copy and is not moved back."""
        kept = {plan.target.content for plan in plans}
        return {
            path: step.old.uncopied_size
            for path, steps in self._histories.items()
            for step in steps
            if (stat.S_ISREG(step.old.mode) or step.old.is_folder)
            and (not step.old.is_copied or step.old in self._damaged)
            and step.old.content not in kept
        }

    def _attempt(self, action: Callable[[int, str, Plan], None], plan: Plan) -> bool:
        folder, name = tree.split(plan.path)
        affected = plan.now if action == self._clear else plan.target
        if affected == ABSENT:
            return True
        try:
            with tree.opened(self.workspace, folder) as descriptor, _writable(descriptor):
                action(descriptor, name, plan)
        except OSError as error:
            if error.errno == errno.ENOTEMPTY and plan.target == ABSENT:
                self.result.left.append(Conflict(plan.path, "this folder holds files that were not removed"))
            else:
                where = f". It is at {self._waiting_place(plan.target)}" if self._is_waiting(plan.target) else ""
                self.result.conflicts.append(Conflict(plan.path, f"it could not be put back: {error.strerror}{where}"))
            return False
        return True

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
        elif stat.S_ISREG(plan.target.mode):
            replace_file(folder, name, self._store.read(plan.target), mode)
        elif stat.S_ISLNK(plan.target.mode):
            os.symlink(b"".join(self._store.read(plan.target)), name, dir_fd=folder)
        elif plan.now.is_folder:
            os.chmod(name, mode | stat.S_IRWXU, dir_fd=folder)
        else:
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
