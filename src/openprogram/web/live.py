"""What the page shows of a run that the journal does not hold: replies as they stream, retries, and a sign of life.

The run's process writes them to a small file for each attempt, and the page reads it.
"""

import contextlib
import json
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from openprogram.host.state.events import Event, Listener
from openprogram.journal import Journal

_TICK_SECONDS = 0.25
_MAX_REPLY = 20_000
_MAX_CALLS_WITH_NOTICES = 200


@dataclass
class Live:
    """`replies` and `notices` are by the id of their model call. `seen` is when the process last wrote, or 0."""

    replies: dict[int, str] = field(default_factory=dict)
    notices: dict[int, list[str]] = field(default_factory=dict)
    seen: float = 0.0


def read_live(journal: Journal, run_id: str, attempt: int) -> Live:
    try:
        replies, notices, seen = json.loads(_file(journal, run_id, attempt).read_bytes())
    except (OSError, ValueError):
        return Live()
    return Live(dict(replies), dict(notices), seen)


@contextlib.contextmanager
def kept_live(journal: Journal, run_id: str, listener: Listener) -> Iterator[Listener]:
    """The listener, extended to keep the run's file up to date."""
    writer = _Writer(journal, run_id)
    stopped = threading.Event()

    def on_event(event: Event) -> None:
        writer.on_event(event)
        listener(event)

    def tick() -> None:
        while not stopped.wait(_TICK_SECONDS):
            writer.save()

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield on_event
    finally:
        stopped.set()
        thread.join()
        writer.start(0)


class _Writer:
    def __init__(self, journal: Journal, run_id: str) -> None:
        self._journal = journal
        self._run_id = run_id
        self._lock = threading.RLock()
        self._file: Path | None = None
        self._live = Live()
        self._open: set[int] = set()

    def on_event(self, event: Event) -> None:
        if event.type == "attempt":
            self.start(int(event.text))
        call = event.call
        if call is None or call.kind not in ("model", "tool") or call.replayed:
            return
        with self._lock:
            replies = self._live.replies
            notices = self._live.notices
            if event.type == "start":
                self._open.add(call.id)
            elif event.type == "text":
                replies[call.id] = (replies.get(call.id, "") + event.text)[-_MAX_REPLY:]
            elif event.type == "notice" and (call.id in notices or len(notices) < _MAX_CALLS_WITH_NOTICES):
                notices[call.id] = [*notices.get(call.id, [])[-9:], event.text]
            if event.type in ("reset", "end"):
                replies.pop(call.id, None)
            if event.type == "end":
                self._open.discard(call.id)

    def start(self, attempt: int) -> None:
        """Go on to that attempt, or with 0 to none. An attempt that ends keeps its file only for its notices."""
        with self._lock:
            if self._live.notices:
                self.save()
            elif self._file:
                with contextlib.suppress(OSError):
                    self._file.unlink()
                    self._file.parent.rmdir()
            self._file = _file(self._journal, self._run_id, attempt) if attempt else None
            self._live = Live()
            self._open = set()

    def save(self) -> None:
        with self._lock, contextlib.suppress(OSError):  # a full disk is the journal's to report
            if self._file and (self._open or self._live.notices):
                self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
                content = [list(self._live.replies.items()), list(self._live.notices.items()), time.time()]
                temporary = self._file.with_suffix(".new")
                temporary.write_text(json.dumps(content))
                temporary.replace(self._file)


def _file(journal: Journal, run_id: str, attempt: int) -> Path:
    return journal.run_folder(run_id) / "live" / f"{attempt}.json"
