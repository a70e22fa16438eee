"""Runs a parser in a child process, so that a bad file can crash, hang or fill only that process."""

import atexit
import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import threading
from importlib.util import find_spec
from typing import Any

from openprogram.errors import ToolError
from openprogram.formats import LIBRARIES, LIBRARY_PATH_VARIABLE, OCR_LIBRARIES

MAX_CHILDREN = min(os.cpu_count() or 1, 4)
MAX_MEMORY = 1 << 30
MAX_OCR_MEMORY = 3 << 30
MAX_REPLY_BYTES = 256 << 20

_BASE_SECONDS = 20
_OCR_SECONDS = 180
_SECONDS_PER_MIB = 5
_WALL_SECONDS_PER_CPU_SECOND = 10
_LARGE_BYTES = 8 << 20  # a process that handled this much is not kept, since it may hold on to the memory
_START = "import sys; sys.path += sys.argv[2:]; from openprogram.formats.child import main; main(int(sys.argv[1]))"
_VARIABLES = {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}

_slots = threading.Semaphore(MAX_CHILDREN)
_idle: dict[int, list[subprocess.Popen[bytes]]] = {MAX_MEMORY: [], MAX_OCR_MEMORY: []}


def run_parser(function: str, name: str, data: bytes, *arguments: Any) -> Any:
    """Call `function` ("module:name") with `data` and `arguments`. Those and its result must be JSON.

    Every failure is a ToolError that starts with `name`. A parser gives the cause by raising an exception.
    """
    is_ocr = function.startswith("openprogram.formats.ocr:")
    memory = MAX_OCR_MEMORY if is_ocr else MAX_MEMORY
    seconds = (_OCR_SECONDS if is_ocr else _BASE_SECONDS) + _SECONDS_PER_MIB * (len(data) >> 20)
    with _slots:
        child = _idle_or_new_child(memory)
        try:
            reply = _exchange(child, [function, arguments, seconds, len(data)], data, seconds)
        except BaseException:
            _end(child)
            raise
        if not reply.endswith(b"\n"):
            raise ToolError(f"{name} cannot be read: {_why_it_ended(_end(child), reply, seconds, memory)}")
        result, problem = json.loads(reply)
        if len(data) + len(reply) > _LARGE_BYTES:
            _end(child)
        else:
            _idle[memory].append(child)
    if problem:
        raise ToolError(f"{name} cannot be read: {problem}")
    return result


def _exchange(child: subprocess.Popen[bytes], header: list[Any], data: bytes, seconds: int) -> bytes:
    assert child.stdin and child.stdout
    with contextlib.suppress(BrokenPipeError):
        child.stdin.writelines([json.dumps(header).encode(), b"\n", data])
        child.stdin.flush()
    waiting = select.poll()
    waiting.register(child.stdout, select.POLLIN)
    if not waiting.poll(seconds * _WALL_SECONDS_PER_CPU_SECOND * 1000):
        child.send_signal(signal.SIGPROF)
        return b""
    return child.stdout.readline(MAX_REPLY_BYTES)


def _why_it_ended(code: int, reply: bytes, seconds: int, memory: int) -> str:
    if len(reply) == MAX_REPLY_BYTES:
        return f"its content is over the limit of {MAX_REPLY_BYTES >> 20} MiB"
    if code == -signal.SIGPROF:
        return f"parsing it takes longer than the limit of {seconds} seconds"
    return f"it is damaged, or parsing it needs more than the limit of {memory >> 20} MiB of memory"


def _idle_or_new_child(memory: int) -> subprocess.Popen[bytes]:
    with contextlib.suppress(IndexError):
        while True:
            child = _idle[memory].pop()
            if child.poll() is None:
                return child
            _end(child)
    return subprocess.Popen(
        [sys.executable, "-S", "-I", "-B", "-X", "utf8", "-c", _START, str(memory), *_import_path()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=_VARIABLES | {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
        start_new_session=True,  # Ctrl-C is for the parent to handle
    )


def _import_path() -> list[str]:
    """A worker is told where the libraries are, since they are not on its own import path."""
    if given := os.environ.get(LIBRARY_PATH_VARIABLE):
        return given.split(os.pathsep)
    found = filter(None, map(find_spec, ("openprogram", *LIBRARIES, *OCR_LIBRARIES)))
    return list(dict.fromkeys(os.path.dirname(os.path.dirname(spec.origin)) for spec in found if spec.origin))


def _end(child: subprocess.Popen[bytes]) -> int:
    child.kill()
    with contextlib.suppress(BrokenPipeError), child:
        pass
    return child.wait()


@atexit.register
def _end_idle() -> None:
    for children in _idle.values():
        while children:
            _end(children.pop())


for _children in _idle.values():
    os.register_at_fork(after_in_child=_children.clear)
