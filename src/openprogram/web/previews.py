"""What sending a form would discard or repeat, in words and counts."""

from openprogram.core.text import count
from openprogram.host.runs import preview as previews
from openprogram.host.runs.resuming import new_permission_warnings, resumed_settings
from openprogram.web import actions
from openprogram.web.visit import NotFound, Notice, Visit


def preview(visit: Visit, run_id: str, action: str) -> Notice:
    if action not in ("resume", "rerun"):
        raise NotFound("There is no such page.")
    run = visit.run(run_id)
    rerun = action == "rerun"
    order = actions.resume_order(visit, run, "rerun" if rerun else "resume")
    found = previews.preview(visit.journal, run, order.given, order.wanted())
    lines = [_model_calls(found, may_differ=rerun or order.code is not None)]
    settings = resumed_settings(run, order.given)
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
    if settings.sample:
        lines.append(f"Tries {count(settings.sample, 'item')}, then pauses.")
    return Notice("good", "What this would do", tuple(lines))


def _model_calls(found: previews.Preview, *, may_differ: bool) -> str:
    total = count(found.requests + found.kept_requests, "model call")
    if found.requests and found.model_changed:
        some = f"{found.requests:,} of the" if found.kept_requests else "All"
        return f"{some} {total} will be asked again and paid for, since the model has changed."
    if found.requests:
        return f"Discards {found.requests:,} of {total} and asks again, as it does for calls that use a changed result."
    finished = count(found.kept_requests, "finished model call")
    if not found.kept_requests:
        return "No finished model call is discarded or repeated."
    if may_differ:
        return f"Of {finished}, each that comes out the same is free. The others are paid for."
    return f"Replays {finished} at no cost, unless a file that they use has changed."
