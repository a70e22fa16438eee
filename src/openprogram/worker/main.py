"""The worker's program: take a job from the pipe, run it, and report how it ended."""

import contextlib
import os
import sys
from typing import IO

from openprogram.agentic_programming.context.ambient import opened
from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.recording.plain_files import watch_worker
from openprogram.core import ownership
from openprogram.core.advice import advice_of
from openprogram.core.failures import describe
from openprogram.core.protocol import Failure, Outcome
from openprogram.core.values import encode, to_plain
from openprogram.core.wire import load
from openprogram.errors import Refused, UnstorableValue
from openprogram.formats import LIBRARY_PATH_VARIABLE
from openprogram.worker.client import PipeHost
from openprogram.worker.entry import bind, load_entry
from openprogram.worker.frames import Job, Pipe


def main() -> None:
    pipe = Pipe(*_take_standard_streams())
    job = load(Job, pipe.receive())
    ownership.library_folders.update(os.environ[LIBRARY_PATH_VARIABLE].split(os.pathsep))
    host = PipeHost(pipe, job.run_info)
    with opened(host, shared=True, worker=True):
        host.before_request = watch_worker(current())
        ending, outcome = _run(job)
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    try:
        pipe.send([0, ending, outcome])
    except UnstorableValue as error:
        pipe.send([0, "ended", Outcome(failure=describe(error))])
    pipe.flush(wait=True)
    os._exit(0)  # the workflow's own threads must not keep the run alive


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Move the pipe off descriptors 0 and 1, so that what the workflow prints goes to stderr."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    empty, closed = os.pipe()
    os.close(closed)
    os.dup2(empty, 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return streams


def _run(job: Job) -> tuple[str, Outcome]:
    try:
        entry = load_entry(job)
        try:
            call = bind(entry, job)
        except Refused as refusal:
            return "refused", Outcome(failure=Failure("Refused", str(refusal), advice=advice_of(refusal)))
        return "ended", Outcome(to_plain(encode(call())))
    except BaseException as error:
        return "ended", Outcome(failure=describe(error))
