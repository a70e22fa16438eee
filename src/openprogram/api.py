"""Runs from Python: the functions of `openprogram` that do what the commands do."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from openprogram.agentic_programming.context.ambient import is_worker
from openprogram.agentic_programming.context.scope import active
from openprogram.errors import Refused

if TYPE_CHECKING:
    from openprogram.journal import Claim, Journal, Run

_HOW_TO_RUN = ("on_event", "cluster", "detach")


def run(target: str | os.PathLike[str], *args: Any, **options: Any) -> "Run":
    """Run a draft's file or a package in a confined worker, as `openprogram run` does.

    `args`, and the option `arguments` (a dict), go to the workflow. The other options are `run_id`, `reuse`,
    `on_event`, `cluster`, `detach`, and the settings by name. A run that does not complete is returned with its status;
    a refusal raises `Refused`.
    """
    _refuse_in_a_workflow("run")
    from openprogram.host.runs.prepare import prepare_target

    arguments = options.pop("arguments", None) or {}
    run_id = options.pop("run_id", None)
    prepare = partial(
        prepare_target,
        name=os.fspath(target),
        args=args,
        arguments=arguments,
        run_id=run_id,
        reuse=options.pop("reuse", None),
    )
    return execute("run", prepare, options)


def resume(run_id: str, *, code: str | os.PathLike[str] | None = None, **options: Any) -> "Run":
    """Go on with a stored run, as `openprogram resume` does. `code` is the file of an edited draft.

    The options are those of `run`, and `answers`, `uncertain`, `from_call`, `redo`, `set`, `retry_failed` and `frozen`.
    """
    _refuse_in_a_workflow("resume")
    stored = get_run(run_id)
    if stored.target.is_command:
        from openprogram import authoring

        if authoring.is_resumable(stored):
            listener = options.pop("on_event", None)
            authoring.resume_writing(stored, options, listener)
            return get_run(run_id)
    return _go_on("resume", run_id, code, options)


def rerun(
    run_id: str,
    *,
    arguments: Mapping[str, Any] | None = None,
    latest: bool = False,
    wait: bool = False,
    code: str | os.PathLike[str] | None = None,
    **options: Any,
) -> "Run":
    """Run a stored run's program on today's files, as `openprogram rerun` does. The options are those of `resume`."""
    _refuse_in_a_workflow("rerun")
    return _go_on("rerun", run_id, code, {**options, "rerun": True}, wait=wait, arguments=arguments, latest=latest)


def amend(run_id: str, instruction: str, *, plan_only: bool = False, **options: Any) -> "Run":
    """Have the Planner edit a run's draft and run it, as `openprogram amend` does. The options are those of `run`."""
    _refuse_in_a_workflow("amend")
    from openprogram.cluster import keeps
    from openprogram.host.runs.amending import prepare_amend

    options.setdefault("cluster", keeps(get_run(run_id)))
    prepare = partial(prepare_amend, run_id=run_id, instruction=instruction, plan_only=plan_only)
    return execute("amend", prepare, options)


def decline(run_id: str) -> "Run":
    """Drop what `amend(plan_only=True)` proposed, as `openprogram decline` does."""
    _refuse_in_a_workflow("decline")
    from openprogram.host.runs import amending

    with _journal() as journal:
        return amending.decline(journal, run_id)


def ask(run_id: str, question: str, **options: Any) -> dict[str, Any]:
    """`{"answer": ...}` for a question about a run, as `openprogram ask` gives. The options are those of `run`."""
    _refuse_in_a_workflow("ask")
    from openprogram.cluster import keeps
    from openprogram.host.runs.asking import answer_of, prepare_question

    if options.get("detach"):
        raise Refused("ask() waits for its answer, so it takes no detach")
    options.setdefault("cluster", keeps(get_run(run_id)))
    return {"answer": answer_of(execute("ask", partial(prepare_question, run_id=run_id, question=question), options))}


def correct(
    run_id: str,
    item: Any = None,
    fields: Mapping[str, Any] | None = None,
    *,
    undo: int | Sequence[int] = (),
    **options: Any,
) -> "Run":
    """Give an item's `fields` your own values, as `openprogram correct` does. `undo` takes corrections back, by id."""
    _refuse_in_a_workflow("correct")
    from openprogram.core.text import item_name
    from openprogram.core.values import for_display, to_plain

    if (item is None) == (not undo):
        raise Refused('Give an item with its fields, as in correct(run, "a.pdf", {"total": 12}), or else undo=ID')
    wanted = {"uncorrect": undo} if undo else {"correct": {item_name(to_plain(for_display(item))): fields}}
    return _go_on("correct", run_id, None, options | wanted)


