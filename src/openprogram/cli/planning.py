"""`do`."""

from functools import partial

from openprogram.cli.options import Detach, InCluster, Json, Revisions, RunFlags, RunId
from openprogram.cli.starting import start
from openprogram.host.prepare import prepare_task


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
    return start(prepare, run_id, cluster, detach, json)
