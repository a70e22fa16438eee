"""The files of a package that need no model."""

import ast
import re
import shlex
from collections.abc import Sequence
from importlib import resources
from string import Template
from typing import Any

import tomlkit

from openprogram.authoring.wrapping import names_in
from openprogram.core.grants import Grants
from openprogram.errors import Refused
from openprogram.packages.imports import own_table
from openprogram.packages.interface import declared_parameters, plain
from openprogram.packages.manifest import ENTRY_POINTS, Manifest, read_manifest
from openprogram.packages.snapshot import Snapshot
from openprogram.packages.source import entry, find_function, parameters, parse

_PARAMETER_TABLE = re.compile(r"## Parameters\n\n\| Name \| Type \| If left out \|\n(\|.*\n)+")


def fill(template: str, /, **values: str) -> str:
    text = (resources.files(__package__) / "templates" / f"{template}.txt").read_text(encoding="utf-8")
    return Template(text).substitute(values)


def with_files(snapshot: Snapshot, files: dict[str, str]) -> Snapshot:
    encoded = {path: text.encode(errors="replace") for path, text in files.items()}
    return Snapshot(snapshot.name, "", {**snapshot.files, **encoded}, snapshot.executables)


def starter(name: str, description: str) -> Snapshot:
    manifest = Manifest(name, "0.1.0", description or "Answer a task with one model call.")
    templates = {"workflow.py": "starter_workflow", "tests/test_workflow.py": "starter_test"}
    for path, template in templates.items():
        if name in names_in(parse(fill(template, name="__"), path)):
            raise Refused(f"A new package's own code uses the name {name}. Choose another name.")
    files = {path: fill(template, name=name) for path, template in templates.items()}
    return package(manifest, files, "Explain what a checkpoint is")


def package(manifest: Manifest, files: dict[str, str], example_task: str) -> Snapshot:
    """A whole package around these files. Without a description, it takes the first line of the entry's docstring."""
    name = manifest.name
    layout = {".gitignore": "__pycache__/\n", "__init__.py": f'from .workflow import {name}\n\n__all__ = ["{name}"]\n'}
    snapshot = with_files(Snapshot(name, "", {}), {**layout, **files})
    function = entry(snapshot)
    docstring = ast.get_docstring(function) or f"The workflow {name}."
    description = manifest.description or docstring.partition("\n")[0]
    description = "".join(character if character.isprintable() else " " for character in description)
    project = {
        "name": name,
        "version": manifest.version,
        "description": description,
        "dependencies": manifest.dependencies,
        "entry-points": {ENTRY_POINTS: {name: f"workflows.{name}:{name}"}},
    }
    pyproject = tomlkit.dumps({"project": project, "tool": {"openprogram": {"permissions": manifest.permissions}}})
    words = ["openprogram", "run", name, example_task]
    for parameter in map(plain, declared_parameters(snapshot)[1:]):
        if parameter.default is None:
            words += ["--arg", f"{parameter.name}={parameter.name.upper()}"]
    for permission in manifest.missing(Grants()):
        words += ["--allow", permission]
    readme = fill(
        "readme",
        name=name,
        description=re.sub(r"<(\w+)>", r"`<\1>`", description),
        command=shlex.join(words),
        parameters=_parameter_table(snapshot),
    )
    return with_files(snapshot, {"pyproject.toml": pyproject, "README.md": readme})


def with_requests(snapshot: Snapshot, permissions: Sequence[str], dependencies: Sequence[str]) -> Snapshot:
    """The package with any new kind of request added."""
    document: Any = tomlkit.parse(snapshot.files["pyproject.toml"].decode("utf-8-sig"))
    asked = read_manifest(snapshot).missing(Grants())
    kinds = {permission.partition("=")[0] for permission in asked}
    new_permissions = [permission for permission in permissions if permission not in (*asked, *kinds)]
    if new_permissions:
        own_table(document).setdefault("permissions", tomlkit.array()).extend(new_permissions)
    new_dependencies = [name for name in dependencies if f"dep={name}" not in asked]
    if new_dependencies:
        document["project"].setdefault("dependencies", tomlkit.array()).extend(new_dependencies)
    return with_files(snapshot, {"pyproject.toml": tomlkit.dumps(document)})


def next_version(snapshot: Snapshot) -> Snapshot:
    """The package with its patch version raised."""
    document: Any = tomlkit.parse(snapshot.files["pyproject.toml"].decode("utf-8-sig"))
    current = read_manifest(snapshot).version
    if version := re.match(r"(\d+\.\d+\.)(\d+)", current):
        document["project"]["version"] = f"{version[1]}{int(version[2]) + 1}{current[version.end() :]}"
    return with_files(snapshot, {"pyproject.toml": tomlkit.dumps(document)})


def with_parameter_table(snapshot: Snapshot) -> Snapshot:
    """The package with its README's table up to date, if it has that table."""
    readme = snapshot.files.get("README.md", b"").decode(errors="replace")
    if not _PARAMETER_TABLE.search(readme):
        return snapshot
    return with_files(snapshot, {"README.md": _PARAMETER_TABLE.sub(lambda _: _parameter_table(snapshot), readme, 1)})


def _parameter_table(snapshot: Snapshot) -> str:
    function = entry(snapshot)
    wrapped = find_function(parse(snapshot.files["workflow.py"], "workflow.py"), "workflow")
    first_values = {parameter.name: plain(parameter).default for parameter in parameters(wrapped)} if wrapped else {}
    rows = ["## Parameters", "", "| Name | Type | If left out |", "|---|---|---|"]
    for parameter in parameters(function):
        default = f"`{parameter.default}`" if parameter.default else "It is required."
        if parameter.default == "None" and "from_task" in names_in(function):
            default = "It is taken from `task`."
            if first_value := first_values.get(parameter.name):
                default += f" With no task it is `{first_value}`."
        annotation = f"`{parameter.annotation}`" if parameter.annotation else ""
        cells = [f"`{parameter.name}`", annotation, default]
        rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(rows) + "\n"
