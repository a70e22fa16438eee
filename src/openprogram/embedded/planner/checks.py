"""Try a plan before any paid work. What cannot run is rejected, and what looks wrong is a doubt."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from openprogram.embedded.planner import mentions, sql
from openprogram.embedded.planner.columns import source_to_read
from openprogram.embedded.planner.mentions import one_of
from openprogram.embedded.planner.sources import NAMED, Source
from openprogram.embedded.planner.steps import Compute, Rejected, TextStep
from openprogram.formats.documents import has_document_name
from openprogram.tables import sql as database
from openprogram.tables.table import Table

_STAND_INS = {"check": True, "number": 1, "date": "2000-01-01", "string": "text", "remark": "text"}


@dataclass
class Trial:
    """A plan that can run. `results` has the rows of each query, which are real only if no model fills a column.

    A doubt gives a warning. A fault is known to be one, and leaves the run incomplete. It may have a term of
    llguidance's grammar that rules it out. `asked` is the source that gets the new columns, and `filter` the SQL
    condition that spares the model some rows. `confidence` is the probability of the reply's least likely token.
    """

    step: Compute | TextStep
    used: Sequence[Source]
    doubts: list[str] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)
    results: list[Table] = field(default_factory=list)
    asked: Source | None = None
    filter: str = ""
    reply: str = ""
    confidence: float = 1.0


def try_out(step: Compute | TextStep, task: str, sources: Sequence[Source]) -> Trial:
    """Raises `Rejected`, or SQLite's `ToolError`, if the plan cannot run."""
    trial = _try_queries(step, task, sources) if isinstance(step, Compute) else _try_text(step, task, sources)
    outputs = [query.output for query in step.queries] if isinstance(step, Compute) else [step.output]
    used = {path for source in trial.used for path in source.paths} | set(outputs)
    if isinstance(step, Compute) or step.kind not in ("replace", "fix"):  # these may name a guide or a test
        unused = (each for each in sources if each.mention == NAMED and not used & {*each.paths, f"{each.location}/"})
        trial.faults |= {f"The task names {source.location}, but the plan does not read it.": "" for source in unused}
    for source in trial.used:
        if source.unseen:
            others = ", ".join(map(repr, source.unseen))
            trial.faults[f"The model did not see {others} in {source.location}. Name the table that you mean."] = ""
    return trial


def _try_text(step: TextStep, task: str, sources: Sequence[Source]) -> Trial:
    trial = Trial(step, step.sources)
    paths = [path for source in step.sources for path in source.paths]
    is_editable = not any(has_document_name(path) or path == "-" or "://" in path for path in paths)
    is_question = step.kind == "write" and task.endswith(("?", "？"))
    if step.output == "same" and (not is_editable or is_question):
        raise Rejected("These files must not be changed in place.", "/write [^\\n]+/")
    if step.kind == "ask" and len(step.sources) < 2:
        raise Rejected("Each question must go to another file.")
    if step.kind == "replace":
        if len(paths) > 1 and step.output != "same" and not step.output.endswith("/"):
            raise Rejected(f"Several files cannot be saved as {step.output}.")
        guides = [source.text for source in sources if source.mention and set(source.paths).isdisjoint(paths)]
        _try_replacements(trial, step, task, told="\n".join([task, *guides]))
    return trial


def _try_replacements(trial: Trial, step: TextStep, task: str, told: str) -> None:
    """`told` is the task, and any guides that say what to replace."""
    text = "\n".join(source.text for source in step.sources)
    has_all_text = all(source.is_whole and source.kind != "table" for source in step.sources)
    for old, new in step.pairs:
        is_invented = any(word not in told + old for word in re.findall(r"\w+", new))
        if not old or old == new or is_invented:
            unasked = f"The task does not say to replace {old!r} with {new!r}."
            trial.doubts.append(unasked)
            if old == new or not any(word in old and word in new for word in re.findall(r"\w{4,}", task)):
                raise Rejected(unasked)
        if old not in text and has_all_text:
            words = one_of(word for word in re.findall(r"\w{3,}", told) if word in text)
            raise Rejected(f"No file has {old!r}.", rf"/replace [^\n]*\n\x22{words}(?s:.*)/")
        text = text.replace(old, "")
    for code in re.findall(r"`([^`(\n]+\(?)[^`\n]*`", told):  # a call's arguments may differ in the files
        if code in text and not any(code in new for _, new in step.pairs):
            constraint = rf"/(?s:.*)\n\x22{one_of([code])}(?s:.*)/"
            trial.faults[f"The files have `{code}`, which the plan leaves."] = constraint


