"""Starting or resuming a run in a process of its own, which outlives the tab and the server.

That process makes the checks too, since the right to write a run cannot be handed from one process to another.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from typing import Any

from openprogram.core.wire import dumps, load
from openprogram.errors import OpenProgramError, Refused
from openprogram.host.drive import drive
from openprogram.host.limits import Latch
from openprogram.host.prepare import prepare_resume, prepare_target
from openprogram.host.rewind import Rewind
from openprogram.journal import Claim, Journal, open_journal

_WAIT_SECONDS = 10


@dataclass(frozen=True)
class Order:
    """To resume a `run`, or else to start a `package`. `given` is settings, and `rewind` the fields of a `Rewind`."""

    given: dict[str, Any]
    run: str = ""
    rewind: dict[str, Any] = field(default_factory=dict)
    code: str | None = None
    package: str = ""
    args: tuple[Any, ...] = ()
    arguments: dict[str, Any] = field(default_factory=dict)

    def prepare(self, journal: Journal) -> Claim:
        if self.run:
            return prepare_resume(journal, self.run, self.given, Rewind(**self.rewind), self.code)
        return prepare_target(journal, self.package, self.args, self.arguments, self.given)


def launch(order: Order) -> str:
    """The run's id, once it is under way. Raises Refused as the commands would."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__],  # -P: the current folder may be a workspace, with any modules in it
        input=dumps(order).encode(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    last = done.stdout.decode(errors="replace").strip().rpartition("\n")[2]
    try:
        run_id, refusal = json.loads(last)
    except (ValueError, TypeError):
        raise Refused(f"The run's process ended before it started. {last}") from None
    if refusal:
        raise Refused(refusal)
    return str(run_id)


class _Reply:
    """The one line to the server. Saying it closes the pipe, which is what the server waits for."""

    def __init__(self) -> None:
        self._unsaid = threading.Lock()

    def __call__(self, run_id: str | None, refusal: str | None = None) -> None:
        if self._unsaid.acquire(blocking=False):
            with contextlib.suppress(BrokenPipeError):  # the server has gone, and the run goes on
                os.write(1, f"\n{json.dumps([run_id, refusal])}\n".encode())
            for descriptor in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _carry_out(order: Order, reply: _Reply) -> None:
    with open_journal() as journal:
        claim, latch = order.prepare(journal), Latch()
        run_id = claim.run.id
        signal.signal(signal.SIGTERM, lambda *_: latch.cancel())
        # A new run can still be refused for its arguments, until its worker makes the first call.
        timer = threading.Timer(0 if order.run else _WAIT_SECONDS, reply, [run_id])
        timer.start()
        try:
            drive(journal, claim, lambda event: reply(run_id) if event.call else None, latch=latch)
        finally:
            timer.cancel()
        reply(run_id)


def _main() -> None:
    order, reply = load(Order, json.load(sys.stdin)), _Reply()
    if os.fork():  # so that the run is no child of the server's
        os._exit(0)
    try:
        _carry_out(order, reply)
    except OpenProgramError as error:
        reply(None, str(error))


if __name__ == "__main__":
    _main()
