"""`diff` and `undo`."""

import os
import sys
from collections import Counter
from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from openprogram.changes import Change, fold
from openprogram.cli.options import Json
from openprogram.cli.output import print_json, print_text, say
from openprogram.core.text import printable
from openprogram.host.runs import undoing
from openprogram.journal import open_journal

_COLOURS = {"+": 32, "-": 31, "@": 36}


def diff(run: str, /, *, all: bool = False, json: Json = False) -> None:
    """Show what a run changed in its workspace, by commands too.

    Args:
        run: The run's id.
        all: Also show the changes to caches and Git-ignored files, which are otherwise only counted.
    """
    with open_journal() as journal:
        found = undoing.diff(journal, run)
    if json:
        print_json({"run": run, "changes": [asdict(change) for change in found]})
    elif not found:
        say(f"Run {run} has no changes in its workspace")
    else:
        for change in found:
            if all or not change.ignored:
                print_text(_heading(change))
                _print_patch(change.diff)
        if not all:
            _print_ignored_counts(run, found)


def _print_ignored_counts(run: str, changes: list[Change]) -> None:
    groups = fold(changes)
    for name, members in groups.items():
        counts = Counter(change.change for change in members)
        summary = ", ".join(f"{count} {how}" for how, count in counts.items())
        print_text(f"ignored {_printable_path(name)} ({summary})")
    if groups:
        say(f"To see the ignored files too: openprogram diff {run} --all")


def undo(
    run: str, /, *, force: Annotated[list[str] | None, Parameter(json_list=False)] = None, json: Json = False
) -> int:
    """Put back what a run changed. A file that was changed again since is left alone and named, with exit code 1.

    Args:
        run: The run's id.
        force: A file or folder, relative to the workspace, to put back even so. The later change is lost.
    """
    with open_journal() as journal:
        undone = undoing.undo(journal, run, force or ())
    if json:
        print_json({"run": run, **asdict(undone)})
    else:
        for path in undone.restored:
            print_text(f"undone {_printable_path(path)}")
    for label, entries in (("left alone", undone.left), ("conflict", undone.conflicts)):
        for entry in entries:
            say(f"{label}: {_printable_path(entry.path)}: {entry.reason}")
    say("\n".join([f"Run {run}: {len(undone.restored)} undone, {len(undone.conflicts)} in conflict", *undone.warnings]))
    if undone.conflicts:
        say(f"To undo such a path even so, and lose what it holds now: openprogram undo {run} --force PATH")
    return 1 if undone.conflicts else 0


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
