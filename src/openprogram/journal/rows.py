"""What the journal holds: runs, their attempts, and each attempt's calls."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from openprogram.core.advice import NO_ADVICE, Advice
from openprogram.core.protocol import Effect, Kind, Trait
from openprogram.core.settings import Settings

Status = Literal["running", "completed", "incomplete", "failed", "paused", "cancelled", "interrupted"]
RETURNED = ("completed", "incomplete")
"""The statuses of a run whose workflow returned."""

State = Literal["open", "done", "failed", "uncertain", "asked", "held"]
"""A `held` call may repeat an earlier one, and waits for a person."""

DISCARDED = 1
"""The `StoredCall.discarded` of a record that is to be made again."""
UNDONE = 2
"""That of a record that `undo` discarded, whose changes to the workspace are gone too."""
REPLACED = 3
"""That of a record whose place a newer read or a correction has taken."""

CLOSE = 1
"""The `StoredCall.is_doubtful` of a close verdict, or of an extraction whose two readings differ."""
UNFOUNDED = 2
"""That of an extraction with a value that its document does not state."""

BY_KEY = 1
"""The `kept` of a record from before the latest rerun that is looked up when it is asked for."""
ALWAYS = 2
"""The `kept` of one that every attempt loads, and that no pruning removes."""
DAY = 24 * 3600


@dataclass(frozen=True)
class Target:
    """What a run runs. `name` is the task, the draft's path, the package's name, or the file that opened a Runtime.

    `piped` is the SHA-256 of the standard input that is stored with the run. A `question` is `about` another run.
    """

    kind: Literal["task", "file", "package", "python", "question"]
    name: str
    args: tuple[Any, ...] = ()
    arguments: dict[str, Any] = field(default_factory=dict)
    plan_only: bool = False
    piped: str = ""
    about: str = ""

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

    def plus(self, other: "Usage") -> "Usage":
        return Usage(
            model_requests=self.model_requests + other.model_requests,
            replayed=self.replayed + other.replayed,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost=None if self.cost is None or other.cost is None else self.cost + other.cost,
        )

    def since(self, before: "Usage") -> "Usage":
        cost = None if self.cost is None or before.cost is None else self.cost - before.cost
        return Usage(
            model_requests=self.model_requests - before.model_requests,
            replayed=self.replayed - before.replayed,
            input_tokens=self.input_tokens - before.input_tokens,
            output_tokens=self.output_tokens - before.output_tokens,
            cost=0.0 if self.model_requests == before.model_requests else cost,
        )


@dataclass(frozen=True, slots=True)
class Spent:
    """What a run used in one hour, up to `time`."""

    time: float
    usage: Usage


def spent_in_a_day(earlier: tuple[Spent, ...], latest: Spent, now: float) -> tuple[Spent, ...]:
    entries = list(earlier)
    if entries and entries[-1].time // 3600 == latest.time // 3600 and latest.usage.model_requests:
        latest = Spent(latest.time, entries.pop().usage.plus(latest.usage))
    return tuple(each for each in (*entries, latest) if each.usage.model_requests and each.time + DAY > now)


@dataclass(slots=True)
class CorrectionCounts:
    """What came of the corrections to items. For those `compared`, the model's own value is known."""

    applied: int
    waiting: int
    compared: int
    right_unaided: int


@dataclass(slots=True)
class Reuse:
    """What a rerun took from earlier attempts. `saved_cost` is None when a price is unknown."""

    model_requests: int = 0
    once_calls: int = 0
    saved_tokens: int = 0
    saved_cost: float | None = 0.0
    saved_seconds: float = 0.0
    changed_files: int = 0


@dataclass(frozen=True, slots=True)
class KeptItems:
    """The `version` that corrects a stopped run takes only the items that `attempt` had, and the `corrected` ones."""

    version: int
    attempt: int
    corrected: tuple[str, ...]
    was_sampled: bool


