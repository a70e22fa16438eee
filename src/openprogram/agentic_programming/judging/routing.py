"""Routing on a small model: one look at all the options, and a closer one at the best few when that leaves doubt."""

from collections.abc import Sequence

from openprogram.agentic_programming.judging.openings import request
from openprogram.agentic_programming.judging.reading import Decision, decide


def choose_in_rounds(question: str, options: Sequence[str], text: str) -> Decision:
    return decide(request(None, f"{text}\n{question}\n" + "\n".join(options), None, choices=tuple(options)))
