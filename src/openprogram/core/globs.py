"""Glob patterns, with one meaning for the file tools and for replay, and no pattern that takes exponential time."""

import functools
import re
from collections.abc import Callable, Iterable

from openprogram.errors import ToolError

MAX_LENGTH = 4096
MAX_ALTERNATIVES = 1024

_TOKEN = re.compile(r"\\.|\*+|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]])*+\]|.", re.DOTALL)


def matches(pattern: str, path: str) -> bool:
    """Whether the glob selects the file. `*` stays in one folder, `**` crosses them, and a folder means all in it."""
    if pattern.startswith("/") != path.startswith("/"):  # wcmatch's `**` would match a path outside the workspace
        return False
    return compile_glob(pattern)(path)


@functools.lru_cache(maxsize=512)
def compile_glob(pattern: str) -> Callable[[str], bool]:
    """What `matches` does for one pattern."""
    readings = []
    for parts in alternatives(pattern):
        for reading in (parts, [_literal_brackets(part) for part in parts]):
            path = "/".join(reading)
            readings.append(path)
            if not _has_wildcard(reading[-1]):
                readings.append(f"{path}/**")
    return matcher(readings)


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Whether a path matches any of the patterns, taken as they stand: no braces, and a folder means only itself."""
    from wcmatch import glob

    return glob.compile(list(patterns), flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX, limit=0).match


def alternatives(pattern: str) -> list[list[str]]:
    """The pattern with its braces expanded, each choice split at its slashes. An absolute one starts with ""."""
    if len(pattern) > MAX_LENGTH:
        raise ToolError(f"A file pattern may have {MAX_LENGTH} characters, and this one has {len(pattern)}")
    choices = _expand_braces(pattern) if "{" in pattern else [pattern]
    return [_split(choice) for choice in choices]


def _expand_braces(pattern: str) -> list[str]:
    import bracex

    try:
        return bracex.expand(pattern, keep_escapes=True, limit=MAX_ALTERNATIVES)
    except (bracex.ExpansionLimitException, RecursionError):
        raise ToolError(
            f"The braces in {pattern!r} make more than {MAX_ALTERNATIVES} patterns. Use a wildcard"
        ) from None


def _split(pattern: str) -> list[str]:
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    if not parts or pattern.endswith("/"):
        parts.append("**")
    return ["", *parts] if pattern.startswith("/") else parts


def _has_wildcard(part: str) -> bool:
    return any(map(_is_wildcard, _TOKEN.findall(part)))


def is_malformed(part: str) -> bool:
    """Whether it has an unclosed bracket or ends in a backslash. Git matches nothing with such a pattern."""
    return not {"[", "\\"}.isdisjoint(_TOKEN.findall(part))


def literal_pieces(part: str) -> list[str]:
    """Text that every name matching this part contains."""
    marked = ("/" if _is_wildcard(token) else token[-1] for token in _TOKEN.findall(part))
    return "".join(marked).split("/")


def _literal_brackets(part: str) -> str:
    """Names such as app/[id]/page.tsx, taken from a listing, must find their file."""
    return part.replace("[", "\\[")


def is_plain(part: str) -> bool:
    """Whether this part of a pattern is a name just as it stands."""
    return not any(character in part for character in "*?[{\\")


def _is_wildcard(token: str) -> bool:
    return token[0] in "*?" or (token[0] == "[" and len(token) > 1)
