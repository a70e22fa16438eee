"""A typed plan: what is read, which items are kept, what is done with them, and where the result goes."""

from dataclasses import dataclass
from typing import Literal

Effect = Literal["reply", "save", "append", "edit", "copy", "move", "delete"]


@dataclass(frozen=True)
class Source:
    """The items are the files in `folders`, the `files`, or the `unit`s of one file. Empty, the task reads nothing.

    `paths` are the files that this stands for now. `guides` are further files that the task names.
    """

    folders: tuple[str, ...] = ()
    pattern: str = "*"
    files: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    unit: Literal["path", "line", "row"] = "path"
    columns: tuple[str, ...] = ()
    guides: tuple[str, ...] = ()
    command: str = ""
    url: str = ""

    @property
    def is_many(self) -> bool:
        return bool(self.folders) or len(self.files) > 1 or self.unit != "path"


@dataclass(frozen=True)
class Target:
    """A `path` that is a folder ends in a slash. `suffix` replaces that of each file written there."""

    effect: Effect = "reply"
    path: str = ""
    suffix: str = ""

    @property
    def is_per_file(self) -> bool:
        return self.effect in ("edit", "copy", "move", "delete") or self.path.endswith("/")


@dataclass(frozen=True)
class Comparison:
    """`value` is a number, or the text of a table's cell."""

    name: str
    operator: str
    value: float | str


Condition = str | Comparison


@dataclass(frozen=True)
class Field:
    name: str
    is_number: bool = False
    is_file_name: bool = False


@dataclass(frozen=True)
class Select:
    """The items themselves or, with `fields`, a table of what they say."""

    fields: tuple[Field, ...] = ()
    is_table: bool = False
    is_one_record: bool = False


@dataclass(frozen=True)
class Count:
    pass


@dataclass(frozen=True)
class Total:
    number: str
    average: bool


@dataclass(frozen=True)
class Rank:
    """With no `limit`, every item is given."""

    number: str
    descending: bool
    limit: int | None
    fields: tuple[Field, ...]


@dataclass(frozen=True)
class Classify:
    question: str
    options: tuple[str, ...]
    header: tuple[str, ...] = ("file", "label")


@dataclass(frozen=True)
class Describe:
    instruction: str


@dataclass(frozen=True)
class Rewrite:
    instruction: str


@dataclass(frozen=True)
class Change:
    """A `pattern` stands in for `old` where that is also part of longer words."""

    old: str
    new: str
    pattern: str = ""


@dataclass(frozen=True)
class Replace:
    changes: tuple[Change, ...]


@dataclass(frozen=True)
class Branch:
    """`text` is the result itself if it `is_exact`, and otherwise an instruction for writing it."""

    text: str
    is_exact: bool


@dataclass(frozen=True)
class Decide:
    condition: Condition
    if_true: Branch | None
    if_false: Branch | None


@dataclass(frozen=True)
class LookUp:
    """Two files, each with the question that it answers."""

    first: tuple[str, str]
    second: tuple[str, str]


@dataclass(frozen=True)
class Answer:
    length: Comparison | None = None


@dataclass(frozen=True)
class Fix:
    """The source's `files` may hold the bug, and its `guides` are the tests."""

    command: str


@dataclass(frozen=True)
class Pursue:
    """No fixed steps: an agent works on the task."""


Step = Select | Count | Total | Rank | Classify | Describe | Rewrite | Replace | Decide | LookUp | Answer | Fix | Pursue


@dataclass(frozen=True)
class Outline:
    task: str
    source: Source
    step: Step
    target: Target
    conditions: tuple[Condition, ...] = ()
