"""The evidence that `extract` stored, matched to the fields of an item's result."""

from collections import defaultdict
from itertools import islice
from typing import Any

from openprogram.core.fields import Path, is_number, parts_of, path_text, row_path
from openprogram.core.protocol import Evidence
from openprogram.core.wire import load
from openprogram.journal.rows import StoredCall
from openprogram.journal.store import parse

Record = tuple[str, Path]  # a file, and a place in a list of its reply
Holders = dict[Any, dict[Record, None]]  # for each value, the records that have it

_WHOLE_RESULT = "result"
_MOST_COMPARED = 8


def of_call(call: StoredCall) -> list[Evidence]:
    return load(list[Evidence], parse(call.outcome or "{}").get("evidence", []))


def by_field(result: Any, found: list[Evidence]) -> dict[str, Evidence]:
    """A field of the result gets the evidence of the value that it copies, which the program may have moved or renamed.

    The evidence of any other value keeps the name that it had in its record.
    """
    records: dict[Record, list[Evidence]] = defaultdict(list)
    for each in found:
        records[each.path, row_path(each.field)].append(each)
    rows: dict[Path, dict[Path, Any]] = defaultdict(dict)
    for path, part in parts_of(result):
        if type(part) in (str, int, float):
            rows[row_path(path)][path] = _plain(part)
    holders: Holders = defaultdict(dict)
    for each in found:
        holders[_plain(each.value)][each.path, row_path(each.field)] = None
    outside_lists = [each for each in found if not row_path(each.field)]

    matched: dict[str, Evidence] = {}
    for row, fields in rows.items():
        record = _likest(set(fields.values()), holders, records)
        own = records[record] if record else []
        if record and row:  # an equal row that follows is the next record's
            for each in own:
                holders[_plain(each.value)].pop(record, None)
        matched |= _paired(fields, own + outside_lists if row else outside_lists + own)
    used = set(map(id, matched.values()))
    for each in [*outside_lists, *(each for each in found if each.is_unfounded)]:
        if id(each) not in used:
            matched.setdefault(path_text(each.field) or _WHOLE_RESULT, each)
    return matched


def in_words(entry: dict[str, Any]) -> str:
    by_ocr = ", by OCR" if entry["ocr"] else ""
    return f'"{entry["quote"]}" ({entry["path"]}, page {entry["page"]}{by_ocr})'


def _likest(values: set[Any], holders: Holders, records: dict[Record, list[Evidence]]) -> Record | None:
    """The record that has the most of a row's values. Of equal ones, the first."""
    some = sorted((holders[value] for value in values if holders.get(value)), key=len)[:_MOST_COMPARED]
    candidates = [record for having in some for record in islice(having, _MOST_COMPARED) if record[1]]
    return max(
        candidates, key=lambda record: sum(_plain(each.value) in values for each in records[record]), default=None
    )


def _paired(fields: dict[Path, Any], entries: list[Evidence]) -> dict[str, Evidence]:
    """By name and value. Under another name, a value is a copy only if its own name is gone."""
    names = {path[-1:] for path in fields}
    paired = {}
    for path, value in fields.items():
        equal = [each for each in entries if _plain(each.value) == value]
        named = [each for each in equal if each.field[-1:] == path[-1:]]
        renamed = [each for each in equal if each.field[-1:] not in names or each.field == row_path(each.field)]
        if copies := [each for each in named if each.field == path] or named or renamed:
            paired[path_text(path) or _WHOLE_RESULT] = copies[0]
    return paired


def _plain(value: Any) -> Any:
    return float(value) if is_number(value) else " ".join(str(value).casefold().split())


def shown(each: Evidence) -> dict[str, Any]:
    place = {name: getattr(each, name) for name in ("path", "page", "quote", "start", "box", "ocr")}
    return place | {"rival": each.rival} if each.rival else place
