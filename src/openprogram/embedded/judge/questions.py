"""The embedded judge's requests, each with its examples from `prompts/`."""

import tomllib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from openprogram.agentic_programming.judging import openings
from openprogram.agentic_programming.judging.reading import decide
from openprogram.core.protocol import ModelRequest, Role
from openprogram.embedded.similarity import similarities

_PROMPTS = Path(__file__).parent / "prompts"


def request(opening: str | None, prompt: str, model: str | None, **constraints: Any) -> ModelRequest:
    return openings.request(_PROMPTS / f"{opening}.toml" if opening else None, prompt, model, **constraints)


def weigh(
    opening: str, prompt: str, choices: Sequence[str], model: str | None, role: Role = "judge"
) -> dict[str, float]:
    """The probability of each choice."""
    decision = decide(replace(request(opening, prompt, model, choices=tuple(choices)), role=role))
    chances = decision.probabilities or {decision.choice: 1.0}
    return {choice: min(1.0, chances.get(choice, 0.0)) for choice in choices}


def chance_of_yes(opening: str, prompt: str, model: str | None) -> float:
    return weigh(opening, prompt, ("YES", "NO"), model)["YES"]


def likeness(text: str, kind: str, model: str | None) -> float | None:
    """The similarity of the text to the nearest example of this kind. None without an embedding model."""
    return max(similarities(text, _examples()[kind], "judge", model).values(), default=None)


@cache
def _examples() -> dict[str, list[str]]:
    return tomllib.loads((_PROMPTS / "nearest.toml").read_text(encoding="utf-8"))
