"""Try a plan before any paid work. What cannot run is rejected, and what looks wrong is a doubt."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from openprogram.embedded.planner import mentions, sql
from openprogram.embedded.planner.columns import free_text, is_ordinary, source_to_read
from openprogram.embedded.planner.previews import is_prose, values_named
from openprogram.embedded.planner.sources import NAMED, Source
from openprogram.embedded.planner.steps import Compute, Rejected, TextStep, one_of
from openprogram.formats.documents import has_document_name
from openprogram.tables import sql as database
from openprogram.tables.table import Table

_STAND_INS = {"check": True, "number": 1, "date": "2000-01-01", "string": "text", "remark": "text"}
_SURE = 0.45
_NO_COUNT = "~/(?s:.*)(?:COUNT|count[ (])(?s:.*)/"  # "how many" may ask for a column's numbers


@dataclass
class Trial:
    """A plan that can run. `results` has the rows of each query, which are real only if no model fills a column.

    `asked` is the source that gets the new columns, and `filter` the SQL condition that spares the model some rows.
    `guesses` are what it relies on although the task does not state it. Each doubt and guess may have a term of
    llguidance's grammar that rules it out. `confidence` is the probability of the reply's least likely token.
    """

    step: Compute | TextStep
    used: Sequence[Source]
    doubts: dict[str, str] = field(default_factory=dict)
    guesses: dict[str, str] = field(default_factory=dict)
    results: list[Table] = field(default_factory=list)
    asked: Source | None = None
    filter: str = ""
    reply: str = ""
    confidence: float = 1.0

    @property
    def faults(self) -> tuple[int, int]:
        return len(self.doubts), len(self.guesses)

    @property
    def needs_second_plan(self) -> bool:
        """Low confidence counts only where two plans can be compared by their results, or files are at stake."""
        is_exact = bool(self.results) and (not self.asked or "\ndelete" in self.reply)
        return any(self.faults) or (is_exact and self.confidence < _SURE)

    def agrees_with(self, other: "Trial") -> bool:
        """Whether both would give the same answer, as far as can be told without a model. One may give more columns."""
        mine, theirs = sorted((self._outcome(), other._outcome()), key=len)
        return mine == theirs or (mine <= theirs and list(map(len, self.results)) == list(map(len, other.results)))

    def _outcome(self) -> set[object]:
        if isinstance(self.step, Compute) and self.asked:
            return {column.kind for column in self.step.columns}
        cells = (cell for result in self.results for column in result.columns.values() for cell in column)
        return {round(cell, 1) if isinstance(cell, float) else cell for cell in cells}


def try_out(step: Compute | TextStep, task: str, sources: Sequence[Source]) -> Trial:
    """Raises `Rejected`, or SQLite's `ToolError`, if the plan cannot run."""
    trial = _try_queries(step, task, sources) if isinstance(step, Compute) else _try_text(step, task, sources)
    outputs = [query.output for query in step.queries] if isinstance(step, Compute) else [step.output]
    used = {path for source in trial.used for path in source.paths} | set(outputs)
    if isinstance(step, Compute) or step.kind not in ("replace", "fix"):  # these may name a guide or a test
        unused = (each for each in sources if each.mention == NAMED and not used & {*each.paths, f"{each.location}/"})
        trial.doubts |= {f"The task names {source.location}, but the plan does not read it.": "" for source in unused}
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
            trial.doubts[unasked] = ""
            if old == new or not any(word in old and word in new for word in re.findall(r"\w{4,}", task)):
                raise Rejected(unasked)
        if old not in text and has_all_text:
            words = one_of(word for word in re.findall(r"\w{3,}", told) if word in text)
            raise Rejected(f"No file has {old!r}.", rf"/replace [^\n]*\n\x22{words}(?s:.*)/")
        text = text.replace(old, "")
    for code in re.findall(r"`([^`(\n]+\(?)[^`\n]*`", told):  # a call's arguments may differ in the files
        if code in text and not any(code in new for _, new in step.pairs):
            constraint = _containing(rf"\n\x22{one_of([code])}")
            trial.doubts[f"The files have `{code}`, which the plan leaves."] = constraint


def _try_queries(step: Compute, task: str, sources: Sequence[Source]) -> Trial:
    text = "\n".join(query.sql for query in step.queries)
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
        if has_files and "text" in result.columns:  # whole files, where a fact of each is meant
            trial.guesses["text"] = r"~/SELECT (?:[^\n]*, )?(?:text|\*)[ ,](?s:.*)/"
    _note_unstated_groups(trial, text, task)
    if sum(source.kind == "files" for source in trial.used) > 1 and sql.has_join(text):
        trial.doubts["It pairs files that have nothing in common."] = f"~{_containing(' JOIN ')}"
    if has_files and re.fullmatch(r"SELECT COUNT\(\*\)(?: AS \w+)? FROM \w+", text):
        trial.doubts["It only counts the files."] = ""
    _note_ignored(trial, step, text, task)
    if all(source.is_whole for source in trial.used):
        _note_values(trial, text, task)
        passing = f"SELECT * FROM {trial.used[0].name} WHERE {trial.filter or 1}"
        results = [database.run(passing, tables, {})] if trial.asked else trial.results
        for result in results:
            if not any(cell for column in result.columns.values() for cell in column):
                trial.doubts["The query finds nothing."] = ""
    return trial


