"""Planning with a small model: it writes a plan of a few lines, and Python checks that and writes the draft."""

from openprogram.embedded.planner.planning import plan

__all__ = ["plan"]
