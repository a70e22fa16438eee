"""The columns that a query uses and no table has. The model describes each, and will fill it in from the rows' text."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlglot import exp

from openprogram.embedded.planner import sql
from openprogram.embedded.planner.cells import is_prose
from openprogram.embedded.planner.examples import ask_planner
from openprogram.embedded.planner.sources import Source
from openprogram.embedded.planner.steps import Column, Compute, Rejected

_TEXT_TESTS = exp.EQ | exp.NEQ | exp.Like | exp.In
_MOST_NAMES = 100
_MOST_CHECKS = 500  # rows: about half an hour of the model's time


def free_text(source: Source) -> list[str]:
    """The columns from which a model can read more."""
    if source.form == "log":
        return []
    if source.form != "table":
        return ["text" if source.kind == "files" else "line"]
    texts = {name: values for name, values in source.table.columns.items() if str in map(type, values[:200])}
    if prose := [name for name, values in texts.items() if is_prose(values)]:
        return prose
    has_names = len(source.table) <= _MOST_NAMES and any(map(_are_names, texts.values()))
    return list(texts) if has_names else []


def source_to_read(sources: Sequence[Source]) -> Source | None:
    """The one that gets the new columns. Prose says more than names."""
    readable = [source for source in sources if free_text(source)]
    return max(readable, key=has_prose, default=None)


def has_prose(source: Source) -> bool:
    return source.kind == "files" or any(map(is_prose, source.table.columns.values()))


def _are_names(values: Sequence[Any]) -> bool:
    """Whether each row names another thing, such as "train ticket", in words."""
    names = {value for value in values if isinstance(value, str) and is_ordinary(value, "")}
    return 3 * len(names) > 2 * len(values)


def is_ordinary(words: str, task: str) -> bool:
    """Whether they are ordinary words, and not a quotation, a code or an address."""
    is_quoted = re.search(rf"[\"'`“‘«「]\s?{re.escape(words)}", task, re.IGNORECASE)
    is_code = words.isupper() or re.search(r"[\d./_@:#(=]", words)
    return len(words.encode(errors="replace")) > 2 and not (is_quoted or is_code)


def with_columns(step: Compute, task: str, sources: Sequence[Source], like: Compute | None = None) -> Compute:
    """The step with the new columns that its queries need. If it then has the outline of `like`, that one is given."""
    tree = sql.parse(step.text)
    used = [source for source in sources if source.name.casefold() in sql.names_in(tree)]
    read = source_to_read(used)
    if read is None:
        return step
    rewriter = _Rewriter(tree, read, used)
    labels = rewriter.compared_values()
    rewriter.turn_searches_into_checks(task, labels)
    rewriter.select_facts_of_files()
    if not step.queries[0].action:
        rewriter.select_whole_rows()
    names = rewriter.name_new_columns()
    queries = tuple(replace(one, sql=sql.written(new)) for one, new in zip(step.queries, tree.expressions, strict=True))
    if names and like and like.columns and like.outline == Compute((), queries).outline:
        return like
    added = []
    for name in names:
        options = labels.get(name, [])
        if len(options) < 2:
            added.append(_ask_description(name, tree, task))
        elif len(step.queries) == 1:
            added.append(Column("label", name, " | ".join([*options, "other"])))
        else:
            added.append(Column("label", name, " | ".join(options)))
    reads_facts = any(column.kind not in ("check", "label") for column in added)
    if read.form == "table" and not rewriter.has_prose and reads_facts:
        return step  # a name holds no facts, so the column is a mistake
    return Compute(tuple(added), queries)


class _Rewriter:
    """Changes the queries of `tree` in place. `read` is the source, among those `used`, whose text a model reads."""

    def __init__(self, tree: exp.Tuple, read: Source, used: Sequence[Source]) -> None:
        self._tree = tree
        self._read = read
        self._texts = {name.casefold(): read.table.columns[name] for name in free_text(read)}
        self.has_prose = has_prose(read)
        self._checkable = list(self._texts) if self.has_prose and len(read.table) <= _MOST_CHECKS else []
        self._known = [name for source in used for name in source.table.columns]
        self._taken = [*self._known, *(source.name for source in used)]

    def compared_values(self) -> dict[str, list[str]]:
        """For each column that no table has, the values that it is compared with."""
        tests = self._text_tests()
        new = {column.name.casefold() for column in _unknown_columns(self._tree, self._known)}
        return {name: list(dict.fromkeys(value for other, _, value in tests if other == name)) for name in new}

    def turn_searches_into_checks(self, task: str, labels: dict[str, list[str]]) -> None:
        """A text may say a thing in many ways, so a model is asked in place of a search for ordinary words."""
        for name, test, pattern in self._text_tests():
            words = pattern.replace("%", " ").strip()
            values = self._texts.get(name, ())
            is_stated = any(word[:4] in task.casefold() for word in words.casefold().split())
            is_absent = not any(words in str(value).casefold() for value in values)
            is_common_noun = words.islower() and (is_absent or not is_stated)
            is_category = self._read.form == "table" and is_common_noun and _are_names(values)
            is_checkable = name in self._checkable
            if len(labels.get(name, ())) == 1 and not re.search(r"\d", words):
                wish = f"{name} is {words}"
            elif (is_checkable or is_category) and is_ordinary(words, task) and not isinstance(test, exp.In):
                wish = words if is_stated else "fits"
            else:
                continue
            check = exp.column(sql.table_name(wish, self._taken))
            if is_checkable and isinstance(test.parent, exp.Or) and _ends_in_a_check(test.parent.this):
                test.parent.replace(test.parent.this)  # one more word for the same thing
            elif isinstance(test, exp.NEQ) or test.args.get("negate"):
                test.replace(exp.not_(check))
            else:
                test.replace(check)

    def select_facts_of_files(self) -> None:
        """A file's whole text makes no cell. The model is asked what it means, as for any new column."""
        for query in self._tree.expressions if self._read.kind == "files" else ():
            for column in (each.unalias() for each in query.selects):
                if isinstance(column, exp.Column) and column.name == "text":
                    column.set("this", exp.to_identifier("content"))

    def select_whole_rows(self) -> None:
        """If a table's prose alone is selected, since its other columns tell which rows they are."""
        query = self._tree.expressions[0]
        if self._read.form == "table" and self._checkable and _selects_only(query, self._checkable[0]):
            query.set("expressions", [exp.Star()])

    def name_new_columns(self) -> list[str]:
        """Give them valid names, and return those. In a list of names, one may be the line under another name."""
        may_mean_line = self._read.form == "list" and not self.has_prose and "line" not in sql.names_in(self._tree)
        for column in _unknown_columns(self._tree, self._known):
            is_text = may_mean_line and "string" in sql.types_by_use(self._tree, column.name)
            is_line = is_text and _are_names(self._texts["line"])
            column.set("this", exp.to_identifier("line" if is_line else sql.table_name(column.name, self._taken)))
        return list(dict.fromkeys(column.name for column in _unknown_columns(self._tree, self._known)))

    def _text_tests(self) -> list[tuple[str, exp.Expr, str]]:
        return [
            (name, test, value) for name, test, value in sql.comparisons(self._tree) if isinstance(test, _TEXT_TESTS)
        ]


