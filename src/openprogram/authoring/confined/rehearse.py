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
from openprogram.tools._workspace import Workspace

_REPLY_STYLES = ("reply #", "#", '["reply #"]', '{"reply": #}')
_OUTSIDE = {
    "run_command": {"exit_code": 0, "stdout": "sample output\n", "stderr": ""},
    "http_request": {"status": 200, "headers": {}, "text": "{}"},
}
_MAX_FILES = 40


def main() -> None:
    """The job, on stdin, has the test module's name and the scenes to try in turn. The first that plays is reported."""
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    job = json.load(sys.stdin)
    test: Any = importlib.import_module(job["module"])
    errors = []
    for scene in job["scenes"]:
        arguments = {**_sample_arguments(test), **scene["arguments"]}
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


def _sample_arguments(test: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(test.entry)
    arguments = {}
    for name, parameter in inspect.signature(test.entry).parameters.items():
        if parameter.default is parameter.empty and parameter.kind not in (
            parameter.VAR_POSITIONAL,
            parameter.VAR_KEYWORD,
        ):
            schema = TypeAdapter(hints.get(name, str)).json_schema()
            value = test.sample(schema, schema, 3, True)
            if value == "sample 3":
                endings = {"pattern|glob": "/*.txt", "dir|folder": "", "path|file": ".txt"}
                ending = next((ending for words, ending in endings.items() if re.search(words, name)), None)
                value = f"sample {name}" if ending is None else f"sample_{name}{ending}"
            arguments[name] = value
    return arguments


def _add_missing_files(test: Any, arguments: dict[str, Any]) -> None:
    """Play until the workflow looks for nothing that is not there."""
    listing = Workspace.list
    while True:
        missing: list[str] = []

        def spy(workspace: Workspace, pattern: str, missing: list[str] = missing) -> list[str]:
            found = listing(workspace, pattern)
            missing += [] if found else _matching(pattern)
            return found

        failure = None
        try:
            with mock.patch.object(Workspace, "list", spy):
                test.play(arguments)
        except Exception as error:
            failure = error
            if isinstance(error, FileNotFoundError) and error.filename:
                path = os.fspath(error.filename)
                missing += [path] if os.path.splitext(path)[1] else _matching(f"{path}/*")
        paths = map(os.path.normpath, missing)
        new = [path for path in paths if path not in test.FILES and not path.startswith(("/", ".."))]
        if not new or len(test.FILES) > _MAX_FILES:
            if failure:
                raise failure
            return
        test.FILES |= {path: _content(path) for path in new}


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
