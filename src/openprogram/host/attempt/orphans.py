"""Telling a correction whose item has merely gone from one whose item, or call, has turned into another."""

import json
from collections.abc import Collection, Iterable
from typing import Any

from openprogram.host.edits.versions import Versions
from openprogram.journal import Correction


def new_orphans(versions: Versions, code: str | None, in_force: list[Correction], items: Collection[str]) -> set[int]:
    """The ids of those that must not wait, if this attempt has not used them."""
    before = versions.previous()
    if before is None:
        return set()
    is_edited = before.code != code
    found = set()
    if is_edited and versions.current.kind == "follow-up":
        found = {correction.id for correction in in_force if correction.identity and correction.item is None}
    missing = [each for each in in_force if each.item is not None and each.item not in items]
    earlier = versions.items_of(before) if missing else {}
    just_gone = [each for each in missing if each.item in earlier]
    if not just_gone:
        return found
    are_all_renamed = is_edited and earlier.keys().isdisjoint(items)
    new_records = _records(name for name in items if name not in earlier)
    for correction in just_gone:
        old_records = _records([correction.item or ""])
        if are_all_renamed or any(_are_alike(old, new) for old in old_records for new in new_records):
            found.add(correction.id)
    return found


def _records(names: Iterable[str]) -> list[dict[str, Any]]:
    """An item that is a record, such as a table's row, has its JSON for a name."""
    found = []
    for name in names:
        if name.startswith("{"):
            try:
                found.append(json.loads(name))
            except ValueError:
                continue
    return found


def _are_alike(one: dict[str, Any], other: dict[str, Any]) -> bool:
    shared = one.keys() & other.keys()
    return 2 * sum(one[name] == other[name] for name in shared) >= max(1, len(shared))
