"""Reading a plan from a model's reply."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator
from itertools import islice

from openprogram.agentic_programming.namespace import draft_namespace
from openprogram.core.text import one_line
from openprogram.planner import lint
from openprogram.planner.plan import CannotPlan, Plan, PlanRequest

_OPENING = re.compile(r"(`{3,}|~{3,})[ \t]*([\w+-]*)[^`\n]*\n")
_START = re.compile(r"^(?:import \w|from [\w.]+ import |def |class |@\w|\w+ = )", re.MULTILINE)
_TESTS = re.compile(r"^class \w+\(.*TestCase\):", re.MULTILINE)
_REDO = re.compile(r"^\W*redo\W+(?:checkpoint\W+)?(\d{1,9})\W*$", re.IGNORECASE | re.MULTILINE)
_ALLOW = re.compile(r"^# *allow:(.*)$", re.IGNORECASE | re.MULTILINE)
_MAX_TRIES = 40


def stated_permissions(code: str) -> tuple[str, ...]:
    """Those in its `# allow:` lines, as they are written."""
    stated = [word.strip() for line in _ALLOW.findall(code) for word in line.split(",")]
    return tuple(word for word in stated if word.lower() not in ("", "none"))


def read_plan(reply: str, request: PlanRequest) -> Plan:
    """Raises CannotPlan for a program that does nothing but raise an error with its reason."""
    reply = reply.replace("\r\n", "\n")
    code = find_code(reply, request.package.name if request.package else "workflow")
    redo = find_redo(reply) if request.previous else None
    if request.previous and redo is not None and not code:
        code = request.previous.code
    if not code and request.previous and request.previous.amending:
        if request.package:
            raise CannotPlan(one_line(reply, 1000))
        return Plan("", answer=reply.strip())
    if request.question and not _is_new_program(code, request):
        return Plan("", answer=reply.strip())
    summary = _read_summary(code)
    permissions = stated_permissions(code)
    tests = [block for block in _blocks(reply) if _TESTS.search(block) and block.strip() not in code]
    return Plan(
        code=code,
        permissions=permissions,
        summary=summary,
        redo=redo,
        tests=tests[-1] if tests else "",
    )


def _is_new_program(code: str, request: PlanRequest) -> bool:
    """An answer in words may quote some code, or all of the run's own."""
    is_quoted = request.subject is not None and code.strip() in request.subject.code
    return bool(re.search(r"^(?:async )?def workflow\b", code, re.MULTILINE)) and not is_quoted


def _read_summary(code: str) -> str:
    """The first line of the entry's docstring. Raises CannotPlan if the entry only raises an error."""
    module = _parse(code)
    if module is None:
        return ""
    summary = ""
    for node in module.body:
        if isinstance(node, ast.FunctionDef) and node.name == "workflow":
            summary = (ast.get_docstring(node) or "").partition("\n")[0]
            statements = node.body[1:] if summary else node.body
            match statements:
                case [ast.Raise(ast.Call(args=[ast.Constant(str(reason))]))]:
                    raise CannotPlan(reason)
    return summary


def find_code(reply: str, name: str = "workflow") -> str:
    """The last block that defines `workflow` or `name`, with any others that it needs. Empty if there is no code."""
    reply = reply.replace("\r\n", "\n")
    entry = re.compile(rf"^[ \t]*(?:async )?def (?:workflow|{name})\b", re.MULTILINE)
    if entry.search(reply) and _parse(reply):
        return without_call(reply)
    blocks = [block for block in _blocks(reply) if entry.search(block) or not _TESTS.search(block)]
    entries = [block for block in blocks if entry.search(block)]
    if not entries:
        if entry.search(reply):
            return without_call(_unfenced_code(reply, entry))
        return blocks[-1] if blocks else ""
    code = entries[-1]
    for block in reversed(blocks[-_MAX_TRIES:]):
        program = _parse(code)
        other = _parse(block)
        if program and other and block not in entries and _supplies(other, program):
            code = f"{block.rstrip()}\n\n\n{code}"
    return without_call(code)


def find_redo(reply: str) -> int | None:
    """The checkpoint that a line such as `REDO: 3` names."""
    found = _REDO.findall(reply)
    return int(found[-1]) if found else None


def _blocks(reply: str) -> Iterator[str]:
    """The fenced blocks that may be Python. A fence inside a string does not close one."""
    position = 0
    while opening := _OPENING.search(reply, position):
        start = opening.end()
        is_python = opening[2].lower() in ("", "py", "py3", "python", "python3")
        closing = re.compile(rf"^[ \t]*{opening[1]}|^[^#\n]*?(?P<inline>{opening[1]})[ \t]*$|\Z", re.MULTILINE)
        ends = [
            (found.start("inline") if found["inline"] else found.start(), found.end())
            for found in islice(closing.finditer(reply, start), _MAX_TRIES)
        ]
        whole = (end for end in ends if is_python and _parse(textwrap.dedent(reply[start : end[0]])))
        stop, position = next(whole, ends[0])
        block = reply[start:stop]
        if is_python or "def workflow" in block:
            yield block if _parse(block) else textwrap.dedent(block)


def _unfenced_code(reply: str, entry: re.Pattern[str]) -> str:
    """Code with no fence, less the prose around it."""
    start = _START.search(reply)
    lines = reply[start.start() if start else 0 :].split("\n")
    for end in range(len(lines), max(0, len(lines) - _MAX_TRIES), -1):
        ends_a_statement = end == len(lines) or lines[end][:1].strip()
        code = "\n".join(lines[:end])
        if ends_a_statement and entry.search(code) and _parse(code):
            return code
    return "\n".join(lines)


def _supplies(helper: ast.Module, program: ast.Module) -> bool:
    given = draft_namespace()
    return lint.unknown_names(program, {*given, *lint.module_names(helper)}) != lint.unknown_names(program, given)


def without_call(code: str) -> str:
    """A closing `print(workflow())` would do all the work twice."""
    module = _parse(code)
    if module and module.body and ast.unparse(module.body[-1]) in ("workflow()", "print(workflow())"):
        code = "\n".join(code.split("\n")[: module.body[-1].lineno - 1])
    return code.strip("\n") + "\n"


def _parse(code: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(code)
        lint.module_names(module)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return module
