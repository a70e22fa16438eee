"""Never sending twice: a new `once` call waits for a person if it may be an earlier one in new words."""

import time
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from openprogram.core.protocol import Call
from openprogram.errors import InputNeeded
from openprogram.host.attempt.matching import Matcher
from openprogram.host.attempt.open_call import OpenCall
from openprogram.host.attempt.recorder import Recorder
from openprogram.host.replay.records import Record, with_extra
from openprogram.host.state.host_run import HostRun
from openprogram.journal.store import parse

QUIET_SECONDS = 3.0
"""How long the other branches may make no call before they count as finished."""

_POLL_SECONDS = 0.02
_MOST_COMPARED = 200


class RepeatGuard:
    def __init__(self, run: HostRun, recorder: Recorder, matcher: Matcher) -> None:
        self._run = run
        self._recorder = recorder
        self._matcher = matcher
        self._arguments: dict[int, Any] = {}
        self._paired: set[int] = set()
        self._blocked: Counter[int] = Counter()  # the calls around those that wait here
        self._finished: dict[str, list[Record]] = defaultdict(list)
        for record in matcher.replay.records.values():
            is_finished = record.effect == "once" and record.state == "done" and not record.discarded
            # A person has settled it: at once if it was the same call, or else when an attempt next completed.
            if is_finished and not record.extra.get("settled", float("inf")) <= matcher.last_completed:
                self._finished[record.row.name].append(record)

    def check(self, call: Call) -> None:
        """Return if the live `once` call may start, or raise InputNeeded."""
        recorder, latch = self._recorder, self._run.latch
        with recorder.lock:
            outer, branch = recorder.locate(call.place)
            earlier = self._matcher.waiting(call, branch)
        may_repeat = not (call.keyed or self._matcher.replay.uncertain or (earlier and earlier.state == "cleared"))
        if may_repeat and branch.name:
            self._let_others_take_theirs(call, outer)
        with recorder.lock:
            if may_repeat and isinstance(latch.stop, InputNeeded | None) and (untaken := self._untaken(call)):
                node = recorder.open(replace(call, effect=None))  # it has not started, so it is no write yet
                node.row.effect = "once"
                with_extra(node.row, like=self._most_alike(call, untaken).id)
                recorder.leave_to_a_person(node, "held", earlier)
                latch.set(InputNeeded(f"This call of {call.name} may repeat an earlier one in new words"))
            recorder.admit(call.place, live=True)
            if earlier:
                self._matcher.replace(earlier)

    def _untaken(self, call: Call) -> list[Record]:
        """While the program, its inputs and its records are unchanged, each record's own branch is sure to take it."""
        changed = max(self._matcher.replay.changed, self._run.claim.run.replay.rewound)
        records = self._finished.get(call.name, [])
        records[:] = [record for record in records if not record.taken]
        return [
            record
            for record in records
            if record.claimed[0] < changed
            and (call.name != "http_request" or _are_alike(self._arguments_of(record), call.input))
        ]

    def _let_others_take_theirs(self, call: Call, outer: OpenCall | None) -> None:
        recorder, around = self._recorder, Counter[int]()
        while outer:
            around[outer.row.id], outer = 1, outer.outer
        with recorder.lock:
            self._blocked += around
        clock, active_at = recorder.clock, time.monotonic()
        while time.monotonic() - active_at < QUIET_SECONDS and not (self._run.latch.stop or recorder.closed):
            with recorder.lock:
                if not self._untaken(call):
                    break
                if recorder.clock != clock or recorder.is_working(apart_from=frozenset(self._blocked)):
                    clock, active_at = recorder.clock, time.monotonic()
            time.sleep(_POLL_SECONDS)
        with recorder.lock:
            self._blocked -= around

    def _most_alike(self, call: Call, untaken: list[Record]) -> Record:
        def shared_arguments(record: Record) -> int:
            return sum(call.input.get(name) == value for name, value in self._arguments_of(record).items())

        candidates = [record for record in untaken if record.id not in self._paired] or untaken
        found = max(candidates[:_MOST_COMPARED], key=shared_arguments)
        self._paired.add(found.id)
        return found

    def _arguments_of(self, record: Record) -> Any:
        if record.id not in self._arguments:
            self._arguments[record.id] = parse(self._run.journal.call(self._run.id, record.id).input or "{}")
        return self._arguments[record.id]


def _are_alike(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether two HTTP requests go to one host, with the same path or the same body."""
    one, other = urlsplit(old["url"]), urlsplit(new["url"])
    is_same_body = old["json"] is not None and old["json"] == new["json"]
    return (old["method"], one.netloc) == (new["method"], other.netloc) and (one.path == other.path or is_same_body)
