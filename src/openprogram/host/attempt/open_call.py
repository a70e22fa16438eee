"""A call of the graph that has begun and has not ended."""

from dataclasses import dataclass

from openprogram.core.notices import Notice
from openprogram.host.attempt.item_log import LoggedItem
from openprogram.host.replay.branch import Branch
from openprogram.journal import StoredCall


@dataclass(slots=True)
class OpenCall:
    """One that is `stopped` had a `Stop` raised inside it, so whatever it returns is no outcome."""

    row: StoredCall
    outer: "OpenCall | None"
    branch: Branch
    in_agent: bool
    in_tool: bool
    item: LoggedItem | None
    is_stored: bool = False
    path: str | None = None
    forks: dict[int, Branch] | None = None
    files_read: dict[str, str] | None = None
    stopped: bool = False
    corrected: bool = False
    warnings: tuple[str | Notice, ...] = ()
    start_event_deferred: bool = False
