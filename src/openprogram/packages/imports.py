"""Putting on record, in `pyproject.toml`, the commits of the packages that a version is tested with."""

import contextlib
from dataclasses import replace
from typing import Any

import tomlkit

from openprogram.errors import Refused
from openprogram.packages.bundle import reach
from openprogram.packages.manifest import RecordedImport, read_manifest
from openprogram.packages.remotes import upstream_of, without_credentials
from openprogram.packages.snapshot import Snapshot, catalog_folder


def current_imports(snapshot: Snapshot) -> dict[str, RecordedImport]:
    """The HEAD and the remote of every package that it reaches, at any depth."""
    recorded = read_manifest(snapshot).imports
    found = {}
    for name, imported in sorted(reach([], {snapshot.name: snapshot}).items()):
        if name == snapshot.name:
            continue
        found[name] = RecordedImport(imported.commit)
        if upstream := upstream_of(catalog_folder() / name):
            found[name] = RecordedImport(imported.commit, without_credentials(upstream.url))
        elif name in recorded:  # its author may have written the remote in
            found[name] = RecordedImport(imported.commit, recorded[name].remote)
    return found


def with_imports_recorded(snapshot: Snapshot, imports: dict[str, RecordedImport]) -> Snapshot:
    """The rest of the file stays as it is, comments included."""
    if imports == read_manifest(snapshot).imports:
        return snapshot
    for new_table in (tomlkit.table, tomlkit.inline_table):  # only the second fits among inline or dotted keys
        with contextlib.suppress(Refused, ValueError):
            recorded = _with_record(snapshot, imports, new_table())
            if read_manifest(recorded).imports == imports:
                return recorded
    raise Refused(f"The imports of {snapshot.name} cannot be recorded. Write [tool.openprogram] as a table.")


def _with_record(snapshot: Snapshot, imports: dict[str, RecordedImport], table: Any) -> Snapshot:
    document: Any = tomlkit.parse(snapshot.files["pyproject.toml"].decode("utf-8-sig"))
    options = own_table(document)
    options.pop("imports", None)
    for name, record in imports.items():
        entry = tomlkit.inline_table()
        entry.update({key: value for key, value in vars(record).items() if value})
        table[name] = entry
    if imports:
        options["imports"] = table
    return replace(snapshot, files={**snapshot.files, "pyproject.toml": tomlkit.dumps(document).encode()})


def own_table(document: Any) -> Any:
    """The `[tool.openprogram]` of a parsed `pyproject.toml`, which is added if need be."""
    document.setdefault("tool", tomlkit.table(is_super_table=True)).setdefault("openprogram", tomlkit.table())
    return document["tool"]["openprogram"]
