"""The one tracer: it finds the values that a function is bound to, and the author's code that it can reach."""

import functools
import inspect
import sys
from collections import Counter, defaultdict
from enum import IntEnum
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any, get_args

from openprogram.agentic_programming.recording.identity import bytecode, source
from openprogram.agentic_programming.recording.identity.bytecode import WHOLE, Uses
from openprogram.agentic_programming.recording.identity.contents import CODE, holds_data
from openprogram.agentic_programming.recording.identity.memory import Data, Variable, Watched, has_parts
from openprogram.core.annotations import annotations_of
from openprogram.core.ownership import OURS, STANDARD, is_authors, library_behind
from openprogram.core.wire import digest

_MAX_DEPTH = 60


class Binding(IntEnum):
    """How a function comes by a value. One that is reached in several steps has the loosest of them."""

    OWN = 0  # by a closure, a `partial` or a method's object
    DEFAULT = 1
    GLOBAL = 2


class Closure:
    """`names` gives each variable and piece of data a name of its own. `code` is the hash of all the code.

    `texts` has the lines of files as they were when the function was defined. Other files are read now.
    The functions of the distribution `home`, which has this one, are traced as if they were the author's.
    """

    def __init__(self, function: Any, texts: dict[str, list[str]], home: str | None) -> None:
        self._home = None if home in (STANDARD, OURS) else home
        self.names: dict[Watched, str] = {}
        self.bindings: dict[Watched, Binding] = {}
        self._texts = texts
        self._sources: dict[str, source.Source] = {}
        self._links: dict[Variable, Any] = {}
        self._code: list[str] = []
        self._seen: dict[object, Any] = {}
        self._name_counts: Counter[str] = Counter()
        self._depth = 0
        self._follow(function, WHOLE, Binding.OWN)
        self._follow_annotation(annotations_of(function).get("return"))
        self.code = digest(self._code)

    def is_outdated(self) -> bool:
        """Whether a variable that was traced through has another value now."""
        return any(variable.value is not value for variable, value in self._links.items())

    def _is_traced(self, code: Any) -> bool:
        return is_authors(code) or library_behind(code) == self._home

    def _source(self, file: str) -> source.Source:
        if file not in self._sources:
            self._sources[file] = source.parsed(self._texts.get(file) or source.lines_of(file))
        return self._sources[file]

    def _reach(self, variable: Variable, name: str, uses: Uses, binding: Binding) -> None:
        if not variable.running:
            variable.accept_program_edits()
        value = variable.value
        self._watch(variable, name, binding)
        self._links[variable] = value
        if isinstance(value, CODE) or (callable(value) and not has_parts(value)):
            self._follow(value, uses, binding)
        elif not has_parts(value):
            del self._links[variable]  # its label says all
        elif () not in uses and holds_data(value):
            self._follow_attributes(value, name, uses, binding)
        else:
            data = Data.of(value)
            self._watch(data, name, binding)
            for code in list(data.contents.code.values()):
                self._follow(code, WHOLE, binding)

    def _reach_value(self, value: Any, name: str, uses: Uses, binding: Binding) -> None:
        self._reach(Variable(CellType(value), name), name, uses, binding)

    def _watch(self, watched: Watched, name: str, binding: Binding) -> None:
        if watched not in self.names:
            self.names[watched] = name + "'" * self._name_counts[name]
            self._name_counts[name] += 1
        self.bindings[watched] = min(binding, self.bindings.get(watched, binding))

    def _follow(self, value: Any, uses: Uses, binding: Binding) -> None:
        is_method = type(value) is MethodType
        mark = (id(value.__func__), id(value.__self__), binding) if is_method else (id(value), uses, binding)
        if mark in self._seen or self._depth > _MAX_DEPTH:
            return
        self._seen[mark] = value  # which keeps its id from being used again
        self._depth += 1
        if isinstance(value, functools.partial):
            self._follow_partial(value, binding)
        elif isinstance(value, MethodType | BuiltinMethodType):
            self._follow_method(value, binding)
        elif isinstance(value, ModuleType):
            if self._is_traced(value):
                self._follow_module(value, uses)
        elif isinstance(value, type):
            for base in filter(is_authors, value.__mro__):
                self._follow_class(base)
        elif isinstance(value, FunctionType) and self._is_traced(value):
            self._follow_function(value, binding)
        else:
            self._follow_other(value, uses, binding)
        self._depth -= 1

    def _follow_partial(self, partial: functools.partial[Any], binding: Binding) -> None:
        self._follow(partial.func, WHOLE, binding)
        names = _parameters(partial.func) + ["argument"] * len(partial.args)
        for name, argument in [*zip(names, partial.args, strict=False), *sorted(partial.keywords.items())]:
            self._reach_value(argument, name, WHOLE, binding)

    def _follow_method(self, method: Any, binding: Binding) -> None:
        function = getattr(method, "__func__", None)
        uses = WHOLE
        if isinstance(function, FunctionType) and is_authors(function):
            code = function.__code__
            calls_super = "__class__" in code.co_freevars  # which passes the object on without naming it
            if code.co_argcount and not calls_super:
                uses = bytecode.uses_of(code).get(code.co_varnames[0], frozenset())
        if function:
            self._follow(function, WHOLE, binding)
        else:
            self._code.append(source.name_of(method))
        if not isinstance(method.__self__, ModuleType):  # as that of a built-in function is
            self._reach_value(method.__self__, "self", uses, binding)

    def _follow_function(self, function: FunctionType, binding: Binding) -> None:
        code = function.__code__
        uses = bytecode.uses_of(code)
        self._code.append(self._source(code.co_filename).of_function(code))
        self._follow_cells(function, binding)
        for name in bytecode.global_names(function):
            self._reach_global(function.__globals__, code.co_filename, name, name, uses.get(name, WHOLE))
        for name, default in _defaults(function):
            self._reach_value(default, name, WHOLE, max(binding, Binding.DEFAULT))
        for module in bytecode.local_imports(function):
            self._follow(module, bytecode.all_names(code), Binding.GLOBAL)

    def _follow_cells(self, function: FunctionType, binding: Binding) -> None:
        uses = bytecode.uses_of(function.__code__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self._reach(Variable.of(cell, name), name, uses.get(name, WHOLE), binding)

    def _reach_global(self, namespace: dict[str, Any], file: str, name: str, label: str, uses: Uses) -> None:
        value = namespace.get(name)
        if not _is_plain_import(name, value) or self._is_traced(value):
            self._code.append(self._source(file).of_global(name))
            self._reach(Variable.of(namespace, name), label, uses, Binding.GLOBAL)

    def _follow_module(self, module: ModuleType, uses: Uses) -> None:
        namespace = vars(module)
        for name, rest in _by_first_attribute(uses):
            if name in namespace and not name.startswith("__"):
                self._reach_global(namespace, namespace.get("__file__") or "", name, f"{module.__name__}.{name}", rest)

    def _follow_class(self, kind: type) -> None:
        if id(kind) in self._seen:
            return
        self._seen[id(kind)] = kind
        file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
        self._code.append(self._source(file).of_class(kind.__name__))
        members = [name for name, member in vars(kind).items() if not name.endswith("_") or callable(member)]
        self._follow_attributes(kind, kind.__name__, frozenset((name,) for name in members), Binding.GLOBAL)
        for annotation in inspect.get_annotations(kind).values():
            self._follow_annotation(annotation)

    def _follow_annotation(self, annotation: Any) -> None:
        if isinstance(annotation, type):
            self._follow(annotation, WHOLE, Binding.GLOBAL)
        for argument in get_args(annotation):
            self._follow_annotation(argument)

    def _follow_other(self, value: Any, uses: Uses, binding: Binding) -> None:
        """A library's function, a wrapper such as a tool or a cache, or an object that can be called."""
        wrapped = inspect.getattr_static(value, "__wrapped__", None)
        if wrapped is not None:
            self._follow(wrapped, uses, binding)
        elif holds_data(value):
            self._follow_method(value.__call__, binding)
        elif hasattr(value, "__name__"):
            self._code.append(source.name_of(value))
        if isinstance(value, FunctionType) and library_behind(value) not in (STANDARD, OURS):
            self._follow_cells(value, binding)

    def _follow_attributes(self, owner: Any, owner_name: str, uses: Uses, binding: Binding) -> None:
        for name, rest in _by_first_attribute(uses):
            member = inspect.getattr_static(owner, name, None)
            is_own = name in getattr(owner, "__dict__", ()) and not isinstance(owner, type)
            if is_own or not hasattr(type(member), "__get__") or inspect.ismemberdescriptor(member):
                self._reach(Variable.of(owner, name), f"{owner_name}.{name}", rest, binding)
                continue
            function = _function_behind(member)  # a method or a property, which is traced and never run
            if not callable(function):
                continue
            if not (isinstance(owner, type) or isinstance(member, staticmethod | classmethod)):
                function = MethodType(function, owner)
            self._follow(function, WHOLE, binding)


def _is_plain_import(name: str, value: Any) -> bool:
    """Whether a global is a library's code under its own name. The source that uses it then says all about it."""
    if not isinstance(value, ModuleType | type | FunctionType) or value.__name__.rpartition(".")[2] != name:
        return False
    if is_authors(value):
        return False
    if isinstance(value, FunctionType):
        is_closure = bool(value.__closure__) and library_behind(value) not in (STANDARD, OURS)
        return not (is_closure or is_authors(inspect.unwrap(value)))
    return True


def _by_first_attribute(uses: Uses) -> list[tuple[str, Uses]]:
    rests: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for chain in filter(None, uses):
        rests[chain[0]].add(chain[1:])
    return [(name, frozenset(rests[name])) for name in sorted(rests)]


def _function_behind(member: Any) -> Any:
    for attribute in ("fget", "func", "__func__"):
        if hasattr(member, attribute):
            return getattr(member, attribute)
    return member


def _defaults(function: FunctionType) -> list[tuple[str, Any]]:
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    by_position = zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False)
    return [*by_position, *(function.__kwdefaults__ or {}).items()]


def _parameters(function: Any) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return []
