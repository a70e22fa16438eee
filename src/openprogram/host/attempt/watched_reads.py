"""Tells `watch` what an attempt is about to read, and which changes were the run's own."""

from typing import TYPE_CHECKING

from openprogram.core.protocol import Access, Call
from openprogram.host.state.host_run import HostRun
from openprogram.host.state.inputs_seen import InputsSeen, Use, everything

if TYPE_CHECKING:
    from openprogram.host.attempt.files import Files


class WatchedReads:
    """What a command reads is unknown, so it counts as every file."""

    def __init__(self, run: HostRun, seen: InputsSeen, files: "Files | None") -> None:
        self._run = run
        self._seen = seen
        self._files = files

    def before_call(self, call: Call) -> None:
        if call.trait == "command":
            self._note_everything()
        elif call.file and call.effect == "read":
            self._note(Use("pattern" if call.file.is_glob else "file", call.file.path), reads=call.trait != "listing")

    def before_touch(self, real_path: str, access: Access) -> None:
        root = self._run.settings.workspace
        name = "." if real_path == root else real_path.removeprefix(f"{root}/")
        if access == "anything":
            self._note_everything()
        elif access == "list":
            self._note(Use("folder", name), reads=False)
        elif access in ("read", "look"):
            self._note(Use("file", name), reads=True)

    def end(self) -> None:
        self._seen.accept_own_changes(self._is_own)

    def _note_everything(self) -> None:
        for use in everything(self._run.settings):
            self._note(use, reads=True)

    def _note(self, use: Use, *, reads: bool) -> None:
        self._seen.note(use, self._run.latch, self._is_own, reads=reads)

    def _is_own(self, name: str) -> bool:
        return bool(self._files and self._files.is_as_left(name))
