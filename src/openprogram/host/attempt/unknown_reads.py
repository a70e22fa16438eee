"""Which files someone else has changed since a call that may have read any of them, such as a command."""

import contextlib
import threading
from typing import TYPE_CHECKING

from openprogram.host.attempt import surroundings
from openprogram.host.attempt.surroundings import Stamps
from openprogram.host.replay.records import Record
from openprogram.host.state.host_run import HostRun
from openprogram.journal import Attempt

if TYPE_CHECKING:
    from openprogram.host.attempt.files import Files


class UnknownReads:
    """It covers the workspace and the granted paths, less what Git ignores."""

    def __init__(self, run: HostRun, attempt: Attempt, files: "Files | None") -> None:
        self._run = run
        self._attempt = attempt
        self._files = files
        self._folder = run.journal.run_folder(run.id)
        self._lock = threading.Lock()
        self._is_saved = False
        self._now: Stamps | None = None
        self._changed: dict[int, dict[str, bool]] = {}

    def note(self) -> None:
        """Call this before such a call runs live."""
        with self._lock, contextlib.suppress(OSError):
            if not self._is_saved:
                self._is_saved = True
                if self._attempt.rerun:
                    surroundings.forget(self._folder)
                surroundings.save(self._folder, self._attempt.number, self._stamps())

    def changed_since(self, record: Record, *, new_files_too: bool) -> list[str]:
        attempt = record.row.attempt
        with self._lock:
            if attempt not in self._changed:
                self._changed[attempt] = self._differences(surroundings.load(self._folder, attempt))
        changed = [name for name, is_new in self._changed[attempt].items() if new_files_too or not is_new]
        return [name for name in changed if not (self._files and self._files.is_written_after(name, record))]

    def _differences(self, then: Stamps | None) -> dict[str, bool]:
        """For each file that is neither as it was nor as the run left it, whether it is someone else's new one."""
        if then is None:
            return {}
        now = self._now = self._now or self._stamps()
        files = self._files
        differing = sorted({name for name, _ in then.items() ^ now.items()})
        others = [name for name in differing if not (files and files.is_as_left(name))]
        return {name: name not in then and not (files and files.has_written(name)) for name in others}

    def _stamps(self) -> Stamps:
        from openprogram.tools import listing

        settings = self._run.settings
        names: set[str] = set()
        for place in (settings.workspace, *settings.grants.values("read"), *settings.grants.values("write")):
            try:
                files, links = listing.walk(place, lambda _: True)
                found = [f"{place}/{name}" for name in (*files, *links)]
            except OSError:
                found = [place]
            names.update(path.removeprefix(f"{settings.workspace}/") for path in found)
        return surroundings.stamps_of(settings.workspace, names)
