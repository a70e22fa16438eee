"""A run's history across reruns: which records outlive one, and how replay finds them.

An attempt loads only the calls since the latest rerun, and the few older ones that are kept ALWAYS. It looks up the
others by key, so a long history does not slow it down.
"""

import heapq
from collections.abc import Iterable
from operator import attrgetter

from openprogram.journal.call_reader import OF_RUN, CallReader
from openprogram.journal.claim import Claim
from openprogram.journal.database import Statement
from openprogram.journal.rows import ALWAYS, BY_KEY, CALL_COLUMNS, CORRECTION_COLUMNS, Run, StoredCall
from openprogram.journal.store import Journal

_HEADS = ", ".join(CALL_COLUMNS[:-2])
_BY_KEY = f"SELECT {_HEADS}, NULL, outcome FROM calls WHERE run = ? AND kept = {BY_KEY} AND key = ?"
_PAGE = 1024  # positions
_IS_SHORT = "LENGTH(outcome) < 8192"
# `kept + 0` makes the inner query go by position, and not through every kept record.
_NEAR = f"""SELECT {_HEADS}, NULL, CASE WHEN {_IS_SHORT} THEN outcome END FROM calls
    WHERE run = ? AND kept = {BY_KEY}
    AND key IN (SELECT key FROM calls WHERE run = ? AND id >= ? AND id < ? AND kept + 0 = {BY_KEY})"""
_USABLE = "run = ? AND id > ? AND key IS NOT NULL AND source IS NULL AND discarded = 0"
# Answers, corrected records, and calls that happened or may have happened and must not happen again.
_NEVER_DROPPED = """(trait = 'question' AND effect IS NULL
    OR id IN (SELECT record FROM corrections WHERE run = {run:d} AND discarded = 0)
    OR effect = 'once' AND state <> 'failed' OR effect = 'write' AND path IS NULL AND state = 'open')"""
# Replies, and reads of one file, which a rerun takes only while the file has the same hash.
_REUSABLE = "state = 'done' AND (kind = 'model' OR effect = 'read' AND file_hash IS NOT NULL)"


def current_calls(journal: Journal, run: Run, *, everything: bool = False) -> Iterable[StoredCall]:
    """What replay starts from, oldest first. With `everything`, also the records that it would look up by key."""
    since = run.replay.since
    # A completed attempt took every record that the program still uses, so what earlier ones replayed adds nothing.
    completed = [each.number for each in journal.attempts(run.id) if each.fingerprint and each.ended and not each.error]
    reader = CallReader(journal.database, run.id, after=since, kinds=("model", "tool", "parallel"))
    packed = [call for calls in reader.packs(f"AND attempt >= {max(completed, default=0):d}") for call in calls]
    newer = list(heapq.merge(CallReader(journal.database, run.id, after=since).rows(), packed, key=attrgetter("id")))
    if not since:
        return newer
    sql = f"SELECT {_HEADS} FROM calls WHERE {OF_RUN} AND kept >= {BY_KEY if everything else ALWAYS}"
    older = {row[0]: StoredCall(*row) for row in journal.database.read(sql, [run.id])}
    taken = sorted({call.source for call in newer if call.source and call.source <= since} - older.keys())
    older |= {call.id: call for call in journal.calls_with_ids(run.id, taken)}
    return [*(older[number] for number in sorted(older)), *newer]


def body_hashes(claim: Claim) -> dict[int, int]:
    """For each input and outcome that a stored call other than a record has, that call's id."""
    sql = "SELECT body_hash, id FROM calls WHERE run = ? AND body_hash IS NOT NULL"
    return dict(claim.database.read(sql, [claim.number]))


