"""Hashes of the author's definitions, less comments and layout."""

import ast
import functools
import linecache
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from openprogram.core.ownership import is_authors
from openprogram.core.wire import digest


class Source:
    """One file's definitions."""

    def __init__(self, text: str) -> None:
        self._functions: dict[tuple[int, str], ast.AST] = {}
        self._classes: dict[str, list[ast.AST]] = defaultdict(list)
        self._assignments: dict[str, list[ast.AST]] = defaultdict(list)
        self._hashes: dict[object, str] = {}
        try:
            module = ast.parse(text)
        except SyntaxError:
            return
        for node in ast.walk(module):
            if isinstance(node, ast.ClassDef):
                self._classes[node.name].append(node)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                first_line = min(part.lineno for part in (node, *node.decorator_list))
                self._functions[first_line, node.name] = node
        for name, statement in _assignments(module.body):
            self._assignments[name].append(statement)

    def of_function(self, code: CodeType) -> str:
        place = (code.co_firstlineno, code.co_name)
        if place not in self._functions:
            return _bytecode_hash(code)
        return self._hash(place, self._functions[place])

    def of_class(self, name: str) -> str:
        return self._hash(("class", name), self._classes.get(name, []))

    def of_global(self, name: str) -> str:
        """The top-level statements that assign it. They stand for its value where that cannot be seen or trusted."""
        return self._hash(("global", name), self._assignments.get(name, []))

    def _hash(self, label: object, nodes: object) -> str:
        if label not in self._hashes:
            self._hashes[label] = digest(_spelled(nodes))
        return self._hashes[label]


def lines_of(file: str) -> list[str]:
    linecache.checkcache(file)
    return linecache.getlines(file)


def parsed(lines: list[str]) -> Source:
    return _parsed("".join(lines))


_parsed = functools.lru_cache(maxsize=64)(Source)


def name_of(code: Any) -> str:
    """Which function, class or module this is, whatever its body. A lambda has nothing else than its body."""
    name = str(getattr(code, "__qualname__", None) or getattr(code, "__name__", type(code).__name__))
    if isinstance(code, FunctionType) and code.__code__.co_name == "<lambda>":
        return _bytecode_hash(code.__code__)
    if isinstance(code, FunctionType | type) and is_authors(code):
        return name  # its module is `__main__` in a script, and has its own name once it is imported
    return f"{getattr(code, '__module__', '')} {name}"


def _assignments(body: list[ast.stmt]) -> Iterator[tuple[str, ast.stmt]]:
    for statement in body:
        if isinstance(statement, ast.If | ast.With | ast.Try):
            yield from _assignments([*statement.body, *getattr(statement, "orelse", ())])
        elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            names = (node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name))
            yield from ((node.id, statement) for node in names)


def _spelled(node: object) -> str:
    """A syntax tree as text that is the same on every Python, as neither `ast.unparse` nor `ast.dump` is."""
    if isinstance(node, list):
        return f"[{','.join(map(_spelled, node))}]"
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # some versions leave empty pieces of text in it
        return "f" + _spelled([part for part in node.values if not isinstance(part, ast.Constant) or part.value])
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = (f"{name}={_spelled(value)}" for name, value in ast.iter_fields(node) if value not in (None, []))
    return f"{type(node).__name__}({','.join(fields)})"


def _bytecode_hash(code: CodeType) -> str:
    """For a function with no source of its own: a lambda, or one typed at the prompt."""
    return digest([code.co_code.hex(), code.co_names, [_constant(item) for item in code.co_consts]])


def _constant(item: object) -> object:
    if isinstance(item, CodeType):
        return _bytecode_hash(item)
    return sorted(map(repr, item)) if isinstance(item, frozenset) else repr(item)
