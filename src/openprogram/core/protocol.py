"""The `Host` protocol, which is the only door out of workflow code, and the messages that pass through it."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from openprogram.core.advice import NO_ADVICE, Advice
from openprogram.core.grants import Grants
from openprogram.core.notices import Notice

Effect = Literal["read", "write", "once"]
Role = Literal["work", "judge", "second_judge", "planner"]
Kind = Literal["function", "parallel", "item", "llm", "agent", "goal", "model", "tool", "plan"]
Trait = Literal[
    "question",
    "command",
    "http",
    "file",
    "listing",
    "whole_file",
    "query",
    "verdict",
    "extraction",
    "batch",
    "stand_in",
]
"""What a call says of itself, so that nothing is told from its name.

A `question` is answered by a person. A built-in tool that uses files is a `listing` if it gives their names,
`whole_file` if it replaces all of one, and otherwise `file`. A `query` only computes.
A `verdict` is a judgment or a route, an `extraction` is an `extract`, and a `batch` is a `for_each`.
A `stand_in` replaces a function in a test.
"""

Access = Literal["look", "read", "list", "make", "change", "replace", "move", "remove", "anything", "close"]
"""What plain Python does with a path. It does `anything` when it starts a program, and can `close` what it changed."""

STRAY = -1
"""The `Place.index` of a call from a thread that did not inherit the run's context."""

FIRST_TASK_INDEX = 10**9
"""An asyncio task's `Place.index` is at least this, and that of a `parallel` branch is below it."""


@dataclass(frozen=True, slots=True)
class Image:
    """A picture for a model to look at. `data` is base64."""

    media_type: str
    data: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's wish to use a tool. `arguments` is the JSON text as it came, which may be broken."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation. `opaque` is the `Reply.opaque` of an assistant's turn."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    is_error: bool = False
    images: tuple[Image, ...] = ()
    opaque: Any = None


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as a model sees it. `parameters` is a JSON schema. `instructions` are its MCP server's."""

    name: str
    description: str
    parameters: dict[str, Any]
    instructions: str = ""


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """One request. With no `model`, the run's model for `role` answers.

    `schema` (JSON schema), `choices` (the reply begins with one of them) and `grammar` (GBNF) constrain the reply where
    the provider can; the caller must still check it. A field left at its default is no part of the record's key, so
    adding a field keeps old records valid. The first `fixed_messages` hold no user's text, so a provider may keep
    them cached on disk. With `similarity`, an embedded model writes nothing: `probabilities` gives the cosine
    similarity of the last message to each of the `choices`, or is None if it has no embedding model.

    `intent` is the hash of what the author asked, without any wording of ours. An export matches by it, and it is no
    part of the record's key.
    """

    messages: tuple[Message, ...]
    model: str | None = None
    role: Role = "work"
    tools: tuple[ToolSpec, ...] = ()
    schema: dict[str, Any] | None = None
    choices: tuple[str, ...] = ()
    grammar: str | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    fixed_messages: int = 0
    effort: str | None = None
    similarity: bool = False
    intent: str = ""


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's answer. `opaque` is JSON that the provider wants back unchanged, such as thinking blocks.

    `input_tokens` includes the cached ones. `probabilities` maps the request's `choices` to their likelihood, where
    the provider tells. `confidence` is how sure the model said it was of its choice.
    `cost` is in US dollars, and None when the price is unknown.
    """

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    opaque: Any = None
    cut_off: bool = False
    probabilities: dict[str, float] | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    warnings: tuple[str, ...] = ()
    confidence: float | None = None


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """What is known of a model without asking it. An `embedded` one gets the small Planner and judge.

    `variant` stands for the settings and the address that change its replies. It follows `name` in a record's key.
    """

    name: str
    context_tokens: int
    embedded: bool = False
    variant: str = ""


@dataclass(slots=True)
class Place:
    """Where a call is made: inside which call, in which branch if that is a `parallel`, and on which line."""

    parent: int | None = None
    index: int | None = None
    file: str = ""
    line: int = 0


@dataclass(slots=True)
class FileUse:
    """What a built-in file tool touches: one path, or all that match a glob.

    A write also gives the file's hash `now` ("" if it is absent) and `after` ("" if the write cannot succeed).
    """

    path: str
    is_glob: bool = False
    now: str = ""
    after: str = ""
    is_table: bool = False


@dataclass(slots=True)
class FileState:
    """What the host knows of a file that a built-in tool is about to write. `now` is its hash.

    It `is_own` if it is as an earlier attempt left it. It `is_edited` if it differs from what the run last read or
    wrote, and `was_read` if the read came last. `last_written` is an edited table as the run had it, in base64.
    `answer` is a person's "keep" or "overwrite", if there is one. A write that `is_made` already is left out.
    """

    now: str
    is_own: bool = False
    is_edited: bool = False
    was_read: bool = False
    answer: str = ""
    last_written: str = ""
    is_made: bool = False


@dataclass(slots=True)
class WritePlan:
    """The hashes of what a built-in tool `meant` to write, and of the `result`, which may keep a person's edits.

    Where they may differ, a table gives the first as `meant_bytes` too, in base64. A merged one lists its `conflicts`.
    """

    meant: str
    result: str
    is_an_edit: bool = False
    meant_bytes: str = ""
    conflicts: list[str] | None = None


@dataclass(slots=True)
class Bound:
    """Hashes of the values that a `once` call is bound to, by name.

    Its `own` are those of a closure, a `partial` or a method's object: two calls are alike only if both have them all.
    The `shared` ones, such as globals and defaults, come and go with edits, so each counts where both calls have it.
    """

    own: dict[str, str] = field(default_factory=dict)
    shared: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Once:
    """What lets a `once` call be recognised after an edit. `key` is the hash of its author's `key=`, if it has one."""

    bound: Bound = field(default_factory=Bound)
    key: str = ""
    defaults: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Call:
    """A node of the call graph. Only a tool has an `effect` and a `key`, the hash of all that makes it this request.

    A call that a person may correct has an `identity`, the hash of what was asked. `accepts` is the JSON schema of its
    result, or of a writing tool's. A request for approval says what the tool that it `approves` is bound to.
    """

    kind: Kind
    name: str
    place: Place
    input: Any = None
    effect: Effect | None = None
    key: str = ""
    file: FileUse | None = None
    trait: Trait | None = None
    once: Once | None = None
    identity: str = ""
    accepts: dict[str, Any] | None = None
    approves: Bound | None = None
    copy_number: int | None = None  # of an item that equals an earlier one in its list


