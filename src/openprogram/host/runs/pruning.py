"""`prune`: remove a run's old versions, and the records that only they used."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from openprogram import changes
from openprogram.core.wire import dumps
from openprogram.errors import Refused
from openprogram.host.edits.versions import Versions
from openprogram.journal import Attempt, Claim, Journal, Version, removal
from openprogram.journal.call_reader import CallReader
from openprogram.journal.database import Statement
from openprogram.journal.rows import ALWAYS, RETURNED

_INHERITED = 0  # as a record's attempt


class Pruned(NamedTuple):
    versions: int
    attempts: int
    calls: int


def prune(journal: Journal, run_id: str, keep: int, may_go: Callable[[Version], bool] = lambda _: True) -> Pruned:
    """The latest `keep` versions stay, with the last that completed, and all records since the latest rerun."""
    if type(keep) is not int or keep < 1:
        raise Refused(f"--keep must be a number of at least 1, not {keep!r}")
    with journal.claim(run_id) as claim:
        versions = Versions(journal, claim.run).all()
        completed = [version for version in versions if version.status in RETURNED and version.attempt]
        staying = (*versions[-keep:], *completed[-1:], *(version for version in versions if not may_go(version)))
        kept = {version.number: version for version in staying}
        attempts = journal.attempts(run_id)
        first_kept = min(attempt.number for attempt in attempts if attempt.version in kept)
        old = [each for each in attempts if each.version not in kept and (each.version or each.number < first_kept)]
        newly_pruned = [attempt for attempt in old if not attempt.pruned]
        _forget(claim, [version.number for version in versions if version.number not in kept], newly_pruned)
        changes.keep_only(journal.run_folder(run_id), claim.run.settings.workspace, kept)
        numbers = {attempt.number for attempt in old}
        if completed:  # until then the program may yet need any reply that it took over with --reuse
            numbers.add(_INHERITED)
        calls = _delete_calls(journal, claim, numbers)
        _delete_chunks(claim, kept.values())
        removal.delete_hidden_runs(claim.database)
        claim.database.shrink()
        return Pruned(len(versions) - len(kept), len(newly_pruned), calls)


def _forget(claim: Claim, versions: list[int], attempts: list[Attempt]) -> None:
    """This comes first, so that a prune that is cut short leaves no version with half its calls."""
    stubs = [replace(each, pruned=True, code=each.code if each.planned else None, error=None) for each in attempts]
    marks = [[dumps(attempt), claim.number, attempt.number] for attempt in stubs]
    statements: list[Statement] = [
        ("DELETE FROM versions WHERE run = ? AND number = ?", [[claim.number, number] for number in versions]),
        ("UPDATE attempts SET body = ? WHERE run = ? AND number = ?", marks),
    ]
    claim.database.write(statements, owner=claim.owner)


def _delete_calls(journal: Journal, claim: Claim, attempts: set[int]) -> int:
    """Those of these attempts from before the latest rerun, unless a call that stays points to them."""
    run = claim.run
    since = run.replay.since
    reader = CallReader(claim.database, run.id)
    needed: set[int | None] = set()
    old_packs = []
    count = 0
    for calls in reader.packs():
        if calls[0].attempt in attempts and calls[-1].id <= since:
            old_packs.append((calls[0].id, 0))
            count += len(calls)
        else:
            needed.update(call.repeats for call in calls)
    sql = "SELECT id, attempt, parent, source, key, kept FROM calls WHERE run = ? ORDER BY id"
    rows = claim.database.read(sql, [claim.number])
    needed.update(source for number, attempt, _, source, _, _ in rows if attempt not in attempts or number > since)
    in_needed_tools: set[int] = set()  # a rerun runs such a tool again, and then needs the replies inside it
    unneeded = set()
    for number, attempt, parent, source, key, kept in rows:
        if parent in in_needed_tools or (key and number in needed):
            in_needed_tools.add(number)
            unneeded.discard(source)
        elif attempt in attempts and number <= since and kept != ALWAYS and number not in needed:
            unneeded.add(number)
    sizes = removal.sizes(claim.database, "calls", claim.number, f"AND id <= {since:d}")
    removal.delete_rows(claim.database, "packs", claim.number, old_packs, claim.owner)
    removal.delete_rows(
        claim.database, "calls", claim.number, (row for row in sizes if row[0] in unneeded), claim.owner
    )
    return count + len(unneeded)


def _delete_chunks(claim: Claim, kept: Iterable[Version]) -> None:
    needed: set[str] = set()
    for version in kept:
        needed.update(version.result, version.items, version.changes, version.bundle, [version.target.piped])
    rows = removal.sizes(claim.database, "chunks", claim.number)
    removal.delete_rows(
        claim.database, "chunks", claim.number, (row for row in rows if row[0] not in needed), claim.owner
    )
