"""Give a draft the shape of a `workflow.py`: its entry's name, decorator and parameters, and its imports."""

import ast
import builtins
import copy
import re
import textwrap
from collections.abc import Iterator, Mapping

from openprogram.authoring.syntax import Edit, bound_by, end_of, free_names, is_docstring, names_in, splice, start_of
from openprogram.authoring.values import Value
from openprogram.errors import Refused
from openprogram.packages.source import parse


def prepared(code: str, name: str, namespace: Mapping[str, str]) -> str:
    """The code less any call of its own entry, since importing a package must not run it."""
    code = re.sub(r"\r\n?", "\n", code.removeprefix("\ufeff")).rstrip() + "\n"
    tree = parse(code, "workflow.py")
    entry = find_entry(tree, name)
    others = [node for node in tree.body if node is not entry]
    is_borrowed = (name in namespace or hasattr(builtins, name)) and name in names_in(tree)
    if entry.name != name and (is_borrowed or any(name in bound_by(node) for node in others)):
        raise Refused(f"The code already uses the name {name}. Choose another name for the package.")
    calls = [
        node for node in others if isinstance(node, ast.If | ast.Expr) and {entry.name, "__name__"} & names_in(node)
    ]
    return splice(code, [(start_of(node), end_of(node), "") for node in calls]).rstrip() + "\n"


def find_entry(tree: ast.Module, name: str) -> ast.FunctionDef:
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    called = {node.id for function in functions.values() for node in ast.walk(function) if isinstance(node, ast.Name)}
    uncalled = [key for key in functions if key not in called and not key.startswith(("_", "test"))]
    for key in (name, "workflow", *uncalled[-1:]):
        if key in functions:
            return functions[key]
    raise Refused(f"The code defines no entry. It needs `def {name}(task: str)` at its top level.")