@dataclass(slots=True)
class Failure:
    """An exception as data. `blame` lists the records behind it; `classes` (its lineage) and `state` rebuild it."""

    type: str
    message: str
    traceback: str = ""
    blame: tuple[int, ...] = ()
    classes: tuple[str, ...] = ()
    state: Any = None
    advice: Advice = NO_ADVICE


@dataclass(frozen=True, slots=True)
class FieldCorrection:
    """A person's `value` for the place `path` in an item's result. An empty path is the whole result.

    `reply_path` is the place in a typed reply that the value came from. If other replies have that place too, it
    `is_shared`, and the right one is known by `seen`: the model's own value, as the person saw it.
    If the place is in one of a list of records, `row` has the other fields that told that record from the rest.
    `reply_row` is the same for the reply.

    With `edit`, the place is a list's element, and `row` has all its fields. The one to remove is `seen`. The one to
    add is `value`, of which the list had that many `copies` already.
    """

    correction: int
    path: tuple[Any, ...]
    value: Any
    seen: Any = None
    row: dict[str, Any] | None = None
    reply_path: tuple[Any, ...] | None = None
    reply_row: dict[str, Any] | None = None
    is_shared: bool = False
    edit: Literal["", "add", "remove"] = ""
    copies: int = 0


@dataclass(frozen=True, slots=True)
class Applied:
    """A correction that was used. For a field, `unaided` is the value that it replaced."""

    correction: int
    path: tuple[Any, ...] | None = None
    unaided: Any = None


@dataclass(frozen=True, slots=True)
class Evidence:
    """Where a document states the `value` of the `field` of a record. `quote` begins at `start` in the page's text.

    `box` is its left, top, right and bottom, as shares of the page's width and height, if the format fixes them.
    A value that the document does not state is unfounded, and has no page. One with a `rival` is doubtful:
    that says what another reading gave.
    """

    field: tuple[Any, ...]
    value: Any
    path: str
    page: int = 0
    quote: str = ""
    start: int = 0
    box: list[float] | None = None
    ocr: bool = False
    rival: str = ""

    @property
    def is_unfounded(self) -> bool:
        return not self.page


