"""Which items are new or changed. A mark lasts until the next rerun, through corrections and follow-ups."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from openprogram.core.fields import MISSING
from openprogram.host.edits.versions import Versions
from openprogram.journal import Journal, Run, Version
from openprogram.journal.rows import RETURNED


@dataclass
class Marks:
    """By the items' names. `changed` has each changed field's earlier value, which is MISSING for an added one."""

    new: set[str] = field(default_factory=set)
    changed: dict[str, dict[str, Any]] = field(default_factory=dict)

    def of(self, name: str) -> str:
        if name in self.new:
            return "new"
        return "changed" if name in self.changed else ""


def marks_of(journal: Journal, run: Run) -> Marks:
    """A field that has come back to what it was is unchanged."""
    marks = Marks()
    if run.version == 1:
        return marks
    versions = Versions(journal, run)
    gone: set[str] = set()
    for version, may_add in _since_the_rerun(versions.all()):
        changes = versions.changes_of(version)
        gone.update(name for name in changes["removed"] if name not in marks.new)
        marks.new.difference_update(changes["removed"])
        if may_add:
            marks.new.update(name for name in changes["new"] if name not in gone)
        for name in changes["removed"]:
            marks.changed.pop(name, None)
        for name, change in changes["changed"].items():
            if name not in marks.new:
                _note_fields(marks, name, change["fields"])
    return marks


def _since_the_rerun(versions: list[Version]) -> Iterator[tuple[Version, bool]]:
    """Each with whether its further items are new. They are not if it only finishes the first pass."""
    start = max((at for at, version in enumerate(versions) if version.kind == "rerun"), default=1)
    has_result = any(version.status in RETURNED for version in versions[:start])
    for version in versions[start:]:
        yield version, has_result
        has_result |= version.status in RETURNED


def _note_fields(marks: Marks, name: str, fields: dict[str, dict[str, Any]]) -> None:
    earlier = marks.changed.setdefault(name, {})
    for path, values in fields.items():
        if earlier.setdefault(path, values.get("before", MISSING)) == values.get("after", MISSING):
            del earlier[path]
    if not earlier:
        del marks.changed[name]
