"""Taking a run to its end, here or in the cluster, and printing how it went."""

import signal
from collections.abc import Callable, Sequence
from functools import partial

from openprogram.cli.output import print_run, say
from openprogram.cli.piped import NONE_CAME, unread_input
from openprogram.cli.progress import progress
from openprogram.cluster import keeps
from openprogram.errors import Refused
from openprogram.host.attempt.recorder import BriefListener
from openprogram.host.runs.drive import drive
from openprogram.host.state.limits import Latch
from openprogram.host.state.notices import LATE_INPUT, entry_of
from openprogram.journal import Claim, Journal, Run, open_journal
from openprogram.web.live import kept_live


def start(
    prepare: Callable[[Journal], Claim],
    run_id: str | None,
    cluster: bool,
    detach: bool,
    as_json: bool,
    warnings: Sequence[str] = (),
) -> int:
    """`warnings` are about the command's own input."""
    prepare = partial(_with_warnings, prepare, [*warnings, *unread_input()])
    if not cluster:
        with open_journal() as journal:
            known = journal.find(run_id) if run_id else None
            if known is None or not keeps(known):
                if detach:
                    raise Refused("--detach needs --cluster: on one machine a run ends with its command")
                return _drive_here(journal, prepare(journal), as_json)
    from openprogram.cli.cluster import submit

    return submit(prepare, detach, as_json)


def _with_warnings(prepare: Callable[[Journal], Claim], warnings: list[str], journal: Journal) -> Claim:
    claim = prepare(journal)
    claim.run.warnings += warnings
    with claim.released_on_error():
        if claim.run.status == "completed":  # a stored result, which nothing else will speak for
            for warning in claim.run.warnings:
                say(f"warning: {warning}")
        elif warnings:
            claim.save()
    return claim


def _drive_here(journal: Journal, claim: Claim, as_json: bool) -> int:
    latch = Latch()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: latch.cancel())
    with progress() as display, kept_live(journal, claim.run.id, display.tell) as listener:
        ended = drive(journal, claim, BriefListener(listener), display.asker, latch)
    if NONE_CAME in ended.warnings and unread_input() and ended.has_returned:
        ended = _lacking_late_input(journal, ended.id)
    return print_run(ended, as_json)


def _lacking_late_input(journal: Journal, run_id: str) -> Run:
    with journal.claim(run_id) as claim:
        run = claim.run
        run.status = "incomplete"
        run.warnings.remove(NONE_CAME)
        run.missing.append(entry_of(LATE_INPUT))
        run.replay.lacks_late_input = True
        claim.save()
        return run
