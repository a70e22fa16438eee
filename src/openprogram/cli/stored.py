"""`runs`, `show`, `cancel` and `rm`."""

import sys
import time
from itertools import islice
from typing import Annotated, Any

from cyclopts import Parameter

from openprogram.cli.options import Json, Shared
from openprogram.cli.output import item_line, print_json, print_text, print_value, say, status_lines, text_or_json
from openprogram.cli.plain_lines import call_line
from openprogram.core.text import as_csv, columns_of, one_line, printable
from openprogram.errors import Refused
from openprogram.host.runs import manage
from openprogram.host.runs.history import run_at
from openprogram.journal import Attempt, Journal, Run, Version, evidence, open_journal, views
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
        print_json([_run_json(run) for run in found])
    elif not found:
        say("No run matches" if is_narrowed else 'There are no runs yet. Start one: openprogram do "TASK"')
    else:
        _print_run_table(found)


def _print_run_table(found: list[Run]) -> None:
    rows = [("RUN", "STATUS", "STARTED", "REQUESTS", "TARGET")]
    for run in found:
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.created))
        rows.append((run.id, run.status, started, str(run.usage.model_requests), one_line(run.target.name, 80)))
    width = max(len(row[0]) for row in rows)
    lines = [
        f"{run_id:{width}}  {status:11}  {started:16}  {requests:>8}  {target}"
        for run_id, status, started, requests, target in rows
    ]
    print_text("\n".join(lines))


def _run_json(run: Run) -> dict[str, object]:
    fields = {name: value for name, value in run.to_json().items() if name != "result"}
    return {**fields, "kind": run.target.kind, "target": run.target.name, "created": run.created}


def show(
    run: str,
    /,
    *,
    checkpoints: Annotated[bool, Parameter(help="List the calls by their index.")] = False,
    code: Annotated[bool, Parameter(help="Print the latest draft.")] = False,
    items: Annotated[bool, Parameter(help="List each item of a for_each, with its result or error.")] = False,
    csv: Annotated[bool, Parameter(help="Print the items, or a result that is a list of records, as CSV.")] = False,
    at: Annotated[int | None, Parameter(help="Show this version, and not the current one.")] = None,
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
    if follow:
        if checkpoints or code or at is not None:
            raise Refused("--follow goes with none of --checkpoints, --code and --at")
        from openprogram.cli.cluster import show_following

        return show_following(run, json)
    with open_journal(shared=cluster) as journal:
        stored, version = run_at(journal, run, at)
        if items:
            _print_items(journal, stored, version, csv, json)
        elif csv:
            _print_result_csv(stored)
        elif checkpoints or code:
            _print_code_and_checkpoints(journal, stored, version, checkpoints, code, json)
        elif json:
            print_json(stored.to_json())
        else:
            print_text(printable(_overview(journal, stored, version)))
    return None


def _print_result_csv(run: Run) -> None:
    if not columns_of(run.result):
        raise Refused(f"The result of run {run.id} is not a list of records. Its items as CSV: --items --csv")
    print_text(as_csv(run.result))


def _print_items(journal: Journal, run: Run, version: Version, csv: bool, json: bool) -> None:
    if not (version.attempt and batches(journal, run.id, version.attempt)):
        raise Refused(f"Run {run.id} has no items: its program made no for_each call")
    listed = list(listed_items(journal, run.id, version.attempt))
    if json:
        print_json(listed)
        return
    rows = [flat_item(item) for item in listed]
    if csv:
        print_text(as_csv(rows))
    elif rows and sys.stdout.isatty():
        print_value(rows)
    else:
        print_text("\n".join(line for item in listed for line in (item_line(item), *_evidence_lines(item))))


def _evidence_lines(item: dict[str, Any]) -> list[str]:
    found = item.get("evidence", {})
    return ["      " + one_line(f"{name}: {evidence.in_words(each)}", 400) for name, each in found.items()]


def _print_code_and_checkpoints(
    journal: Journal, run: Run, version: Version, checkpoints: bool, code: bool, json: bool
) -> None:
    if code and version.code is None:
        raise Refused(f"Run {run.id} has no draft. Its target is: {one_line(run.target.name, 200)}")
    draft = version.code or ""
    entries = views.checkpoints(journal, run.id, version.attempt) if checkpoints else []
    if json:
        if code and checkpoints:
            print_json({"code": draft, "checkpoints": entries})
        else:
            print_json(draft if code else entries)
        return
    lines = [draft] if code else []
    for entry in entries:
        ending = entry.get("error") or text_or_json(entry["result"])
        item = f"[{entry['item']}] " if "item" in entry else ""
        call = f"{item}{entry['fn']}  {one_line(entry['prompt'], 100)}"
        lines.append(f"{entry['call_index']:>3}  {call} -> {one_line(ending, 100)}")
    print_text("\n".join(lines))


def _overview(journal: Journal, run: Run, version: Version) -> str:
    attempts = [attempt for attempt in journal.attempts(run.id) if attempt.version == version.number]
    lines = [f"{run.target.kind}: {run.target.name}", f"workspace: {run.settings.workspace}"]
    if run.settings.allow:
        lines.append(f"permissions: {', '.join(run.settings.allow)}")
    if run.worker is not None:
        lines.append(f"cluster worker: {run.worker or 'none has taken it'}")
    if bundle := journal.bundle(run.id):
        from openprogram.packages import Bundle

        pinned = Bundle.from_bytes(bundle)
        lines += [f"pinned: {name} {version}" for name, version in {**pinned.commits, **pinned.versions}.items()]
    for attempt in attempts[:-1]:
        lines.append(f"earlier: {one_line(_how_it_ended(attempt), 200)}")
    lines += _call_tree_lines(
        journal, run, views.latest_executed(attempts) or (attempts[-1].number if attempts else version.attempt)
    )
    if run.proposal:
        lines.append(f"A follow-up is proposed. Run it with `openprogram resume {run.id}`, or drop it with `decline`")
    lines += [f"warning: {warning}" for warning in run.warnings]
    if run.result is not None:
        lines.append(f"result: {text_or_json(run.result)}")
    return "\n".join([*lines, *status_lines(run)])


def _how_it_ended(attempt: Attempt) -> str:
    if attempt.error:
        return f"{attempt.error.type}: {attempt.error.message}"
    return "completed" if attempt.ended else "interrupted"


def _call_tree_lines(journal: Journal, run: Run, attempt_number: int) -> list[str]:
    calls = list(islice(journal.calls(run.id, attempt_number, bodies=True), _SHOWN_CALLS + 1))
    if not calls:
        return []
    lines = ["calls:"]
    for depth, call in views.in_tree_order(calls[:_SHOWN_CALLS]):
        lines.append(f"{'  ' * (depth + 1)}{call_line(views.call_info(call))}")
    if len(calls) > _SHOWN_CALLS:
        lines.append(f"  ... and more: openprogram show {run.id} --checkpoints")
    return lines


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
    with open_journal(shared=cluster, to_free_space=True) as journal:
        named = [journal.get(run) for run in dict.fromkeys(runs)]
        busy = [run.id for run in named if run.status == "running"]
        if len(named) > 1 and busy:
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
