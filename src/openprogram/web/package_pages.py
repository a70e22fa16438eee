"""The list of packages, and the pages of one package."""

import json
from dataclasses import dataclass
from itertools import islice
from typing import Any

from packaging.requirements import Requirement

from openprogram import catalog
from openprogram._settings import Settings
from openprogram.catalog import Package, Parameter
from openprogram.errors import Refused
from openprogram.runs.signature import entry_schema
from openprogram.web.visit import NotFound, Page, Visit

RECENT_RUNS = 8


@dataclass(frozen=True)
class Field:
    """A parameter in the form. `kind` is its type in JSON's words, and `choices` all its values, if they are few."""

    parameter: Parameter
    kind: str
    choices: tuple[str, ...]
    help: str


def package_list(visit: Visit) -> Page:
    words = visit.text("q")[:200]
    return Page(
        "packages.html", {"packages": catalog.search(words) if words else catalog.list_packages(), "words": words}
    )


def overview(visit: Visit, name: str) -> Page:
    package = stored_package(name)
    packages = {other.name: other for other in catalog.list_packages()}
    settings = Settings.load({})
    permissions = dict.fromkeys(settings.allow, "your settings") | _requested(package, packages)
    found = visit.journal.runs(containing=name)
    own = (run for run in found if run.target.kind == "package" and run.target.name.partition("@")[0] == name)
    context = {
        "package": package,
        "readme": _files(package).get("README.md", ""),
        "fields": _fields(package),
        "settings": settings,
        "permissions": permissions,
        "runs": list(islice(own, RECENT_RUNS)),
        "used_by": [other.name for other in packages.values() if name in other.calls],
        "known": packages,
    }
    return Page("overview.html", context)


def source(visit: Visit, name: str) -> Page:
    package, revision = stored_package(name), visit.text("commit")
    files = catalog.source_files(name, revision) if revision else _files(package)
    file = next((path for path in (visit.values.get("file"), "workflow.py", *files) if path in files), None)
    return Page("source.html", {"package": package, "files": files, "file": file, "revision": revision})


def commits(visit: Visit, name: str) -> Page:
    return Page("commits.html", {"package": stored_package(name), "commits": catalog.commit_log(name, 200)})


def stored_package(name: str) -> Package:
    try:
        return catalog.get_package(name)
    except Refused as refusal:
        raise NotFound(str(refusal)) from None


def _files(package: Package) -> dict[str, str]:
    return catalog.source_files(package.name, package.commit) if package.commit else {}


def _requested(package: Package, packages: dict[str, Package]) -> dict[str, str]:
    """Each permission that the package or one that it reaches asks for, and who asks."""
    reached, permissions = [package.name], {}
    for name in reached:  # grows as imports are followed
        if other := packages.get(name):
            wanted = [*other.permissions, *(f"dep={Requirement(text).name}" for text in other.dependencies)]
            permissions |= {permission: name for permission in wanted if permission not in permissions}
            reached += [called for called in other.calls if called not in reached]
    return permissions


def _fields(package: Package) -> list[Field]:
    fields = []
    for parameter in package.parameters:
        whole = entry_schema(package)["properties"][parameter.name]
        options = [option for option in whole.get("anyOf", [whole]) if option.get("type") != "null"]
        schema: dict[str, Any] = options[0] if len(options) == 1 else {}
        values = [True, False] if schema.get("type") == "boolean" else schema.get("enum", [])
        choices = tuple(value if isinstance(value, str) else json.dumps(value) for value in values)
        fields.append(Field(parameter, schema.get("type", ""), choices, whole.get("description", "")))
    return fields
