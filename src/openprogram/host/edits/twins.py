"""Two runs of one command: only one of them may go on sending what the first had begun."""

from openprogram.errors import Refused
from openprogram.journal import Journal, Run


def take_over(journal: Journal, run: Run) -> None:
    """The run has a copy of the other's `once` records, which must still be all of them."""
    other = journal.find(run.replay.repeats_run)
    if other and (other.updated > run.created or other.status == "running"):
        raise Refused(f"Run {other.id} has gone on since. Finish that one, and remove this: openprogram rm {run.id}")
    if other:
        refuse_if_taken_over(journal, other)
    run.replay.continues_run = run.replay.repeats_run


def refuse_if_taken_over(journal: Journal, run: Run) -> None:
    for later in journal.runs_of(run.target):
        if later.id == run.id:
            return
        if later.replay.continues_run == run.id:
            raise Refused(f"Run {later.id} has taken over from {run.id}. Go on there: openprogram resume {later.id}")
