"""A person's edit is never replaced without a yes."""

import base64
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from openprogram.changes import tree
from openprogram.changes.copies import stamp
from openprogram.changes.diffing import built_among
from openprogram.changes.restoring import Plan
from openprogram.changes.rewinding import IsAhead, Rewinder
from openprogram.changes.store import ABSENT, Version
from openprogram.changes.tracker import Tracker
from openprogram.changes.writes import Owner, Write
from openprogram.core.protocol import FileState, WritePlan
from openprogram.core.text import listed, storable
from openprogram.errors import InputNeeded
from openprogram.host.attempt.known_files import KnownFiles
from openprogram.host.state.host_run import HostRun

_EDITED = "It has been edited since the run last read or wrote it, and the run has something else to write there"
_UNDOES = "It has been edited since the run wrote it, and the run would put back what it wrote then"
_MOVED = "The run would move it a second time, and cannot take the first back: another file has come in its place"
_REPEATED = "The run would write it a second time, and cannot take the first back: it was edited or committed since"
_UNSURE = "The run would write it a second time, and cannot tell whether the earlier change was its own"


@dataclass(frozen=True)
class _AtRisk:
    """A command or plain Python has begun to write over `old`. The run last `meant` this content for the path."""

    old: Version
    old_time: int
    meant: str
    began: int
    repeated: Write | None


