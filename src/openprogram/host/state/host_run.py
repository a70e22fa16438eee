"""A claimed run in this process: what all its attempts share."""

import threading
from dataclasses import dataclass, field

from openprogram.core.settings import Settings
from openprogram.host.state.events import Asker, Event, EventType, Listener
from openprogram.host.state.limits import Latch
from openprogram.host.state.model_pool import ModelPool
from openprogram.journal import Claim, Journal
from openprogram.journal.views import CallInfo

MAX_WARNINGS = 100


@dataclass
class HostRun:
    journal: Journal
    claim: Claim
    models: ModelPool
    listener: Listener | None = None
    asker: Asker | None = None
    latch: Latch = field(default_factory=Latch)
    shares_process: bool = False
    default_model_refusal: str = ""  # why a request that names no model must not be sent
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def id(self) -> str:
        return self.claim.run.id

    @property
    def settings(self) -> Settings:
        return self.claim.run.settings

    def emit(self, kind: EventType, text: str = "", call: CallInfo | None = None) -> None:
        if listener := self.listener:
            try:
                listener(Event(kind, self.id, text, call))
            except Exception as error:  # it must not become the failure of the call that it was told of
                self.drop_listener(error)

    def drop_listener(self, error: Exception) -> None:
        self.listener = None
        self.warn(f"on_event raised {error!r}, and was not called again")

    def warn(self, message: str) -> None:
        warnings = self.claim.run.warnings
        with self._lock:
            if len(warnings) == MAX_WARNINGS:
                message = "Further warnings were left out"
            if message in warnings or len(warnings) > MAX_WARNINGS:
                return
            warnings.append(message)
        self.emit("warning", message)
