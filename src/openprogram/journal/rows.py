"""What the journal holds: runs, their attempts, and each attempt's calls."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from openprogram.core.advice import NO_ADVICE, Advice
from openprogram.core.protocol import Effect, Kind
from openprogram.core.settings import Settings

Status = Literal["running", "completed", "failed", "paused", "cancelled", "interrupted"]
State = Literal["open", "done", "failed", "uncertain", "asked", "held", "cleared"]
"""A `held` call may repeat an earlier `once` call, and waits for a person. It is `cleared` once they let it run."""

UNDONE = 2
"""The `StoredCall.discarded` of a record that `undo` discarded, whose changes to the workspace are gone too."""
REPLACED = 3
"""The `StoredCall.discarded` of a record whose place a newer read or a correction has taken."""

BY_KEY, ALWAYS = 1, 2
"""A record from before the latest rerun is `kept` in one of two ways: looked up by its key, or always loaded."""


@dataclass(frozen=True)
class Target:
    """What a run runs. `name` is the task, the draft's path, the package's name, or the file that opened a Runtime.

    `piped` is the SHA-256 of the standard input that is stored with the run.
    """

    kind: Literal["task", "file", "package", "python"]
    name: str
    args: tuple[Any, ...] = ()
    arguments: dict[str, Any] = field(default_factory=dict)
    plan_only: bool = False
    piped: str = ""

    @property
    def is_command(self) -> bool:
        """Whether one of our own commands, such as `create`, opened the Runtime. `name` is then that command."""
        return self.kind == "python" and self.name.startswith("openprogram ")


@dataclass(slots=True)
class Usage:
    """Totals since the latest rerun. `replayed` counts the calls answered from record; `cost` is None when unknown."""

    model_requests: int = 0
    replayed: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0


@dataclass(slots=True)
class Reuse:
    """What a rerun took from earlier attempts. `saved_cost` is None when a price is unknown."""

    model_requests: int = 0
    once_calls: int = 0
    saved_tokens: int = 0
    saved_cost: float | None = 0.0
    saved_seconds: float = 0.0
    changed_files: int = 0


@dataclass(slots=True)
class ReplayState:
    """`since` is the clock's position when the latest rerun began. A `frozen` attempt keeps every old read.

    `rewound` is the first attempt since a person last discarded or corrected a record.
    """

    since: int = 0
    frozen: bool = False
    rewound: int = 0
    reuse: Reuse | None = None


@dataclass(frozen=True)
class ErrorInfo:
    """Why a run or an attempt did not complete. `type` is the exception's class name."""

    type: str
    message: str
    traceback: str = ""
    advice: Advice = NO_ADVICE


@dataclass
class Run:
    """A run and how it stands. `worker` is the cluster worker that took it last: "" while it is queued."""

    id: str
    target: Target
    settings: Settings
    status: Status = "running"
    result: Any = None
    error: ErrorInfo | None = None
    warnings: list[str] = field(default_factory=list)
    pending: list[dict[str, Any]] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    created: float = 0.0
    updated: float = 0.0
    worker: str | None = None
    replay: ReplayState = field(default_factory=ReplayState)

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "run": self.id,
            "status": self.status,
            "result": self.result,
            "error": self.error and {"type": self.error.type, "message": self.error.message},
            "warnings": self.warnings,
            "pending": self.pending,
            "usage": asdict(self.usage),
            **next(({"estimate": entry["estimate"]} for entry in self.pending if entry["kind"] == "sample"), {}),
            **({"reused": asdict(self.replay.reuse)} if self.replay.reuse else {}),
        }


@dataclass
class Attempt:
    """One try at a run. `fingerprint` names the program once it has started to run: a change of it is an edit.

    `planned` says that the Planner wrote `code` in this attempt, and `revise` that it is to rewrite it in the next.
    `permissions` and `warnings` are its plan's. `amend` adds an attempt with a `follow_up`, its own `plan_only`, and
    the run's `earlier_result`.

    Its calls come `after` that position of the clock. It `diverged` if it found its inputs changed. That, a `rerun`
    and an edit each free the earlier records for any branch. A `pruned` attempt has lost its calls.
    """

    number: int
    code: str | None = None
    planned: bool = False
    revise: bool = False
    fingerprint: str | None = None
    started: float = 0.0
    ended: float | None = None
    error: ErrorInfo | None = None
    permissions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    follow_up: str = ""
    plan_only: bool = False
    earlier_result: Any = None
    after: int | None = None
    rerun: bool = False
    diverged: bool = False
    pruned: bool = False


@dataclass(slots=True)
class StoredCall:
    """A node of an attempt's call graph. With a `key` it is also a record; with a `source` it took that record.

    `id` and `ended` are positions on the run's one clock. `branch` is the indexes in the enclosing `parallel` lists,
    each followed by a dot. `path` is the file that a built-in tool wrote. `hash` is that of the file written or read,
    or else the call's identity. `extra`, `input` and `outcome` are JSON text. A correction belongs to attempt 0.
    """

    id: int
    attempt: int
    parent: int | None
    branch: str
    kind: Kind
    name: str
    file: str = ""
    line: int = 0
    started_at: float = 0.0
    ended_at: float | None = None
    key: str | None = None
    effect: Effect | None = None
    source: int | None = None
    state: State = "open"
    ended: int | None = None
    discarded: int = 0
    path: str | None = None
    hash: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    extra: str | None = None
    input: str | None = None
    outcome: str | None = None


CALL_COLUMNS = [column.name for column in fields(StoredCall)]
