"""What a package's `pyproject.toml` says."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from openprogram.core.grants import Grants, normalise
from openprogram.errors import Refused
from openprogram.packages.snapshot import Snapshot, check_name

ENTRY_POINTS = "openprogram.workflows"
# The bare name on PyPI is someone else's, and must never be installed in our place.
OUR_NAMES = ("openprogram", "openprogram-workflows")
PROVIDED = (*OUR_NAMES, "pydantic")  # every worker has these
_PROJECT_KEYS = ("name", "version", "description", "keywords", "dependencies", "entry-points")


@dataclass(frozen=True)
class RecordedImport:
    """The commit of another package that a version was tested with, and where that package is shared."""

    commit: str
    remote: str = ""


@dataclass(frozen=True)
class Manifest:
    """`permissions` are requests, as written. `dependencies` are requirements in their normal spelling."""

    name: str
    version: str = ""
    description: str = ""
    keywords: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    permissions: tuple[str, ...] = ()
    imports: Mapping[str, RecordedImport] = field(default_factory=dict)

    def missing(self, grants: Grants) -> list[str]:
        """The `--allow` values that this package needs beyond `grants`."""
        wanted = [*self.permissions, *(f"dep={Requirement(text).name}" for text in self.dependencies)]
        return [permission for permission in dict.fromkeys(wanted) if not _is_granted(permission, grants)]


def read_manifest(snapshot: Snapshot) -> Manifest:
    name = snapshot.name
    if "pyproject.toml" not in snapshot.files:
        raise Refused(f'{name} has no pyproject.toml. Add one with a [project] table and name = "{name}".')
    manifest = parse_manifest(snapshot.files["pyproject.toml"], f"{name}/pyproject.toml")
    if manifest.name.casefold() != name.casefold():
        raise Refused(f'{name}/pyproject.toml names the project {manifest.name!r}. Set name = "{name}", as its folder.')
    return manifest


def parse_manifest(content: bytes, where: str) -> Manifest:
    try:
        return _manifest(tomllib.loads(content.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise Refused(f"{where} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Refused(f"{where} is not valid TOML: {error}") from None
    except Refused as error:
        raise Refused(f"{where}: {error}") from None


def requirement(text: str) -> str:
    """A requirement that an installer can only read as a name in an index: no URL, path or option."""
    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        parsed = None
    if not parsed or parsed.url or not str(parsed).isprintable():
        raise Refused(f'the dependency {text!r} must be a name with optional versions, as "pypdf>=5": no URL or path.')
    parsed.name = canonicalize_name(parsed.name)  # or `x.whl` would be taken for a file
    return str(parsed)


def _manifest(document: dict[str, Any]) -> Manifest:
    project = _field(document, "project", {})
    tools = _field(document, "tool", {})
    groups = _field(project, "entry-points", {})
    _refuse_misspelt(document, "", ("project", "tool"))
    _refuse_misspelt(project, "project.", _PROJECT_KEYS)
    _refuse_misspelt(groups, "project.entry-points.", (ENTRY_POINTS,))
    _refuse_misspelt(tools, "tool.", ("openprogram",))
    if "permissions" in {*document, *project, *_field(groups, ENTRY_POINTS, {})}:
        raise Refused("`permissions` belongs under [tool.openprogram].")
    name = _field(project, "name", "").replace("-", "_")
    if not name:
        raise Refused("it needs a [project] table with a name.")
    functions = [str(target).rpartition(":")[2].strip() for target in _field(groups, ENTRY_POINTS, {}).values()]
    name = next((function for function in functions if function.casefold() == name.casefold()), name)
    if functions and name not in functions:
        raise Refused(f'its entry point should be {name} = "workflows.{name}:{name}".')
    options = _field(tools, "openprogram", {})
    if unknown := sorted(set(options) - {"permissions", "imports"}):
        raise Refused(f"[tool.openprogram] takes only `permissions` and `imports`, not {unknown[0]!r}.")
    permissions = _strings(options, "permissions")
    Grants.parse(permissions)
    requirements = [requirement(text) for text in _strings(project, "dependencies")]
    return Manifest(
        name=name,
        version=_field(project, "version", ""),
        description=_field(project, "description", ""),
        keywords=_strings(project, "keywords"),
        dependencies=tuple(text for text in requirements if Requirement(text).name not in PROVIDED),
        permissions=permissions,
        imports={key: _recorded_import(key, entry) for key, entry in _field(options, "imports", {}).items()},
    )


def _recorded_import(name: str, entry: Any) -> RecordedImport:
    check_name(name)
    match entry:
        case {"commit": str(commit)} if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", commit):
            remote = _field(entry, "remote", "")
            if remote.isprintable():
                return RecordedImport(commit, remote)
    form = '{commit = "FULL_ID", remote = "URL"}'
    raise Refused(f"the import {name} must be recorded as {form}. Remove its line, and `publish` writes it anew.")


def _refuse_misspelt(table: dict[str, Any], prefix: str, known: tuple[str, ...]) -> None:
    """Other tools have keys here too, so only one that is nearly ours counts as a mistake."""
    absent = [key for key in known if key not in table]
    for key in table:
        if close := difflib.get_close_matches(key.lower(), absent, n=1, cutoff=0.85):
            raise Refused(f"`{prefix}{key}` is not a setting. Did you mean `{prefix}{close[0]}`?")


def _field(table: dict[str, Any], key: str, default: object) -> Any:
    value = table.get(key, default)
    if not isinstance(value, type(default)):
        kind = {"dict": "a table", "list": "a list of strings", "str": "a string"}[type(default).__name__]
        raise Refused(f"`{key}` must be {kind}, not {value!r}.")
    return value


def _strings(table: dict[str, Any], key: str) -> tuple[str, ...]:
    values: list[Any] = _field(table, key, [])
    if not all(isinstance(value, str) and "\0" not in value for value in values):
        raise Refused(f"`{key}` must be a list of strings, not {values!r}.")
    return tuple(values)


def _is_granted(permission: str, grants: Grants) -> bool:
    kind, _, value = normalise(permission).partition("=")
    if kind not in ("read", "write") or not value:
        return normalise(permission) in grants
    roots = [*grants.values("write"), *grants.values(kind)]
    asked = PurePath(os.path.expanduser(permission.partition("=")[2].strip()))
    if asked.is_absolute() or ".." in asked.parts:
        return any(PurePath(value).is_relative_to(root) for root in roots)
    # A relative path lies in the workspace, wherever that is.
    return kind == "read" or "write" in grants or any(root.endswith(f"/{asked}") for root in roots)
