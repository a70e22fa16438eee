"""Putting the workspace back as one version of the run left it, and dropping what pruned versions needed for that."""

from collections.abc import Callable, Collection
from pathlib import Path

from openprogram.changes.copies import current_version
from openprogram.changes.own import versions_in
from openprogram.changes.recovery import recovered
from openprogram.changes.restoring import Conflict, Plan, Restorer
from openprogram.changes.store import ABSENT, Store, Version, VersionStep
from openprogram.changes.workspaces import stores
from openprogram.changes.writes import WriteLog
from openprogram.errors import Refused

_MOST_NAMED = 10


def revert(folder: Path, workspace: str, to_number: int, new_number: int, on_start: Callable[[], None]) -> None:
    """The changes belong to the version `new_number`. If someone's edit is in the way, it raises Refused first."""
    found = stores(folder, workspace).get(workspace)
    if found is None:
        return
    with recovered(found, workspace) as (store, is_ours):
        if not is_ours:
            raise Refused("The run is still changing files. Wait for it or cancel it, then revert")
        restorer = Restorer(store, workspace)
        conflicts = restorer.conflicts
        plans = _plans(store, workspace, to_number, conflicts)
        plans = list(filter(restorer.can_restore, plans))
        if conflicts:
            raise Refused(f"Nothing was changed. {_listed(conflicts)}")
        before = {plan.path: plan.now for plan in plans}
        on_start()
        restorer.carry_out(plans)
        left = {conflict.path for conflict in (*conflicts, *restorer.left)}
        store.begin_version(new_number)
        log = WriteLog(store)
        for plan in plans:
            if plan.path not in left:
                store.add_step(plan.path, before[plan.path], plan.target)
                if not log.follow(plan.path, plan.target) and _was_the_runs(store, plan):
                    log.fix_at(plan.path, plan.target)
        store.end_attempt()
        if conflicts:
            raise Refused(f"Only some files were put back. Mend the cause, and revert again. {_listed(conflicts)}")


def _was_the_runs(store: Store, plan: Plan) -> bool:
    """Whether the run once left the file so, or first found it so. Otherwise it holds a person's edit."""
    first, *_ = steps = store.version_steps(plan.path)[plan.path]
    return plan.target == first.old or any(plan.target == step.new for step in steps[:-1])


def _plans(store: Store, workspace: str, number: int, conflicts: list[Conflict]) -> list[Plan]:
    plans = []
    for path, steps in store.version_steps().items():
        target = _state_after(steps, number)
        now = current_version(workspace, path, versions_in(store.steps(path, reverted=True)))
        is_known = now == steps[0].old or any(now == step.new for step in steps)
        has_changed_since = target != steps[-1].new
        if now == target or not (is_known or has_changed_since):  # a person's edit to a file that need not change stays
            continue
        if is_known or now == ABSENT:
            plans.append(Plan(path, now, target, steps=[]))
        else:
            conflicts.append(
                Conflict(path, "it has been edited since the run wrote it. Move it away to keep that edit")
            )
    return plans


def _state_after(steps: list[VersionStep], number: int) -> Version:
    """The file as later versions found it, so with any edit that a person had made. One that was deleted comes back."""
    last, following = _steps_around(steps, number)
    if following and not (last and following.old == ABSENT):
        return following.old
    assert last is not None
    return last.new


def _steps_around(steps: list[VersionStep], number: int) -> tuple[VersionStep | None, VersionStep | None]:
    """The last step up to that version, and the first one after it."""
    last = next((step for step in reversed(steps) if step.number <= number), None)
    return last, next((step for step in steps if step.number > number), None)


def keep_only(folder: Path, workspace: str, numbers: Collection[int]) -> None:
    """Drop the copies that none of these versions needs."""
    for place, found in stores(folder, workspace).items():
        with recovered(found, place) as (store, is_ours):
            if not is_ours:
                continue
            for path, steps in store.version_steps().items():
                needed = {step for number in numbers for step in _steps_around(steps, number)}
                for step in set(steps) - needed:
                    store.remove_version_step(path, step)
            _forget_old_writes(store)
            store.end_attempt()


def _forget_old_writes(store: Store) -> None:
    kept = {step.new for steps in store.version_steps().values() for step in steps}
    log = WriteLog(store)
    for write in log:
        if write.state != "applied" and write.new not in kept and write is not log.last(write.path):
            log.remove(write)


def _listed(conflicts: list[Conflict]) -> str:
    named = "; ".join(f"{conflict.path}: {conflict.reason}" for conflict in conflicts[:_MOST_NAMED])
    return f"{named}; and {len(conflicts) - _MOST_NAMED:,} more" if len(conflicts) > _MOST_NAMED else named
