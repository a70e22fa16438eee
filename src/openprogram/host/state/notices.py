"""A run's warnings, one for each cause, and the list of what is missing from its result."""

import threading
from dataclasses import dataclass, field
from typing import Any

from openprogram.core.notices import Notice
from openprogram.core.text import one_line
from openprogram.journal import Run

MAX_WARNINGS = 100
MAX_MISSING = 10_000
LATE_INPUT = Notice("The piped input came only after the run had begun, and was not read", "-", missing="input")

_MOST_NAMED = 10


@dataclass
class _Cause:
    first: str
    shown: str
    about: dict[str, None] = field(default_factory=dict)


class Notices:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._lock = threading.Lock()
        self._causes: dict[str, _Cause] = {}
        self._missing: dict[object, Notice] = {}

    def start_attempt(self) -> None:
        self._missing.clear()

    def add(self, notice: str | Notice) -> str | None:
        """Returns the warning, if it is a new one."""
        notice = Notice(notice) if isinstance(notice, str) else notice
        with self._lock:
            if notice.is_withdrawn:
                self._missing.pop((notice.missing, notice.cause), None)
                return None
            if notice.missing:
                self._missing.setdefault((notice.missing, notice.cause or notice.text), notice)
                return None
            cause = self._causes.get(notice.cause)
            if cause and cause.shown in self._run.warnings:
                self._merge(cause, notice.about)
                return None
            if notice.cause:
                self._causes[notice.cause] = _Cause(notice.text, notice.text, {notice.about: None})
            return self._append(notice.text)

    def _append(self, text: str) -> str | None:
        warnings = self._run.warnings
        if len(warnings) == MAX_WARNINGS:
            text = "Further warnings were left out"
        if text in warnings or len(warnings) > MAX_WARNINGS:
            return None
        warnings.append(text)
        return text

    def _merge(self, cause: _Cause, about: str) -> None:
        cause.about[about] = None
        others = len(cause.about) - 1
        if others:
            names = [one_line(name, 200) for name, _ in zip(cause.about, range(_MOST_NAMED + 1), strict=False)][1:]
            rest = f", and {others - len(names):,} more" if others > len(names) else ""
            position = self._run.warnings.index(cause.shown)
            cause.shown = f"{cause.first.removesuffix('.')}. The same holds for {', '.join(names)}{rest}"
            self._run.warnings[position] = cause.shown

    def missing(self) -> list[dict[str, Any]]:
        """The entries that a run stores. Past the limit, the last one counts the rest."""
        notices = sorted(self._missing.values(), key=lambda notice: (notice.missing, notice.about))
        if len(notices) > MAX_MISSING:
            rest = notices[MAX_MISSING - 1 :]
            notices[MAX_MISSING - 1 :] = [Notice(f"{len(rest):,} more are missing", missing=rest[0].missing)]
        return list(map(entry_of, notices))


def entry_of(notice: Notice) -> dict[str, Any]:
    extras = {"allow": notice.allow, "replies": list(notice.blame)}
    entry = {"kind": notice.missing, "name": notice.about, "message": notice.text}
    return entry | {name: value for name, value in extras.items() if value}
