"""The commands for packages. Those that only read the catalog do not load the authoring code."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from openprogram import packages as catalog
from openprogram.cli.options import Json, RunFlags
from openprogram.cli.output import EXIT_CODES, print_json, print_text, say, status_lines
from openprogram.cli.planning import Look, NoLook, planner_settings
from openprogram.core.settings import Settings
from openprogram.core.text import listed, one_line, printable
from openprogram.errors import Refused
from openprogram.packages.snapshot import catalog_folder

if TYPE_CHECKING:
    from openprogram.authoring import Report
    from openprogram.host.state.events import Asker, Event
    from openprogram.journal import Run
    from openprogram.packages.updating import Update

Repairs = Annotated[int | None, Parameter(help="How often the Planner may repair its code. By default 3.")]
WithImports = Annotated[bool, Parameter(help="Also add the packages that it imports, from the remotes on its record.")]
WithData = Annotated[
    bool, Parameter(help="Let the tests hold your own files and replies, if made-up ones will not do.")
]


def init(name: str, /, *, description: str = "", json: Json = False) -> None:
    """Lay out a new package that works, ready to edit and publish.

    Args:
        name: A Python identifier, such as paper_search.
        description: One line on what it does.
    """
    from openprogram.authoring import init_package

    folder = init_package(name, description)
    if json:
        print_json({"name": name, "path": str(folder)})
    else:
        print_text(str(folder))
    say(f"Edit workflow.py and its tests there, then: openprogram publish {name}")


def check(name: str, /, *, json: Json = False) -> int:
    """Check a package's working tree without running it.

    Args:
        name: The package.
    """
    from openprogram.authoring import check_package

    return _print_report(check_package(name), f"{name} passes the check.", json)


def test(name: str, /, *, flags: RunFlags | None = None, json: Json = False) -> int:
    """Run the tests in a package's working tree, confined and with no model.

    Args:
        name: The package.
    """
    from openprogram.authoring import run_package_tests

    report = run_package_tests(name, Settings.load(_given_settings(flags)))
    return _print_report(report, f"{name} passes its tests ({report.tests_passed}).", json)


def publish(name: str, /, *, message: str | None = None, flags: RunFlags | None = None, json: Json = False) -> int:
    """Check and test a package's working tree, and commit it if it passes.

    Args:
        name: The package.
        message: The commit message.
    """
    from openprogram.authoring import publish_package

    return _print_published(publish_package(name, Settings.load(_given_settings(flags)), message), json)


def deps(name: str, /, *, json: Json = False) -> None:
    """Show the packages that one imports, and those that import it.

    Args:
        name: The package.
    """
    found = catalog.dependencies_of(name)
    if problem := catalog.get_package(name).problem:
        say(f"warning: {problem}")
    if json:
        print_json(asdict(found))
    else:
        print_text(f"Calls: {', '.join(found.calls) or 'none'}\nUsed by: {', '.join(found.used_by) or 'none'}")


def list_packages(*, json: Json = False) -> None:
    """List the packages."""
    _print_packages(catalog.list_packages(), "There are no packages yet. Start one: openprogram init NAME", json)


def search(*words: str, json: Json = False) -> None:
    """Find packages by words in English or Chinese, the best first.

    Args:
        words: What the package should do.
    """
    if not "".join(words).strip():
        raise Refused('Give words to search for, as in: openprogram search "summarise papers"')
    _print_packages(catalog.search(" ".join(words)), "No package matches. See them all: openprogram list", json)


def add(source: str, /, *, with_imports: WithImports = False, json: Json = False) -> None:
    """Add someone's package. Nothing of it runs.

    Args:
        source: A Git URL, or a folder.
    """
    from openprogram.packages.adding import add_package, import_warnings

    name, *imports = add_package(source, with_imports=with_imports)
    if not (with_imports or json):
        imports = _offer_imports(name)
    packages = {package.name: package for package in catalog.list_packages()}
    warnings = import_warnings(name)
    if json:
        print_json({**_package_json(packages[name]), "added": imports, "warnings": warnings})
    for package in (packages[each] for each in (name, *imports)):
        if not json:
            print_text(printable(f"Added {package.signature or package.name} at commit {package.commit[:12]}"))
        asked = [*package.permissions, *(f"the dependency {text}" for text in package.dependencies)]
        if asked:
            say(f"{package.name} asks for {', '.join(asked)}. Nothing is granted until you run it with --allow.")
    for warning in warnings:
        say(f"warning: {warning}")


def _offer_imports(name: str) -> list[str]:
    """Ask the person at the terminal, if there is one. Returns the packages that were added."""
    from openprogram.packages.adding import add_imports, missing_imports

    offered = [f"  {missing.name}, from {missing.remote}" for missing in missing_imports(name) if missing.remote]
    asker = _asker() if offered else None
    question = "\n".join([f"{name} imports packages that you lack:", *offered, "Add them too?"])
    if asker is None or asker(question, ["yes", "no"]) != "yes":
        return []
    try:
        return add_imports(name)
    except Refused as refusal:
        raise Refused(f"{name} was added, but not its imports. {refusal}") from None


def update(*names: str, with_imports: WithImports = False, json: Json = False) -> None:
    """Fast-forward packages to their remotes, all of them or none. Nothing of them runs.

    Args:
        names: The packages. By default, all that have a remote.
    """
    from openprogram.packages.updating import update_packages

    updates = update_packages(names, with_imports=with_imports)
    if json:
        print_json([asdict(each) for each in updates])
    elif not updates:
        say("No package has a remote. Get one: openprogram add GIT_URL")
    for each in updates:
        if not json:
            print_text(printable("\n".join(_update_lines(each))))
        for warning in each.warnings:
            say(f"warning: {warning}")


def _update_lines(update: "Update") -> list[str]:
    if update.commit == update.before:
        lines = [f"{update.name} is up to date, at commit {update.commit[:12]}"]
    else:
        old = f"{update.version_before} ({update.before[:12]})".strip()
        new = f"{update.version} ({update.commit[:12]})".strip()
        lines = [f"Updated {update.name} from {old} to {new}"]
        lines += [f"  {commit.id[:7]} {one_line(commit.subject, 200)}" for commit in update.commits]
        lines.append(f"  Changed: {listed(update.files) or 'no file'}")
    if update.added:
        lines.append(f"  Added its imports: {listed(update.added)}")
    if update.new_permissions:
        asked = ", ".join(update.new_permissions)
        lines.append(f"  It now asks for more permissions: {asked}. Nothing is granted until you run it with --allow.")
    return lines


def create(
    task: str,
    /,
    *,
    name: str | None = None,
    with_data: WithData = False,
    no_look: NoLook = False,
    look: Look = False,
    max_revisions: Repairs = None,
    flags: RunFlags | None = None,
    json: Json = False,
) -> int:
    """Have the Planner write, test and commit a package for tasks like this one.

    Args:
        task: An example of what the package should do.
        name: Its name. By default one is made from the task.
    """
    from openprogram.authoring import create_package

    given = planner_settings(flags, max_revisions, no_look, look)
    return _print_published(create_package(task, name, given, _print_event, with_data=with_data, asker=_asker()), json)


def save(
    run: str,
    name: str,
    /,
    *,
    no_planner: bool = False,
    overwrite: bool = False,
    with_data: WithData = False,
    max_revisions: Repairs = None,
    flags: RunFlags | None = None,
    json: Json = False,
) -> int:
    """Turn a completed run's draft into a tested package, or into the next version of the one it was saved as.

    Args:
        run: The run's id.
        name: The package's name.
        no_planner: Ask no model, even if the draft has no parameters.
        overwrite: Replace the package's workflow.py even if it was changed since the run was last saved.
    """
    from openprogram.authoring import save_run

    given = _given_settings(flags, max_revisions)
    report = save_run(run, name, given, _print_event, planner=not no_planner, with_data=with_data, overwrite=overwrite)
    return _print_published(report, json)


def revise(
    name: str, request: str, /, *, max_revisions: Repairs = None, flags: RunFlags | None = None, json: Json = False
) -> int:
    """Have the Planner change a package, and commit the change if it passes.

    Args:
        name: The package.
        request: What should be different.
    """
    from openprogram.authoring import revise_package

    given = _given_settings(flags, max_revisions)
    return _print_published(revise_package(name, request, given, _print_event, asker=_asker()), json)


def resume_writing(run: "Run", given: dict[str, Any], as_json: bool) -> int:
    """`resume`, for a `create` or a `revise` that waits for a permission."""
    from openprogram import authoring

    return _print_published(authoring.resume_writing(run, given, _print_event, _asker()), as_json)


def _asker() -> "Asker | None":
    from openprogram.host.runs.terminal import terminal_asker

    return terminal_asker() if sys.stderr.isatty() else None


def _given_settings(flags: RunFlags | None, max_revisions: int | None = None) -> dict[str, Any]:
    return {**(flags or RunFlags()).given(), "max_revisions": max_revisions}


def _print_event(event: "Event") -> None:
    if event.type == "start" and event.call and event.call.kind == "model":
        say(f"Asking the Planner, {event.call.name}")
    elif event.type in ("notice", "warning"):
        say(event.text)


def _print_published(report: "Report", as_json: bool) -> int:
    run = _planners_run(report)
    of_run = run.to_json() if run else {}
    if run and report.paused:
        say("\n".join(status_lines(run)))
        if as_json:
            print_json({**of_run, "ok": False, **asdict(report)})
        return EXIT_CODES["paused"]
    signature = catalog.get_package(report.name).signature if report.commit else ""
    code = _print_report(report, f"Published {signature} at commit {(report.commit or '')[:12]}", as_json, of_run)
    say(f"It is in {catalog_folder() / report.name}" if report.commit else "Nothing was committed.")
    return code


def _planners_run(report: "Report") -> "Run | None":
    if report.run is None:
        return None
    from openprogram.journal import open_journal

    with open_journal() as journal:
        return journal.find(report.run)


def _print_report(report: "Report", success: str, as_json: bool, of_run: dict[str, Any] | None = None) -> int:
    if report.output and not report.ok:
        say(report.output)
    for label, lines in (("warning", report.warnings), ("error", report.problems)):
        for line in lines:
            say(f"{label}: {line}")
    if as_json:
        print_json({**(of_run or {}), "ok": report.ok, **asdict(report)})
    elif report.ok:
        print_text(printable(success))
    return 0 if report.ok else 1


def _package_json(package: catalog.Package) -> dict[str, Any]:
    fields = {**vars(package), "parameters": [vars(parameter) for parameter in package.parameters]}
    return {key: value for key, value in fields.items() if key not in ("summary", "declared")}


def _print_packages(packages: list[catalog.Package], when_none: str, as_json: bool) -> None:
    if as_json:
        print_json([_package_json(package) for package in packages])
    elif not packages:
        say(when_none)
    else:
        width = max(len(package.name) for package in packages)
        for package in packages:
            about = f"cannot run: {package.problem}" if package.problem else package.description
            line = f"{printable(package.name):{width}}  {package.commit[:7]:7}  {one_line(about, 200)}"
            print_text(f"{line}  {_defaults(package)}".rstrip())


def _defaults(package: catalog.Package) -> str:
    optional = [each for each in package.parameters if each.default and each.name != "task"]
    shown = ", ".join(f"{each.name}={one_line(each.default or '', 60)}" for each in optional)
    return f"({one_line(shown, 200)})" if shown else ""
