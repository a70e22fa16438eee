"""Exact replacements, read from the task or its guide, and tried on the files before they are planned."""

import re

from openprogram.embedded.planner.outline import Change, Outline, Replace, Source, Target
from openprogram.embedded.planner.places import ALL_FILES, Places
from openprogram.embedded.planner.questions import PlanRejected, fill
from openprogram.errors import ToolError

_LONGEST_GUIDE = 3000
_MOST_FILES_TRIED = 2000
_PAIR = r"[^\n]{1,120} => [^\n]{1,120}"


def replacement(places: Places, source: Source, target: Target) -> Outline:
    """Where the replacements do not bear checking, the model must rewrite each file instead."""
    told = places.task
    if _is_only_a_guide(places, source):
        source = places.expand([ALL_FILES], [*source.files])
    if source.guides:
        told = "\n".join(map(places.read, source.guides)).strip()
    if not source.paths or len(told) > _LONGEST_GUIDE:
        raise PlanRejected("it names no files to change, or its guide is too long", instead="rewrite")
    lines = fill("replace", told, rf"{_PAIR}(?:\n{_PAIR}){{0,7}}")[0].split("\n")
    pairs = dict(_pair(line, told) for line in lines)
    spans = re.findall(r"`([^`\n]+)`", told) if source.guides else []
    words = set(re.findall(r"\w+", " ".join(lines)))
    if any(not words & set(re.findall(r"\w+", span)) for span in spans):
        raise PlanRejected("its guide asks for more than replacements", instead="rewrite")
    texts = _texts(places, source)
    changes: list[Change] = []
    for old in sorted(pairs, key=len, reverse=True):
        change = _change(old, pairs[old], texts)
        edited = [re.sub(_regex(change), change.new.replace("\\", "\\\\"), text) for text in texts]
        if any(re.search(_regex(change), earlier.new) for earlier in changes):
            raise PlanRejected("one replacement would undo another", instead="rewrite")
        if edited == texts and not any(old in earlier.old for earlier in changes):
            raise PlanRejected(f"no file has {old!r}", instead="rewrite" if source.guides else "")
        texts = edited
        changes.append(change)
    return Outline(places.task, source, Replace(tuple(changes)), target)


def _is_only_a_guide(places: Places, source: Source) -> bool:
    """Whether the one file that the task names tells how to change code that it does not name."""
    if source.guides or len(source.files) != 1 or re.search(r"[`\"“']", places.task):
        return False
    return places.is_guide_to_code(source.files[0])


def _pair(line: str, told: str) -> tuple[str, str]:
    old, new = (_unquoted(text.strip()) for text in line.split(" => ", 1))
    if old == new or not old or any(word not in told for word in re.findall(r"\w+", f"{old} {new}")):
        raise PlanRejected("it does not spell out its replacements", instead="rewrite")
    return old, new


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 2 and text[0] + text[-1] in ("``", '""', "''", "“”") else text


def _texts(places: Places, source: Source) -> list[str]:
    try:
        return [places.read(path) for path in source.paths[:_MOST_FILES_TRIED]]
    except ToolError as error:
        raise ToolError(f"{error}. Say which files to change, such as *.py") from None


def _change(old: str, new: str, texts: list[str]) -> Change:
    """Renaming `user` must leave `users` alone."""
    before, after = (bool(re.fullmatch(r"\w", edge, re.ASCII)) for edge in (old[0], old[-1]))
    pattern = "(?a)" + r"\b" * before + re.escape(old) + r"\b" * after
    whole = sum(len(re.findall(pattern, text)) for text in texts)
    return Change(old, new, pattern if 0 < whole < sum(text.count(old) for text in texts) else "")


def _regex(change: Change) -> str:
    return change.pattern or re.escape(change.old)
