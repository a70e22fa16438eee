"""Find sample inputs on which a workflow runs, and report what it does with them. Runs inside a worker."""

import importlib
import inspect
import itertools
import json
import os
import re
import sys
import traceback
import typing
from typing import Any
from unittest import mock

from pydantic import TypeAdapter

from openprogram.errors import CheckNotMet, GoalNotMet, Stop
from openprogram.tools.workspace import Workspace

_REPLY_STYLES = ("reply #", "#", '["reply #"]', '{"reply": #}')
_OUTSIDE = {
    "run_command": {"exit_code": 0, "stdout": "sample output\n", "stderr": ""},
    "http_request": {"status": 200, "headers": {}, "text": "{}"},
}
_MAX_PLAYS = 20
_ENDINGS = (Exception, Stop, SystemExit)


def main() -> None:
    """The job, on stdin, has the test module's name and the scenes to try in turn. The first that works is reported.

    The report's `error` is why the first scene did not work. A `crash` is a scene's failure when judgments are NO.
    """
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    job = json.load(sys.stdin)
    test: Any = importlib.import_module(job["module"])
    failures: dict[str, str] = {}
    for (number, scene), style in itertools.product(enumerate(job["scenes"]), _REPLY_STYLES):
        accepted = inspect.signature(test.entry).parameters
        given = {name: value for name, value in scene["arguments"].items() if name in accepted}
        arguments = {**_sample_arguments(test, scene["files"]), **given}
        test.FILES, test.REPLIES, test.ANY_OTHER_REPLY = dict(scene["files"]), scene["replies"], style
        test.RETURNS = {**_OUTSIDE, **scene["returns"]}
        try:
            _add_missing_files(test, arguments, agree=True)
        except _ENDINGS as error:
            failures.setdefault("error", _explained(error, with_message=not scene["is_private"]))
            continue
        raised = None
        try:
            _add_missing_files(test, arguments, agree=False)
        except _ENDINGS as error:
            if not _is_deliberate(error):
                failures.setdefault("crash", _explained(error, with_message=not scene["is_private"]))
                continue
            raised = type(error).__name__
        if_yes, if_no = _stable_outcome(test, arguments, True), raised or _stable_outcome(test, arguments, False)
        cases = {"does_its_work_on_the_given_arguments": (arguments, True, if_yes)}
        if if_no != if_yes:
            cases["when_every_judgment_goes_the_other_way"] = (arguments, False, if_no)
        data = {"scene": number, "files": test.FILES, "other_reply": style, "returns": test.RETURNS, "cases": cases}
        _finish(report, {**data, "raises": raised, "error": failures.get("error") or failures.get("crash", "")})
    _finish(report, failures)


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


def _add_missing_files(test: Any, arguments: dict[str, Any], *, agree: bool) -> None:
    """Run until the workflow looks for no file, and edits no text, that is not there."""
    listing, editing = Workspace.list, Workspace.edited
    wanted: dict[str, str] = {}

    def want(paths: list[str]) -> None:
        for path in map(os.path.normpath, paths):
            if path not in test.FILES and not path.startswith(("/", "..")):
                wanted[path] = _content(path)

    def spy_on_list(workspace: Workspace, pattern: str, warn: object = None) -> list[str]:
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
                test.play(arguments, agree)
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
    test.play(arguments, agree)


def _matching(pattern: str) -> list[str]:
    pattern = re.sub(r"\{([^,}]*)[^}]*\}|\[(.)[^\]]*\]", r"\1\2", pattern).replace("**/", "").replace("?", "x")
    if "*" not in pattern and not os.path.splitext(pattern)[1]:
        pattern = os.path.join(pattern, "*")
    pattern = re.sub(r"(^|/)\*+(\.\*)?$", r"\1*.txt", pattern)
    return [re.sub(r"\*+", name, pattern) for name in ("first", "second")]


def _content(path: str) -> str:
    kinds = {".json": json.dumps({"file": path}), ".csv": f"name,amount\n{path},1\n", ".py": f"# The text of {path}\n"}
    return kinds.get(os.path.splitext(path)[1], f"The text of {path}.\n")


def _stable_outcome(test: Any, arguments: dict[str, Any], agree: bool) -> Any:
    """What two runs agree on, so that nothing random is expected."""
    first, second = test.play(arguments, agree), test.play(arguments, agree)
    return {key: value for key, value in first.items() if value == second[key]}


def _is_deliberate(error: BaseException) -> bool:
    """Whether the workflow gave up, rather than crashed."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    by_statement = "/workflows/" in last.filename and (last.line or "").startswith(("raise ", "assert "))
    return by_statement or isinstance(error, CheckNotMet | GoalNotMet | Stop)


def _explained(error: BaseException, *, with_message: bool) -> str:
    """The workflow's own lines. An error's message may quote the user's data."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/workflows/" in frame.filename]
    own = [frame for frame in frames if "/tests/" not in frame.filename]
    for frame in own:
        frame.filename = frame.filename.partition("/workflows/")[2]
    ending = " ".join(f"{type(error).__name__}: {error}".split()) if with_message else type(error).__name__
    return "".join([*traceback.format_list(own), ending])


if __name__ == "__main__":
    main()
