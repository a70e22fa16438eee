"""The results of an evaluation, and their totals for each kind of row."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any, Literal

Outcome = Literal["right", "wrong", "failed"]


@dataclass(frozen=True)
class Result:
    """A `wrong` row gave a wrong answer; a `failed` one gave none, and said so.

    `cpu_seconds` is the embedded model's time on all cores, which other work on the machine inflates far less.
    """

    set: str
    row: int
    kind: str
    outcome: Outcome
    asked: str
    detail: str
    requests: int
    tokens: int
    seconds: float
    cpu_seconds: float | None
    run: str | None = None


@dataclass(frozen=True)
class Total:
    set: str
    kind: str
    rows: int
    right: int
    wrong: int
    failed: int
    accuracy: float
    requests: int
    tokens: int
    median_seconds: float
    median_cpu_seconds: float | None


@dataclass(frozen=True)
class Report:
    model: str
    baseline: bool
    results: list[Result]

    @property
    def misses(self) -> list[Result]:
        return [result for result in self.results if result.outcome != "right"]

    @property
    def totals(self) -> list[Total]:
        groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in self.results:
            groups[result.set, result.kind].append(result)
        return [_total(results) for results in groups.values()]

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"totals": list(map(asdict, self.totals)), "misses": list(map(asdict, self.misses))}


def _total(results: list[Result]) -> Total:
    outcomes = [result.outcome for result in results]
    cpu = [result.cpu_seconds for result in results if result.cpu_seconds is not None]
    return Total(
        set=results[0].set,
        kind=results[0].kind,
        rows=len(results),
        right=outcomes.count("right"),
        wrong=outcomes.count("wrong"),
        failed=outcomes.count("failed"),
        accuracy=round(outcomes.count("right") / len(results), 4),
        requests=sum(result.requests for result in results),
        tokens=sum(result.tokens for result in results),
        median_seconds=round(median(result.seconds for result in results), 2),
        median_cpu_seconds=round(median(cpu), 2) if cpu else None,
    )