@dataclass(frozen=True, slots=True)
class ParseJob:
    """A file for a parser. Its `key` is a hash that only someone with its bytes can know, and `data` is base64.

    `progress` is shown if the work has to be done.
    """

    parser: str
    name: str
    key: str
    arguments: tuple[int, ...] = ()
    data: str | None = None
    progress: str = ""


@dataclass(slots=True)
class Outcome:
    """How a call ended. `note` is a verdict's reason, and `confidence` the probability of that verdict, where known.

    If a verdict's note says more than its `reason`, that is given too.
    A `doubtful` verdict was close. A `corrected` value is a person's. A `skipped` call returns None.
    A `stopped` one was cut short, and has no outcome to replay. A tool's `warnings` are given again with its record.
    `memory` is what a tool changed in the data that it is bound to, and `changed_names` are the names of that data.
    """

    value: Any = None
    failure: Failure | None = None
    note: str = ""
    skipped: bool = False
    stopped: bool = False
    confidence: float | None = None
    doubtful: bool = False
    corrected: bool = False
    warnings: tuple[str | Notice, ...] = ()
    memory: Any = None
    changed_names: tuple[str, ...] = ()
    applied: tuple[Applied, ...] = ()
    file_hash: str | None = None  # of the very bytes that a built-in tool read
    files_read: dict[str, str] | None = None  # by a tool's plain Python, each with its hash
    reason: str = ""
    evidence: tuple[Evidence, ...] = ()


@dataclass(slots=True)
class Ticket:
    """The host's answer to a call: its id, and its outcome unless the caller is to run it."""

    id: int
    outcome: Outcome | None = None
    file: FileState | None = None


@dataclass(frozen=True, slots=True)
class RunInfo:
    """What workflow code may know of its run.

    `piped` is a read-only copy of the run's standard input, which tools call "-". `shares_process` says that the run
    shares its process, and so its globals, with other people's. A run that began so never `counts_globals` in a
    tool's key. If it `counts_branches`, the host wants to be told of them. If it `tracks_files`, the
    host wants to be told of those that plain Python uses.
    """

    workspace: str
    grants: Grants = field(default_factory=Grants)
    strict: bool = False
    piped: str = ""
    second_judge: str = ""
    corrected_calls: tuple[str, ...] = ()  # by identity
    corrected_items: dict[str, tuple[FieldCorrection, ...]] = field(default_factory=dict)  # by name
    shares_process: bool = False
    counts_globals: bool = True
    counts_branches: bool = False
    tracks_files: bool = False


class Host(Protocol):
    """Any method may raise `Stop`, and all are safe to call from many threads."""

    def run_info(self) -> RunInfo:
        """The workspace and the permissions."""

    def model_info(self, model: str | None, role: Role) -> ModelInfo:
        """The model that would answer such a request."""

    def remote_tools(self) -> tuple[ToolSpec, ...]:
        """The tools of the granted MCP servers."""

    def begin(self, call: Call) -> Ticket:
        """Open a call. A tool that the journal can answer comes back with its outcome, and needs no `end`."""

    def end(self, call_id: int, outcome: Outcome) -> None:
        """Close a call. A tool's record is stored when this returns."""

    def ask(self, place: Place, request: ModelRequest) -> Ticket:
        """Answer a model request, from the journal or live. The outcome's value is a `Reply` as JSON."""

    def perform(self, place: Place, name: str, arguments: dict[str, Any]) -> Ticket:
        """Run or replay a tool that only the host can run: a command, HTTP, MCP, the clock, a question."""

    def parse(self, job: ParseJob) -> str | None:
        """The parser's result as JSON. None means that it is not known yet, and that the job must bring its data."""

    def add_branches(self, number: int) -> None:
        """Say that so many more branches are running, or fewer. One that waits for those it started does not count."""

    def warn(self, notice: str | Notice) -> None:
        """Add a warning to the run, or say that something is missing."""

    def plan_write(self, call_id: int, plan: WritePlan) -> bool:
        """Whether a built-in tool that has begun is to write its file."""

    def touch(self, place: Place, path: str, access: Access, thread: int) -> None:
        """Say that plain Python is about to use a file, by its real path."""
