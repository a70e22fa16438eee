"""`undo`: puts back what a run changed, and never overwrites what someone else changed since."""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from openprogram.changes import tree
from openprogram.changes.own import current_version
from openprogram.changes.store import ABSENT, FileChange, Store, Version
from openprogram.changes.watcher import recovered
from openprogram.core.disk import replace_file
from openprogram.errors import Refused


@dataclass(frozen=True)
class Conflict:
    path: str
    reason: str


@dataclass(frozen=True)
class Undone:
    """`conflicts` are changes of the run that still stand. What was `left` alone is not known to be the run's."""

    restored: list[str] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)
    left: list[Conflict] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def undo(
    folder: Path, workspace: str, force: Collection[str] = (), on_start: Callable[[], None] = lambda: None
) -> Undone:
    """Put back what the run changed, but for later changes by others, unless their paths are in `force`.

    `on_start` is called before the first file is touched.
    """
    if not (folder / "changes.db").exists():
        return Undone()
    with recovered(folder, workspace) as (store, is_ours):
        if not is_ours:
            raise Refused("The run is still changing files. Wait for it or cancel it, then undo")
        if not os.path.isdir(workspace):
            raise Refused(f"The run's workspace, {workspace}, is gone. Put it back there, then undo")
        result = Undone()
        plans = _plan(store, workspace, force, result)
        if any(plan.now != plan.target for plan in plans):
            on_start()
        # Make room from the inside out, build from the outside in, and close folders last.
        for action, backwards in ((_clear, True), (_build, False), (_set_folder_mode, True)):
            for plan in sorted(plans, key=lambda plan: plan.path, reverse=backwards):
                if plan.now != plan.target and not _attempt(action, store, workspace, plan, result):
                    plan.steps, plan.now = [], plan.target
        for plan in plans:
            for step in plan.steps:
                store.remove_step(step)
            if plan.steps and plan.now != plan.target:
                result.restored.append(plan.path)
        store.end_attempt()
        return result


@dataclass
class _Plan:
    """Taking back these steps brings a path from what it is `now` to its `target`."""

    path: str
    now: Version
    target: Version
    steps: list[FileChange]


def _plan(store: Store, workspace: str, force: Collection[str], result: Undone) -> list[_Plan]:
    histories: dict[str, list[FileChange]] = {}
    for step in store.steps():
        histories.setdefault(step.path, []).append(step)
    if unknown := force and set(force).difference(*map(tree.lineage, histories)):
        raise Refused(f"The run has no change to {min(unknown)}. Give --force a path that `undo` or `diff` names")
    in_use = _repositories_in_use(workspace, histories)
    plans = []
    for path, steps in sorted(histories.items()):
        lineage = tree.lineage(path)
        now = current_version(workspace, path, steps)
        plan = _Plan(path, now, now, [])
        if any(part in force for part in lineage):
            plan = _Plan(path, now, steps[0].old, steps)
        elif repository := in_use.intersection(lineage):
            conflict = Conflict(min(repository), "this repository has been used since the run changed it")
            if conflict not in result.conflicts:
                result.conflicts.append(conflict)
            continue
        else:
            _walk_back(plan, steps, result)
        if plan.target != now and not plan.target.is_copied:
            result.conflicts.append(Conflict(path, "no copy was kept: it is a .env* file, too large or unreadable"))
        else:
            plans.append(plan)
    return plans


def _walk_back(plan: _Plan, history: list[FileChange], result: Undone) -> None:
    steps = [step for step in history if not step.doubtful]
    if len(steps) < len(history) and plan.now != history[0].old:
        reason = "a change made as the run was killed, or just after. If it is the run's, undo it with --force"
        result.left.append(Conflict(plan.path, reason))
    while steps:
        if plan.target == steps[-1].new:
            plan.target = steps[-1].old
        elif plan.target not in [step.old for step in steps]:
            verb = "deleted" if plan.target == ABSENT else "changed"
            when = "between the run's changes; only the later ones were undone" if plan.steps else "after the run"
            result.conflicts.append(Conflict(plan.path, f"{verb} by someone else {when}"))
            return
        plan.steps.append(steps.pop())


def _repositories_in_use(workspace: str, histories: dict[str, list[FileChange]]) -> set[str]:
    """A later commit needs the files that the run put in .git, though it changes none of them."""
    last_change: dict[str, int] = {}
    for path, steps in histories.items():
        if (found := re.match(r"(.*?/)??\.git(?=/)", path, re.DOTALL)) and not steps[-1].doubtful:
            last_change[found[0]] = max(last_change.get(found[0], 0), steps[-1].at)
    return {
        repository
        for repository, at in last_change.items()
        for inner, _, names in os.walk(os.path.join(workspace, repository))
        if any(os.lstat(os.path.join(inner, name)).st_ctime_ns > at for name in names)
    }


def _attempt(
    action: Callable[[Store, int, str, _Plan], None], store: Store, workspace: str, plan: _Plan, result: Undone
) -> bool:
    folder, name = tree.split(plan.path)
    if action is not _clear and plan.target == ABSENT:
        return True
    if action is _clear and plan.now == ABSENT:
        return True
    try:
        with tree.opened(workspace, folder) as descriptor, _writable(descriptor):
            action(store, descriptor, name, plan)
    except OSError as error:
        if error.errno == errno.ENOTEMPTY and plan.target == ABSENT:
            result.left.append(Conflict(plan.path, "this folder holds files that were not removed"))
        else:
            result.conflicts.append(Conflict(plan.path, f"it could not be put back: {error.strerror}"))
        return False
    return True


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


def _clear(store: Store, folder: int, name: str, plan: _Plan) -> None:
    if plan.now.is_folder and not plan.target.is_folder:
        os.rmdir(name, dir_fd=folder)
    elif not plan.now.is_folder and not stat.S_ISREG(plan.target.mode):
        os.unlink(name, dir_fd=folder)


def _build(store: Store, folder: int, name: str, plan: _Plan) -> None:
    if stat.S_ISREG(plan.target.mode):
        replace_file(folder, name, store.read(plan.target), stat.S_IMODE(plan.target.mode))
    elif stat.S_ISLNK(plan.target.mode):
        os.symlink(b"".join(store.read(plan.target)), name, dir_fd=folder)
    elif plan.now.is_folder:
        os.chmod(name, stat.S_IMODE(plan.target.mode) | stat.S_IRWXU, dir_fd=folder)
    else:
        os.mkdir(name, stat.S_IMODE(plan.target.mode) | stat.S_IRWXU, dir_fd=folder)


def _set_folder_mode(store: Store, folder: int, name: str, plan: _Plan) -> None:
    if plan.target.is_folder:
        os.chmod(name, stat.S_IMODE(plan.target.mode), dir_fd=folder)
