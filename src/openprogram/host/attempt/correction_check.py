"""What came of the corrections to items, once the program has returned. None is dropped in silence."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from openprogram.core.fields import is_copy
from openprogram.core.protocol import FieldCorrection
from openprogram.core.text import as_text, item_label, one_line
from openprogram.core.wire import dumps
from openprogram.host.attempt.item_log import ItemLog
from openprogram.host.edits.comparing import ItemSummary, has_new_sources, sources_of
from openprogram.host.replay.corrections import Corrections, fields_of
from openprogram.journal import Correction
from openprogram.journal.rows import CorrectionCounts
from openprogram.journal.store import parse

_NO_ITEMS = "that item has turned into another"
_NO_CALL = "the new program no longer makes that call"


@dataclass
class CorrectionCheck:
    """`pending` names those that could not be applied. `dated` are those that now know what their item had read."""

    counts: CorrectionCounts = field(default_factory=lambda: CorrectionCounts(0, 0, 0, 0))
    pending: list[dict[str, Any]] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    dated: list[Correction] = field(default_factory=list)


def check_corrections(
    corrections: Corrections, log: ItemLog, items: dict[str, ItemSummary], orphans: Collection[int]
) -> CorrectionCheck:
    """If the item or call of one of the `orphans` is missing, it will not come back."""
    check = CorrectionCheck()
    outer_sources = log.outer_sources()
    for correction in corrections.in_force:
        problem = ""
        if correction.id in corrections.answered:
            check.counts.applied += correction.item is not None
        elif correction.item in items:
            problem = _check_fields(check, correction, log, items[correction.item], outer_sources)
        elif correction.id in orphans and not correction.record:
            problem = _NO_CALL if correction.item is None else _NO_ITEMS
        elif correction.item is not None:
            check.counts.waiting += 1
            check.waiting.append(item_label(correction.item))
        if problem:
            check.pending.append(_pending_entry(correction, problem))
    return check


def _check_fields(
    check: CorrectionCheck, correction: Correction, log: ItemLog, item: ItemSummary, outer_sources: str
) -> str:
    """Counts the correction if it was applied, and otherwise says why not."""
    logged = log.by_name[correction.item or ""]
    fields = fields_of(correction)
    applied = [each for one in logged for each in one.applied if each.correction == correction.id]
    if not applied and any(one.row.state == "failed" for one in logged):
        return "the item has failed"
    if not fields:
        return "the item no longer makes that call"
    unaided = {}
    for place in fields:
        values = [each.unaided for each in applied if each.path == place.path]
        replaced = [value for value in values if not is_copy(value, place.value)]
        if not values:
            return "that field is gone, or has another type"
        if not all(is_copy(value, replaced[0]) for value in replaced):
            return "the item now has that field more than once"
        unaided[place.path] = values[0]
    sources = sources_of(item, outer_sources)
    has_changed = correction.sources is not None and has_new_sources(parse(correction.sources), sources)
    for place in fields:
        if has_changed and not _is_known(unaided[place.path], place):
            now = one_line(as_text(unaided[place.path]), 100)
            before = one_line(as_text(place.seen), 100)
            return f"the item's source has changed, and the model now says {now}, not {before}"
    if correction.sources is None or (has_changed and not item.sources):  # the change was to other items' data
        seen = [replace(place, seen=unaided[place.path]) for place in fields]
        check.dated.append(replace(correction, fields=dumps(seen), sources=dumps(sources)))
    check.counts.applied += 1
    check.counts.compared += 1
    check.counts.right_unaided += all(unaided[place.path] == place.value for place in fields)
    return ""


def _is_known(value: Any, correction: FieldCorrection) -> bool:
    """Whether the person has already weighed this value: it is the one that they replaced, or their own."""
    return value in (correction.seen, correction.value)


def _pending_entry(correction: Correction, problem: str) -> dict[str, Any]:
    value = one_line(as_text(parse(correction.value)), 100)
    item = "" if correction.item is None else f" of {item_label(correction.item)}"
    return {
        "id": f"correction {correction.id}",
        "kind": "correction",
        "correction": correction.id,
        "item": correction.item,
        "field": correction.name,
        "value": parse(correction.value),
        "is_orphan": problem in (_NO_CALL, _NO_ITEMS),
        "message": f"The correction {correction.name}={value}{item} needs your decision: {problem}",
    }
