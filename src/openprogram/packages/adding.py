"""`add`: bringing someone's package into the catalog, and those that it imports. Nothing of them runs."""

import contextlib
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from openprogram.core.git import find_commit, git
from openprogram.errors import Refused
from openprogram.packages.manifest import RecordedImport, parse_manifest, read_manifest
from openprogram.packages.remotes import default_commit, fetch_copy, is_local, upstream_of, without_credentials
from openprogram.packages.repository import move_in, require_unused, stage_repository, staging
from openprogram.packages.snapshot import Snapshot, catalog_folder, committed, read_commit, read_folder
from openprogram.packages.source import entry, package_imports

MAX_IMPORTS = 100


@dataclass(frozen=True)
class MissingImport:
    """A package that `wanted_by` reaches and the catalog lacks. `remote` is empty if none that may be used is known."""

    name: str
    wanted_by: str
    remote: str


@dataclass(frozen=True)
class _Staged:
    """A package on its way into the catalog."""

    snapshot: Snapshot
    folder: Path


def add_package(source: str, *, with_imports: bool = False) -> list[str]:
    """Add the package at a Git URL or in a folder, and return its name and those of the imports that came with it.

    Nothing is left behind if one of them is unfit. A package that was added from there before only gets its imports.
    """
    if not source.strip():
        raise Refused("Give a Git URL or a folder to add.")
    with staging() as folder:
        package = _stage(source, folder)
        name = package.snapshot.name
        if with_imports and _is_already_added(package):
            return [name, *add_imports(name)]
        require_unused(name)
        if with_imports:
            return _add_with_imports(name, {name: package})
        move_in(folder, name)
    return [name]


def add_imports(name: str) -> list[str]:
    """Add all that a package reaches and whose remote is on record, or else none. Returns their names."""
    return _add_with_imports(name, {})


def missing_imports(name: str) -> list[MissingImport]:
    return _missing(name, {})


def import_warnings(name: str) -> list[str]:
    """What keeps a package, or the version of it that was tested, from running."""
    warnings = []
    for missing in missing_imports(name):
        cure = f"Get it with `openprogram update {name} --with-imports`." if missing.remote else "Add that too."
        if missing.remote and not upstream_of(catalog_folder() / name):
            cure = f"Get it with `openprogram add {shlex.quote(missing.remote)}`."
        warnings.append(f"{missing.wanted_by} imports {missing.name}, which is missing. {cure}")
    for imported, record in _records_of(committed(name)).items():
        folder = catalog_folder() / imported
        if folder.is_dir() and not find_commit(folder, record.commit):
            warnings.append(
                f"{name} was tested with {imported} at commit {record.commit[:12]}, which your {imported} lacks. "
                f"Try `openprogram update {imported}`."
            )
    return warnings


def identified(snapshot: Snapshot, source: str) -> Snapshot:
    """The files under the name that they give themselves. Raises Refused if they are no package."""
    if "pyproject.toml" not in snapshot.files:
        raise Refused(f"{source} is no package: it has no pyproject.toml at its top.")
    snapshot = replace(snapshot, name=parse_manifest(snapshot.files["pyproject.toml"], "pyproject.toml").name)
    package_imports(snapshot)
    entry(snapshot)
    return snapshot


def _stage(source: str, into: Path) -> _Staged:
    folder = Path(os.path.abspath(os.path.expanduser(source)))
    if os.path.isdir(folder) and not any(os.path.exists(folder / mark) for mark in (".git", "HEAD", "pyproject.toml")):
        raise Refused(f"{source} is no package: it has no pyproject.toml at its top.")
    if os.path.exists(folder / ".git") or not os.path.isfile(folder / "pyproject.toml"):
        return _clone(source, into)
    snapshot = identified(read_folder("folder", folder), source)
    stage_repository(into, snapshot, f"Add {snapshot.name}")
    return _Staged(snapshot, into)


def _clone(url: str, into: Path) -> _Staged:
    shown = without_credentials(url)
    fetch_copy(url, into)
    commit = default_commit(into)
    if not commit:
        raise Refused(f"{shown} has no commit on its default branch. Its author should publish it first.")
    snapshot = identified(read_commit("repository", into, commit), shown)
    snapshot.write(into)
    git(into, "read-tree", commit)
    return _Staged(snapshot, into)


def _is_already_added(package: _Staged) -> bool:
    own = upstream_of(catalog_folder() / package.snapshot.name)
    given = upstream_of(package.folder)
    return own is not None and given is not None and own.url == given.url


def _add_with_imports(name: str, staged: dict[str, _Staged]) -> list[str]:
    with contextlib.ExitStack() as cleanup:
        while wanted := [missing for missing in _missing(name, staged) if missing.remote]:
            if len(staged.keys() - {name}) + len(wanted) > MAX_IMPORTS:
                raise Refused(f"{name} brings over {MAX_IMPORTS} packages, so none was added. Add some of them first.")
            for missing in wanted:
                staged[missing.name] = _clone_import(missing, cleanup.enter_context(staging()))
        for package in reversed(staged.values()):  # after a kill, the same command finds the rest to do
            move_in(package.folder, package.snapshot.name)
    return list(staged)


def _clone_import(missing: MissingImport, into: Path) -> _Staged:
    try:
        require_unused(missing.name)
        package = _clone(missing.remote, into)
        if package.snapshot.name != missing.name:
            raise Refused(f"{without_credentials(missing.remote)} holds the package {package.snapshot.name} instead.")
    except Refused as refusal:
        raise Refused(f"Nothing was added, because {missing.wanted_by} imports {missing.name}. {refusal}") from None
    return package


def _missing(name: str, staged: Mapping[str, _Staged]) -> list[MissingImport]:
    """The record that is nearest to `name` gives a package's remote."""
    remotes: dict[str, str] = {}
    wanted_by = {name: name}
    reached = [name]
    missing = []
    for current in reached:  # grows as imports are followed
        folder = staged[current].folder if current in staged else catalog_folder() / current
        if not folder.is_dir():
            missing.append(current)
            continue
        try:
            snapshot = staged[current].snapshot if current in staged else committed(current)
            imports = package_imports(snapshot)
        except Refused:  # a run says what is wrong with it
            continue
        remotes = _usable_remotes(snapshot, folder) | remotes
        for item in imports:
            if item.package not in wanted_by:
                wanted_by[item.package] = current
                reached.append(item.package)
    return [MissingImport(each, wanted_by[each], remotes.get(each, "")) for each in missing]


def _usable_remotes(snapshot: Snapshot, folder: Path) -> dict[str, str]:
    """A package that came over the network may not point at this machine's folders."""
    upstream = upstream_of(folder)
    may_be_local = upstream is None or is_local(upstream.url)
    remotes = {name: record.remote for name, record in _records_of(snapshot).items() if record.remote}
    return {name: remote for name, remote in remotes.items() if may_be_local or not is_local(remote)}


def _records_of(snapshot: Snapshot) -> Mapping[str, RecordedImport]:
    try:
        return read_manifest(snapshot).imports
    except Refused:
        return {}
