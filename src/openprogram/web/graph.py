"""An attempt's calls as the rows of a tree, each with its place on the timeline."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field

from openprogram.journal import Attempt, StoredCall
from openprogram.journal.views import by_checkpoint, in_tree_order

_MIN_WAIT = 0.25  # seconds; a shorter gap before a request is the program's own work


@dataclass(slots=True)
class Totals:
    """Of a call and all inside it. `live` and `replayed` count records; only live ones have tokens and cost."""

    live: int = 0
    replayed: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0

    def add(self, other: "Totals") -> None:
        self.live += other.live
        self.replayed += other.replayed
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.cost = None if self.cost is None or other.cost is None else self.cost + other.cost

    @classmethod
    def of(cls, call: StoredCall) -> "Totals":
        cost = call.cost if call.input_tokens or call.output_tokens else call.cost or 0.0
        return cls(
            live=int(bool(call.key)),
            replayed=int(call.source is not None),
            input_tokens=call.input_tokens,
            output_tokens=call.output_tokens,
            cost=cost,
        )


@dataclass(slots=True)
class Row:
    """`start` and `seconds` place it on the timeline. A `merged` one is its parent's lone request, and not drawn.

    `waited` is the part of `seconds` that its own requests spent waiting for a free slot. A call is not `timed`
    if its process was killed and left no word of when.
    """

    call: StoredCall
    depth: int
    state: str
    start: float
    seconds: float
    totals: Totals
    children: list["Row"] = field(default_factory=list)
    merged: bool = False
    opens_branch: bool = False
    checkpoint: int | None = None
    waited: float = 0.0
    timed: bool = True

    @property
    def replayed(self) -> bool:
        return bool(self.totals.replayed) and not self.totals.live

    @property
    def foldable(self) -> bool:
        return bool(self.children) and not self.children[0].merged


class Graph:
    def __init__(self, attempt: Attempt, calls: list[StoredCall], *, running: bool, last_seen: float) -> None:
        """`last_seen` is when the attempt's process last gave a sign of life, for one that was killed."""
        began = attempt.started or time.time()
        latest = max((call.ended_at or call.started_at for call in calls), default=began)
        ended = time.time() if running else max(attempt.ended or last_seen, latest, began)
        self.seconds = max(ended - began, 0.001)
        self.rows: dict[int | None, Row] = {}
        for depth, call in in_tree_order(calls):
            row = Row(
                call=call,
                depth=depth,
                state=_shown_state(call, running),
                start=call.started_at - began,
                seconds=(call.ended_at or ended) - call.started_at,
                totals=Totals.of(call),
            )
            self.rows[call.id] = row
            row.timed = bool(call.ended_at or running or attempt.ended or last_seen > call.started_at)
            if call.parent is not None:
                outer = self.rows[call.parent]
                previous = outer.children[-1] if outer.children else outer
                row.opens_branch = call.branch != previous.call.branch
                outer.children.append(row)
        for row in reversed(self.rows.values()):
            for child in row.children:
                row.totals.add(child.totals)
            if row.call.kind in ("llm", "plan") and [child.call.kind for child in row.children] == ["model"]:
                row.children[0].merged = True
            if row.call.kind in ("llm", "agent"):
                _measure_waiting(row)
        for index, (call, *_) in enumerate(by_checkpoint(calls)):
            self.rows[call.id].checkpoint = index

    def visible(self, folded: Collection[int]) -> list[Row]:
        shown: list[Row] = []
        for row in self.rows.values():
            inside_folded = bool(shown) and shown[-1].call.id in folded and row.depth > shown[-1].depth
            if not row.merged and not inside_folded:
                shown.append(row)
        return shown

    def troubled(self) -> list[Row]:
        """The calls that failed or wait for a person, less those that merely hold one."""
        states = ("failed", "uncertain", "asked")
        return [
            row
            for row in self.rows.values()
            if row.state in states
            and not row.merged
            and not any(child.state in states and not child.merged for child in row.children)
        ]

    def checkpoint_of(self, row: Row | None) -> Row | None:
        while row and row.checkpoint is None:
            row = self.rows.get(row.call.parent)
        return row


def _shown_state(call: StoredCall, attempt_is_running: bool) -> str:
    if call.state == "open":
        return "running" if attempt_is_running and not call.ended_at else "stopped"
    if call.state == "held":
        return "asked"
    return call.state


def _measure_waiting(row: Row) -> None:
    """A request is on record from when it gets a slot, so the gap before it is its wait."""
    free_at = row.start
    for child in row.children:
        if child.call.kind == "model" and child.call.source is None and child.start - free_at > _MIN_WAIT:
            row.waited += child.start - free_at
        free_at = child.start + child.seconds
    idle = row.start + row.seconds - free_at
    if row.state == "running" and idle > _MIN_WAIT:
        row.state = "queued"
        row.waited += idle
