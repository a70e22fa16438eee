"""Planning with a small model: it answers questions about the task, and Python writes the draft."""

from openprogram.planner.guided.interview import outline_of
from openprogram.planner.guided.packages import call_of_package
from openprogram.planner.guided.render import render
from openprogram.protocol import Surroundings


def write(task: str, around: Surroundings) -> str:
    """Raises an error that says why, if the task cannot be planned or needs a permission."""
    return call_of_package(task) or render(outline_of(task, around))
