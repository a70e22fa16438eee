"""Try a plan before any paid work. What cannot run is rejected, and what looks wrong is a doubt."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from openprogram.embedded.planner import mentions, sql
from openprogram.embedded.planner.columns import free_text, is_ordinary, source_to_read
from openprogram.embedded.planner.previews import is_prose, values_named
from openprogram.embedded.planner.sources import NAMED, Source
from openprogram.embedded.planner.steps import Compute, Rejected, Step, TextStep, one_of
from openprogram.errors import ToolError
from openprogram.formats.documents import has_document_name
from openprogram.tools.tables import sql as database
from openprogram.tools.tables.table import Table

_STAND_INS = {"check": True, "number": 1, "date": "2000-01-01", "string": "text"}


@dataclass
class Trial:
    """A plan that can run. `results` has the rows of each query, which are real only if no model fills a column.

    `asked` is the source that gets the new columns, and `filter` the SQL condition that spares the model some rows.
    `guesses` are the columns and dates that it filters by, although the task does not state them.
    `constraints` are terms of llguidance's grammar that would rule out some of these faults in another plan.
    """

    step: Step
    used: Sequence[Source]
    doubts: list[str] = field(default_factory=list)
    results: list[Table] = field(default_factory=list)
    asked: Source | None = None
    filter: str = ""
    constraints: set[str] = field(default_factory=set)
    guesses: list[str] = field(default_factory=list)

    def agrees_with(self, other: "Trial") -> bool:
        """Whether both would give the same answer, as far as can be told without a model. One may give more columns."""
        mine, theirs = self._outcome(), other._outcome()
        same_sizes = list(map(len, self.results)) == list(map(len, other.results))
        return mine == theirs or (same_sizes and (mine <= theirs or theirs <= mine))

    def _outcome(self) -> set[Any]:
        if isinstance(self.step, TextStep) or self.asked:
            return {self.step.kind} if isinstance(self.step, TextStep) else {each.kind for each in self.step.columns}
        cells = (cell for result in self.results for column in result.columns.values() for cell in column)
        return {round(cell, 1) if isinstance(cell, float) else cell for cell in cells}


def try_out(step: Step, task: str, sources: Sequence[Source], outputs: Sequence[str]) -> Trial:
    """`outputs` are the paths that the plan writes to. Raises `Rejected` if the plan cannot run."""
    trial = _try_queries(step, task, sources) if isinstance(step, Compute) else _try_text(step, task, sources)
    used = {path for source in trial.used for path in source.paths} | set(outputs)
    if not (isinstance(step, TextStep) and step.kind in ("replace", "fix", "agent")):  # these may name a guide or test
        unused = (source for source in sources if source.mention == NAMED and not used & set(source.paths))
        locations = dict.fromkeys(source.location for source in unused)
        trial.doubts += [f"The task names {location}, but the plan does not read it." for location in locations]
    return trial


def _try_text(step: TextStep, task: str, sources: Sequence[Source]) -> Trial:
    paths = [path for source in step.sources for path in source.paths]
    is_editable = not any(has_document_name(path) or path == "-" or "://" in path for path in paths)
    if step.output == "same" and (not is_editable or (step.kind == "write" and task.endswith(("?", "？")))):
        raise Rejected("These files must not be changed in place.", "/write [^\\n]+/")
    if step.kind == "ask" and len(step.sources) < 2:
        raise Rejected("Each question must go to another file.")
    trial = Trial(step, step.sources)
    if step.kind == "replace":
        if len(paths) > 1 and step.output != "same" and not step.output.endswith("/"):
            raise Rejected(f"Several files cannot be saved as {step.output}.")
        guides = [source.text for source in sources if source.mention and not set(source.paths) & set(paths)]
        told, text = "\n".join([task, *guides]), "\n".join(source.text for source in step.sources)
        for old, new in step.pairs:
            if not old or old == new or any(word not in told + old for word in re.findall(r"\w+", new)):
                raise Rejected(f"The task does not say to replace {old!r} with {new!r}.")
            if old not in text and all(source.is_whole and source.kind != "table" for source in step.sources):
                words = one_of(word for word in re.findall(r"\w{3,}", told) if word in text)
                raise Rejected(f"No file has {old!r}.", rf"/replace [^\n]*\n\x22{words}(?s:.*)/")
            text = text.replace(old, "")
        for code in re.findall(r"`([^`(\n]+\(?)[^`\n]*`", told):  # a call's arguments may differ in the files
            if code in text and not any(code in new for _, new in step.pairs):
                trial.doubts.append(f"The files have `{code}`, which the plan leaves as it is.")
                trial.constraints.add(rf"/(?s:.*)\n\x22{one_of([code])}(?s:.*)/")
    return trial


def _try_queries(step: Compute, task: str, sources: Sequence[Source]) -> Trial:
    text = "\n".join(query.sql for query in step.queries)
    names = sql.names_in(text)
    trial = Trial(step, [source for source in sources if source.name.casefold() in names])
    if not trial.used or any(source.is_url for source in trial.used):
        raise Rejected(f"The query must read one of the tables: {', '.join(source.name for source in sources)}.")
    if len({query.sql for query in step.queries}) < len(step.queries):
        raise Rejected("Two outputs get the same rows.")
    tables = {source.name: source.table for source in trial.used}
    if step.columns and (asked := source_to_read(trial.used)):
        trial.asked = asked
        new = {each.name: [_STAND_INS.get(each.kind, each.options[0])] * len(asked.table) for each in step.columns}
        tables[asked.name] = Table({**asked.table.columns, **new})
    for query in step.queries:
        trial.results.append(result := _run(query.sql, tables))
        if column := sql.ungrouped_column(query.sql):
            raise Rejected(f"{column} is selected beside a total, so the query needs GROUP BY {column}.")
        is_on_files = query.action in ("copy", "move", "delete") or query.output.endswith("/")
        if is_on_files and (
            query.action == "save" or list(result.columns) != ["file"] or trial.used[0].kind != "files"
        ):
            raise Rejected("Only whole files can be copied or moved into a folder, or deleted. Select only file.")
        if trial.used[0].kind == "files" and "text" in result.columns:  # whole files, where a fact of each is meant
            trial.guesses.append("text")
            trial.constraints.add(r"~/SELECT (?:[^\n]*, )?(?:text|\*)[ ,](?s:.*)/")
    if trial.asked and len(step.queries) == 1:
        trial.filter = sql.filter_without(text, [column.name.casefold() for column in step.columns])
    checks = [column.name for column in step.columns if column.kind == "check"] * (len(step.queries) == 1)
    for word in re.findall(r"\w{4,}(?=\.)", step.queries[0].output) if checks[1:] else ():
        if word not in mentions.masked(task) and any(word in name for name in checks):  # taken from the output's name
            trial.guesses.append(word)
            trial.constraints.add(rf"~/[^\n]*WHERE [^\n]*{one_of([word])}(?s:.*)/")
    groups = [name for found in re.findall(r"GROUP BY (\w+(?:, \w+)*)", text) for name in found.split(", ")]
    unstated = [name for name in groups if name[:4].casefold() not in task.casefold()]
    if unstated and (len(unstated) < len(groups) or (groups == ["file"] and trial.used[0].kind == "files")):
        trial.guesses += unstated
        trial.constraints.add(rf"~/(?s:.*)[ .]{one_of(unstated)}[ ,](?s:.*)/")
    trial.doubts += [*_value_doubts(trial, text, task), *_ignored(trial, step, text, task)]
    if all(source.is_whole for source in trial.used):
        rows = [_run(f"SELECT * FROM {trial.used[0].name} WHERE {trial.filter}", tables)] if trial.filter else []
        for result in rows if trial.asked else trial.results:
            if not any(cell for column in result.columns.values() for cell in column):
                trial.doubts.append("The query finds nothing.")
    return trial


def _run(query: str, tables: dict[str, Table]) -> Table:
    try:
        return database.run(query, tables, {})
    except ToolError as error:
        raise Rejected(str(error)) from None


def _value_doubts(trial: Trial, query: str, task: str) -> Iterator[str]:
    columns = {name.casefold(): values for source in trial.used for name, values in source.table.columns.items()}
    prose = {name.casefold() for source in trial.used for name in free_text(source)}
    for name, test, text in sql.comparisons(sql.parse(query)):
        values = columns.get(name)
        if not values or not text or not all(source.is_whole for source in trial.used):
            continue
        if test.key in ("eq", "neq", "in") and not text.isdecimal() and text not in map(str, values):
            yield f"No row has {sql.literal(text)} as its {name}."
        is_open_ended = test.key[:2] in ("lt", "gt") and len(re.findall(r"'\d{4}-", query)) == 1 and sql.is_date(text)
        if is_open_ended and int(text[8:10]) not in map(int, re.findall(r"[0-9]{1,9}", task)):
            trial.constraints.add(rf"~/(?s:.*)(?i:{one_of([name])})\x22? ?[<>](?s:.*)/")  # "in May" as "after 1 May"
            trial.guesses.append(text)
        words = text.strip("%")
        if test.key == "like" and name in prose and is_prose(values) and is_ordinary(words, task):
            yield f"It searches for {words!r}, but a text may say that in other words."
        is_stated = name[:4] in task.casefold() or words.casefold()[:4] in task.casefold() or sql.is_date(values[0])
        if not is_stated and name != "line":
            trial.guesses.append(name)


def _ignored(trial: Trial, step: Compute, query: str, task: str) -> Iterator[str]:
    """The figures, columns and values that the task names and the plan does not."""
    plan = " ".join([query, *(f"{column.name} {column.question}" for column in step.columns)])
    for source in trial.used:
        task = mentions.masked(task.replace(source.location, " "))
    numbers = {int(digits) for digits in re.findall(r"[0-9]{1,15}", plan)}
    shown = " ".join(f"{source.location} {source.table.title}" for source in trial.used)
    for figure in re.findall(r"(?<![A-Za-z0-9.,])[0-9]{1,3}(?:[.,][0-9]{3})+|(?<![A-Za-z0-9.,])[0-9]{1,15}", task):
        readings = {int(re.sub("[.,]", "", figure)), int(re.split("[.,]", figure)[0])}
        if not readings & numbers and figure not in shown:
            yield f"The task has the figure {figure}, but the plan does not."
    names = sql.names_in(query)
    for code in mentions.codes(task) if trial.asked and trial.asked.kind == "files" else ():
        if code in trial.used[0].text and code not in query and "check" in [column.kind for column in step.columns]:
            trial.constraints.add(f"/(?s:.*) LIKE '%{one_of([code])}%'(?s:.*)/")
            trial.guesses.append(code)
    for source in trial.used:
        for name, values in source.table.columns.items() if source.kind == "table" else ():
            if name.casefold() in names or any(isinstance(value, list | dict) for value in values):
                continue
            if not is_prose(values) and (named := values_named(values, task)) and named[0] not in plan:
                yield f"The task names {named[0]}, which is a value of {sql.name(name)}, but the query does not use it."
            elif (
                not step.columns and len(set(values)) < len(values) and mentions.is_in(name, task) and "*" not in names
            ):
                yield f"The task names the column {sql.name(name)}, but the query does not use it."
