"""`run`, `resume`, `rerun` and `correct`."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from cyclopts import Parameter

from openprogram.cli.options import Detach, InCluster, Json, Reuse, Revisions, RunFlags, RunId, Stdin, Texts
from openprogram.cli.output import say
from openprogram.cli.piped import read_piped
from openprogram.cli.starting import start
from openprogram.errors import Refused
from openprogram.host.edits.rewind import Rewind
from openprogram.host.runs.draft_files import read_draft
from openprogram.host.runs.prepare import prepare_resume, prepare_target
from openprogram.host.runs.resuming import when_free
from openprogram.journal import open_journal


def run(
    target: str,
    task: str | None = None,
    /,
    *,
    arg: Texts = None,
    stdin: Stdin = False,
    run_id: RunId = None,
    reuse: Reuse = None,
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
    return start(partial(prepare, piped=piped, reuse=reuse), run_id, cluster, detach, json)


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
    keep: Texts = None,
    overwrite: Texts = None,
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
        keep: Settle a conflict: leave this file, or all in this folder, as it is.
        overwrite: Settle a conflict: let the run write this file, or all in this folder. `undo` brings it back.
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
        keep=keep or (),
        overwrite=overwrite or (),
    )
    given = {**(flags or RunFlags()).given(), "max_revisions": max_revisions}
    draft = None if code is None else read_draft(code)
    with open_journal() as journal:
        known = journal.find(run)
    if known and known.target.is_command and wanted.is_plain and draft is None:
        from openprogram.authoring import is_resumable
        from openprogram.cli.packages import resume_writing

        if is_resumable(known):
            return resume_writing(known, given, json)
    return start(lambda journal: prepare_resume(journal, run, given, wanted, draft), run, cluster, detach, json)


def rerun(
    run: str,
    /,
    *,
    arg: Texts = None,
    latest: bool = False,
    code: str | None = None,
    retry_failed: bool = False,
    wait: bool = False,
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
        wait: If the run is running, wait for that to end, and then rerun it.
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
    return start(when_free(prepare, say) if wait else prepare, run, cluster, detach, json)


def correct(
    run: str,
    item: str | None = None,
    /,
    *fields: str,
    undo: Annotated[list[int] | None, Parameter(json_list=False)] = None,
    flags: RunFlags | None = None,
    cluster: InCluster = False,
    detach: Detach = False,
    json: Json = False,
) -> int:
    """Give a field of one item your own value, and compute again all that follows from it.

    Args:
        run: The run's id.
        item: The item, as `show --items` names it.
        fields: FIELD=VALUE. In a list of records, FIELD is a path such as 2.total, which counts from 0.
        undo: Take back the correction with this id, as `corrections` lists it.
    """
    if (item is None) == (not undo) or (item is not None and not fields):
        raise Refused(f"Give an item and a field, as in: openprogram correct {run} a.pdf total=12. Or give --undo ID")
    values = _parse_pairs("correct", "FIELD=VALUE", list(fields), bool)
    wanted = Rewind(uncorrect=undo) if undo else Rewind(correct={item: values})
    given = (flags or RunFlags()).given()
    return start(lambda journal: prepare_resume(journal, run, given, wanted), run, cluster, detach, json)


def _parse_pairs(flag: str, form: str, texts: list[str] | None, is_key: Callable[[str], bool]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts or ():
        key, has_value, value = text.partition("=")
        is_well_formed = bool(has_value) and is_key(key) and len(key) < 200
        if not is_well_formed or key in pairs:
            raise Refused(f"{flag} takes {form}, once for each {form.partition('=')[0].lower()}, not {text!r}")
        pairs[key] = value
    return pairs
