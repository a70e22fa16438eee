"""The host's side of `for_each`: its progress, the warning that a budget will not do, and the pause after a sample."""

import ast
import heapq
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from openprogram.core.protocol import Call, Outcome
from openprogram.core.text import count, duration, money
from openprogram.errors import Cancelled, InputNeeded, Refused
from openprogram.host.attempt.batch_estimates import Tally, budget_warning, estimate
from openprogram.host.attempt.open_call import OpenCall
from openprogram.host.edits.kept_items import ItemsToKeep
from openprogram.host.state.host_run import HostRun
from openprogram.journal import StoredCall, Usage, items
from openprogram.journal.views import call_info

if TYPE_CHECKING:
    from openprogram.packages import Bundle

_PROGRESS_SECONDS = 0.5
_ITEMS_TOLD_SINGLY = 100
_ITEMS_BEFORE_A_WARNING = 3
_MAX_LISTED = 100
_NOTHING_TO_SAMPLE = "The program has no for_each, so there are no items to sample. Nothing has run"
_STILL_STOPPED = "The correction is made. The run stays stopped before the items that it had not begun"


@dataclass
class _Batch:
    """A `for_each` as it runs. `sample` is the size of its sample, or 0 if it runs whole.

    `paid` adds up the finished items that replay did not wholly answer. `replayed` is what the sample's replayed
    requests took when they were made.
    """

    row: StoredCall
    total: int
    width: int
    sample: int
    usage_before: Usage
    began: float = field(default_factory=time.monotonic)
    told: float = 0.0
    finished: int = 0
    failed: int = 0
    paid: Tally = field(default_factory=Tally)
    replayed: Tally = field(default_factory=Tally)
    running: dict[int, Tally] = field(default_factory=dict)
    item_name: str = ""
    warning: str = ""
    keeps_its_items: bool = False


