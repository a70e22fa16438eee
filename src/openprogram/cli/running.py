"""`run`, `resume`, `rerun` and `prune`."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from cyclopts import Parameter

from openprogram.cli.options import Detach, InCluster, Json, Revisions, RunFlags, RunId, Shared, Stdin, Texts
from openprogram.cli.output import print_json, say
from openprogram.cli.piped import read_piped
from openprogram.cli.starting import start
from openprogram.errors import Refused
from openprogram.host.edits.rewind import Rewind
from openprogram.host.runs import manage
from openprogram.host.runs.prepare import prepare_resume, prepare_target, read_draft
from openprogram.journal import open_journal


def run(
    target: str,
    task: str | None = None,
    /,
    *,
    arg: Texts = None,
    stdin: Stdin = False,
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
    arguments = _parse_pairs("--arg", "KEY=VALUE", arg, str.isidentifier)
    args = [] if task is None else [task]
    given = (flags or RunFlags()).given()
    piped = read_piped(to_the_end=True)[0] if stdin else b""
    prepare = partial(prepare_target, name=target, args=args, arguments=arguments, given=given, run_id=run_id)
    return start(partial(prepare, piped=piped), run_id, cluster, detach, json)


def resume(
    run: str,
    /,
    *,
    code: str | None = None,
    from_call: Annotated[int | None, Parameter(name="--from")] = None,
    redo: Annotated[list[int] | None, Parameter(json_list=False)] = None,
    set_to: Annotated[Texts, Parameter(name="--set")] = None,
    retry_failed: bool = False,
    frozen: bool = False,
    answer: Texts = None,
    answer_to: Texts = None,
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
        redo: Discard this checkpoint alone.
        set_to: Replace a checkpoint's result with your own, as INDEX=VALUE.
        retry_failed: Discard every recorded failure.
        frozen: Keep every old read, even of a file that has changed.
        answer: The answer to the next pending question.
        answer_to: The answer to one pending question, as ID=TEXT.
        uncertain: retry or skip, for every uncertain call, or as ID=retry for one.
    """
    if answer and answer_to:
        raise Refused("Give the answers either in order, with --answer, or by id, with --answer-to")
    wanted = Rewind(
        from_call=from_call,
        retry_failed=retry_failed,
        answers=answer or _parse_pairs("--answer-to", "ID=TEXT", answer_to, str.isdecimal),
        uncertain=uncertain or (),
        redo=redo or (),
        set={int(index): value for index, value in _parse_pairs("--set", "INDEX=VALUE", set_to, str.isdecimal).items()},
        frozen=frozen,
    )
    given = {**(flags or RunFlags()).given(), "max_revisions": max_revisions}
    draft = None if code is None else read_draft(code)
    return start(lambda journal: prepare_resume(journal, run, given, wanted, draft), run, cluster, detach, json)


def rerun(
    run: str,
    /,
    *,
    arg: Texts = None,
    latest: bool = False,
    code: str | None = None,
    retry_failed: bool = False,
    stdin: Stdin = False,
    max_revisions: Revisions = None,
    flags: RunFlags | None = None,
    cluster: InCluster = False,
    detach: Detach = False,
    json: Json = False,
) -> int:
    """Run a stored run's program on today's files, and pay only for the model requests that have changed.

    Args:
        run: The run's id.
        arg: A new argument, as KEY=VALUE. The others stay as they were.
        latest: Use the newest commit of each package.
        code: A file with the edited draft.
        retry_failed: Also ask again where a reply could not be used.
    """
    prepare = partial(
        prepare_resume,
        run_id=run,
        given={**(flags or RunFlags()).given(), "max_revisions": max_revisions},
        wanted=Rewind(retry_failed=retry_failed, rerun=True),
        code=None if code is None else read_draft(code),
        arguments=_parse_pairs("--arg", "KEY=VALUE", arg, str.isidentifier),
        latest=latest,
        piped=read_piped(to_the_end=True)[0] if stdin else b"",
    )
    return start(prepare, run, cluster, detach, json)


def prune(run: str, /, *, keep: int = 2, cluster: Shared = False, json: Json = False) -> None:
    """Free the space of a run's old attempts. Its `once` calls, answers and corrections always stay.

    Args:
        run: The run's id.
        keep: How many of the latest attempts to keep. All since the latest rerun are kept too.
    """
    with open_journal(shared=cluster) as journal:
        attempts, calls = manage.prune(journal, run, keep)
    say(f"Pruned {attempts} attempt(s) of run {run}, with {calls:,} calls")
    if json:
        print_json({"run": run, "attempts": attempts, "calls": calls})


def _parse_pairs(flag: str, form: str, texts: list[str] | None, is_key: Callable[[str], bool]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts or ():
        key, has_value, value = text.partition("=")
        is_well_formed = bool(has_value) and is_key(key) and len(key) < 200
        if not is_well_formed or key in pairs:
            raise Refused(f"{flag} takes {form}, once for each {form.partition('=')[0].lower()}, not {text!r}")
        pairs[key] = value
    return pairs
