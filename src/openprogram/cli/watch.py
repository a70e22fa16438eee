"""`watch`."""

import json as json_text
import signal
import sys

from openprogram.cli.options import Json, RunFlags
from openprogram.cli.output import print_text, say, status_lines
from openprogram.cli.versions import version_lines
from openprogram.cluster import keeps
from openprogram.core.text import item_label, listed, printable
from openprogram.errors import Refused
from openprogram.journal import open_journal


def watch(run: str, /, *, keep: int = 20, settle: float = 2, flags: RunFlags | None = None, json: Json = False) -> None:
    """Rerun a run whenever the files that it reads or lists change. Its budgets then hold for each 24 hours.

    Args:
        run: The run's id.
        keep: How many of the latest versions to keep. Only those that a watch made are ever pruned.
        settle: Seconds for which a file must stay unchanged before it is read.
        json: Print a line of JSON for each version.
    """
    from openprogram.host.runs.watching import Watch

    with open_journal() as journal:
        if keeps(journal.get(run)):
            raise Refused(f"Run {run} belongs to the cluster, and `watch` sees only this machine's files")
        watching = Watch(journal, run, (flags or RunFlags()).given(), keep, settle, say)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: watching.stop())
        for latest in watching.rounds():
            if json:
                print(json_text.dumps(latest.run.to_json() | latest.version))
            else:
                items = latest.version["items"]
                named = [f"   {how}: {listed(map(item_label, items[how]))}" for how in ("new", "removed") if items[how]]
                print_text(printable("\n".join([*version_lines(latest.version), *named])))
            sys.stdout.flush()
            for warning in latest.run.warnings:
                say(f"warning: {warning}")
            if latest.run.status != "completed":
                say("\n".join(status_lines(latest.run)))
