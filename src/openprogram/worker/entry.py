"""Finding a job's entry function, and fitting the run's arguments to it."""

import importlib
import inspect
import linecache
import sys
import types
from collections.abc import Callable
from typing import Any, get_args

from openprogram.agentic_programming.calls.output import problems
from openprogram.agentic_programming.context.bridge import resolve
from openprogram.agentic_programming.namespace import draft_namespace
from openprogram.core.advice import advised
from openprogram.core.annotations import annotations_of
from openprogram.core.values import decode
from openprogram.errors import Refused
from openprogram.worker.frames import Job


def load_entry(job: Job) -> Any:
    """Runs the module's own code."""
    if job.code is None:
        return getattr(importlib.import_module(f"workflows.{job.name}"), job.name)
    module = sys.modules["__draft__"] = types.ModuleType("__draft__")
    vars(module).update(draft_namespace(), __file__=job.name)
    lines = [f"{line}\n" for line in job.code.split("\n")]
    linecache.cache[job.name] = (len(job.code), None, lines, job.name)  # a file of that name may hold other code
    exec(compile(job.code, job.name, "exec", dont_inherit=True), vars(module))
    return module.workflow


def bind(entry: Callable[..., Any], job: Job) -> Callable[[], Any]:
    """Raises Refused for arguments that do not fit."""
    if not callable(entry) or inspect.isgeneratorfunction(entry):
        raise Refused(f"The entry of {job.name} must be a function that returns its result, not {entry!r}")
    signature = inspect.signature(entry)
    try:
        bound = signature.bind(*decode(list(job.args)), **{key: decode(data) for key, data in job.arguments.items()})
    except TypeError as error:
        cause = f"The arguments do not fit {entry.__name__}{signature}: {error}"
        raise advised(Refused(f"{cause}. Give TASK first, then --arg KEY=VALUE"), cause=cause) from None
    annotations = annotations_of(entry)
    for name, parameter in signature.parameters.items():
        if name not in bound.arguments and type(parameter.default).__name__ == "FieldInfo":  # `n: int = Field(3)`
            if parameter.default.is_required():
                raise Refused(f"{entry.__name__} needs the argument {name}")
            bound.arguments[name] = parameter.default.get_default(call_default_factory=True, validated_data={})
    for name, value in bound.arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            implied = type(parameter.default) if type(parameter.default) in (bool, int, float, list, dict) else Any
            bound.arguments[name] = _convert(name, value, annotations.get(name, implied))
    return lambda: resolve(entry(*bound.args, **bound.kwargs))


def _convert(name: str, value: Any, annotation: Any) -> Any:
    """Text from the command line is read as JSON where that fits the annotation, and as itself otherwise."""
    if annotation is Any or type(value) is annotation:
        return value
    from pydantic import PydanticUserError, TypeAdapter

    try:
        adapter = TypeAdapter(annotation)
    except PydanticUserError:
        return value
    may_be_json = isinstance(value, str) and not (value.startswith('"') and str in get_args(annotation))
    readers: list[Callable[[Any], Any]] = [adapter.validate_python]
    if may_be_json:
        readers.insert(0, adapter.validate_json)
    errors: list[Any] = []
    for read in readers:
        try:
            return read(value)
        except ValueError as error:
            errors.append(error)
    # If the text is JSON, what is wrong with that reading is the real cause.
    is_not_json = errors[0].errors()[0]["type"] == "json_invalid"
    problem = problems(errors[-1] if is_not_json else errors[0])
    raise Refused(f"The argument {name}={value!r} does not fit its type. {problem}. Write lists and objects as JSON")
