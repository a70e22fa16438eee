"""`diff`, `undo` and `commit`."""

import os
import shlex
import sys
from collections import Counter
from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from openprogram.changes import Change, fold
from openprogram.cli.options import Json
from openprogram.cli.output import print_json, print_text, say
from openprogram.core.text import count, printable
from openprogram.host.runs import undoing
from openprogram.journal import open_journal

_COLOURS = {"+": 32, "-": 31, "@": 36}


def diff(run: str, /, *, all: bool = False, stat: bool = False, at: int | None = None, json: Json = False) -> None:
    """Show what a run changed in your files, by commands too.

    Args:
        run: The run's id.
        all: Also show the changes to caches and Git-ignored files, which are otherwise only counted.
        stat: Only count each file's added and removed lines.
        at: Show only what this version changed.
    """
    with open_journal() as journal:
        found = undoing.diff(journal, run, at)
    if json:
        print_json({"run": run, "changes": [_as_json(change, stat=stat) for change in found]})
    elif not found:
        say(f"Run {run} has no changes in its workspace" if at is None else f"Version {at} changed no file")
    else:
        shown = [change for change in found if all or not change.ignored]
        if stat:
            _print_stat(shown)
        else:
            for change in shown:
                print_text(_heading(change))
                _print_patch(change.diff)
        if not all:
            _print_ignored_counts(run, found)


def _as_json(change: Change, *, stat: bool) -> dict[str, object]:
    shown = asdict(change) | {"added": change.count_lines("+"), "removed": change.count_lines("-")}
    if stat:
        del shown["diff"]
    return shown


def _print_stat(changes: list[Change]) -> None:
    files = [change for change in changes if change.kind != "folder"]
    for change in files:
        lines = f" +{change.count_lines('+')} -{change.count_lines('-')}" if change.diff else ""
        print_text(_heading(change) + lines)
    added = sum(change.count_lines("+") for change in files)
    removed = sum(change.count_lines("-") for change in files)
    print_text(f"{count(len({change.path for change in files}), 'file')} changed, +{added} -{removed}")


def _print_ignored_counts(run: str, changes: list[Change]) -> None:
    groups = fold(changes)
    for name, members in groups.items():
        counts = Counter(change.change for change in members)
        summary = ", ".join(f"{number} {how}" for how, number in counts.items())
        print_text(f"ignored {_printable_path(name)} ({summary})")
    if groups:
        say(f"To see the ignored files too: openprogram diff {run} --all")


def undo(
    run: str,
    /,
    *,
    force: Annotated[list[str] | None, Parameter(json_list=False)] = None,
    at: int | None = None,
    json: Json = False,
) -> int:
    """Put back what a run changed. A file that was changed or committed since stays, and the exit code is 1.

    Args:
        run: The run's id.
        force: A file or folder, relative to the workspace, to put back even so. A copy of what it holds is kept.
        at: Put back only what this version changed.
    """
    with open_journal() as journal:
        undone = undoing.undo(journal, run, force or (), at)
    if json:
        print_json({"run": run, **asdict(undone)})
    else:
        for path in undone.restored:
            print_text(f"undone {_printable_path(path)}")
    for label, entries in (("left alone", undone.left), ("conflict", undone.conflicts)):
        for entry in entries:
            say(f"{label}: {_printable_path(entry.path)}: {entry.reason}")
    for path in undone.unsure:
        say(f"unsure: {_printable_path(path)}: someone else may have changed it while a call ran")
    if undone.copies:
        say(f"What was replaced is kept in {undone.copies}")
    say("\n".join([f"Run {run}: {len(undone.restored)} undone, {len(undone.conflicts)} in conflict", *undone.warnings]))
    if undone.conflicts:
        say(f"To undo such a path even so: openprogram undo {run}{'' if at is None else f' --at {at}'} --force PATH")
    return 1 if undone.conflicts else 0


def commit(run: str, /, *, branch: str, message: str | None = None, json: Json = False) -> None:
    """Commit a run's changes alone, on a new branch from HEAD. Your files, the index and your branch stay as they are.

    Args:
        run: The run's id.
        branch: The name of the new branch.
        message: The commit's message. By default it is the run's task.
    """
    with open_journal() as journal:
        made = undoing.commit(journal, run, branch, message)
    if json:
        print_json({"run": run, **asdict(made)})
    else:
        for path in made.paths:
            print_text(f"committed {_printable_path(path)}")
    say(f"Branch {made.branch} has the commit {made.commit[:12]}. The changes are still in your files too")
    say(f"To work on that branch: openprogram undo {run} && git switch {shlex.quote(made.branch)}")


def _printable_path(path: str) -> str:
    return path if path.isprintable() else repr(path)


def _heading(change: Change) -> str:
    kind = "" if change.kind == "file" else f"{change.kind} "
    note = f" ({change.note})" if change.note else ""
    return f"{change.change} {kind}{_printable_path(change.path)}{note}"


def _print_patch(patch: str) -> None:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        if patch:
            print_text(patch)
        return
    for line in printable(patch).split("\n")[:-1]:
        print(f"\x1b[{_COLOURS.get(line[:1], 0)}m{line}\x1b[0m")
