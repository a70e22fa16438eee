"""The list of packages, and the pages of one package."""

import json
from dataclasses import dataclass
from itertools import islice
from typing import Any

from packaging.requirements import Requirement

from openprogram import packages as catalog
from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.packages import Package, Parameter
from openprogram.packages.signature import entry_schema
from openprogram.web.visit import NotFound, Page, Visit

RECENT_RUNS = 8


@dataclass(frozen=True)
class Field:
    """A parameter in the form. `kind` is its type in JSON's words, and `choices` all its values, if they are few.

    `default` is written as it would be typed. A number lies between `least` and `most`, where it has limits.
    """

    parameter: Parameter
    kind: str
    choices: tuple[str, ...]
    default: str
    help: str
    least: float | None
    most: float | None


def package_list(visit: Visit) -> Page:
    words = visit.text("q")[:200]
    packages = catalog.search(words) if words else catalog.list_packages()
    return Page("packages.html", {"packages": packages, "words": words, "asks_for": _asks_for})


def overview(visit: Visit, name: str) -> Page:
    package = stored_package(name)
    packages = {other.name: other for other in catalog.list_packages()}
    settings = Settings.load({})
    permissions = dict.fromkeys(settings.allow, "your settings") | catalog.needs_with_imports(name, packages)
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
    package = stored_package(name)
    revision = visit.text("commit")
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


def _asks_for(package: Package) -> list[str]:
    return [*package.permissions, *(f"dep={Requirement(text).name}" for text in package.dependencies)]


def _fields(package: Package) -> list[Field]:
    fields = []
    for parameter in package.parameters:
        whole = entry_schema(package)["properties"][parameter.name]
        options = [option for option in whole.get("anyOf", [whole]) if option.get("type") != "null"]
        schema: dict[str, Any] = options[0] if len(options) == 1 else {}
        values = [True, False] if schema.get("type") == "boolean" else schema.get("enum", [])
        default = "" if parameter.default in (None, "None") else str(parameter.default)
        if whole.get("default") is not None:
            default = _as_typed(whole["default"])
        choices = tuple(map(_as_typed, values))
        about = whole.get("description", "")
        limits = (schema.get("minimum"), schema.get("maximum"))
        fields.append(Field(parameter, schema.get("type", ""), choices, default, about, *limits))
    return fields


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
