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
from openprogram.host.state.host_run import HostRun
from openprogram.journal import Attempt
from openprogram.testing.export import Export, ExportedCall

_MAX_COMPARED = 500
_MAX_DIFF_LINES = 200


class Playback:
    """Hands out each of the export's calls once. `drift` describes the first call that had no answer."""

    def __init__(self, export: Export) -> None:
        self.export = export
        self.drift = ""
        self.grants = Grants(export.allow)
        self._models = {call.name + call.variant for call in export.calls if call.kind == "model"}
        self._unused: dict[str, list[ExportedCall]] = defaultdict(list)
        self._lock = threading.Lock()
        for call in export.calls:
            self._unused[self._key(call)].append(call)

    def unused(self) -> list[ExportedCall]:
        waiting = {id(call) for calls in self._unused.values() for call in calls}
        return [call for call in self.export.calls if id(call) in waiting]

    def request_keys(self, request: ModelRequest, messages: Any) -> list[str]:
        keys = [digest_with(request, model=model) for model in self._models]
        return [*keys, digest(["model", messages])]

    def take(self, keys: list[str], branch: str) -> ExportedCall | None:
        """Of equal calls, a branch gets its own first."""
        with self._lock:
            for calls in filter(None, map(self._unused.get, keys)):
                return calls.pop(next((index for index, call in enumerate(calls) if call.branch == branch), 0))
        return None

    def fail(self, call: Call) -> AssertionError:
        with self._lock:
            message = self._explain(call)
            self.drift = self.drift or message
        return AssertionError(message)

    def _key(self, call: ExportedCall) -> str:
        if call.kind == "tool":
            return digest([call.name, call.input])
        if call.kind == "model" and self.grants.values("mcp"):  # the servers' tools are in the hash, but not on record
            return digest(["model", call.input])
        return call.key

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
        export, info = self._playback.export, super().run_info()
        return replace(
            info,
            grants=self._grants,
            strict=info.strict or export.strict,
            toolset=export.toolset,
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
            return self._answer(call, [digest([call.name, call.input])])
        ticket = super().begin(call)
        corrected = self._playback.take([call.identity], self._branch(call.place)) if call.identity else None
        return Ticket(ticket.id, corrected.outcome) if corrected else ticket

    def ask(self, place: Place, request: ModelRequest) -> Ticket:
        messages = new_messages(request)
        call = Call("model", self.model_info(request.model, request.role).name, place, messages)
        return self._answer(call, self._playback.request_keys(request, messages))

    def perform(self, place: Place, name: str, arguments: dict[str, Any]) -> Ticket:
        if name in {spec.name for spec in self.remote_tools()}:
            call = Call("tool", name, place, encode(arguments))
        else:
            call = self._tools.prepare(name, arguments).call(name, place, arguments)
        return self._answer(call, [digest([name, call.input])])

    def _answer(self, call: Call, keys: list[str]) -> Ticket:
        exported = self._playback.take(keys, self._branch(call.place))
        if exported is None:
            raise self._playback.fail(call)
        node = self._recorder.open(Call(call.kind, call.name, call.place, call.input))
        self._recorder.close(node.row.id, replace(exported.outcome))
        with self._recorder.lock:
            self.run.claim.run.usage.replayed += 1
        for warning in exported.outcome.warnings:
            self.run.warn(warning)
        return Ticket(node.row.id, exported.outcome)

    def _branch(self, place: Place) -> str:
        with self._recorder.lock:
            return self._recorder.locate(place)[1].name
