"""Answers a workflow's calls from an export, and explains a call that the export does not have."""

import difflib
import json
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from openprogram.core.failures import restore
from openprogram.core.grants import Grants
from openprogram.core.protocol import Call, ModelInfo, ModelRequest, Place, Role, RunInfo, Ticket, ToolSpec
from openprogram.core.values import encode, to_plain
from openprogram.core.wire import digest, digest_with
from openprogram.host.attempt.model_calls import new_messages
from openprogram.host.attempt.session import Session
from openprogram.host.replay.branch import Branch
from openprogram.host.replay.records import Records
from openprogram.host.replay.rules import Replay
from openprogram.host.state.host_run import HostRun
from openprogram.journal import Attempt, StoredCall
from openprogram.journal.rows import RETURNED
from openprogram.testing.export import TOOL_KEY_LENGTH, Export, ExportedCall
from openprogram.testing.masked_calls import MaskedCalls
from openprogram.testing.stage import NOT_COMPARED

_MAX_COMPARED = 500
_MAX_DIFF_LINES = 200
_UNTOUCHED = "(not written)"


class Playback:
    """An export's calls as records, handed out by the matcher that a resume uses.

    They never go stale, since no tool runs. `drift` describes the first call that had no answer.
    """

    def __init__(self, export: Export) -> None:
        self.export = export
        self.drift = ""
        self.grants = Grants(export.allow)
        self._models = {call.name + call.variant for call in export.calls if call.kind == "model"}
        self._calls = dict(enumerate(export.calls, 1))
        self._records = Records(_as_record(number, call) for number, call in self._calls.items())
        # As after an edit, a branch takes its own records first, and then any.
        self._replay = Replay(self._records, [Attempt(2, rerun=True)])
        self._lock = threading.Lock()
        self._masked = MaskedCalls({_key_of(call): call for call in export.calls if export.has_masks})
        self._tool_keys: dict[str, dict[str, None]] = defaultdict(dict)
        self._keys_by_messages: dict[str, dict[str, None]] = defaultdict(dict)
        for call in export.calls:
            if call.lacks_intent:
                self._keys_by_messages[digest(call.input)][call.key] = None
            if call.kind == "tool":
                self._tool_keys[digest([call.name, call.input])][call.key] = None

    def unused(self) -> list[ExportedCall]:
        return [self._calls[record.id] for record in self._records.values() if not record.taken]

    def must_have(self, call: Call) -> bool:
        """Whether a call that has an identity is drift if the export does not answer it."""
        if call.trait == "verdict":
            return not self.export.asks_the_judge
        return call.trait == "stand_in"

    def take_reply(self, request: ModelRequest, messages: Any, branch: Branch) -> ExportedCall | None:
        for key in self._reply_keys(request, messages):
            if found := self.take(key, branch):
                return found
        return None

    def _reply_keys(self, request: ModelRequest, messages: Any) -> Iterator[str]:
        """The request's intent, and then the keys that it may have if an earlier release recorded it."""
        yield request.intent
        for model in self._models:
            yield digest_with(replace(request, intent=""), model=model)
        if request.tools:  # such a key held the wording of our own tools, which has changed since
            yield from self._keys_by_messages.get(digest(messages), ())

    def take_result(self, call: Call, branch: Branch) -> ExportedCall | None:
        """A tool does not run, so its source and bound values only choose among calls with the same arguments."""
        request = digest([call.name, call.input])
        own_key = call.key[:TOOL_KEY_LENGTH]
        for key in (own_key, *self._tool_keys.get(request, ())):
            if found := self.take(request + key, branch):
                return found
        return None

    def take_masked(self, call: Call, branch: Branch) -> ExportedCall | None:
        for key in self._masked.keys_like(call):
            if found := self.take(key, branch):
                return found
        return None

    def take(self, key: str, branch: Branch) -> ExportedCall | None:
        with self._lock:
            record = self._replay.take(key, branch)
        return self._calls[record.id] if record else None

    def fail(self, call: Call) -> AssertionError:
        with self._lock:
            message = self._explain(call)
            self.drift = self.drift or message
        return AssertionError(message)

    def _explain(self, call: Call) -> str:
        what = "A prompt" if call.kind == "model" else f"A call of {call.name}"
        lines = _lines(call)
        alike = [other for other in self.unused() if other.kind == call.kind]
        others = [_lines(other) for other in alike[:_MAX_COMPARED]]
        if not others:
            problem = "is not in the export"
        elif lines in others:
            problem = "has the exported text, but its tools, output type, images or earlier turns differ"
        else:
            problem = "differs from the export"
            lines = _diff(_nearest(lines, others), lines)
        heading = f"{what} at {call.place.file}:{call.place.line} {problem}. {self._advice()}"
        return "\n".join([heading, *lines[:_MAX_DIFF_LINES]])

    def require_all_used(self) -> None:
        unused = self.unused()
        if unused and self.export.status in RETURNED:
            heading = f"{len(unused)} of the exported calls were not made. {self._advice()}. The first is:"
            raise AssertionError("\n".join([heading, *_lines(unused[0])[:_MAX_DIFF_LINES]]))

    def require_same_writes(self, exported: dict[str, str], now: dict[str, str]) -> None:
        for path in sorted(exported.keys() | now.keys()):
            before = exported.get(path, _UNTOUCHED)
            after = now.get(path, _UNTOUCHED)
            if before == after or (before == NOT_COMPARED and path in now):
                continue
            lines = _diff(before.split("\n"), after.split("\n"))
            heading = f"The file {path} differs from the export. {self._advice()}"
            raise AssertionError("\n".join([heading, *lines[:_MAX_DIFF_LINES]]))

    def _advice(self) -> str:
        if self.export.rehearsal:
            return "If that is intended, make the change with `openprogram revise`, or write tests of your own"
        return "If that is intended, run the workflow again and export the new run"


