"""What sending a form would discard or repeat, in words and counts.

Only running a program shows which requests it makes. So a preview never promises that nothing is paid for: it says
what is certain, what else may be asked, and where the budget would stop that.
"""

from openprogram.core.settings import Settings
from openprogram.core.text import count
from openprogram.host.edits.kept_items import is_stopped
from openprogram.host.runs import preview as previews
from openprogram.host.runs.resuming import new_permission_warnings, resumed_settings
from openprogram.journal import Run
from openprogram.journal.items import batches
from openprogram.web import actions
from openprogram.web.detached import Order
from openprogram.web.visit import NotFound, Notice, Visit


def preview(visit: Visit, run_id: str, action: str) -> Notice:
    if action not in ("resume", "rerun"):
        raise NotFound("There is no such page.")
    run = visit.run(run_id)
    rerun = action == "rerun"
    order = actions.resume_order(visit, run, "rerun" if rerun else "resume")
    found = previews.preview(visit.journal, run, order.given, order.wanted())
    settings = resumed_settings(run, order.given)
    lines = [*_certain(visit, run, order, found, settings), _unknown(run, order, settings)]
    if found.kept_requests:
        lines += new_permission_warnings(run.settings, settings)
    if rerun:
        lines.append("Reads every file and page afresh. Answers and corrections are kept, and budgets start again.")
    if found.writes:
        lines.append(
            f"Repeats up to {count(found.writes, 'call')} that write or run a command, which may overwrite files."
        )
    lost = {"answer": found.answers, "correction": found.corrections}
    lines += [f"Discards {count(number, noun)} of yours." for noun, number in lost.items() if number]
    if found.kept_once:
        lines.append(f"Does not repeat {count(found.kept_once, 'call')} that may happen only once.")
    if order.wanted().only_corrects and order.code is None and is_stopped(visit.journal, run):
        lines.append("Starts none of the items that have not run.")
    elif settings.sample:
        lines.append(f"Tries {count(settings.sample, 'item')}, then pauses.")
    return Notice("good", "What this would do", tuple(lines))


def _certain(visit: Visit, run: Run, order: Order, found: previews.Preview, settings: Settings) -> list[str]:
    """What is known to be paid for comes first."""
    lines = []
    goes_on = not (run.has_returned or settings.sample or order.wanted().changes_results or _is_other_program(order))
    if goes_on and (left := _unfinished_items(visit, run)):
        lines.append(f"Goes on with the {count(left, 'unfinished item')}, and pays for every new model call in them.")
    total = count(found.requests + found.kept_requests, "model call")
    finished = count(found.kept_requests, "finished model call")
    if found.requests and found.model_changed:
        some = f"{found.requests:,} of the" if found.kept_requests else "All"
        lines.append(f"{some} {total} will be asked again and paid for, since the model has changed.")
    elif found.requests:
        lines.append(f"Discards {found.requests:,} of {total} and pays again, as for calls that use a changed result.")
    elif found.kept_requests and found.model_changed:
        lines.append(f"The model has changed, so all of the {finished} may be asked again and paid for.")
    elif found.kept_requests:
        lines.append(f"Of {finished}, each is reused only if it is asked in just the same way.")
    return lines


def _is_other_program(order: Order) -> bool:
    return order.code is not None or order.runs_proposal or order.latest


def _unfinished_items(visit: Visit, run: Run) -> int:
    left = 0
    for batch in batches(visit.journal, run.id):
        items = visit.journal.calls(run.id, batch.call.attempt, after=batch.call.id, kinds=["item"])
        left += batch.total - sum(item.parent == batch.call.id and item.state in ("done", "failed") for item in items)
    return left


def _unknown(run: Run, order: Order, settings: Settings) -> str:
    if _is_other_program(order):
        reason = "the program may differ"
    elif order.action == "rerun" or (run.has_returned and run.usage.model_requests):
        reason = "that depends on what the program finds today"
    else:
        reason = "that depends on what the program has yet to do"
    allowed = settings.max_calls - (0 if order.action == "rerun" else run.usage.model_requests)
    return (
        f"How many new model calls are paid for cannot be known beforehand, since {reason}. "
        f"The budget allows {max(0, allowed):,}."
    )