class Batches:
    """Follows one attempt's `for_each` calls. One inside an item counts as that item's work, unless it is sampled."""

    def __init__(self, run: HostRun, flush: Callable[[], None]) -> None:
        self._run = run
        self._flush = flush
        self._lock = threading.Lock()
        self._open: dict[int | None, _Batch] = {}
        self._sampled: list[_Batch] = []
        self._paused = False
        kept = run.claim.run.replay.kept_items
        self._kept = ItemsToKeep(run.journal, run.id, kept) if kept and kept.version == run.claim.run.version else None

    def begin(self, call: Call, node: OpenCall) -> Outcome | None:
        """For a `for_each`, how many items it is to run at once, and which ones if it is sampled."""
        if call.trait != "batch":
            return None
        total = int(call.input["items"])
        size = self._run.settings.sample or 0
        width = int(call.input["max_concurrency"] or self._run.settings.concurrency)
        around = self._item_around(node.outer)
        if around and (self._open[around.parent].sample or not 0 < size < total):
            return Outcome({"width": width})
        usage = replace(self._run.claim.run.usage)
        batch = self._open[node.row.id] = _Batch(node.row, total, width, size if size < total else 0, usage)
        if self._kept and not around:
            return Outcome({"width": width, "only": self._keep_items(batch, self._kept.take(node.row))})
        self._tell(batch)
        start = self._run.claim.run.replay.sample_start
        chosen = sample_of(total, self._sizes_up_to(size), start) if batch.sample else []
        return Outcome({"width": width, "sample": chosen})

    def _sizes_up_to(self, size: int) -> tuple[int, ...]:
        return (*(earlier for earlier in self._run.claim.run.replay.sample_sizes if earlier < size), size)

    def _keep_items(self, batch: _Batch, names: list[str]) -> list[str]:
        """They count as a sample. Only at its end is it known how many of them are still in the list."""
        batch.keeps_its_items = True
        batch.sample = len(names) if len(names) < batch.total else 0
        self._tell(batch)
        return names

    def observe(self, row: StoredCall, outer: OpenCall | None) -> None:
        """Take note of a call that has ended or was replayed."""
        if row.kind == "item" and row.parent in self._open:
            self._count_item(self._open[row.parent], row)
        elif self._open and (row.kind == "model" or row.source):
            self._count_call(row, self._item_around(outer))

    def _count_call(self, row: StoredCall, item: StoredCall | None) -> None:
        if item is None:
            return
        batch = self._open[item.parent]
        record = None
        if batch.sample and row.kind == "model" and row.source:
            record = self._run.journal.call(self._run.id, row.source)
        with self._lock:
            tally = batch.running.setdefault(item.id, Tally())
            tally.replayed |= row.source is not None
            if row.source is None:
                tally.add_request(row)
            elif record:
                batch.replayed.add_request(record)

    def end(self, node: OpenCall) -> None:
        """Raises InputNeeded at the end of a sample, so that nothing uses its partial results."""
        batch = self._open.pop(node.row.id, None)
        if batch is None:
            return
        self._tell(batch)
        self._withdraw_warning(batch)
        if node.row.state == "open":
            self._warn_of_budget(batch)
        if batch.keeps_its_items and node.row.state == "done":
            batch.sample = batch.finished if batch.finished < batch.total else 0
            if batch.total and not batch.finished:
                self._run.latch.halt(Cancelled(_STILL_STOPPED))
        ends_sample = batch.sample and node.row.state == "done"
        if ends_sample:
            self._sampled.append(batch)
            self._flush()  # its pending entry is read from the journal
        pause = InputNeeded("The sample is finished")
        if self._sampled and not any(other.sample for other in list(self._open.values())):
            self._paused = True
            self._run.latch.set(pause)
        if ends_sample:
            raise pause

    def pause_if_nothing_to_sample(self, code: str | None, bundle: "Bundle | None") -> bool:
        """Keep a planned program from running whole when only a sample was asked for."""
        if self._run.settings.sample and not _uses_for_each(code, bundle):
            self._paused = True
            self._run.latch.set(InputNeeded(_NOTHING_TO_SAMPLE))
        return self._paused

    def finish(self, completed: bool) -> list[dict[str, Any]]:
        """The pending entry of a finished sample. It clears the `sample` setting, so that a resume runs the rest.

        The items of a stopped run count as a first sample. If several `for_each` have some, its `size` is None.
        """
        run = self._run
        size = run.settings.sample
        if size and completed:
            run.warn(f"No for_each had more than {size} items, so there was no sample: the whole program ran")
        if not size and len(self._sampled) == 1:
            [batch] = self._sampled
            stored = items.Items(run.journal, run.id, items.Batch(batch.row, batch.total))
            run.claim.run.replay.sample_start = tuple(item.index for item in stored.all)
            run.claim.run.replay.sample_sizes = ()
            size = batch.sample
        if size and self._sampled:
            run.claim.run.replay.sample_sizes = self._sizes_up_to(size)
        if completed or self._paused:
            run.claim.run.settings = replace(run.settings, sample=None)
        return [self._pending_entry() | {"size": size}] if self._paused else []

    def _pending_entry(self) -> dict[str, Any]:
        run = self._run
        rest = Tally()
        listed: list[dict[str, Any]] = []
        for batch in self._sampled:
            stored = items.Items(run.journal, run.id, items.Batch(batch.row, batch.total))
            listed += map(items.item_json, stored.load(stored.all[:_MAX_LISTED]))
            finished_before = items.most_finished(run.journal, run.id, batch.item_name, batch.row.attempt)
            width = min(batch.width, run.settings.concurrency)
            elapsed = (batch.row.ended_at or 0.0) - batch.row.started_at
            rest.add(estimate(batch.paid, batch.replayed, batch.sample, batch.total, finished_before, width, elapsed))
        if warning := budget_warning(run.settings, run.claim.run.usage, rest, "the sample"):
            run.warn(warning)
        return {
            "id": "sample",
            "kind": "sample",
            "tried": sum(batch.sample for batch in self._sampled),
            "total": sum(batch.total for batch in self._sampled),
            "items": listed[:_MAX_LISTED],
            "estimate": rest.to_json() if self._sampled else None,
        }

    def _item_around(self, node: OpenCall | None) -> StoredCall | None:
        while node and not (node.row.kind == "item" and node.row.parent in self._open):
            node = node.outer
        return node.row if node else None

    def _count_item(self, batch: _Batch, row: StoredCall) -> None:
        if row.state == "open":  # it was stopped
            return
        with self._lock:
            tally = batch.running.pop(row.id, None) or Tally()
            batch.finished += 1
            batch.failed += row.state == "failed"
            batch.item_name = row.name
            if tally.requests or not tally.replayed:
                tally.items = 1
                batch.paid.add(tally)
            is_due = batch.finished < _ITEMS_TOLD_SINGLY or time.monotonic() - batch.told > _PROGRESS_SECONDS
            if batch.paid.items >= _ITEMS_BEFORE_A_WARNING and is_due:
                self._warn_of_budget(batch)
        if is_due:
            self._tell(batch)

    def _warn_of_budget(self, batch: _Batch) -> None:
        if batch.warning or batch.sample or not batch.paid.requests:
            return
        whole = batch.paid.scaled(1 + (batch.total - batch.finished) / batch.paid.items)
        basis = f"the first {count(batch.finished, 'item')}"
        batch.warning = budget_warning(self._run.settings, batch.usage_before, whole, basis)
        if batch.warning:
            self._run.warn(batch.warning)

    def _withdraw_warning(self, batch: _Batch) -> None:
        if batch.warning in self._run.claim.run.warnings:
            self._run.claim.run.warnings.remove(batch.warning)
        batch.warning = ""

    def _tell(self, batch: _Batch) -> None:
        batch.told = time.monotonic()
        if self._run.listener:
            total = batch.sample or batch.total
            seconds = batch.paid.items and (batch.told - batch.began) / batch.paid.items * (total - batch.finished)
            figures = {"finished": batch.finished, "total": total, "failed": batch.failed, "cost": batch.paid.cost}
            call = replace(call_info(batch.row), result=figures)
            line = progress_line(batch.finished, total, batch.failed, batch.paid.cost, seconds)
            self._run.emit("progress", line, call)


