"""How the items of a version differ from those of the version before, and why."""

from collections.abc import Collection
from typing import Any, NamedTuple

from openprogram.core.fields import MISSING, parts_of, path_text
from openprogram.journal import Version


class ItemSummary(NamedTuple):
    """`results` has one for each `for_each` that has an item of this name. `sources` are hashes of what it read."""

    results: list[Any]
    sources: list[str]


def sources_of(item: ItemSummary, outer_sources: str) -> list[str]:
    """An item that reads nothing itself was given what the program read around it."""
    return item.sources or [outer_sources]


def has_new_sources(before: Collection[str], now: Collection[str]) -> bool:
    """A follow-up that reads something more has not changed what was read before."""
    return not set(before) <= set(now)


def compare(
    before: dict[str, ItemSummary], now: dict[str, ItemSummary], corrected: Collection[str | None], usual_cause: str
) -> dict[str, Any]:
    """What `history` shows. `corrected` are the items whose corrections differ."""
    details = {}
    for name, item in now.items():
        if name in before and before[name].results != item.results:
            why = usual_cause
            if name in corrected:
                why = "correction"
            elif has_new_sources(before[name].sources, item.sources):
                why = "file"
            details[name] = {"fields": _changed_fields(before[name].results, item.results), "why": why}
    return {
        "new": [name for name in now if name not in before],
        "removed": [name for name in before if name not in now],
        "changed": details,
    }


def cause_of_changes(before: Version, now: Version, corrected: Collection[str | None]) -> str:
    """Why an item changed, if neither its own file nor its own correction did."""
    if None in corrected:
        return "correction"
    if (before.code, before.target, before.bundle) != (now.code, now.target, now.bundle):
        return "program"
    if before.model == now.model and before.outer_sources != now.outer_sources:
        return "file"
    return "model"


def _changed_fields(before: list[Any], now: list[Any]) -> dict[str, dict[str, Any]]:
    """By their paths. A field that one side lacks has no `before`, or no `after`."""
    old = _single_values(before)
    new = _single_values(now)
    changed = {}
    for name in old | new:
        values = {"before": old.get(name, MISSING), "after": new.get(name, MISSING)}
        if values["before"] != values["after"]:
            changed[name] = {side: value for side, value in values.items() if value is not MISSING}
    return changed


def _single_values(results: list[Any]) -> dict[str, Any]:
    found = {}
    for number, result in enumerate(results, 1):
        for path, value in parts_of(result):
            if not (isinstance(value, dict | list) and value):
                name = path_text(path) or "result"
                found[f"{name} ({number})" if name in found else name] = value
    return found
