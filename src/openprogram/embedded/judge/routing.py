"""Routing on a small model: one look at all the options, and a closer one at the best few when that leaves doubt."""

from collections.abc import Sequence

from openprogram.agentic_programming.judging.reading import Decision, decide
from openprogram.embedded.judge.questions import chance_of_yes, request

_SURE = 0.97
_AT_ONCE = 20
_FINALISTS = 4
_LEAST_CHANCE = 0.001  # so that neither look can rule a finalist out alone


def choose_in_rounds(question: str, options: Sequence[str], text: str, model: str | None) -> Decision:
    """Each finalist is put to the model by itself, where it has no position to be liked for. Both looks count."""
    asked = f'Text: "{text}"\n{question}' if text else question
    while len(options) > _AT_ONCE:
        count = -(-len(options) // _AT_ONCE)
        heats = [options[start::count] for start in range(count)]
        options = [option for heat in heats for option in _best(_rate(asked, heat))[:2]]
    chances = _rate(asked, options)
    if max(chances.values()) < _SURE:
        alone = _shares({option: _odds(asked, option) for option in _best(chances)[:_FINALISTS]})
        both = {option: (chances[option] + _LEAST_CHANCE) * (alone[option] + _LEAST_CHANCE) for option in alone}
        chances = _shares({option: product**0.5 for option, product in both.items()})
    return Decision(_best(chances)[0], probabilities=chances)


def _rate(asked: str, options: Sequence[str]) -> dict[str, float]:
    """The options come first, so that a series of texts reads them once."""
    decision = decide(request("route", f"Options: {'; '.join(options)}\n{asked}", None, choices=tuple(options)))
    chances = decision.probabilities or {decision.choice: 1.0}
    return {option: chances.get(option, 0.0) for option in options}


def _odds(asked: str, option: str) -> float:
    chance = chance_of_yes("finalist", f'{asked}\nIs the answer "{option}"?', None)
    return (chance + 1e-4) / (1 - chance + 1e-4)


def _shares(weights: dict[str, float]) -> dict[str, float]:
    total = sum(weights.values())
    return {option: weight / total for option, weight in weights.items()}


def _best(chances: dict[str, float]) -> list[str]:
    return sorted(chances, key=chances.__getitem__, reverse=True)
