"""The short language in which the model writes a plan: its grammar, and the steps that a reply stands for."""

import json
import keyword
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from openprogram.core.grants import Grants
from openprogram.embedded.planner import sql
from openprogram.embedded.planner.sources import Source

_TEXT = r"[^\n]+"
_NAME = r"[^\x00-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\x7f]+"
_STRING = r'"(?:[^"\\\n]|\\["\\nt])*"'


class Rejected(Exception):
    """The plan cannot run. The message is for the model, and for the user if no later plan is better.

    A `constraint` is a term of llguidance's grammar that rules the mistake out. In it, @PLAN stands for this plan.
    """

    def __init__(self, message: str, constraint: str = "") -> None:
        super().__init__(message)
        self.constraint = constraint


@dataclass(frozen=True)
class Column:
    """A column that a model fills in for each row. `kind` is check, label, number, date or string."""

    kind: str
    name: str
    question: str

    @property
    def options(self) -> list[str]:
        return list({option.strip().casefold(): option.strip() for option in self.question.split("|")}.values())


@dataclass(frozen=True)
class Query:
    """`action` is save, copy, move or delete, or empty if the rows are the run's result."""

    sql: str
    action: str = ""
    output: str = ""


@dataclass(frozen=True)
class Compute:
    columns: tuple[Column, ...]
    queries: tuple[Query, ...]


@dataclass(frozen=True)
class TextStep:
    """A step on whole texts: answer, write, replace, if, fix or agent.

    `text` is its search words, instruction, condition or command. `pairs` are a replacement's old and new texts, or
    the two results of an `if`. `output` is a file, a folder, "same" for the sources themselves, or empty.
    """

    kind: str
    sources: tuple[Source, ...]
    text: str = ""
    pairs: tuple[tuple[str, str], ...] = ()
    limit: str = ""
    output: str = ""


Step = Compute | TextStep


def grammar(sources: Sequence[Source], outputs: Sequence[str], grants: Grants, *, must_save: bool) -> str:
    """A regular expression for the plans that use only these sources and outputs."""
    has_agent = "shell" in grants or bool(grants.values("mcp"))
    may_delete = "write" in grants and any(source.is_group for source in sources)
    names = one_of(source.name for source in sources if not _is_view(source, sources))
    some = f"{names}(?:, {names}){{0,4}}"
    folders = [path for path in outputs if path.endswith("/")]
    optional = "" if must_save else "?"
    save = rf"(?:\nsave {one_of(outputs)}){optional}" if outputs else ""
    save_each = rf"(?:\nsave {one_of([*outputs, 'same'])}){optional}"
    actions = ["delete"] * may_delete + [f"save {one_of(outputs)}"] * bool(outputs)
    actions += [f"(?:copy|move) {one_of(folders)}"] * bool(folders)
    action = rf"\n(?:{'|'.join(actions)})"
    more = rf"(?:\nSELECT {_TEXT}{action}){{0,3}}" if len(outputs) > 1 else ""
    ending = f"(?:{action}{more}){optional}" if actions else ""
    column = rf"(?:check|label|number|date|string) {_NAME}: {_TEXT}\n"
    limit = r"(?:\nlimit [0-9]+ (?:words|sentences|lines|characters))?"
    save_written = save_each if "write" in grants else save
    plans = [rf"write nothing: {_TEXT}{limit}{save}", *["agent"] * has_agent]
    is_prose = not outputs and all(source.kind == "files" and not source.is_group for source in sources)
    compute = f"(?:{column}){{0,8}}SELECT {_TEXT}{ending}"
    if sources:
        plans += [
            rf"label {_NAME}: {_TEXT}\nSELECT {_NAME} FROM {names}" if is_prose else compute,
            rf"answer {some}: [^\n ]+(?: [^\n ]+){{0,7}}{save}",
            rf"write {some}: {_TEXT}{limit}{save_written}",
            rf"replace {some}:(?:\n{_STRING} => {_STRING}){{1,8}}{save_each}",
            rf"if {names}: {_TEXT}\n{_STRING} else {_STRING}{save}",
            rf"fix {names}: {_TEXT}",
        ]
    return rf"(?:{'|'.join(plans)})\n?"


def parse(reply: str, sources: Sequence[Source]) -> Step:
    """The step of a reply that fits the grammar."""
    lines = reply.removesuffix("\n").split("\n")
    if any(line.startswith("SELECT ") for line in lines):
        for source in sources if len({source.paths for source in sources}) == len(sources) else sources[:1]:
            names = source.name, source.location, source.table.columns
            lines = [sql.with_real_names(line, *names) if line.startswith("SELECT ") else line for line in lines]
        return _compute(lines, {name.casefold() for source in sources for name in source.table.columns})
    head, _, text = lines[0].partition(":")
    kind, _, listed = head.partition(" ")
    by_name = {source.name: source for source in sources}
    rest = dict(line.split(" ", 1) for line in lines[1:] if line[0] != '"')
    quoted = [[json.loads(string, strict=False) for string in re.findall(_STRING, line)] for line in lines[1:]]
    return TextStep(
        kind,
        tuple(by_name[name] for name in dict.fromkeys(listed.split(", ")) if name in by_name),
        text.strip(),
        tuple((strings[0], strings[1]) for strings in quoted if len(strings) == 2),
        rest.get("limit", ""),
        rest.get("save", "same" if kind in ("replace", "fix") else ""),
    )


def _compute(lines: list[str], known: set[str]) -> Compute:
    """The model often gives a column the wrong type, so the query's use of it has the last word."""
    columns: dict[str, Column] = {}
    queries: list[Query] = []
    for line in lines:
        word, _, rest = line.partition(" ")
        if word == "SELECT":
            queries.append(Query(line.rstrip("; ")))
        elif queries:
            queries[-1] = Query(queries[-1].sql, word, rest)
        else:
            name, _, question = rest.partition(": ")
            columns[name] = Column(word, name, question.strip())
    for column in list(columns.values()):
        name = column.name
        if keyword.iskeyword(name) or sql.name(name) != name:  # such as "order"
            name = f"the_{name}"
            queries = [replace(query, sql=sql.renamed(query.sql, column.name, name)) for query in queries]
        if column.kind == "check" and not any(name.casefold() in sql.names_in(query.sql) for query in queries):
            queries = [replace(query, sql=sql.with_check(query.sql, name, known | set(columns))) for query in queries]
        text = "\n".join(query.sql for query in queries)
        kind = "label" if "|" in column.question else sql.type_by_use(text, name) or column.kind
        columns[column.name] = Column(kind, name, column.question)
        if kind not in ("check", "label") and not {name.casefold(), "*"} & sql.names_in(text):
            del columns[column.name]
    return Compute(tuple(columns.values()), tuple(queries))


def _is_view(source: Source, sources: Sequence[Source]) -> bool:
    """Whether it is only another table of an earlier source's files."""
    return next(other for other in sources if other.paths == source.paths) is not source


def one_of(texts: Iterable[str]) -> str:
    """A regular expression for exactly these texts, which Python and llguidance read alike."""
    escaped = (re.sub(r"[\x00-/:-@\[-`{-\x7f]", lambda found: f"\\x{ord(found[0]):02x}", text) for text in texts)
    return f"(?:{'|'.join(escaped)})"
