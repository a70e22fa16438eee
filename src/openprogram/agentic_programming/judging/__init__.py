"""Verdicts: whether a condition holds, and which option fits."""

from openprogram.agentic_programming.judging.evidence import Evidence
from openprogram.agentic_programming.judging.judge import Check, choose, judge
from openprogram.agentic_programming.judging.reading import Verdict

__all__ = ["Check", "Evidence", "Verdict", "choose", "judge"]
