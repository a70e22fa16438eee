"""The items of a run's `for_each` calls, read from the journal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from openprogram.journal.rows import StoredCall
from openprogram.journal.store import OF_RUN, Journal, parse
from openprogram.journal.views import CallInfo, call_info, latest_executed

_IDS_AT_ONCE = 200
_RECENT_ATTEMPTS = 20
_NEVER = 2**62


@dataclass(frozen=True)
class Batch:
    """One `for_each` of an attempt. `total` counts its items, started or not."""

    call: StoredCall
    total: int

    def index_of(self, branch: str) -> int | None:
        """The item that a call on this branch belongs to, if the call was made during the batch."""
        if branch == self.call.branch or not branch.startswith(self.call.branch):
            return None
        return int(branch.removeprefix(self.call.branch).partition(".")[0])


@dataclass(slots=True)
class Item:
    """An item that has started. `item`, `result`, `error` and `verdicts` are empty until `Items.load` reads them.

    `change` is "new" if the last attempt did not finish this item, and "changed" if it gave another outcome.
    """

    id: int
    index: int
    state: str
    ended: int | None
    change: str = ""
    doubtful: bool = False
    corrected: bool = False
    item: Any = None
    result: Any = None
    error: str | None = None
    verdicts: list[CallInfo] = field(default_factory=list)


def batches(journal: Journal, run_id: str, attempt: int | None = None) -> list[Batch]:
    """The `for_each` calls of an attempt, by default the latest that ran, less those inside another's item."""
    attempt = attempt or latest_executed(journal.attempts(run_id))
    found: list[tuple[int, str, int]] = []
    where = "attempt = ? AND kind = 'parallel' AND trait = 'batch'"  # ORDER BY would keep SQLite from its index
    for call_id, branch, ended in sorted(_select(journal, run_id, "id, branch, ended", where, attempt)):
        if not any(call_id < end and branch != outer and branch.startswith(outer) for _, outer, end in found):
            found.append((call_id, branch, ended or _NEVER))
    calls = with_bodies(journal, run_id, [call_id for call_id, _, _ in found])
    return [Batch(call, call_info(call).prompt["items"]) for call in calls]


class Items:
    """The items of one batch, in the order of its list. `all` is quick to make; `load` reads the text of some."""

    def __init__(self, journal: Journal, run_id: str, batch: Batch) -> None:
        self._journal = journal
        self._run_id = run_id
        self._batch = batch
        own = "attempt = ? AND kind = 'item' AND parent = ?"
        rows = _select(journal, run_id, "id, branch, state, ended, ended_at", own, batch.call.attempt, batch.call.id)
        cut = len(batch.call.branch)
        self.all = [
            Item(call_id, int(branch[cut:-1]), "stopped" if state == "open" and ended_at else state, ended)
            for call_id, branch, state, ended, ended_at in rows
        ]
        self.all.sort(key=lambda item: item.index)
        self._by_index = {item.index: item for item in self.all}
        self._mark_changes()
        for item, _ in self._inside("id", "kind = 'llm' AND is_doubtful = 1"):
            item.doubtful = True
        for item, _ in self._inside("id", "kind = 'llm' AND is_corrected = 1"):
            item.corrected = True

    def load(self, items: Sequence[Item]) -> Sequence[Item]:
        by_id = {item.id: item for item in items}
        for info in map(call_info, with_bodies(self._journal, self._run_id, list(by_id))):
            item = by_id[info.id]
            item.item = info.prompt
            item.result = info.result
            item.verdicts = []
            item.error = f"{info.error.type}: {info.error.message}" if info.error else None
        judgments = self._inside("id", "trait = 'verdict' AND state = 'done'", items)
        owners = {call_id: item for item, call_id in judgments if item.id in by_id}
        for call in with_bodies(self._journal, self._run_id, sorted(owners)):
            owners[call.id].verdicts.append(call_info(call))
        return items

    def calls_of(self, item: Item) -> list[StoredCall]:
        """All the calls that were made for the item, with their bodies."""
        own = f"{self._batch.call.branch}{item.index}."
        ids = [call_id for _, call_id in self._inside("id", f"branch LIKE '{own}%'", [item]) if call_id != item.id]
        return list(with_bodies(self._journal, self._run_id, sorted(ids)))

    def _inside(self, column: str, where: str, near: Sequence[Item] = ()) -> Iterator[tuple[Item, Any]]:
        """A column of some calls inside the batch, each with its item. `near` only narrows the search."""
        call = self._batch.call
        first = min((item.id for item in near), default=call.id)
        last = min(call.ended or _NEVER, max((item.ended or _NEVER for item in near), default=_NEVER))
        during = f"attempt = ? AND id >= ? AND id <= ? AND {where}"
        rows = _select(self._journal, self._run_id, f"branch, {column}", during, call.attempt, first, last)
        for branch, value in rows:
            index = self._batch.index_of(branch)
            if index in self._by_index:
                yield self._by_index[index], value

    def _mark_changes(self) -> None:
        journal = self._journal
        run_id = self._run_id
        call = self._batch.call
        finished = "kind = 'item' AND state IN ('done', 'failed')"
        earlier_attempts = f"attempt < ? AND {finished} ORDER BY attempt DESC LIMIT 1"
        latest = _select(journal, run_id, "attempt", earlier_attempts, call.attempt)
        if not latest:
            return
        [(before,)] = latest
        by_id = {item.id: item for item in self.all}
        for change, text in (("changed", "input || COALESCE(outcome, '')"), ("new", "input")):
            earlier = f"SELECT {text} FROM calls WHERE {OF_RUN} AND attempt = ? AND {finished}"
            where = f"attempt = ? AND kind = 'item' AND parent = ? AND {text} NOT IN ({earlier})"
            differing = _select(journal, run_id, "id", where, call.attempt, call.id, run_id, before)
            if not differing:  # then none is new either
                return
            for (call_id,) in differing:
                item = by_id.get(call_id)  # a running batch may have grown since `all` was read
                if item and (change == "new" or item.state in ("done", "failed")):
                    item.change = change


