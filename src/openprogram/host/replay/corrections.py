"""Which of a person's corrections answers which call."""

from collections import Counter
from collections.abc import Iterable

from openprogram.core.protocol import Applied, FieldCorrection, Outcome
from openprogram.core.wire import dumps, load
from openprogram.journal.rows import Correction
from openprogram.journal.store import parse

Target = tuple[str | None, str | None, str | None, int | None]
"""An identity, and the item that the call belongs to. For one of several such calls, also its branch within that item,
and which occurrence it is there."""


def target_of(correction: Correction) -> Target:
    return correction.identity, correction.item, correction.branch, correction.occurrence


def fields_of(correction: Correction) -> tuple[FieldCorrection, ...]:
    return tuple(load(FieldCorrection, field) for field in parse(correction.fields or "[]"))


class Corrections:
    """The corrections in force, for one pass over the program. Those to a tool's result go with its record."""

    def __init__(self, corrections: Iterable[Correction]) -> None:
        self.in_force = [correction for correction in corrections if not correction.discarded]
        self.answered: set[int] = set()
        self._by_target = {target_of(correction): correction for correction in self.in_force if correction.identity}
        self.identities = {correction.identity for correction in self.in_force if correction.identity}
        self._occurrences: Counter[tuple[str, str]] = Counter()

    def by_item(self) -> dict[str, tuple[FieldCorrection, ...]]:
        """Oldest first, so that the newest has the last word."""
        found: dict[str, tuple[FieldCorrection, ...]] = {}
        for correction in self.in_force:
            if correction.item is not None:
                found[correction.item] = found.get(correction.item, ()) + fields_of(correction)
        return found

    def take(self, identity: str, branch: str, item: str | None, item_branch: str) -> Outcome | None:
        """`item_branch` is the item's own branch, with which `branch` begins."""
        if identity not in self.identities:
            return None
        self._occurrences[identity, branch] += 1
        occurrence = self._occurrences[identity, branch]
        targets: list[Target] = [
            (identity, item, branch.removeprefix(item_branch), occurrence),
            (identity, item, None, None),
            (identity, None, branch, occurrence),
            (identity, None, None, None),
        ]
        correction = next(filter(None, map(self._by_target.get, targets)), None)
        if correction is None:
            return None
        self.answered.add(correction.id)
        return Outcome(parse(correction.value), corrected=True, applied=(Applied(correction.id),))


def corrected_outcome(outcome: str, correction: Correction | None) -> str:
    """A tool's stored outcome with the person's value for its result. What the tool changed in memory still holds."""
    if correction is None:
        return outcome
    return dumps(Outcome(parse(correction.value), corrected=True, memory=parse(outcome).get("memory")))
