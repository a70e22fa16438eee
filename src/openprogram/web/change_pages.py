"""A run's changes to files, and committing them."""

from openprogram.changes import fold
from openprogram.core.text import count
from openprogram.errors import Refused
from openprogram.host.runs import undoing
from openprogram.web.heading import heading
from openprogram.web.run_files import may_have_pictures
from openprogram.web.visit import Notice, Page, Visit

FILES_PER_PAGE = 50


def changes(visit: Visit, run_id: str) -> Page:
    context = heading(visit, run_id)
    try:
        found = undoing.diff(visit.journal, run_id)
        refusal = ""
    except Refused as error:
        found = []
        refusal = str(error)
    shown = visit.page_of([change for change in found if not change.ignored], FILES_PER_PAGE)
    context |= {
        "changes": shown,
        "pictured": {change.path for change in shown.rows if may_have_pictures(change.path)},
        "ignored": fold(found),
        "total": len(found),
        "refusal": refusal,
        "outside": ["any folder"] if context["run"].settings.no_sandbox else [],
    }
    return Page("changes.html", context)


def commit(visit: Visit, run_id: str) -> Notice:
    visit.run(run_id)
    branch = visit.text("branch")
    message = visit.text("message")
    if not branch or "\0" in branch + message:
        raise Refused("Give the new branch a name. Neither it nor the message may hold a NUL character")
    made = undoing.commit(visit.journal, run_id, branch, message or None)
    lines = (f"The branch {made.branch} has the commit {made.commit[:12]}.", "The changes are still in your files too.")
    return Notice("good", f"Committed {count(len(made.paths), 'file')}", lines)
