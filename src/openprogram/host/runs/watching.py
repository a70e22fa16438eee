"""`watch`: rerun a run whenever the files that it reads or lists change."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import watchfiles

from openprogram.changes.own import is_left_by_run
from openprogram.changes.recovery import recovered
from openprogram.changes.workspaces import stores
from openprogram.core.text import listed
from openprogram.errors import Refused
from openprogram.host.edits.rewind import Rewind
from openprogram.host.edits.versions import Versions
from openprogram.host.runs.drive import drive
from openprogram.host.runs.history import version_json
from openprogram.host.runs.prepare import prepare_resume
from openprogram.host.runs.pruning import prune
from openprogram.host.runs.resuming import when_free
from openprogram.host.runs.watch_state import watched
from openprogram.host.state.inputs_seen import InputsSeen
from openprogram.host.state.limits import Latch
from openprogram.journal import Claim, Journal, Run, Version
from openprogram.journal.rows import DAY
from openprogram.journal.store import Busy

_FIRST_RETRY_SECONDS = 30
_LAST_RETRY_SECONDS = 1800
_LOOK_SECONDS = 60  # a network drive reports no changes
_JOURNAL_SECONDS = 5  # between looks at what other commands have done to the run
_TICK_MILLISECONDS = 500
_SETTLE_ROUNDS = 3  # under steady arrivals a rerun starts anyway, and waits only for the files that it reads
_OUTAGES = ("ProviderUnavailable", "JournalUnavailable", "TimedOut")


@dataclass(frozen=True)
class Round:
    """One rerun. `version` is as `history` lists it."""

    run: Run
    version: dict[str, Any]


class Watch:
    """`say` is told why it waits, and what went wrong between reruns."""

    def __init__(
        self,
        journal: Journal,
        run_id: str,
        given: Mapping[str, Any],
        keep: int,
        settle: float,
        say: Callable[[str], None],
    ) -> None:
        if keep < 1 or not 0 <= settle < math.inf:
            raise Refused("--keep must be at least 1, and --settle a number of seconds")
        self._journal = journal
        self._run_id = run_id
        self._given = given
        self._keep = keep
        self._settle = settle
        self._say = say
        self._run = journal.get(run_id)  # as it was last seen
        self._program: object = None  # whose reads are all known
        self._inputs = InputsSeen(self._run.settings.changed(given), settle)
        self._ended = Latch()
        self._latch = Latch()
        self._retry_seconds = _FIRST_RETRY_SECONDS

    def stop(self) -> None:
        """It may be called from a signal handler."""
        self._ended.cancel()
        self._latch.cancel()

    def rounds(self) -> Iterator[Round]:
        """The first takes what came while nobody watched. If that one is refused, so is the watch."""
        with watched(self._journal, self._run_id, self.stop):
            yield from self._rounds()

    def _rounds(self) -> Iterator[Round]:
        changed: list[str] | None = None
        while not self._ended.stop:
            try:
                latest = self._rerun(changed or [])
            except Refused as refusal:
                if self._ended.stop:
                    return
                if changed is None:
                    raise
                self._inputs.begin_rerun(self._stored().settings)  # or the same change would wake it again at once
                self._say(f"error: {refusal}")
                changed = self._next_change(self._retry_time())
                continue
            self._given = {}  # they are stored now, and a person may change them
            yield latest
            if not self._inputs.uses:
                raise Refused(f"Run {self._run_id} reads and lists no file, so there is nothing to watch")
            self._prune(latest.run)
            if changed is None:
                self._say(f"Watching {listed(self._places())}. Ctrl-C ends it")
            changed = self._next_change(self._time_to_go_on(latest.run))

    def _stored(self) -> Run:
        """A new run may have taken the id of a removed one. No one asked for that to be watched."""
        run = self._journal.find(self._run_id)
        if run is None or run.created != self._run.created:
            raise Refused(f"Run {self._run_id} was removed, so its watch ends")
        return run

    def _places(self) -> list[str]:
        uses = self._inputs.uses
        return [use.name for use in uses if use.kind != "file"] or [use.name for use in uses]

    def _rerun(self, changed: list[str]) -> Round:
        def prepare(journal: Journal) -> Claim:
            self._stored()
            wanted = Rewind(rerun=True)
            return prepare_resume(journal, self._run_id, self._given, wanted, watched=listed(changed) or "a check")

        self._latch = Latch()
        claim = when_free(prepare, self._say, self._ended)(self._journal)
        if self._ended.stop:
            self._latch.cancel()
        with claim.released_on_error():
            self._inputs.begin_rerun(claim.run.settings)
        run = self._run = drive(self._journal, claim, latch=self._latch, inputs_seen=self._inputs)
        self._inputs.end_rerun(has_returned=run.has_returned)
        versions = Versions(self._journal, run)
        if run.has_returned:
            self._program = _program_of(run, versions.current)
        if run.version in self._planned_versions():
            self._say(
                f"The program failed, and the Planner has changed it. See: openprogram show {run.id} --code. "
                f"To go back: openprogram revert {run.id} {run.version - 1}"
            )
        return Round(run, version_json(versions, versions.all()[-1]))

    def _prune(self, run: Run) -> None:
        """Only the watch's own versions go. Until a rerun reaches its end, it may need any reply that was paid for."""
        planned = self._planned_versions()

        def may_go(version: Version) -> bool:
            is_at_a_new_program = version.number in planned or version.number + 1 in planned
            is_needed = bool(version.usage.model_requests) and not run.has_returned
            return version.is_watched and not (is_at_a_new_program or is_needed)

        with contextlib.suppress(Busy):
            prune(self._journal, self._run_id, self._keep, may_go)

    def _planned_versions(self) -> set[int]:
        """Those of the watch's own in which the Planner changed the program."""
        own = {version.number for version in self._journal.versions(self._run_id) if version.is_watched}
        return own & {attempt.version for attempt in self._journal.attempts(self._run_id) if attempt.planned}

    def _time_to_go_on(self, run: Run) -> float:
        """When to rerun even if no file changes."""
        kind = run.error.type if run.error else ""
        if kind in _OUTAGES:
            return self._retry_time()
        self._retry_seconds = _FIRST_RETRY_SECONDS
        if kind != "BudgetSpent":
            return math.inf
        freed = min((spent.time for spent in run.replay.spent), default=time.time()) + DAY
        self._say(f"The budgets hold for each 24 hours. It goes on at {time.strftime('%H:%M', time.localtime(freed))}")
        return freed

    def _retry_time(self) -> float:
        seconds = self._retry_seconds
        self._retry_seconds = min(2 * seconds, _LAST_RETRY_SECONDS)
        self._say(f"It tries again in {seconds} s")
        return time.time() + seconds

    def _next_change(self, at_the_latest: float) -> list[str]:
        """An event is only a reason to look: the files are compared with what the run saw, so none can be missed."""
        changed: list[str] = []
        while not (changed or self._ended.stop) and time.time() < at_the_latest:
            changed = self._until_an_event(at_the_latest)
        deadline = time.monotonic() + _SETTLE_ROUNDS * self._settle
        waited_for: list[str] = []
        while changed != waited_for and time.monotonic() < deadline and not self._ended.stop:
            waited_for = changed
            self._inputs.wait_for(changed, self._ended, deadline - time.monotonic())
            changed = self._inputs.changed() or changed
        return changed

    def _until_an_event(self, at_the_latest: float) -> list[str]:
        """The folders are watched anew after each, since a new folder may have taken the place of one."""
        folders = self._inputs.folders()
        looked = -math.inf
        asked = -math.inf
        for has_event in self._ticks(folders):
            now = time.monotonic()
            must_look = has_event or now - looked > _LOOK_SECONDS
            if must_look or now - asked > _JOURNAL_SECONDS:
                asked = now
                if self._has_taken_in_other_commands():
                    break
            if must_look:
                looked = now
                changed = self._inputs.changed()
                if changed or has_event or self._inputs.folders() != folders:
                    return changed
            if time.time() >= at_the_latest:
                break
        return []

    def _has_taken_in_other_commands(self) -> bool:
        """What a `correct` or a `revert` wrote is the run's own. After an `amend` it may read other files."""
        while self._journal.database.is_locked(self._run_id):
            if self._ended.aborted.wait(_TICK_MILLISECONDS / 1000):
                return False
        run = self._stored()
        if (run.version, run.status) == (self._run.version, self._run.status):
            return False
        self._run = run
        version = Versions(self._journal, run).current
        if _program_of(run, version) != self._program:
            self._inputs.widen(run.settings, max(version.created, self._journal.attempts(run.id)[-1].started))
        workspace = run.settings.workspace
        if folder := stores(self._journal.run_folder(run.id), workspace).get(workspace):
            with recovered(folder, workspace) as (store, _):
                self._inputs.accept_own_changes(partial(is_left_by_run, store, workspace, read_at=None, sha256=None))
        return True

    def _ticks(self, folders: set[str]) -> Iterator[bool]:
        """Whether anything happened, twice a second. Past the system's limit on watches, it is every few seconds."""
        try:
            events = watchfiles.watch(
                *folders,
                watch_filter=None,
                debounce=_TICK_MILLISECONDS,
                step=200,
                stop_event=self._ended.aborted,
                rust_timeout=_TICK_MILLISECONDS,
                yield_on_timeout=True,
                recursive=False,
                ignore_permission_denied=True,
            )
            yield from map(bool, events)
        except (OSError, RuntimeError):  # or a folder has just gone
            if not self._ended.aborted.wait(2):
                yield True


def _program_of(run: Run, version: Version) -> object:
    """All that decides which files a run reads, but for the files themselves."""
    return version.code, version.bundle, run.target, run.settings.workspace, run.settings.allow