def _note_unstated_groups(trial: Trial, query: str, task: str) -> None:
    groups = [name for found in re.findall(r"GROUP BY (\w+(?:, \w+)*)", query) for name in found.split(", ")]
    unstated = [name for name in groups if name[:4].casefold() not in task.casefold()]
    has_one_file_each = groups == ["file"] and trial.used[0].kind == "files"
    if len(unstated) < len(groups) or has_one_file_each:
        for name in unstated:
            trial.guesses[name] = "~" + _containing(f"[ .]{one_of([name])}[ ,]")


def _note_values(trial: Trial, query: str, task: str) -> None:
    columns = {name.casefold(): values for source in trial.used for name, values in source.table.columns.items()}
    prose = {name.casefold() for source in trial.used for name in free_text(source)}
    for name, test, text in sql.comparisons(sql.parse(query)):
        values = columns.get(name)
        if not text or not values:
            continue
        if test.key in ("eq", "neq", "in") and not re.fullmatch(r"[\d.]+", text) and text not in map(str, values):
            trial.doubts[f"No row has {sql.literal(text)} as its {name}."] = ""
        elif test.key == "eq" and re.match(r"SELECT COUNT\(\*\)", query) and len(set(values)) == len(values) > 5:
            trial.doubts[f"Only one row can have that {name}, so it counts to 1."] = _NO_COUNT
        is_only_date = test.key != "between" and len(re.findall(r"'\d{4}-", query)) == 1 and sql.is_date(text)
        if is_only_date and int(text[8:10]) not in map(int, re.findall(r"[0-9]{1,9}", task)):  # "in May" as 1 May
            trial.guesses[text] = "~" + _containing(rf"(?i:{one_of([name])})\x22? ?[<=>]")
        words = text.strip("%")
        if is_ordinary(words, task) and test.key == "like" and name in prose and is_prose(values):
            trial.doubts[f"It searches for {words!r}, but a text may say that in other words."] = ""
        is_stated = name[:4] in task.casefold() or words.casefold()[:4] in task.casefold() or sql.is_date(values[0])
        if not is_stated and name != "line":
            trial.guesses[name] = ""


def _note_ignored(trial: Trial, step: Compute, query: str, task: str) -> None:
    """The figures, codes, columns and values that the task names and the plan does not."""
    plan = " ".join([query, *(f"{column.name} {column.question}" for column in step.columns)])
    for source in trial.used:
        task = mentions.masked(task.replace(source.location, " "))
    _note_ignored_figures(trial, plan, task)
    has_check = any(column.kind == "check" for column in step.columns)
    if has_check and trial.asked and trial.asked.kind == "files":
        for code in mentions.codes(task):
            if code in trial.used[0].text and code not in query:
                trial.guesses[code] = _containing(f" LIKE '%{one_of([code])}%'")
    names = sql.names_in(query)
    may_use_any = bool(step.columns) or "*" in names
    columns = [item for source in trial.used if source.kind == "table" for item in source.table.columns.items()]
    for name, values in columns:
        if name.casefold() in names or any(isinstance(value, list | dict) for value in values):
            continue
        numbers = [value for value in values if isinstance(value, int | float)]
        words = re.findall(r"[^\W_]{3,}", name) or [name]
        is_missed = not may_use_any and all(mentions.is_in(word, task) for word in words)
        named = [] if is_prose(values) else values_named(values, task)
        if named and named[0] not in plan:
            trial.doubts[f"The task names {named[0]}, a value of {sql.name(name)}, but the query does not use it."] = ""
        elif is_missed and (len(set(values)) < len(values) or numbers != sorted(numbers)):  # else it is a key
            constraint = _NO_COUNT if numbers else ""
            trial.doubts[f"The task names the column {name}, which the query does not use."] = constraint


def _note_ignored_figures(trial: Trial, plan: str, task: str) -> None:
    planned = {int(digits) for digits in re.findall(r"[0-9]{1,15}", plan)}
    shown = " ".join(f"{source.location} {source.table.title}" for source in trial.used)
    for figure in re.findall(r"(?<![A-Za-z0-9.,])[0-9]{1,3}(?:[.,][0-9]{3})+|(?<![A-Za-z0-9.,])[0-9]{1,15}", task):
        groups = re.split("[.,]", figure)
        readings = {int("".join(groups)), int(groups[0])}
        if readings.isdisjoint(planned) and figure not in shown:
            trial.doubts[f"The task has the figure {figure}, but the plan does not."] = ""


def _containing(pattern: str) -> str:
    """A constraint: the plan has this somewhere."""
    return f"/(?s:.*){pattern}(?s:.*)/"
