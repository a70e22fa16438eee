"""Glob patterns, with one meaning for the file tools and for replay, and no pattern that takes exponential time."""

import functools
import re

from openprogram.errors import ToolError

MAX_LENGTH = 4096
MAX_ALTERNATIVES = 1024

_TOKEN = re.compile(r"\\.|\*+|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]])*+\]|.", re.DOTALL)
_MEMBER = re.compile(r"\\?(.)(?:-\\?(.))?", re.DOTALL)
_NAMED_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": " \t",
    "cntrl": "\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": "!-/:-@[-`{-~",
    "space": " \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}
_INNERMOST_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")


def matches(pattern: str, path: str) -> bool:
    """Whether the glob selects the file. `*` stays in one folder, `**` crosses them, and a folder means all in it."""
    return compile_glob(pattern).fullmatch(path) is not None


@functools.lru_cache(maxsize=512)
def compile_glob(pattern: str) -> re.Pattern[str]:
    choices = []
    for parts in alternatives(pattern):
        for reading in (parts, [_literal_brackets(part) for part in parts]):
            choices.append(translate(reading) + ("" if _is_wild(reading[-1]) else "(?:/.*)?"))
    return re.compile("|".join(dict.fromkeys(choices)), re.DOTALL)


def alternatives(pattern: str) -> list[list[str]]:
    """The pattern with its braces expanded, each choice split at its slashes. An absolute one starts with ""."""
    if len(pattern) > MAX_LENGTH:
        raise ToolError(f"A file pattern may have {MAX_LENGTH} characters, and this one has {len(pattern)}")
    done, waiting = [], [pattern]
    while waiting:
        choice = waiting.pop()
        if braces := _INNERMOST_BRACES.search(choice):
            waiting += [choice[: braces.start()] + word + choice[braces.end() :] for word in braces[1].split(",")]
        else:
            parts = [part for part in choice.split("/") if part not in ("", ".")]
            if not parts or choice.endswith("/"):
                parts.append("**")
            done.append(["", *parts] if choice.startswith("/") else parts)
        if len(done) + len(waiting) > MAX_ALTERNATIVES:
            raise ToolError(f"The braces in {pattern!r} make more than {MAX_ALTERNATIVES} patterns. Use a wildcard")
    return done


def _is_wild(part: str) -> bool:
    return any(map(_is_wildcard, _TOKEN.findall(part)))


def translate(parts: list[str]) -> str:
    """A regular expression for a path with these parts."""
    runs: list[list[str]] = [[]]
    for part in [*parts, "*"] if parts[-1] == "**" else parts:
        if part == "**":
            runs.append([])
        else:
            runs[-1].append(_translate_part(part))
    first, *rest = ("/".join(run) for run in runs)
    if not rest:
        return first
    # Taking the earliest match of each inner run, and never going back on it, is what bounds the time.
    inner = "".join(f"(?>(?:[^/]+/)*?{run}/)" for run in rest[:-1] if run)
    return f"{first}{'/' if runs[0] else ''}{inner}(?:[^/].*/)?{rest[-1]}"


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


def _translate_part(part: str) -> str:
    pieces = [""]
    for token in _TOKEN.findall(part):
        if token[0] == "*":
            pieces.append("")
        elif token == "?":
            pieces[-1] += "[^/]"
        else:
            pieces[-1] += _translate_class(token[1:-1]) if _is_wildcard(token) else re.escape(token[-1])
    if len(pieces) == 1:
        return pieces[0]
    inner = "".join(f"(?>[^/]*?{piece})" for piece in pieces[1:-1])
    return f"{pieces[0]}{inner}[^/]*{pieces[-1]}"


def _translate_class(body: str) -> str:
    negated = body[0] in "!^"
    body = re.sub(r"\[:([a-z]+):\]", lambda named: _NAMED_CLASSES.get(named[1], named[0]), body)
    spans = [(low, high or low) for low, high in _MEMBER.findall(body[negated:])]
    members = "".join(f"{re.escape(low)}-{re.escape(max(low, high))}" for low, high in spans)
    return f"[^/{members}]" if negated else f"(?!/)[{members}]"
