"""Making and taking back corrections: `--set`, `correct` and `correct --undo`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from openprogram.core.fields import value_at
from openprogram.core.protocol import FieldCorrection, Outcome
from openprogram.core.text import as_text, item_label, one_line
from openprogram.core.wire import dumps
from openprogram.errors import Refused
from openprogram.host.edits.comparing import ItemSummary, sources_of
from openprogram.host.edits.corrections import value_for_model_call, value_for_tool
from openprogram.host.edits.item_corrections import ItemFields, NewCorrection, standby_fields
from openprogram.host.edits.record_edits import RecordEdits, can_discard
from openprogram.host.edits.versions import Versions
from openprogram.host.replay.corrections import corrected_outcome, fields_of, target_of
from openprogram.journal import Correction, Journal, Run, StoredCall
from openprogram.journal.items import with_bodies
from openprogram.journal.rows import REPLACED
from openprogram.journal.store import parse
from openprogram.journal.views import (
    call_info,
    latest_executed,
)


class Corrector:
    """It adds to `edits`, or raises Refused."""

    def __init__(self, journal: Journal, run: Run, edits: RecordEdits) -> None:
        self._journal = journal
        self._run = run
        self._edits = edits

    def set_result(self, call: StoredCall, given: Any) -> None:
        try:
            if call.kind == "tool":
                self._correct_tool(call, given)
            elif call.identity:
                self._correct_model_call(call, given)
            elif call.kind in ("llm", "agent", "goal"):
                raise Refused(f"its record does not say what it asked. First run: openprogram resume {self._run.id}")
            else:
                raise Refused("only a model call, a verdict or a tool has a result of its own")
        except Refused as refusal:
            raise Refused(f"The result of {call.name} cannot be set to {str(given)[:100]!r}: {refusal}") from None
        self._edits.described.append(f"set {self._edits.where(call)} to {one_line(as_text(given), 100)}")
        self._edits.invalidate_enclosing_tools(call)

    def take_back(self, ids: Sequence[int]) -> None:
        in_force = {each.id: each for each in self._edits.stored_corrections if not each.discarded}
        for number in ids:
            if number not in in_force:
                choices = ", ".join(map(str, in_force)) or "none"
                raise Refused(f"Run {self._run.id} has no correction {number!r}. Those in force are: {choices}")
            taken = in_force[number]
            item = "" if taken.item is None else f" of {item_label(taken.item)}"
            self._edits.described.append(f"take back {taken.name}={one_line(as_text(parse(taken.value)), 100)}{item}")
        self._edits.discard_corrections(lambda correction: correction.id in ids)

    def correct_items(self, wanted: Mapping[Any, Mapping[str, Any]]) -> None:
        if not wanted:
            return
        items = ItemFields(self._journal, self._run.id, latest_executed(self._journal.attempts(self._run.id)))
        for given, values in wanted.items():
            name = items.name_of(given)
            for field_name, value in values.items():
                new = items.correction(name, str(field_name), value, self._places_in(name))
                self._store(new)
                edit = new.places[0].edit
                shown = one_line(value if isinstance(value, str) and not edit else new.correction.value, 100)
                change = f"{edit} {shown}" if edit else f"{field_name}={shown}"
                self._edits.described.append(f"{item_label(name)}: {change}")

    def _places_in(self, item: str | None) -> list[FieldCorrection]:
        in_force = [each for each in self._edits.stored_corrections if not each.discarded and each.item == item]
        return [place for correction in in_force for place in fields_of(correction)]

    def _store(self, new: NewCorrection) -> None:
        correction, places, repeated = new
        repeated_ids = {place.correction for place in repeated}

        def is_replaced(other: Correction) -> bool:
            if other.identity:
                return target_of(other) == target_of(correction)
            return other.id in repeated_ids

        self._edits.discard_corrections(is_replaced, REPLACED)
        self._add_correction(correction)
        if correction.item is None:
            return
        correction.fields = dumps([replace(place, correction=correction.id) for place in places])
        summary = self._shown_items.get(correction.item)
        if summary and not repeated:  # otherwise the person saw their own value, and not the model's
            correction.sources = dumps(sources_of(summary, self._shown.current.outer_sources))

    @cached_property
    def _shown(self) -> Versions:
        """At the latest version that ran."""
        attempts = self._journal.attempts(self._run.id)
        return Versions(self._journal, replace(self._run, version=attempts[latest_executed(attempts) - 1].version or 1))

    @cached_property
    def _shown_items(self) -> dict[str, ItemSummary]:
        return self._shown.items_of(self._shown.current)

    def _correct_tool(self, call: StoredCall, given: Any) -> None:
        record = self._edits.records.get(call.source or call.id)
        stored = self._edits.edited(call.source or call.id)
        if record is None or not (record.usable or stored.state == "failed" or stored.same_as):
            raise Refused("it has no record to correct. Resume the run first")
        if record.path:
            raise Refused("a write to a file has no result")
        stored.discarded = 0  # a failure that ended its attempt was discarded
        outcome = corrected_outcome(stored.outcome or "{}", record.correction)
        value = value_for_tool(replace(stored, outcome=outcome), given)
        if record.uncertain:
            self._edits.finish(record.id, Outcome(skipped=True))
        self._edits.discard_corrections(lambda correction: correction.record == record.id, REPLACED)
        self._add_correction(Correction(0, call.name, dumps(value), time.time(), record=record.id))

    def _correct_model_call(self, call: StoredCall, given: Any) -> None:
        value = value_for_model_call(call, given)
        identity, item, branch, occurrence = self._edits.target_of(call)
        correction = Correction(0, call.name, dumps(value), time.time(), None, identity, branch, occurrence, item)
        places = []
        if around := self._edits.item_around(call):
            asked = [each for each in self._edits.inside(around) if each.kind != "tool"]
            typed = [each.id for each in asked if each.accepts and each.id != call.id]
            others = [call_info(each).result for each in with_bodies(self._journal, self._run.id, sorted(typed))]
            places = standby_fields(call_info(call).result, value, call_info(around).result, others)
        for earlier in self._edits.stored_corrections:
            if call.is_corrected and not earlier.discarded and target_of(earlier) == target_of(correction):
                places += _still_corrected(fields_of(earlier), places, value)
        paths = {place.path for place in places}
        repeated = [old for old in self._places_in(item) if old.path in paths]
        self._store(NewCorrection(correction, places, repeated))
        # A reply stays, in case the correction is taken back. But an identical call in this branch must not get it.
        records = self._edits.records_of(self._edits.inside(call))
        spare = (record for record in records if occurrence or record.row.kind != "model")
        self._edits.replaced |= {record.id for record in spare if can_discard(record)}

    def _add_correction(self, correction: Correction) -> None:
        correction.id = max([0, *self._edits.corrections, *(other.id for other in self._edits.stored_corrections)]) + 1
        self._edits.corrections[correction.id] = correction


def _still_corrected(old: Sequence[FieldCorrection], new: list[FieldCorrection], value: Any) -> list[FieldCorrection]:
    """The fields that an earlier `--set` of the same call changed, and that this one leaves so."""
    paths = {place.path for place in new}
    return [place for place in old if place.path not in paths and value_at(value, place.path) == place.value]
