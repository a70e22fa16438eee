"""What the forms do: each reads its fields, and calls the function behind the command of the same name."""

from typing import Literal
from urllib.parse import urlsplit

from openprogram import authoring, cluster
from openprogram.core.text import count
from openprogram.errors import Refused
from openprogram.host.runs import amending, manage, reverting, undoing
from openprogram.journal import Run
from openprogram.packages.signature import task_first
from openprogram.web import forms
from openprogram.web.detached import Order, launch
from openprogram.web.package_pages import stored_package
from openprogram.web.visit import Notice, Redirect, Visit


def cancel(visit: Visit, run_id: str) -> Redirect:
    manage.cancel(visit.journal, run_id)
    return Redirect(visit.site.url("runs", run_id))


def remove(visit: Visit, run_id: str) -> Redirect:
    manage.remove(visit.journal, run_id)
    return Redirect(visit.site.url())


def plan(visit: Visit) -> Redirect:
    """Only plans. The run's page then offers to try the plan or to run it."""
    if not visit.text("task"):
        raise Refused("“Task” is empty. Say what is to be done")
    given = forms.settings(visit, visit.text("workspace"))
    return _start(visit, Order("plan", given, visit.text("id"), visit.text("task")))


def start(visit: Visit, name: str) -> Redirect:
    package = stored_package(name)
    given = {item.name: visit.values.get(f"arg.{item.name}") for item in package.parameters}
    args, named = task_first(package, {key: value for key, value in given.items() if value})
    settings = forms.settings(visit, visit.text("workspace"))
    return _start(visit, Order("start", settings, visit.text("id"), name, args=args, arguments=named))


def _start(visit: Visit, order: Order) -> Redirect:
    """The form holds the new run's id, so sending it twice starts one run."""
    if visit.journal.find(order.run):
        return Redirect(visit.site.url("runs", order.run))
    return dispatch(visit, order, in_cluster=False)


def amend(visit: Visit, run_id: str) -> Redirect:
    run = visit.run(run_id)
    if not visit.text("instruction"):
        raise Refused("“Follow-up” is empty. Say what is to change")
    return dispatch(visit, Order("amend", {}, run_id, visit.text("instruction")), cluster.keeps(run))


def ask(visit: Visit, run_id: str) -> Redirect:
    """The question is a run of its own, so this one stays as it is."""
    run = visit.run(run_id)
    if not visit.text("question"):
        raise Refused("“Question” is empty. Say what you want to know")
    _launch(visit, Order("ask", {}, run_id, visit.text("question")), cluster.keeps(run))
    return Redirect(visit.site.url("runs", run_id))


def revert(visit: Visit, run_id: str) -> Redirect:
    forms.require_version(visit, visit.run(run_id))
    reverting.revert(visit.journal, run_id, visit.number("version") or 0)
    return Redirect(visit.site.url("runs", run_id, "history"))


def decline(visit: Visit, run_id: str) -> Redirect:
    forms.runs_proposal(visit, visit.run(run_id))
    amending.decline(visit.journal, run_id)
    return Redirect(visit.site.url("runs", run_id))


def resume(visit: Visit, run_id: str) -> Redirect | Notice:
    """Also tries a sample, redoes or corrects a call, answers questions and settles uncertain calls."""
    run = visit.run(run_id)
    if authoring.is_resumable(run):
        return _written(visit, authoring.resume_writing(run, forms.settings(visit, run.settings.workspace)))
    return dispatch(visit, resume_order(visit, run, "resume"), cluster.keeps(run))


def rerun(visit: Visit, run_id: str) -> Redirect:
    run = visit.run(run_id)
    return dispatch(visit, resume_order(visit, run, "rerun"), cluster.keeps(run))


def resume_order(visit: Visit, run: Run, action: Literal["resume", "rerun"]) -> Order:
    given = forms.settings(visit, run.settings.workspace)
    code = forms.edited_draft(visit, run)
    rewind = forms.rewind(visit, run)
    if rewind["redo_calls"] or rewind["set_calls"] or action == "rerun":  # mending a trial must not start the rest
        sizes = (entry.get("size", entry["tried"]) for entry in run.pending if entry.get("tried"))
        given["sample"] = next(sizes, None)
    elif given["sample"] and visit.text("tried"):
        given["sample"] = forms.larger_sample(visit, run, given["sample"])
    return Order(
        action,
        given,
        run.id,
        rewind=rewind,
        code=code,
        latest=bool(visit.text("latest")),
        runs_proposal=forms.runs_proposal(visit, run),
    )


def _launch(visit: Visit, order: Order, in_cluster: bool) -> str:
    if visit.site.cluster or in_cluster:
        with cluster.Cluster() as remote:
            return remote.submit(order.prepare).id
    return launch(order)


def dispatch(visit: Visit, order: Order, in_cluster: bool) -> Redirect:
    address = visit.site.url("runs", _launch(visit, order, in_cluster))
    back = visit.text("back")
    is_of_this_run = back.startswith(f"{urlsplit(address).path}/") and back.isascii() and back.isprintable()
    return Redirect(back if is_of_this_run else address)


def undo(visit: Visit, run_id: str) -> Notice:
    undone = undoing.undo(visit.journal, run_id, ["."] if visit.text("force") else [])
    lines = [f"{item.path} was left as it is: {item.reason}" for item in (*undone.conflicts, *undone.left)]
    title = f"Restored {count(len(undone.restored), 'path')}"
    if lines:
        title += f", and left {len(lines):,}"
    if undone.conflicts:
        lines.append("To put those back all the same, choose Undo again and tick its box.")
    if undone.copies:
        lines.append(f"What was replaced is kept in {undone.copies}")
    return Notice("bad" if undone.conflicts else "good", title, tuple(lines))


def save(visit: Visit, run_id: str) -> Notice:
    options = {name: bool(visit.text(name)) for name in ("planner", "overwrite")}
    report = authoring.save_run(run_id, visit.text("name"), {}, None, **options)
    return _written(visit, report)


def _written(visit: Visit, report: authoring.Report) -> Notice:
    name = report.name
    if not report.ok:
        return Notice("bad", f"{name} was not saved", tuple(report.problems), report.output)
    link = visit.site.url("packages", name), f"Open {name}"
    return Notice("good", f"Saved as {name}", tuple(report.warnings), link=link)
