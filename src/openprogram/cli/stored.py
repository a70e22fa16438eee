"""`runs`, `show`, `cancel` and `rm`."""

import sys
import time
from itertools import islice
from typing import Annotated

from cyclopts import Parameter

from openprogram.cli.options import Json, Shared
from openprogram.cli.output import as_text, item_line, print_json, print_text, print_value, say, standing
from openprogram.cli.plain_lines import call_line
from openprogram.core.text import as_csv, columns_of, one_line, printable
from openprogram.errors import Refused
from openprogram.host.runs import manage
from openprogram.journal import Journal, Run, open_journal, views
from openprogram.journal.items import batches, flat_item, listed_items

_SHOWN_CALLS = 200

Before = Annotated[
    str | None, Parameter(help="Only runs that last changed before a date, such as 2026-03-01, or an age, such as 30d.")
]


def runs(
    *,
    limit: int | None = None,
    status: str | None = None,
    before: Before = None,
    cluster: Shared = False,
    json: Json = False,
) -> None:
    """List the stored runs, newest first.

    Args:
        limit: How many to list. By default all.
        status: Only runs with this status, such as failed or paused.
    """
    if limit is not None and limit < 0:
        raise Refused(f"--limit must be at least 0, not {limit}")
    with open_journal(shared=cluster) as journal:
        is_narrowed = status is not None or before is not None
        found = list(islice(manage.select(journal, status, before) if is_narrowed else journal.runs(), limit))
    if json:
        print_json([_listed(run) for run in found])
    elif not found:
        say("No run matches" if is_narrowed else 'There are no runs yet. Start one: openprogram do "TASK"')
    else:
        width = max(len(run.id) for run in found)
        rows = [("RUN", "STATUS", "STARTED", "REQUESTS", "TARGET")]
        for run in found:
            started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.created))
            rows.append((run.id, run.status, started, str(run.usage.model_requests), one_line(run.target.name, 80)))
        print_text("\n".join(f"{a:{max(width, 3)}}  {b:11}  {c:16}  {d:>8}  {e}" for a, b, c, d, e in rows))


def _listed(run: Run) -> dict[str, object]:
    fields = {name: value for name, value in run.to_json().items() if name != "result"}
    return {**fields, "kind": run.target.kind, "target": run.target.name, "created": run.created}


def show(
    run: str,
    /,
    *,
    checkpoints: Annotated[bool, Parameter(help="List the latest attempt's calls by their index.")] = False,
    code: Annotated[bool, Parameter(help="Print the latest draft.")] = False,
    items: Annotated[bool, Parameter(help="List each item of a for_each, with its result or error.")] = False,
    csv: Annotated[bool, Parameter(help="Print the items, or a result that is a list of records, as CSV.")] = False,
    follow: Annotated[bool, Parameter(help="Follow a run in the cluster, and end as `run` does.")] = False,
    cluster: Shared = False,
    json: Json = False,
) -> int | None:
    """Show how a run stands, with its call graph.

    Args:
        run: The run's id.
    """
    if (items or csv) and (checkpoints or code or follow or (csv and json)):
        raise Refused("--items goes only with one of --json and --csv")
    if items or csv:
        with open_journal(shared=cluster) as journal:
            _print_rows(journal, journal.get(run), items, csv, json)
        return None
    if follow:
        if checkpoints or code:
            raise Refused("--follow goes with neither --checkpoints nor --code")
        from openprogram.cli.cluster import show_following

        return show_following(run, json)
    _print_stored(run, checkpoints, code, cluster, json)
    return None


def _print_rows(journal: Journal, run: Run, items: bool, csv: bool, json: bool) -> None:
    if not items:
        if not columns_of(run.result):
            raise Refused(f"The result of run {run.id} is not a list of records. Its items as CSV: --items --csv")
        return print_text(as_csv(run.result))
    if not batches(journal, run.id):
        raise Refused(f"Run {run.id} has no items: its latest attempt made no for_each call")
    listed = list(listed_items(journal, run.id))
    if json:
        return print_json(listed)
    rows = [flat_item(item) for item in listed]
    if csv:
        return print_text(as_csv(rows))
    if rows and sys.stdout.isatty():
        return print_value(rows)
    return print_text("\n".join(map(item_line, listed)))


