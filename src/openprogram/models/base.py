"""What a model provider is."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from openprogram.core.protocol import ModelInfo, ModelRequest, Reply


def _ignore(value: object = None) -> None:
    return None


@dataclass(frozen=True)
class Bill:
    """What one reply used. `cost` is in US dollars, and None when the price is unknown."""

    input_tokens: int
    output_tokens: int
    cost: float | None

    @classmethod
    def of(cls, reply: Reply) -> "Bill":
        return cls(reply.input_tokens, reply.output_tokens, reply.cost)


@dataclass(frozen=True)
class Control:
    """A live request's link to its caller. The callbacks may run on any thread, and must not block.

    Setting `aborted` ends the request: `complete` closes its connection and raises `Cancelled`. `on_text` gets each
    piece of the reply, `on_reset` says that the pieces so far are void, and `on_notice` tells of a wait or a retry.
    `on_discarded` gets the bill of each whole reply other than the one that is returned, such as a refusal.
    """

    aborted: threading.Event = field(default_factory=threading.Event)
    on_text: Callable[[str], None] = _ignore
    on_notice: Callable[[str], None] = _ignore
    on_reset: Callable[[], None] = _ignore
    on_discarded: Callable[[Bill], None] = _ignore


class Provider(Protocol):
    """One model. Making one is cheap: SDKs are imported, and servers started, by the first `complete`."""

    @property
    def info(self) -> ModelInfo: ...

    def check(self) -> None:
        """Raise `Refused` if a key, an extra, a file or the user's consent is missing. Sends nothing."""

    def is_priced(self) -> bool:
        """Whether replies will have a cost."""

    def complete(self, request: ModelRequest, control: Control) -> Reply:
        """Answer, from any thread. Raises `ModelError` for a rejected request, `ProviderUnavailable` for an outage."""

    def close(self) -> None:
        """Let go of connections and child processes."""


def load_early(provider: Provider, control: Control) -> None:
    """Say that a request will come soon. Only a provider that is slow to start has such a method."""
    if begin := getattr(provider, "load_early", None):
        begin(control)


def cost_of(provider: Provider, input_tokens: int, output_tokens: int) -> float:
    """What so many tokens would cost. A provider that cannot tell in advance has no such method."""
    tell = getattr(provider, "cost_of", None)
    return float(tell(input_tokens, output_tokens)) if tell else 0.0
