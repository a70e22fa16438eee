"""The columns that a query uses and no table has. The model describes each, and will fill it in from the rows' text."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlglot import exp

from openprogram.embedded.planner import sql
from openprogram.embedded.planner.examples import ask_planner
from openprogram.embedded.planner.previews import is_prose
from openprogram.embedded.planner.sources import Source
from openprogram.embedded.planner.steps import Column, Compute, Rejected, one_of

_TEXT_TESTS = exp.EQ | exp.NEQ | exp.Like | exp.In
_MOST_NAMES = 100
_MOST_CHECKS = 500  # rows: about half an hour of the model's time


def free_text(source: Source) -> list[str]:
    """The columns from which a model can read more."""
    if source.form == "table":
        texts = {name: values for name, values in source.table.columns.items() if str in map(type, values[:200])}
        has_names = len(source.table) <= _MOST_NAMES and any(map(_are_names, texts.values()))
        return [name for name, values in texts.items() if is_prose(values)] or list(texts) * has_names
    return [] if source.form == "log" else ["text" if source.kind == "files" else "line"]


def source_to_read(sources: Sequence[Source]) -> Source | None:
    """The one that gets the new columns. Prose says more than names."""
    readable = [source for source in sources if free_text(source)]
    return max(readable, key=lambda source: any(map(is_prose, source.table.columns.values())), default=None)


def _are_names(values: Sequence[Any]) -> bool:
    """Whether each row names another thing, such as "train ticket", in words."""
    return 3 * len({value for value in values if isinstance(value, str) and is_ordinary(value, "")}) > 2 * len(values)


def is_ordinary(words: str, task: str) -> bool:
    """Whether they are ordinary words, and not a quotation, a code or an address."""
    is_quoted = re.search(rf"[\"'`“‘«「]\s?{re.escape(words)}", task, re.IGNORECASE)
    return len(words.encode()) > 2 and not (is_quoted or words.isupper() or re.search(r"[\d./_@:#(=]", words))


def with_columns(step: Compute, task: str, sources: Sequence[Source]) -> Compute:
    """A text may say a thing in many ways, so a search for ordinary words in it becomes a check too."""
    tree = sql.parse("\n".join(query.sql for query in step.queries))
    used = [source for source in sources if source.name.casefold() in sql.names_in(tree)]
    if (read := source_to_read(used)) is None:
        return step
    columns = {name.casefold(): read.table.columns[name] for name in free_text(read)}
    has_prose = read.kind == "files" or any(map(is_prose, columns.values()))
    prose = list(columns) if has_prose and len(read.table) <= _MOST_CHECKS else []
    known = [name for source in used for name in source.table.columns]
    taken = [*known, *(source.name for source in used)]
    new = {column.name.casefold() for column in _unknown(tree, known)}
    tests = [(name, test, words) for name, test, words in sql.comparisons(tree) if isinstance(test, _TEXT_TESTS)]
    labels = {name: [*dict.fromkeys(words for other, _, words in tests if other == name)] for name in new}
    for name, test, pattern in tests:
        words = pattern.replace("%", " ").strip()
        is_stated = any(word[:4] in task.casefold() for word in words.casefold().split())
        is_absent = words.islower() and not any(words in str(value).casefold() for value in columns.get(name, ()))
        is_category = read.form == "table" and (is_absent or not is_stated) and _are_names(columns.get(name, ()))
        if name in new and len(labels[name]) == 1 and not re.search(r"\d", words):
            check = exp.column(sql.table_name(f"{name} is {words}", taken))
        elif (name in prose or is_category) and is_ordinary(words, task) and not isinstance(test, exp.In):
            check = exp.column(sql.table_name(words if is_stated else "fits", taken))
        else:
            continue
        if isinstance(test.parent, exp.Or) and name in prose and test.parent.this.find(exp.Predicate) is None:
            test.parent.replace(test.parent.this)  # one more word for the same thing
        else:
            test.replace(exp.not_(check) if isinstance(test, exp.NEQ) or test.args.get("negate") else check)
    shown = [isinstance(each, exp.Column) and each.name.casefold() for each in tree.expressions[0].expressions]
    if read.form == "table" and prose and shown == prose[:1] and not step.queries[0].action:
        tree.expressions[0].set("expressions", [exp.Star()])  # the other columns tell which rows they are
    is_line = read.form == "list" and not has_prose and "line" not in sql.names_in(tree)  # under another name
    for column in _unknown(tree, known):
        is_text = is_line and "string" in sql.types_by_use(tree, column.name) and _are_names(columns["line"])
        column.set("this", exp.to_identifier("line" if is_text else sql.table_name(column.name, taken)))
    names = dict.fromkeys(column.name for column in _unknown(tree, known))
    options = {name: found + ["other"] * (len(step.queries) == 1) for name, found in labels.items() if found[1:]}
    added = [Column("label", n, " | ".join(options[n])) if n in options else _described(n, tree, task) for n in names]
    if read.form == "table" and not has_prose and any(column.kind not in ("check", "label") for column in added):
        return step  # a name holds no facts, so the column is a mistake
    queries = (replace(query, sql=sql.written(new)) for query, new in zip(step.queries, tree.expressions, strict=True))
    return Compute(tuple(added), tuple(queries))


def _unknown(tree: exp.Expr, known: Sequence[str]) -> list[exp.Column]:
    """The uses of columns that no table has and no query computes."""
    aliases = (alias for alias in tree.find_all(exp.Alias) if alias.alias.casefold() not in sql.names_in(alias.this))
    names = {name.casefold() for name in (*known, "*", "rowid", *(alias.alias for alias in aliases))}
    return [column for column in tree.find_all(exp.Column, bfs=False) if column.name.casefold() not in names]


def _described(name: str, tree: exp.Tuple, task: str) -> Column:
    kinds, queries = sql.types_by_use(tree, name), sql.written(*tree.expressions)
    if re.search(rf"\bNOT {name}\b", queries):  # shown the task, the model would negate the statement a second time
        task, queries = name.replace("_", " "), f"SELECT file FROM texts WHERE {name}"
    heads = "|".join(f"{kind}: {'the day on which ' * (kind == 'date')}" for kind in kinds)
    grammar = f"%llguidance {{}}\nstart: /{one_of([name])} is a (?:{heads})[^\\n]+/"
    reply = ask_planner("columns", f"Task: {task}\nQuery: {queries}\nColumn: {name}", grammar=grammar, max_tokens=80)
    kind, _, description = reply.text.strip().removeprefix(f"{name} is a ").partition(": ")
    if kind not in kinds or not description:
        raise Rejected(f"The column {name} has no description.")
    column = Column(kind, name, description)
    if kind in ("string", "number", "date") and any(n in description for n in re.findall(r"\d{2,}", queries)):
        return Column(kind, name, f"the {name.replace('_', ' ')}")  # told what is hoped for, a reader would find it
    if kind == "label" and sum(option.casefold()[:4] in task.casefold() for option in column.options) < 2:
        return Column("string", name, f"only the {name.replace('_', ' ')}")  # the categories are the model's invention
    return column
