"""The results of an evaluation, and their totals for each kind of row."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any, Literal

Outcome = Literal["right", "wrong", "failed"]

_SHARES = (0, 0.1, 0.2, 0.3)


@dataclass(frozen=True)
class Result:
    """A `wrong` row gave a wrong answer; a `failed` one gave none, and said so.

    `warned` says that the run had a warning, or that the verdict was doubtful.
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
    warned: bool = False
    confidence: float | None = None


@dataclass(frozen=True)
class Total:
    """`silent` counts the wrong rows that had no warning, and `right_but_warned` the right ones that had one."""

    set: str
    kind: str
    rows: int
    right: int
    wrong: int
    failed: int
    silent: int
    right_but_warned: int
    accuracy: float
    requests: int
    tokens: int
    median_seconds: float
    median_cpu_seconds: float | None


@dataclass(frozen=True)
class Escalation:
    """The accuracy of a set if a second judge that is always right decided this `share` of its rows.

    `rule` is "doubtful", which is what `--second-judge` sends, or "least sure".
    """

    set: str
    rule: str
    share: float
    accuracy: float


@dataclass(frozen=True)
class Report:
    model: str
    baseline: bool
    results: list[Result]

    @property
    def misses(self) -> list[Result]:
        return [result for result in self.results if result.outcome != "right"]

    @property
    def score(self) -> tuple[int, int]:
        """Higher is better: more right rows, and then fewer that are wrong with no warning."""
        return sum(total.right for total in self.totals), -sum(total.silent for total in self.totals)

    @property
    def totals(self) -> list[Total]:
        groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in self.results:
            groups[result.set, result.kind].append(result)
        return [_total(results) for results in groups.values()]

    @property
    def escalations(self) -> list[Escalation]:
        """For each set whose verdicts have probabilities."""
        found = []
        for name in dict.fromkeys(result.set for result in self.results if result.confidence is not None):
            results = [result for result in self.results if result.set == name]
            results.sort(key=lambda result: result.confidence or 1)
            choices = [("doubtful", [result for result in results if result.warned])]
            choices += [("least sure", results[: round(share * len(results))]) for share in _SHARES]
            for rule, sent in choices:
                already_right = sum(result.outcome == "right" for result in results)
                corrected = sum(result.outcome != "right" for result in sent)
                right = already_right + corrected
                found.append(Escalation(name, rule, round(len(sent) / len(results), 4), round(right / len(results), 4)))
        return found

    def to_json(self) -> dict[str, Any]:
        parts: dict[str, list[Any]] = {"totals": self.totals, "misses": self.misses, "escalations": self.escalations}
        return asdict(self) | {name: [asdict(entry) for entry in entries] for name, entries in parts.items()}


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
        silent=sum(result.outcome == "wrong" and not result.warned for result in results),
        right_but_warned=sum(result.outcome == "right" and result.warned for result in results),
        accuracy=round(outcomes.count("right") / len(results), 4),
        requests=sum(result.requests for result in results),
        tokens=sum(result.tokens for result in results),
        median_seconds=round(median(result.seconds for result in results), 2),
        median_cpu_seconds=round(median(cpu), 2) if cpu else None,
    )
