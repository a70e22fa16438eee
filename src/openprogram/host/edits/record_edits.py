"""Changes to a run's records and corrections, collected so that all are stored or none."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

from openprogram.core.protocol import Outcome
from openprogram.core.text import item_label, one_line
from openprogram.core.wire import dumps
from openprogram.host.replay.corrections import Target
from openprogram.host.replay.records import Record, Records
from openprogram.journal import Correction, Journal, Run, StoredCall, history
from openprogram.journal.rows import DISCARDED
from openprogram.journal.views import (
    call_info,
    in_tree_order,
    latest_executed,
    name_of_item,
    prompt_text,
)


class RecordEdits:
    """`corrections` has the new ones and the discarded ones."""

    def __init__(self, journal: Journal, run: Run) -> None:
        self.changed: dict[int, StoredCall] = {}
        self.discard: set[int] = set()
        self.replaced: set[int] = set()
        self.corrections: dict[int, Correction] = {}
        self.described: list[str] = []  # in the words of `history`
        self.answered: list[tuple[dict[str, Any], str]] = []
        self._journal = journal
        self._run = run

    @cached_property
    def records(self) -> Records:
        calls = history.current_calls(self._journal, self._run, everything=True)
        records = Records(calls, self._run.replay.since, self.stored_corrections)
        records.clock = history.clock(self._journal, self._run)
        return records

    @cached_property
    def stored_corrections(self) -> list[Correction]:
        return self._journal.corrections(self._run.id)

    @cached_property
    def latest(self) -> list[StoredCall]:
        """The calls of the latest attempt that ran, in the program's order."""
        number = latest_executed(self._journal.attempts(self._run.id))
        return [call for _, call in in_tree_order(self._journal.calls(self._run.id, number))] if number else []

    def records_of(self, calls: Iterable[StoredCall]) -> list[Record]:
        found = (self.records.get(call.source or call.id) for call in calls)
        return [member for record in found if record for member in record.family()]

    def inside(self, call: StoredCall) -> list[StoredCall]:
        """The call and all below it."""
        found = {call.id: call}
        for other in self.latest:
            if other.parent in found:
                found[other.id] = other
        return list(found.values())

    def edited(self, number: int) -> StoredCall:
        if number not in self.changed:
            self.changed[number] = self._journal.call(self._run.id, number)
        return self.changed[number]

    def finish(self, number: int, outcome: Outcome) -> StoredCall:
        call = self.edited(number)
        call.state = "done"
        call.outcome = dumps(outcome)
        if call.effect and not call.ended:
            call.ended = self.next_position()
        return call

    def next_position(self) -> int:
        self.records.clock += 1
        return self.records.clock

    def discard_corrections(self, is_meant: Callable[[Correction], bool], mark: int = DISCARDED) -> None:
        for correction in self.stored_corrections:
            if not correction.discarded and is_meant(correction):
                self.corrections[correction.id] = replace(correction, discarded=mark)

    def invalidate_enclosing_tools(self, call: StoredCall) -> None:
        """A tool around the call would replay whole, with the old result in it."""
        while call.parent:
            call = self._journal.call(self._run.id, call.parent)
            record = self.records.get(call.id)
            if record and can_discard(record):
                self.replaced.add(record.id)

    def where(self, call: StoredCall) -> str:
        asked = f"{call.name}({one_line(prompt_text(call_info(call).prompt), 60)})"
        item = self.item_around(call)
        return f"{asked} in {item_label(name_of_item(item))}" if item else asked

    def item_around(self, call: StoredCall) -> StoredCall | None:
        """The outermost, unless that is a part of a tool's work."""
        item = None
        while call.parent:
            call = self._journal.call(self._run.id, call.parent)
            if call.kind == "item":
                item = call
            elif call.key:
                item = None
        return item

    def target_of(self, call: StoredCall) -> Target:
        """A correction follows its call to any branch, unless the attempt made that same call more than once."""
        item = self.item_around(call)
        prefix = item.branch if item else ""
        twins = [other for other in self.latest if other.identity == call.identity and other.branch.startswith(prefix)]
        name = name_of_item(item) if item else None
        if len(twins) < 2:
            return call.identity, name, None, None
        occurrence = sum(other.branch == call.branch and other.id <= call.id for other in twins)
        return call.identity, name, call.branch.removeprefix(prefix), occurrence


def can_discard(record: Record) -> bool:
    return not record.uncertain and not (record.effect == "once" and record.state == "done")
