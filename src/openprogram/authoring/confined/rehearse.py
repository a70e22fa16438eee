"""Find sample inputs on which a workflow runs, and report what it does with them. Runs inside a worker."""

import importlib
import inspect
import json
import os
import re
import sys
import traceback
import typing
from typing import Any
from unittest import mock

from pydantic import TypeAdapter

from openprogram.errors import Stop
from openprogram.tools.workspace import Workspace

_REPLY_STYLES = ("reply #", "#", '["reply #"]', '{"reply": #}')
_OUTSIDE = {
    "run_command": {"exit_code": 0, "stdout": "sample output\n", "stderr": ""},
    "http_request": {"status": 200, "headers": {}, "text": "{}"},
}
_MAX_PLAYS = 20


def main() -> None:
    """The job, on stdin, has the test module's name and the scenes to try in turn. The first that plays is reported."""
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    job = json.load(sys.stdin)
    test: Any = importlib.import_module(job["module"])
    errors = []
    for scene in job["scenes"]:
        accepted = inspect.signature(test.entry).parameters
        given = {name: value for name, value in scene["arguments"].items() if name in accepted}
        arguments = {**_sample_arguments(test, scene["files"]), **given}
        for style in _REPLY_STYLES:
            test.FILES, test.REPLIES, test.ANY_OTHER_REPLY = dict(scene["files"]), scene["replies"], style
            test.RETURNS = {**_OUTSIDE, **scene["returns"]}
            try:
                _add_missing_files(test, arguments)
            except (Exception, Stop, SystemExit) as error:
                errors.append(_explained(error))
                continue
            cases = {
                "does_its_work_on_the_given_arguments": (arguments, True),
                "when_every_judgment_goes_the_other_way": (arguments, False),
            }
            if scene["task_alone"]:
                cases["finds_its_arguments_in_the_task"] = (scene["task_alone"], True)
            played = {name: [*case, _stable_outcome(test, *case)] for name, case in cases.items()}
            data = {"files": test.FILES, "other_reply": style, "returns": test.RETURNS, "cases": played}
            _finish(report, {"scene": job["scenes"].index(scene), **data})
    _finish(report, {"error": errors[0]})


def _finish(report: typing.TextIO, value: object) -> None:
    with report:
        json.dump(value, report)
    os._exit(0)


def _sample_arguments(test: Any, files: dict[str, str]) -> dict[str, Any]:
    hints = typing.get_type_hints(test.entry)
    arguments = {}
    for name, parameter in inspect.signature(test.entry).parameters.items():
        if parameter.default is parameter.empty and parameter.kind not in (
            parameter.VAR_POSITIONAL,
            parameter.VAR_KEYWORD,
        ):
            schema = TypeAdapter(hints.get(name, str)).json_schema()
            value = test.sample(schema, schema, 3, True)
            arguments[name] = _sample_text(name, next(iter(files), "")) if value == "sample 3" else value
    return arguments


def _sample_text(name: str, file: str) -> str:
    """A value that suits the parameter's name. A path leads to `file`, if there is one."""
    if re.search("out|dest|target", name):
        file = ""
    folder = (os.path.dirname(file) or ".") if file else f"sample_{name}"
    paths = {"pattern|glob": f"{folder}/*", "dir|folder": folder, "path|file": file or f"sample_{name}.txt"}
    return next((path for words, path in paths.items() if re.search(words, name)), f"sample {name}")


def _add_missing_files(test: Any, arguments: dict[str, Any]) -> None:
    """Play until the workflow looks for no file, and edits no text, that is not there."""
    listing, editing = Workspace.list, Workspace.edited
    wanted: dict[str, str] = {}

    def want(paths: list[str]) -> None:
        for path in map(os.path.normpath, paths):
            if path not in test.FILES and not path.startswith(("/", "..")):
                wanted[path] = _content(path)

    def spy_on_list(workspace: Workspace, pattern: str) -> list[str]:
        found = listing(workspace, pattern)
        want([] if found else _matching(pattern))
        return found

    def spy_on_edit(workspace: Workspace, name: str, old: str, new: str) -> bytes:
        if name in test.FILES and old not in workspace.read(name) + test.FILES[name]:
            wanted[name] = f"{test.FILES[name]}{old}\n"
        return editing(workspace, name, old, new)

    with mock.patch.multiple(Workspace, list=spy_on_list, edited=spy_on_edit):
        for _ in range(_MAX_PLAYS):
            try:
                test.play(arguments)
            except Exception as error:
                if isinstance(error, FileNotFoundError) and error.filename:
                    path = os.fspath(error.filename)
                    want([path] if os.path.splitext(path)[1] else _matching(f"{path}/*"))
                if not wanted:
                    raise
            if not wanted:
                return
            test.FILES |= wanted
            wanted.clear()
    test.play(arguments)


def _matching(pattern: str) -> list[str]:
    pattern = re.sub(r"\{([^,}]*)[^}]*\}|\[(.)[^\]]*\]", r"\1\2", pattern).replace("**/", "").replace("?", "x")
    if "*" not in pattern and not os.path.splitext(pattern)[1]:
        pattern = os.path.join(pattern, "*")
    pattern = re.sub(r"(^|/)\*+(\.\*)?$", r"\1*.txt", pattern)
    return [re.sub(r"\*+", name, pattern) for name in ("first", "second")]


def _content(path: str) -> str:
    kinds = {".json": json.dumps({"file": path}), ".csv": f"name,amount\n{path},1\n", ".py": f"# The text of {path}\n"}
    return kinds.get(os.path.splitext(path)[1], f"The text of {path}.\n")


def _stable_outcome(test: Any, arguments: dict[str, Any], agree: bool) -> dict[str, Any] | None:
    """What two plays agree on, so that nothing random is expected. None if the workflow raises."""
    try:
        first, second = test.play(arguments, agree), test.play(arguments, agree)
    except (Exception, Stop, SystemExit):
        return None
    return {key: value for key, value in first.items() if value == second[key]}


def _explained(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/workflows/" in frame.filename]
    own = [frame for frame in frames if "/tests/" not in frame.filename]
    return "".join([*traceback.format_list(own), *traceback.format_exception_only(error)])


if __name__ == "__main__":
    main()
