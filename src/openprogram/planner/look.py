"""What the Planner is told of a run: a bounded look at its workspace, and the packages that fit the task."""

import itertools
import posixpath
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from openprogram.core.settings import home
from openprogram.core.text import one_line
from openprogram.tools.listing import walk

if TYPE_CHECKING:
    from openprogram.packages import Package

_FOLDERS_ENTERED = 300
_FOLDERS_SHOWN = 60
_NAMES_SHOWN = 240
_PACKAGES_SHOWN = 8


@dataclass(frozen=True)
class Look:
    """The files that `list_files` would give, less those under the folders that were `not_entered`."""

    files: list[str]
    not_entered: list[str]

    def describe(self, task: str) -> str:
        """A line for each folder. What the task names comes first, then what lies nearest the top."""
        folders: dict[str, list[str]] = {}
        for path in self.files:
            folder, _, name = path.rpartition("/")
            folders.setdefault(folder, []).append(name)
        order = sorted(folders, key=lambda folder: (posixpath.basename(folder) not in task, folder.count("/"), folder))
        shown = order[:_FOLDERS_SHOWN]
        lines = [_line(folder, folders[folder], _NAMES_SHOWN // len(shown), task) for folder in sorted(shown)]
        if others := [f"{folder}/" for folder in order[_FOLDERS_SHOWN:]] + self.not_entered:
            lines.append(f"{len(others)} more folders, such as {one_line(', '.join(others[:10]), 400)}")
        return "\n".join(lines) or "It is empty."


def look_at(workspace: str, task: str) -> Look:
    entered = itertools.count()
    not_entered = []

    def wanted(folder: str) -> bool:
        if next(entered) < _FOLDERS_ENTERED or folder[:-1] in task:
            return True
        not_entered.append(folder)
        return False

    return Look(sorted(walk(workspace, wanted)[0]), sorted(not_entered))


def fitting_packages(task: str) -> "list[Package]":
    """The best matches first. A small catalog is shown whole, since a task may use other words than a package."""
    if not (home() / "workflows").is_dir():
        return []
    from openprogram import packages as catalog

    found, everything = catalog.search(task), catalog.list_packages()
    if len(everything) <= _PACKAGES_SHOWN:
        found += [package for package in everything if package not in found]
    return [package for package in found if not package.problem][:_PACKAGES_SHOWN]


def _line(folder: str, names: list[str], room: int, task: str) -> str:
    room = min(room, 40)
    shown = sorted(names, key=lambda name: name not in task)[:room]
    text = ", ".join(one_line(name, 80) for name in shown)
    if len(names) > room:
        endings = Counter(name.rpartition(".")[2][:10] for name in names if "." in name).most_common(3)
        text += f", ... ({len(names)} files{''.join(f'; {count} .{ending}' for ending, count in endings)})"
    return f"{one_line(folder, 200) or '.'}/: {text}"
