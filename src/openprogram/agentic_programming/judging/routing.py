"""Routing on a small model: one look at all the options, and a closer one at the best few when that leaves doubt."""

from collections.abc import Sequence
from string import ascii_uppercase

from openprogram.agentic_programming.judging.openings import request
from openprogram.agentic_programming.judging.reading import Decision, decide

_SURE = 0.9
_AT_ONCE = 20
_FINALISTS = 4


def choose_in_rounds(question: str, options: Sequence[str], text: str) -> Decision:
    """The finalists are asked in both orders, so that the model's liking for a position cancels out."""
    opening = f'Text: "{text}"\n\n{question}\n' if text else f"{question}\n"
    while len(options) > _AT_ONCE:
        count = -(-len(options) // _AT_ONCE)
        heats = [options[start::count] for start in range(count)]
        options = [option for heat in heats for option in _best(_rate(opening, heat))[:2]]
    chances = _rate(opening, options)
    if max(chances.values()) < _SURE:
        finalists = [option for option in options if option in _best(chances)[:_FINALISTS]]
        forwards = chances if len(finalists) == len(options) else _rate(opening, finalists)
        backwards = _rate(opening, finalists[::-1])
        chances = {option: (forwards[option] + backwards[option]) / 2 for option in finalists}
    return Decision(_best(chances)[0], probabilities=chances)


def _rate(opening: str, options: Sequence[str]) -> dict[str, float]:
    """By letter: asked for the option itself, the model favours those that begin with a word of the text."""
    has_letters = any(len(option) == 1 and option.isascii() and option.isalpha() for option in options)
    labels = tuple(map(str, range(1, len(options) + 1))) if has_letters else tuple(ascii_uppercase[: len(options)])
    listed = "\n".join(f"{label}. {option}" for label, option in zip(labels, options, strict=True))
    prompt = f"{opening}{listed}\n\nReply with the {'number' if has_letters else 'letter'} of the best option."
    decision = decide(request(None, prompt, None, choices=labels))
    chances = decision.probabilities or {decision.choice: 1.0}
    return {option: chances.get(label, 0.0) for label, option in zip(labels, options, strict=True)}


def _best(chances: dict[str, float]) -> list[str]:
    return sorted(chances, key=chances.__getitem__, reverse=True)
