"""A line about each source, from which the model learns its columns and how their values are spelt."""

import json
import re
from collections.abc import Sequence
from typing import Any

from openprogram.agentic_programming.judging.units import sentences
from openprogram.core.text import one_line
from openprogram.embedded.planner import sql
from openprogram.embedded.planner.cells import cells_named, is_prose, months_in
from openprogram.embedded.planner.sources import LOG_LINES, Source, are_short, is_guide
from openprogram.embedded.similarity import similarities

FOUND = "Cells with the task's words: "

_FEW_VALUES = 6
_MOST_COLUMNS = 40
_MOST_WITH_VALUES = 14
_SAMPLE = 40  # characters
_GUIDE = 800
_MOST_SENTENCES = 600


def preview(sources: Sequence[Source], task: str, *, look: bool) -> str:
    """Without `look`, only names and sizes are shown."""
    lines = [_describe_source(source, sources, look) for source in sources]
    return "\n".join([*lines, *(_found(sources, task) if look else ())])


def _found(sources: Sequence[Source], task: str) -> list[str]:
    """A line that says which cells have the task's words, if any do."""
    tables = [source.table for source in sources if source.kind == "table"]
    tests = [_test_for(name, cell) for table in tables for name, cell in cells_named(table, task)]
    months = [each for table in tables for each in months_in(table, task)]
    tests += [f"strftime('%m', {sql.name(name)}) = '{month:02}'" for name, month in months]
    return [FOUND + "; ".join(tests)] if tests else []


def _test_for(name: str, cell: str) -> str:
    """A condition that finds the cell. The model copies it, so it must hold for a cell that is shown in part."""
    start = cell.splitlines()[0][:_SAMPLE]
    return (
        f"{sql.name(name)} = {sql.literal(cell)}"
        if start == cell
        else f"{sql.name(name)} LIKE {sql.literal(start + '%')}"
    )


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


def _describe_source(source: Source, sources: Sequence[Source], look: bool) -> str:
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
    shown = [_describe_column(name, columns[name], source.kind == "table") for name in names[:_MOST_WITH_VALUES]]
    return f"{head}: {', '.join([*shown, *map(sql.name, names[_MOST_WITH_VALUES:])])}"


def _amount(source: Source) -> str:
    if source.kind == "files":
        noun = "files" if source.is_group else "file"
        return f"{len(source.paths)} {noun}"
    noun = "lines" if source.kind == "lines" else "rows"
    return f"{len(source.table)} {noun}"


def _describe_column(name: str, values: Sequence[Any], is_table: bool) -> str:
    """A column of JSON objects is shown as the expression for each of their members."""
    if not (values and isinstance(values[0], dict)):
        return f"{sql.name(name)} ({'free text' if is_table and is_prose(values) else _describe_values(values)})"
    members = {key: [value.get(key) for value in values if isinstance(value, dict)] for key in list(values[0])[:6]}
    return ", ".join(
        f"json_extract({sql.name(name)}, {sql.literal(f'$.{key}')}) ({_describe_values(member)})"
        for key, member in members.items()
    )


def _is_field(words: Sequence[Any]) -> bool:
    """Whether the words at one position of a log's lines are numbers, or recur enough to be grouped by."""
    is_numeric = all(isinstance(word, int | float) for word in words)
    distinct = len(set(words))
    return None not in words and distinct > 1 and (is_numeric or 3 * distinct <= len(words))


def _describe_values(values: Sequence[Any]) -> str:
    distinct = list(dict.fromkeys(json.dumps(value) if isinstance(value, list | dict) else value for value in values))
    known = [value for value in distinct if value is not None]
    if len(known) < len(values) and len(known) <= _FEW_VALUES and not is_prose(known):
        shown = list(map(_value, known))
    elif known and (all(isinstance(value, int | float) for value in known) or all(map(sql.is_date, known))):
        shown = [f"{_value(min(known))} to {_value(max(known))}"]
    else:
        shown = list(map(_value, known[:2]))
        if len(known) > 2:
            shown.append("...")
    if None in distinct:
        shown.append("NULL")
    return ", ".join(shown)


def _value(value: Any) -> str:
    is_code = sum(map(str.isdigit, str(value)[:_SAMPLE])) > 8  # a log's line starts with its time, which says little
    width = 2 * _SAMPLE if is_code else _SAMPLE
    return sql.literal(one_line(value, width) if isinstance(value, str) else value)
