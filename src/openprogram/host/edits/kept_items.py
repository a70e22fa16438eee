"""Correcting a stopped or sampled run takes the items that it has, and starts none of the others."""

from collections import defaultdict, deque

from openprogram.journal import Journal, Run, StoredCall
from openprogram.journal.items import Items, batches
from openprogram.journal.rows import KeptItems

_Place = tuple[str, str, int]


def is_stopped(journal: Journal, run: Run) -> bool:
    """Whether going on might start an item. A program that has failed after all its items ran has none left."""
    if run.has_returned or any(entry["kind"] == "correction" for entry in run.pending):
        return False
    found = batches(journal, run.id)
    if run.status != "failed" or (run.error and run.error.type.endswith("Unavailable")):
        return bool(found)
    return any(sum(item.is_finished for item in Items(journal, run.id, batch).all) < batch.total for batch in found)


class ItemsToKeep:
    """For each `for_each` of the stopped attempt, the names of the items that may run again."""

    def __init__(self, journal: Journal, run_id: str, kept: KeptItems) -> None:
        self._names: dict[_Place, deque[list[str]]] = defaultdict(deque)
        calls = journal.calls(run_id, kept.attempt, kinds=["tool"])
        waiting = [call.branch for call in calls if call.state in ("asked", "held")]
        for batch in batches(journal, run_id, kept.attempt):
            items = Items(journal, run_id, batch)
            asking = set(map(batch.index_of, waiting))
            names = [
                item.name
                for item in items.load(items.all, grounds=False)
                if item.is_finished or item.index in asking or item.name in kept.corrected or kept.was_sampled
            ]
            self._names[_place_of(batch.call)].append(names)

    def take(self, batch: StoredCall) -> list[str]:
        """There are none for a `for_each` that the stopped attempt did not reach."""
        earlier = self._names[_place_of(batch)]
        return earlier.popleft() if earlier else []


def _place_of(batch: StoredCall) -> _Place:
    return batch.branch, batch.file, batch.line
