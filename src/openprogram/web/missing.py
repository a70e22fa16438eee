"""What an incomplete run lacks, and where in the page each such part can be seen."""

from dataclasses import dataclass
from typing import Any

from openprogram.core.text import item_label
from openprogram.journal import Run
from openprogram.journal.items import Batch, Items
from openprogram.web.cells import FIRST_DOUBT
from openprogram.web.visit import Visit

MOST_SHOWN = 200

_FOUND_BY_NAME = ("file", "page", "send")


@dataclass(frozen=True)
class Lack:
    """`address` shows the item or the call. One that is a `correction`, which no longer applies, has its id."""

    message: str
    address: str = ""
    label: str = ""
    correction: str = ""


def lacks(visit: Visit, run: Run, batches: list[Batch]) -> list[Lack]:
    entries = run.missing[:MOST_SHOWN]
    failed = _failed_items(visit, run, batches) if any(entry["kind"] == "item" for entry in entries) else {}
    replies = {reply for entry in entries for reply in entry.get("replies", ())}
    behind = _items_of_replies(visit, run, batches, replies) if replies else {}

    def lack(entry: dict[str, Any]) -> Lack:
        kind = entry["kind"]
        name = entry["name"]
        reply = entry.get("replies", [None])[-1]
        if address := failed.get(name) if kind == "item" else behind.get(reply):
            return Lack(entry["message"], address, "Show the item")
        if kind == "correction":
            return Lack(entry["message"], correction=name.split()[-1])
        if reply:
            return Lack(entry["message"], visit.site.url("runs", run.id, "calls", call=reply), "Show the call")
        if kind == "item":  # it lies inside another item
            return Lack(entry["message"], visit.site.url("runs", run.id, "calls", only="trouble"), "Show the call")
        words = name if kind in _FOUND_BY_NAME else ""
        return Lack(entry["message"], visit.site.url("runs", run.id, "calls", q=words), "Show the calls")

    return list(map(lack, entries))


def _item_address(visit: Visit, run: Run, batch_number: int, index: int, cell: str = "") -> str:
    batch = batch_number if batch_number > 1 else None
    return visit.site.url("runs", run.id, "items", batch=batch, item=index + 1, cell=cell)


def _failed_items(visit: Visit, run: Run, batches: list[Batch]) -> dict[str, str]:
    """Their addresses, by the names that `for_each` reports them under."""
    found: dict[str, str] = {}
    for number, batch in enumerate(batches, 1):
        items = Items(visit.journal, run.id, batch)
        failed = {item.id: item for item in items.all if item.state == "failed"}
        copies = {call.id: call.copy_number for call in visit.journal.calls_with_ids(run.id, sorted(failed))}
        for item in items.load(list(failed.values()), grounds=False):
            name = item_label(item.item) + (f" ({copies[item.id]})" if copies[item.id] else "")
            found.setdefault(name, _item_address(visit, run, number, item.index))
    return found


def _items_of_replies(visit: Visit, run: Run, batches: list[Batch], replies: set[int]) -> dict[int | None, str]:
    found: dict[int | None, str] = {}
    for number, batch in enumerate(batches, 1):
        for call in visit.journal.calls(run.id, batch.call.attempt, after=batch.call.id, kinds=["model"]):
            if batch.call.ended and call.id > batch.call.ended:
                break
            if (call.source or call.id) in replies and (index := batch.index_of(call.branch)) is not None:
                found[call.source or call.id] = _item_address(visit, run, number, index, FIRST_DOUBT)
    return found
