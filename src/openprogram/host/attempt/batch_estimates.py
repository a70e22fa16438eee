"""What the rest of a batch will take, judged by the items so far, and whether the budgets cover it."""

import math
from dataclasses import dataclass
from typing import Any

from openprogram.core.settings import Settings
from openprogram.journal import StoredCall, Usage

_MARGIN = 1.1


@dataclass(slots=True)
class Tally:
    """The model requests of some items. `cost` is None when a price is unknown."""

    items: int = 0
    requests: float = 0
    tokens: float = 0
    cost: float | None = 0.0
    seconds: float = 0.0
    replayed: bool = False

    def add(self, other: "Tally") -> None:
        self.items += other.items
        self.requests += other.requests
        self.tokens += other.tokens
        self.seconds += other.seconds
        self.cost = None if self.cost is None or other.cost is None else self.cost + other.cost

    def add_request(self, row: StoredCall) -> None:
        cost = row.cost if row.state == "done" else row.cost or 0.0
        seconds = (row.ended_at or row.started_at) - row.started_at
        self.add(Tally(requests=1, tokens=row.input_tokens + row.output_tokens, cost=cost, seconds=seconds))

    def scaled(self, factor: float) -> "Tally":
        cost = None if self.cost is None else self.cost * factor
        return Tally(
            requests=self.requests * factor, tokens=self.tokens * factor, cost=cost, seconds=self.seconds * factor
        )

    def to_json(self) -> dict[str, Any]:
        cost = None if self.cost is None else round(self.cost, 6)
        return {
            "items": self.items,
            "model_requests": round(self.requests),
            "cost": cost,
            "seconds": round(self.seconds, 1),
        }


def estimate(
    paid: Tally, replayed: Tally, tried: int, total: int, finished_before: int, width: int, elapsed: float
) -> Tally:
    """The rest of a sampled batch, run `width` items at a time. The sample took `elapsed` seconds.

    Each further item pays what a tried one paid just now. One that no earlier attempt finished also pays for the
    requests that the sample replayed.
    """
    left = total - tried
    rest = paid.scaled(left / tried)
    rest.add(replayed.scaled(min(left, max(0, total - finished_before)) / tried))
    rounds = math.ceil(left / width)
    # The requests' own times are exact, and the sample's time adds the tools'.
    rest.seconds = max(rest.seconds / left * rounds, elapsed / math.ceil(tried / width) * rounds)
    rest.items = left
    return rest


def budget_warning(settings: Settings, usage: Usage, rest: Tally, basis: str) -> str:
    """Which budgets will run out before the `rest` is done, with figures that would do. Empty if none will."""
    needs = {
        "max_calls": (usage.model_requests + round(rest.requests), "{} model requests"),
        "max_tokens": (usage.input_tokens + usage.output_tokens + round(rest.tokens), "{} tokens"),
        "max_cost": (round((usage.cost or 0) + (rest.cost or 0), 4), "${}"),
    }
    sentences = []
    for name, (needed, unit) in needs.items():
        budget = getattr(settings, name)
        if budget is not None and needed > budget:
            enough = math.ceil(needed * _MARGIN * 100) / 100 if name == "max_cost" else math.ceil(needed * _MARGIN)
            sentences.append(
                f"about {unit.format(needed)} in all, but its budget is {unit.format(budget)} "
                f"({unit.format(enough)} would do)"
            )
    return f"Judging by {basis}, the run needs {', and '.join(sentences)}" if sentences else ""
