"""The rules of `.gitignore` files, read as Git reads them. wcmatch matches their patterns, but has no such rules."""

import codecs
import functools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from openprogram.core import globs
from openprogram.core.disk import read_regular

_MAX_BYTES = 1 << 20
_ONLY_STARS = re.compile(r"\*{2,}")
_TRAILING_SPACES = re.compile(r"(?<![\\ ]) +$|(?<=\\ ) +$")


@dataclass(frozen=True, slots=True)
class _Rule:
    """One line of a `.gitignore`. Every name that it matches contains `literal`. An anchored one applies `under`."""

    pattern: str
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
        by_bytes = {_bytewise(name): name for name in names}
        hits = self._matched(_bytewise(folder), _bytewise(text), list(by_bytes), list(map(_bytewise, folders)))
        return {by_bytes[hit] for hit in hits}

    def _matched(self, folder: str, text: str, names: list[str], folders: list[str]) -> set[str]:
        ignored: set[str] = set()
        for rule in self.all:
            if rule.literal not in text:
                continue
            if rule.under is not None and not folder.startswith(rule.under):
                continue
            lead = "" if rule.under is None else folder[len(rule.base) :]
            matches = _matcher(rule.pattern)
            candidates = folders if rule.folders_only else names
            hits = [name for name in candidates if rule.literal in name and matches(lead + name)]
            if rule.ignores:
                ignored.update(hits)
            else:
                ignored.difference_update(hits)
        return ignored


NO_RULES = Rules()


def rules_in(root: str, folder: str, inherited: Rules) -> Rules:
    """The inherited rules, and those of the folder's own `.gitignore`. Both folders end in "/", or are ""."""
    try:
        return _with_ignore_file(inherited, _bytewise(folder), read_regular(f"{root}{folder}.gitignore", _MAX_BYTES))
    except OSError:
        return inherited


def _bytewise(name: str) -> str:
    """One character for each byte, since Git's `?` and `[...]` match bytes."""
    return os.fsencode(name).decode("latin-1")


@functools.lru_cache(maxsize=4096)
def _with_ignore_file(inherited: Rules, base: str, ignore_file: bytes) -> Rules:
    lines = ignore_file.removeprefix(codecs.BOM_UTF8).decode("latin-1").split("\n")
    rules = (_parse_rule(line, base) for line in lines)
    return Rules((*inherited.all, *filter(None, rules)))


def _parse_rule(line: str, base: str) -> _Rule | None:
    """None for a comment, an empty line, and a pattern that matches nothing."""
    line = _TRAILING_SPACES.sub("", line.removesuffix("\r"))
    path = line.removeprefix("!").removesuffix("/")
    parts = path.removeprefix("/").split("/")
    if not all(parts) or line.startswith("#") or any(map(globs.is_malformed, parts)):
        return None
    parts = ["**" if _ONLY_STARS.fullmatch(part) else part for part in parts]
    if "/" not in path:
        under = None
    elif len(parts) > 1 and globs.is_plain(parts[0]):
        under = f"{base}{parts[0]}/"
    else:
        under = base
    return _Rule(
        pattern="/".join(parts),
        literal=max(globs.literal_pieces(parts[-1]), key=len),
        base=base,
        under=under,
        ignores=not line.startswith("!"),
        folders_only=line.endswith("/"),
    )


@functools.lru_cache(maxsize=4096)
def _matcher(pattern: str) -> Callable[[str], bool]:
    return globs.matcher([pattern])
