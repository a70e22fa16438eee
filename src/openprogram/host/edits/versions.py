"""A run as a line of versions: opening one, storing what came of it, and leaving one as it was."""

import time
from dataclasses import replace
from typing import Any

from openprogram.core.settings import Settings
from openprogram.core.wire import dumps
from openprogram.errors import Refused
from openprogram.host.edits.comparing import ItemSummary, cause_of_changes, compare
from openprogram.journal import Attempt, Journal, Run, Usage, Version
from openprogram.journal.call_reader import OF_RUN
from openprogram.journal.chunks import Chunks
from openprogram.journal.database import Statement
from openprogram.journal.items import Items, batches
from openprogram.journal.rows import RETURNED, Status, VersionKind
from openprogram.journal.views import latest_code, latest_executed, since_last_request

_SAVE = """INSERT INTO versions SELECT number, ?, ? FROM runs WHERE id = ?
    ON CONFLICT (run, number) DO UPDATE SET body = excluded.body"""


class Versions:
    """One run's. It changes `run` as it is asked to, and stores nothing itself: save the run with its `statements`."""

    def __init__(self, journal: Journal, run: Run) -> None:
        self.chunks = Chunks(journal.database, run.id)
        self._journal = journal
        self._run = run
        self._changed: dict[int, Version] = {}
        self._dropped: list[int] = []
        self._is_opened = False
        self.current = journal.version(run.id, run.version) or self._first()

    def statements(self) -> list[Statement]:
        run_id = self._run.id
        return [
            self.chunks.statement(),
            (_SAVE, [[number, dumps(version), run_id] for number, version in self._changed.items()]),
            (f"DELETE FROM versions WHERE {OF_RUN} AND number = ?", [[run_id, number] for number in self._dropped]),
        ]

    def all(self) -> list[Version]:
        """Oldest first, less those that were pruned. The current one has the run's status as it is now."""
        earlier = [version for version in self._journal.versions(self._run.id) if version.number < self._run.version]
        return [*earlier, self.current if self._run.follow_up else replace(self.current, status=self._run.status)]

    def get(self, number: int) -> Version:
        versions = self.all()
        for version in versions:
            if version.number == number and type(number) is int:
                return version
        was_pruned = type(number) is int and 0 < number < self._run.version
        problem = (
            f"Version {number} of run {self._run.id} was pruned"
            if was_pruned
            else f"Run {self._run.id} has no version {number!r}"
        )
        raise Refused(f"{problem}. Its versions are: {', '.join(str(version.number) for version in versions)}")

    def items_of(self, version: Version) -> dict[str, ItemSummary]:
        return {name: ItemSummary(*summary) for name, summary in (self.chunks.get(version.items) or {}).items()}

    def changes_of(self, version: Version) -> dict[str, Any]:
        return self.chunks.get(version.changes) or {"new": [], "removed": [], "changed": {}}

    def _first(self) -> Version:
        """A run from before there were versions has one, with all its work so far."""
        run = self._run
        attempts = self._journal.attempts(run.id)
        follow_ups = tuple(attempt.follow_up for attempt in attempts if attempt.follow_up and attempt.version)
        version = Version(1, "task", run.target.name, run.created, run.target, follow_ups=follow_ups)
        self._note_state(version, latest_executed(attempts))
        if version.attempt:
            version.items = self.chunks.put(self._items_in_graph(version.attempt))
            version.changes = self.chunks.put(compare({}, self.items_of(version), (), ""))
        return version

    def _items_in_graph(self, attempt: int) -> dict[str, ItemSummary]:
        found: dict[str, ItemSummary] = {}
        for batch in batches(self._journal, self._run.id, attempt):
            items = Items(self._journal, self._run.id, batch)
            for item in items.load([item for item in items.all if item.state == "done"], grounds=False):
                found.setdefault(item.name, ItemSummary([], [])).results.append(item.result)
        return dict(sorted(found.items()))

    def _note_state(self, version: Version, attempt: int) -> None:
        run = self._run
        version.target = run.target
        version.code = latest_code(self._journal.attempts(run.id))
        version.status = run.status
        version.error = run.error
        version.warnings = tuple(run.warnings)
        version.pending = tuple(run.pending)
        version.missing = tuple(run.missing)
        version.usage = run.usage.since(version.usage_before)
        version.attempt = attempt
        version.model = run.settings.model
        version.corrections = tuple(each.id for each in self._journal.corrections(run.id) if not each.discarded)
        version.correction_counts = run.replay.corrections
        version.result = self.chunks.put(run.result)
        version.bundle = self.chunks.put_bytes(self._journal.bundle(run.id) or b"")

    def keep_current(self) -> None:
        """Call this before the run is changed for a new request. A follow-up that was cut short is given up."""
        run = self._run
        if number := run.replay.reverting:
            raise Refused(f"A revert of run {run.id} was cut short. Finish it: openprogram revert {run.id} {number}")
        if run.follow_up:
            self._restore()
        elif self.current.status != run.status:  # it was interrupted or cancelled, so no attempt stored its end
            self._note_state(self.current, self._last_attempt_of_current())
        self._changed[self.current.number] = self.current

    def _last_attempt_of_current(self) -> int:
        attempts = self._journal.attempts(self._run.id)
        return latest_executed([attempt for attempt in attempts if attempt.version == self._run.version])

    def open(self, kind: VersionKind, asked: str, usage_before: Usage) -> Version:
        """Begin the next version. It has the items of this one until it has run."""
        run = self._run
        before = self.current
        self._is_opened = True
        run.version += 1
        run.follow_up = None
        self.current = self._changed[run.version] = Version(
            number=run.version,
            kind=kind,
            asked=asked,
            created=time.time(),
            target=run.target,
            code=before.code,
            follow_ups=(*before.follow_ups, asked) if kind == "follow-up" else before.follow_ups,
            usage_before=replace(usage_before),
            items=before.items,
        )
        return self.current

    def mark_watched(self, cause: str) -> None:
        """One that also took a person's edit or setting is theirs."""
        version = self.current
        version.is_watched = not version.asked
        version.asked = "; ".join(filter(None, [version.asked, f"watch: {cause}"]))

    def swap_piped_input(self, wanted: str) -> bytes:
        """Call this before the run takes other input. It keeps the present input, and gives the one with this hash."""
        run = self._run
        if run.target.piped == wanted:
            return b""
        if run.target.piped:
            self.chunks.put_whole(run.target.piped, self._journal.piped(run.id))
        return self.chunks.get_bytes([wanted]) if self.chunks.has(wanted) else b""

    def describe(self, edits: list[str], usage_before: Usage | None) -> None:
        """Complete the version that was just opened, if one was. A rerun starts the count of `usage_before` afresh."""
        version = self.current
        if self._is_opened:
            version.asked = "; ".join(filter(None, [version.asked, *edits]))
            version.usage_before = replace(usage_before or version.usage_before)
            version.target = self._run.target

    def end_attempt(
        self, attempt: Attempt, items: dict[str, ItemSummary], outer_sources: str, *, has_written: bool
    ) -> None:
        run = self._run
        version = self._changed[run.version] = self.current
        before = self.previous()
        self._note_state(version, attempt.number if attempt.fingerprint else version.attempt)
        version.outer_sources = outer_sources
        if attempt.error or not attempt.fingerprint:  # the items that it did not reach are not removed
            items = self.items_of(version) | items
        version.items = self.chunks.put(dict(sorted(items.items())) or None)
        self.note_changes(version, before, items)
        if before and not has_written and _is_same_result(before, version):
            self._fold_into(before, attempt)

    def previous(self) -> Version | None:
        return self._changed.get(self._run.version - 1) or self._journal.version(self._run.id, self._run.version - 1)

    def note_changes(self, version: Version, before: Version | None, items: dict[str, ItemSummary]) -> None:
        if before and before.items == version.items:
            version.changes = ()
            return
        differing = set(version.corrections).symmetric_difference(before.corrections if before else ())
        corrected = {each.item for each in self._journal.corrections(self._run.id) if each.id in differing}
        cause = cause_of_changes(before, version, corrected) if before else ""
        earlier = self.items_of(before) if before else {}
        version.changes = self.chunks.put(compare(earlier, dict(sorted(items.items())), corrected, cause))

    def _fold_into(self, before: Version, attempt: Attempt) -> None:
        """A resume that found nothing to do is no version."""
        self._dropped.append(self.current.number)
        del self._changed[self.current.number]
        before.attempt = attempt.number
        before.warnings = self.current.warnings
        self.current = self._changed[before.number] = before
        self._run.version = attempt.version = before.number

    def end_follow_up(self, attempt: Attempt) -> None:
        """The Planner has made no new version: it has proposed one, answered a question, or failed."""
        run = self._run
        if run.status == "completed" and attempt.answer is None:
            run.proposal = attempt.number
        else:
            run.settings = settings_before_follow_up(self._journal, run, attempt.number)
        self._restore()

    def _restore(self) -> None:
        self._run.follow_up = None
        self.show(self.current, self._run)

    def show(self, version: Version, run: Run) -> Run:
        """Give the run that version's status and result."""
        run.status = "interrupted" if version.status == "running" else version.status
        run.result = self.chunks.get(version.result)
        run.error = version.error
        run.warnings = list(version.warnings)
        run.pending = list(version.pending)
        run.missing = list(version.missing)
        run.replay = replace(run.replay, corrections=version.correction_counts, orphans=orphans_among(run.pending))
        return run


