"""Whether a run is being watched, and how another process ends the watch."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from openprogram.errors import Refused
from openprogram.journal import Journal

_STOP = "watch-stop"
_ENDING = "watch-ending"
_LOOK_SECONDS = 0.25


def is_watched(journal: Journal, run_id: str) -> bool:
    return journal.database.is_locked(_lock_name(run_id))


@contextlib.contextmanager
def watched(journal: Journal, run_id: str, stop: Callable[[], None]) -> Iterator[None]:
    """Hold the run's one watch. `stop` is called, on another thread, if someone asks for that."""
    request = journal.run_folder(run_id) / _STOP
    if not is_watched(journal, run_id):
        request.unlink(missing_ok=True)  # it was meant for an earlier watch
    release = journal.database.lock(_lock_name(run_id))
    if release is None:
        raise Refused(f"Run {run_id} is being watched already")
    ended = threading.Event()

    def listen() -> None:
        while not ended.wait(_LOOK_SECONDS):
            if request.exists():
                stop()

    try:
        (journal.run_folder(run_id) / _ENDING).unlink(missing_ok=True)
        threading.Thread(target=listen, daemon=True).start()
        yield
    finally:
        ended.set()
        release()


def ask_to_stop(journal: Journal, run_id: str) -> None:
    _write(journal, run_id, _STOP, "")


def note_ending(journal: Journal, run_id: str, cause: str) -> None:
    """For a watch that has no terminal to say why it ended."""
    _write(journal, run_id, _ENDING, cause)


def ending(journal: Journal, run_id: str) -> str:
    try:
        return (journal.run_folder(run_id) / _ENDING).read_text(encoding="utf-8")
    except FileNotFoundError:
        return ""


def _write(journal: Journal, run_id: str, name: str, text: str) -> None:
    journal.get(run_id)  # a removed run must get no folder
    folder = journal.run_folder(run_id)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    (folder / name).write_text(text, encoding="utf-8", errors="backslashreplace")


def _lock_name(run_id: str) -> str:
    return f"{run_id} watched"
