"""Reading a run's calls in the order in which they started, whether each is a row or is in a pack."""

import heapq
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from openprogram.journal.database import Database
from openprogram.journal.packs import outlines, unpacked
from openprogram.journal.rows import CALL_COLUMNS, Outline, StoredCall

OF_RUN = "run = (SELECT number FROM runs WHERE id = ?)"
NEVER = 2**62

_PAGE = 2000
_PAGE_WITH_BODIES = 200
_by_id = attrgetter("id")


@dataclass(frozen=True)
class CallReader:
    """Selects the calls with ids above `after` and up to `until`, and if given, of that attempt and those kinds.

    With `bodies`, a call that took a record has that record's input and outcome.
    """

    database: Database
    run_id: str
    attempt: int | None = None
    after: int = 0
    until: int = NEVER
    kinds: Collection[str] = ()
    bodies: bool = False

    def all(self) -> Iterator[StoredCall]:
        packed = (call for calls in self.packs() for call in self._completed(calls))
        return heapq.merge(self.rows(), packed, key=_by_id)

    def with_ids(self, ids: Sequence[int]) -> list[StoredCall]:
        found = list(self.rows(f"AND c.id IN ({_listed(ids)})"))
        missing = set(ids).difference(call.id for call in found)
        if missing:
            near = replace(self, after=max(self.after, min(missing) - 1), until=min(self.until, max(missing)))
            for calls in near.packs():
                found += self._completed([call for call in calls if call.id in missing])
        return sorted(found, key=_by_id)

    def outlines(self, kind: str) -> list[Outline]:
        """A few columns of the calls of that kind, and of any that is doubtful or corrected. They are in no order."""
        sql = f"""SELECT id, parent, branch, ended, ended_at IS NOT NULL, kind, state, is_doubtful, is_corrected
            FROM calls WHERE {OF_RUN} AND id > ? AND id <= ? AND attempt = ?
            AND (kind = ? OR kind = 'llm' AND (is_doubtful IS NOT NULL OR is_corrected IS NOT NULL))"""
        found: list[Outline] = self.database.read(sql, [self.run_id, self.after, self.until, self.attempt, kind])
        for _, data in self._packed(""):
            found += [call for call in outlines(data, kind) if self.after < call[0] <= self.until]
        return found

    def rows(self, condition: str = "") -> Iterator[StoredCall]:
        columns = [f"c.{name}" for name in CALL_COLUMNS[:-2]]
        source = ""
        if self.bodies:
            columns += [f"COALESCE(c.{name}, s.{name})" for name in CALL_COLUMNS[-2:]]
            source = "LEFT JOIN calls s ON s.run = c.run AND s.id = c.source"
        if self.attempt is not None:
            condition += f" AND c.attempt = {self.attempt:d}"
        if self.kinds:
            condition += " AND (" + " OR ".join(f"c.kind = '{kind}'" for kind in self.kinds) + ")"
        # An attempt's forks are few, and have an index. `+ 0` keeps the database from walking all calls in order.
        key = "c.id + 0" if self.attempt is not None and list(self.kinds) == ["parallel"] else "c.id"
        sql = f"""SELECT {", ".join(columns)} FROM calls c {source}
            WHERE c.{OF_RUN} AND {key} > ? AND {key} <= ? {condition}
            ORDER BY {key} LIMIT {_PAGE_WITH_BODIES if self.bodies else _PAGE}"""
        last = self.after
        while rows := self.database.read(sql, [self.run_id, last, self.until]):
            yield from (StoredCall(*row) for row in rows)
            last = rows[-1][0]

    def packs(self, condition: str = "") -> Iterator[list[StoredCall]]:
        """The calls of each pack, with nothing yet of the calls that they repeat."""
        for attempt, data in self._packed(condition):
            yield list(unpacked(attempt, data, self.kinds, self.after, self.until))

    def _packed(self, condition: str) -> Iterator[tuple[int, bytes]]:
        if self.attempt is not None:
            condition += f" AND attempt = {self.attempt:d}"
        if self.kinds:
            condition += " AND (" + " OR ".join(f"kinds LIKE '%{kind}%'" for kind in self.kinds) + ")"
        sql = f"""SELECT first_id, attempt, data FROM packs
            WHERE {OF_RUN} AND first_id > ? AND last_id > ? AND first_id <= ? {condition} ORDER BY first_id LIMIT 20"""
        last = 0
        while rows := self.database.read(sql, [self.run_id, last, self.after, self.until]):
            yield from ((attempt, bytes(data)) for _, attempt, data in rows)
            last = rows[-1][0]

    def _completed(self, calls: list[StoredCall]) -> Iterator[StoredCall]:
        """Packed calls, with what they have in common with the calls that they repeat."""
        bodies = "input, outcome" if self.bodies else "NULL, NULL"
        size = _PAGE_WITH_BODIES if self.bodies else _PAGE
        for start in range(0, len(calls), size):
            page = calls[start : start + size]
            ids = [call.repeats or 0 for call in page if self.bodies or call.kind in ("llm", "agent", "goal")]
            sql = f"SELECT id, identity, accepts, {bodies} FROM calls WHERE {OF_RUN} AND id IN ({_listed(ids)})"
            found = {row[0]: row[1:] for row in self.database.read(sql, [self.run_id])} if ids else {}
            for call in page:
                if call.repeats in found:
                    call.identity, call.accepts, call.input, call.outcome = found[call.repeats]
                yield call


def _listed(ids: Sequence[int]) -> str:
    return ", ".join(f"{number:d}" for number in ids)
