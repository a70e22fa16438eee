"""Finding the verdict in a reply. It must come first: a word further on decides nothing."""

import json
import re
from collections.abc import Sequence

from openprogram.agentic_programming._asking import after_reasoning

_LEADING_MARKUP = re.compile(r"```\w*\n|</?\w+>|\\(?:boxed|text)\{|[\W_]")
_EMPHASIS = re.compile(r"[*`]")
_SAME_WORD = re.compile(r"[a-z0-9]|[-'’_/][a-z0-9]|[^\W\d_](?<![\u2e80-\U0003ffff])", re.IGNORECASE)
_VERDICT_KEYS = ("verdict", "answer", "choice", "option", "value")


def read_choice(reply: str, choices: Sequence[str]) -> tuple[str, str] | None:
    """The choice that the reply begins with, and the rest of the reply. None if it is unclear."""
    text = after_reasoning(reply).strip()
    for candidate in (text, _EMPHASIS.sub("", text)):
        if found := _at_start(_from_json(candidate) or candidate, choices):
            return found
    return None


def _from_json(text: str) -> str | None:
    try:
        value = json.loads(text.strip("`").removeprefix("json"))
    except (ValueError, RecursionError):
        return None
    keys = [key for key in _VERDICT_KEYS if isinstance(value, dict) and isinstance(value.get(key), str)]
    return f"{value[keys[0]]}\n{value.get('reason', '')}" if keys else None


def _at_start(text: str, choices: Sequence[str]) -> tuple[str, str] | None:
    longest_first = sorted(choices, key=len, reverse=True)
    patterns = [re.compile(r"\s+".join(map(re.escape, choice.split())), re.IGNORECASE) for choice in longest_first]
    position = 0
    while True:
        for choice, pattern in zip(longest_first, patterns, strict=True):
            if (found := pattern.match(text, position)) and not _SAME_WORD.match(text, found.end()):
                return choice, re.sub(r"^(?:</\w+>|[\W_])+", "", text[found.end() :]).strip()
        markup = _LEADING_MARKUP.match(text, position)
        if not markup:
            return None
        position = markup.end()
