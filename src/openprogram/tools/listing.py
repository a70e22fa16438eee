"""Walks a folder as Git would see it: nested `.gitignore` files apply, and no repository is needed."""

import codecs
import functools
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from openprogram.core import globs
from openprogram.core.disk import TEMPORARY_SUFFIX, is_secret, is_settled, read_regular

_MAX_IGNORE_BYTES = 1 << 20
_MAX_REMEMBERED_FOLDERS = 200_000
_TRAILING_SPACES = re.compile(r"(?<![\\ ]) +$|(?<=\\ ) +$")


@dataclass(frozen=True, slots=True)
class _Rule:
    """One line of a `.gitignore`. Every name that it matches contains `clue`, and an anchored one is under `under`."""

    regex: str
    clue: str
    base: str
    under: str | None
    ignores: bool
    folders_only: bool


@dataclass(frozen=True, slots=True, eq=False)
class _Rules:
    """The rules in force in a folder, weakest first."""

    all: tuple[_Rule, ...] = ()

    def ignored(self, folder: str, names: list[str], folders: list[str]) -> set[str]:
        ignored: set[str] = set()
        text = "/".join(names)
        for rule in [rule for rule in self.all if rule.clue in text]:
            if rule.under is not None and not folder.startswith(rule.under):
                continue
            lead = "" if rule.under is None else folder[len(rule.base) :]
            match = _compile(rule.regex).fullmatch
            hits = [
                name for name in (folders if rule.folders_only else names) if rule.clue in name and match(lead + name)
            ]
            (ignored.update if rule.ignores else ignored.difference_update)(hits)
        return ignored


@dataclass(frozen=True, slots=True)
class _Folder:
    """What a folder showed under `rules`. It holds for as long as the folder's `stamp` does."""

    stamp: tuple[int, int, int]
    has_ignore_file: bool
    rules: _Rules
    files: list[str]
    links: list[str]
    folders: list[str]


_NO_RULES = _Rules()
_remembered: dict[tuple[str, str], _Folder] = {}


def walk(root: str, wanted: Callable[[str], bool]) -> tuple[list[str], list[str]]:
    """The files and the links under `root`, by relative name. Enters the folders ("a/b/") that are `wanted`."""
    files: list[str] = []
    links: list[str] = []
    root = os.path.join(root, "")
    waiting = [("", _NO_RULES)]
    while waiting:
        name, inherited = waiting.pop()
        try:
            folder = _look(root, name, inherited)
        except OSError:
            if not name:
                raise
            continue
        files += folder.files
        links += folder.links
        waiting += [(child, folder.rules) for child in folder.folders if wanted(child)]
    return files, links


def _look(root: str, folder: str, inherited: _Rules) -> _Folder:
    status = os.stat(root + folder)
    stamp = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    known = _remembered.get((root, folder))
    if known and known.stamp == stamp:
        rules = _rules_in(root, folder, inherited) if known.has_ignore_file else inherited
        if rules is known.rules:
            return known
    settled = is_settled(status.st_ctime_ns, time.time_ns())
    with os.scandir(root + folder) as scan:
        entries = list(scan)
    files = [entry.name for entry in entries if entry.is_file(follow_symlinks=False)]
    others = [] if len(files) == len(entries) else [e for e in entries if not e.is_file(follow_symlinks=False)]
    links = [entry.name for entry in others if entry.is_symlink()]
    folders = [entry.name for entry in others if entry.is_dir(follow_symlinks=False)]
    has_ignore_file = ".gitignore" in files
    rules = _rules_in(root, folder, inherited) if has_ignore_file else inherited
    names = files + links + folders
    hidden = rules.ignored(folder, names, folders)
    if "/." in "/" + "/".join(names):
        hidden.update(name for name in names if name == ".git" or is_secret(name) or name.endswith(TEMPORARY_SUFFIX))
    files.sort()
    found = _Folder(
        stamp,
        has_ignore_file,
        rules,
        [folder + name for name in files if name not in hidden],
        [folder + name for name in links if name not in hidden],
        sorted((f"{folder}{name}/" for name in folders if name not in hidden), reverse=True),
    )
    if len(_remembered) > _MAX_REMEMBERED_FOLDERS:
        _remembered.clear()
    if settled:
        _remembered[root, folder] = found
    return found


def _rules_in(root: str, folder: str, inherited: _Rules) -> _Rules:
    try:
        return _extended(inherited, folder, read_regular(f"{root}{folder}.gitignore", _MAX_IGNORE_BYTES))
    except OSError:
        return inherited


@functools.lru_cache(maxsize=4096)
def _extended(inherited: _Rules, base: str, ignore_file: bytes) -> _Rules:
    rules = []
    for line in os.fsdecode(ignore_file.removeprefix(codecs.BOM_UTF8)).splitlines():
        line = _TRAILING_SPACES.sub("", line)
        pattern = line.removeprefix("!")
        parts = [part for part in pattern.split("/") if part]
        if not parts or line.startswith("#"):
            continue
        under = None
        if "/" in pattern.rstrip("/"):
            under = base if len(parts) == 1 or not globs.is_plain(parts[0]) else f"{base}{parts[0]}/"
        clue = max(globs.literal_pieces(parts[-1]), key=len)
        rules.append(_Rule(globs.translate(parts), clue, base, under, pattern == line, pattern.endswith("/")))
    return _Rules((*inherited.all, *rules))


@functools.lru_cache(maxsize=4096)
def _compile(regex: str) -> re.Pattern[str]:
    return re.compile(regex, re.DOTALL)
