"""Correcting cells. A form may hold several, since a person goes on checking while one is being saved."""

import time
from typing import Any

from openprogram import cluster
from openprogram.core.fields import is_copy
from openprogram.core.text import item_label, one_line, printable
from openprogram.errors import Refused
from openprogram.host.edits.kept_items import is_stopped
from openprogram.journal import Journal, Run
from openprogram.journal.items import Item, Items, batches
from openprogram.journal.rows import RETURNED
from openprogram.web.actions import dispatch
from openprogram.web.cells import Cell, Sheets, item_key
from openprogram.web.detached import Order
from openprogram.web.visit import Redirect, Visit

_FIELDS = ("batch", "item", "key", "cell", "seen", "value", "how")
_WAIT_SECONDS = 120
_RELEASE_SECONDS = 5
_LOOK_SECONDS = 0.05


def is_correcting(journal: Journal, run: Run) -> bool:
    """Whether it runs only to take in a correction, and not to go on with its work."""
    if run.status != "running" or run.follow_up:
        return False
    version = journal.version(run.id, run.version)
    if not version or version.kind != "correction" or version.attempt:
        return False
    before = journal.version(run.id, run.version - 1)
    had_ended = before is not None and (bool(before.result) or before.status in (*RETURNED, "failed"))
    return had_ended or run.replay.kept_items is not None


def stays_stopped(journal: Journal, run: Run) -> bool:
    """Whether a correction leaves the items that have not run alone."""
    return bool(run.replay.kept_items) if run.status == "running" else is_stopped(journal, run)


def after_corrections(visit: Visit, run_id: str) -> Run:
    """The run, once it has taken in the correction that is being made."""
    deadline = time.monotonic() + _WAIT_SECONDS
    run = visit.run(run_id)
    while is_correcting(visit.journal, run) and time.monotonic() < deadline:
        time.sleep(_LOOK_SECONDS)
        run = visit.run(run_id)
    return run


def correct(visit: Visit, run_id: str) -> Redirect:
    """`how` is "set", "confirm" to keep the value as the person's own, or "undo". `seen` is what the cell showed."""
    run = after_corrections(visit, run_id)
    if run.status == "running":
        raise Refused("The run is running. Correct the cell when it has ended")
    deadline = time.monotonic() + _RELEASE_SECONDS
    while visit.journal.database.is_locked(run_id) and time.monotonic() < deadline:  # its last process is ending
        time.sleep(_LOOK_SECONDS)
    columns = [visit.values.getlist(name) for name in _FIELDS]
    if not columns[0] or len(set(map(len, columns))) > 1:
        raise Refused("The form names no cell")
    finder = _Finder(visit.journal, run)
    wanted: dict[str, Any] = {"correct": {}, "uncorrect": [], "set_calls": []}
    for batch, number, key, field, seen, typed, how in zip(*columns, strict=True):
        item, cell = finder.find(batch, number, key, field)
        try:
            _add(wanted, item, cell, seen, typed, how)
        except Refused as refusal:
            what = "The verdict" if cell.verdict else one_line(field, 100)
            raise Refused(f"{what} of {item_label(item.name)} was not corrected: {refusal}") from None
    answer = dispatch(visit, Order("resume", {}, run_id, rewind=wanted), cluster.keeps(run))
    after_corrections(visit, run_id)
    return answer


def _add(wanted: dict[str, Any], item: Item, cell: Cell, seen: str, typed: str, how: str) -> None:
    if not is_copy(printable(cell.text), seen):
        raise Refused(f"it has become {one_line(cell.text, 100) or 'blank'} meanwhile. Look at it again")
    if how == "undo":
        if not cell.correction:
            raise Refused("it has no correction to take back")
        wanted["uncorrect"].append(cell.correction)
        return
    if cell.type is None:
        raise Refused("it is no single value")
    value = cell.value if how == "confirm" else cell.type.read(typed)
    if cell.verdict:
        wanted["set_calls"].append((cell.verdict.id, value))
    else:
        wanted["correct"].setdefault(item.name, {})[cell.field] = value


class _Finder:
    """An item is known by its name. Its number may have changed, and only says where to look first."""

    def __init__(self, journal: Journal, run: Run) -> None:
        self._sheets = Sheets(journal, run)
        self._batches = {str(at): Items(journal, run.id, each) for at, each in enumerate(batches(journal, run.id), 1)}

    def find(self, batch: str, number: str, key: str, field: str) -> tuple[Item, Cell]:
        if stored := self._batches.get(batch):
            for items in ([item for item in stored.all if str(item.index + 1) == number], stored.all):
                for item in stored.load(items, grounds=False):
                    if item_key(item) == key and (cell := self._sheets.of(stored.load([item])[0]).cell(field)):
                        return item, cell
        raise Refused(f"The cell {one_line(field, 100)} of item {one_line(number, 20)} is no longer there")