class Conflicts:
    """`waiting` gets a pending entry for each path that a person has to settle."""

    def __init__(
        self,
        run: HostRun,
        tracker: Tracker,
        rewinder: Rewinder,
        known: KnownFiles,
        waiting: dict[str, dict[str, Any]],
    ) -> None:
        self.read_too_late: set[str] = set()  # while an earlier write could not be taken back
        self.may_be_read = False  # any file, by a command
        self._run = run
        self._tracker = tracker
        self._log = tracker.log
        self._rewinder = rewinder
        self._known = known
        self._waiting = waiting
        self._has_stuck_move = False
        self._edited_before_touch: set[str] = set()
        self._is_half_way: dict[str, bool] = {}
        self._kept: dict[str, _AtRisk] = {}
        self._at_risk: dict[int, dict[str, _AtRisk]] = {}

    @staticmethod
    def answer(answers: Mapping[str, str], path: str) -> str:
        """It is "keep", "overwrite", "overwrite cells" or empty. One for a folder holds for all that is in it."""
        return next((answers[each] for each in reversed(["", *tree.lineage(path)]) if each in answers), "")

    def _answer(self, path: str) -> str:
        return self.answer(self._run.claim.run.replay.settled_files, path).partition(" ")[0]

    def _wait(self, path: str, reason: str, repeated: Write | None = None, cells: Iterable[str] = ()) -> None:
        entry: dict[str, Any] = {"id": f"file:{storable(path)}", "kind": "conflict", "path": path, "reason": reason}
        if repeated:
            entry["written_in"] = repeated.attempt
        if cells:
            entry["cells"] = list(cells)
        self._waiting[path] = entry

    def _is_edited(self, path: str, now: Version) -> bool:
        if now == ABSENT or now.is_folder:
            return False
        status = tree.status_of(self._tracker.workspace, path)
        is_as_read = self._known.is_current(path, now.content, status)
        if path in self._known.hashes or is_as_read:
            return not is_as_read
        if last := self._log.last(path):
            return last.meant != now.content
        if self._tracker.touched.get(path) == stamp(status):  # by a command that left its content as it was
            return path in self._edited_before_touch
        return is_as_read is False or self._known.has_changed_since_a_command(status)

    def _meant(self, path: str) -> str:
        last = self._log.last(path)
        return last.meant if last else ""

    def earlier_steps(self, path: str) -> list[Write]:
        """Those in which the run wrote the file before a rerun, if there were several."""
        steps = [write for write in self._log.of(path) if write.state == "fixed" and write.old != write.new]
        return steps if len(steps) > 1 else []

    def is_step_to_skip(self, path: str, owner: Owner) -> bool:
        """They are not made again on a file that has been edited since."""
        steps = [] if owner.is_agent or self._answer(path) == "overwrite" else self.earlier_steps(path)
        if not any(step.what == owner.what for step in steps) or steps[-1].meant != self._meant(path):
            return False
        if not self._is_edited(path, self._rewinder.now(path)):
            return False
        self._is_half_way[path] = owner.what != steps[-1].what
        return True

    def judge_skipped_steps(self) -> None:
        """A run that stops short of its earlier last step has something new for the file."""
        for path, is_half_way in self._is_half_way.items():
            if is_half_way and not self._answer(path):
                self._wait(path, _EDITED)

    def state_of(self, path: str, is_ahead: IsAhead, *, is_table: bool) -> FileState:
        self._is_half_way.pop(path, None)
        now = self._rewinder.now(path)
        ahead = self._rewinder.ahead(path, is_ahead)
        is_edited = self._is_edited(path, now)
        is_own = bool(ahead) and ahead[-1].new == now
        # A read that was answered from the record says nothing of today's file.
        state = FileState(now.content, is_own, is_edited, path in self._known.hashes, self._answer(path))
        base = Version(now.mode, self._meant(path))
        if is_table and is_edited and not state.was_read and base.content and self._tracker.store.has(base):
            state.last_written = base64.b64encode(b"".join(self._tracker.store.read(base))).decode()
        return state

    def decide(self, path: str, owner: Owner, plan: WritePlan, ahead: list[Write]) -> bool | None:
        """Whether a built-in tool is to write. None if a person has to say."""
        now = self._rewinder.now(path)
        answer = self._answer(path)
        if plan.is_an_edit:
            return not any(write.what == owner.what for write in ahead)  # it is in the file, beside someone's edit
        if now.content == plan.result and not plan.conflicts:
            return False
        last = self._log.last(path)
        is_nothing_new = last and plan.meant == last.meant and _is_anothers(now, last)
        if last and is_nothing_new and not (owner.is_agent or self._is_edited(path, now)):  # the edit was read
            if last.old == ABSENT or answer == "keep":
                return False
            if not answer:
                self._wait(path, _UNDOES)
                return None
        is_stuck = bool(ahead) and not self._rewinder.can_take_back(ahead, now)
        if is_stuck and (path in self.read_too_late or (self.may_be_read and plan.conflicts is None)):
            reason = _REPEATED
        elif plan.conflicts is not None:
            if plan.conflicts and not answer:
                self._wait(path, listed(plan.conflicts, 10), cells=plan.conflicts[:100])
                return None
            return now.content != plan.result
        elif self._is_edited(path, now):
            reason = _EDITED
        else:
            return True
        if plan.meant == self._meant(path) or answer == "keep":
            return False
        if answer:
            if reason == _EDITED:
                self._tracker.store.note_overwritten(path, now)
            return True
        self._wait(path, reason, ahead[0] if reason == _REPEATED else None)
        return None

    def declare(self, write: Write, plan: WritePlan, ahead: list[Write], *, writes: bool) -> None:
        """The built-in tool's write takes the place of those ahead."""
        if plan.meant_bytes:
            self._tracker.store.keep([base64.b64decode(plan.meant_bytes)])
        write.meant = self._meant(write.path) if plan.is_an_edit and not writes else plan.meant
        write.new = Version(0, plan.result if writes else write.old.content)
        if ahead and self._rewinder.can_take_back(ahead, write.old):
            self._tracker.replace(write, ahead)
        elif writes and not plan.is_an_edit and plan.conflicts is None:
            for earlier in ahead:
                self._log.set_state(earlier, "fixed")
        self._log.save(write)

    def before_blind_write(self, write: Write, status: os.stat_result | None, read_at: int, is_ahead: IsAhead) -> None:
        """What a command or plain Python is about to write is not known, so it is judged afterwards."""
        path = write.path
        is_edited = self._is_edited(path, write.old)
        if not is_edited:  # otherwise what was read is out of date, whatever is added now
            self._known.hashes.pop(path, None)
        else:
            self._edited_before_touch.add(path)
        if status is None or write.old.is_folder or not write.old.is_copied:
            return
        earlier = next((each for each in reversed(self._log.of(path)) if is_ahead(each) and each.stands), None)
        last = self._log.last(path)
        is_stuck = earlier and last and (last is earlier or last.state == "fixed" or last.new != write.old)
        has_read_it = read_at >= status.st_ctime_ns
        repeats = earlier and is_stuck and (read_at or not self._rewinder.is_committed(earlier))
        if repeats or (not has_read_it and (is_edited or (read_at and not last))):
            at_risk = _AtRisk(write.old, write.old_time, self._meant(path), write.at, earlier if repeats else None)
            self._at_risk.setdefault(write.call, {}).setdefault(path, at_risk)

    def after_blind_writes(self, call: int, *, is_final: bool = True) -> None:
        """Put back each edit that was written over. What a build or a cache holds is nobody's edit."""
        found = self._at_risk.pop(call, {}) | self._kept
        for path in sorted(found.keys() - built_among(self._tracker.workspace, found)):
            at_risk = found[path]
            later = [write for write in self._log.of(path) if write.at >= at_risk.began and write.stands]
            if not later or self._answer(path) == "overwrite" or self._rewinder.now(path) != later[-1].new:
                continue
            if any(write.state == "fixed" and write.call != call for write in later):
                continue
            if not self._rewinder.put([Plan(path, later[-1].new, at_risk.old, time=at_risk.old_time)]):
                continue
            for write in later:
                self._log.set_state(write, "held")
            if later[-1].new.content == at_risk.meant or self._answer(path) == "keep":
                self._keep(later)
            elif is_final:
                self._wait(path, _REPEATED if at_risk.repeated else _EDITED, at_risk.repeated)

    def _keep(self, held: list[Write]) -> None:
        for write in held:
            write.old = write.new = held[0].old
            self._log.set_state(write, "applied")

    def is_to_be_made(self, write: Write) -> bool:
        """Whether a replay of its call has to make the write again."""
        return write.state == "aside" or (write.state == "held" and self._answer(write.path) == "overwrite")

    def replay_held(self, writes: list[Write], is_ahead: IsAhead) -> None:
        for write in writes:
            if write.state != "held":
                continue
            now, _ = self._tracker.look(write.path)
            if self._answer(write.path) == "keep":
                self._keep([write])
            elif self._answer(write.path) or now == ABSENT:
                self._rewinder.put([Plan(write.path, now, write.new)])
                self._log.set_state(write, "applied")
            else:
                earlier = self._rewinder.ahead(write.path, is_ahead)
                self._wait(write.path, _REPEATED if earlier else _EDITED, next(iter(earlier), None))

    def refuse_stuck_moves(self) -> None:
        """Raises InputNeeded if only half of a move could be taken back."""
        moves = self._rewinder.stuck_moves
        self._rewinder.stuck_moves = {}
        for path, writes in moves.items():
            if self._answer(path):
                for write in writes:
                    self._log.set_state(write, "fixed")
            else:
                self._wait(path, _MOVED)
                self._has_stuck_move = True
        if self._has_stuck_move:
            self._run.latch.halt(stop_for(self._waiting))

    def refuse_unsure(self, paths: Iterable[str], is_ahead: IsAhead) -> None:
        """Raises InputNeeded if a call may repeat a change that cannot be taken back without asking."""
        ahead = {path: self._rewinder.ahead(path, is_ahead) for path in paths}
        unsure = [path for path, writes in ahead.items() if any(it.unsure and not it.new.is_folder for it in writes)]
        for path in sorted(set(unsure) - built_among(self._tracker.workspace, unsure)):
            if self._answer(path):
                for write in ahead[path]:
                    self._log.set_state(write, "fixed")
                now, status = self._tracker.look(path)
                if status and self._answer(path) == "keep":
                    self._kept[path] = _AtRisk(now, status.st_mtime_ns, "", time.time_ns(), None)
            else:
                self._wait(path, _UNSURE)
        if unsure and self._waiting:
            self._run.latch.halt(stop_for(self._waiting))


def _is_anothers(now: Version, last: Write) -> bool:
    """Whether the file holds something that is neither the run's last write nor what that replaced."""
    return now != ABSENT and now.content not in (last.meant, last.old.content)


def stop_for(waiting: Mapping[str, object]) -> InputNeeded:
    return InputNeeded(
        f"Writing {listed(map(storable, waiting), 5)} could lose someone else's work, so it was left as it is"
    )