def movable_into(tree: ast.Module, entry: ast.FunctionDef) -> list[ast.stmt]:
    """The top-level constants and plain functions that would work the same inside the entry."""
    movable: list[ast.stmt] = [
        node
        for node in tree.body
        if isinstance(node, ast.Assign | ast.AnnAssign)
        or (
            isinstance(node, ast.FunctionDef)
            and node is not entry
            and all(map(_hides_from_agents, node.decorator_list))
        )
    ]
    if any(isinstance(node, ast.Global) for node in ast.walk(tree)):
        return []
    shadowed = {node.id for node in ast.walk(entry) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    while True:
        staying = [node for node in tree.body if node is not entry and node not in movable]
        needed = shadowed.union(*map(names_in, [*staying, entry.args, *entry.decorator_list]))
        still = [node for node in movable if not bound_by(node) & needed]
        if still == movable:
            return movable
        movable = still


def _hides_from_agents(decorator: ast.expr) -> bool:
    """Agents find their tools at the top of a module, so any other decorated function stays there."""
    return ast.unparse(decorator) == "agentic_function(as_tool=False)"


def make_entry(code: str, name: str, values: list[Value]) -> str:
    """Give the entry its name, decorator and parameters, and move into it the definitions that now use them."""
    tree = parse(code, "workflow.py")
    entry = find_entry(tree, name)
    inside = {"task", *(value.name for value in values)}
    moved: list[ast.stmt] = []
    while more := [node for node in movable_into(tree, entry) if node not in moved and free_names(node) & inside]:
        moved += more
        inside = inside.union(*map(bound_by, more))
    moved.sort(key=start_of)
    statements = [line for value in values if value.in_task for line in _derivation(value)]
    statements += [ast.unparse(node) for node in moved if not _is_self_assignment(node)]
    edits: list[Edit] = [(start_of(node), (end_of(node)[0] + 1, 0), "") for node in moved]
    edits += [((node.lineno, 0), (end_of(node)[0] + 1, 0), "") for node in entry.body[:-1] if _is_self_assignment(node)]
    uses_task = any("task" in names_in(node) for node in [*moved, *entry.body] if not _is_self_assignment(node))
    header = _header(entry, name, values, uses_task)
    first = entry.body[0]
    lines = code.split("\n")
    before = lines[start_of(first)[0] - 1].encode()[: start_of(first)[1]].decode()
    indent = "    " if before.strip() else before
    block = textwrap.indent("".join(f"{statement}\n" for statement in statements), indent)
    if before.strip():  # the body is on the line of the `def`
        edits.append(((entry.lineno, 0), start_of(first), f"{header}\n{block}{indent}"))
    else:
        body_line = start_of(first)[0]
        while not lines[body_line - 2].strip() or lines[body_line - 2].lstrip().startswith("#"):
            body_line -= 1
        after = (end_of(first)[0] + 1, 0) if is_docstring(first) else (body_line, 0)
        edits += [((entry.lineno, 0), (body_line, 0), f"{header}\n"), (after, after, block)]
    return splice(code, edits).strip() + "\n"


def with_imports(code: str, namespace: Mapping[str, str]) -> str:
    """The module with an import for each name of the namespace that it uses and does not define."""
    tree = parse(code, "workflow.py")
    loaded = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    needed: dict[str, list[str]] = {}
    for name in sorted(loaded.intersection(namespace).difference(*map(bound_by, tree.body))):
        needed.setdefault(namespace[name], []).append(name)
    if not needed:
        return code
    imports = [
        f"import {module}" if names == [module] else f"from {module} import {', '.join(names)}"
        for module, names in sorted(needed.items(), key=lambda item: (item[1] != [item[0]], item[0][0] == ".", item[0]))
    ]
    header = [node for node in tree.body[:1] if is_docstring(node)]
    for node in tree.body[len(header) :]:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            break
        header.append(node)
    lines = code.split("\n")
    cut = end_of(header[-1])[0] if header else 0
    rest = "\n".join(lines[cut:]).lstrip("\n")
    return "\n".join([*lines[:cut], *imports, "", *([""] if rest.startswith(("@", "def", "class")) else []), rest])


def _header(entry: ast.FunctionDef, name: str, values: list[Value], uses_task: bool) -> str:
    spec = copy.deepcopy(entry.args)
    positional = [*spec.posonlyargs, *spec.args]
    if "task" not in [argument.arg for argument in [*positional, *spec.kwonlyargs]]:
        (spec.posonlyargs or spec.args).insert(0, ast.arg("task", ast.Name("str")))
        if not uses_task and len(spec.defaults) == len(positional):
            spec.defaults.insert(0, ast.Constant(""))
    for value in values:
        annotation = ("int" if value.kind == "number" else "str") + (" | None" if value.in_task else "")
        spec.args.append(ast.arg(value.name, ast.Name(annotation)))
        spec.defaults.append(ast.Constant(None if value.in_task else value.text))
    if entry.name == name and ast.dump(spec) == ast.dump(entry.args) and not entry.args.defaults:
        parameters = [ast.unparse(spec)]
    else:
        parameters = list(_spelled(spec))
    returns = f" -> {ast.unparse(entry.returns)}" if entry.returns else ""
    line = f"def {name}({', '.join(parameters)}){returns}:"
    if len(line) > 120:
        line = f"def {name}(\n" + "".join(f"    {parameter},\n" for parameter in parameters) + f"){returns}:"
    is_decorated = any("agentic_function" in ast.unparse(decorator) for decorator in entry.decorator_list)
    return line if is_decorated else f"@agentic_function\n{line}"


def _spelled(spec: ast.arguments) -> Iterator[str]:
    """The parameters as people write them, which `ast.unparse` does not."""
    if spec.posonlyargs or spec.vararg or spec.kwonlyargs or spec.kwarg:
        yield ast.unparse(spec)
        return
    for argument, default in zip(
        spec.args, [*[None] * (len(spec.args) - len(spec.defaults)), *spec.defaults], strict=True
    ):
        text = ast.unparse(default) if default else ""
        text = text.replace("'", '"') if re.fullmatch(r"'[^'\"]*'", text) else text
        yield ast.unparse(argument) + (f" = {text}" if text else "")


def _derivation(value: Value) -> Iterator[str]:
    found = f'from_task(task, "{value.name}")'
    if value.kind == "number":
        yield f"{value.name} = int({found}) if {value.name} is None else {value.name}"
    elif value.kind == "folder":
        yield f'{value.name} = ({value.name} or {found}).rstrip("/")'
    else:
        yield f"{value.name} = {value.name} or {found}"


def _is_self_assignment(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == ast.unparse(node.value)
