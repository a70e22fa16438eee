"""All the code that a run may import: the snapshots of its packages, and the versions of their dependencies."""

import base64
import graphlib
import json
import shlex
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from openprogram.core.advice import advised
from openprogram.core.git import find_commit, is_ancestor
from openprogram.core.grants import Grants
from openprogram.errors import Refused
from openprogram.packages import dependencies
from openprogram.packages.manifest import PROVIDED, RecordedImport, read_manifest, requirement
from openprogram.packages.snapshot import Snapshot, catalog_folder, committed, has_uncommitted_edits, package_folder
from openprogram.packages.source import Import, entry, exports, package_imports, parse, workflow_imports
from openprogram.planner.needs import dependencies_needed

_HEADER = b"openprogram bundle 1\n"


@dataclass(frozen=True)
class Bundle:
    """Self-contained, so that a resume on any machine runs the same code. `warnings` are not stored."""

    snapshots: Mapping[str, Snapshot] = field(default_factory=dict)
    requirements: tuple[str, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list, compare=False)

    @property
    def commits(self) -> dict[str, str]:
        return {name: snapshot.commit for name, snapshot in self.snapshots.items()}

    def require(self, grants: Grants) -> None:
        """Refuse unless all that the packages ask for is granted."""
        _require_granted(self.snapshots, grants)

    def newer_commits(self) -> dict[str, str]:
        """The HEAD of each package that has moved on in this home."""
        newer = {}
        for name, commit in self.commits.items():
            folder = catalog_folder() / name
            head = find_commit(folder)
            if head and head != commit and not is_ancestor(folder, head, commit):
                newer[name] = head
        return newer

    def unpack(self, root: Path) -> list[Path]:
        """Write the snapshots under `root`, and return the folders for the worker's import path."""
        (root / "workflows").mkdir(parents=True, exist_ok=True)
        # Without this file, any other distribution's top-level `workflows` would win over a namespace package.
        (root / "workflows" / "__init__.py").touch()
        for name, snapshot in self.snapshots.items():
            snapshot.write(root / "workflows" / name)
        return [root, dependencies.install(self.versions)] if self.versions else [root]

    def to_bytes(self) -> bytes:
        packages = {
            name: {
                "commit": snapshot.commit,
                "files": {path: base64.b64encode(content).decode() for path, content in snapshot.files.items()},
                "executables": sorted(snapshot.executables),
            }
            for name, snapshot in self.snapshots.items()
        }
        stored = {"packages": packages, "requirements": self.requirements, "versions": self.versions}
        return _HEADER + zlib.compress(json.dumps(stored, sort_keys=True).encode())

    @classmethod
    def from_bytes(cls, data: bytes) -> "Bundle":
        if data[: len(_HEADER)] != _HEADER:
            raise Refused("This run's packages were stored in a format that this version lacks. Upgrade OpenProgram.")
        stored = json.loads(zlib.decompress(data[len(_HEADER) :]))
        snapshots = {
            name: Snapshot(
                name,
                package["commit"],
                {path: base64.b64decode(content) for path, content in package["files"].items()},
                frozenset(package["executables"]),
            )
            for name, package in stored["packages"].items()
        }
        return cls(snapshots, tuple(stored["requirements"]), stored["versions"])


def bundle_package(target: str, grants: Grants) -> Bundle:
    """Pin `NAME` with the HEAD of every package that it reaches, or `NAME@REV` with the commits on its record."""
    name, has_revision, revision = target.partition("@")
    if has_revision and not revision:
        raise Refused(f"{target!r} names no revision. Write {name}, or {name}@COMMIT.")
    root = committed(name, revision or None)
    if revision:
        snapshots, unrecorded = _reach_as_recorded(root, target)
        at_head = [name, *unrecorded] if revision == "HEAD" else unrecorded
    else:
        snapshots = reach([], {name: root})
        unrecorded = []
        at_head = list(snapshots)
    _require_granted(snapshots, grants)
    warnings = [f"{target} has no commit of {other} on record, so this run uses its HEAD." for other in unrecorded]
    return assemble(snapshots, warnings=[*warnings, *_edit_warnings(snapshots[each] for each in at_head)])


def _reach_as_recorded(root: Snapshot, target: str) -> tuple[dict[str, Snapshot], list[str]]:
    """The snapshots, and the names of those at HEAD for want of a record. The record nearest to the root counts."""
    records = dict(read_manifest(root).imports)
    unrecorded = []

    def read(item: Import) -> Snapshot:
        if item.package in records:
            snapshot = _as_recorded(item, records[item.package], target)
        else:
            snapshot = _at_head(item)
            unrecorded.append(item.package)
        for name, record in read_manifest(snapshot).imports.items():
            records.setdefault(name, record)
        return snapshot

    return reach([], {root.name: root}, read), unrecorded


