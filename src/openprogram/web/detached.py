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
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from openprogram.core.advice import advice_of
from openprogram.core.wire import dumps, load
from openprogram.errors import OpenProgramError, Refused
from openprogram.host.edits.rewind import Rewind
from openprogram.host.runs.amending import prepare_amend
from openprogram.host.runs.asking import prepare_question
from openprogram.host.runs.drive import drive
from openprogram.host.runs.prepare import prepare_resume, prepare_target, prepare_task
from openprogram.host.state.limits import Latch
from openprogram.journal import Claim, Journal, open_journal
from openprogram.web.live import kept_live

_WAIT_SECONDS = 10


@dataclass(frozen=True)
class Order:
    """What to do with the run that has this id. `given` is settings, and `rewind` the fields of a `Rewind`.

    `words` are the task to plan, the follow-up to amend with, the question to ask, or the name of the package to start.
    """

    action: Literal["plan", "start", "amend", "ask", "resume", "rerun"]
    given: dict[str, Any]
    run: str
    words: str = ""
    rewind: dict[str, Any] = field(default_factory=dict)
    code: str | None = None
    latest: bool = False
    runs_proposal: bool = False
    args: tuple[Any, ...] = ()
    arguments: dict[str, Any] = field(default_factory=dict)

    def wanted(self) -> Rewind:
        return replace(Rewind(**self.rewind), set_calls=dict(self.rewind["set_calls"]), rerun=self.action == "rerun")

    def prepare(self, journal: Journal) -> Claim:
        match self.action:
            case "plan":
                return prepare_task(journal, self.words, self.given, self.run or None, plan_only=True)
            case "start":
                return prepare_target(journal, self.words, self.args, self.arguments, self.given, self.run or None)
            case "ask":
                return prepare_question(journal, self.run, self.words, self.given)
            case "resume" | "rerun":
                return prepare_resume(
                    journal,
                    self.run,
                    self.given,
                    self.wanted(),
                    self.code,
                    latest=self.latest,
                    runs_proposal=self.runs_proposal,
                )
        claim = prepare_amend(journal, self.run, self.words, self.given, plan_only=True)
        with claim.released_on_error():  # the page asks anew whether to try the plan or to run it whole
            claim.run.settings = replace(claim.run.settings, sample=None)
            claim.save()
        return claim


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
    """The one line to the server. Sending it closes the pipe, which is what the server waits for."""

    def __init__(self) -> None:
        self._once = threading.Lock()

    def __call__(self, run_id: str | None, refusal: str | None = None) -> None:
        if self._once.acquire(blocking=False):
            with contextlib.suppress(BrokenPipeError):  # the server has gone, and the run goes on
                os.write(1, f"\n{json.dumps([run_id, refusal])}\n".encode())
            for descriptor in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _run_order(order: Order, reply: _Reply) -> None:
    with open_journal() as journal:
        claim = order.prepare(journal)
        latch = Latch()
        run_id = claim.run.id
        signal.signal(signal.SIGTERM, lambda *_: latch.cancel())
        # A new run can still be refused for its arguments, until its worker makes the first call.
        timer = threading.Timer(_WAIT_SECONDS if order.action == "start" else 0, reply, [run_id])
        timer.start()
        try:
            with kept_live(journal, run_id, lambda event: reply(run_id) if event.call else None) as listener:
                drive(journal, claim, listener, latch=latch)
        finally:
            timer.cancel()
        reply(run_id)


def _main() -> None:
    order = load(Order, json.load(sys.stdin))
    reply = _Reply()
    if os.fork():  # so that the run is no child of the server's
        os._exit(0)
    try:
        _run_order(order, reply)
    except OpenProgramError as error:
        reply(None, advice_of(error).cause or str(error))


if __name__ == "__main__":
    _main()
