"""A run's versions, newest first, and the questions that were asked about it."""

from dataclasses import dataclass
from typing import Any

from openprogram.host.edits.versions import Versions
from openprogram.journal import Attempt, Version
from openprogram.web.heading import code_diff, heading
from openprogram.web.visit import Page, Visit

VERSIONS_PER_PAGE = 20
MOST_QUESTIONS = 50


@dataclass(frozen=True)
class Entry:
    """A version beside the one before it. `diff` is None if there is no earlier code to compare its own with.

    `results` are the earlier result and its own, if they differ and no item says how. `repaired` are the attempts
    whose draft failed, and was rewritten.
    """

    version: Version
    changes: dict[str, Any]
    code: str | None
    diff: str | None
    results: tuple[Any, Any] | None
    repaired: list[Attempt]


def history(visit: Visit, run_id: str) -> Page:
    context = heading(visit, run_id)
    run = context["run"]
    versions = Versions(visit.journal, run)
    newest_first = versions.all()[::-1]
    shown = visit.page_of(newest_first, VERSIONS_PER_PAGE)
    by_number = {version.number: version for version in newest_first}

    def entry(version: Version) -> Entry:
        before = by_number.get(version.number - 1)
        code = context["draft"] if version.number == run.version else version.code
        changes = versions.changes_of(version)
        results = None
        if before and version.result and version.result != before.result and not any(changes.values()):
            results = versions.chunks.get(before.result), versions.chunks.get(version.result)
        repaired = [each for each in context["attempts"] if each.version == version.number and each.revise]
        diff = code_diff(before.code, code) if before and before.code and code else None
        return Entry(version, changes, code, diff, results, repaired)

    context |= {
        "shown": shown,
        "entries": list(map(entry, shown.rows)),
        "questions": visit.journal.questions_about(run_id, MOST_QUESTIONS),
    }
    return Page("history.html", context)
