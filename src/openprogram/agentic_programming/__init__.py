"""What workflows are written with."""

from openprogram.agentic_programming._agent import agent
from openprogram.agentic_programming._function import agentic_function
from openprogram.agentic_programming._goal import goal
from openprogram.agentic_programming._llm import llm
from openprogram.agentic_programming._outside import ask_user, now
from openprogram.agentic_programming._tool import tool
from openprogram.agentic_programming.control_flow import (
    Previous,
    conditional,
    for_each,
    parallel,
    repeat_until,
    route,
    validate_and_retry,
)
from openprogram.core.model import Model

__all__ = [
    "Model",
    "Previous",
    "agent",
    "agentic_function",
    "ask_user",
    "conditional",
    "for_each",
    "goal",
    "llm",
    "now",
    "parallel",
    "repeat_until",
    "route",
    "tool",
    "validate_and_retry",
]