def settings_before_follow_up(journal: Journal, run: Run, number: int) -> Settings:
    """A follow-up that makes no version must not leave its model or its permissions behind."""
    before = since_last_request(journal.attempts(run.id)[:number])[0].settings_before
    return replace(Settings.from_json(before) if before else run.settings, sample=None)


def orphans_among(pending: list[dict[str, Any]]) -> tuple[int, ...]:
    return tuple(entry["correction"] for entry in pending if entry.get("is_orphan"))


def _is_same_result(before: Version, now: Version) -> bool:
    is_plain_resume = now.kind == "resume" and now.status in RETURNED and bool(before.attempt)
    is_plain_resume &= (before.status, before.missing) == (now.status, now.missing)
    return is_plain_resume and not (now.usage.model_requests or now.changes) and before.result == now.result


def as_reported(journal: Journal, run: Run) -> Run:
    """The run as the command that has just driven it reports it. That is the stored run, but for some follow-ups."""
    attempt = journal.attempts(run.id)[-1]
    if attempt.version or run.follow_up or run.status == "running":
        return run
    if attempt.answer is not None:
        return replace(run, answer=attempt.answer, is_unchanged=True)
    if attempt.error is None:
        return replace(
            run,
            status="completed",
            result=attempt.code,
            error=None,
            pending=[],
            missing=[],
            warnings=list(attempt.warnings),
        )
    status: Status = "cancelled" if attempt.error.type == "Cancelled" else "failed"
    return replace(
        run, status=status, result=None, error=attempt.error, pending=[], missing=[], warnings=[], is_unchanged=True
    )
