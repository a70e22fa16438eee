"""What a function's bytecode uses: globals, attributes and imports."""

import dis
import functools
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from openprogram.core.ownership import is_authors_file

Uses = frozenset[tuple[str, ...]]
"""The chains of attributes by which code uses a value. The empty chain means that it uses the whole value."""

WHOLE: Uses = frozenset({()})

_ATTRIBUTE_STEPS = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR")


def global_names(function: FunctionType) -> list[str]:
    """Those that it assigns, and those that it reads from its module and not from the built-ins."""
    names = set()
    for operation, name in _steps(function.__code__):
        if operation == "STORE_GLOBAL" or (operation == "LOAD_GLOBAL" and name in function.__globals__):
            names.add(name)
    return sorted(name for name in names if not name.startswith("__"))


def all_names(code: CodeType) -> Uses:
    return frozenset((name,) for inner in _nested(code) for name in inner.co_names)


@functools.lru_cache(maxsize=1024)
def uses_of(code: CodeType) -> dict[str, Uses]:
    """How the code uses each name. So a tool that reads `self.rate` is not known by the rest of `self`."""
    chains: list[list[str]] = []
    is_open = False
    for operation, argument in _steps(code):
        if is_open and operation in _ATTRIBUTE_STEPS:
            chains[-1].append(argument)
            is_open = operation.startswith("LOAD")
        elif is_open and operation == "COPY":  # `self.count += 1` copies `self` before it loads the attribute
            continue
        elif "LOAD_FAST" in operation or operation in ("LOAD_DEREF", "LOAD_GLOBAL"):
            names = argument if isinstance(argument, tuple) else (argument,)
            chains += [[name] for name in names]
            is_open = True
        else:
            is_open = False
    uses: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for name, *chain in chains:
        uses[name].add(tuple(chain))
    return {name: frozenset(found) for name, found in uses.items()}


def local_imports(function: FunctionType) -> list[ModuleType]:
    """The author's modules that the function imports as it runs. They are imported now, to be traced."""
    steps = _steps(function.__code__)
    modules = []
    for index, (operation, name) in enumerate(steps):
        if operation == "IMPORT_NAME":
            level = steps[index - 2][1]
            members = steps[index - 1][1] or ()
            with suppress(Exception):  # the function will meet the same error when it runs
                full_name = importlib.util.resolve_name("." * level + name, function.__globals__.get("__package__"))
                if _is_authors_module(full_name.partition(".")[0]):
                    __import__(full_name, fromlist=members)
                    modules.append(sys.modules[full_name])
    return modules


def _is_authors_module(top_level: str) -> bool:
    spec = importlib.util.find_spec(top_level)
    if spec is None or spec.origin in ("built-in", "frozen"):
        return False
    return is_authors_file(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@functools.lru_cache(maxsize=1024)
def _steps(code: CodeType) -> list[tuple[str, Any]]:
    instructions = (step for inner in _nested(code) for step in dis.get_instructions(inner))
    return [(step.opname, step.argval) for step in instructions if step.opname != "EXTENDED_ARG"]
