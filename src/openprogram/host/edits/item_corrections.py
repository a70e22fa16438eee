"""Turning ITEM and FIELD=VALUE into a correction, or refusing with the choices."""

import difflib
import time
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

from openprogram.core.fields import (
    Path,
    distinguishing_fields,
    equal_rows,
    last_position,
    locate,
    parts_of,
    path_text,
    row_path,
    value_at,
)
from openprogram.core.protocol import FieldCorrection
from openprogram.core.text import as_text, item_label, item_name, listed, one_line, storable
from openprogram.core.wire import dumps
from openprogram.errors import Refused
from openprogram.host.edits.corrections import value_for_element, value_for_field
from openprogram.host.edits.field_sources import Holder, Source, source_of
from openprogram.journal import Correction, Journal, StoredCall
from openprogram.journal.items import Item, Items, batches
from openprogram.journal.store import parse
from openprogram.journal.views import call_info

WHOLE_RESULT = "result"
ADD = "+"
REMOVE = "-"


class NewCorrection(NamedTuple):
    """It takes the place of the corrections that it has `repeated`."""

    correction: Correction
    places: list[FieldCorrection]
    repeated: list[FieldCorrection]


class ItemFields:
    """The items of the latest attempt that ran, and what can be corrected in them."""

    def __init__(self, journal: Journal, run_id: str, attempt: int) -> None:
        self._journal = journal
        self._run_id = run_id
        self._by_name: dict[str, list[tuple[Items, Item]]] = {}
        for batch in batches(journal, run_id, attempt):
            if self._is_in_a_tool(batch.call):
                continue
            items = Items(journal, run_id, batch)
            for item in items.load(items.all, grounds=False):
                self._by_name.setdefault(item.name, []).append((items, item))

    def _is_in_a_tool(self, call: StoredCall) -> bool:
        while call.parent:
            call = self._journal.call(self._run_id, call.parent)
            if call.key:
                return True
        return False

    def name_of(self, given: Any) -> str:
        """An item may be given by its name, by its value, or by the shortened label that a terminal shows."""
        name = item_name(given)
        if name in self._by_name:
            return name
        labelled = [other for other in self._by_name if item_label(other) == name]
        if len(labelled) == 1:
            return labelled[0]
        if not self._by_name:
            raise Refused(
                f"Run {self._run_id} has no items. To correct one of its calls, use: openprogram resume --set"
            )
        nearest = difflib.get_close_matches(name[:200], list(self._by_name)[:5000], 5)
        choices = listed(map(item_label, [*nearest, *self._by_name]))
        raise Refused(f"Run {self._run_id} has no item {one_line(name, 200)!r}. Its items are: {choices}")

    def holders(self, name: str) -> list[Holder]:
        """The results first, since those are what the person has seen."""
        found = self._by_name[name]
        holders = [Holder(item.result) for _, item in found if item.state == "done"]
        if not holders:
            raise Refused(
                f"The item {item_label(name)} has no result to correct: it has failed, or was stopped. "
                f"To try it again: openprogram resume {self._run_id} --retry-failed"
            )
        for items, item in found:
            for call in items.calls_of(item):
                if call.accepts and call.kind != "tool" and call.state == "done" and call.name != "judge":
                    holders.append(Holder(call_info(call).result, parse(call.accepts)))
        return holders

    def correction(self, name: str, field: str, given: Any, earlier: list[FieldCorrection]) -> NewCorrection:
        """`earlier` are the item's corrections that are in force."""
        holders = self.holders(name)
        if found := _edited_list(holders, field):
            edit = _addition if field.endswith(ADD) else _removal
            try:
                place = edit(found, [each for each in holders if each.schema], given, earlier)
            except Refused as refusal:
                raise Refused(f"{field} of {item_label(name)} cannot be {_shown(given)}: {refusal}") from None
            element = place.value if place.edit == "add" else place.seen
            return NewCorrection(Correction(0, storable(field), dumps(element), time.time(), item=name), [place], [])
        holder, path = _find(holders, field, name)
        seen = value_at(holder.data, path)
        place = FieldCorrection(0, path, seen, seen, _unaided_row(holder, path, earlier))
        repeated = _corrections_at(holder, earlier).get(path, [])
        replies = [each for each in holders if each.schema]
        if source := source_of(holder, path, replies):
            holder, path = source
            repeated += _corrections_at(holder, earlier).get(path, [])
            place = replace(place, reply_path=path, reply_row=_unaided_row(holder, path, earlier))
            others = (locate(each.data, place, earlier, in_reply=True) for each in replies if each is not holder)
            place = replace(place, is_shared=not path or any(found is not None for found in others))
        try:
            value = value_for_field(holder.data, path, holder.schema, given)
        except Refused as refusal:
            raise Refused(f"{field} of {item_label(name)} cannot be {_shown(given)}: {refusal}") from None
        seen = repeated[0].seen if repeated else value_at(holder.data, path)
        correction = Correction(0, storable(field), dumps(value), time.time(), item=name)
        return NewCorrection(correction, [replace(place, value=value, seen=seen)], repeated)


def _shown(given: Any) -> str:
    return repr(one_line(as_text(given), 100))


def _edited_list(holders: list[Holder], field: str) -> Source | None:
    """The result's list that `LIST.+` adds to, or that `LIST.-` removes from."""
    if field.rpartition(".")[2] not in (ADD, REMOVE):
        return None
    lists = [
        (each, path)
        for each in holders
        for path, part in parts_of(each.data)
        if not each.schema and isinstance(part, list) and path_text((*path, field[-1])) == field
    ]
    if len(lists) > 1:
        raise Refused(f"The item has the list of {field} more than once")
    return lists[0] if lists else None


