"""A run's progress as plain lines, for a pipe or a log."""

import sys
import threading
import time
from dataclasses import replace

from openprogram.core.text import count, item_label, one_line, printable
from openprogram.host.runs.terminal import terminal_asker
from openprogram.host.state.events import Event
from openprogram.journal.views import CallInfo, prompt_text

_MARKS = {"done": "ok", "failed": "failed", "uncertain": "failed", "asked": "waiting", "open": "running"}

_UNLISTED = ("model", "parallel")

_MAX_ITEMS_TO_LIST = 10

MAX_FAILED_ITEMS = 20

_PROGRESS_SECONDS = 5


def label(call: CallInfo, width: int) -> str:
    if call.kind == "item":
        return f"{one_line(call.name, 60)} {item_label(call.prompt, max(width, 20))}"
    if call.trait == "batch":
        return f"for_each {count(call.prompt['items'], 'item')}"
    prompt = "" if call.kind == "model" else one_line(prompt_text(call.prompt), width)
    return f"{one_line(call.name, 60)} {prompt}".rstrip()


def short_outcome(call: CallInfo, width: int) -> str:
    """What came of a call, where that is short enough to say: a verdict with its reason, or an error."""
    if call.error:
        return one_line(f"{call.error.type}: {call.error.message}", width)
    if call.trait == "verdict" and call.result is not None:
        return one_line(f"{call.result} ({call.note})" if call.note else str(call.result), width)
    return ""


def timing(call: CallInfo) -> str:
    if call.replayed:
        return "replayed"
    return "" if call.seconds is None else f"{call.seconds:.1f} s"


def call_line(call: CallInfo) -> str:
    outcome = short_outcome(call, 200)
    suffix = f" -> {outcome}" if outcome else ""
    state = ", ".join(filter(None, [_MARKS.get(call.state, call.state), timing(call)]))
    return f"{label(call, 80)}{suffix} [{state}]"


def announcement(event: Event) -> str | None:
    """The line for an event that is about the run rather than a call."""
    match event.type:
        case "attempt":
            return f"Run {event.run}"
        case "revision":
            return f"The draft failed, and goes back to the Planner. {printable(event.text)}"
        case "warning":
            return f"warning: {printable(event.text)}"
        case "notice":
            return printable(event.text)
    return None


class PlainLines:
    def __init__(self) -> None:
        self.asker = terminal_asker()
        self._lock = threading.Lock()
        self._mid_line = False
        self._all_replayed: dict[int | None, bool] = {}
        self._long_batches: set[int | None] = set()
        self._items: dict[int | None, CallInfo] = {}  # for each open call within an item, the outermost item
        self._failed_items = 0
        self._last_progress_line = ""
        self._last_progress_time = 0.0

    def mark_replayed(self, call: CallInfo) -> CallInfo:
        """A call that has ended counts as replayed if all the calls inside it were."""
        with self._lock:
            replayed = self._all_replayed.pop(call.id, call.replayed)
            if call.kind == "tool" and not call.replayed:
                replayed = False
            self._all_replayed[call.parent] = replayed and self._all_replayed.get(call.parent, True)
        return replace(call, replayed=replayed)

    def _call_line(self, call: CallInfo) -> str | None:
        """A call within an item is labelled with it. In a long batch only the first failed items get a line."""
        item = self._items.pop(call.id, None) or self._items.get(call.parent)
        if call.kind in _UNLISTED:
            return None
        if item and item.parent in self._long_batches:
            if call.id != item.id or not call.error or self._failed_items == MAX_FAILED_ITEMS:
                return None
            self._failed_items += 1
        if item and call.id != item.id:
            return f"[{item_label(item.prompt, 40)}] {call_line(call)}"
        return call_line(call)

    def _progress_line(self, event: Event) -> str | None:
        is_first_or_last = False
        if event.call:
            figures = event.call.result
            if figures["total"] > _MAX_ITEMS_TO_LIST:
                self._long_batches.add(event.call.id)
            is_first_or_last = event.call.seconds is not None or not figures["finished"]
        is_due = is_first_or_last or time.monotonic() - self._last_progress_time > _PROGRESS_SECONDS
        if event.text == self._last_progress_line or not is_due:
            return None
        self._last_progress_line = event.text
        self._last_progress_time = time.monotonic()
        return event.text

    def tell(self, event: Event) -> None:
        line = announcement(event)
        if event.type == "plan":
            line = printable(event.text.rstrip())
        elif event.type == "progress":
            line = self._progress_line(event)
        elif event.type == "end" and event.call:
            line = self._call_line(self.mark_replayed(event.call))
        elif event.type == "start" and event.call:
            call = event.call
            if call.kind == "item" or call.parent in self._items:
                self._items[call.id] = self._items.get(call.parent, call)
        with self._lock:
            if event.type == "print":
                sys.stderr.write(printable(event.text))
                self._mid_line = not event.text.endswith("\n")
            elif line:
                self.end_line()
                sys.stderr.write(f"{line}\n")
            sys.stderr.flush()

    def end_line(self) -> None:
        if self._mid_line:
            sys.stderr.write("\n")
        self._mid_line = False
