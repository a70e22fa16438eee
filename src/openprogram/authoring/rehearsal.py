"""Give a package its tests, by running it against a stand-in model."""

import ast
import copy
from dataclasses import asdict, replace
from typing import Any

from openprogram.authoring.checks import check_snapshot
from openprogram.authoring.confinement import run_confined
from openprogram.authoring.generated import Case, with_entry_test, with_replay_tests
from openprogram.authoring.lifecycle import Report, bundle_for_tests, run_tests, verify
from openprogram.authoring.scaffold import with_files
from openprogram.authoring.wrapping import names_in
from openprogram.core.settings import Settings
from openprogram.core.text import one_line
from openprogram.packages.snapshot import Snapshot
from openprogram.packages.source import entry, is_test, parse
from openprogram.testing.stage import Scene


def tested(
    snapshot: Snapshot,
    scenes: list[Scene],
    settings: Settings,
    *,
    with_data: bool = False,
    may_be_unplayable: bool = False,
) -> tuple[Snapshot, Report]:
    """The package with generated tests beside any that it has, and whether the whole is fit to commit.

    The first scene that works is used, but a private one enters a test only `with_data`. Code that fits no scene
    passes only if it has other tests, or `may_be_unplayable` because it is known to have worked.
    """
    name = snapshot.name
    if problems := check_snapshot(snapshot).problems:
        return snapshot, Report(name, problems)
    played = _rehearse(snapshot, scenes, settings)
    if crash := played.get("crash"):
        return snapshot, Report(name, [f"{name} crashes when every judgment is NO: {_last_line(crash)}"], output=crash)
    cases = {verdict: Case(**case) for verdict, case in played.get("cases", {}).items()}
    is_private = bool(cases) and scenes[played["scene"]].is_private
    error = str(played.get("error", ""))
    warnings = []
    if "no" in cases and cases["no"].raises:
        warnings.append(f"{name} raises {cases['no'].raises} when every judgment is NO.")

    if cases and (with_data or not is_private):
        snapshot = with_replay_tests(snapshot, cases)
        report = verify(snapshot, settings)
        if is_private:
            warnings.append("The tests folder holds your own files or replies. Read it before you share the package.")
    elif _has_tests(snapshot):
        report = _verify_own_tests(snapshot, settings)
        warnings.append(f"No tests were generated, since {name} fails on made-up data: {_last_line(error)}")
    elif (cases or may_be_unplayable) and _wraps_a_draft(snapshot):
        snapshot = with_entry_test(snapshot)
        report = verify(snapshot, settings)
        hint = " With --with-data, tests hold your own files and replies instead." if cases else ""
        warnings.append(f"{name} fails on made-up data ({_last_line(error)}), so only its entry is tested.{hint}")
    else:
        problem = f"{name} fails when it is run on made-up files against a stand-in model."
        return snapshot, Report(name, [problem], output=error)
    return snapshot, replace(report, warnings=[*report.warnings, *warnings])


def runs_on_made_up_data(snapshot: Snapshot, settings: Settings) -> bool:
    return "cases" in _rehearse(snapshot, [Scene()], settings)


def _rehearse(snapshot: Snapshot, scenes: list[Scene], settings: Settings) -> dict[str, Any]:
    """The report of `confined/rehearse.py`."""
    job = [asdict(scene) for scene in scenes]
    ending = run_confined("rehearse", bundle_for_tests(snapshot, settings), snapshot.name, settings, job)
    return ending.report or {"error": ending.output}


def _has_tests(snapshot: Snapshot) -> bool:
    return any(is_test(path) and "/test" in path and path.endswith(".py") for path in snapshot.files)


def _verify_own_tests(snapshot: Snapshot, settings: Settings) -> Report:
    """With no generated test beside them, the package's own tests must be able to fail."""
    report = verify(snapshot, settings)
    if report.ok and run_tests(_with_idle_entry(snapshot), settings).ok:
        problem = f"The tests of {snapshot.name} still pass when its entry does nothing, so they prove nothing."
        return Report(snapshot.name, [problem])
    return report


def _with_idle_entry(snapshot: Snapshot) -> Snapshot:
    tree = copy.deepcopy(parse(snapshot.files["workflow.py"], "workflow.py"))
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == snapshot.name:
            node.body = [ast.Return(ast.Constant(""))]
    return with_files(snapshot, {"workflow.py": ast.unparse(tree)})


def _wraps_a_draft(snapshot: Snapshot) -> bool:
    return "workflow" in names_in(entry(snapshot))


def _last_line(text: str) -> str:
    return one_line(text.strip().rpartition("\n")[2], 200)
