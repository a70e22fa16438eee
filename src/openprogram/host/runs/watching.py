"""`watch`: rerun a run whenever the files that it reads or lists change."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import watchfiles

from openprogram.core.text import listed
from openprogram.errors import Refused
from openprogram.host.edits.rewind import Rewind
from openprogram.host.edits.versions import Versions
from openprogram.host.runs.drive import drive
from openprogram.host.runs.history import version_json
from openprogram.host.runs.prepare import prepare_resume
from openprogram.host.runs.pruning import prune
from openprogram.host.runs.resuming import when_free
from openprogram.host.state.inputs_seen import InputsSeen
from openprogram.host.state.limits import Latch
from openprogram.journal import Claim, Journal, Run
from openprogram.journal.rows import DAY
from openprogram.journal.store import Busy

_FIRST_RETRY_SECONDS = 30
_LAST_RETRY_SECONDS = 1800
_LOOK_SECONDS = 60  # a network drive reports no changes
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
        self._inputs = InputsSeen(journal.get(run_id).settings.changed(given), settle)
        self._ended = Latch()
        self._latch = Latch()
        self._retry_seconds = _FIRST_RETRY_SECONDS

    def stop(self) -> None:
        """It may be called from a signal handler."""
        self._ended.cancel()
        self._latch.cancel()

    def rounds(self) -> Iterator[Round]:
        """The first takes what came while nobody watched. If that one is refused, so is the watch."""
        release = self._journal.database.lock(f"{self._run_id} watched")
        if release is None:
            raise Refused(f"Run {self._run_id} is being watched already")
        try:
            yield from self._rounds()
        finally:
            release()

    def _rounds(self) -> Iterator[Round]:
        changed: list[str] | None = None
        while not self._ended.stop:
            try:
                latest = self._rerun(changed or [])
            except Refused as refusal:
                if self._ended.stop:
                    return
                if changed is None or self._journal.find(self._run_id) is None:
                    raise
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

    def _places(self) -> list[str]:
        uses = self._inputs.uses
        return [use.name for use in uses if use.kind != "file"] or [use.name for use in uses]

    def _rerun(self, changed: list[str]) -> Round:
        def prepare(journal: Journal) -> Claim:
            self._inputs.begin_rerun()
            wanted = Rewind(rerun=True)
            return prepare_resume(journal, self._run_id, self._given, wanted, watched=listed(changed) or "a check")

        self._latch = Latch()
        claim = when_free(prepare, self._say, self._ended)(self._journal)
        if self._ended.stop:
            self._latch.cancel()
        run = drive(self._journal, claim, latch=self._latch, inputs_seen=self._inputs)
        self._inputs.end_rerun(has_returned=run.has_returned)
        versions = Versions(self._journal, run)
        return Round(run, version_json(versions, versions.all()[-1]))

    def _prune(self, run: Run) -> None:
        """Only the watch's own versions go. Until a rerun reaches its end, it may need any reply that was paid for."""
        with contextlib.suppress(Busy):
            prune(
                self._journal,
                self._run_id,
                self._keep,
                may_go=lambda version: version.is_watched and (run.has_returned or not version.usage.model_requests),
            )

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
            folders = self._inputs.folders()
            looked = -math.inf
            for has_event in self._ticks(folders):
                if time.time() >= at_the_latest:
                    break
                if has_event or time.monotonic() - looked > _LOOK_SECONDS:
                    looked = time.monotonic()
                    self._journal.get(self._run_id)  # it may have been removed
                    changed = self._inputs.changed()
                    if changed or self._inputs.folders() != folders:
                        break
        deadline = time.monotonic() + _SETTLE_ROUNDS * self._settle
        waited_for: list[str] = []
        while changed != waited_for and time.monotonic() < deadline and not self._ended.stop:
            waited_for = changed
            self._inputs.wait_for(changed, self._ended, deadline - time.monotonic())
            changed = self._inputs.changed() or changed
        return changed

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
