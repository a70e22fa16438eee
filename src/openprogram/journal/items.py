"""The items of a run's `for_each` calls, read from the journal."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from openprogram.core.protocol import Evidence, Kind
from openprogram.core.text import item_name
from openprogram.journal import evidence
from openprogram.journal.call_reader import NEVER, CallReader
from openprogram.journal.rows import CLOSE, UNFOUNDED, StoredCall
from openprogram.journal.store import Journal, parse
from openprogram.journal.views import CallInfo, call_info, latest_executed, name_of_item

_RECENT_ATTEMPTS = 20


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
    """An item that has started. The fields from `item` on, and its name, are empty until `Items.load` reads them.

    `unfounded` has the values that their documents do not state, by field, as `evidence` has the others.
    """

    id: int
    index: int
    state: str
    ended: int | None
    name: str = ""
    change: str = ""  # "new" or "changed", for whoever compares versions to fill in
    doubtful: bool = False
    corrected: bool = False
    has_unfounded: bool = False
    item: Any = None
    result: Any = None
    outcome: str = ""  # as it is stored, with the types that `result` has lost
    error: str | None = None
    verdicts: tuple[CallInfo, ...] = ()
    evidence: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    unfounded: Mapping[str, Evidence] = field(default_factory=dict)
    typed_calls: tuple[StoredCall, ...] = ()  # its finished calls that say what they accept, without their bodies

    @property
    def is_finished(self) -> bool:
        return self.state in ("done", "failed")


def batches(journal: Journal, run_id: str, attempt: int | None = None) -> list[Batch]:
    """The `for_each` calls of an attempt, by default the latest that ran, less those inside another's item."""
    attempt = attempt or latest_executed(journal.attempts(run_id))
    found: list[StoredCall] = []
    for call in journal.calls(run_id, attempt, kinds=["parallel"]):
        if call.trait == "batch" and not any(_is_in_an_item(call, outer) for outer in found):
            found.append(call)
    calls = with_bodies(journal, run_id, [call.id for call in found])
    return [Batch(call, call_info(call).prompt["items"]) for call in calls]


def _is_in_an_item(call: StoredCall, batch: StoredCall) -> bool:
    return call.id < (batch.ended or NEVER) and call.branch != batch.branch and call.branch.startswith(batch.branch)


