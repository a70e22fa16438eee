"""`undo`: puts back what a run changed. It never overwrites a later change, or removes the only copy of a file."""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from openprogram.changes import tree
from openprogram.changes.commits import Commits
from openprogram.changes.recovery import recovered
from openprogram.changes.restoring import Conflict, Plan, Restorer
from openprogram.changes.store import Store
from openprogram.changes.undo_plan import (
    Histories,
    Undone,
    plan_paths,
    spare_files_moved_in,
    spare_half_moves,
    spare_last_copies,
)
from openprogram.changes.workspaces import stores
from openprogram.changes.writes import WriteLog
from openprogram.errors import Refused


def undo(
    folder: Path,
    workspace: str,
    force: Collection[str] = (),
    on_start: Callable[[], None] = lambda: None,
    keep_older_than: float = 0,
    version: int | None = None,
) -> Undone:
    """Put back what the run, or one `version` of it, changed. Later changes by others stay, but for those in `force`.

    `on_start` is called before the first file is touched. Paths outside the run's workspace are absolute.
    If the run could move files in from elsewhere, `keep_older_than` is its start, and such files are not removed.
    """
    forced = {os.path.normpath(os.path.join(workspace, path)) for path in force}
    copies = folder / "replaced" / f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**6}"
    result = Undone()
    with contextlib.ExitStack() as stack:
        places = []
        for place, store_folder in reversed(stores(folder, workspace).items()):
            store, is_ours = stack.enter_context(recovered(store_folder, place))
            if not is_ours:
                raise Refused("The run is still changing files. Wait for it or cancel it, then undo")
            if os.path.isdir(place):
                places.append(_WorkspaceUndo(store, place, version))
            elif place == workspace:
                raise Refused(f"The run's workspace, {workspace}, is gone. Put it back there, then undo")
            elif store.steps():
                result.conflicts.append(Conflict(place, "the run changed this workspace too, but it is gone"))
        unknown = forced.difference(*(each.paths() for each in places)) if forced else set()
        if unknown:
            name = tree.name_in(workspace, min(unknown)) or "any file"
            raise Refused(f"The run has no change to {name}. Give --force a path that `undo` or `diff` names")
        for each in places:
            each.run({tree.name_in(each.workspace, path) for path in forced}, on_start, keep_older_than, copies)
            _add(result, each.result, "" if each.workspace == workspace else each.workspace)
    result.copies = str(copies) if copies.exists() else None
    return result


def _add(result: Undone, part: Undone, folder: str) -> None:
    result.restored += [os.path.join(folder, path) for path in part.restored]
    result.unsure += [os.path.join(folder, path) for path in part.unsure]
    result.conflicts += [replace(entry, path=os.path.join(folder, entry.path)) for entry in part.conflicts]
    result.left += [replace(entry, path=os.path.join(folder, entry.path)) for entry in part.left]


class _WorkspaceUndo:
    def __init__(self, store: Store, workspace: str, version: int | None) -> None:
        self.workspace = workspace
        self._store = store
        self._version = version
        self._restorer = Restorer(store, workspace)
        self.result = Undone(conflicts=self._restorer.conflicts, left=self._restorer.left)
        self._histories: Histories = {}
        for step in store.steps() if version is None else store.steps_of_version(version):
            self._histories.setdefault(step.path, []).append(step)

    def paths(self) -> set[str]:
        names = {part for path in self._histories for part in tree.lineage(path)}
        return {self.workspace, *(os.path.join(self.workspace, name) for name in names)}

    def run(self, force: Collection[str], on_start: Callable[[], None], keep_older_than: float, copies: Path) -> None:
        store = self._store
        commits = Commits(store, self.workspace)
        start = commits.start_of(self._version or 0)
        plans = plan_paths(
            self.workspace,
            self._histories,
            force,
            self.result,
            lambda step: commits.has(step.path, since=step.began or start),
        )
        plans = spare_half_moves(self._histories, plans, self.result)
        before = {plan.path: plan.now for plan in plans if plan.now != plan.target}
        if before:
            on_start()
        store.mark_undoing(step for plan in plans for step in plan.steps)
        store.commit()
        self._restorer.collect_moved_files([plan for plan in plans if plan.path in before])
        plans = [plan for plan in plans if plan.now == plan.target or self._restorer.can_restore(plan)]
        plans = spare_last_copies(store, plans, self._lost(plans), self.result)
        if keep_older_than:
            plans = spare_files_moved_in(self.workspace, plans, keep_older_than, self.result)
        unsure = {plan.path for plan in plans if any(step.unsure for step in plan.steps)}
        for plan in plans:
            if plan.path in before and (plan.forced or plan.path in unsure) and stat.S_ISREG(plan.now.mode):
                self._keep_copy(plan.path, copies)
        self._restorer.carry_out(plans)
        restored = [plan for plan in plans if plan.steps and plan.path in before]
        self.result.restored += [plan.path for plan in restored]
        self.result.unsure += [plan.path for plan in restored if plan.path in unsure]
        if self._version is None:
            reverted = [step for step in store.steps(reverted=True) if step.old == step.new]
            for step in [*reverted, *(step for plan in plans for step in plan.steps)]:
                store.remove_step(step)
        else:
            for plan in restored:
                store.add_step(plan.path, before[plan.path], plan.target, is_the_versions=False)
        self._tell_writes([plan for plan in plans if plan.steps])
        store.mark_undoing(())
        store.end_attempt()

    def _keep_copy(self, path: str, copies: Path) -> None:
        copy = copies / path.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(os.path.join(self.workspace, path), copy, follow_symlinks=False)

    def _tell_writes(self, plans: list[Plan]) -> None:
        """A file that is back as the run first found it is one that the run has never written."""
        log = WriteLog(self._store)
        for plan in plans:
            if not self._store.steps(plan.path):
                for write in reversed(log.of(plan.path).copy()):
                    log.remove(write)
            elif not log.follow(plan.path, plan.target) and self._store.steps(plan.path)[-1].new == plan.target:
                log.fix_at(plan.path, plan.target)

    def _lost(self, plans: list[Plan]) -> dict[str, int]:
        """The sizes of what the run replaced or removed, if it has no good copy and is not moved back."""
        kept = {plan.target.content for plan in plans}
        return {
            path: step.old.uncopied_size
            for path, steps in self._histories.items()
            for step in steps
            if (stat.S_ISREG(step.old.mode) or step.old.is_folder)
            and (not step.old.is_copied or step.old in self._restorer.damaged)
            and step.old.content not in kept
        }