@dataclass(slots=True)
class ReplayState:
    """`since` is the clock's position when the latest rerun began. A `frozen` attempt keeps every old read.

    `rewound` is the first attempt since a person last discarded or corrected a record. The attempts up to `migrated`
    were made before journal format 3, so their tools have other keys. If the run `has_old_agents`, their turns may be
    asked again. A run that a server's handler began `ignores_globals`.
    """

    since: int = 0
    reruns: int = 0
    frozen: bool = False
    rewound: int = 0
    reuse: Reuse | None = None
    migrated: int = 0
    has_old_agents: bool = False
    ignores_globals: bool = False
    corrections: CorrectionCounts | None = None
    draft_hash: str = ""  # of a draft's file, when the run last took it
    orphans: tuple[int, ...] = ()  # the corrections whose item or call has turned into another
    reverting: int = 0  # the version whose files are being put back
    repeats_run: str = ""  # an unfinished run of the same command, whose `once` records it has until a person decides
    continues_run: str = ""  # that run, once a person has said that its calls count as made
    lacks_late_input: bool = False  # something was piped in after the run had begun
    spent: tuple[Spent, ...] = ()  # in the 24 hours before the latest rerun
    sample_sizes: tuple[int, ...] = ()  # of the samples so far, each larger than the one before
    sample_start: tuple[int, ...] = ()  # the indexes of the first sample, if they are a stopped run's items
    settled_files: dict[str, str] = field(default_factory=dict)  # for each path, what `--keep` or `--overwrite` said
    kept_items: KeptItems | None = None


@dataclass(frozen=True)
class ErrorInfo:
    """Why a run or an attempt did not complete. `type` is the exception's class name."""

    type: str
    message: str
    traceback: str = ""
    advice: Advice = NO_ADVICE


@dataclass
class Run:
    """A run and how it stands. `worker` is the cluster worker that took it last: "" while it is queued.

    Its status and result are those of its current `version`. `follow_up` is the attempt in which the Planner began on
    a follow-up that is no version yet. `proposal` is the attempt whose code waits to be run or declined.
    """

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
    version: int = 1
    follow_up: int | None = None
    proposal: int | None = None
    missing: list[dict[str, Any]] = field(default_factory=list)

    # These two are not stored. They report a follow-up that made no version: it failed, or was a question.
    is_unchanged: bool = False
    answer: str | None = None

    @property
    def has_returned(self) -> bool:
        return self.status in RETURNED

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        printed = {
            "run": self.id,
            "version": self.version,
            "status": self.status,
            "result": self.result,
            "error": {"type": self.error.type, "message": self.error.message} if self.error else None,
            "warnings": self.warnings,
            "pending": self.pending,
            "missing": self.missing,
            "usage": asdict(self.usage),
        }
        for entry in self.pending:
            if entry["kind"] == "sample":
                printed["estimate"] = entry["estimate"]
        if self.replay.reuse:
            printed["reused"] = asdict(self.replay.reuse)
        if self.replay.corrections:
            printed["corrections"] = asdict(self.replay.corrections)
        if self.proposal:
            printed["has_proposal"] = True
        if self.answer is not None:
            printed["answer"] = self.answer
        return printed


