"""Verdicts: whether a condition holds, and which option fits."""

from openprogram.agentic_programming.judging.judge import Check, Verdict, choose, judge

__all__ = ["Check", "Verdict", "choose", "judge"]
