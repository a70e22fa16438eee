"""A draft that hands the task to a package, where one does it."""

import json
import re
from typing import Any

from openprogram.agentic_programming.asking import ask
from openprogram.core.protocol import Message, ModelRequest
from openprogram.core.text import one_line
from openprogram.embedded.planner.draft import literal
from openprogram.embedded.planner.questions import weigh
from openprogram.planner.plan import PackageInfo

_OFFERED = 4
_SURE = 0.7
_BLANK = re.compile(r"<(\w+)>")
_MOST_WORDS_OVER = 2
_SCHEMAS: dict[str, dict[str, Any]] = {
    "str": {"type": "string"},
    "int": {"type": "integer"},
    "float": {"type": "number"},
    "list[str]": {"type": "array", "items": {"type": "string"}, "maxItems": 20},
}


def call_of_package(task: str, packages: tuple[PackageInfo, ...]) -> str:
    """The draft, or "" if no package fits. The model takes whatever it is offered, so Python vets the offer."""
    related = [package for package in packages if _terms(task) & _terms(_fixed_words(package))]
    offered = {package.name: package for package in related[:_OFFERED]}
    if not offered:
        return ""
    listed = "".join(f"{name}: {one_line(package.description, 200)}\n" for name, package in offered.items())
    weights = weigh("package", f"{listed}Task: {one_line(task, 2000)}", dict.fromkeys([*offered, "none"]))
    package = next((offered[name] for name in offered if weights.get(name, 0) > _SURE), None)
    if package is None or (arguments := _arguments(task, package)) is None or not _covers(package, arguments, task):
        return ""
    given = "".join(f", {name}={literal(value)}" for name, value in arguments.items())
    name = package.name
    return f"from workflows.{name} import {name}\n\n\ndef workflow():\n    return {name}({literal(task)}{given})\n"


def _terms(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"[^\W_]{4,}", text.casefold())}


def _fixed_words(package: PackageInfo) -> str:
    return f"{package.name} {_BLANK.sub(' ', package.description)}"


def _covers(package: PackageInfo, arguments: dict[str, Any], task: str) -> bool:
    """A saved package is described by its first task, with blanks. It does only tasks that say little more."""
    blanks = set(_BLANK.findall(package.description)) & {parameter.name for parameter in package.parameters}
    if not blanks:
        return True
    said = _terms(f"{_fixed_words(package)} {' '.join(map(str, arguments.values()))}")
    return blanks <= arguments.keys() and len(_terms(task) - said) <= _MOST_WORDS_OVER


def _arguments(task: str, package: PackageInfo) -> dict[str, Any] | None:
    """The values that the task states for the package's parameters. None if it lacks one that is required."""
    parameters = {parameter.name: parameter for parameter in package.parameters[1:]}
    kinds = {name: (parameter.annotation or "str").removesuffix(" | None") for name, parameter in parameters.items()}
    properties = {name: _SCHEMAS[kind] for name, kind in kinds.items() if kind in _SCHEMAS}
    values = {}
    if properties:
        schema = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
        prompt = f"{one_line(package.signature, 600)}\n\nTask: {task}\n\nGive the arguments for this task, as JSON."
        request = ModelRequest((Message("user", prompt),), role="planner", schema=schema, max_tokens=300)
        values = json.loads(ask(request).text())
    stated = {name: value for name, value in values.items() if _is_stated(value, task)}
    return stated if all(name in stated or parameter.default for name, parameter in parameters.items()) else None


def _is_stated(value: Any, task: str) -> bool:
    if isinstance(value, list):
        return bool(value) and all(_is_stated(part, task) for part in value)
    return value != "" and str(value).removesuffix(".0").casefold() in task.casefold()
