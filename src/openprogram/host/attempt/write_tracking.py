"""Telling the tracker behind `diff` and `undo` when an attempt writes."""

import threading
from typing import TYPE_CHECKING

from openprogram.errors import JournalError, JournalUnavailable
from openprogram.host.state.host_run import HostRun

if TYPE_CHECKING:
    from openprogram.changes import Tracker


class WriteTracking:
    """A `path` of None stands for any file. The tracker is loaded by the first write."""

    def __init__(self, run: HostRun) -> None:
        self._run = run
        self._lock = threading.Lock()
        self._tracker: Tracker | None = None

    def before(self, path: str | None) -> None:
        run = self._run
        if not run.settings.may_change_workspace:
            return
        try:
            with self._lock:
                if self._tracker is None:
                    from openprogram import changes

                    folder = run.journal.run_folder(run.id)
                    self._tracker = changes.Tracker(folder, run.settings.workspace, run.claim.run.version)
            self._tracker.before(path)
        except JournalError as error:
            run.latch.halt(JournalUnavailable(str(error)))

    def after(self, path: str | None) -> None:
        if self._tracker:
            try:
                self._tracker.after(path)
            except JournalError as error:  # the call itself is on record, so only the next one is refused
                self._run.latch.set(JournalUnavailable(str(error)))

    def reading(self, path: str | None) -> None:
        if self._tracker:
            try:
                self._tracker.reading(path)
            except JournalError as error:
                self._run.latch.halt(JournalUnavailable(str(error)))

    def close(self) -> None:
        if self._tracker:
            try:
                self._tracker.close()
            except JournalError as error:
                self._run.warn(f"`diff` and `undo` may miss the last changes: {error}")
