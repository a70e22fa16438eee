"""The embedded judge's requests, each with its opening from `prompts/`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from openprogram.agentic_programming.judging import openings
from openprogram.agentic_programming.judging.reading import decide
from openprogram.core.protocol import ModelRequest

_PROMPTS = Path(__file__).parent / "prompts"


def request(opening: str | None, prompt: str, model: str | None, **constraints: Any) -> ModelRequest:
    return openings.request(_PROMPTS / f"{opening}.toml" if opening else None, prompt, model, **constraints)


def chance_of_yes(opening: str, prompt: str, model: str | None) -> float:
    decision = decide(request(opening, prompt, model, choices=("YES", "NO")))
    return min(1.0, decision.probabilities["YES"]) if decision.probabilities else float(decision.choice == "YES")


def weigh(opening: str, prompt: str, choices: Sequence[str], model: str | None) -> dict[str, float]:
    """The probability of each choice."""
    decision = decide(request(opening, prompt, model, choices=tuple(choices)))
    chances = decision.probabilities or {decision.choice: 1.0}
    return {choice: min(1.0, chances.get(choice, 0.0)) for choice in choices}
