"""What a run has to tell besides its result: a warning, or that something is missing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Lack = Literal["item", "check", "value", "file", "page", "input", "correction", "send", "plan"]


@dataclass(frozen=True, slots=True)
class Notice:
    """Warnings with the same `cause` are shown as one, which names what each is `about`.

    If it is `missing` something, that makes the run incomplete. `--retry-failed` asks again for the replies in `blame`,
    and `allow` is a permission that would mend it. One that `is_withdrawn` takes back the earlier one of its cause.
    """

    text: str
    about: str = ""
    cause: str = ""
    missing: Lack | None = None
    blame: tuple[int, ...] = ()
    allow: str = ""
    is_withdrawn: bool = False

    def __str__(self) -> str:
        return self.text


def lacks_something(outcome: Mapping[str, Any]) -> bool:
    """Whether a stored outcome holds a notice of something missing."""
    return any(isinstance(notice, dict) and notice.get("missing") for notice in outcome.get("warnings", ()))