def _addition(found: Source, replies: list[Holder], given: Any, earlier: list[FieldCorrection]) -> FieldCorrection:
    """It goes into the reply if only one has that list, and its elements' type is known there."""
    holder, path = found
    rows = value_at(holder.data, path)
    source = source_of(holder, path, replies)
    if source and sum(isinstance(value_at(each.data, source[1]), list) for each in replies) > 1:
        source = None
    if not rows and not (source and source[1]):
        raise Refused("the list is empty, and the type of its elements is not known. Give the whole list")
    checked, at = source or found
    value = value_for_element(checked.data, at, checked.schema, given)
    row = _single_values(value)
    place = FieldCorrection(0, (*path, len(rows)), value, row=row, edit="add")
    place = replace(place, copies=len(equal_rows(rows, place, earlier, in_reply=False)))
    return replace(place, reply_path=(*at, len(rows)), reply_row=row) if source else place


def _removal(found: Source, replies: list[Holder], given: Any, earlier: list[FieldCorrection]) -> FieldCorrection:
    """It leaves the reply too, if most of its values were copied from one element there."""
    holder, outer = found
    rows = value_at(holder.data, outer)
    if str(given) not in map(str, range(len(rows))):
        raise Refused(f"it must be the position of one of the list's {len(rows)} elements, counted from 0")
    path = (*outer, int(given))
    element = value_at(holder.data, path)
    [first, *_] = _corrections_at(holder, earlier).get(path) or [FieldCorrection(0, path, None, element)]
    place = FieldCorrection(0, path, None, first.seen, _unaided_values(holder, path, earlier), edit="remove")
    fields = [(*path, name) for name in place.row] if place.row else [path]
    sources = (source_of(holder, field, replies) for field in fields)
    votes = Counter((replies.index(source[0]), row_path(source[1])) for source in sources if source)
    for (number, at), times in votes.most_common(1):
        reply_row = _unaided_values(replies[number], at, earlier)
        is_alike = bool(reply_row) == bool(place.row)
        if is_alike and 2 * times > min(len(fields), len(reply_row or fields)):
            place = replace(place, reply_path=at, reply_row=reply_row)
    return place


def _single_values(element: Any) -> dict[str, Any] | None:
    fields = element.items() if isinstance(element, dict) else ()
    return {name: value for name, value in fields if not isinstance(value, dict | list)} or None


def _unaided_values(holder: Holder, path: Path, corrections: list[FieldCorrection]) -> dict[str, Any] | None:
    """Those of the record at this path, as the model gave them."""
    corrected = _corrections_at(holder, corrections)
    row = _single_values(value_at(holder.data, path)) or {}
    return row | {name: corrected[*path, name][0].seen for name in row if (*path, name) in corrected} or None


def _find(holders: list[Holder], field: str, item: str) -> tuple[Holder, Path]:
    """A field's name may itself hold a dot, so each path is written out and compared."""
    found = [(each, path) for each in holders for path, _ in parts_of(each.data) if path and path_text(path) == field]
    in_results = [(each, path) for each, path in found if not each.schema]
    if not found and field == WHOLE_RESULT:
        in_results = [(each, ()) for each in holders if not each.schema]
    if found := in_results or found:
        values = [one_line(as_text(value_at(each.data, path)), 40) for each, path in found]
        if len({dumps(value_at(each.data, path)) for each, path in found}) > 1:
            raise Refused(
                f"The item {item_label(item)} has {field} more than once: {listed(values)}. "
                "Find the call that you mean with `show --checkpoints`, and correct it with `resume --set`"
            )
        return found[0]
    names = [
        path_text(path)
        for each in holders
        for path, part in parts_of(each.data)
        if path and not isinstance(part, dict | list)
    ]
    choices = listed(names or [WHOLE_RESULT])
    raise Refused(f"The item {item_label(item)} has no field {one_line(field, 100)!r}. Its fields are: {choices}")


def _corrections_at(holder: Holder, corrections: list[FieldCorrection]) -> dict[Path, list[FieldCorrection]]:
    """By the place at which each shows."""
    found: dict[Path, list[FieldCorrection]] = {}
    for each in corrections:
        path = locate(holder.data, replace(each, seen=each.value), corrections, in_reply=bool(holder.schema))
        if path is not None and not each.edit:
            found.setdefault(path, []).append(each)
    return found


def _unaided_row(holder: Holder, path: Path, corrections: list[FieldCorrection]) -> dict[str, Any] | None:
    """What tells the record at this path from the rest of its list, in the model's own values."""
    corrected = _corrections_at(holder, corrections)
    record = path[: (last_position(path) or 0) + 1]
    row = distinguishing_fields(holder.data, path)
    for name in row:
        if (*record, name) in corrected:
            row[name] = corrected[*record, name][0].seen
    return row or None


def standby_fields(reply: Any, value: Any, result: Any, other_replies: list[Any]) -> list[FieldCorrection]:
    """What `--set` of a whole reply changes, as fields. They keep the correction in force when the prompt changes."""
    if not (isinstance(reply, dict) and isinstance(value, dict)):
        paths = [path for path, part in parts_of(result) if part == reply and last_position(path) is None]
        return [FieldCorrection(0, paths[0], value, reply, reply_path=(), is_shared=True)] if len(paths) == 1 else []
    places = []
    for name in value:
        seen = reply.get(name)
        others = [other[name] for other in other_replies if isinstance(other, dict) and name in other]
        if name not in reply or seen != value[name]:
            reply_path = None if seen in others else (name,)
            places.append(FieldCorrection(0, (name,), value[name], seen, reply_path=reply_path, is_shared=bool(others)))
    return places
