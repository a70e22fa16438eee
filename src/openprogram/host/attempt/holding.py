"""Holding back a write that may repeat an earlier one, until a person has said whether it does."""

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

from openprogram.core.protocol import Call, Ticket
from openprogram.core.text import count
from openprogram.core.wire import digest, dumps
from openprogram.errors import InputNeeded
from openprogram.host.attempt.matching import Matcher
from openprogram.host.attempt.recorder import Recorder
from openprogram.host.replay.branch import Branch
from openprogram.host.replay.likeness import variables_in
from openprogram.host.replay.records import Record
from openprogram.host.replay.repeats import Doubt
from openprogram.host.state.host_run import HostRun
from openprogram.journal.views import call_text

DEADLOCK_SECONDS = 15.0
"""A waiting call may hold a lock that the other branches need. If nothing at all happens for so long, it gives way:
it is held, which releases the lock. The others then run on, and if they take all the records in doubt, nobody is asked.
"""

_POLL_SECONDS = 0.02


@dataclass(eq=False)
class _Waiting:
    call: Call
    branch: Branch
    calls_around: list[int]


@dataclass(frozen=True)
class _Held:
    id: int
    row_id: int
    call: Call
    branch: Branch
    doubt: Doubt


class Holding:
    """Before a call is held, every other branch runs to its end or to such a call, and takes its own records."""

    def __init__(self, run: HostRun, recorder: Recorder, matcher: Matcher) -> None:
        self._run = run
        self._recorder = recorder
        self._matcher = matcher
        self._repeats = matcher.repeats
        self._running_branches = 1
        self._waiting: list[_Waiting] = []
        self.earlier_run_entries: list[dict[str, Any]] = []
        self._held: list[_Held] = []
        self._calls_around_given_way: set[int] = set()
        self._cleared = {settlement.call: settlement for settlement in matcher.repeats.retried}

    def add_branches(self, number: int) -> None:
        with self._recorder.lock:
            self._running_branches += number

    def may_wait(self, call: Call) -> bool:
        return self._repeats.is_needed and call.effect in ("write", "once")

    def check(self, call: Call) -> Ticket | None:
        """Return if the write may start, or raise InputNeeded. A ticket is the answer of the call that it repeats."""
        recorder = self._recorder
        latch = self._run.latch
        with recorder.lock:
            _, branch = recorder.locate(call.place)
            earlier = self._matcher.waiting(call, branch)
            doubt = self._doubt(call, branch, earlier)
        if doubt and not doubt.is_settled_as_same:
            self._wait_for_sibling_branches(call, branch)
        with recorder.lock:
            if doubt:
                doubt = self._repeats.doubt(call, branch)
            if doubt and not doubt.is_settled_as_same and isinstance(latch.stop, InputNeeded | None):
                self._hold(call, branch, doubt, earlier)
            recorder.admit(call.place, live=True)
            if earlier:
                self._matcher.replace(earlier)
            return recorder.replay_as_same(call, doubt.earlier) if doubt else None

    def hold_for_earlier_run(self, call: Call) -> NoReturn:
        """The same command was given again, though its last run has sent things and is not finished."""
        run = self._run
        other = run.claim.run.replay.repeats_run
        with self._recorder.lock:
            made = [record for record in self._matcher.replay.records.values() if record.effect == "once"]
            if not self.earlier_run_entries:
                earlier = call_text(run.journal.call(run.id, made[0].id))
                text = call_text(replace(made[0].row, name=call.name, input=dumps(call.input)))
                entry = {"id": made[0].id, "kind": "uncertain", "call": text, "earlier": earlier, "earlier_run": other}
                self.earlier_run_entries.append(entry)
        run.latch.halt(
            InputNeeded(
                f"Run {other} of this same command is not finished, and has made {count(len(made), '`once` call')}. "
                "Choose skip to go on without making those again, or retry to make them anew"
            )
        )

    def _doubt(self, call: Call, branch: Branch, held_before: Record | None) -> Doubt | None:
        if self._matcher.replay.uncertain:  # no live call starts anyway
            return None
        if held_before and self._cleared.pop(held_before.id, None):
            return None
        doubt = self._repeats.doubt(call, branch)
        if doubt and doubt.changed is None and self._take_clearance(call):
            return None
        return doubt

    def _take_clearance(self, call: Call) -> bool:
        """A `retry` for these arguments holds although the key is new, as with a token that each attempt makes anew."""
        ids = self._cleared_by_arguments.get((call.name, dumps(call.input)), [])
        while ids:
            if self._cleared.pop(ids.pop(), None):
                return True
        return False

    @cached_property
    def _cleared_by_arguments(self) -> dict[tuple[str, str | None], list[int]]:
        found = defaultdict(list)
        for row in self._matcher.bodies([number for number, each in self._cleared.items() if each.change is None]):
            found[row.name, row.input].append(row.id)
        return found

    def _wait_for_sibling_branches(self, call: Call, branch: Branch) -> None:
        recorder = self._recorder
        with recorder.lock:
            waiting = _Waiting(call, branch, recorder.calls_around(call.place))
            self._waiting.append(waiting)
        clock = recorder.clock
        last_activity = time.monotonic()
        while time.monotonic() - last_activity < DEADLOCK_SECONDS:
            with recorder.lock:
                if (
                    self._run.latch.stop
                    or recorder.closed
                    or not self._repeats.doubt(call, branch)
                    or self._are_all_waiting()
                ):
                    break
                around_waiting = {number for other in self._waiting for number in other.calls_around}
                if recorder.clock != clock or recorder.is_working(apart_from=around_waiting):
                    clock = recorder.clock
                    last_activity = time.monotonic()
            time.sleep(_POLL_SECONDS)
        with recorder.lock:
            self._waiting.remove(waiting)
            if time.monotonic() - last_activity >= DEADLOCK_SECONDS:
                self._calls_around_given_way.update(waiting.calls_around)

    def has_unfinished_siblings(self) -> bool:
        """Whether a call gave way to branches that are still running. They may yet take the records in doubt."""
        with self._recorder.lock:
            return any(map(self._recorder.is_open, self._calls_around_given_way))

    def _are_all_waiting(self) -> bool:
        """A call whose doubt has just gone is about to run on, so it does not count."""
        if len(self._waiting) < self._running_branches:
            return False
        return all(self._repeats.doubt(other.call, other.branch) for other in self._waiting)

    def _hold(self, call: Call, branch: Branch, doubt: Doubt, held_before: Record | None) -> None:
        node = self._recorder.open(replace(call, effect=None, file=None))  # it has not started, so it is no write yet
        node.row.effect = call.effect
        self._recorder.leave_to_a_person(node, "held", held_before)
        self._held.append(_Held(node.row.source or node.row.id, node.row.id, call, branch, doubt))
        self._run.latch.set(InputNeeded(_reason(call, doubt)))

    def are_doubts_gone(self) -> bool:
        """Whether calls were held, and other branches have since taken every record that they might have repeated."""
        return bool(self._held) and not any(self._repeats.doubt(held.call, held.branch) for held in self._held)

    def entries(self) -> dict[int, dict[str, Any]]:
        """The pending entry of each held call, by the id of its row. Those rows must have been stored."""
        journal = self._run.journal
        entries = {}
        for held in self._held:
            doubt = self._repeats.doubt(held.call, held.branch) or held.doubt
            earlier = doubt.earlier
            if doubt.changed is None:
                earlier = self._repeats.most_alike(held.call) or earlier
            entry = entries[held.row_id] = {
                "id": held.id,
                "kind": "uncertain",
                "call": call_text(journal.call(self._run.id, held.row_id)),
                "earlier": call_text(journal.call(self._run.id, earlier.id)),
                "like": earlier.id,
            }
            if doubt.changed is not None:
                entry |= {"changed": variables_in(doubt.changed), "change": digest(doubt.changed)}
                self._matcher.replay.hand_out(earlier)  # so that no other call is paired with it
        return entries


def _reason(call: Call, doubt: Doubt) -> str:
    if doubt.earlier.row.name != call.name and doubt.earlier.effect == "once":
        return f"This call of {call.name} may repeat an earlier one of {doubt.earlier.row.name}, which is gone"
    if doubt.changed is None:
        return f"This call of {call.name} may repeat an earlier one in new words"
    if doubt.earlier.row.bound is None:
        return (
            f"An earlier version of OpenProgram recorded a call of {call.name} with these arguments, and this one "
            "cannot tell whether it is the same call. If it is, choose skip, and it gets its earlier result"
        )
    changed = ", ".join(variables_in(doubt.changed))
    return (
        f"{call.name} was called with these arguments before, but this has changed: {changed}. "
        "If it is the same call, choose skip, and it gets its earlier result. "
        "The answer holds for the tool's other calls too"
    )
