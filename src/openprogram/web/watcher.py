"""Starting and stopping a watch. It runs in a process of its own, which outlives the tab and the server."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable

from openprogram import cluster
from openprogram.core.advice import advice_of
from openprogram.errors import OpenProgramError, Refused
from openprogram.host.runs import watch_state
from openprogram.journal import open_journal
from openprogram.web import forms
from openprogram.web.visit import Redirect, Visit

_KEPT_VERSIONS = 20
_SETTLE_SECONDS = 2
_WAIT_SECONDS = 60


def watch(visit: Visit, run_id: str) -> Redirect:
    run = visit.run(run_id)
    if visit.site.cluster or cluster.keeps(run):
        raise Refused("This run belongs to the cluster, and a watch sees only this machine's files")
    given = forms.settings(visit, run.settings.workspace)
    if not watch_state.is_watched(visit.journal, run_id):
        watch_state.note_ending(visit.journal, run_id, "")
        subprocess.run(
            [sys.executable, "-P", "-m", __name__],  # -P: the current folder may be a workspace, with any modules in it
            input=json.dumps([run_id, given]).encode(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        _wait_until(lambda: watch_state.is_watched(visit.journal, run_id) or watch_state.ending(visit.journal, run_id))
    if not watch_state.is_watched(visit.journal, run_id):
        raise Refused(watch_state.ending(visit.journal, run_id) or "The watch's process did not start")
    return _back(visit, run_id)


def stop(visit: Visit, run_id: str) -> Redirect:
    """Also one that was started at a terminal."""
    visit.run(run_id)
    watch_state.ask_to_stop(visit.journal, run_id)
    _wait_until(lambda: not watch_state.is_watched(visit.journal, run_id))
    return _back(visit, run_id)


def _back(visit: Visit, run_id: str) -> Redirect:
    return Redirect(visit.site.url("runs", run_id))


def _wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def _main() -> None:
    from openprogram.host.runs.watching import Watch

    run_id, given = json.load(sys.stdin)
    if os.fork():  # so that the watch is no child of the server's
        os._exit(0)
    with open_journal() as journal:
        try:
            watching = Watch(journal, run_id, given, _KEPT_VERSIONS, _SETTLE_SECONDS, lambda _: None)
            signal.signal(signal.SIGTERM, lambda *_: watching.stop())
            for _ in watching.rounds():
                pass  # the page shows each as a version
        except Exception as error:
            is_ours = isinstance(error, OpenProgramError)
            cause = (advice_of(error).cause or str(error)) if is_ours else f"{type(error).__name__}: {error}"
            with contextlib.suppress(OpenProgramError):
                watch_state.note_ending(journal, run_id, cause)


if __name__ == "__main__":
    _main()
