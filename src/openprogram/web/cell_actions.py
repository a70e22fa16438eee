"""Correcting cells. A form may hold several, since a person goes on checking while one is being saved."""

import time
from typing import Any

from openprogram import cluster
from openprogram.core.fields import is_copy, path_text, row_path
from openprogram.core.text import item_label, one_line, printable
from openprogram.core.wire import dumps
from openprogram.errors import Refused
from openprogram.host.edits.item_corrections import REMOVE
from openprogram.host.edits.kept_items import is_stopped
from openprogram.journal import Journal, Run
from openprogram.journal.items import Items, batches
from openprogram.journal.rows import RETURNED
from openprogram.web.actions import dispatch
from openprogram.web.cells import Cell, Sheet, Sheets, item_key
from openprogram.web.detached import Order
from openprogram.web.new_rows import new_rows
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
    """`how` is "set", "confirm" to keep the value as the person's own, or "undo". `seen` is what the cell showed.

    It may also be "remove" for the cell's row, or "add" for a new row in the list that `value` names.
    """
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
        sheet, cell = finder.find(batch, number, key, field)
        try:
            if not is_copy(printable(cell.text), seen):
                raise Refused(f"it has become {one_line(cell.text, 100) or 'blank'} meanwhile. Look at it again")
            _add(wanted, visit, sheet, cell, typed, how)
        except Refused as refusal:
            what = "The verdict" if cell.verdict else one_line(field, 100)
            what = "The list" if how in ("add", "remove") else what
            raise Refused(f"{what} of {item_label(sheet.item.name)} was not corrected: {refusal}") from None
    answer = dispatch(visit, Order("resume", {}, run_id, rewind=wanted), cluster.keeps(run))
    after_corrections(visit, run_id)
    return answer


def _add(wanted: dict[str, Any], visit: Visit, sheet: Sheet, cell: Cell, typed: str, how: str) -> None:
    field = cell.field
    if how == "remove" or (how == "undo" and cell.is_added):
        if not (row := row_path(cell.path)):
            raise Refused("it is in no list")
        field = path_text((*row[:-1], REMOVE))
        value = row[-1]
    elif how == "add":
        new = next((each for each in new_rows(sheet, cell) if each.field == typed), None)
        if new is None:
            raise Refused("its list is no longer there")
        field = new.field
        value = _as_given(new.read(visit.values), new.shape)
    elif how == "undo":
        if not cell.correction:
            raise Refused("it has no correction to take back")
        wanted["uncorrect"].append(cell.correction)
        return
    elif cell.type is None:
        raise Refused("it is no single value")
    else:
        value = _as_given(cell.value if how == "confirm" else cell.type.read(typed), cell.value)
    if cell.verdict and field == cell.field:
        wanted["set_calls"].append((cell.verdict.id, value))
    else:
        wanted["correct"].setdefault(sheet.item.name, {})[field] = value


def _as_given(value: Any, old: Any) -> Any:
    """`correct` reads text as JSON unless it replaces text, so `1.50` in a blank cell would become a number."""
    return dumps(value) if isinstance(value, str) and not isinstance(old, str) else value


class _Finder:
    """An item is known by its name. Its number may have changed, and only says where to look first."""

    def __init__(self, journal: Journal, run: Run) -> None:
        self._sheets = Sheets(journal, run)
        self._batches = {str(at): Items(journal, run.id, each) for at, each in enumerate(batches(journal, run.id), 1)}

    def find(self, batch: str, number: str, key: str, field: str) -> tuple[Sheet, Cell]:
        if stored := self._batches.get(batch):
            for items in ([item for item in stored.all if str(item.index + 1) == number], stored.all):
                for item in stored.load(items, grounds=False):
                    sheet = self._sheets.of(stored.load([item])[0]) if item_key(item) == key else None
                    if sheet and (cell := sheet.cell(field)):
                        return sheet, cell
        raise Refused(f"The cell {one_line(field, 100)} of item {one_line(number, 20)} is no longer there")
