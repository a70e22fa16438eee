"""A claimed run in this process: what all its attempts share."""

from dataclasses import dataclass, field
from functools import cached_property

from openprogram.core.notices import Notice
from openprogram.core.settings import Settings
from openprogram.host.state.events import Asker, Event, EventType, Listener
from openprogram.host.state.limits import Latch
from openprogram.host.state.model_pool import ModelPool
from openprogram.host.state.notices import Notices
from openprogram.journal import Claim, Journal
from openprogram.journal.views import CallInfo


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

    @cached_property
    def notices(self) -> Notices:
        return Notices(self.claim.run)

    def warn(self, notice: str | Notice) -> None:
        if warning := self.notices.add(notice):
            self.emit("warning", warning)
