"""Taking a run to its end, here or in the cluster, and printing how it went."""

import signal
from collections.abc import Callable

from openprogram.cli.output import print_run
from openprogram.cli.progress import progress
from openprogram.cluster import keeps
from openprogram.errors import Refused
from openprogram.host.drive import drive
from openprogram.host.limits import Latch
from openprogram.journal import Claim, Journal, open_journal


def start(prepare: Callable[[Journal], Claim], run_id: str | None, cluster: bool, detach: bool, as_json: bool) -> int:
    if not cluster:
        with open_journal() as journal:
            if not (run_id and (known := journal.find(run_id)) and keeps(known)):
                if detach:
                    raise Refused("--detach needs --cluster: on one machine a run ends with its command")
                return _drive_here(journal, prepare(journal), as_json)
    from openprogram.cli.cluster import submit

    return submit(prepare, detach, as_json)


def _drive_here(journal: Journal, claim: Claim, as_json: bool) -> int:
    latch = Latch()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: latch.cancel())
    with progress() as display:
        ended = drive(journal, claim, display.tell, display.asker, latch)
    return print_run(ended, as_json)
