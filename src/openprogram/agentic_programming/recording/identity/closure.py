"""Find all that a function closes over: variables, bound arguments, and the author's code that it can call."""

import dis
import functools
import importlib
import importlib.util
import inspect
import operator
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from openprogram.agentic_programming.recording.identity.contents import CODE, holds_data
from openprogram.agentic_programming.recording.identity.memory import Data, Variable, Watched, has_parts
from openprogram.agentic_programming.recording.identity.source import definition, is_authors, is_authors_file
from openprogram.core.credentials import is_credential
from openprogram.core.wire import digest

Uses = frozenset[tuple[str, ...]]
"""The chains of attributes by which code uses a value. The empty chain means that it uses the whole value."""

_WHOLE: Uses = frozenset({()})
_ATTRIBUTE_STEPS = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR")
_VALUE = operator.attrgetter("value")
_MAX_DEPTH = 60


class Closure:
    """`watched` gives each variable and piece of data a name of its own. `bound` are those that are not globals."""

    def __init__(self, function: Any) -> None:
        self.watched: dict[Watched, str] = {}
        self.bound: list[Watched] = []
        self._links: dict[Variable, Any] = {}
        self._code: list[str] = []
        self._seen: dict[object, Any] = {}
        self._names: Counter[str] = Counter()
        self._depth = 0
        self._follow(function, _WHOLE, True)
        self.code = digest(self._code)
        self.is_bare = type(function) is FunctionType and len(self._code) <= 1 and not self.watched

    def is_outdated(self) -> bool:
        """Whether a variable that was traced through has another value now."""
        return not all(map(operator.is_, map(_VALUE, self._links), self._links.values()))

    def _reach(self, variable: Variable, name: str, uses: Uses, is_bound: bool) -> None:
        if not variable.running and (edits := variable.take_edits()):
            variable.relabel(edits)
        value, is_bound = variable.value, is_bound and not is_credential(name)
        self._watch(variable, name, is_bound)
        if not has_parts(value) and not callable(value):
            return
        self._links[variable] = value
        if isinstance(value, CODE) or not has_parts(value):
            self._follow(value, uses, is_bound)
        elif () not in uses and holds_data(value):
            self._attributes(value, name, uses, is_bound)
        else:
            data = Data.of(value)
            self._watch(data, name, is_bound)
            for code in list(data.contents.code.values()):
                self._follow(code, _WHOLE, False)

    def _watch(self, watched: Watched, name: str, is_bound: bool) -> None:
        if watched not in self.watched:
            self.watched[watched] = name + "'" * self._names[name]
            self._names[name] += 1
            self.bound += [watched] if is_bound else []

    def _given(self, value: Any, name: str, uses: Uses, is_bound: bool) -> None:
        self._reach(Variable(CellType(value), name), name, uses, is_bound)

    def _follow(self, value: Any, uses: Uses, is_bound: bool) -> None:
        mark = (id(value.__func__), id(value.__self__)) if type(value) is MethodType else (id(value), uses)
        if mark in self._seen or self._depth > _MAX_DEPTH:
            return
        self._seen[mark] = value
        self._depth += 1
        if isinstance(value, functools.partial):
            self._follow(value.func, _WHOLE, is_bound)
            names = _parameters(value.func) + ["argument"] * len(value.args)
            for name, argument in [*zip(names, value.args, strict=False), *sorted(value.keywords.items())]:
                self._given(argument, name, _WHOLE, is_bound)
        elif isinstance(value, MethodType | BuiltinMethodType):
            self._method(value, is_bound)
        elif isinstance(value, ModuleType):
            if is_authors(value):
                self._attributes(vars(value), value.__name__, uses, False)
        elif isinstance(value, type):
            for base in filter(is_authors, value.__mro__):
                members = [name for name, member in vars(base).items() if name[-1] != "_" or callable(member)]
                self._attributes(base, base.__name__, frozenset((name,) for name in members), False)
        elif isinstance(value, FunctionType) and is_authors(value):
            self._function(value, is_bound)
        elif (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None:  # a tool, a cache
            self._follow(wrapped, uses, is_bound)
        elif isinstance(value, FunctionType):
            self._code.append(definition(value))
        elif holds_data(value):
            self._method(value.__call__, is_bound)
        self._depth -= 1

    def _method(self, method: Any, is_bound: bool) -> None:
        function, owner = getattr(method, "__func__", None), method.__self__
        uses = _WHOLE
        if isinstance(function, FunctionType) and is_authors(function) and function.__code__.co_argcount:
            uses = _uses(function.__code__).get(function.__code__.co_varnames[0], frozenset())
        if function:
            self._follow(function, _WHOLE, is_bound)
        self._given(owner, "self", uses, is_bound)

    def _function(self, function: FunctionType, is_bound: bool) -> None:
        code = function.__code__
        uses = _uses(code)
        self._code.append(definition(function))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._reach(Variable.of(cell, name), name, uses.get(name, _WHOLE), is_bound)
        for name in sorted(_globals(code) & function.__globals__.keys() | _globals(code, "STORE_GLOBAL")):
            if not _is_library_code(function.__globals__.get(name)):
                self._reach(Variable.of(function.__globals__, name), name, uses.get(name, _WHOLE), False)
        defaults = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        for name, default in [*defaults, *(function.__kwdefaults__ or {}).items()]:
            self._given(default, name, _WHOLE, False)
        for module in _local_imports(function):
            self._follow(module, frozenset((name,) for inner in _nested(code) for name in inner.co_names), False)

    def _attributes(self, owner: Any, owner_name: str, uses: Uses, is_bound: bool) -> None:
        rests: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for chain in filter(None, uses):
            rests[chain[0]].add(chain[1:])
        for name, rest in sorted(rests.items()):
            if type(owner) is dict:
                if name in owner and not name.startswith("__"):
                    self._reach(Variable.of(owner, name), f"{owner_name}.{name}", frozenset(rest), is_bound)
                continue
            member = inspect.getattr_static(owner, name, None)
            is_own = name in getattr(owner, "__dict__", ()) and not isinstance(owner, type)
            if is_own or not hasattr(type(member), "__get__") or inspect.ismemberdescriptor(member):
                self._reach(Variable.of(owner, name), f"{owner_name}.{name}", frozenset(rest), is_bound)
                continue
            function = next((getattr(member, a) for a in ("fget", "func", "__func__") if hasattr(member, a)), member)
            if callable(function):  # a method or a property, which is traced and never run
                is_free = isinstance(owner, type) or isinstance(member, staticmethod | classmethod)
                self._follow(function if is_free else MethodType(function, owner), _WHOLE, is_bound)


def _is_library_code(value: Any) -> bool:
    return (
        isinstance(value, ModuleType | type | FunctionType)
        and not is_authors(value)
        and not is_authors(inspect.unwrap(value) if isinstance(value, FunctionType) else value)
    )


def _parameters(function: Any) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return []


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@functools.lru_cache(maxsize=1024)
def _steps(code: CodeType) -> list[tuple[str, Any]]:
    instructions = (step for inner in _nested(code) for step in dis.get_instructions(inner))
    return [(step.opname, step.argval) for step in instructions if step.opname != "EXTENDED_ARG"]


def _globals(code: CodeType, operation: str = "LOAD_GLOBAL") -> set[str]:
    return {name for kind, name in _steps(code) if kind == operation and not name.startswith("__")}


@functools.lru_cache(maxsize=1024)
def _uses(code: CodeType) -> dict[str, Uses]:
    """How the code uses each name. So a tool that reads `self.rate` is not known by the rest of `self`."""
    chains: list[list[str]] = []
    is_open = False
    for kind, name in _steps(code):
        if is_open and kind in _ATTRIBUTE_STEPS:
            chains[-1].append(name)
            is_open = kind.startswith("LOAD")
        elif is_open and kind == "COPY":  # `self.count += 1` copies `self` before it loads the attribute
            continue
        else:
            is_open = "LOAD_FAST" in kind or kind in ("LOAD_DEREF", "LOAD_GLOBAL")
            chains += [[one] for one in (name if isinstance(name, tuple) else (name,))] if is_open else []
    uses: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for name, *chain in chains:
        uses[name].add(tuple(chain))
    return {name: frozenset(found) for name, found in uses.items()}


def _local_imports(function: FunctionType) -> Iterable[ModuleType]:
    """The author's modules that the function imports as it runs. They are imported now, to be traced."""
    steps, modules = _steps(function.__code__), []
    for at, (kind, name) in enumerate(steps):
        if kind == "IMPORT_NAME":
            with suppress(Exception):  # the function will meet the same error when it runs
                full = importlib.util.resolve_name(
                    "." * steps[at - 2][1] + name, function.__globals__.get("__package__")
                )
                top = full.partition(".")[0]
                spec = None if top in sys.stdlib_module_names else importlib.util.find_spec(top)
                if spec and is_authors_file(spec.origin or next(iter(spec.submodule_search_locations or ()), "")):
                    __import__(full, fromlist=steps[at - 1][1] or ())
                    modules.append(sys.modules[full])
    return modules
