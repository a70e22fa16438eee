"""The rules of `.gitignore` files, read as Git reads them."""

import codecs
import functools
import os
import re
from dataclasses import dataclass

from openprogram.core import globs
from openprogram.core.disk import read_regular

_MAX_BYTES = 1 << 20
_TRAILING_SPACES = re.compile(r"(?<![\\ ]) +$|(?<=\\ ) +$")


@dataclass(frozen=True, slots=True)
class _Rule:
    """One line of a `.gitignore`. Every name that it matches contains `literal`. An anchored one applies `under`."""

    regex: str
    literal: str
    base: str
    under: str | None
    ignores: bool
    folders_only: bool


@dataclass(frozen=True, slots=True, eq=False)
class Rules:
    """The rules in force in a folder, weakest first."""

    all: tuple[_Rule, ...] = ()

    def ignored(self, folder: str, names: list[str], folders: list[str]) -> set[str]:
        """Those of a folder's `names` that are ignored. `folders` are the names that are folders."""
        text = "/".join(names)
        if (folder + text).isascii():
            return self._matched(folder, text, names, folders)
        by_bytes = {_as_bytes(name): name for name in names}
        hits = self._matched(_as_bytes(folder), _as_bytes(text), [*by_bytes], [*map(_as_bytes, folders)])
        return {by_bytes[hit] for hit in hits}

    def _matched(self, folder: str, text: str, names: list[str], folders: list[str]) -> set[str]:
        ignored: set[str] = set()
        for rule in [rule for rule in self.all if rule.literal in text]:
            if rule.under is not None and not folder.startswith(rule.under):
                continue
            lead = "" if rule.under is None else folder[len(rule.base) :]
            match = _compile(rule.regex).fullmatch
            candidates = folders if rule.folders_only else names
            hits = [name for name in candidates if rule.literal in name and match(lead + name)]
            (ignored.update if rule.ignores else ignored.difference_update)(hits)
        return ignored


NO_RULES = Rules()


def rules_in(root: str, folder: str, inherited: Rules) -> Rules:
    """The inherited rules, and those of the folder's own `.gitignore`. Both folders end in "/", or are ""."""
    try:
        return _extended(inherited, _as_bytes(folder), read_regular(f"{root}{folder}.gitignore", _MAX_BYTES))
    except OSError:
        return inherited


def _as_bytes(name: str) -> str:
    """One character for each byte, since Git's `?` and `[...]` match bytes."""
    return os.fsencode(name).decode("latin-1")


@functools.lru_cache(maxsize=4096)
def _extended(inherited: Rules, base: str, ignore_file: bytes) -> Rules:
    rules = []
    for line in ignore_file.removeprefix(codecs.BOM_UTF8).decode("latin-1").split("\n"):
        line = _TRAILING_SPACES.sub("", line.removesuffix("\r"))
        pattern = line.removeprefix("!")
        path = pattern.removesuffix("/")
        parts = [
            "**" if part.startswith("**") and not part.strip("*") else part
            for part in path.removeprefix("/").split("/")
        ]
        if not all(parts) or line.startswith("#") or any(map(globs.is_malformed, parts)):
            continue
        under = None
        if "/" in path:
            under = base if len(parts) == 1 or not globs.is_plain(parts[0]) else f"{base}{parts[0]}/"
        literal = max(globs.literal_pieces(parts[-1]), key=len)
        rules.append(_Rule(globs.translate(parts), literal, base, under, pattern == line, path != pattern))
    return Rules((*inherited.all, *rules))


@functools.lru_cache(maxsize=4096)
def _compile(regex: str) -> re.Pattern[str]:
    return re.compile(regex, re.DOTALL)
