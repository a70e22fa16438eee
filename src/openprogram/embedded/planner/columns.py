"""The columns that a query uses and no table has. The model describes each, and will fill it in from the rows' text."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from openprogram.agentic_programming.asking import ask
from openprogram.agentic_programming.judging.openings import opening
from openprogram.core.protocol import Message, ModelRequest
from openprogram.embedded.planner import sql
from openprogram.embedded.planner.previews import is_prose
from openprogram.embedded.planner.sources import Source
from openprogram.embedded.planner.steps import Column, Compute, Rejected, one_of
from openprogram.errors import ToolError
from openprogram.tools.tables import sql as database
from openprogram.tools.tables.table import Table

_MOST_COLUMNS = 8
_MOST_CHECKS = 500  # rows: about half an hour of the model's time


def free_text(source: Source) -> list[str]:
    """The columns from which a model can read more."""
    if source.form == "table":
        return [name for name, values in source.table.columns.items() if is_prose(values)]
    return [] if source.form == "log" else ["text" if source.kind == "files" else "line"]


def is_ordinary(words: str, task: str) -> bool:
    """Whether they are ordinary words, and not a quotation, a code or an address."""
    is_quoted = re.search(rf"[\"'`“‘«「]\s?{re.escape(words)}", task, re.IGNORECASE)
    return len(words.encode()) > 2 and not (is_quoted or words.isupper() or re.search(r"[\d./_@:#(=]", words))


def with_columns(step: Compute, task: str, sources: Sequence[Source]) -> Compute:
    """A text may say a thing in many ways, so a search for ordinary words in it becomes a check too."""
    text = "\n".join(query.sql for query in step.queries)
    used = [source for source in sources if source.name.casefold() in sql.names_in(text)]
    read = next((source for source in used if free_text(source)), None)
    if read is None:
        return step
    is_list = read.kind == "lines" and not is_prose(read.table.columns["line"])
    prose = [] if is_list or len(read.table) > _MOST_CHECKS else list(map(str.casefold, free_text(read)))
    new = list(map(str.casefold, _unknown(text, used, read)))
    labels = {name: found for name in new if len(found := sql.compared_with(text, name)) > 1}
    taken = [name for source in used for name in (source.name, *source.table.columns)]

    def as_check(column: str, words: str) -> str | None:
        if column in new and column not in labels and not re.search(r"\d", words):
            return sql.table_name(f"{column} is {words}", taken)
        is_stated = any(word[:4] in task.casefold() for word in words.casefold().split())
        is_judged = column in prose and is_ordinary(words, task)
        return sql.table_name(words if is_stated else "wanted", taken) if is_judged else None

    for name in new:  # a fact that is missing is a check too
        text = re.sub(rf"(?i)\b{re.escape(name)} IS (NOT )?NULL", lambda m, n=name: f"{'NOT ' * (not m[1])}has_{n}", text)
    text = sql.with_checks(text, as_check)
    columns = []
    for old in _unknown(text, used, read):
        name = sql.table_name(old, taken)
        text = sql.renamed(text, old, name)
        options = labels.get(old.casefold(), []) + ["other"] * (len(step.queries) == 1)
        columns.append(Column("label", name, " | ".join(options)) if options[1:] else _described(name, text, task))
    queries = (replace(query, sql=line) for query, line in zip(step.queries, text.split("\n"), strict=True))
    return Compute(tuple(columns), tuple(queries))


def _unknown(queries: str, used: Sequence[Source], read: Source) -> list[str]:
    found: list[str] = []
    for query in queries.split("\n"):
        while len(found) <= _MOST_COLUMNS:
            names = {source.name: [*source.table.columns, *found * (source is read)] for source in used}
            try:
                database.run(query, {table: Table({name: [] for name in names[table]}) for table in names}, {})
            except ToolError as error:
                missing = re.search(r'no such column: "?(?:\w+\.(?=\w))?([^".]+)', str(error))
                if missing and missing[1] not in found and not re.search(f'(=|LIKE) "{re.escape(missing[1])}"', query):
                    found.append(missing[1])
                    continue
            break
    if len(found) > _MOST_COLUMNS:
        raise Rejected(f"A plan can read at most {_MOST_COLUMNS} facts from each text.")
    return found


def _described(name: str, queries: str, task: str) -> Column:
    fixed, kinds = opening(Path(__file__).with_suffix(".toml")), sql.types_by_use(queries, name)
    if re.search(rf"\bNOT {name}\b", queries):  # shown the task, the model would negate the statement a second time
        task, queries = name.replace("_", " "), f"SELECT file FROM texts WHERE {name}"
    question = Message("user", f"Task: {task}\nQuery: {queries}\nColumn: {name}")
    heads = "|".join(f"{kind}: {'the day on which ' * (kind == 'date')}" for kind in kinds)
    grammar = f"%llguidance {{}}\nstart: /{one_of([name])} is a (?:{heads})[^\\n]+/"
    request = ModelRequest(
        (*fixed, question), role="planner", grammar=grammar, max_tokens=80, fixed_messages=len(fixed)
    )
    kind, _, description = ask(request).reply.text.strip().removeprefix(f"{name} is a ").partition(": ")
    if kind not in kinds or not description:
        raise Rejected(f"The column {name} has no description.")
    column = Column(kind, name, description)
    if kind == "label" and sum(option.casefold()[:4] in task.casefold() for option in column.options) < 2:
        return Column("string", name, f"only the {name.replace('_', ' ')}")  # the categories are the model's invention
    return column