def _print_stored(run: str, checkpoints: bool, code: bool, cluster: bool, json: bool) -> None:
    with open_journal(shared=cluster) as journal:
        stored = journal.get(run)
        if not (checkpoints or code):
            return print_json(stored.to_json()) if json else print_text(printable(_overview(journal, stored)))
        draft = _latest_code(journal, stored) if code else ""
        entries = views.checkpoints(journal, run) if checkpoints else []
    if json:
        return print_json(
            {"code": draft, "checkpoints": entries} if code and checkpoints else draft if code else entries
        )
    lines = [draft] if code else []
    for entry in entries:
        ending = entry.get("error") or as_text(entry["result"])
        item = f"[{entry['item']}] " if "item" in entry else ""
        call = f"{item}{entry['fn']}  {one_line(entry['prompt'], 100)}"
        lines.append(f"{entry['call_index']:>3}  {call} -> {one_line(ending, 100)}")
    return print_text("\n".join(lines))


def _latest_code(journal: Journal, run: Run) -> str:
    for attempt in reversed(journal.attempts(run.id)):
        if attempt.code is not None:
            return attempt.code
    raise Refused(f"Run {run.id} has no draft. Its target is: {one_line(run.target.name, 200)}")


def _overview(journal: Journal, run: Run) -> str:
    attempts = journal.attempts(run.id)
    lines = [f"{run.target.kind}: {run.target.name}", f"workspace: {run.settings.workspace}"]
    lines += [f"permissions: {', '.join(run.settings.allow)}"] if run.settings.allow else []
    lines += [] if run.worker is None else [f"cluster worker: {run.worker or 'none has taken it'}"]
    if bundle := journal.bundle(run.id):
        from openprogram.packages import Bundle

        pinned = Bundle.from_bytes(bundle)
        lines += [f"pinned: {name} {version}" for name, version in {**pinned.commits, **pinned.versions}.items()]
    for attempt in attempts[:-1]:
        ending = (
            f"{attempt.error.type}: {attempt.error.message}"
            if attempt.error
            else "completed"
            if attempt.ended
            else "interrupted"
        )
        lines.append(f"attempt {attempt.number}: {one_line(ending, 200)}")
    number = views.latest_executed(attempts) or attempts[-1].number
    calls = list(islice(journal.calls(run.id, number, bodies=True), _SHOWN_CALLS + 1))
    lines += [f"calls of attempt {number}:"] if calls else []
    for depth, call in views.in_tree_order(calls[:_SHOWN_CALLS]):
        lines.append(f"{'  ' * (depth + 1)}{call_line(views.call_info(call))}")
    if len(calls) > _SHOWN_CALLS:
        lines.append(f"  ... and more: openprogram show {run.id} --checkpoints")
    lines += [f"warning: {warning}" for warning in run.warnings]
    lines += [] if run.result is None else [f"result: {as_text(run.result)}"]
    return "\n".join([*lines, *standing(run)])


def cancel(run: str, /, *, cluster: Shared = False, json: Json = False) -> None:
    """Stop a run. It can be resumed.

    Args:
        run: The run's id.
    """
    with open_journal(shared=cluster) as journal:
        stopped = manage.cancel(journal, run)
    say(f"Run {run} is asked to stop" if stopped.status == "running" else f"Run {run} {stopped.status}")
    if json:
        print_json(stopped.to_json())


def rm(*runs: str, before: Before = None, cluster: Shared = False, json: Json = False) -> None:
    """Remove runs with all their records, and what `undo` would need.

    Args:
        runs: The runs' ids.
    """
    if bool(runs) == (before is not None):
        raise Refused("Give the ids of the runs to remove, or --before, but not both")
    with open_journal(shared=cluster) as journal:
        named = [journal.get(run) for run in dict.fromkeys(runs)]
        if len(named) > 1 and (busy := [run.id for run in named if run.status == "running"]):
            raise Refused(f"Run {busy[0]} is running, so nothing was removed. Wait, or: openprogram cancel {busy[0]}")
        chosen = named or [run for run in manage.select(journal, None, before) if run.status != "running"]
        for run in chosen:
            manage.remove(journal, run.id)
            say(f"Run {run.id} is removed")
    if not chosen:
        say("No run is that old")
    if json:
        removed = [{"run": run.id, "removed": True} for run in chosen]
        print_json(removed[0] if len(runs) == 1 else removed)