def listed_items(journal: Journal, run_id: str) -> Iterator[dict[str, Any]]:
    """What `show --items` prints. `batch` numbers the `for_each` calls, if there are several."""
    found = batches(journal, run_id)
    for number, batch in enumerate(found, 1):
        items = Items(journal, run_id, batch)
        for item in items.load(items.all):
            entry = item_json(item)
            yield {"batch": number, **entry} if len(found) > 1 else entry


def item_json(item: Item) -> dict[str, Any]:
    verdicts = [
        {"verdict": info.result, "reason": info.note, "confidence": info.confidence, "doubtful": info.doubtful}
        for info in item.verdicts
    ]
    fields = {name: getattr(item, name) for name in ("index", "item", "state", "result", "error")}
    if verdicts:
        fields["verdicts"] = verdicts
    return fields


def flat_item(entry: dict[str, Any]) -> dict[str, Any]:
    """An item's JSON as a row of a table: each field of a result that is a record gets a column of its own."""
    row = {name: value for name, value in entry.items() if name not in ("result", "verdicts")}
    if isinstance(result := entry["result"], dict):
        row |= {f"result.{name}" if name in (*row, "verdicts") else name: value for name, value in result.items()}
    elif result is not None:
        row["result"] = result
    if verdicts := entry.get("verdicts"):
        row["verdicts"] = "; ".join(f"{verdict['verdict']}: {verdict['reason']}" for verdict in verdicts)
    return row


def most_finished(journal: Journal, run_id: str, name: str, before: int) -> int:
    """The most items of the function `name` that one `for_each` finished in the few attempts before that one."""
    where = "attempt >= ? AND attempt < ? AND kind = 'item' AND name = ? AND state = 'done' GROUP BY parent"
    counts = _select(journal, run_id, "COUNT(*)", where, before - _RECENT_ATTEMPTS, before, name)
    return max((count for (count,) in counts), default=0)


def replies_behind_failed_items(journal: Journal, run_id: str) -> set[int]:
    """The model replies of items whose own code raised, as when it could not use a reply. A retry asks them again."""
    replies = set()
    for batch in batches(journal, run_id):
        items = Items(journal, run_id, batch)
        for item in (item for item in items.all if item.state == "failed"):
            if not parse(journal.call(run_id, item.id).outcome or "")["failure"].get("blame"):
                replies |= {call.source or call.id for call in items.calls_of(item) if call.kind == "model"}
    return replies


def with_bodies(journal: Journal, run_id: str, ids: Sequence[int]) -> Iterator[StoredCall]:
    for start in range(0, len(ids), _IDS_AT_ONCE):
        yield from journal.calls(run_id, bodies=True, ids=ids[start : start + _IDS_AT_ONCE])


def _select(journal: Journal, run_id: str, columns: str, where: str, *values: object) -> list[tuple[Any, ...]]:
    return journal.database.read(f"SELECT {columns} FROM calls WHERE {OF_RUN} AND {where}", [run_id, *values])
