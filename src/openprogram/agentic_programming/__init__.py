"""What workflows are written with."""

from openprogram.agentic_programming.calls.agent import agent
from openprogram.agentic_programming.calls.function import agentic_function
from openprogram.agentic_programming.calls.llm import llm
from openprogram.agentic_programming.calls.outside import ask_user, now
from openprogram.agentic_programming.calls.tool import tool
from openprogram.agentic_programming.calls.warning import warn
from openprogram.agentic_programming.control_flow import (
    Previous,
    conditional,
    for_each,
    parallel,
    repeat_until,
    route,
    validate_and_retry,
)
from openprogram.agentic_programming.control_flow.goal import goal
from openprogram.agentic_programming.extracting.extract import extract
from openprogram.agentic_programming.extracting.schemas import Derived
from openprogram.core.model import Model

__all__ = [
    "Derived",
    "Model",
    "Previous",
    "agent",
    "agentic_function",
    "ask_user",
    "conditional",
    "extract",
    "for_each",
    "goal",
    "llm",
    "now",
    "parallel",
    "repeat_until",
    "route",
    "tool",
    "validate_and_retry",
    "warn",
]
