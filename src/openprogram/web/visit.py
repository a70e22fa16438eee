"""What a page or an action is given, and what it gives back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar
from urllib.parse import quote, urlencode

from starlette.datastructures import ImmutableMultiDict

from openprogram.errors import Refused
from openprogram.journal import Journal, Run, open_journal

T = TypeVar("T")


@dataclass(frozen=True)
class Site:
    port: int
    token: str
    cluster: bool

    def journal(self) -> Journal:
        return open_journal(shared=self.cluster)

    def url(self, *path: str, **query: object) -> str:
        """An address on this site. Parameters that are empty are left out."""
        given = {name: value for name, value in query.items() if value}
        parts = "/".join(quote(part, safe="", errors="replace") for part in path)
        return f"/{parts}?{urlencode({**given, 'token': self.token}, errors='replace')}"


@dataclass(frozen=True)
class Visit:
    """One request. `values` is its query or, for a POST, its form."""

    site: Site
    journal: Journal
    values: ImmutableMultiDict[str, str]

    def text(self, name: str) -> str:
        return self.values.get(name, "").strip()

    def number(self, name: str) -> int | None:
        text = self.text(name)
        if text and not (text.isdecimal() and len(text) < 18):
            raise Refused(f"{name} must be a whole number, not {text[:50]!r}")
        return int(text) if text else None

    def run(self, run_id: str) -> Run:
        run = self.journal.find(run_id)
        if run is None:
            raise NotFound(f"There is no run {run_id[:200]!r}. It may have been removed.")
        return run

    def page_of(self, rows: Sequence[T], size: int, position: int = 0) -> "Slice[T]":
        """The page that was asked for, or else the one with the row at `position`."""
        pages = math.ceil(len(rows) / size)
        page = max(1, min(self.number("page") or position // size + 1, pages))
        return Slice(rows[(page - 1) * size : page * size], page, pages, len(rows))


@dataclass(frozen=True)
class Slice(Generic[T]):
    rows: Sequence[T]
    page: int
    pages: int
    total: int


@dataclass(frozen=True)
class Page:
    template: str
    context: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Notice:
    """What came of an action. `link` is an address and its label."""

    tone: Literal["good", "bad"]
    title: str
    lines: tuple[str, ...] = ()
    output: str = ""
    link: tuple[str, str] | None = None


@dataclass(frozen=True)
class Download:
    name: str
    media_type: str
    content: bytes


@dataclass(frozen=True)
class Redirect:
    address: str


class NotFound(Refused):
    """The run or the package that an address names is not there."""
