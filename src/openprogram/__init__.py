"""Workflows of model calls that run confined, with every call on record."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from openprogram.core import plugin as _plugin

if TYPE_CHECKING:
    from openprogram.agentic_programming import (
        Derived,
        Model,
        Previous,
        agent,
        agentic_function,
        ask_user,
        conditional,
        extract,
        for_each,
        goal,
        llm,
        now,
        parallel,
        repeat_until,
        route,
        tool,
        validate_and_retry,
        warn,
    )
    from openprogram.api import (
        amend,
        ask,
        correct,
        corrections,
        decline,
        get_run,
        history,
        list_runs,
        prune,
        remove_run,
        rerun,
        resume,
        revert,
        run,
    )
    from openprogram.host.runs.in_process import Runtime
    from openprogram.host.state.events import Event
    from openprogram.journal import Run, Usage
    from openprogram.testing import scripted

__all__ = [
    "Derived",
    "Event",
    "Model",
    "Previous",
    "Run",
    "Runtime",
    "Usage",
    "agent",
    "agentic_function",
    "amend",
    "ask",
    "ask_user",
    "conditional",
    "correct",
    "corrections",
    "decline",
    "extract",
    "for_each",
    "get_run",
    "goal",
    "history",
    "list_runs",
    "llm",
    "now",
    "parallel",
    "prune",
    "remove_run",
    "repeat_until",
    "rerun",
    "resume",
    "revert",
    "route",
    "run",
    "scripted",
    "tool",
    "validate_and_retry",
    "warn",
]

_HOMES = {
    "Event": "host.state.events",
    "Run": "journal",
    "Runtime": "host.runs.in_process",
    "Usage": "journal",
    **dict.fromkeys(("run", "resume", "rerun", "amend", "decline", "ask", "correct", "corrections"), "api"),
    **dict.fromkeys(("history", "revert", "prune", "list_runs", "get_run", "remove_run"), "api"),
    "scripted": "testing",
}


def __getattr__(name: str) -> Any:
    """Names load on first use, so a worker imports none of the host."""
    if name in ("aio", "errors", "tools", "testing", "agentic_programming"):
        return import_module(f"{__name__}.{name}")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'agentic_programming')}"), name)


def __dir__() -> list[str]:
    return __all__


def _implicit_runtime() -> "Runtime":
    from openprogram.host.runs.in_process import implicit_runtime

    return implicit_runtime()


def _embedded(part: str) -> Any:
    if find_spec("openprogram.embedded") is None:
        from openprogram.errors import Refused

        raise Refused("This installation has no embedded model. Choose a hosted one with --model")
    return import_module(f"openprogram.embedded.{part}")


_plugin.provided.implicit_runtime = _implicit_runtime
_plugin.provided.embedded = _embedded
