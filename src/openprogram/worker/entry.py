"""Finding a job's entry function, and fitting the run's arguments to it."""

import importlib
import inspect
import linecache
import sys
import types
from collections.abc import Callable
from typing import Any

from openprogram.agentic_programming.calls.fields import apply_fields, converted, type_of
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
    try:
        for name, value in bound.arguments.items():
            parameter = signature.parameters[name]
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                bound.arguments[name] = converted(name, value, type_of(parameter, annotations))
        apply_fields(entry, bound.arguments)
    except ValueError as error:
        raise Refused(str(error)) from None
    return lambda: resolve(entry(*bound.args, **bound.kwargs))
