"""How every format spells comments, and raised and lowered text, so that 10⁶ never reads as 106."""

import re

RAISED = "\ufdd0"
LOWERED = "\ufdd1"
"""A parser puts one of these on both sides of such text. Unicode keeps them for a program's own use."""

_MARKED = re.compile(f"([{RAISED}{LOWERED}])([^{RAISED}{LOWERED}]*)\\1")
_ORDINAL_ENDINGS = ("st", "nd", "rd", "th", "er", "re", "ème", "º", "ª")
_EMPHASIS = "*_~"


def spell_mark(before: str, mark: str, after: str, is_raised: bool) -> tuple[str, str]:
    """What goes before and after a mark, given the characters on its two sides."""
    if not is_raised:  # H2O is the usual spelling
        return "_" * (before.isdigit() and mark[0].isdigit()), " " * (mark[-1].isdigit() and after.isdigit())
    if mark in _ORDINAL_ENDINGS or mark.startswith("["):
        return "", ""
    if not any(map(str.isalnum, mark)) and mark not in "-−+":
        return "", ""
    return "^", " " * after.isalnum()


def spell_marks(text: str) -> str:
    """The text with what stands between `RAISED` or `LOWERED` spelled out."""
    if RAISED not in text and LOWERED not in text:
        return text
    text = text.replace(RAISED * 2, "").replace(LOWERED * 2, "")  # one mark in several runs
    return _MARKED.sub(_spelled, text).replace(RAISED, "").replace(LOWERED, "")


def _spelled(found: re.Match[str]) -> str:
    mark = found[2].strip()
    if not mark:
        return found[2]
    before = found.string[max(0, found.start() - 5) : found.start()].rstrip(_EMPHASIS)[-1:]
    after = found.string[found.end() : found.end() + 5].lstrip(_EMPHASIS)[:1]
    is_spaced = found[2][-1].isspace()
    opening, closing = spell_mark(before, mark, "" if is_spaced else after, found[1] == RAISED)
    return found[2].replace(mark, opening + mark + closing)


def comment(author: str, text: str, about: str = "") -> str:
    """A comment as a line of its own, to follow the text of its page."""
    by = f" by {author}" if author else ""
    on = f" on {about}" if about else ""
    return " ".join(f"[Comment{by}{on}: {text.strip()}]".split())
