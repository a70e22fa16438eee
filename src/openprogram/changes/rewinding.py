"""Takes back what earlier attempts wrote, before it would be seen or made again, and puts it back if it is replayed."""

import os
import stat
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import takewhile

from openprogram.changes import tree
from openprogram.changes.commits import Commits
from openprogram.changes.copies import current_version
from openprogram.changes.restoring import Plan, Restorer
from openprogram.changes.store import ABSENT, Version
from openprogram.changes.tracker import Tracker
from openprogram.changes.writes import PLAIN, Write

IsAhead = Callable[[Write], bool]
"""Whether a write is one that the program has not reached again."""


class Rewinder:
    """`is_forced` says where a person has agreed to lose what is in the way."""

    def __init__(self, tracker: Tracker, is_forced: Callable[[str], bool]) -> None:
        self.set_aside: list[Write] = []
        self.stuck_moves: dict[str, list[Write]] = {}  # by the path that a file was moved from
        self._tracker = tracker
        self._log = tracker.log
        self._is_forced = is_forced

    @cached_property
    def _commits(self) -> Commits:
        return Commits(self._tracker.store, self._tracker.workspace)

    def is_committed(self, write: Write) -> bool:
        return self._commits.has(write.path, since=write.at)

    def now(self, path: str) -> Version:
        known = [version for write in self._log.of(path)[-2:] for version in (write.old, write.new)]
        return current_version(self._tracker.workspace, path, known)

    def ahead(self, path: str, is_ahead: IsAhead) -> list[Write]:
        """The newest writes to the path, as far as all are ahead."""
        standing = (write for write in reversed(self._log.of(path)) if write.stands)
        return list(takewhile(is_ahead, standing))[::-1]

    def can_take_back(self, writes: list[Write], now: Version) -> bool:
        return len(self._free_to_take_back(writes, now)) == len(writes)

    def _free_to_take_back(self, writes: list[Write], now: Version) -> list[Write]:
        """Of the newest writes to one path, those since which nothing else has happened to it."""
        reached = writes[-1].new if now in (writes[0].old, ABSENT) else now
        start = len(writes)
        for write in reversed(writes):
            if write.new != reached or write.unsure or write.state == "fixed" or self.is_committed(write):
                break
            reached = write.old
            start -= 1
        changes_nothing = start and reached == now
        return [] if changes_nothing else writes[start:]

    def take_back(self, paths: Iterable[str], is_ahead: IsAhead) -> None:
        found = {path: self.ahead(path, is_ahead) for path in paths if not self._tracker.owner_of(path)}
        self.take_back_writes(list(filter(None, found.values())))

    def take_back_writes(self, histories: list[list[Write]], *, may_force: bool = True) -> None:
        """A call that destroyed a file which has no copy keeps all its writes: one of them may be that file's rest."""
        plans = {}
        stuck = []
        for history in histories:
            path = history[0].path
            is_forced = may_force and self._is_forced(path)
            now = self._tracker.look(path)[0] if is_forced else self.now(path)
            if writes := history if is_forced else self._free_to_take_back(history, now):
                first = writes[0]
                plans[first] = (Plan(path, now, first.old, time=first.old_time if now == ABSENT else 0), writes)
            elif history[-1].new == ABSENT and stat.S_ISREG(history[-1].old.mode) and stat.S_ISREG(now.mode):
                stuck.append(history[-1])
        arrivals = {(writes[-1].call, plan.now.content): first for first, (plan, writes) in plans.items()}
        for removal in stuck:
            if first_there := arrivals.pop((removal.call, removal.old.content), None):
                self.stuck_moves[removal.path] = [removal, *plans.pop(first_there)[1]]
        present = {plan.now.content for plan, _ in plans.values()}
        wanted = {plan.target.content for plan, _ in plans.values()}
        lost = {first.call for first in plans if not (first.old.is_copied or first.old.content in present)}
        chosen = [
            (plan, writes)
            for plan, writes in plans.values()
            if lost.isdisjoint(write.call for write in writes) and self._is_safe_to_replace(plan.now, wanted)
        ]
        done = self.put([plan for plan, _ in chosen])
        for plan, writes in chosen:
            if plan.path in done:
                self.put_aside(writes)
        self._tracker.store.commit()

    def _is_safe_to_replace(self, now: Version, wanted: set[str]) -> bool:
        return now.is_copied or not now.uncopied_size or now.content in wanted

    def put_aside(self, writes: list[Write]) -> None:
        for write in writes:
            self._log.set_state(write, "aside")
        self.set_aside += writes

    def plans_to_redo(self, writes: Iterable[Write]) -> list[Plan] | None:
        """What makes these writes again, oldest first. None if a file is no longer as one of them found it."""
        plans: dict[str, Plan] = {}
        for write in writes:
            if write.path not in plans:
                now = self.now(write.path)
                plans[write.path] = Plan(write.path, now, target=now)
            plan = plans[write.path]
            last = self._log.last(write.path)
            is_made = plan.target == write.new and not (last and last.new == write.new)
            if not (plan.target == write.old or is_made or (plan.target.is_folder and write.new.is_folder)):
                return None
            plan.target = write.new
            plan.time = write.new_time
        present = {plan.now.content for plan in plans.values()}
        has_all = all(self._tracker.store.has(plan.target) or plan.target.content in present for plan in plans.values())
        return list(plans.values()) if has_all else None

    def redo(self, writes: list[Write]) -> None:
        plans = self.plans_to_redo(writes)
        done = self.put(plans or [])
        for write in writes:
            if write.path in done:
                self._log.set_state(write, "applied")
        self._tracker.store.commit()

    def make_deleted_again(self, writes: Iterable[Write]) -> None:
        plans = [
            Plan(write.path, ABSENT, write.new)
            for write in writes
            if write is self._log.last(write.path)
            and write.new != ABSENT
            and not (write.unsure or self._tracker.owner_of(write.path))
            and tree.status_of(self._tracker.workspace, write.path) is None
            and self._tracker.store.has(write.new)
        ]
        self.put(plans)
        self._tracker.store.commit()

    def roll_forward(self, wanted: Callable[[Write], bool]) -> None:
        """Make again what this attempt took back, unless it has written there since. A call's writes go together."""
        calls: dict[object, list[Write]] = {}
        for write in sorted(dict.fromkeys(self.set_aside), key=lambda write: write.at):
            if write.state == "aside" and wanted(write):
                calls.setdefault(write if write.call == PLAIN else write.call, []).append(write)
        for writes in calls.values():
            self.redo(writes)

    def put(self, plans: list[Plan]) -> set[str]:
        """Returns the paths that now hold their target. The caller commits, once it has told the log."""
        store = self._tracker.store
        changing = [plan for plan in plans if plan.now != plan.target]
        failed: set[str] = set()
        if changing:
            before = {plan.path: plan.now for plan in changing}
            rows = [(os.fsencode(path), *now) for path, now in before.items()]
            store.db.executemany("INSERT OR REPLACE INTO moving VALUES (?, ?, ?)", rows)
            store.commit()
            failed = Restorer(store, self._tracker.workspace, is_brief=True).restore(changing)
            for plan in changing:
                if plan.path not in failed:
                    self._tracker.note_restored(plan.path, before[plan.path], plan.target)
            store.db.execute("DELETE FROM moving")
        return {plan.path for plan in plans} - failed
