"""Find sample inputs on which a workflow runs, and record what it does with them. Runs inside a worker."""

import ast
import contextlib
import importlib
import itertools
import json
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from openprogram.core.annotations import annotations_of
from openprogram.core.wire import dumps, load
from openprogram.errors import CheckNotMet, GoalNotMet, Stop
from openprogram.host.runs.in_process import Runtime, script
from openprogram.journal import open_journal
from openprogram.journal.old_exports import FORMAT
from openprogram.testing import scripted
from openprogram.testing.export import NOTICE, Export, ExportedCall, export_text, exported_calls
from openprogram.testing.samples import REPLY_STYLES, SampleModel, paths_matching, sample_arguments, sample_content
from openprogram.testing.stage import NOT_COMPARED, Rehearsal, Scene, is_inside, staged
from openprogram.tools.workspace import Workspace

_MAX_PLAYS = 20
_ENDINGS = (Exception, Stop, SystemExit)
_MADE_UP_NOTICE = "A run on made-up files and replies, for the test beside this file."


class Unrepeatable(Exception):
    """The workflow's calls differ from one run to the next, so no recording could answer them."""


@dataclass(frozen=True)
class Take:
    """What one run of the workflow did. It ended with a `result`, or with an `error`."""

    calls: tuple[ExportedCall, ...]
    written: dict[str, str]
    result: Any
    error: BaseException | None


class Player:
    """Runs a package's entry on a scene, to which it adds the arguments and files that are missing."""

    def __init__(self, package: str, scene: Scene, style: str) -> None:
        self._package = package
        self._entry: Callable[..., Any] = getattr(importlib.import_module(f"workflows.{package}"), package)
        self._style = style
        self._scene = replace(scene, arguments=sample_arguments(self._entry, scene), files=dict(scene.files))

    def add_missing_files(self, *, agrees: bool) -> BaseException | None:
        """Run until the workflow looks for no file, and edits no text, that is not there. Returns its last error."""
        files = self._scene.files
        wanted: dict[str, str] = {}
        real_list = Workspace.list
        real_edited = Workspace.edited

        def want(paths: list[str]) -> None:
            for path in map(os.path.normpath, paths):
                if path not in files and is_inside(path):
                    wanted[path] = sample_content(path)

        def spy_on_list(workspace: Workspace, pattern: str, warn: object = None) -> list[str]:
            found = real_list(workspace, pattern)
            if not found:
                want(paths_matching(pattern))
            return found

        def spy_on_edit(workspace: Workspace, name: str, old: str, new: str) -> bytes:
            if name in files and old not in workspace.read(name) + files[name]:
                wanted[name] = f"{files[name]}{old}\n"
            return real_edited(workspace, name, old, new)

        with mock.patch.multiple(Workspace, list=spy_on_list, edited=spy_on_edit):
            for _ in range(_MAX_PLAYS):
                error = self._play(agrees).error
                want(_missing_paths(error))
                if not wanted:
                    return error
                files.update(wanted)
                wanted.clear()
        return self._play(agrees).error

    def record(self, *, agrees: bool) -> dict[str, Any]:
        """One case of a test. It expects only what two runs agree on, so nothing random and no temporary path."""
        first = self._play(agrees)
        second = self._play(agrees)
        if sorted(map(dumps, first.calls)) != sorted(map(dumps, second.calls)):
            raise Unrepeatable("its prompts or calls change from run to run. For the time, use now()")
        if first.written.keys() != second.written.keys():
            raise Unrepeatable("the names of the files that it writes change from run to run. For the time, use now()")
        written = {path: text if text == second.written[path] else NOT_COMPARED for path, text in first.written.items()}
        notice = NOTICE if self._scene.is_private else _MADE_UP_NOTICE
        files = dict(sorted(self._scene.files.items()))  # parallel branches ask for them in any order
        rehearsal = Rehearsal(self._package, replace(self._scene, files=files), written)
        export = Export(FORMAT, notice, "", "completed", None, first.calls, rehearsal=rehearsal)
        return {
            "recording": export_text(export),
            "arguments": self._scene.arguments,
            "converts_arguments": repr(self._typed_arguments()) != repr(self._scene.arguments),
            **_expected_ending(first, second),
        }

    def _typed_arguments(self) -> dict[str, Any]:
        annotations = annotations_of(self._entry)
        return {
            name: TypeAdapter(annotations.get(name, Any)).validate_python(value)
            for name, value in self._scene.arguments.items()
        }

    def _play(self, agrees: bool) -> Take:
        model = SampleModel(self._scene, self._style, agrees=agrees)
        result = None
        error = None
        with staged(self._package, self._scene, model.result_of) as stage, scripted([], stage.tools):
            run = Runtime(model=model, workspace=stage.folder, allow=["write"])
            with contextlib.suppress(Stop), run:  # a Runtime raises a Stop again as it closes
                try:
                    result = self._entry(**self._typed_arguments())
                except _ENDINGS as raised:
                    error = raised
            return Take(_calls_of(run.id), stage.written(), result, error)


