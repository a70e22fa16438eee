"""Routing on a small model. An embedding model and the language model make different mistakes, so both have a say."""

import math
from collections.abc import Sequence

from openprogram.agentic_programming.judging.reading import Decision
from openprogram.embedded.judge.questions import chance_of_yes, weigh
from openprogram.embedded.similarity import similarities

_SHORTLIST = 8
_AT_ONCE = 20
_FINALISTS = 4
_SURE = 0.98
_LEAST_CHANCE = 0.01  # so that no single question can rule an option out
_SIMILARITY_WEIGHT = 24  # in log odds: a cosine that is higher by 0.03 doubles an option's odds


def choose(question: str, options: Sequence[str], text: str, model: str | None) -> Decision:
    """The model rates the options together. If that leaves doubt, it judges each of the best alone."""
    asked = f'Text: "{text}"\n{question}' if text else question
    spelt = {option: option.replace("_", " ") for option in options}
    cosines = similarities(text or question, spelt.values(), "judge", model)
    alike = {option: cosines.get(spelt[option], 0.0) for option in options}
    if cosines:
        options = [option for option in options if option in _best_first(alike)[:_SHORTLIST]]
    while len(options) > _AT_ONCE:
        count = math.ceil(len(options) / _AT_ONCE)
        groups = [options[start::count] for start in range(count)]
        options = [option for group in groups for option in _best_first(_rate(asked, group, model))[:2]]
    scores = {
        option: math.log(chance + _LEAST_CHANCE) + _SIMILARITY_WEIGHT * alike[option]
        for option, chance in _rate(asked, options, model).items()
    }
    if max(_chances(scores).values()) < _SURE:
        finalists = _best_first(scores)[:_FINALISTS]
        scores = {option: (scores[option] + _log_odds_alone(asked, option, model)) / 2 for option in finalists}
    return Decision(_best_first(scores)[0], probabilities=_chances(scores))


def _rate(asked: str, options: Sequence[str], model: str | None) -> dict[str, float]:
    """The options come first, so that a series of texts reads them once."""
    return weigh("route", f"Options: {'; '.join(options)}\n{asked}", options, model)


def _log_odds_alone(asked: str, option: str, model: str | None) -> float:
    """The log odds of an option that is judged alone, so that its place in the list cannot bias the model."""
    chance = chance_of_yes("finalist", f'{asked}\nIs the answer "{option}"?', model)
    return math.log((chance + _LEAST_CHANCE) / (1 - chance + _LEAST_CHANCE))


def _chances(scores: dict[str, float]) -> dict[str, float]:
    total = sum(map(math.exp, scores.values()))
    return {option: math.exp(score) / total for option, score in scores.items()}


def _best_first(scores: dict[str, float]) -> list[str]:
    return sorted(scores, key=scores.__getitem__, reverse=True)
