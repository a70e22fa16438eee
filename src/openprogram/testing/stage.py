"""Where a package is rehearsed and replayed: a folder of sample files, with stand-ins for the outside world."""

import contextlib
import functools
import inspect
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

from openprogram import tools
from openprogram.agentic_programming import ask_user, now
from openprogram.agentic_programming.context.ambient import ambient
from openprogram.agentic_programming.context.awaiting import async_if
from openprogram.agentic_programming.context.scope import CallGroup
from openprogram.core.annotations import annotations_of
from openprogram.core.values import decode, encode
from openprogram.errors import UnstorableValue

NOT_COMPARED = "(not text, or different in each run)"
_REMOVED = "(removed)"
_OUTSIDE_TOOLS: tuple[Callable[..., Any], ...] = (tools.run_command, tools.fetch_url, tools.http_request, ask_user, now)

MakeUp = Callable[[str, dict[str, Any]], Any]
"""Gives the result of a function that is stood in for, from its name and the JSON schema of its return type."""


@dataclass(frozen=True)
class Scene:
    """The data that a workflow is run on, with `replies` by prompt and `returns` by tool. All else is made up.

    A scene that `is_private` holds the user's own data.
    """

    arguments: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    replies: dict[str, Any] = field(default_factory=dict)
    returns: dict[str, Any] = field(default_factory=dict)
    is_private: bool = False


@dataclass(frozen=True)
class Rehearsal:
    """What the export of a package's rehearsal holds beside its calls. `written` is the files that it changed."""

    package: str
    scene: Scene
    written: dict[str, str]


@dataclass(frozen=True)
class Stage:
    """`tools` are the stand-ins of the built-in tools that reach outside the folder."""

    folder: str
    scene: Scene
    tools: dict[str, Callable[..., Any]]

    def written(self) -> dict[str, str]:
        """The new text of each file that is no longer as the scene gave it."""
        found = {
            path.relative_to(self.folder).as_posix(): path.read_bytes()
            for path in Path(self.folder).rglob("*")
            if path.is_file()
        }
        changes = {path: _REMOVED for path in self.scene.files if path not in found}
        for path, content in found.items():
            if content.decode(errors="surrogateescape") != self.scene.files.get(path):
                changes[path] = _comparable(content)
        return dict(sorted(changes.items()))


def _comparable(content: bytes) -> str:
    """A workbook or an archive holds the time when it was made."""
    try:
        return content.decode()
    except UnicodeDecodeError:
        return NOT_COMPARED


def is_inside(path: str) -> bool:
    """Whether a sample file of this name would lie in the stage's folder."""
    return not os.path.isabs(path) and ".." not in Path(path).parts


@contextlib.contextmanager
def staged(package: str, scene: Scene, make_up: MakeUp | None = None) -> Iterator[Stage]:
    """Work in a folder of the scene's files. A replay needs no `make_up`, since its export answers the stand-ins."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.ExitStack() as patches:
        for path, text in scene.files.items():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(text.encode(errors="surrogateescape"))
        for module, name, function in _functions_to_replace(package, scene):
            patches.enter_context(mock.patch.object(module, name, _stand_in(function, make_up)))
        outside = {function.__name__: _stand_in(function, make_up) for function in _OUTSIDE_TOOLS}
        yield Stage(folder, scene, outside)


def _functions_to_replace(package: str, scene: Scene) -> Iterator[tuple[object, str, Callable[..., Any]]]:
    """Those that the package imports from other packages, and its own tools whose results the scene gives."""
    own = f"workflows.{package}"
    for module_name, module in list(sys.modules.items()):
        if not _is_within(module_name, own) or _is_within(module_name, f"{own}.tests"):
            continue
        for name, value in list(vars(module).items()):
            if not inspect.isfunction(value):
                continue
            if _is_within(value.__module__, own):
                is_replaced = name in scene.returns
            else:
                is_replaced = _is_within(value.__module__, "workflows")
            if is_replaced:
                yield module, name, value


def _is_within(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


def _stand_in(function: Callable[..., Any], make_up: MakeUp | None) -> Callable[..., Any]:
    """A function whose calls are known by their arguments, and which does none of the real one's work."""
    name = function.__name__

    @ambient
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        from pydantic import TypeAdapter

        given = inspect.signature(function).bind(*args, **kwargs).arguments
        arguments = {parameter: _as_data(value) for parameter, value in given.items()}
        if function is tools.http_request:
            arguments["headers"] = list(given.get("headers") or ())  # their values may be keys
        adapter = TypeAdapter(annotations_of(function).get("return", Any))
        with CallGroup("function", name, arguments, trait="stand_in", asked=encode(arguments)) as node:
            if node.correction:
                result = decode(node.correction.value)
            else:
                assert make_up
                result = make_up(name, adapter.json_schema())
            node.shows(result)
        return adapter.validate_python(result)

    call.__doc__ = ""  # an agent would be shown it, and another package is free to reword it
    return async_if(function, call)


def _as_data(value: object) -> object:
    """An object that is not data counts only by its type, since its `repr` may hold an address."""
    try:
        encode(value)
    except UnstorableValue:
        return f"<{type(value).__name__}>"
    return value
