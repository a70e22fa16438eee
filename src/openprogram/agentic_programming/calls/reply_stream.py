"""A live reply as events: its text without the reasoning that leads it, resets, and notices."""

from collections.abc import Callable
from typing import Literal

from openprogram.agentic_programming.calls.reasoning import CLOSING, after_reasoning, may_be_reasoning
from openprogram.agentic_programming.calls.text_feed import TextFeed

_NEAR = 40  # characters; the answer's start is decided this close to the reply's start or to a closing tag


class ReplyStream:
    """Turns what a provider sends into events for `emit`, and gives the text to the caller's `feed` too."""

    def __init__(self, emit: Callable[[Literal["text", "reset", "notice"], str], None], feed: TextFeed | None) -> None:
        self._emit = emit
        self._feed = feed
        self._pieces: list[str] = []
        self._tail = ""
        self._sent: list[str] = []

    def add(self, piece: str) -> None:
        is_at_start = len(self._tail) < _NEAR
        self._pieces.append(piece)
        self._tail = self._tail[-_NEAR:] + piece
        if is_at_start or CLOSING.search(self._tail):
            so_far = "".join(self._pieces)
            self._show("" if may_be_reasoning(so_far) else after_reasoning(so_far))
        elif self._sent:
            self._send(piece)

    def reset(self) -> None:
        self._pieces = []
        self._tail = ""
        self._show("")

    def notice(self, text: str) -> None:
        self._emit("notice", text)

    def finish(self, text: str) -> None:
        """Make the events add up to the whole reply, also where the provider does not stream."""
        answer = after_reasoning(text)
        if answer.strip() != "".join(self._sent).strip():
            self._show(answer)

    def _show(self, answer: str) -> None:
        sent = "".join(self._sent)
        if not answer.startswith(sent):
            self._sent = []
            sent = ""
            self._emit("reset", "")
            if self._feed:
                self._feed.start_over()
        self._send(answer[len(sent) :])

    def _send(self, piece: str) -> None:
        if piece:
            self._sent.append(piece)
            self._emit("text", piece)
            if self._feed:
                self._feed.add(piece)
