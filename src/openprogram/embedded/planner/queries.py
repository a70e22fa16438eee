"""Write the draft for a plan that computes: read tables, let a model fill new columns, query, and deliver the rows."""

import inspect
import re
from collections.abc import Sequence

from openprogram.embedded.planner import sql
from openprogram.embedded.planner.checks import Trial
from openprogram.embedded.planner.columns import free_text
from openprogram.embedded.planner.draft import Draft, literal, part, reader
from openprogram.embedded.planner.sources import Source, fields_of
from openprogram.embedded.planner.steps import Column, Compute, Query
from openprogram.tables.writing import SUFFIXES

_TYPES = {"number": "int | float", "date": "datetime.date", "string": "str | int | float", "remark": "Derived[str]"}
_VERBS = {"check": "judge", "label": "choose among"}
_FORMS = {"number": ", as written", "date": ", as YYYY-MM-DD"}
_IS_GIVEN = "{0} is not None"
_IS_IN_TEXT = 'bool({0}) and {0}.strftime("%y") in text'
_LONG_TEXT = 6000  # characters: several minutes of the model's time


def write_queries(step: Compute, trial: Trial) -> Draft:
    draft = Draft(outputs=[query.output for query in step.queries], summary=_summary(step, trial))
    names = sql.names_in(step.text)
    for source in trial.used:  # first, so that these parameters get their plain names
        draft.location(source)
    tables = {source.name: draft.variable(source.name) for source in trial.used}
    for source in trial.used:
        table = tables[source.name]
        if source is trial.asked:
            items = _items_to_examine(draft, source, table, names, trial.filter)
            _examine(draft, source, step.columns, names)
            draft.add(f"{table} = for_each({items}, examine)")
            groups = sql.grouped_columns(step.queries[0].sql)
            for column in step.columns:
                if column.name in groups and column.kind in ("string", "remark"):
                    draft.definitions.append(part("spelt_alike"))
                    draft.add(f"{table} = spelt_alike({table}, {literal(column.name)})")
        else:
            draft.add(f"{table} = {_rows(draft, source, names)}")
    reports = []
    for query, result in zip(step.queries, trial.results, strict=True):
        rows = _query_call(draft, query.sql, tables)
        draft.add(part("some_rows", rows=rows) if trial.asked and sql.has_where(query.sql) else f"rows = {rows}")
        if len(step.queries) == 1:
            draft.add(f"return {_deliver(draft, query, list(result.columns))}")
        else:
            report = draft.variable("report")
            reports.append(report)
            draft.add(f"{report} = {_deliver(draft, query, list(result.columns))}")
    if reports:
        draft.add(f"return [{', '.join(reports)}]")
    return draft


def _query_call(draft: Draft, query: str, tables: dict[str, str]) -> str:
    """A call of the tool `query`, whose values are parameters of the draft. `tables` gives each table's variable."""
    arguments = dict(tables)

    def declare(wish: str, value: object) -> str:
        is_taken = wish.casefold() in map(str.casefold, tables)
        name = draft.parameter(f"{wish}_value" if is_taken else wish, value)
        arguments[name] = name
        return name

    text = literal(sql.with_parameters(query, declare))
    keywords = [f"{name}={variable}" for name, variable in arguments.items()]
    return f"query({', '.join([text, *keywords])})"


def _items_to_examine(draft: Draft, source: Source, table: str, names: set[str], condition: str) -> str:
    """An expression for the paths or rows that the model reads: those that meet the SQL condition, if there is one."""
    if source.kind == "files" and not condition:
        return draft.paths(source)
    draft.add(f"{table} = {_rows(draft, source, names)}")
    if condition:
        passing = _query_call(draft, f"SELECT * FROM {source.name} WHERE {condition}", {source.name: table})
        draft.add(f"{table} = {passing}")
    return f'[row["file"] for row in {table}]' if source.kind == "files" else table


def _rows(draft: Draft, source: Source, names: set[str]) -> str:
    """An expression for the source as a list of dicts."""
    location = draft.location(source)
    if source.kind == "files":
        return f'[{{"file": path, "text": {reader(source, "path")}}} for path in {draft.paths(source)}]'
    if source.kind == "table":
        if source.is_group:
            return f'[{{"file": path}} | row for path in {draft.paths(source)} for row in read_table(path)]'
        return draft.table(source)
    row = '{"line": line}'
    has_numbers = not all(isinstance(line, str) for line in source.table.columns.get("line", ()))
    if has_numbers or any(re.fullmatch(r"word\d+", name) for name in names):
        draft.definitions.append(inspect.getsource(fields_of).strip())
        row = "fields_of(line)"
    if source.is_group:
        lines = f"for path in {draft.paths(source)} for line in {reader(source, 'path')}.splitlines()"
        return f'[{{"file": path}} | {row} {lines} if line.strip()]'
    return f"[{row} for line in {reader(source, location)}.splitlines() if line.strip()]"


