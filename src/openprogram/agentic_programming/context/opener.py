"""Who opens a `Runtime`: a script, which owns its process, or a server's handler, which shares it with strangers."""

import os
import sys
import sysconfig
import threading
from types import FrameType
from typing import Literal

from openprogram.agentic_programming.context.scope import PLUMBING
from openprogram.agentic_programming.context.tasks import main_task
from openprogram.agentic_programming.context.waiter import running_loop

Opener = Literal["script", "callback", "handler"]

_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_ASYNCIO = f"{_STANDARD_LIBRARY}asyncio{os.sep}"


def find_opener() -> Opener:
    """Read from the call stack, out to the nearest top-level code: a script's file or a notebook's cell.

    A `callback` is on the main thread, but a library called it: a test, a command, or the function that was given to
    `asyncio.run`. A `handler` is on another thread, in another task, or under a WSGI or socket server.
    """
    if threading.current_thread() is not threading.main_thread():
        return "handler"
    opener: Opener = "script"
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "<module>":
        file = frame.f_code.co_filename
        if "start_response" in frame.f_code.co_varnames or file == f"{_STANDARD_LIBRARY}socketserver.py":
            return "handler"
        if file.startswith(_ASYNCIO) and running_loop():
            return "callback" if sys.modules["asyncio"].current_task() is main_task() else "handler"
        if (file.startswith(_STANDARD_LIBRARY) or "-packages" in file) and not file.startswith(PLUMBING):
            opener = "callback"
        frame = frame.f_back
    # uvloop leaves no frames of its own. A notebook's cell is told from its tasks by the loop further out.
    return "handler" if running_loop() and not (frame and frame.f_back) else opener
