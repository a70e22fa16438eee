"""Spare the model from reading the same start of a prompt twice.

The server holds one prompt's state. Fixed messages are saved in the user's cache, for every later process. Any other
state that is about to be lost is parked in the server's private folder, and goes with the server.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from itertools import count
from pathlib import Path

from openprogram.core.sequences import common_prefix_length
from openprogram.core.settings import cache_folder
from openprogram.embedded.engine.prompt import Prompt
from openprogram.embedded.engine.server import Server
from openprogram.errors import ModelError, ProviderUnavailable

SAVED_BYTES = 1 << 30
PARKED_BYTES = 1 << 29
_WORTH_SAVING = 24  # tokens
_WORTH_PARKING = 96

Tokens = tuple[int, ...]


class DamagedState(ProviderUnavailable):
    """The server died of a saved state, which has now been deleted."""


class Prefixes:
    """Decides what the server holds before each request. Not for two threads at once."""

    def __init__(self, server: Server, model: Path) -> None:
        self._server = server
        self._identity = f"{model} {model.stat().st_size} {model.stat().st_mtime_ns} {version('xllamacpp')}"
        self._held = Prompt((), 0)
        self._parked: dict[Path, Tokens] = {}
        self._numbers = count()

    def prepare(self, prompt: Prompt, read: Callable[[Tokens], object]) -> None:
        """Give the server the longest known start of `prompt`. `read` makes it read tokens that must be saved."""
        fixed = prompt.tokens[: prompt.fixed] if prompt.fixed >= _WORTH_SAVING else ()
        saved = cache_folder() / "prefixes" / hashlib.sha256(f"{self._identity} {fixed}".encode()).hexdigest()
        kept = common_prefix_length(self._held.tokens, prompt.tokens)
        if len(self._held.tokens) - max(kept, self._held.fixed) >= _WORTH_PARKING:
            self._park()
        self._held = Prompt((), 0)
        known = {
            file: common_prefix_length(tokens, prompt.tokens) for file, tokens in self._parked.items() if file.exists()
        }
        if fixed and saved.exists():
            known = {saved: len(fixed), **known}
        best = max(known, key=known.__getitem__, default=None)
        if best and known[best] > kept + 4:
            self._restore(best)
        if fixed and not saved.exists():
            read(fixed)
            self._save(saved, SAVED_BYTES)

    def note(self, prompt: Prompt) -> None:
        """Say that the server has now read `prompt`."""
        self._held = prompt

    def _park(self) -> None:
        for file, tokens in list(self._parked.items()):
            if not file.exists() or self._held.tokens[: len(tokens)] == tokens:
                file.unlink(missing_ok=True)
                del self._parked[file]
        file = self._server.scratch / "parked" / str(next(self._numbers))
        self._save(file, PARKED_BYTES)
        self._parked[file] = self._held.tokens

    def _save(self, file: Path, limit: int) -> None:
        partial = file.with_suffix(f".{os.getpid()}")
        with suppress(OSError, ModelError):  # a full or read-only cache costs only time
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                self._transfer("save", partial)
                partial.replace(file)
            finally:
                partial.unlink(missing_ok=True)
            _trim(file.parent, limit)

    def _restore(self, file: Path) -> None:
        with suppress(OSError):
            try:
                self._transfer("restore", file)
                os.utime(file)
            except ModelError:
                file.unlink()
            except ProviderUnavailable as error:
                file.unlink()
                raise DamagedState(str(error)) from None

    def _transfer(self, action: str, file: Path) -> None:
        link = self._server.scratch / "state"  # the server takes only a bare name in its own folder
        link.unlink(missing_ok=True)
        link.symlink_to(file)
        self._server.call(f"/slots/0?action={action}", {"filename": link.name})


def _trim(folder: Path, limit: int) -> None:
    """Delete the files that were used longest ago."""
    for file in sorted(folder.iterdir(), key=lambda file: -file.stat().st_mtime_ns):
        limit -= file.stat().st_size
        if limit < 0:
            file.unlink()
