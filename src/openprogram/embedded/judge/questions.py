"""The embedded judge's requests, each with its opening from `prompts/`."""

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