class Items:
    """The items of one batch, in the order of its list. `all` is quick to make; `load` reads the text of some."""

    def __init__(self, journal: Journal, run_id: str, batch: Batch) -> None:
        self._journal = journal
        self._run_id = run_id
        self._batch = batch
        self._by_index: dict[int, Item] = {}
        outer = batch.call
        calls = CallReader(journal.database, run_id, outer.attempt, outer.id, outer.ended or NEVER).outlines("item")
        start = len(outer.branch)
        for call_id, parent, branch, ended, is_over, kind, state, _, _ in calls:
            if parent == outer.id and kind == "item":
                index = int(branch[start:-1])
                self._by_index[index] = Item(call_id, index, "stopped" if state == "open" and is_over else state, ended)
        for _, _, branch, _, _, kind, _, doubt, is_corrected in (call for call in calls if call[-1] or call[-2]):
            place = batch.index_of(branch)
            if place in self._by_index and kind in ("item", "llm"):
                item = self._by_index[place]
                item.doubtful |= doubt == CLOSE
                item.has_unfounded |= doubt == UNFOUNDED
                item.corrected |= bool(is_corrected)
        self.all = [self._by_index[index] for index in sorted(self._by_index)]

    def load(self, items: Sequence[Item], *, grounds: bool = True) -> Sequence[Item]:
        """An item's `grounds` are its verdicts and its evidence."""
        by_id = {item.id: item for item in items}
        for call in with_bodies(self._journal, self._run_id, sorted(by_id)):
            info = call_info(call)
            item = by_id[info.id]
            item.name = name_of_item(call)
            item.item = info.prompt
            item.result = info.result
            item.outcome = call.outcome or ""
            item.verdicts = ()
            item.typed_calls = ()
            item.error = f"{info.error.type}: {info.error.message}" if info.error else None
        if grounds and items:
            self._load_grounds({item.index: item for item in items})
        return items

    def _load_grounds(self, by_index: dict[int, Item]) -> None:
        owners = {}
        for index, call in self._calls_inside(kinds=("llm", "agent"), near=list(by_index.values())):
            if call.state == "done" and index in by_index:
                if call.accepts:
                    by_index[index].typed_calls += (call,)
                if call.trait in ("verdict", "extraction"):
                    owners[call.id] = by_index[index]
        found: dict[int, list[Evidence]] = {}
        for call in with_bodies(self._journal, self._run_id, sorted(owners)):
            item = owners[call.id]
            if call.trait == "verdict":
                item.verdicts += (call_info(call),)
            else:
                found.setdefault(item.index, []).extend(evidence.of_call(call))
        for index, entries in found.items():
            item = by_index[index]
            matched = evidence.by_field(item.result, entries).items()
            item.evidence = {name: evidence.shown(each) for name, each in matched if not each.is_unfounded}
            item.unfounded = {name: each for name, each in matched if each.is_unfounded}

    def calls_of(self, item: Item) -> list[StoredCall]:
        """All the calls that were made for the item, with their bodies."""
        ids = [call.id for index, call in self._calls_inside(near=[item]) if index == item.index and call.id != item.id]
        return list(with_bodies(self._journal, self._run_id, ids))

    def _calls_inside(self, kinds: Sequence[Kind] = (), near: Sequence[Item] = ()) -> Iterator[tuple[int, StoredCall]]:
        """Calls inside the batch, each with the index of its item. `near` only narrows the search."""
        batch = self._batch.call
        first = min((item.id for item in near), default=batch.id)
        last = min(batch.ended or NEVER, max((item.ended or NEVER for item in near), default=NEVER))
        for call in self._journal.calls(self._run_id, batch.attempt, after=first - 1, until=last, kinds=kinds):
            index = self._batch.index_of(call.branch)
            if index is not None:
                yield index, call


def listed_items(journal: Journal, run_id: str, attempt: int | None = None) -> Iterator[dict[str, Any]]:
    """What `show --items` prints. `batch` numbers the `for_each` calls, if there are several."""
    found = batches(journal, run_id, attempt)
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
    if item.name != item_name(item.item):
        fields["name"] = item.name
    if item.corrected:
        fields["corrected"] = True
    if item.evidence:
        fields["evidence"] = item.evidence
    if verdicts:
        fields["verdicts"] = verdicts
    return fields


def flat_item(entry: dict[str, Any]) -> dict[str, Any]:
    """An item's JSON as a row of a table: each field of a result that is a record gets a column of its own."""
    grounds = ("verdicts", "evidence")
    row = {name: value for name, value in entry.items() if name not in ("result", "name", "corrected", *grounds)}
    if isinstance(result := entry["result"], dict):
        row |= {f"result.{name}" if name in (*row, *grounds) else name: value for name, value in result.items()}
    elif result is not None:
        row["result"] = result
    if verdicts := entry.get("verdicts"):
        row["verdicts"] = "; ".join(f"{verdict['verdict']}: {verdict['reason']}" for verdict in verdicts)
    if found := entry.get("evidence"):
        row["evidence"] = "; ".join(f"{name}: {evidence.in_words(each)}" for name, each in found.items())
    return row


def most_finished(journal: Journal, run_id: str, name: str, before: int) -> int:
    """The most items of the function `name` that one `for_each` finished in the few attempts before that one."""
    attempts = journal.attempts(run_id)[max(0, before - 1 - _RECENT_ATTEMPTS) : before - 1]
    counts = Counter(
        call.parent
        for attempt in attempts
        for call in journal.calls(run_id, attempt.number, kinds=["item"])
        if call.name == name and call.state == "done"
    )
    return max(counts.values(), default=0)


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
    return journal.calls_with_ids(run_id, ids, bodies=True)
