"""Answers a workflow's calls from an export, and explains a call that the export does not have."""

import difflib
import json
import threading
from collections import defaultdict
from dataclasses import replace
from typing import Any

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
from openprogram.journal.old_exports import loose_key
from openprogram.testing.export import TOOL_KEY_LENGTH, Export, ExportedCall

_MAX_COMPARED = 500
_MAX_DIFF_LINES = 200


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
        self._tool_keys: dict[str, dict[str, None]] = defaultdict(dict)
        for call in export.calls:
            if call.kind == "tool":
                self._tool_keys[digest([call.name, call.input])][call.key] = None

    def unused(self) -> list[ExportedCall]:
        return [self._calls[record.id] for record in self._records.values() if not record.taken]

    def take_reply(self, request: ModelRequest, messages: Any, branch: Branch) -> ExportedCall | None:
        """Whichever model the test names, any of the exported ones may answer."""
        keys = [digest_with(request, model=model) for model in self._models]
        for key in (*keys, loose_key(messages)):
            if found := self.take(key, branch):
                return found
        return None

    def take_result(self, call: Call, branch: Branch) -> ExportedCall | None:
        """A tool does not run, so its source and bound values only choose among calls with the same arguments."""
        request = digest([call.name, call.input])
        own_key = call.key[:TOOL_KEY_LENGTH]
        for key in (own_key, *self._tool_keys.get(request, ())):
            if found := self.take(request + key, branch):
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
        start = f"{what} at {call.place.file}:{call.place.line}"
        advice = "If that is intended, run the workflow again and export the new run"
        lines = _lines(call)
        others = [_lines(other) for other in self.unused() if other.kind == call.kind][:_MAX_COMPARED]
        if not others:
            return "\n".join([f"{start} is not in the export. {advice}", *lines[:_MAX_DIFF_LINES]])
        if lines in others:
            changed = "its tools, output type, images, settings or earlier turns differ"
            return "\n".join([f"{start} has the exported text, but {changed}. {advice}", *lines[:_MAX_DIFF_LINES]])
        words = " ".join(lines).split()
        nearest = max(
            others, key=lambda other: difflib.SequenceMatcher(None, " ".join(other).split(), words).quick_ratio()
        )
        diff = [*difflib.unified_diff(nearest, lines, "exported", "now", lineterm="")]
        return "\n".join([f"{start} differs from the export. {advice}", *diff[:_MAX_DIFF_LINES]])


def _as_record(number: int, call: ExportedCall) -> StoredCall:
    key = digest([call.name, call.input]) + call.key if call.kind == "tool" else call.key
    return StoredCall(
        number, attempt=1, parent=None, branch=call.branch, kind="tool", name=call.name, key=key, state="done"
    )


def _lines(call: Call | ExportedCall) -> list[str]:
    if call.kind == "model":
        return [line for message in call.input for line in (f"[{message['role']}]", *message["text"].split("\n"))]
    arguments = json.dumps(to_plain(call.input), ensure_ascii=False, indent=1)
    return [call.name, *arguments.replace("\\n", "\\n\n").split("\n")]


def describe(call: ExportedCall) -> str:
    return "\n".join(_lines(call)[:_MAX_DIFF_LINES])


class PlaybackSession(Session):
    """A session in which no model is asked and no tool runs."""

    def __init__(self, playback: Playback, run: HostRun, attempt: Attempt) -> None:
        self._playback = playback
        stored = run.claim.run
        self._grants = run.settings.grants if run.settings.allow else playback.grants
        allow = [name for name in run.settings.allow if name.startswith(("read=", "dep="))]
        allow += [name for name in self._grants.permissions if name.startswith(("shell", "http"))]
        stored.settings = replace(stored.settings, allow=tuple(allow))  # a worker's plain Python cannot write
        super().__init__(run, attempt)

    def run_info(self) -> RunInfo:
        export = self._playback.export
        info = super().run_info()
        return replace(
            info,
            grants=self._grants,
            strict=info.strict or export.strict,
            second_judge=export.second_judge,
            has_corrections=any(call.outcome.corrected for call in export.calls),
        )

    def model_info(self, model: str | None, role: Role) -> ModelInfo:
        return self._playback.export.models.get(role) or super().model_info(model, role)

    def remote_tools(self) -> tuple[ToolSpec, ...]:
        prefixes = tuple(f"{server}__" for server in self._playback.grants.values("mcp"))
        names = {call.name for call in self._playback.export.calls if call.kind == "tool"}
        return tuple(ToolSpec(name, "", {"type": "object"}) for name in sorted(names) if name.startswith(prefixes))

    def begin(self, call: Call) -> Ticket:
        if call.key:
            return self._answer(call, self._playback.take_result(call, self._branch(call.place)))
        ticket = super().begin(call)
        corrected = self._playback.take(call.identity, self._branch(call.place)) if call.identity else None
        return Ticket(ticket.id, corrected.outcome) if corrected else ticket

    def ask(self, place: Place, request: ModelRequest) -> Ticket:
        messages = new_messages(request)
        call = Call("model", self.model_info(request.model, request.role).name, place, messages)
        return self._answer(call, self._playback.take_reply(request, messages, self._branch(place)))

    def perform(self, place: Place, name: str, arguments: dict[str, Any]) -> Ticket:
        if name in {spec.name for spec in self.remote_tools()}:
            call = Call("tool", name, place, encode(arguments))
        else:
            call = self._tools.prepare(name, arguments).call(name, place, arguments)
        return self._answer(call, self._playback.take_result(call, self._branch(place)))

    def _answer(self, call: Call, exported: ExportedCall | None) -> Ticket:
        if exported is None:
            raise self._playback.fail(call)
        node = self._recorder.open(Call(call.kind, call.name, call.place, call.input, trait=call.trait))
        self._recorder.close(node.row.id, replace(exported.outcome))
        with self._recorder.lock:
            self.run.claim.run.usage.replayed += 1
        for warning in exported.outcome.warnings:
            self.run.warn(warning)
        return Ticket(node.row.id, exported.outcome)

    def _branch(self, place: Place) -> Branch:
        with self._recorder.lock:
            return self._recorder.locate(place)[1]
