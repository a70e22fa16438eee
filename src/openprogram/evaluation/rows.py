"""The rows of checks, routes, tasks, jobs and questions, read and checked before any model is asked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import BaseModel, StrictBool, StringConstraints, ValidationError, model_validator

from openprogram.errors import Refused

Words = Annotated[str, StringConstraints(pattern=r"\S")]


class CheckRow(BaseModel):
    kind: Words = "check"
    condition: Words
    text: str
    holds: StrictBool


class RouteRow(BaseModel):
    kind: Words = "route"
    question: Words
    context: str = ""
    options: list[Words]
    answer: str

    @model_validator(mode="after")
    def _is_answerable(self) -> Self:
        if self.answer not in self.options:
            raise ValueError("the answer is not one of the options")
        return self


class Expected(BaseModel, extra="forbid"):
    has: list[str] = []
    lacks: list[str] = []


class TaskRow(BaseModel):
    """A row can grant no more than its own temporary workspace and commands inside it.

    `answer` lists the values that the result must give, with no others.
    """

    kind: Words = "task"
    task: Words
    files: dict[str, str] = {}
    allow: list[Literal["write", "shell"]] = []
    expect: dict[str, Expected] = {}
    answer: list[Words] = []

    @model_validator(mode="after")
    def _is_checkable(self) -> Self:
        for path in map(PurePosixPath, (*self.files, *self.expect)):
            if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in str(path):
                raise ValueError(f"{str(path)!r} is not a path inside the workspace")
            if any(str(parent) in self.files for parent in path.parents):
                raise ValueError(f"{str(path)!r} lies inside another file")
        if not self.answer and not any(expected.has or expected.lacks for expected in self.expect.values()):
            raise ValueError("nothing is expected, so the task could not fail")
        return self


SETS: dict[str, type[CheckRow | RouteRow | TaskRow]] = {
    "checks": CheckRow,
    "routes": RouteRow,
    "tasks": TaskRow,
    "jobs": TaskRow,
    "table-questions": TaskRow,
}


@dataclass(frozen=True)
class Row:
    """`number` counts a file's rows from 0."""

    set: str
    number: int
    content: CheckRow | RouteRow | TaskRow


def load_rows(place: Path, sets: Sequence[str] = (), kinds: Sequence[str] = (), numbers: str = "") -> list[Row]:
    """The chosen rows of a file or a folder. With no `sets`, those of every set that the folder has."""
    if place.is_file():
        files = [place]
    else:
        there = [name for name in SETS if (place / f"{name}.jsonl").exists()]
        files = [place / f"{name}.jsonl" for name in dict.fromkeys(sets or there)]
    if not files:
        raise Refused(f"{place} is no file of rows, and not a folder with any of {'.jsonl, '.join(SETS)}.jsonl")
    spans = _spans(numbers)
    rows = [row for file in files for row in _read(file)]
    if kinds:
        rows = [row for row in rows if row.content.kind in kinds]
    if spans:
        rows = [row for row in rows if any(row.number in span for span in spans)]
    if not rows:
        raise Refused(f"No row in {place} fits the selection. Rows are counted from 0 in each file")
    return rows


def _spans(numbers: str) -> list[range]:
    spans = []
    for part in filter(None, numbers.replace(" ", "").split(",")):
        found = re.fullmatch(r"(\d{1,9})(?:(-)(\d{1,9})?(?:/([1-9]\d{0,8}))?)?", part)
        if not found:
            raise Refused(f"--rows takes numbers and ranges, such as 0,3-5,20- or 2-/3 for every third, not {part!r}")
        first, dash, last, step = found.groups()
        if not last:
            last = 10**9 if dash else first
        spans.append(range(int(first), int(last) + 1, int(step or 1)))
    return spans


def _read(file: Path) -> list[Row]:
    """A file with any other name than a set's holds tasks."""
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise Refused(f"{file} cannot be read as UTF-8 text: {error}") from None
    rows: list[Row] = []
    for position, line in enumerate(lines, 1):
        try:
            if line.strip():
                rows.append(Row(file.stem, len(rows), SETS.get(file.stem, TaskRow).model_validate_json(line)))
        except ValidationError as error:
            first = error.errors()[0]
            field = "".join(f"{part}: " for part in first["loc"])
            raise Refused(f"{file}, line {position}: {field}{first['msg']}") from None
    return rows
