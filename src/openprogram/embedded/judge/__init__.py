"""Verdicts, routes and second readings on the embedded model."""

from openprogram.embedded.judge.readings import read_again
from openprogram.embedded.judge.routing import choose
from openprogram.embedded.judge.verdicts import judge

__all__ = ["choose", "judge", "read_again"]
