"""Runs that are opened in a generator, such as a server's stream.

A generator has no context of its own. Each step runs in that of its consumer, which may be another task or thread, or
may have stepped another user's stream in between. So such a run is found by the generator's frame.
"""

import contextlib
import inspect
import sys
from collections.abc import Iterator
from types import FrameType

from openprogram.agentic_programming.context.scope import Scope
from openprogram.core.failures import OWN_FOLDER

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR

open_in: "dict[FrameType, list[Scope]]" = {}
"""The runs that each generator has open, in its own code or in what it calls."""


@contextlib.contextmanager
def tied_to_generator(scope: "Scope") -> Iterator[None]:
    frame = _opening_frame()
    if frame and not frame.f_code.co_flags & _GENERATOR:
        frame = _running_generator()
    if frame:
        open_in.setdefault(frame, []).append(scope)
    try:
        yield
    finally:
        if frame:
            open_in[frame].remove(scope)
            if not open_in[frame]:
                del open_in[frame]


def own_scope(inherited: "Scope | None") -> "Scope | None":
    """`inherited`, unless the running generator has a run open and that is another."""
    frame = _running_generator()
    scopes = open_in.get(frame) if frame else None
    if not scopes or (inherited and any(scope.host is inherited.host for scope in scopes)):
        return inherited
    return scopes[-1]


def _opening_frame() -> FrameType | None:
    """The one with the `with` statement. A context manager's generator acts for the code that enters it."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (
        frame.f_code.co_filename.startswith((OWN_FOLDER, contextlib.__file__))
        or (frame.f_back and frame.f_back.f_code.co_filename == contextlib.__file__)
    ):
        frame = frame.f_back
    return frame


def _running_generator() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1) if open_in else None
    while frame and frame not in open_in:
        frame = frame.f_back
    return frame