def _nearest(lines: list[str], others: list[list[str]]) -> list[str]:
    words = " ".join(lines).split()

    def likeness(other: list[str]) -> float:
        return difflib.SequenceMatcher(None, " ".join(other).split(), words).quick_ratio()

    return max(others, key=likeness)


def _diff(exported: list[str], now: list[str]) -> list[str]:
    return list(difflib.unified_diff(exported, now, "exported", "now", lineterm=""))


def _key_of(call: ExportedCall) -> str:
    return digest([call.name, call.input]) + call.key if call.kind == "tool" else call.key


def _as_record(number: int, call: ExportedCall) -> StoredCall:
    key = _key_of(call)
    return StoredCall(
        number, attempt=1, parent=None, branch=call.branch, kind="tool", name=call.name, key=key, state="done"
    )


def _lines(call: Call | ExportedCall) -> list[str]:
    if call.kind == "model":
        text = "\n".join(f"[{message['role']}]\n{message['text']}" for message in call.input)
    elif isinstance(call.input, str):
        text = f"{call.name}\n{call.input}"
    else:
        arguments = json.dumps(to_plain(call.input), ensure_ascii=False, indent=1)
        text = f"{call.name}\n" + arguments.replace("\\n", "\\n\n")
    return text.split("\n")


class ModelPlayback(Session):
    """A session in which no model is asked. Its tools run."""

    def __init__(self, playback: Playback, run: HostRun, attempt: Attempt) -> None:
        self._playback = playback
        super().__init__(run, attempt)

    def run_info(self) -> RunInfo:
        export = self._playback.export
        info = super().run_info()
        return replace(
            info,
            strict=info.strict or export.strict,
            second_judge=export.second_judge,
            corrected_calls=tuple(call.key for call in export.calls if call.kind not in ("model", "tool")),
            corrected_items=export.corrected_items,
        )

    def model_info(self, model: str | None, role: Role) -> ModelInfo:
        return self._playback.export.models.get(role) or super().model_info(model, role)

    def begin(self, call: Call) -> Ticket:
        """A verdict, a stand-in and a corrected call are answered as a correction is: by what was asked."""
        if not call.identity:
            return super().begin(call)
        branch = self._branch(call.place)
        exported = self._playback.take(call.identity, branch) or self._playback.take_masked(call, branch)
        if exported is None:
            if self._playback.must_have(call):
                raise self._playback.fail(call)
            return super().begin(call)
        self._count_replayed()
        if exported.outcome.failure:
            raise restore(exported.outcome.failure)
        return Ticket(super().begin(call).id, exported.outcome)

    def ask(self, place: Place, request: ModelRequest) -> Ticket:
        messages = new_messages(request)
        call = Call("model", self.model_info(request.model, request.role).name, place, messages)
        return self._answer(call, self._playback.take_reply(request, messages, self._branch(place)))

    def _answer(self, call: Call, exported: ExportedCall | None) -> Ticket:
        exported = exported or self._playback.take_masked(call, self._branch(call.place))
        if exported is None:
            raise self._playback.fail(call)
        node = self._recorder.open(Call(call.kind, call.name, call.place, call.input, trait=call.trait))
        self._recorder.close(node.row.id, replace(exported.outcome))
        self._count_replayed()
        for warning in exported.outcome.warnings:
            self.run.warn(warning)
        return Ticket(node.row.id, exported.outcome)

    def _count_replayed(self) -> None:
        with self._recorder.lock:
            self.run.claim.run.usage.replayed += 1

    def _branch(self, place: Place) -> Branch:
        with self._recorder.lock:
            _, branch = self._recorder.locate(place)
        return branch


class FullPlayback(ModelPlayback):
    """A session in which no tool runs either."""

    def __init__(self, playback: Playback, run: HostRun, attempt: Attempt) -> None:
        stored = run.claim.run
        self._grants = run.settings.grants if run.settings.allow else playback.grants
        allow = [name for name in run.settings.allow if name.startswith(("read=", "dep="))]
        allow += [name for name in self._grants.permissions if name.startswith(("shell", "http"))]
        stored.settings = replace(stored.settings, allow=tuple(allow))  # a worker's plain Python cannot write
        super().__init__(playback, run, attempt)

    def run_info(self) -> RunInfo:
        return replace(super().run_info(), grants=self._grants)

    def remote_tools(self) -> tuple[ToolSpec, ...]:
        prefixes = tuple(f"{server}__" for server in self._playback.grants.values("mcp"))
        names = {call.name for call in self._playback.export.calls if call.kind == "tool"}
        return tuple(ToolSpec(name, "", {"type": "object"}) for name in sorted(names) if name.startswith(prefixes))

    def begin(self, call: Call) -> Ticket:
        return self._answer_tool(call) if call.key else super().begin(call)

    def perform(self, place: Place, name: str, arguments: dict[str, Any]) -> Ticket:
        if name in {spec.name for spec in self.remote_tools()}:
            call = Call("tool", name, place, encode(arguments))
        else:
            call = self._tools.prepare(name, arguments).call(name, place, arguments)
        return self._answer_tool(call)

    def _answer_tool(self, call: Call) -> Ticket:
        return self._answer(call, self._playback.take_result(call, self._branch(call.place)))
