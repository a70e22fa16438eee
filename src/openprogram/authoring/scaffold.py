"""The files of a package that need no model."""

import json
import re
import shlex
from collections.abc import Iterable, Sequence
from importlib import resources
from string import Template

from openprogram.authoring.lifting import Lifted
from openprogram.authoring.syntax import names_in
from openprogram.errors import Refused
from openprogram.packages.manifest import Manifest
from openprogram.packages.snapshot import Snapshot
from openprogram.packages.source import entry, parameters, parse


def fill(template: str, /, **values: str) -> str:
    text = (resources.files(__package__) / "templates" / f"{template}.txt").read_text(encoding="utf-8")
    return Template(text).substitute(values)


def with_files(snapshot: Snapshot, files: dict[str, str]) -> Snapshot:
    encoded = {path: text.encode(errors="replace") for path, text in files.items()}
    return Snapshot(snapshot.name, "", {**snapshot.files, **encoded}, snapshot.executables)


def starter(name: str, description: str) -> Snapshot:
    manifest = Manifest(name, "0.1.0", description or "Answer a task with one model call.")
    templates = {"workflow.py": "starter_workflow", "tests/test_workflow.py": "starter_test"}
    if any(name in names_in(parse(fill(template, name="__"), path)) for path, template in templates.items()):
        raise Refused(f"A new package's own code uses the name {name}. Choose another name.")
    files = {path: fill(template, name=name) for path, template in templates.items()}
    return _laid_out(manifest, files, "Explain what a checkpoint is")


def package(manifest: Manifest, lifted: Lifted, task: str) -> Snapshot:
    """A package around a lifted workflow, as yet without tests."""
    files = {"workflow.py": lifted.source}
    stated = [value for value in lifted.values if value.in_task]
    inputs = [value for value in stated if not value.name.startswith("out")]
    if stated:
        files["helpers/__init__.py"] = ""
        files["helpers/arguments.py"] = fill(
            "arguments",
            wording=repr(lifted.wording),
            names=_listed(value.name for value in stated),
            folders=_listed(value.name for value in inputs if value.kind == "folder"),
            files=_listed(value.name for value in inputs if value.kind == "path"),
        )
    return _laid_out(manifest, files, task or "TASK")


def parameter_section(snapshot: Snapshot) -> str:
    from_task = re.findall(r"""from_task\(task, ["'](\w+)""", snapshot.files["workflow.py"].decode(errors="replace"))
    rows = ["## Parameters", "", "| Name | Type | If left out |", "|---|---|---|"]
    for parameter in parameters(entry(snapshot)):
        default = f"`{parameter.default}`" if parameter.default else "It is required."
        cells = [
            f"`{parameter.name}`",
            f"`{parameter.annotation}`" if parameter.annotation else "",
            "It is taken from `task`." if parameter.name in from_task else default,
        ]
        rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(rows) + "\n"


def with_permissions(pyproject: str, permissions: Sequence[str]) -> str:
    """The text of a pyproject.toml, asking for these permissions."""
    line = f"permissions = {_listed(permissions)}"
    changed, count = re.subn(r"(?ms)^permissions\s*=\s*\[.*?\]\s*?$", lambda _: line, pyproject, count=1)
    if count:
        return changed
    if "[tool.openprogram]" in pyproject:
        return pyproject.replace("[tool.openprogram]", f"[tool.openprogram]\n{line}", 1)
    return f"{pyproject.rstrip()}\n\n[tool.openprogram]\n{line}\n"


def _laid_out(manifest: Manifest, files: dict[str, str], task: str) -> Snapshot:
    name = manifest.name
    pyproject = fill(
        "pyproject",
        name=name,
        key=name if name.isascii() else f'"{name}"',
        version=manifest.version,
        description=_quoted(manifest.description),
        dependencies=_listed(manifest.dependencies),
        permissions=_listed(manifest.permissions),
    )
    layout = {
        ".gitignore": "__pycache__/\n",
        "__init__.py": f'from .workflow import {name}\n\n__all__ = ["{name}"]\n',
        "pyproject.toml": pyproject,
    }
    snapshot = with_files(Snapshot(name, "", {}), {**layout, **files})
    required = [parameter.name for parameter in parameters(entry(snapshot))[1:] if parameter.default is None]
    allowed = [*manifest.permissions, *(f"dep={dependency}" for dependency in manifest.dependencies)]
    words = [
        *("openprogram", "run", name, task),
        *(word for parameter in required for word in ("--arg", f"{parameter}={parameter.upper()}")),
        *(word for permission in allowed for word in ("--allow", permission)),
    ]
    readme = fill(
        "readme",
        name=name,
        description=re.sub(r"<(\w+)>", r"`<\1>`", manifest.description),
        command=shlex.join(words),
        parameters=parameter_section(snapshot),
    )
    return with_files(snapshot, {"README.md": readme})


def _quoted(text: str) -> str:
    """A string as both TOML and Python read it."""
    return json.dumps("".join(char if char.isprintable() else " " for char in text), ensure_ascii=False)


def _listed(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(_quoted, texts))}]"
