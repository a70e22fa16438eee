"""Lists a folder as Git would: nested `.gitignore` files apply, and no repository is needed."""

import itertools
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from openprogram.core import globs
from openprogram.core.disk import TEMPORARY_SUFFIX, is_secret, is_settled
from openprogram.secrecy.files import may_hold_credentials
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
    ignored_links: list[str]
    ignored_folders: list[str]
    suspects: list[str]


_cache: dict[tuple[str, str], _Folder] = {}


@dataclass
class Found:
    """`unreadable` has the folders that could not be listed, each with the reason.

    Any credential files are among the `suspects`.
    """

    files: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    suspects: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)


def select(root: str, pattern: str) -> Found:
    """The files that match the glob, and the links that match or may lead to a match.

    Ignored files are left out only by a pattern for everything at the top, such as `**/*`. A wildcard never enters an
    ignored folder, unless the folder that the pattern names holds nothing else.
    """
    by_start = defaultdict(list)
    for parts in globs.alternatives(pattern):
        by_start[tuple(itertools.takewhile(globs.is_plain, parts))].append(parts)
    matches = None if pattern in ("**/*", "**", "") else globs.compile_glob(pattern)
    found = Found()
    for start, choices in by_start.items():
        wanted = _folder_filter(choices)
        named = "".join(f"{part}/" for part in start)
        is_for_everything = not start and not any(parts[-1].strip("*") for parts in choices)
        rules = None if start and _is_all_ignored(root, named) else NO_RULES
        part = _walk(root, wanted, rules, ignored_files=not is_for_everything, named=named)
        found.files += filter(matches, part.files)
        found.suspects += filter(matches, part.suspects)
        found.links += [link for link in part.links if not matches or matches(link) or wanted(f"{link}/")]
        found.unreadable |= part.unreadable
    if len(by_start) > 1:
        found.files = list(set(found.files))
    return found


def _is_all_ignored(root: str, folder: str) -> bool:
    """Whether all that the folder holds is ignored, but for such as a lone .gitkeep."""
    met: list[str] = []

    def is_on_the_way(child: str) -> bool:
        met.append(child)
        return folder.startswith(child)

    found = _walk(root, is_on_the_way, NO_RULES, named=folder)
    inside = (name.removeprefix(folder) for name in (*met, *found.files, *found.links) if name.startswith(folder))
    return all(not name or name.startswith(".") for name in inside)


def walk(root: str, wanted: Callable[[str], bool]) -> tuple[list[str], list[str]]:
    """The files and the links under `root`, by relative name. Enters the folders ("a/b/") that are `wanted`."""
    found = _walk(root, wanted, NO_RULES)
    return found.files, found.links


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


def _walk(
    root: str, wanted: Callable[[str], bool], rules: Rules | None, *, ignored_files: bool = False, named: str = ""
) -> Found:
    """The way to the folder `named` is taken even if it is ignored."""
    found = Found()
    root = os.path.join(root, "")
    waiting = [("", rules)]
    while waiting:
        name, inherited = waiting.pop()
        try:
            folder = _read_folder(root, name, inherited)
        except OSError as error:
            if not name:
                raise
            if isinstance(error, PermissionError):
                found.unreadable[name] = error.strerror or ""
            continue
        found.files += folder.files
        found.links += folder.links
        found.suspects += folder.suspects
        if ignored_files:
            found.files += folder.ignored_files
            to_folders = {link for link in folder.ignored_links if os.path.isdir(os.path.join(root, link))}
            found.links += [it for it in folder.ignored_links if it not in to_folders or named.startswith(f"{it}/")]
        on_the_way = [child for child in folder.ignored_folders if named.startswith(child)]
        waiting += [(child, folder.rules) for child in (*folder.folders, *on_the_way) if wanted(child)]
    return found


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
    ignored = by_rule - always
    found = _Folder(
        stamp=stamp,
        has_ignore_file=has_ignore_file,
        rules=rules,
        files=[folder + name for name in sorted(files) if name not in hidden],
        links=[folder + name for name in links if name not in hidden],
        folders=sorted((f"{folder}{name}/" for name in folders if name not in hidden), reverse=True),
        ignored_files=[folder + name for name in ignored.intersection(files)],
        ignored_links=[folder + name for name in ignored.intersection(links)],
        ignored_folders=[f"{folder}{name}/" for name in ignored.intersection(folders)],
        suspects=[folder + name for name in files if may_hold_credentials(name, root + folder)],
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