class KeptRecords:
    """The records from before the latest rerun, by key. Those made near one that is found are read with it."""

    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._ahead: dict[str | None, list[StoredCall]] = {}
        self._pages: set[int] = set()

    def pop(self, key: str) -> list[StoredCall]:
        """All with this key, oldest first. A long outcome may be left out."""
        if key in self._ahead:
            return self._ahead.pop(key)
        found = self._read(_BY_KEY, key)
        if found:
            self._read_ahead(found[0].id // _PAGE, apart_from=key)
        return found

    def _read_ahead(self, page: int, apart_from: str) -> None:
        if page in self._pages:
            return
        self._pages.add(page)
        near: dict[str | None, list[StoredCall]] = {}
        for call in self._read(_NEAR, self._claim.number, page * _PAGE, (page + 1) * _PAGE):
            if call.key != apart_from:
                near.setdefault(call.key, []).append(call)
        self._ahead |= near

    def _read(self, sql: str, *values: object) -> list[StoredCall]:
        return [StoredCall(*row) for row in sorted(self._claim.database.read(sql, (self._claim.number, *values)))]


class Outcomes:
    """Records' outcomes, by id. The short ones near one that is asked for are read with it."""

    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._ahead: dict[int, str] = {}
        self._pages: set[int] = set()

    def pop(self, record: int) -> str:
        page = record // _PAGE
        if page not in self._pages:
            self._pages.add(page)
            sql = f"""SELECT id, outcome FROM calls
                WHERE run = ? AND id >= ? AND id < ? AND kind IN ('model', 'tool') AND {_IS_SHORT}"""
            self._ahead.update(self._claim.database.read(sql, [self._claim.number, page * _PAGE, (page + 1) * _PAGE]))
        return self._ahead.pop(record, None) or self._claim.outcome(record)


def clock(journal: Journal, run: Run) -> int:
    """The last position that the run has used."""
    since = run.replay.since
    sql = f"SELECT MAX(id), MAX(ended) FROM calls WHERE {OF_RUN} AND id > ?"
    [in_rows] = journal.database.read(sql, [run.id, since])
    [in_packs] = journal.database.read(f"SELECT MAX(clock) FROM packs WHERE {OF_RUN} AND first_id > ?", [run.id, since])
    return max(since, *(position or 0 for position in (*in_rows, *in_packs)))


def has_once_calls(claim: Claim) -> bool:
    """Whether any `once` call was made since the latest rerun."""
    sql = f"SELECT 1 FROM calls WHERE {_USABLE} AND effect = 'once' LIMIT 1"
    return bool(claim.database.read(sql, [claim.number, claim.run.replay.since]))


def keeping(claim: Claim, since: int) -> Statement:
    """What marks the records made after `since` that outlive a rerun. All others are then history only."""
    never_dropped = _NEVER_DROPPED.format(run=claim.number)
    kept = f"CASE WHEN {never_dropped} THEN {ALWAYS} ELSE {BY_KEY} END"
    sql = f"UPDATE calls SET kept = {kept} WHERE {_USABLE} AND ({never_dropped} OR {_REUSABLE})"
    return sql, [[claim.number, since]]


def keeping_always(claim: Claim, records: Iterable[int]) -> Statement:
    """For records from before the latest rerun that a person has now corrected."""
    sql = f"UPDATE calls SET kept = {ALWAYS} WHERE run = ? AND id = ? AND id <= ?"
    return sql, [[claim.number, record, claim.run.replay.since] for record in records]


def restoring(claim: Claim, records: Iterable[int]) -> list[Statement]:
    """What makes finished records usable again, after they were discarded or redone."""
    finished = "run = ? AND id = ? AND outcome IS NOT NULL AND state IN ('done', 'open')"
    usable = f"UPDATE calls SET discarded = 0, state = 'done' WHERE {finished} AND (discarded <> 0 OR state = 'open')"
    kept = f"UPDATE calls SET kept = {BY_KEY} WHERE {finished} AND kept IS NULL AND {_REUSABLE}"
    rows = [[claim.number, record] for record in records]
    return [(usable, rows), (kept, [row for row in rows if row[1] <= claim.run.replay.since])]


_FROM_ANOTHER_RUN = "runs r WHERE c.run = ? AND {} AND r.id = ? AND r.epoch = ? ON CONFLICT DO NOTHING"


def copying_calls(source: Claim, records: Iterable[tuple[int, int, str | None]]) -> Statement:
    """What gives a new run these records of another: each with how it is kept and its `inner_once`."""
    same = [name for name in CALL_COLUMNS if name not in ("attempt", "parent", "inner_once")]
    sql = f"""INSERT INTO calls (run, attempt, kept, inner_once, {", ".join(same)})
        SELECT r.number, 0, ?, ?, {", ".join(f"c.{name}" for name in same)}
        FROM calls c, {_FROM_ANOTHER_RUN.format("c.id = ?")}"""
    return sql, [[kept, inner_once, source.number, record] for record, kept, inner_once in records]


def copying_corrections(source: Claim) -> Statement:
    sql = f"""INSERT INTO corrections (run, {", ".join(CORRECTION_COLUMNS)})
        SELECT r.number, {", ".join(f"c.{name}" for name in CORRECTION_COLUMNS)}
        FROM corrections c, {_FROM_ANOTHER_RUN.format("c.discarded = 0")}"""
    return sql, [[source.number]]


def settling(claim: Claim, records: Iterable[int]) -> Statement:
    return "UPDATE calls SET is_settled = 1 WHERE run = ? AND id = ?", [[claim.number, record] for record in records]


def forgetting_settlements(claim: Claim) -> Statement:
    return "DELETE FROM pending WHERE run = ? AND answer IS NOT NULL", [[claim.number]]
