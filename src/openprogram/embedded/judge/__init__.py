"""Verdicts and routes on the embedded model."""

from openprogram.embedded.judge.routing import choose
from openprogram.embedded.judge.verdicts import judge

__all__ = ["choose", "judge"]
