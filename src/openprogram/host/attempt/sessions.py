"""Chooses the kind of session that serves an attempt."""

import os
import sys
from collections.abc import Callable
from contextvars import Context, ContextVar
from importlib.util import find_spec
from typing import TypeVar

from openprogram.host.attempt.session import Session
from openprogram.host.state.host_run import HostRun
from openprogram.journal import Attempt

T = TypeVar("T")

replacement: ContextVar[Callable[[HostRun, Attempt], Session] | None] = ContextVar("session", default=None)
"""Inside `replayed`, what makes every session."""

replaying: list[Context] = []
"""The context of each open `replayed` block, for threads that did not inherit it."""


def in_replay(variable: ContextVar[T | None]) -> T | None:
    """The variable's value here, or else in the newest `replayed` block. No thread may reach real tools then."""
    return variable.get() or next((context.get(variable) for context in replaying[-1:]), None)


def open_session(run: HostRun, attempt: Attempt) -> Session:
    if make := in_replay(replacement):
        return make(run, attempt)
    if _is_traced():
        from openprogram.host.attempt.tracing import TracedSession

        return TracedSession(run, attempt)
    return Session(run, attempt)


def _is_traced() -> bool:
    """Whether an OpenTelemetry tracer provider is set. Without one, nothing is imported."""
    is_named = "OTEL_PYTHON_TRACER_PROVIDER" in os.environ and find_spec("opentelemetry")
    if not (is_named or "opentelemetry.trace" in sys.modules):
        return False
    from opentelemetry import trace

    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)
