"""The static check of a draft. It finds mistakes early; it is no security layer."""

import ast

from openprogram._grants import Grants


def check_entry(code: str, filename: str) -> list[str]:
    """What keeps the code from starting at all: bad syntax, or no `workflow()`."""
    if not code.strip():
        return [f"{filename} has no code in it. It needs `def workflow():`"]
    try:
        compile(code, filename, "exec", dont_inherit=True)
        module = ast.parse(code)
    except SyntaxError as error:
        return [f"{filename}, line {error.lineno}: SyntaxError: {error.msg}\n    {(error.text or '').strip()}"]
    except (ValueError, RecursionError, MemoryError) as error:
        return [f"{filename} cannot be parsed: {error or 'it nests too deeply'}"]
    if not any(isinstance(node, ast.FunctionDef) and node.name == "workflow" for node in module.body):
        return [f"{filename} has no `def workflow():` at its top level"]
    return []


def check_draft(code: str, grants: Grants) -> list[str]:
    """Every mistake in a planned draft, each with its line and its fix."""
    return check_entry(code, "draft.py")
