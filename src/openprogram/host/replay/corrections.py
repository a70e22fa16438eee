"""Which of a person's corrections answers which call."""

from collections import Counter
from collections.abc import Iterable

from openprogram.core.protocol import Outcome
from openprogram.core.wire import dumps
from openprogram.journal.rows import Correction
from openprogram.journal.store import parse

Target = tuple[str | None, str | None, int | None]
"""An identity. For one of several identical calls, also its branch and which occurrence it is there."""


def target_of(correction: Correction) -> Target:
    return correction.identity, correction.branch, correction.occurrence


class Corrections:
    """The corrections to model calls, for one pass over the program. Those to a tool's result go with its record."""

    def __init__(self, corrections: Iterable[Correction]) -> None:
        self.by_target = {
            target_of(correction): correction
            for correction in corrections
            if correction.identity and not correction.discarded
        }
        self.unused_pins = {target for target, correction in self.by_target.items() if correction.occurrence}
        self._occurrences: Counter[tuple[str, str]] = Counter()

    def take(self, identity: str, branch: str) -> Outcome | None:
        if not self.by_target:
            return None
        self._occurrences[identity, branch] += 1
        pinned = (identity, branch, self._occurrences[identity, branch])
        self.unused_pins.discard(pinned)
        correction = self.by_target.get(pinned) or self.by_target.get((identity, None, None))
        return Outcome(parse(correction.value), corrected=True) if correction else None


def corrected_outcome(outcome: str, correction: Correction | None) -> str:
    """A tool's stored outcome with the person's value for its result. What the tool changed in memory still holds."""
    if correction is None:
        return outcome
    return dumps(Outcome(parse(correction.value), corrected=True, memory=parse(outcome).get("memory")))
