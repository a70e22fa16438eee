"""Finding the run that a call belongs to."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple, ParamSpec, TypeVar

from openprogram.agentic_programming.context.generators import tied_to_generator
from openprogram.agentic_programming.context.scope import (
    Scope,
    active,
    caller,
    current,
    entered,
)
from openprogram.agentic_programming.context.tasks import active_scope, watch_loop
from openprogram.agentic_programming.context.waiter import calling_thread, running_loop
from openprogram.core import plugin
from openprogram.core.protocol import STRAY, Host

P = ParamSpec("P")
T = TypeVar("T")


class _Shared(NamedTuple):
    """A run that threads join without having inherited it, unless they are among the `outsiders`."""

    scope: Scope
    outsiders: Collection[threading.Thread]


_shared: list[_Shared] = []

_in_worker = False


def is_worker() -> bool:
    return _in_worker


@contextlib.contextmanager
def opened(
    host: Host, *, shared: bool = False, outsiders: Collection[threading.Thread] = (), worker: bool = False
) -> Iterator[None]:
    """Send this context's calls to `host`. If `shared`, so do threads that have no run and are not `outsiders`."""
    global _in_worker
    _in_worker |= worker
    scope = Scope(host, host.run_info())
    offer = _Shared(Scope(host, scope.run_info, index=STRAY, stray=True), outsiders)
    outer = active.get()
    hidden = []
    if shared and outer:
        hidden = [other for other in _shared if other.scope.host is outer.host]
    for other in hidden:
        _shared.remove(other)
    if shared:
        _shared.append(offer)
    if loop := running_loop():
        watch_loop(loop)
    try:
        with entered(scope), tied_to_generator(scope):
            yield
    finally:
        if shared and not worker:
            _shared.remove(offer)
        _shared.extend(hidden)


@contextlib.contextmanager
def entered_on_loop(scope: Scope) -> Iterator[None]:
    """As `entered`, but without blocking: the caller joins `scope.children`, on another thread."""
    if loop := running_loop():
        watch_loop(loop)
    token = active.set(scope)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # a dropped async generator is closed in another context
            active.reset(token)


def ambient(function: Callable[P, T]) -> Callable[P, T]:
    """Run the function in the current run, or in one that is opened for it."""

    @functools.wraps(function)
    def in_a_run(*args: P.args, **kwargs: P.kwargs) -> T:
        if active_scope() is None:
            with _some_run():
                return in_a_run(*args, **kwargs)
        if running_loop():
            _warn_of_blocking()
        return function(*args, **kwargs)

    return in_a_run


def open_scope() -> Scope | None:
    """The caller's place in a run that is open already, if it has one."""
    return active_scope() or _offered_scope()


def _some_run() -> contextlib.AbstractContextManager[object]:
    offered = _offered_scope()
    return entered(offered) if offered else plugin.provided.implicit_runtime()


def _offered_scope() -> Scope | None:
    match [offer.scope for offer in _shared[:] if calling_thread() not in offer.outsiders]:
        case [only]:
            return only
        case []:
            return None
    raise RuntimeError("Several runs are open, and this thread belongs to none. Start it with parallel([...])")


def _warn_of_blocking() -> None:
    """A notebook's cell runs on a loop too, but there is nobody else for it to hold up."""
    file, line, namespace = caller()
    if "get_ipython" in namespace:
        return
    message = (
        "A blocking call on the event loop's thread holds up every other task. Await its twin in openprogram.aio, "
        "as in `await aio.llm(...)`. Make your own function async, or use `await asyncio.to_thread(function, ...)`"
    )
    current().host.warn(message)
    with contextlib.suppress(RuntimeWarning):  # the call works all the same, even where warnings are errors
        registry = namespace.setdefault("__warningregistry__", {})
        warnings.warn_explicit(message, RuntimeWarning, file, line, registry=registry)
