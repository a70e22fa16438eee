"""A claimed run in this process: what all its attempts share."""

from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import TYPE_CHECKING

from openprogram.core.notices import Notice
from openprogram.core.settings import Settings
from openprogram.host.state.events import Asker, Event, EventType, Listener
from openprogram.host.state.limits import Latch
from openprogram.host.state.model_pool import ModelPool
from openprogram.host.state.notices import Notices
from openprogram.journal import Claim, Journal, Usage
from openprogram.journal.views import CallInfo

if TYPE_CHECKING:
    from openprogram.host.state.inputs_seen import InputsSeen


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
    inputs_seen: "InputsSeen | None" = None  # if it is being watched

    @property
    def id(self) -> str:
        return self.claim.run.id

    @property
    def settings(self) -> Settings:
        return self.claim.run.settings

    @property
    def budget_used(self) -> Usage:
        """Since the latest rerun. For a run that is being watched, in the 24 hours before that too."""
        run = self.claim.run
        earlier = [spent.usage for spent in run.replay.spent] if self.inputs_seen else []
        return reduce(Usage.plus, earlier, run.usage)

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
