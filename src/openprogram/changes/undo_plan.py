"""Decides what `undo` puts back and what it leaves. It changes no file."""

import contextlib
import os
import re
import stat
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from openprogram.changes import tree
from openprogram.changes.copies import current_version
from openprogram.changes.own import versions_in
from openprogram.changes.restoring import Conflict, Plan
from openprogram.changes.store import ABSENT, FileChange, Store, Version

Histories = dict[str, list[FileChange]]


@dataclass
class Undone:
    """`conflicts` are changes of the run that still stand. What was `left` alone is not known to be the run's.

    The `unsure` paths were restored, though someone else may have changed them. `copies` is a folder with all that
    was replaced there, and where it was forced.
    """

    restored: list[str] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)
    left: list[Conflict] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unsure: list[str] = field(default_factory=list)
    copies: str | None = None


def plan_paths(
    workspace: str,
    histories: Histories,
    force: Collection[str],
    result: Undone,
    is_committed: Callable[[FileChange], bool],
) -> list[Plan]:
    in_use = _repositories_in_use(workspace, histories)
    plans = []
    for path, steps in sorted(histories.items()):
        lineage = tree.lineage(path)
        now = current_version(workspace, path, versions_in(steps))
        plan = Plan(path, now, target=now, steps=[])
        started = [step for step in steps if step.undoing and steps[-1].undoing]
        if any(part in force for part in ("", *lineage)):
            plan = Plan(path, now, target=steps[0].old, steps=steps, forced=True)
        elif started and _is_half_undone(now, started):
            plan = Plan(path, now, target=started[0].old, steps=started)
        elif repository := in_use.intersection(lineage):
            conflict = Conflict(min(repository), "this repository has been used since the run changed it")
            if conflict not in result.conflicts:
                result.conflicts.append(conflict)
        elif now != steps[0].old and any(map(is_committed, steps)):
            result.conflicts.append(Conflict(path, "it has been committed since the run changed it"))
        else:
            _walk_back(plan, steps, result)
        plans.append(plan)
    return plans


def _is_half_undone(now: Version, steps: list[FileChange]) -> bool:
    """An interrupted `undo` may have removed a path and not yet made it again, or not yet set a folder's mode."""
    return now == ABSENT or (now.is_folder and (steps[0].old.is_folder or steps[-1].new.is_folder))


def _walk_back(plan: Plan, history: list[FileChange], result: Undone) -> None:
    steps = [step for step in history if not step.doubtful]
    if len(steps) < len(history) and plan.now != history[0].old:
        reason = "someone else may have changed it while the run did. To undo both changes, use --force"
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


def _repositories_in_use(workspace: str, histories: Histories) -> set[str]:
    """A later commit needs the files that the run put in .git, though it changes none of them."""
    last_change: dict[str, int] = {}
    for path, steps in histories.items():
        found = re.match(r"(.*?/)??\.git(?=/)", path, re.DOTALL)
        if found and not (steps[-1].doubtful or steps[-1].undoing):
            last_change[found[0]] = max(last_change.get(found[0], 0), steps[-1].at)
    return {
        repository
        for repository, at in last_change.items()
        for inner, _, names in os.walk(os.path.join(workspace, repository))
        if any(os.lstat(os.path.join(inner, name)).st_ctime_ns > at for name in names)
    }


def spare_last_copies(store: Store, plans: list[Plan], lost: dict[str, int], result: Undone) -> list[Plan]:
    """Leave out the plans that would destroy a file which may hold what is left of a `lost` one, given with its size.

    That is any file that the run wrote, since it may be a copy or an archive, but for text that is far too short.
    """
    if not lost:
        return plans
    destroying = list(filter(_destroys_a_file, plans))
    sizes = {plan.path: _size_as_text(store, plan.now) for plan in destroying}
    texts = {path: size for path, size in sizes.items() if size is not None}
    harmless = texts if sum(texts.values()) * 100 < min(lost.values()) else {}
    spared = {plan.path for plan in destroying if plan.path not in harmless}
    reason = f"it may hold the only copy of {min(lost)}, which cannot be put back. --force undoes it even so"
    result.conflicts.extend(Conflict(path, reason) for path in sorted(spared))
    return [plan for plan in plans if plan.path not in spared]


def spare_files_moved_in(workspace: str, plans: list[Plan], started: float, result: Undone) -> list[Plan]:
    """Leave out the plans that would destroy a file that is older than the run, and came from outside the workspace."""
    coming_back = {plan.target.content for plan in plans}
    spared = set()
    for plan in plans:
        if _destroys_a_file(plan) and plan.now.content not in coming_back:
            status = tree.status_of(workspace, plan.path)
            if status and status.st_mtime < started:
                spared.add(plan.path)
    reason = "it is older than the run, which may have moved it in from elsewhere. --force undoes it even so"
    result.conflicts.extend(Conflict(path, reason) for path in sorted(spared))
    return [plan for plan in plans if plan.path not in spared]


def spare_half_moves(histories: Histories, plans: list[Plan], result: Undone) -> list[Plan]:
    """Leave out the plans that would destroy a moved file which cannot go back, since its old place is taken."""
    coming_back = {plan.target.content for plan in plans}
    blocked = {conflict.path for conflict in result.conflicts}.intersection(histories)
    removed = {step.old.content: path for path in blocked for step in histories[path] if step.new == ABSENT}
    spared = {
        plan.path: removed[plan.now.content]
        for plan in plans
        if _destroys_a_file(plan) and plan.now.content in removed and plan.now.content not in coming_back
    }
    for path, source in sorted(spared.items()):
        result.conflicts.append(Conflict(path, f"it was moved from {source}, where another file is now"))
    return [plan for plan in plans if plan.path not in spared]


def _destroys_a_file(plan: Plan) -> bool:
    return stat.S_ISREG(plan.now.mode) and plan.now.content != plan.target.content and not plan.forced


def _size_as_text(store: Store, version: Version) -> int | None:
    with contextlib.suppress(OSError):
        if version.is_copied and not any(b"\0" in chunk for chunk in store.read(version)):
            return store.size(version)
    return None
