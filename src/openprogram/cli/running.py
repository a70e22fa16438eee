"""`do`, `run` and `resume`."""

import signal
from collections.abc import Callable
from functools import partial
from typing import Annotated

from cyclopts import Parameter

from openprogram.cli.options import Detach, InCluster, Json, RunFlags, RunId
from openprogram.cli.output import print_run
from openprogram.cli.progress import progress
from openprogram.cluster import keeps
from openprogram.errors import Refused
from openprogram.journal import Claim, Journal, open_journal
from openprogram.runs.drive import drive
from openprogram.runs.prepare import prepare_resume, prepare_target, prepare_task, read_draft
from openprogram.runtime.limits import Latch
from openprogram.runtime.rewind import Rewind

Revisions = Annotated[int | None, Parameter(help="How often the Planner may revise its draft. By default 3.")]
Texts = Annotated[list[str] | None, Parameter(json_list=False, allow_leading_hyphen=True)]


def do(
    task: str,
    /,
    *,
    plan_only: bool = False,
    max_revisions: Revisions = None,
    run_id: RunId = None,
    flags: RunFlags | None = None,
    cluster: InCluster = False,
    detach: Detach = False,
    json: Json = False,
) -> int:
    """Plan a draft for a task, run it, and revise it if it fails.

    Args:
        task: What is to be done, in your own words.
        plan_only: Print the draft and stop. `resume` runs it.
    """
    given = {**(flags or RunFlags()).given(), "max_revisions": max_revisions}
    prepare = partial(prepare_task, task=task, given=given, run_id=run_id, plan_only=plan_only)
    return _start(prepare, run_id, cluster, detach, json)


def run(
    target: str,
    task: str | None = None,
    /,
    *,
    arg: Texts = None,
    run_id: RunId = None,
    flags: RunFlags | None = None,
    cluster: InCluster = False,
    detach: Detach = False,
    json: Json = False,
) -> int:
    """Run a draft's workflow(), or a package.

    Args:
        target: FILE.py, NAME or NAME@REV.
        task: The workflow's first argument.
        arg: A further argument, as KEY=VALUE. The value follows the parameter's annotation.
    """
    arguments: dict[str, str] = {}
    for pair in arg or ():
        key, has_value, value = pair.partition("=")
        if not (has_value and key.isidentifier()) or key in arguments:
            raise Refused(f"--arg takes KEY=VALUE, once for each key, not {pair!r}")
        arguments[key] = value
    args, given = [] if task is None else [task], (flags or RunFlags()).given()
    prepare = partial(prepare_target, name=target, args=args, arguments=arguments, given=given, run_id=run_id)
    return _start(prepare, run_id, cluster, detach, json)


def resume(
    run: str,
    /,
    *,
    code: str | None = None,
    from_call: Annotated[int | None, Parameter(name="--from")] = None,
    retry_failed: bool = False,
    answer: Texts = None,
    uncertain: Texts = None,
    max_revisions: Revisions = None,
    flags: RunFlags | None = None,
    cluster: InCluster = False,
    detach: Detach = False,
    json: Json = False,
) -> int:
    """Run a stored run again from the top, answering its finished calls from the journal.

    Args:
        run: The run's id.
        code: A file with the edited draft.
        from_call: Discard the calls from this checkpoint on.
        retry_failed: Discard every recorded failure.
        answer: The answer to the next pending question.
        uncertain: retry or skip, for every uncertain call, or as ID=retry for one.
    """
    given = {**(flags or RunFlags()).given(), "max_revisions": max_revisions}
    wanted = Rewind(from_call, retry_failed, answer or (), uncertain or ())
    draft = None if code is None else read_draft(code)
    return _start(lambda journal: prepare_resume(journal, run, given, wanted, draft), run, cluster, detach, json)


def _start(prepare: Callable[[Journal], Claim], run_id: str | None, cluster: bool, detach: bool, as_json: bool) -> int:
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
