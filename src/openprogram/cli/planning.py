"""`do`, `amend` and `ask`. The commands for packages share their flags, and must not load the host with them."""

from functools import partial
from typing import Annotated, Any

from cyclopts import Parameter

from openprogram.cli.options import Detach, InCluster, Json, Reuse, Revisions, RunFlags, RunId, Stdin
from openprogram.cli.piped import read_piped
from openprogram.errors import Refused

NoLook = Annotated[bool, Parameter(help="Show the Planner only the names and sizes of files.")]
Look = Annotated[bool, Parameter(help="Let a hosted Planner read files even though a local model does the work.")]


def do(
    task: str,
    /,
    *,
    plan_only: bool = False,
    no_look: NoLook = False,
    look: Look = False,
    max_revisions: Revisions = None,
    stdin: Stdin = False,
    run_id: RunId = None,
    reuse: Reuse = None,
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
    from openprogram.cli.starting import start
    from openprogram.host.runs.prepare import prepare_task

    given = planner_settings(flags, max_revisions, no_look, look)
    piped, warnings = read_piped(to_the_end=stdin)
    prepare = partial(
        prepare_task, task=task, given=given, run_id=run_id, plan_only=plan_only, piped=piped, reuse=reuse
    )
    return start(prepare, run_id, cluster, detach, json, warnings)


def amend(
    run: str,
    instruction: str,
    /,
    *,
    plan_only: bool = False,
    no_look: NoLook = False,
    look: Look = False,
    max_revisions: Revisions = None,
    flags: RunFlags | None = None,
    cluster: InCluster = False,
    detach: Detach = False,
    json: Json = False,
) -> int:
    """Have the Planner edit a run's draft to follow a further instruction, and run it. Unchanged calls are free.

    Args:
        run: The run's id.
        instruction: What is to change, in your own words.
        plan_only: Only propose the edited draft. `resume` runs it, and `decline` drops it.
    """
    from openprogram.cli.starting import start
    from openprogram.host.runs.amending import prepare_amend

    given = planner_settings(flags, max_revisions, no_look, look)
    prepare = partial(prepare_amend, run_id=run, instruction=instruction, given=given, plan_only=plan_only)
    return start(prepare, run, cluster, detach, json)


def ask(
    run: str,
    question: str,
    /,
    *,
    no_look: NoLook = False,
    look: Look = False,
    flags: RunFlags | None = None,
    cluster: InCluster = False,
    json: Json = False,
) -> int:
    """Have the Planner answer a question about a run. Nothing is changed.

    Args:
        run: The run's id.
        question: What you want to know, in your own words.
    """
    from openprogram.cli.starting import start
    from openprogram.host.runs.asking import prepare_question

    given = planner_settings(flags, None, no_look, look)
    return start(partial(prepare_question, run_id=run, question=question, given=given), run, cluster, False, json)


def planner_settings(flags: RunFlags | None, max_revisions: int | None, no_look: bool, look: bool) -> dict[str, Any]:
    if no_look and look:
        raise Refused("Give --look or --no-look, not both")
    chosen = {"max_revisions": max_revisions, "no_look": no_look if no_look or look else None}
    return {**(flags or RunFlags()).given(), **chosen}
