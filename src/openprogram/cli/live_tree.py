"""The tree of a run's calls, redrawn at a terminal as they start and end."""

import threading
import time
from dataclasses import dataclass, field
from typing import Any, Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from openprogram.cli.plain_lines import MAX_FAILED_ITEMS, PlainLines, announcement, label, short_outcome, timing
from openprogram.core.text import one_line, printable
from openprogram.host.state.events import Event
from openprogram.journal.views import CallInfo

_MARKS = {"done": ("✓", "green"), "failed": ("✗", "red"), "uncertain": ("✗", "red"), "asked": ("?", "yellow")}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MAX_CHILDREN = 200
_MAX_RUNNING_ITEMS = 5


@dataclass
class _Item:
    call: CallInfo
    since: float = field(default_factory=time.monotonic)
    children: "dict[int, _Item]" = field(default_factory=dict)


class LiveTree(PlainLines):
    """A call at the top level scrolls away with all below it when it ends, so only open calls are redrawn."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._live = Live(console=self._console, transient=True, refresh_per_second=8, redirect_stdout=False)
        self._live.update(self)
        self._state = threading.RLock()
        self._open: dict[int | None, _Item] = {}
        self._top: dict[int, _Item] = {}
        self._streamed = ""
        self._printed = ""
        self._bar: Table | None = None
        self._ask = self.asker
        self.asker = self._ask_without_the_tree if self._ask else None

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()
        for item in self._top.values():
            self._console.print(*self._lines(item, ""), sep="\n", no_wrap=True, overflow="ellipsis")
        if self._printed:
            self._console.print(self._printed)

    def _ask_without_the_tree(self, question: str, options: list[str] | None) -> str | None:
        self._live.stop()
        try:
            return self._ask(question, options) if self._ask else None
        finally:
            self._live.start()

    def tell(self, event: Event) -> None:
        if event.type == "progress":
            self._show_progress(event)
        elif event.call and event.type in ("start", "end"):
            with self._state:
                finished = self._update(event.call, started=event.type == "start")
                lines = self._lines(finished, "") if finished else []
            if lines:
                self._console.print(Group(*lines))
        elif event.type == "text":
            self._streamed = (self._streamed + event.text)[-200:]
        elif event.type == "reset":
            self._streamed = ""
        elif event.type == "print":
            *whole, self._printed = (self._printed[-10_000:] + printable(event.text)).split("\n")
            if whole:
                self._console.print("\n".join(whole), soft_wrap=True)
        elif event.type == "plan":
            code = printable(event.text.rstrip())
            self._console.print(Syntax(code, "python", theme="ansi_dark", line_numbers=True, word_wrap=True, padding=1))
        elif line := announcement(event):
            self._console.print(line, style="bold" if event.type == "attempt" else "yellow")

    def _show_progress(self, event: Event) -> None:
        figures: Any = event.call.result if event.call else {"total": None, "finished": 0}
        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(figures["total"], figures["finished"], width=24), event.text)
        if event.call and event.call.seconds is not None:
            self._bar = None
            self._console.print(event.text)
        else:
            self._bar = bar

    def _update(self, call: CallInfo, *, started: bool) -> _Item | None:
        """Put the call in the tree. Returns its entry if it is a top-level call that has ended."""
        outer = self._open.get(call.parent)
        item = self._open.pop(call.id, None) or _Item(call)
        item.call = call if started else self.mark_replayed(call)
        if started:
            self._open[call.id] = item
        if call.kind == "model":
            self._streamed = ""
            if outer:
                return None
        siblings = outer.children if outer else self._top
        siblings[call.id] = item
        if call.kind == "item" and not started:  # the bar stands for the items that went well
            if call.error:
                self._failed_items += 1
            if not call.error or self._failed_items > MAX_FAILED_ITEMS:
                del siblings[call.id]
        if len(siblings) > _MAX_CHILDREN:
            oldest_ended = next((key for key in siblings if key not in self._open), None)
            if oldest_ended:
                del siblings[oldest_ended]
        if started or outer:
            return None
        return self._top.pop(call.id, None)

    def _lines(self, item: _Item, indent: str) -> list[Text]:
        children = list(item.children.values())
        if item.call.trait == "batch":
            ended = [child for child in children if child.call.state != "open"]
            running = [child for child in children if child.call.state == "open"]
            children = ended + running[:_MAX_RUNNING_ITEMS]
        lines = [self._own_line(item, indent)]
        for child in children:
            lines += self._lines(child, f"{indent}  ")
        return lines

    def _own_line(self, item: _Item, indent: str) -> Text:
        call = item.call
        mark, colour = _MARKS.get(call.state, ("■", "yellow"))
        took = timing(call)
        if call.state == "open":
            waited = time.monotonic() - item.since
            mark = _SPINNER[int(waited * 8) % len(_SPINNER)]
            colour = "cyan"
            took = f"{waited:.0f} s"
        room = max(24, self._console.width - len(indent) - 14)
        outcome = short_outcome(call, room // 2)
        suffix = f" → {outcome}" if outcome else ""
        text = Text(label(call, room))
        text.truncate(room - Text(suffix).cell_len, overflow="ellipsis")
        text.stylize("bold", 0, len(call.name))
        line = Text.assemble(indent, (mark, colour), " ", text, (suffix, colour), (f"  {took}", "dim"))
        line.no_wrap = True
        line.overflow = "ellipsis"
        return line

    def __rich__(self) -> Group:
        with self._state:
            lines: list[RenderableType] = [line for item in self._top.values() for line in self._lines(item, "")]
        if self._streamed:
            lines.append(Text(f"  {one_line(self._streamed[-70:], 70)}", "dim", no_wrap=True))
        if self._bar:
            lines.append(self._bar)
        return Group(*lines[-max(3, self._console.height - 2) :])
