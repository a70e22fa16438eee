"""A plan that hands the task to a package, where one does it."""

import json
import re
from typing import Any

from openprogram.agentic_programming.calls.asking import ask
from openprogram.core.protocol import Message, ModelRequest
from openprogram.core.text import one_line
from openprogram.embedded.planner.draft import Draft, literal
from openprogram.embedded.planner.examples import ask_planner
from openprogram.planner.plan import PackageInfo, Plan, PlanRequest

_OFFERED = 4
_SURE = 0.7
_BLANK = re.compile(r"<(\w+)>")
_SCHEMAS: dict[str, Any] = {"str": {"type": "string"}, "int": {"type": "integer"}, "float": {"type": "number"}}
_SCHEMAS["list[str]"] = {"type": "array", "items": _SCHEMAS["str"], "maxItems": 20}


def call_of_package(request: PlanRequest) -> Plan | None:
    task = request.whole_task
    related = [package for package in request.packages if _may_fit(package, task)]
    package = _choose(task, {package.name: package for package in related[:_OFFERED]}) if related else None
    if package is None:
        return None
    arguments = {} if _is_saved(package) else _arguments(task, package)
    if arguments is None:
        return None
    draft = Draft(definitions=[f"from workflows.{package.name} import {package.name}"])
    draft.variable(package.name)
    given = "".join(f", {name}={draft.parameter(name, value)}" for name, value in arguments.items())
    draft.add(f"return {package.name}({literal(task)}{given})")
    return Plan(draft.code(), package.permissions, f"Call the package {package.name}.", final=True)


def _choose(task: str, offered: dict[str, PackageInfo]) -> PackageInfo | None:
    listed = "".join(f"{name}: {one_line(package.description, 200)}\n" for name, package in offered.items())
    choices = tuple(dict.fromkeys([*offered, "none"]))
    reply = ask_planner("packages", f"{listed}Task: {one_line(task, 2000)}", choices=choices)
    chances = reply.probabilities or {reply.text.strip(): 1.0}
    return next((offered[name] for name in offered if chances.get(name, 0) > _SURE), None)


def _terms(text: str) -> set[str]:
    """The first letters of each longer word, and each pair of Chinese characters."""
    words = re.findall(r"[^\W_\u3400-\u9fff]{4,}", text.casefold())
    return {word[:5] for word in words} | set(re.findall(r"(?=([\u3400-\u9fff]{2}))", text))


def _is_saved(package: PackageInfo) -> bool:
    """Such a package is described by its first task, with blanks, and finds its own values in a new task."""
    return any(each.name in _BLANK.findall(package.description) and each.default for each in package.parameters)


def _may_fit(package: PackageInfo, task: str) -> bool:
    """The model takes whatever it is offered. So a package must share a word with the task, and a saved one all."""
    if _is_saved(package):
        wording = _BLANK.sub(r"\\S{1,80}(?: \\S+){0,2}", re.escape(package.description.strip(".?! ")))
        return bool(re.fullmatch(wording, task.strip(".?! "), re.IGNORECASE))
    return bool(_terms(task) & _terms(f"{package.name} {package.description}"))


def _arguments(task: str, package: PackageInfo) -> dict[str, Any] | None:
    """The values that the task states for the package's parameters. None if it lacks one that is required."""
    kinds = {each.name: (each.annotation or "str").removesuffix(" | None") for each in package.parameters[1:]}
    properties = {name: _SCHEMAS[kind] for name, kind in kinds.items() if kind in _SCHEMAS}
    values = {}
    if properties:
        schema = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
        prompt = f"{one_line(package.signature, 600)}\n\nTask: {task}\n\nGive the arguments for this task, as JSON."
        request = ModelRequest((Message("user", prompt),), role="planner", schema=schema, max_tokens=300)
        values = json.loads(ask(request).text())
    stated = {name: value for name, value in values.items() if _is_stated(value, task)}
    return stated if all(each.name in stated or each.default for each in package.parameters[1:]) else None


def _is_stated(value: Any, task: str) -> bool:
    if isinstance(value, list):
        return bool(value) and all(_is_stated(part, task) for part in value)
    return value != "" and str(value).removesuffix(".0").casefold() in task.casefold()
