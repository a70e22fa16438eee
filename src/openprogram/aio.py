"""Awaitable twins of the model calls and primitives. Each takes the same arguments as its blocking one."""

from openprogram import agentic_programming as _blocking
from openprogram.agentic_programming.context.awaiting import awaitable as _awaitable

__all__ = [
    "agent",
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
    "validate_and_retry",
]

agent = _awaitable(_blocking.agent)
ask_user = _awaitable(_blocking.ask_user)
conditional = _awaitable(_blocking.conditional)
extract = _awaitable(_blocking.extract)
for_each = _awaitable(_blocking.for_each)
goal = _awaitable(_blocking.goal)
llm = _awaitable(_blocking.llm)
now = _awaitable(_blocking.now)
parallel = _awaitable(_blocking.parallel)
repeat_until = _awaitable(_blocking.repeat_until)
route = _awaitable(_blocking.route)
validate_and_retry = _awaitable(_blocking.validate_and_retry)
