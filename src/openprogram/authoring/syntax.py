"""Reading names and positions off a syntax tree, and editing the text at those positions."""

import ast
import re
from collections.abc import Iterable

Edit = tuple[tuple[int, int], tuple[int, int], str]  # from and to a line and a byte column; the new text
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def bound_by(node: ast.stmt) -> set[str]:
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    aliases = {item.asname or item.name.partition(".")[0] for item in ast.walk(node) if isinstance(item, ast.alias)}
    return aliases | {
        item.id for item in ast.walk(node) if isinstance(item, ast.Name) and isinstance(item.ctx, ast.Store)
    }


def names_in(node: ast.AST) -> set[str]:
    """Every identifier that the code uses or binds."""
    fields = {ast.Name: "id", ast.arg: "arg", ast.FunctionDef: "name", ast.ClassDef: "name", ast.alias: "name"}
    return {getattr(item, fields[type(item)]) for item in ast.walk(node) if type(item) in fields}


def free_names(node: ast.stmt) -> set[str]:
    return names_in(node) - {item.arg for item in ast.walk(node) if isinstance(item, ast.arg)}


def start_of(node: ast.stmt | ast.expr) -> tuple[int, int]:
    decorators = getattr(node, "decorator_list", None)
    return decorators[0].lineno if decorators else node.lineno, node.col_offset


def end_of(node: ast.stmt | ast.expr) -> tuple[int, int]:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


def splice(code: str, edits: Iterable[Edit]) -> str:
    """Apply edits to the text itself, so that comments and layout survive."""
    data = code.encode()
    offsets = [0, 0, *(match.end() for match in re.finditer(b"\n", data))]
    pieces, position = [], 0
    for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [data[position : offsets[start[0]] + start[1]], text.encode()]
        position = max(position, offsets[end[0]] + end[1])
    return b"".join([*pieces, data[position:]]).decode()
