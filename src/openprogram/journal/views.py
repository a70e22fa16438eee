"""Stored calls as people see them: the call graph, and the checkpoints."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from openprogram.core.protocol import Trait
from openprogram.core.text import item_label, item_name
from openprogram.core.values import to_plain
from openprogram.journal.rows import Attempt, ErrorInfo, StoredCall
from openprogram.journal.store import Journal, parse

_CHECKPOINT_KINDS = ("llm", "agent", "goal", "tool")


@dataclass(frozen=True, slots=True)
class CallInfo:
    """A call of the graph. `seconds` is None until it ends; `note` holds a verdict's reason."""

    id: int
    parent: int | None
    kind: str
    name: str
    state: str
    prompt: Any
    result: Any
    note: str
    error: ErrorInfo | None
    replayed: bool
    seconds: float | None
    confidence: float | None = None
    doubtful: bool = False
    corrected: bool = False
    trait: Trait | None = None


def call_info(call: StoredCall) -> CallInfo:
    outcome = parse(call.outcome) if call.outcome else {}
    failure = outcome.get("failure")
    return CallInfo(
        id=call.id,
        parent=call.parent,
        kind=call.kind,
        name=call.name,
        state="stopped" if call.state == "open" and call.ended_at else call.state,
        prompt=to_plain(parse(call.input)) if call.input else None,
        result=to_plain(outcome.get("value")),
        note=outcome.get("note", ""),
        error=ErrorInfo(failure["type"], failure["message"]) if failure else None,
        replayed=call.source is not None,
        seconds=call.ended_at - call.started_at if call.ended_at else None,
        confidence=outcome.get("confidence"),
        doubtful=outcome.get("doubtful", False),
        corrected=outcome.get("corrected", False),
        trait=call.trait,
    )


def latest_executed(attempts: list[Attempt]) -> int:
    """The number of the latest attempt whose program started to run, or 0."""
    return max((attempt.number for attempt in attempts if attempt.fingerprint), default=0)


def since_last_request(attempts: list[Attempt]) -> list[Attempt]:
    """The attempts for the latest follow-up, or else for the task. The first has the request, and others revise it."""
    return attempts[max((index for index, attempt in enumerate(attempts) if attempt.follow_up), default=0) :]


def latest_code(attempts: list[Attempt]) -> str | None:
    """The current version's. That of a proposal, or of a follow-up that could not be planned, is not."""
    return next((each.code for each in reversed(attempts) if each.version and each.code is not None), None)


def in_tree_order(calls: Iterable[StoredCall]) -> Iterator[tuple[int, StoredCall]]:
    """Each call with its depth, under its parent, and branches by index: timing does not change the order."""
    children: dict[int | None, list[StoredCall]] = defaultdict(list)
    for call in calls:
        children[call.parent].append(call)
    waiting = [(0, call) for call in reversed(children[None])]
    while waiting:
        depth, call = waiting.pop()
        yield depth, call
        below = children.get(call.id, [])
        if call.kind == "parallel":
            below.sort(key=lambda child: [int(index) for index in child.branch.split(".")[:-1]])
        waiting += [(depth + 1, child) for child in reversed(below)]


def by_checkpoint(calls: Iterable[StoredCall]) -> list[list[StoredCall]]:
    """For each checkpoint of an attempt, its call and then all the calls inside it."""
    groups: list[list[StoredCall]] = []
    top: tuple[int, list[StoredCall]] | None = None
    for depth, call in in_tree_order(calls):
        if top and depth > top[0]:
            top[1].append(call)
        elif call.kind in _CHECKPOINT_KINDS:
            groups.append([call])
            top = depth, groups[-1]
        else:
            top = (depth, []) if call.kind == "plan" else None
    return groups


def checkpoints(journal: Journal, run_id: str, attempt: int | None = None) -> list[dict[str, Any]]:
    """What `show --checkpoints` prints. A failed call has an `error` too."""
    found = journal.calls(
        run_id, latest_executed(journal.attempts(run_id)) if attempt is None else attempt, bodies=True
    )
    calls = [call for call in found if call.kind != "model"]
    items: dict[int | None, StoredCall] = {}  # for each call within a for_each, the nearest item
    for call in calls:
        if call.kind == "item":
            items[call.id] = call
        elif call.parent in items:
            items[call.id] = items[call.parent]
    entries = []
    for index, (call, *_) in enumerate(by_checkpoint(calls)):
        info = call_info(call)
        name = call.name if call.kind == "tool" else call.kind
        entry = {"call_index": index, "fn": name, "prompt": prompt_text(info.prompt), "result": info.result}
        if call.id in items:
            entry["item"] = item_label(name_of_item(items[call.id]))
        if info.corrected:
            entry["corrected"] = True
        if info.doubtful:
            entry |= {"doubtful": True, "confidence": info.confidence}
        if info.error:
            entry["error"] = f"{info.error.type}: {info.error.message}"
        entries.append(entry)
    return entries


def name_of_item(call: StoredCall) -> str:
    return item_name(to_plain(parse(call.input or "null")), call.copy_number)


def call_text(call: StoredCall) -> str:
    """A tool's call as it would be written."""
    return f"{call.name}({prompt_text(call_info(call).prompt)})"


def prompt_text(prompt: Any) -> str:
    """A prompt as it is, or a tool's arguments as they would be written."""
    if isinstance(prompt, dict):
        return ", ".join(f"{name}={value!r}" for name, value in prompt.items())
    return "" if prompt is None else str(prompt)
