"""Rewrite a draft as a package's `workflow.py`, with the first task's values as parameters. No model is asked."""

import ast
import builtins
import copy
import io
import re
import tokenize
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from openprogram.authoring.entry import find_entry, make_entry, movable_into, prepared, with_imports
from openprogram.authoring.syntax import Edit, end_of, is_docstring, names_in, splice, start_of
from openprogram.authoring.values import Value, find_values, wording
from openprogram.packages.source import parameters, parse


@dataclass(frozen=True)
class Lifted:
    """The module, the values that became parameters, and the task with a slot for each that it stated."""

    source: str
    values: tuple[Value, ...]
    wording: str


def lift(code: str, name: str, task: str, namespace: Mapping[str, str]) -> Lifted:
    """`namespace` gives the module of each name that a draft has without importing it."""
    code = prepared(code, name, namespace)
    tree = parse(code, "workflow.py")
    entry = find_entry(tree, name)
    scope = [*movable_into(tree, entry), *entry.body]
    constants = [node for root in _literals(scope) for node in _constants(root)]
    values = find_values(constants, tree, task, {*names_in(tree), *namespace, *dir(builtins), name, "task"})
    if any(names_in(node) & {parameter.name for parameter in parameters(entry)} for node in entry.body):
        # Its author has chosen what varies, so words that it shares with the task are its purpose.
        values = [value for value in values if value.kind not in ("task", "topic", "number")]
    values = _named_as_in_code(values, scope, tree)
    code = splice(code, [*_literal_edits(scope, values), *_comment_edits(code, values)])
    lifted = [value for value in values if value.kind != "task"]
    source = with_imports(make_entry(code, name, lifted), {**namespace, "from_task": ".helpers.arguments"})
    return Lifted(source, tuple(lifted), wording(task, values))


def as_module(code: str, name: str, namespace: Mapping[str, str]) -> str:
    """The code as a `workflow.py`, with its literals as they are."""
    code = prepared(code, name, namespace)
    entry = find_entry(parse(code, "workflow.py"), name)
    return with_imports(code if entry.name == name and entry.decorator_list else make_entry(code, name, []), namespace)


def _literals(nodes: Iterable[ast.AST]) -> Iterator[ast.Constant | ast.JoinedStr]:
    """The literals that an expression may stand in for: no keys, annotations, patterns or settings."""
    for node in nodes:
        if isinstance(node, ast.Constant | ast.JoinedStr):
            yield node
        elif isinstance(node, ast.Dict):
            yield from _literals(node.values)
        elif isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice):
            yield from _literals([node.value])
        elif not isinstance(node, ast.ClassDef | ast.pattern | ast.arg) and not is_docstring(node):
            is_setting = isinstance(node, ast.keyword) and str(node.arg).startswith(("max_", "model", "timeout"))
            yield from () if is_setting else _literals(ast.iter_child_nodes(node))


def _constants(node: ast.Constant | ast.JoinedStr) -> Iterator[ast.Constant]:
    if isinstance(node, ast.Constant):
        yield node
        return
    for part in node.values:
        for literal in _literals([part.value if isinstance(part, ast.FormattedValue) else part]):
            yield from _constants(literal)


def _named_as_in_code(values: list[Value], scope: list[ast.stmt], tree: ast.Module) -> list[Value]:
    """Where the code says `city = "Oslo"` and nothing else sets `city`, that is the parameter's name."""
    stored = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    stored += [node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)]
    names = {}
    for node in scope:
        match node:
            case ast.Assign([ast.Name(variable)], ast.Constant(text)) if stored.count(variable) == 1:
                if variable.lower() != "task" and (variable.islower() or variable.lower() not in names_in(tree)):
                    names[str(text)] = variable.lower()
    return [
        value if value.kind == "task" else replace(value, name=names.get(value.text, value.name)) for value in values
    ]


def _pieces(text: str, values: list[Value]) -> list[str | Value]:
    """A literal as text and values in turn."""
    taken: list[tuple[int, int, Value]] = []
    for value in values:
        for match in re.finditer(value.regex(text), text):
            if all(match.end() <= start or end <= match.start() for start, end, _ in taken):
                taken.append((match.start(), match.end(), value))
    pieces: list[str | Value] = []
    position = 0
    for start, end, value in sorted(taken, key=lambda span: span[0]):
        pieces += [text[position:start], value]
        position = end
    return [piece for piece in [*pieces, text[position:]] if piece]


def _substituted(node: ast.Constant | ast.JoinedStr, values: list[Value]) -> ast.expr:
    if isinstance(node, ast.Constant) and not isinstance(node.value, str):
        numbers = (value for value in values if value.kind == "number" and value.text == repr(node.value))
        return next((ast.Name(value.name, ast.Load()) for value in numbers), node)
    parts: list[ast.expr] = []
    for part in node.values if isinstance(node, ast.JoinedStr) else [node]:
        if isinstance(part, ast.Constant):
            parts += [
                ast.Constant(piece)
                if isinstance(piece, str)
                else ast.FormattedValue(ast.Name(piece.name, ast.Load()), -1)
                for piece in _pieces(str(part.value), values)
            ]
        else:
            parts.append(_Inside(values).visit(copy.deepcopy(part)))
    if isinstance(node, ast.Constant) and len(parts) < 2:
        return parts[0].value if parts and isinstance(parts[0], ast.FormattedValue) else node
    return ast.JoinedStr(parts)


class _Inside(ast.NodeTransformer):
    """Substitutes within an f-string's field, where Python 3.11 gives no positions to edit at."""

    def __init__(self, values: list[Value]) -> None:
        self.values = values

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        self.literals = list(_literals([node.value]))
        node.value = self.visit(node.value)
        return node

    def visit_Constant(self, node: ast.Constant | ast.JoinedStr) -> ast.AST:
        return _substituted(node, self.values) if node in self.literals else node

    visit_JoinedStr = visit_Constant


def _literal_edits(scope: list[ast.stmt], values: list[Value]) -> Iterator[Edit]:
    for node in _literals(scope):
        changed = _substituted(node, values)
        if ast.dump(changed) != ast.dump(node):
            try:
                text = ast.unparse(changed)
            except ValueError:  # an f-string that Python 3.11 cannot spell
                continue
            if re.fullmatch(r"f'[^'\"]*'", text):
                text = text.replace("'", '"')
            yield start_of(node), end_of(node), text


def _comment_edits(code: str, values: list[Value]) -> Iterator[Edit]:
    for token in tokenize.generate_tokens(io.StringIO(code).readline):
        if token.type == tokenize.COMMENT:
            text = "".join(
                piece if isinstance(piece, str) else f"<{piece.name}>" for piece in _pieces(token.string, values)
            )
            line, column = token.start[0], len(token.line[: token.start[1]].encode())
            yield (line, column), (line, column + len(token.string.encode())), text
