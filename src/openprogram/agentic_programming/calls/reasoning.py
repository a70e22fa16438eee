"""Separating the reasoning that leads a reply from its answer. A tag that the answer only quotes is left alone."""

import re

_TAGS = ("think", "thinking", "thought", "reasoning", "reflection", "scratchpad")
_OPENING = re.compile(rf"<({'|'.join(_TAGS)})>", re.IGNORECASE)
CLOSING = re.compile(rf"</(?:{'|'.join(_TAGS)})>", re.IGNORECASE)
_IN_A_SENTENCE = re.compile(r"""(?:[`"'(]|[\w:,] )\Z""")
_ANSWER_FOLLOWS = re.compile(r"[ \t]*\r?\n\s*\S|\w")


def after_reasoning(text: str) -> str:
    """The answer in a reply. It is empty if the reply is all reasoning."""
    start = text.lstrip()
    if opening := _OPENING.match(start):
        closing = _closing_of(opening) or CLOSING.search(start)
        if closing:
            return start[closing.end() :].lstrip()
        return text if start[opening.end() :].startswith(" ") else ""
    closing = CLOSING.search(text)
    if closing and _closes_the_templates_tag(text, closing):
        return text[closing.end() :].lstrip()
    return text


def _closing_of(opening: re.Match[str]) -> re.Match[str] | None:
    return re.search(f"</{opening[1]}>", opening.string, re.IGNORECASE)


def _closes_the_templates_tag(text: str, closing: re.Match[str]) -> bool:
    """Some chat templates put the opening tag in the prompt, so the reply has only the closing one."""
    before = text[: closing.start()]
    if _OPENING.search(before) or _IN_A_SENTENCE.search(before[-2:]) or before.count("```") % 2:
        return False
    return bool(_ANSWER_FOLLOWS.match(text, closing.end())) or before.endswith("\n")


def may_be_reasoning(start: str) -> bool:
    """Whether a reply that begins like this may still be inside its leading reasoning."""
    start = start.lstrip()
    if opening := _OPENING.match(start):
        return not _closing_of(opening)
    return any(f"<{tag}>".startswith(start.lower()) for tag in _TAGS)
