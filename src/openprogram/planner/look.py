"""A bounded listing of the workspace."""

import itertools
import os
import posixpath
import re
from collections import Counter
from dataclasses import dataclass

from openprogram.core.grants import Grants
from openprogram.core.text import one_line
from openprogram.tools.listing import walk
from openprogram.tools.workspace import Workspace

_FOLDERS_ENTERED = 300
_FOLDERS_SHOWN = 60
_NAMES_SHOWN = 240
_NAMES_IN_A_FOLDER = 40


@dataclass(frozen=True)
class Look:
    """The files that `list_files` would give, less those under the folders that were `not_entered`."""

    root: str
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
        lines = [self._line(folder, folders[folder], _NAMES_SHOWN // len(shown), task) for folder in sorted(shown)]
        others = [f"{folder}/" for folder in order[_FOLDERS_SHOWN:]] + self.not_entered
        if others:
            lines.append(f"{len(others)} more folders, such as {one_line(', '.join(others[:10]), 400)}")
        return "\n".join(lines) or "It is empty."

    def size_of(self, path: str) -> int:
        try:
            return os.path.getsize(os.path.join(self.root, path))
        except OSError:
            return 0

    def _line(self, folder: str, names: list[str], room: int, task: str) -> str:
        shown = sorted(names, key=lambda name: name not in task)[: min(room, _NAMES_IN_A_FOLDER)]
        sizes = (size_in_words(self.size_of(posixpath.join(folder, name))) for name in shown)
        text = ", ".join(f"{one_line(name, 120)} ({size})" for name, size in zip(shown, sizes, strict=True))
        if len(names) > len(shown):
            endings = Counter(name.rpartition(".")[2][:10] for name in names if "." in name).most_common(6)
            counts = "".join(f"; {count} .{ending}" for ending, count in endings)
            text += f", ... ({len(names)} files{counts})"
        return f"{one_line(folder, 200) or '.'}/: {text}"


def look_at(workspace: str, task: str, grants: Grants | None = None) -> Look:
    entered = itertools.count()
    not_entered = []

    def wanted(folder: str) -> bool:
        if next(entered) < _FOLDERS_ENTERED or folder[:-1] in task:
            return True
        not_entered.append(folder)
        return False

    files = set(walk(workspace, wanted)[0])
    for name in _ignored_but_named(workspace, task, files):
        path = os.path.join(workspace, name)
        if os.path.isdir(path):
            files.update(f"{name}/{below}" for below in walk(path, lambda _: next(entered) < 2 * _FOLDERS_ENTERED)[0])
        else:
            files.add(name)
    is_hidden = Workspace(workspace, grants or Grants()).is_hidden
    return Look(workspace, sorted(itertools.filterfalse(is_hidden, files)), sorted(not_entered))


def _ignored_but_named(workspace: str, task: str, files: set[str]) -> list[str]:
    """Data is often kept out of Git. Only a word with a slash or a suffix counts, so that "build it" opens nothing."""
    words = {word.removeprefix("./").rstrip(".") for word in re.findall(r"[\w./-]+", task)}
    names = sorted(
        {word.rstrip("/") for word in words if re.search(r"\w[/.]", word) and not re.search(r"^\W|/\.", word)}
    )
    root = os.path.realpath(workspace)
    found = [name for name in names if _exists_without_links(os.path.join(root, name))]
    return [name for name in found if name not in files and not any(file.startswith(f"{name}/") for file in files)]


def _exists_without_links(path: str) -> bool:
    return os.path.exists(path) and os.path.realpath(path) == path


def size_in_words(size: int) -> str:
    if size < 1000:
        return f"{size} B"
    if size < 1e6:
        return f"{size / 1e3:.0f} kB"
    return f"{size / 1e6:,.1f} MB"
