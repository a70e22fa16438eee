"""Lists a folder as Git would: nested `.gitignore` files apply, and no repository is needed."""

import itertools
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from openprogram.core import globs
from openprogram.core.disk import TEMPORARY_SUFFIX, is_secret, is_settled
from openprogram.tools.ignore_rules import NO_RULES, Rules, rules_in

_MAX_CACHED_FOLDERS = 200_000


@dataclass(frozen=True, slots=True)
class _Folder:
    """A folder's entries under `rules`, or with None under no rules. They are valid while `stamp` is unchanged."""

    stamp: tuple[int, int, int]
    has_ignore_file: bool
    rules: Rules | None
    files: list[str]
    links: list[str]
    folders: list[str]
    ignored_files: list[str]


_cache: dict[tuple[str, str], _Folder] = {}


def select(root: str, pattern: str, is_file: Callable[[str], bool]) -> tuple[list[str], list[str]]:
    """The sorted files that match the glob, and the ignored matches that the caller would probably miss.

    A file or folder that the pattern names is listed even if it is ignored. `is_file` tells which links count.
    """
    by_start = defaultdict(list)
    for parts in globs.alternatives(pattern):
        by_start[tuple(itertools.takewhile(globs.is_plain, parts))].append(parts)
    found: list[str] = []
    missed: list[str] = []
    for start, choices in by_start.items():
        named = "/".join(start)
        wanted = _folder_filter(choices)
        names, hidden = _matching_files(root, pattern, wanted, is_file, NO_RULES)
        under_named = [name for name in names if name.startswith(named)] if named else names
        if all(map(_is_dot_file, under_named)):  # nothing, or such as a lone .gitkeep
            everything, _ = _matching_files(root, pattern, wanted, is_file, rules=None)
            if named:
                names = list({*names, *(name for name in everything if name.startswith(named))})
            else:
                hidden = everything
        found += names
        asks_for_a_kind = any(parts[-1].strip("*") != "" and len(parts) > len(start) for parts in choices)
        if asks_for_a_kind or len(hidden) >= len(under_named):
            missed += hidden
    if len(by_start) > 1:
        found = list(set(found))
    return sorted(found), sorted(set(missed).difference(found))


def _is_dot_file(path: str) -> bool:
    return path.rpartition("/")[2].startswith(".")


def _matching_files(
    root: str, pattern: str, wanted: Callable[[str], bool], is_file: Callable[[str], bool], rules: Rules | None
) -> tuple[list[str], list[str]]:
    """The files that match, and the ignored ones that match in folders that are not ignored."""
    files, links, ignored_files = _walk(root, wanted, rules)
    files += filter(is_file, links)
    if pattern in ("**/*", "**", ""):
        return files, ignored_files
    matches = globs.compile_glob(pattern)
    return list(filter(matches, files)), list(filter(matches, ignored_files))


def walk(root: str, wanted: Callable[[str], bool]) -> tuple[list[str], list[str]]:
    """The files and the links under `root`, by relative name. Enters the folders ("a/b/") that are `wanted`."""
    files, links, _ = _walk(root, wanted, NO_RULES)
    return files, links


def ignored(root: str, paths: Iterable[str]) -> set[str]:
    """Those of the relative paths that are ignored, or are in an ignored folder. A folder's path ends in "/"."""
    root = os.path.join(root, "")
    rules_by_folder: dict[str, Rules] = {}

    def is_ignored(path: str) -> bool:
        folder = ""
        rules = NO_RULES
        for name in path.removesuffix("/").split("/"):
            if folder not in rules_by_folder:
                rules_by_folder[folder] = rules_in(root, folder, rules)
            rules = rules_by_folder[folder]
            is_file = folder + name == path
            folders = [] if is_file else [name]
            if rules.ignored(folder, [name], folders):
                return True
            folder += f"{name}/"
        return False

    return set(filter(is_ignored, paths))


def _walk(root: str, wanted: Callable[[str], bool], rules: Rules | None) -> tuple[list[str], list[str], list[str]]:
    files: list[str] = []
    links: list[str] = []
    ignored_files: list[str] = []
    root = os.path.join(root, "")
    waiting = [("", rules)]
    while waiting:
        name, inherited = waiting.pop()
        try:
            folder = _read_folder(root, name, inherited)
        except OSError:
            if not name:
                raise
            continue
        files += folder.files
        links += folder.links
        ignored_files += folder.ignored_files
        waiting += [(child, folder.rules) for child in folder.folders if wanted(child)]
    return files, links, ignored_files


def _folder_filter(choices: list[list[str]]) -> Callable[[str], bool]:
    """Whether a folder ("a/b/") can hold a match."""
    reaches = []
    for parts in choices:
        start = "".join(f"{part}/" for part in itertools.takewhile(globs.is_plain, parts))
        ends_in_wildcard = "*" in parts[-1] or "?" in parts[-1]
        is_deep = "**" in parts or not ends_in_wildcard
        reaches.append((start, sys.maxsize if is_deep else len(parts)))
    if ("", sys.maxsize) in reaches:
        return lambda folder: True

    def can_hold_match(folder: str) -> bool:
        for start, depth in reaches:
            leads_to_start = start.startswith(folder)
            if leads_to_start or (folder.startswith(start) and folder.count("/") < depth):
                return True
        return False

    return can_hold_match


def _read_folder(root: str, folder: str, inherited: Rules | None) -> _Folder:
    status = os.stat(root + folder)
    stamp = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    known = _cache.get((root, folder))
    if known and known.stamp == stamp:
        rules = rules_in(root, folder, inherited) if inherited and known.has_ignore_file else inherited
        if rules is known.rules:
            return known
    settled = is_settled(status.st_ctime_ns, time.time_ns())
    files, links, folders = _scan(root + folder)
    has_ignore_file = ".gitignore" in files
    rules = rules_in(root, folder, inherited) if inherited and has_ignore_file else inherited
    names = files + links + folders
    by_rule = rules.ignored(folder, names, folders) if rules else set()
    always = {name for name in names if name.startswith(".") and _is_always_hidden(name)}
    hidden = by_rule | always
    found = _Folder(
        stamp=stamp,
        has_ignore_file=has_ignore_file,
        rules=rules,
        files=[folder + name for name in sorted(files) if name not in hidden],
        links=[folder + name for name in links if name not in hidden],
        folders=sorted((f"{folder}{name}/" for name in folders if name not in hidden), reverse=True),
        ignored_files=[folder + name for name in by_rule.difference(always, folders)],
    )
    if len(_cache) > _MAX_CACHED_FOLDERS:
        _cache.clear()
    if settled and rules:
        _cache[root, folder] = found
    return found


def _scan(folder: str) -> tuple[list[str], list[str], list[str]]:
    """The names of the folder's files, links and folders."""
    files = []
    links = []
    folders = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                files.append(entry.name)
            elif entry.is_symlink():
                links.append(entry.name)
            elif entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
    return files, links, folders


def _is_always_hidden(name: str) -> bool:
    return name == ".git" or is_secret(name) or name.endswith(TEMPORARY_SUFFIX)
