"""What the forms do: each reads its fields, and calls the function behind the command of the same name."""

import os
import shlex
from typing import Any

from openprogram import authoring, cluster
from openprogram.errors import Refused
from openprogram.host import manage, undoing
from openprogram.host.prepare import read_draft
from openprogram.journal import Run
from openprogram.journal.views import latest_executed
from openprogram.packages.signature import task_first
from openprogram.web.detached import Order, launch
from openprogram.web.package_pages import stored_package
from openprogram.web.run_pages import stored_run
from openprogram.web.visit import Notice, Redirect, Visit

_SETTINGS = ("workspace", "model", "max_calls", "max_tokens", "max_cost", "timeout")
_MOVED_ON = "The run has moved on since this form was drawn. Look at how it stands now, and try again"


def cancel(visit: Visit, run_id: str) -> Redirect:
    manage.cancel(visit.journal, run_id)
    return Redirect(visit.site.url("runs", run_id))


def remove(visit: Visit, run_id: str) -> Redirect:
    manage.remove(visit.journal, run_id)
    return Redirect(visit.site.url())


def resume(visit: Visit, run_id: str) -> Redirect:
    """Also redoes from a checkpoint, answers questions and settles uncertain calls, as the command does."""
    run = stored_run(visit, run_id)
    checkpoint = visit.number("from")
    if checkpoint is not None and visit.number("attempt") != latest_executed(visit.journal.attempts(run_id)):
        raise Refused(_MOVED_ON)
    rewind = {"from_call": checkpoint, "retry_failed": bool(visit.text("retry_failed")), **_settled(visit, run)}
    code = read_draft(run.target.name) if visit.text("reread") and run.target.kind == "file" else None
    return _hand_over(visit, Order(_settings(visit, run.settings.workspace), run_id, rewind, code), cluster.keeps(run))


def _settled(visit: Visit, run: Run) -> dict[str, list[str]]:
    """Fields are named for their pending entries, so that an old form cannot answer a newer question."""
    entries = {f"pending.{entry['id']}": entry for entry in run.pending}
    if any(name.startswith("pending.") and name not in entries for name in visit.values):
        raise Refused(_MOVED_ON)
    answers, uncertain = [], []
    for name, entry in entries.items():
        if entry["kind"] == "uncertain":
            uncertain += [f"{entry['id']}={visit.text(name)}"] * (name in visit.values)
        elif entry["options"] and name in visit.values:  # by position, since a form does not keep every character
            answers.append(dict(enumerate(entry["options"])).get(visit.number(name) or 0))
        else:
            answers.append(visit.values.get(name))
    while answers and answers[-1] is None:
        answers.pop()
    if None in answers:
        raise Refused("Answers are recorded in order. Answer the earlier questions too")
    return {"answers": list(map(str, answers)), "uncertain": uncertain}


def start(visit: Visit, name: str) -> Redirect:
    package = stored_package(name)
    given = {item.name: visit.values.get(f"arg.{item.name}") for item in package.parameters}
    arguments = {key: value for key, value in given.items() if value}
    args, named = task_first(package, arguments)
    return _hand_over(visit, Order(_settings(visit, visit.text("workspace")), package=name, args=args, arguments=named))


def _hand_over(visit: Visit, order: Order, is_clusters: bool = False) -> Redirect:
    if visit.site.cluster or is_clusters:
        with cluster.Cluster() as remote:
            return Redirect(visit.site.url("runs", remote.submit(order.prepare).id))
    return Redirect(visit.site.url("runs", launch(order)))


def _settings(visit: Visit, workspace: str) -> dict[str, Any]:
    """The permissions are exactly those in the form. A path in one is relative to the workspace."""
    try:
        permissions = [*visit.values.getlist("allow"), *shlex.split(visit.text("more"))]
    except ValueError as error:
        raise Refused(f"The permissions cannot be read: {error}. Put spaces between them, as in a shell") from None
    allow = []
    for permission in permissions:
        kind, _, path = (part.strip() for part in permission.partition("="))
        whole = os.path.join(workspace, os.path.expanduser(path))
        allow.append(f"{kind}={whole}" if kind in ("read", "write") and path else permission)
    given = {name: visit.text(name) or None for name in _SETTINGS}
    if any("\0" in (text or "") for text in (*given.values(), *allow)):  # no command line can hold one
        raise Refused("A setting cannot hold a NUL character")
    return {**given, "allow": allow}


def undo(visit: Visit, run_id: str) -> Notice:
    undone = undoing.undo(visit.journal, run_id)
    lines = [f"{item.path} was left as it is: {item.reason}" for item in (*undone.conflicts, *undone.left)]
    title = f"Restored {len(undone.restored):,} path{'s' * (len(undone.restored) != 1)}"
    title += f", and left {len(lines):,}" * bool(lines)
    lines += [f"To put one back all the same: openprogram undo {run_id} --force PATH"] * bool(undone.conflicts)
    return Notice("bad" if undone.conflicts else "good", title, tuple(lines))


def save(visit: Visit, run_id: str) -> Notice:
    name = visit.text("name")
    report = authoring.save_run(run_id, name, {}, planner=bool(visit.text("planner")))
    if not report.ok:
        return Notice("bad", f"{name} was not saved", tuple(report.problems), report.output)
    link = visit.site.url("packages", name), f"Open {name}"
    return Notice("good", f"Saved as {name}", tuple(report.warnings), link=link)