def _try_queries(step: Compute, task: str, sources: Sequence[Source]) -> Trial:
    text = step.text
    trial = Trial(step, [source for source in sources if source.name.casefold() in sql.names_in(text)])
    if not trial.used or any(source.is_url for source in trial.used):
        raise Rejected(f"The query must read one of the tables: {', '.join(source.name for source in sources)}.")
    if len({query.sql for query in step.queries}) < len(step.queries):
        raise Rejected("Two outputs get the same rows.")
    tables = {source.name: source.table for source in trial.used}
    has_files = trial.used[0].kind == "files"
    asked = source_to_read(trial.used) if step.columns else None
    if asked:
        new = {each.name: [_STAND_INS.get(each.kind, each.options[0])] * len(asked.table) for each in step.columns}
        trial.asked = asked
        tables[asked.name] = Table({**asked.table.columns, **new})
        trial.filter = "" if step.queries[1:] else sql.filter_without(text, list(map(str.casefold, new)))
    for query in step.queries:
        result = database.run(query.sql, tables, {})
        trial.results.append(result)
        if column := sql.ungrouped_column(query.sql):
            raise Rejected(f"{column} is selected beside a total, so the query needs GROUP BY {column}.")
        if query.action in ("copy", "move", "delete") and (list(result.columns) != ["file"] or not has_files):
            raise Rejected("Only whole files can be copied or moved into a folder, or deleted. Select only file.")
        if has_files and "text" in result.columns:
            trial.doubts.append("It gives whole files, where a fact of each may be meant.")
    trial.doubts += _unused(step, text, task, trial.used)
    if all(source.is_whole for source in trial.used):
        trial.doubts += _misread(text, trial.used)
        passing = f"SELECT * FROM {trial.used[0].name} WHERE {trial.filter or 1}"
        results = [database.run(passing, tables, {})] if trial.asked else trial.results
        if not all(any(cell for column in result.columns.values() for cell in column) for result in results):
            trial.doubts.append("The query finds nothing.")
    return trial


def unasked_conditions(trial: Trial, task: str) -> list[str]:
    """Doubts about the columns that a query tests, though the task has neither their names nor those values."""
    assert isinstance(trial.step, Compute)
    columns = {
        name.casefold(): values
        for each in trial.used
        if each.kind == "table"
        for name, values in each.table.columns.items()
    }
    tests = sql.comparisons(sql.parse(trial.step.text))
    task = task.casefold()
    return [
        f"It chooses rows by {name}, of which the task says nothing."
        for name, _, text in tests
        if name in columns
        and not sql.is_date(text)
        and name[:4] not in task
        and text.strip("%").casefold()[:4] not in task
    ]


def _misread(query: str, used: Sequence[Source]) -> list[str]:
    """Where the query takes the cells for other than they are."""
    columns = {name.casefold(): values for source in used for name, values in source.table.columns.items()}
    tree = sql.parse(query)
    doubts = []
    for name, test, text in sql.comparisons(tree):
        is_word = test.key in ("eq", "neq", "in") and not re.fullmatch(r"[\d.]*", text)
        if is_word and name in columns and text not in map(str, columns[name]):
            doubts.append(f"No row has {sql.literal(text)} as its {name}.")
    for name in sql.ranked_columns(tree):
        texts = [value for value in columns.get(name, ()) if isinstance(value, str) and not sql.is_date(value)]
        if 2 * sum(bool(re.search(r"\d", text)) for text in texts) > len(columns.get(name, ())):
            doubts.append(f"It orders {name} as text, in which 10 comes before 9.")
    return doubts


def _unused(step: Compute, query: str, task: str, used: Sequence[Source]) -> list[str]:
    """The figures and the columns that the task names and the plan does not."""
    plan = " ".join([query, *(f"{column.name} {column.question}" for column in step.columns)])
    for source in used:
        task = mentions.masked(task.replace(source.location, " "))
    planned = {int(digits) for digits in re.findall(r"[0-9]{1,15}", plan)}
    shown = " ".join(f"{source.location} {source.table.title}" for source in used)
    doubts = []
    for figure in re.findall(r"(?<![A-Za-z0-9.,])[0-9]{1,3}(?:[.,][0-9]{3})+|(?<![A-Za-z0-9.,])[0-9]{1,15}", task):
        groups = re.split("[.,]", figure)
        if planned.isdisjoint({int("".join(groups)), int(groups[0])}) and figure not in shown:
            doubts.append(f"The task has the figure {figure}, but the plan does not.")
    names = sql.names_in(query)
    if step.columns or "*" in names:
        return doubts
    for source in used:
        for name, values in source.table.columns.items() if source.kind == "table" else ():
            is_named = name.casefold() not in names and mentions.is_in(name.replace("_", " "), task)
            if is_named and len(set(map(str, values))) < len(values):  # a key only says what the rows are
                doubts.append(f"The task names the column {name}, which the query does not use.")
    return doubts
