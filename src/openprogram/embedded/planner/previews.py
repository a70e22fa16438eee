"""A line about each source, from which the model learns its columns and how their values are spelt."""

import json
import re
from collections.abc import Sequence
from typing import Any

from openprogram.agentic_programming.judging.units import sentences
from openprogram.core.text import one_line
from openprogram.embedded.planner import mentions, sql
from openprogram.embedded.planner.sources import LOG_LINES, Source, are_short, is_guide
from openprogram.embedded.similarity import similarities

_FEW_VALUES = 6
_MOST_COLUMNS = 40
_MOST_WITH_VALUES = 14
_SAMPLE = 40  # characters
_GUIDE = 800
_MOST_SENTENCES = 600


def preview(sources: Sequence[Source], task: str, *, look: bool) -> str:
    """Without `look`, only names and sizes are shown."""
    return "\n".join(_describe_source(source, sources, task, look) for source in sources if not source.is_url)


def beginnings(sources: Sequence[Source], *, look: bool) -> str:
    """For a plan on whole texts: how each source starts, or all of a guide that says how to change the others."""
    lines = []
    for source in sources:
        if source.name.endswith("_lines"):
            continue
        if is_guide(source, sources):
            start = source.text[:_GUIDE]
        else:
            start = source.text[: 4 * _SAMPLE].rpartition("\n")[0] or source.text[:80]
        heading = f"{source.name} ({source.location})"
        lines.append(f"{heading}:\n{start.strip()}\n" if look else heading)
    return "\n".join(lines) or "No files."


def nearest_words(task: str, sources: Sequence[Source]) -> str:
    """The words of the two sentences that are nearest to the task in meaning. A search finds only the same words."""
    every = list(dict.fromkeys(text[:300] for source in sources for text in sentences(source.text)))
    if are_short(sources) or len(every) > _MOST_SENTENCES:
        return ""
    nearest = list(similarities(task, every, "planner"))[:2]
    words = dict.fromkeys(re.findall(r"[^\W\d]{4,}", " ".join(nearest)))
    return " ".join(list(words)[:20])


def is_prose(values: Sequence[Any]) -> bool:
    """Whether a column holds people's own words, and not names, codes or categories."""
    texts = [value for value in values[:200] if isinstance(value, str)]
    words = sum(len(text.split()) + sum(char >= "\u3040" for char in text) / 2 for text in texts)
    return words > 3.2 * len(texts) and 2 * len(set(texts)) > len(texts)


def values_named(values: Sequence[Any], task: str) -> list[str]:
    """The values of a column that the task has word for word. A very short one is there by chance."""
    folded = task.casefold()
    texts = (value for value in dict.fromkeys(values) if isinstance(value, str) and len(value.encode()) > 3)
    return [text for text in texts if text.casefold() in folded and mentions.is_in(text, task)]


def _describe_source(source: Source, sources: Sequence[Source], task: str, look: bool) -> str:
    columns = source.table.columns
    size = len(source.table)
    whole = next((other for other in sources if other.kind == "files" and other.paths == source.paths), None)
    if source.kind == "lines" and whole:
        return f"{source.name}: file, line" if source.is_group else f"{source.name}: line"
    names = list(columns)[:_MOST_COLUMNS]
    if source.kind == "lines":
        names = [name for name in names if name == "line" or (size >= LOG_LINES and _is_field(columns[name]))]
    origin = "" if source.is_group or source.location.startswith(f"{source.name}.") else f"{source.location}, "
    head = f"{source.name} ({origin}{_amount(source)})"
    if not look or source.kind == "files":  # from a sample of one text, the model would invent columns
        return f"{head}: {', '.join(map(sql.name, names))}"
    shown = [_describe_column(name, columns[name], task, source.kind == "table") for name in names[:_MOST_WITH_VALUES]]
    return f"{head}: {', '.join([*shown, *map(sql.name, names[_MOST_WITH_VALUES:])])}"


def _amount(source: Source) -> str:
    if source.kind == "files":
        noun = "files" if source.is_group else "file"
        return f"{len(source.paths)} {noun}"
    noun = "lines" if source.kind == "lines" else "rows"
    return f"{len(source.table)} {noun}"


def _describe_column(name: str, values: Sequence[Any], task: str, is_table: bool) -> str:
    """A column of JSON objects is shown as the expression for each of their members."""
    if not (values and isinstance(values[0], dict)):
        return f"{sql.name(name)} ({'free text' if is_table and is_prose(values) else _describe_values(values, task)})"
    members = {key: [value.get(key) for value in values if isinstance(value, dict)] for key in list(values[0])[:6]}
    return ", ".join(
        f"json_extract({sql.name(name)}, {sql.literal(f'$.{key}')}) ({_describe_values(member, task)})"
        for key, member in members.items()
    )


def _is_field(words: Sequence[Any]) -> bool:
    """Whether the words at one position of a log's lines are numbers, or recur enough to be grouped by."""
    is_numeric = all(isinstance(word, int | float) for word in words)
    distinct = len(set(words))
    return None not in words and distinct > 1 and (is_numeric or 3 * distinct <= len(words))


def _describe_values(values: Sequence[Any], task: str) -> str:
    distinct = list(dict.fromkeys(json.dumps(value) if isinstance(value, list | dict) else value for value in values))
    known = [value for value in distinct if value is not None]
    if len(known) < len(values) and len(known) <= _FEW_VALUES and not is_prose(known):
        shown = list(map(_value, known))
    elif known and (all(isinstance(value, int | float) for value in known) or all(map(sql.is_date, known))):
        shown = [f"{_value(min(known))} to {_value(max(known))}"]
    else:
        examples = dict.fromkeys([*known[:1], *values_named(known, task)[:3]])
        shown = list(map(_value, examples))
        if len(known) > 1:
            shown.append("...")
    if None in distinct:
        shown.append("NULL")
    return ", ".join(shown)


def _value(value: Any) -> str:
    is_code = sum(map(str.isdigit, str(value)[:_SAMPLE])) > 8  # a log's line starts with its time, which says little
    width = 2 * _SAMPLE if is_code else _SAMPLE
    return sql.literal(one_line(value, width) if isinstance(value, str) else value)
