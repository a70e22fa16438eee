"""A run's changes to files."""

from openprogram.changes import fold
from openprogram.errors import Refused
from openprogram.host.runs import undoing
from openprogram.web.heading import heading
from openprogram.web.visit import Page, Visit

FILES_PER_PAGE = 50


def changes(visit: Visit, run_id: str) -> Page:
    context = heading(visit, run_id)
    try:
        found = undoing.diff(visit.journal, run_id)
        refusal = ""
    except Refused as error:
        found = []
        refusal = str(error)
    context |= {
        "changes": visit.page_of([change for change in found if not change.ignored], FILES_PER_PAGE),
        "ignored": fold(found),
        "total": len(found),
        "refusal": refusal,
        "outside": ["any folder"] if context["run"].settings.no_sandbox else [],
    }
    return Page("changes.html", context)