def progress_line(finished: int, total: int, failed: int, cost: float | None, seconds_left: float) -> str:
    parts = [f"{finished} of {total} items"]
    if failed:
        parts.append(f"{failed} failed")
    if cost:
        parts.append(f"{money(cost)} so far")
    if seconds_left:
        parts.append(f"about {duration(math.ceil(seconds_left))} left")
    return ", ".join(parts)


def sample_of(total: int, sizes: Sequence[int], start: Sequence[int] = ()) -> list[int]:
    """The indexes of the last of these samples. It keeps those of the earlier ones, and halves the widest gaps."""
    chosen = [index for index in start if index < total] if len(start) == sizes[0] else _spread(total, sizes[0])
    gaps = [(low - high, low, high) for low, high in pairwise([-1, *chosen, total])]
    heapq.heapify(gaps)
    while len(chosen) < sizes[-1]:
        _, low, high = heapq.heappop(gaps)
        middle = (low + high) // 2
        chosen.append(middle)
        heapq.heappush(gaps, (low - middle, low, middle))
        heapq.heappush(gaps, (middle - high, middle, high))
    return sorted(chosen)


def _spread(total: int, size: int) -> list[int]:
    """`size` indexes at even steps from the first item to the last."""
    return [total // 2] if size == 1 else [round(step * (total - 1) / (size - 1)) for step in range(size)]


def require_something_to_sample(sample: int | None, code: str | None, bundle: "Bundle | None") -> None:
    """A task that has no draft yet passes."""
    if sample and (code or bundle) and not _uses_for_each(code, bundle):
        raise Refused(f"{_NOTHING_TO_SAMPLE}. Run it without a sample, or loop with for_each(items, function)")


def _uses_for_each(code: str | None, bundle: "Bundle | None") -> bool:
    sources: list[str | bytes] = [code or ""]
    snapshots = bundle.snapshots if bundle else {}
    for snapshot in snapshots.values():
        sources += [content for path, content in snapshot.files.items() if path.endswith(".py")]
    for source in sources:
        try:
            nodes = list(ast.walk(ast.parse(source)))
        except (SyntaxError, ValueError):  # such a file is never imported
            continue
        if any(getattr(node, part, None) == "for_each" for node in nodes for part in ("id", "attr", "name")):
            return True
    return False