def _ends_in_a_check(condition: exp.Expr) -> bool:
    return (
        _ends_in_a_check(condition.expression) if isinstance(condition, exp.And) else isinstance(condition, exp.Column)
    )


def _selects_only(query: exp.Expr, name: str) -> bool:
    selected = query.expressions
    return len(selected) == 1 and isinstance(selected[0], exp.Column) and selected[0].name.casefold() == name


def _unknown_columns(tree: exp.Expr, known: Sequence[str]) -> list[exp.Column]:
    """The uses of columns that no table has and no query computes."""
    aliases = (alias for alias in tree.find_all(exp.Alias) if alias.alias.casefold() not in sql.names_in(alias.this))
    names = {name.casefold() for name in (*known, "*", "rowid", *(alias.alias for alias in aliases))}
    return [column for column in tree.find_all(exp.Column, bfs=False) if column.name.casefold() not in names]


def _ask_description(name: str, tree: exp.Tuple, task: str) -> Column:
    kinds = sql.types_by_use(tree, name)
    queries = sql.written(*tree.expressions)
    if re.search(rf"\bNOT {name}\b", queries):  # shown the task, the model would negate the statement a second time
        task = name.replace("_", " ")
        queries = f"SELECT file FROM texts WHERE {name}"
    heads = [" date: the day on which" if kind == "date" else f" {kind}:" for kind in kinds]
    start = f"{name} is a{heads.pop() if len(heads) == 1 else ''}"
    grammar = f"%llguidance {{}}\nstart: {json.dumps(start, ensure_ascii=False)} /(?:{'|'.join(heads)}) [^\\n]+/"
    reply = ask_planner("columns", f"Task: {task}\nQuery: {queries}\nColumn: {name}", grammar=grammar, max_tokens=80)
    kind, _, description = reply.text.strip().removeprefix(f"{name} is a ").partition(": ")
    if kind not in kinds or not description:
        raise Rejected(f"The column {name} has no description.")
    column = Column(kind, name, description)
    if kind in ("string", "remark", "number", "date") and any(n in description for n in re.findall(r"\d{2,}", queries)):
        return Column(kind, name, f"the {name.replace('_', ' ')}")  # told what is hoped for, a reader would find it
    if kind == "label" and sum(option.casefold()[:4] in task.casefold() for option in column.options) < 2:
        return Column("remark", name, f"only the {name.replace('_', ' ')}")  # the categories are the model's invention
    return column
