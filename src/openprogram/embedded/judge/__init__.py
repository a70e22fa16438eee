"""Verdicts and routes on the embedded model."""

from openprogram.embedded.judge.routing import choose_in_rounds as choose
from openprogram.embedded.judge.verdicts import judge_in_steps as judge

__all__ = ["choose", "judge"]