def _calls_of(run_id: str) -> tuple[ExportedCall, ...]:
    """From the temporary journal of the enclosing `scripted` block."""
    scripting = script.get()
    assert scripting
    _, folder = scripting
    with open_journal(folder) as journal:
        return tuple(exported_calls(journal, journal.get(run_id), 1, runs_tools=True))


def _missing_paths(error: BaseException | None) -> list[str]:
    if not (isinstance(error, FileNotFoundError) and error.filename):
        return []
    path = os.fspath(error.filename)
    is_file = bool(os.path.splitext(path)[1])
    return [path] if is_file else paths_matching(f"{path}/*")


def _expected_ending(first: Take, second: Take) -> dict[str, Any]:
    """The name of the error, or the result as plain data, or nothing if the result cannot be written down."""
    if first.error:
        return {"raises": type(first.error).__name__, "stops_the_run": isinstance(first.error, Stop)}
    plain = to_jsonable_python(first.result, fallback=repr)
    if plain != to_jsonable_python(second.result, fallback=repr):
        return {}
    try:
        ast.literal_eval(repr(plain))
    except ValueError:  # it holds an infinity or a NaN
        return {}
    return {"result": plain, "converts_result": repr(plain) != repr(first.result)}


def rehearse(package: str, scenes: list[Scene]) -> dict[str, Any]:
    """The `cases` of the first scene that works, and that scene's number.

    The report's `error` is why the first scene did not work. A `crash` is a scene's failure when judgments are NO.
    """
    failures: dict[str, str] = {}
    for (number, scene), style in itertools.product(enumerate(scenes), REPLY_STYLES):
        player = Player(package, scene, style)
        try:
            if error := player.add_missing_files(agrees=True):
                raise error
            error = player.add_missing_files(agrees=False)
            if error and not _is_deliberate(error):
                failures.setdefault("crash", _explained(error, scene))
                continue
            cases = {"yes": player.record(agrees=True), "no": player.record(agrees=False)}
        except _ENDINGS as ending:
            failures.setdefault("error", _explained(ending, scene))
            continue
        if cases["no"] == cases["yes"]:
            del cases["no"]
        return {"scene": number, "cases": cases, "error": failures.get("error") or failures.get("crash", "")}
    return failures


def _is_deliberate(error: BaseException) -> bool:
    """Whether the workflow gave up, rather than crashed."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    by_statement = "/workflows/" in last.filename and (last.line or "").startswith(("raise ", "assert "))
    return by_statement or isinstance(error, CheckNotMet | GoalNotMet | Stop)


def _explained(error: BaseException, scene: Scene) -> str:
    """The workflow's own lines, and the error. Its message is left out if it may quote the user's data."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/workflows/" in frame.filename]
    for frame in frames:
        frame.filename = frame.filename.partition("/workflows/")[2]
    ending = type(error).__name__
    if not scene.is_private:
        ending = " ".join(f"{ending}: {error}".split())
    return "".join([*traceback.format_list(frames), ending])


def main(package: str) -> None:
    """The scenes to try come on stdin."""
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    scenes = [load(Scene, scene) for scene in json.load(sys.stdin)]
    with report:
        json.dump(rehearse(package, scenes), report)
    os._exit(0)  # a thread that the workflow left running must not hold up the answer


if __name__ == "__main__":
    main(sys.argv[1])
