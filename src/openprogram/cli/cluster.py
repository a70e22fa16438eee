"""`cluster-worker` and `cluster-trial`, and what `--cluster` and `--follow` do."""

import io
import signal
import sys
import time
from collections.abc import Callable

from openprogram.cli.output import print_json, print_run, print_text, say
from openprogram.cli.progress import progress
from openprogram.cluster import Cluster
from openprogram.cluster.following import follow
from openprogram.core.extras import require_extra
from openprogram.errors import Refused
from openprogram.host.state.limits import Latch
from openprogram.journal import Claim, Journal
from openprogram.journal.shared import SharedJournal

MAX_SLOTS = 1000


def cluster_worker(*, slots: int = 8) -> None:
    """Host the runs that are handed to the cluster. SIGTERM lets those in hand finish, and takes no more.

    It needs OPENPROGRAM_DATABASE_URL and OPENPROGRAM_TEMPORAL_ADDRESS, and uses this machine's keys and sandbox.

    Args:
        slots: How many runs to host at once.
    """
    if not 1 <= slots <= MAX_SLOTS:
        raise Refused(f"--slots must be between 1 and {MAX_SLOTS:,}, not {slots}")
    require_extra("cluster", "openprogram cluster-worker")
    from openprogram.cluster.worker import serve

    sys.stdin = io.StringIO()  # a run must never wait for an answer at this terminal
    serve(slots, lambda line: say(f"{time.strftime('%H:%M:%S')} {line}"))


def cluster_trial() -> None:
    """Start PostgreSQL and Temporal on this machine, and print their settings. Ctrl-C drops both, data too."""
    from openprogram.cluster import trial

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with trial.postgres() as (_, url), trial.temporal() as (_, address):
        print(f"export OPENPROGRAM_DATABASE_URL={url}\nexport OPENPROGRAM_TEMPORAL_ADDRESS={address}", flush=True)
        say("Paste those two lines into other terminals. In one, start: openprogram cluster-worker")
        while True:
            signal.pause()


def submit(prepare: Callable[[Journal], Claim], detach: bool, as_json: bool) -> int:
    """Ctrl-C cancels the run. If this process ends in any other way, the run goes on."""
    with Cluster() as cluster:
        run = cluster.submit(prepare)
        latch = Latch()
        if detach:
            say(f"Run {run.id} is {run.status}. To follow it: openprogram show {run.id} --follow")
            if as_json:
                print_json(run.to_json())
            else:
                print_text(run.id)
            return 0

        def cancel(*_: object) -> None:
            latch.cancel()
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a second one does not wait for PostgreSQL

        signal.signal(signal.SIGINT, cancel)
        with progress() as display:
            ended = cluster.wait(run, display.tell, latch)
    return print_run(ended, as_json)


def show_following(run_id: str, as_json: bool) -> int:
    with SharedJournal.open() as journal, progress() as display:
        ended = follow(journal, run_id, display.tell)
    return print_run(ended, as_json)