@dataclass
class Attempt:
    """One try at a run. `fingerprint` names the program once it has started to run: a change of it is an edit.

    `planned` says that the Planner wrote `code` in this attempt, and `revise` that it is to rewrite it in the next.
    `permissions` are its plan's, and so are `warnings`, which only a plan stored before `warn` existed has.
    `amend` adds an attempt with a `follow_up` and its own `plan_only`.
    An attempt has no `version` while it only plans a follow-up. If that was a question, it has the `answer`.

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
    version: int | None = 1
    answer: str | None = None
    usage_before: Usage | None = None
    settings_before: dict[str, Any] | None = None
    after: int | None = None
    rerun: bool = False
    diverged: bool = False
    pruned: bool = False


@dataclass(slots=True)
class StoredCall:
    """A node of an attempt's call graph. With a `key` it is also a record; with a `source` it took that record.

    `id` and `ended` are positions on the run's one clock. `branch` is the indexes in the enclosing `parallel` lists,
    each followed by a dot.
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
    trait: Trait | None = None
    source: int | None = None
    state: State = "open"
    ended: int | None = None
    discarded: int = 0

    # A built-in file tool: the path or glob that it reads or writes, and the SHA-256 of the bytes.
    path: str | None = None
    is_glob: int | None = None
    file_hash: str | None = None

    # A call that a person may correct: the hash of what was asked, and the JSON schema of its result.
    identity: str | None = None
    accepts: str | None = None
    is_doubtful: int | None = None
    is_corrected: int | None = None

    # A `once` call: its `Bound` as JSON, its author's key, and a JSON list of the `once` records inside it.
    bound: str | None = None
    once_key: str | None = None
    inner_once: str | None = None

    same_as: int | None = None  # the earlier record that a person has said this call is
    is_settled: int | None = None  # a person has said that no new call repeats this one
    place: int | None = None  # its order among identical requests, if it was redone
    fork_hash: str | None = None  # of a `parallel`'s size
    copy_number: int | None = None  # of an item that has the same name as an earlier one in its list
    body_hash: int | None = None  # of the input and outcome of a call that is no record

    # A model request.
    variant: str | None = None
    intent: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None

    # JSON text. These two come last, since most readers leave them out.
    input: str | None = None
    outcome: str | None = None

    # No column. A call that only repeats the stored call with this id is kept in a pack; see `packs.py`.
    repeats: int | None = None


Outline = tuple[int, int | None, str, int | None, bool, str, str, int | None, int | None]
"""A call's id, parent, branch, `ended`, whether it is over, kind, state, `is_doubtful` and `is_corrected`."""

CALL_COLUMNS = [column.name for column in fields(StoredCall)][:-1]


@dataclass(slots=True)
class Correction:
    """A person's `value`, as JSON text: for a tool's `record`, for the model call with this `identity`, or for a field.

    One that belongs to an `item` has its name. `fields` is then a JSON list of `FieldCorrection`. Beside an identity,
    they apply once that call is no longer made. `sources` is a JSON list of the hashes of what the item had read.
    If the same call was made several times, `branch` and `occurrence` say which of them is meant.
    """

    id: int
    name: str
    value: str
    created: float
    record: int | None = None
    identity: str | None = None
    branch: str | None = None
    occurrence: int | None = None
    item: str | None = None
    fields: str | None = None
    sources: str | None = None
    discarded: int = 0


CORRECTION_COLUMNS = [column.name for column in fields(Correction)]


@dataclass(frozen=True, slots=True)
class Settlement:
    """A person's answer to the pending entry of a held call. It lasts until an attempt completes.

    If the two calls had the same arguments, `change` is the hash of the names of the bound values that differed.
    """

    call: int
    earlier: int
    answer: Literal["retry", "skip"]
    change: str | None


VersionKind = Literal["task", "follow-up", "edit", "correction", "rerun", "revert", "resume"]


@dataclass
class Version:
    """One thing that the user asked for, and what came of it. `attempt` is the last in which its program ran.

    `result`, `items`, `changes` and `bundle` name the chunks of their text; see `chunks.py`. `corrections` are the ids
    of those in force. `outer_sources` is the hash of the files that it read outside its items.
    """

    number: int
    kind: VersionKind
    asked: str
    created: float
    target: Target
    code: str | None = None
    follow_ups: tuple[str, ...] = ()
    status: Status = "running"
    error: ErrorInfo | None = None
    warnings: tuple[str, ...] = ()
    pending: tuple[dict[str, Any], ...] = ()
    missing: tuple[dict[str, Any], ...] = ()
    usage_before: Usage = field(default_factory=Usage)
    usage: Usage = field(default_factory=Usage)
    attempt: int = 0
    model: str | None = None
    outer_sources: str = ""
    corrections: tuple[int, ...] = ()
    correction_counts: CorrectionCounts | None = None
    result: tuple[str, ...] = ()
    items: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
    bundle: tuple[str, ...] = ()
    is_watched: bool = False  # `watch` made it, and may prune it
