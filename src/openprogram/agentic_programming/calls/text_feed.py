"""`on_text=` and `on_reset=`: one call's text, handed to its caller as it arrives."""

from collections.abc import Callable
from contextvars import ContextVar

from openprogram.agentic_programming.context.bridge import call_back
from openprogram.agentic_programming.context.scope import current

OnText = Callable[[str], object]
OnReset = Callable[[], object]


class TextFeed:
    """The text of an `llm` or `agent` call: the replies that were kept, and then the one that is arriving."""

    def __init__(self, on_text: OnText | None, on_reset: OnReset | None) -> None:
        for name, callback in (("on_text", on_text), ("on_reset", on_reset)):
            if callback is not None and not callable(callback):
                raise TypeError(f"{name} must be a function, not {type(callback).__name__}")
        self.on_text = on_text
        self._on_reset = on_reset
        self._kept: list[str] = []
        self._arriving: list[str] = []
        self._shown_already = ""  # of a dropped try, where there is no `on_reset` to take it back

    def add(self, piece: str) -> None:
        self._arriving.append(piece)
        shown = self._shown_already
        if shown.startswith(piece):
            self._shown_already = shown[len(piece) :]
            return
        self._shown_already = ""
        if piece.startswith(shown):
            self._send(piece[len(shown) :])
        else:
            self._send("\n\n" + "".join(self._arriving))

    def start_over(self) -> None:
        """Drop the reply that was arriving, since it is tried again."""
        dropped = "".join(self._arriving)
        self._arriving = []
        if dropped and self._on_reset:
            self._call(self._on_reset)
            self._send("".join(self._kept))
        else:
            self._shown_already = dropped + self._shown_already

    def keep(self, text: str) -> None:
        """Complete the reply. All of it is still to be sent if it was replayed or did not stream."""
        arrived = "".join(self._arriving)
        if text.startswith(arrived):
            self.add(text[len(arrived) :])
        elif text.strip() != arrived.strip():
            self.start_over()
            self.add(text)
        if self._shown_already and text:  # the dropped try went on for longer
            self._send(f"\n\n{text}")
        self._kept.append(text)
        self._arriving = []
        self._shown_already = ""

    def _send(self, text: str) -> None:
        if text and self.on_text:
            self._call(self.on_text, text)

    def _call(self, callback: Callable[..., object], *arguments: str) -> None:
        try:
            call_back(callback, *arguments)
        except Exception as error:  # the reply is paid for, so it must still be recorded and returned
            self.on_text = self._on_reset = None
            current().host.warn(f"on_text or on_reset raised {error!r}, and was not called again")


listening: ContextVar[TextFeed | None] = ContextVar("listening", default=None)
"""The feed of the request that is being made. A host in the same process streams the reply into it."""