def _as_recorded(item: Import, record: RecordedImport, target: str) -> Snapshot:
    name = item.package
    if not find_commit(package_folder(name, item.where), record.commit):
        source = f" It came from {record.remote}." if record.remote else ""
        raise Refused(
            f"{target} was tested with {name} at commit {record.commit[:12]}, which your {name} lacks.{source} "
            f"Try `openprogram update {name}`, or ask its author to push that commit."
        )
    return committed(name, record.commit)


def _at_head(item: Import) -> Snapshot:
    return committed(item.package, wanted_by=item.where)


def bundle_draft(code: str, grants: Grants, pinned: Bundle | None = None) -> Bundle:
    """Pin what a draft imports, and the granted dependencies that it needs. What is in `pinned` stays as it is."""
    pinned = pinned or Bundle()
    module = parse(code.removeprefix("\ufeff"), "draft")
    snapshots = reach(workflow_imports(module, "draft"), pinned.snapshots)
    _require_granted(snapshots, grants)
    granted = [requirement(name) for name in dependencies_needed(module, grants) if name not in PROVIDED]
    added = [snapshot for name, snapshot in snapshots.items() if name not in pinned.snapshots]
    return assemble(snapshots, granted, pinned, _edit_warnings(added))


def require_installable(grants: Grants, bundle: Bundle | None) -> None:
    """Refuse a granted dependency that the index lacks, though nothing needs it yet. Installs nothing."""
    pinned = bundle.versions if bundle else {}
    for name in grants.values("dep"):
        if name not in (*PROVIDED, *pinned):
            dependencies.resolve([requirement(name)], {})


def assemble(
    snapshots: Mapping[str, Snapshot],
    extra: Iterable[str] = (),
    pinned: Bundle | None = None,
    warnings: Iterable[str] = (),
) -> Bundle:
    """Choose and install the dependencies, which the caller has seen to be approved."""
    wanted = {*extra, *(text for snapshot in snapshots.values() for text in read_manifest(snapshot).dependencies)}
    if pinned and wanted <= set(pinned.requirements):
        return Bundle(snapshots, pinned.requirements, pinned.versions, list(warnings))
    versions = dependencies.resolve(wanted, pinned.versions if pinned else {})
    if versions:
        dependencies.install(versions)
    return Bundle(snapshots, tuple(sorted(wanted)), versions, list(warnings))


def reach(
    imports: Iterable[Import], given: Mapping[str, Snapshot], read: Callable[[Import], Snapshot] = _at_head
) -> dict[str, Snapshot]:
    """The given snapshots and all that they or `imports` import, at any depth, each checked to be runnable."""
    snapshots = dict(given)
    unread = list(given)
    calls: dict[str, list[str]] = {}
    followed: list[Import] = []

    def follow(found: Iterable[Import]) -> None:
        for item in found:
            followed.append(item)
            if item.package not in snapshots:
                snapshots[item.package] = read(item)
                unread.append(item.package)

    follow(imports)
    for name in unread:  # grows as imports are followed
        read_manifest(snapshots[name])
        found = package_imports(snapshots[name])
        entry(snapshots[name])
        calls[name] = [item.package for item in found]
        follow(found)
    _refuse_cycle(calls)
    for item in followed:
        if item.function not in exports(snapshots[item.package]):
            raise Refused(
                f"{item.where} imports {item.function} from workflows.{item.package}, which exports no such function. "
                f"Import {item.package}, or export {item.function} from {item.package}/__init__.py and publish it."
            )
    return snapshots


def _refuse_cycle(calls: Mapping[str, list[str]]) -> None:
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        path = " -> ".join(reversed(error.args[1]))
        raise Refused(f"Packages import each other in a cycle: {path}. Remove one of these imports.") from None


def _require_granted(snapshots: Mapping[str, Snapshot], grants: Grants) -> None:
    needs = {}
    for name, snapshot in snapshots.items():
        if missing := read_manifest(snapshot).missing(grants):
            needs[name] = missing
    if needs:
        raise unapproved(needs)


def unapproved(needs: Mapping[str, list[str]]) -> Refused:
    """One refusal for all that is missing, so that one more try is enough."""
    causes = "; ".join(f"{name} needs {', '.join(missing)}" for name, missing in needs.items())
    allow = tuple(dict.fromkeys(permission for missing in needs.values() for permission in missing))
    flags = " ".join(f"--allow {shlex.quote(permission)}" for permission in allow)
    return advised(Refused(f"{causes}. Run it again with {flags}"), allow=allow, cause=causes)


def _edit_warnings(snapshots: Iterable[Snapshot]) -> list[str]:
    return [
        f"{snapshot.name} has uncommitted edits, which this run leaves out: it uses commit {snapshot.commit[:12]}. "
        f"Commit them with `openprogram publish {snapshot.name}`."
        for snapshot in snapshots
        if has_uncommitted_edits(snapshot)
    ]
