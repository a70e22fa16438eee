"""Starting, checking, testing and publishing a package."""

import ast
from dataclasses import dataclass, field, replace
from pathlib import Path

from openprogram.authoring import scaffold
from openprogram.authoring.checks import check_snapshot
from openprogram.authoring.confinement import run_confined
from openprogram.core.git import find_commit
from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.packages.bundle import Bundle, assemble, reach, unapproved
from openprogram.packages.imports import current_imports, with_imports_recorded
from openprogram.packages.manifest import read_manifest
from openprogram.packages.remotes import upstream_of
from openprogram.packages.repository import commit_snapshot, create_repository, require_unused
from openprogram.packages.snapshot import Snapshot, catalog_folder, package_folder, working_tree
from openprogram.packages.source import Import, is_test, parse


@dataclass(frozen=True)
class Report:
    """What came of a step. It succeeded if there are no `problems`; `commit` is set if the package is published.

    `run` holds the Planner's requests. It is `paused` if it waits for a permission.
    """

    name: str
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    tests_passed: int = 0
    output: str = ""
    commit: str | None = None
    run: str | None = None
    paused: bool = False

    @property
    def ok(self) -> bool:
        return not self.problems


def init_package(name: str, description: str = "") -> Path:
    """Lay out a small package that works, with nothing committed."""
    folder = require_unused(name)
    create_repository(scaffold.starter(name, description), None)
    return folder


def check_package(name: str) -> Report:
    """Check the working tree."""
    package_folder(name)
    try:
        findings = check_snapshot(working_tree(name))
    except Refused as refusal:
        return Report(name, [str(refusal)])
    return Report(name, findings.problems, findings.warnings)


def run_package_tests(name: str, settings: Settings) -> Report:
    """Run the working tree's tests, confined."""
    return run_tests(working_tree(name), settings)


def publish_package(name: str, settings: Settings, message: str | None = None) -> Report:
    """Check and test the working tree, then commit exactly the files that passed."""
    folder = package_folder(name)
    parent = find_commit(folder)
    written = working_tree(name)
    snapshot = with_record(written)
    report = verify(snapshot, settings)
    if not report.ok:
        return report
    require_imports_unmoved(snapshot)
    was_edited_meanwhile = working_tree(name).files.get("pyproject.toml") != written.files["pyproject.toml"]
    message = message or f"Publish {name} {read_manifest(snapshot).version}".strip()
    commit = commit_snapshot(snapshot, parent, message, over=None if was_edited_meanwhile else written)
    warnings = [*report.warnings, *unshared_imports(snapshot)]
    if commit == parent:
        warnings.append(f"{name} has no change since its last commit.")
    return replace(report, commit=commit, warnings=warnings)


def with_record(snapshot: Snapshot) -> Snapshot:
    """The package with its imports on record, if they can be followed. If not, its check says why."""
    try:
        imports = current_imports(snapshot)
    except Refused:
        return snapshot
    return with_imports_recorded(snapshot, imports)


def require_imports_unmoved(snapshot: Snapshot) -> None:
    """The record must name the commits that the tests ran with."""
    if current_imports(snapshot) != read_manifest(snapshot).imports:
        raise Refused(f"An import of {snapshot.name} changed while it was tested, so nothing was committed. Try again.")


def unshared_imports(snapshot: Snapshot) -> list[str]:
    """A warning for each import of a shared package that `add --with-imports` could not bring."""
    name = snapshot.name
    unshared = [imported for imported, record in read_manifest(snapshot).imports.items() if not record.remote]
    if not (unshared and upstream_of(package_folder(name))):
        return []
    return [f"{name} imports {other}, which has no remote. Push that, then publish {name} again." for other in unshared]


def verify(snapshot: Snapshot, settings: Settings) -> Report:
    findings = check_snapshot(snapshot)
    report = Report(snapshot.name, findings.problems) if findings.problems else run_tests(snapshot, settings)
    return replace(report, warnings=findings.warnings)


def run_tests(snapshot: Snapshot, settings: Settings) -> Report:
    name = snapshot.name
    ending = run_confined("run_tests", bundle_for_tests(snapshot, settings), name, settings)
    passed = ending.report.get("passed")
    failed = ending.report.get("failed")
    if not (isinstance(passed, int) and isinstance(failed, int)):
        return Report(name, [f"The tests of {name} did not run to their end."], output=ending.output)
    problems = []
    if failed:
        noun = "test" if failed == 1 else "tests"
        problems = [f"{failed} {noun} of {name} failed."]
    elif not passed:
        problems = [f"{name} has no tests that ran. Write a unittest.TestCase in tests/test_workflow.py."]
    return Report(name, problems, tests_passed=passed, output=ending.output)


def bundle_for_tests(snapshot: Snapshot, settings: Settings) -> Bundle:
    """Tests are granted nothing, so of all that packages ask for, only their dependencies need approval."""
    snapshots = reach(_imported_by_tests(snapshot), {snapshot.name: snapshot})
    needs = {}
    for name, found in snapshots.items():
        missing = read_manifest(found).missing(settings.grants)
        libraries = [permission for permission in missing if permission.startswith("dep=")]
        if libraries:
            needs[name] = libraries
    if needs:
        raise unapproved(needs)
    return assemble(snapshots)


def _imported_by_tests(snapshot: Snapshot) -> list[Import]:
    found = []
    for path, content in snapshot.files.items():
        if not (is_test(path) and path.endswith(".py")):
            continue
        where = f"{snapshot.name}/{path}"
        for node in ast.walk(parse(content, where)):
            if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("workflows."):
                package = node.module.split(".")[1]
                if (catalog_folder() / package).is_dir():
                    found.append(Import(package, package, where))
    return found