def corrections(run_id: str) -> list[dict[str, Any]]:
    """The corrections in force, as `openprogram corrections --json` lists them."""
    _refuse_in_a_workflow("corrections")
    from openprogram.host.runs.history import corrections_json

    with _journal() as journal:
        return corrections_json(journal, journal.get(run_id))


def history(run_id: str) -> list[dict[str, Any]]:
    """The run's versions, as `openprogram history --json` lists them."""
    _refuse_in_a_workflow("history")
    from openprogram.host.runs.history import history_json

    with _journal() as journal:
        return history_json(journal, run_id)


def revert(run_id: str, version: int) -> "Run":
    """Make an earlier version current again, as `openprogram revert` does."""
    _refuse_in_a_workflow("revert")
    from openprogram.host.runs import reverting

    with _journal() as journal:
        return reverting.revert(journal, run_id, version)


def prune(run_id: str, keep: int = 2) -> int:
    """Remove old versions, as `openprogram prune` does. Returns how many."""
    _refuse_in_a_workflow("prune")
    from openprogram.host.runs import pruning

    with _journal(to_free_space=True) as journal:
        return pruning.prune(journal, run_id, keep).versions


def list_runs(*, status: str | None = None, before: date | timedelta | str | float | None = None) -> "list[Run]":
    """The stored runs, newest first and without their results. `before` selects those that last changed before then."""
    _refuse_in_a_workflow("list_runs")
    from openprogram.host.runs import manage

    with _journal() as journal:
        return manage.select(journal, status, before)


def get_run(run_id: str, at: int | None = None) -> "Run":
    """A stored run, with its result, or as it stood `at` a version. Raises `Refused` if there is none."""
    _refuse_in_a_workflow("get_run")
    from openprogram.host.runs.history import run_at

    with _journal() as journal:
        return journal.get(run_id) if at is None else run_at(journal, run_id, at)[0]


def remove_run(run_id: str) -> None:
    """Remove a run with all its records, as `openprogram rm` does."""
    _refuse_in_a_workflow("remove_run")
    from openprogram.host.runs import manage

    with _journal(to_free_space=True) as journal:
        manage.remove(journal, run_id)


def _go_on(
    name: str,
    run_id: str,
    code: str | os.PathLike[str] | None,
    options: dict[str, Any],
    *,
    wait: bool = False,
    **more: Any,
) -> "Run":
    from openprogram.cluster import keeps
    from openprogram.host.edits.rewind import Rewind
    from openprogram.host.runs.draft_files import read_draft
    from openprogram.host.runs.prepare import prepare_resume
    from openprogram.host.runs.resuming import when_free

    wanted = Rewind.pop_from(options)
    draft = None if code is None else read_draft(os.fspath(code))
    options.setdefault("cluster", keeps(get_run(run_id)))
    prepare = partial(prepare_resume, run_id=run_id, wanted=wanted, code=draft, **more)
    return execute(name, when_free(prepare) if wait else prepare, options)


def execute(name: str, prepare: "Callable[..., Claim]", options: dict[str, Any]) -> "Run":
    """Take a run to its end, here or in the cluster. `prepare` gets the journal, and the settings as `given`."""
    from openprogram.core.settings import Settings
    from openprogram.host.runs.drive import drive
    from openprogram.host.runs.in_process import script
    from openprogram.host.runs.terminal import terminal_asker

    listener, cluster, detach = (options.pop(option, None) for option in _HOW_TO_RUN)
    if unknown := sorted(options.keys() - vars(Settings()).keys()):
        raise Refused(
            f"{name}() has no option {unknown[0]!r}. Besides its own, it takes {', '.join(_HOW_TO_RUN)} and the "
            f"settings. Give the workflow's own keywords to run() or rerun() as arguments={{{unknown[0]!r}: ...}}"
        )
    if detach and not cluster:
        raise Refused("detach=True needs cluster=True: on one machine a run ends with its process")
    prepare = partial(prepare, given=options)
    stand_in, _ = script.get() or (None, None)
    if cluster and not stand_in:
        from openprogram.cluster import Cluster

        with Cluster() as remote:
            queued = remote.submit(prepare)
            return queued if detach else remote.wait(queued, listener)
    with _journal() as journal:
        return drive(journal, prepare(journal), listener, terminal_asker(), stand_in=stand_in)


def _journal(*, to_free_space: bool = False) -> "Journal":
    from openprogram.host.runs.in_process import script
    from openprogram.journal import open_journal

    return open_journal((script.get() or (None, None))[1], to_free_space=to_free_space)


def _refuse_in_a_workflow(name: str) -> None:
    scope = active.get()
    if is_worker() or (scope and scope.parent is not None):
        advice = " Import the other workflow, and call it" if name == "run" else ""
        raise Refused(f"{name}() cannot be called from workflow code.{advice}")
