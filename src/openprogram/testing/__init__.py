"""Testing workflows without a real model: with a scripted one, or by replaying an exported run."""

import contextlib
import json
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from openprogram.agentic_programming.recording.records import stand_ins
from openprogram.core.protocol import ModelInfo, ModelRequest, Reply, ToolCall
from openprogram.core.values import encode, to_plain

if TYPE_CHECKING:
    from openprogram.host.runs.in_process import Runtime
    from openprogram.testing.playback import ModelPlayback, Playback

__all__ = ["Replayed", "ScriptedModel", "UnscriptedCall", "replayed", "scripted", "tool_call"]


class UnscriptedCall(AssertionError):
    """The workflow asked the model more often than the script allows."""


def tool_call(name: str, /, **arguments: Any) -> ToolCall:
    """A reply in which the model calls a tool. A list of them is one reply with several calls."""
    return ToolCall("", name, json.dumps(arguments))


class ScriptedModel:
    """`prompts` holds the last message of each request, and `run` is the Runtime of the `with` block."""

    info = ModelInfo("scripted", 200_000)
    run: "Runtime"

    def __init__(self, replies: Iterable[Any] | Callable[[str], Any]) -> None:
        if isinstance(replies, str):
            raise TypeError("replies must be a list or a function, not one string")
        self.requests: list[ModelRequest] = []
        self._script = replies if callable(replies) else list(replies)
        self._lock = threading.Lock()

    @property
    def prompts(self) -> list[str]:
        return [request.messages[-1].text for request in self.requests]

    def complete(self, request: ModelRequest, control: object) -> Reply:
        prompt = request.messages[-1].text
        with self._lock:
            number = len(self.requests)
            self.requests.append(request)
        reply = self._scripted_reply(request, number)
        if reply is None:
            raise UnscriptedCall(f"The script has no reply for request {number + 1}: {prompt[:500]!r}")
        if isinstance(reply, BaseException):
            raise reply
        calls = reply if isinstance(reply, list) else [reply]
        if calls and all(isinstance(call, ToolCall) for call in calls):
            turn = len(request.messages)
            numbered = tuple(replace(call, id=f"call_{turn}_{index}") for index, call in enumerate(calls))
            return Reply(tool_calls=numbered, cost=0.0)
        text = reply if isinstance(reply, str) else json.dumps(to_plain(encode(reply)))
        return Reply(text, cost=0.0)

    def _scripted_reply(self, request: ModelRequest, number: int) -> Any:
        if callable(self._script):
            return self._script(request.messages[-1].text)
        return self._script[number] if number < len(self._script) else None

    def check(self) -> None:
        """A script needs nothing."""

    def is_priced(self) -> bool:
        return True

    def close(self) -> None:
        """A script holds nothing."""


@contextlib.contextmanager
def scripted(
    replies: Iterable[Any] | Callable[[str], Any],
    tools: Mapping[str, Any] | Iterable[Callable[..., Any]] | None = None,
    **options: Any,
) -> Iterator[ScriptedModel]:
    """Open a run with a temporary journal, in which every model is played by `replies`.

    They are a list, or a function of the prompt. A reply is text, a `tool_call`, an exception to raise, or data for
    `output=`. `tools` maps tools' names to the functions or values that replace them. `options` go to `Runtime`.
    """
    from openprogram.host.runs.in_process import Runtime, script

    model = ScriptedModel(replies)
    if not isinstance(tools, Mapping):
        tools = {function.__name__: function for function in tools or ()}
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="openprogram-"))
        script_token = script.set((model, Path(folder)))
        stack.callback(script.reset, script_token)
        tools_token = stand_ins.set(tools)
        stack.callback(stand_ins.reset, tools_token)
        model.run = stack.enter_context(Runtime(**options))
        yield model


@dataclass(frozen=True)
class Replayed:
    """`result` is what the exported run returned, as plain data, and `run` is the Runtime of the `with` block."""

    result: Any
    run: "Runtime"


@contextlib.contextmanager
def replayed(file: str | os.PathLike[str], **options: Any) -> Iterator[Replayed]:
    """Answer every model request and tool call in the block from a file that `openprogram export` wrote.

    No model is asked and no tool runs. Raises AssertionError, with a diff, if the calls differ from the exported ones,
    even if the workflow catches that error. `options` go to `Runtime`.

    The recording of a package's generated test brings sample files. The block then runs in a temporary folder that
    holds them, where the file tools and the package's own tools do run.
    """
    from openprogram.testing.export import read_export
    from openprogram.testing.playback import FullPlayback, ModelPlayback, Playback
    from openprogram.testing.stage import staged

    playback = Playback(read_export(file))
    rehearsal = playback.export.rehearsal
    if rehearsal is None:
        with _played_back(playback, FullPlayback, options) as replay:
            yield replay
        return
    with staged(rehearsal.package, rehearsal.scene) as stage:
        options = {"tools": stage.tools, "workspace": stage.folder, "allow": ["write"], **options}
        with _played_back(playback, ModelPlayback, options) as replay:
            yield replay
        playback.require_same_writes(rehearsal.written, stage.written())


@contextlib.contextmanager
def _played_back(playback: "Playback", session: "type[ModelPlayback]", options: dict[str, Any]) -> Iterator[Replayed]:
    from openprogram.host.attempt import sessions

    token = sessions.replacement.set(partial(session, playback))
    try:
        with scripted([], **options) as model:
            context = copy_context()
            sessions.replaying.append(context)
            try:
                yield Replayed(playback.export.result, model.run)
            finally:
                sessions.replaying.remove(context)
    except Exception as error:
        is_caused_by_drift = playback.drift and str(error) != playback.drift
        if not is_caused_by_drift:
            raise
    finally:
        sessions.replacement.reset(token)
    if playback.drift:
        raise AssertionError(playback.drift)
    playback.require_all_used()
