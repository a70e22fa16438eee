"""`run` and `resume`."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from openprogram.cli.options import Detach, InCluster, Json, Revisions, RunFlags, RunId, Texts
from openprogram.cli.starting import start
from openprogram.errors import Refused
from openprogram.host.prepare import prepare_resume, prepare_target, read_draft
from openprogram.host.rewind import Rewind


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
    return start(prepare, run_id, cluster, detach, json)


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
    return start(lambda journal: prepare_resume(journal, run, given, wanted, draft), run, cluster, detach, json)