def _examine(draft: Draft, source: Source, columns: Sequence[Column], names: set[str]) -> None:
    """Define the function that fills one row. The model sees only a file's text, or a row's free text."""
    if source.kind != "files":
        shown = free_text(source)
        if len(shown) > 1:
            text = rf'"\n".join(f"{{name}}: {{row[name]}}" for name in {literal(shown)})'
        else:
            text = f'str(row[{literal(shown[0])}] or "")'
        draft.function("examine(row)", f"text = {text}", *_questions(draft, columns, in_file=False))
        return
    is_judged = any(column.kind in _VERBS for column in columns)
    is_selected = bool(names & {"text", "*"})
    lines = [f"text = {reader(source, 'path')}"] if is_judged or is_selected else []
    lines.append('row = {"file": path, "text": text}' if is_selected else 'row = {"file": path}')
    if is_judged and any(len(text) > _LONG_TEXT for text in source.table.columns["text"]):
        lines.append(part("shorten", size=_LONG_TEXT, words=literal(" ".join(column.question for column in columns))))
    draft.function("examine(path)", *lines, *_questions(draft, columns, in_file=True))


def _questions(draft: Draft, columns: Sequence[Column], *, in_file: bool) -> list[str]:
    """The lines that ask about `text`, or about the file at `path`, and return `row` with the answers."""
    lines = []
    cells = {}
    for column in columns:
        if column.kind == "check":
            condition = draft.parameter("condition", column.question)
            cells[column.name] = f"conditional({condition}, text, lambda: True, lambda: False)"
        elif column.kind == "label":
            question = literal(f"Which {column.name.replace('_', ' ')} fits the text?")
            cells[column.name] = f"route({question}, {draft.parameter('labels', column.options)}, text)"
        else:
            cells[column.name] = f"found.{column.name}"
    if read := [column for column in columns if column.kind in _TYPES]:
        members = (f"    {column.name}: {_TYPES[column.kind]} | None" for column in read)
        draft.definitions.append("\n".join(["@dataclass", "class Facts:", *members]))
        wanted = "; ".join(f"{each.name} ({each.question}{_FORMS.get(each.kind, '')})" for each in read)
        if in_file:
            found = f"extract(path, Facts, instructions={literal(f'Give: {wanted}')})"
        else:
            request = literal(f"\n\nFrom this text, give: {wanted}")
            found = f"llm(text + {request}, output=Facts)"
        tests = {"number": _IS_GIVEN, "date": _IS_GIVEN if in_file else _IS_IN_TEXT}
        test = " and ".join(tests[each.kind].format(f"found.{each.name}") for each in read if each.kind in tests)
        label = "{path}" if in_file else "{text[:60]}"
        lines.append(part("checked", call=found, test=test, label=label) if test else f"found = {found}")
    return [*lines, *(f"row[{literal(name)}] = {cell}" for name, cell in cells.items()), "return row"]


def _deliver(draft: Draft, query: Query, selected: list[str]) -> str:
    """Do with `rows` what the query's action says, and give an expression for the run's result."""
    is_named = not re.search(r"[ (].*['0-9]", selected[0])  # else its name changes when its values become parameters
    first = f"row[{literal(selected[0])}]" if is_named else "next(iter(row.values()))"
    if not query.action:
        if len(selected) > 1:
            return "rows"
        return first.replace("row", "rows[0]", 1) if sql.gives_one_row(query.sql) else f"[{first} for row in rows]"
    if query.action == "save":
        output = draft.output(query.output)
        if query.output.lower().endswith(tuple(SUFFIXES)):
            draft.add(f"write_table({output}, rows)")
        else:
            line = f"str({first})" if len(selected) == 1 else '": ".join(map(str, row.values()))'
            draft.add(rf'write_file({output}, "".join({line} + "\n" for row in rows))')
        return f'f"Wrote {{len(rows)}} rows to {{{output}}}"'
    draft.permissions.add("write")
    if query.output:
        draft.add(part("transfer", folder=draft.output(query.output), action=query.action))
    else:
        draft.add(part("delete"))
    return '[row["file"] for row in rows]'


def _summary(step: Compute, trial: Trial) -> str:
    parts = [f"Read {' and '.join(source.location for source in trial.used)}"]
    unit = "file" if trial.asked and trial.asked.kind == "files" else "row"
    parts += [f'{_VERBS.get(each.kind, "find")} "{each.question.rstrip(".")}" for each {unit}' for each in step.columns]
    for query in step.queries:
        parts.append(f"compute {query.sql}")
        if query.action:
            what = "the rows" if query.action == "save" else "those files"
            where = f" to {query.output}" if query.output else ""
            parts.append(f"{query.action} {what}{where}")
    return f"{', '.join(parts[:-1])}, and {parts[-1]}."
