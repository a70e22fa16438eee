"""What every package says of itself at HEAD, cached until that moves."""

import ast
import contextlib
import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from openprogram.core.git import find_commit, git
from openprogram.core.grants import Grants
from openprogram.core.settings import home
from openprogram.errors import Refused
from openprogram.packages.interface import declared_parameters, first_task, plain, result_type, signature
from openprogram.packages.manifest import Manifest, read_manifest
from openprogram.packages.snapshot import catalog_folder, committed, package_folder
from openprogram.packages.source import Parameter, entry, package_imports

_INDEX = "cache/packages-2.json"
_SUMMARY_CHARACTERS = 2000


@dataclass(frozen=True)
class Package:
    """A package at HEAD, read without importing it. With a `problem` it cannot run, and other fields may be empty.

    `summary` is the entry's docstring, the keywords and the start of the README, for searching.
    `parameters` have the values that they really default to. `declared` are the same, with any `Field(...)` kept.
    `returns` describes the result. A package with a `first_task` answers only tasks like that one.
    """

    name: str
    description: str = ""
    commit: str = ""
    version: str = ""
    permissions: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    signature: str = ""
    parameters: tuple[Parameter, ...] = ()
    calls: tuple[str, ...] = ()
    summary: str = ""
    problem: str | None = None
    declared: tuple[Parameter, ...] = ()
    returns: str = ""
    first_task: str = ""

    @property
    def needs(self) -> tuple[str, ...]:
        """Its permissions and dependencies, as `--allow` spells them."""
        return tuple(
            Manifest(self.name, dependencies=self.dependencies, permissions=self.permissions).missing(Grants())
        )


@dataclass(frozen=True)
class Dependencies:
    """A package's direct imports, each way."""

    calls: list[str]
    used_by: list[str]


@dataclass(frozen=True)
class Commit:
    """One entry of a package's history. `date` is in ISO 8601."""

    id: str
    date: str
    author: str
    subject: str


def list_packages() -> list[Package]:
    """Every package, by name."""
    root = catalog_folder()
    folders = [item for item in os.scandir(root) if item.is_dir()] if root.is_dir() else []
    stamps = {item.name: _stamp(item.path) for item in folders if not item.name.startswith((".", "__"))}
    cached = _load()
    packages = {name: package for name, (stamp, package) in cached.items() if stamp and stamps.get(name) == stamp}
    stale = [name for name in stamps if name not in packages]
    if stale:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(4) as pool:
            packages.update(zip(stale, pool.map(_describe, stale), strict=True))
    # A package with no commit read is not cached: the cause may be temporary, such as Git not being installed.
    current = {name: (stamps[name], package) for name, package in packages.items() if package.commit}
    if current != cached:
        _store(current)
    return [packages[name] for name in sorted(packages)]


def get_package(name: str) -> Package:
    """One package, at the cost of that one alone."""
    package_folder(name)
    return _describe(name)


def dependencies_of(name: str) -> Dependencies:
    package_folder(name)
    packages = list_packages()
    calls = [called for package in packages if package.name == name for called in package.calls]
    return Dependencies(calls, [package.name for package in packages if name in package.calls])


def needs_with_imports(name: str, packages: Mapping[str, Package]) -> dict[str, str]:
    """Each permission and dependency that the package or one that it reaches asks for, and who asks first."""
    reached = [name]
    needs: dict[str, str] = {}
    for current in reached:  # grows as imports are followed
        if package := packages.get(current):
            needs |= {permission: current for permission in package.needs if permission not in needs}
            reached += [called for called in package.calls if called not in reached]
    return needs


def source_files(name: str, revision: str | None = None) -> dict[str, str]:
    """The committed files that are text, by path."""
    files = committed(name, revision).files
    return {path: content.decode("utf-8-sig", "replace") for path, content in files.items() if b"\0" not in content}


def readme(name: str, revision: str | None = None) -> str:
    return source_files(name, revision).get("README.md", "")


def commit_log(name: str, limit: int = 50, *, after: str = "") -> list[Commit]:
    """The newest commits first, back to the commit `after`."""
    folder = package_folder(name)
    head = find_commit(folder)
    if not head:
        return []
    span = f"{after}..{head}" if after else head
    log = git(folder, "log", "-z", "--encoding=UTF-8", f"--max-count={limit}", "--format=%H%n%aI%n%an%n%s", span, "--")
    return [Commit(*text.split("\n", 3)) for text in log.decode(errors="replace").split("\0") if text]


def _describe(name: str) -> Package:
    package = Package(name)
    try:
        snapshot = committed(name)
        package = replace(package, commit=snapshot.commit)
        package = replace(package, calls=tuple(sorted({item.package for item in package_imports(snapshot)})))
        manifest = read_manifest(snapshot)
        package = replace(
            package,
            description=manifest.description,
            version=manifest.version,
            permissions=manifest.permissions,
            dependencies=manifest.dependencies,
        )
        function = entry(snapshot)
        docstring = ast.get_docstring(function) or ""
        text = snapshot.files.get("README.md", b"").decode("utf-8-sig", "replace")
        declared = declared_parameters(snapshot)
        parameters = tuple(map(plain, declared))
        return replace(
            package,
            description=manifest.description or docstring.partition("\n")[0],
            signature=signature(function, parameters),
            parameters=parameters,
            declared=declared,
            returns=result_type(snapshot),
            first_task=first_task(snapshot),
            summary="\n".join([*manifest.keywords, docstring, text])[:_SUMMARY_CHARACTERS],
        )
    except (Refused, OSError, RecursionError) as error:
        return replace(package, problem=str(error))


def _stamp(folder: str) -> str:
    """Text that changes when HEAD does, found without starting Git; empty where that cannot be done."""

    def read(name: str) -> str:
        try:
            with open(f"{folder}/.git/{name}", "rb", buffering=0) as file:
                return file.read().decode(errors="replace").strip()
        except (OSError, ValueError):
            return ""

    head = read("HEAD")
    if not head.startswith("ref: "):
        return head
    stored = read(head[5:]) or read("packed-refs") or read("reftable/tables.list")
    return f"{head} {stored}" if stored and not stored.startswith("ref: ") else ""


def _load() -> dict[str, tuple[str, Package]]:
    try:
        stored = json.loads((home() / _INDEX).read_bytes())
        return {fields["name"]: (stamp, _restore(fields)) for stamp, fields in stored}
    except (OSError, ValueError, TypeError, KeyError):
        return {}


def _restore(fields: dict[str, Any]) -> Package:
    for name in ("parameters", "declared"):
        fields[name] = tuple(Parameter(**parameter) for parameter in fields[name])
    for name in ("permissions", "dependencies", "calls"):
        fields[name] = tuple(fields[name])
    return Package(**fields)


def _store(entries: dict[str, tuple[str, Package]]) -> None:
    path = home() / _INDEX
    with contextlib.suppress(OSError):  # a read-only home is only slower
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            fresh = Path(scratch, "index")
            fresh.write_text(json.dumps([(stamp, asdict(package)) for stamp, package in entries.values()]))
            fresh.replace(path)
