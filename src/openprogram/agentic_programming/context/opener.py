"""Who opens a `Runtime`: a script, which owns its process, or a server's handler, which shares it with strangers.

Only the call stack tells them apart. A script that hands work to a thread it started earlier looks, in every other way,
like a single-threaded server with a background thread. The first must be joined by that thread, and the second not.
"""

import inspect
import sys
import threading
from types import FrameType
from typing import Literal

from openprogram.agentic_programming.context.scope import PLUMBING
from openprogram.agentic_programming.context.tasks import main_task
from openprogram.agentic_programming.context.waiter import running_loop
from openprogram.core.ownership import library_of

Opener = Literal["script", "callback", "handler"]


def find_opener() -> Opener:
    """A `callback` is on the main thread, but a library called it: a test, a command, or `asyncio.run`'s function.

    A `handler` is on another thread, in another task, or under a WSGI or socket server.
    """
    if threading.current_thread() is not threading.main_thread():
        return "handler"
    frames = _frames_to_top_level()
    if running_loop() and not _is_notebook_cell(frames):
        return "callback" if sys.modules["asyncio"].current_task() is main_task() else "handler"
    libraries = [library_of(frame.f_code.co_filename) for frame in frames]
    if all(library in (None, libraries[0]) for library in libraries):
        return "script"
    return "handler" if any(map(_serves_a_request, frames)) else "callback"


def _frames_to_top_level() -> list[FrameType]:
    """From the `with` statement out to the nearest top-level code: a script's file or a notebook's cell."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not frame.f_code.co_filename.startswith(PLUMBING):
            frames.append(frame)
        if not frame.f_code.co_flags & inspect.CO_NEWLOCALS:
            break
        frame = frame.f_back
    return frames


def _is_notebook_cell(frames: list[FrameType]) -> bool:
    """The loop runs further out than such top-level code."""
    if not frames or frames[-1].f_back is None:
        return False
    return not any(frame.f_globals.get("__package__") == "asyncio" for frame in frames)


def _serves_a_request(frame: FrameType) -> bool:
    """`start_response` is the name that the WSGI standard gives an application's second parameter."""
    return "start_response" in frame.f_code.co_varnames or frame.f_globals.get("__name__") == "socketserver"
