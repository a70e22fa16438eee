"""The short language in which the model writes a plan: its grammar, and the steps that a reply stands for."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from openprogram.agentic_programming.judging.units import sentences
from openprogram.core.grants import Grants
from openprogram.embedded.planner import mentions, sql
from openprogram.embedded.planner.mentions import one_of
from openprogram.embedded.planner.sources import NAMED, Source, is_guide, main_sources

QUERIES = ("query", "copy", "move", "delete")  # the shapes that start with one
_TEXT = r"[^\n]+"
_QUERY = rf"SELECT {_TEXT}"  # any other line would be read as a step on texts
_STRING = r'"(?:[^"\\\n]|\\["\\nt])*"'


class Rejected(Exception):
    """The plan cannot run. The message is for the model, and for the user if no later plan is better.

    A `constraint` is a term of llguidance's grammar that rules the mistake out.
    """

    def __init__(self, message: str, constraint: str = "") -> None:
        super().__init__(message)
        self.constraint = constraint


@dataclass(frozen=True)
class Column:
    """A column that a model fills in for each row. `kind` is check, label, number, date, string or remark."""

    kind: str
    name: str
    question: str

    @property
    def options(self) -> list[str]:
        listed = self.question.split("|") if "|" in self.question else re.split("[,，、]", self.question.split("(")[-1])
        return list({option.strip(" .)").casefold(): option.strip(" .)") for option in listed}.values())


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

    @property
    def text(self) -> str:
        """The queries, one on each line."""
        return "\n".join(query.sql for query in self.queries)

    @property
    def outline(self) -> list[object]:
        return [(sql.outline(query.sql), query.action, query.output) for query in self.queries]


@dataclass(frozen=True)
class TextStep:
    """A step on whole texts: answer, ask, choose, if, read, write, replace, fix or agent.

    `text` is its search words, questions, options, condition, instruction or command. `pairs` are a replacement's old
    and new texts, or the two results of an `if`. `output` is a file, a folder, "same" for the sources, or empty.
    """

    kind: str
    sources: tuple[Source, ...]
    text: str = ""
    pairs: tuple[tuple[str, str], ...] = ()
    limit: str = ""
    output: str = ""


def query_form(shape: str, outputs: Sequence[str], must_save: bool) -> tuple[str, str]:
    """The plans of a shape that starts with a query: as a regular expression, and as a rule that uses `query`."""
    folders = [path for path in outputs if path.endswith("/")]
    files = [path for path in outputs if not path.endswith("/")]
    actions = [f"save {one_of(files)}"] if files else []
    if folders:
        actions.append(f"(?:copy|move) {one_of(folders)}")
    action = rf"\n(?:{'|'.join(actions)})"
    first = {"query": action, "delete": r"\ndelete"}.get(shape, rf"\n{shape} {one_of(folders)}")
    if shape == "query" and not actions:
        return _QUERY, "query"
    form = first
    rule = f"/{first}/"
    has_several = any(outputs[0].isascii() or path not in outputs[0] for path in outputs[1:])  # and not only readings
    if has_several and shape != "delete":
        form += rf"(?:\n{_QUERY}{action}){{0,3}}"
        rule += rf' ("\n" query /{action}/){{0,3}}'
    if shape == "query" and not must_save:
        return f"{_QUERY}(?:{form})?", f"query [{rule}]"
    return _QUERY + form, f"query {rule}"


def text_form(
    shape: str, task: str, sources: Sequence[Source], outputs: Sequence[str], grants: Grants, must_save: bool
) -> str:
    """A regular expression for the plans of any other shape that use only these sources and outputs."""
    names = one_of(source.name for source in (sources if shape == "replace" else main_sources(sources)))
    some = f"{names}(?:, {names}){{0,4}}" if sources else "nothing"
    # A writer's line would never end if its one possible "save" had to follow.
    is_required = must_save and (shape != "write" or len(outputs) > 1)
    optional = "" if is_required else "?"
    save = rf"(?:\nsave {one_of(outputs)}){optional}" if outputs else ""
    targets = list(outputs) if must_save else [*outputs, "same"]
    save_each = rf"(?:\nsave {one_of(targets)}){optional}" if "write" in grants or shape == "replace" else save
    figures = re.findall(r"[0-9]+", task)
    limit = rf"(?:\nlimit {one_of(figures)} (?:words|sentences|lines|characters))?" if figures else ""
    unused = "".join(mark for mark in '":(' if mark not in task)  # after these the model would write the text itself
    plans = {
        "answer": rf"answer:(?: [^\n ]+){{1,8}}{save}",
        "lookup": rf"ask {names}: {_TEXT}\nask {names}: {_TEXT}{save}",
        "choose": rf"choose {some}: [^\n|]+(?:\|[^\n|]+)+{save}",
        "if": rf"if {some}: {_TEXT}\n{_STRING} else {_STRING}{save}",
        "write": rf"write {some}: [^\n{unused}]{{1,{len(task.encode()) + 60}}}{limit}{save_each}",
        "replace": rf"replace {some}:(?:\n{_STRING} => {_STRING}){{1,8}}{save_each}",
        "fix": rf"fix {one_of(source.name for source in sources)}: {one_of(mentions.commands(task))}",
    }
    return plans[shape]


def parse(reply: str, task: str, sources: Sequence[Source]) -> Compute | TextStep:
    """The step of a reply that fits the grammar. A query's new columns are still to be found."""
    lines = reply.removesuffix("\n").split("\n")
    if reply.startswith("SELECT "):
        return _parse_queries(lines)
    return _parse_text_step(lines, task, sources)


def _parse_queries(lines: list[str]) -> Compute:
    """Queries and their actions take turns. A lone query needs no action."""
    queries = []
    for line, action_line in zip(lines[::2], lines[1::2] or [""], strict=True):
        action, _, output = action_line.partition(" ")
        queries.append(Query(sql.mended(line.rstrip("; ")), action, output))
    return Compute(columns=(), queries=tuple(queries))


def _parse_text_step(lines: list[str], task: str, sources: Sequence[Source]) -> TextStep:
    head_count = 2 if lines[0].startswith("ask ") else 1
    heads = [line.partition(":") for line in lines[:head_count]]
    kind = heads[0][0].partition(" ")[0]
    by_name = {source.name: source for source in sources}
    listed = dict.fromkeys(name for head, _, _ in heads for name in head.partition(" ")[2].split(", "))
    rest = dict(line.split(" ", 1) for line in lines[1:] if line[0] != '"')
    quoted = [[json.loads(string, strict=False) for string in re.findall(_STRING, line)] for line in lines[1:]]
    text = "\n".join(text.strip() for _, _, text in heads)
    if kind == "write" and "save" in rest:  # the writer would report that it has saved the file
        text = " ".join(part for part in sentences(text) if rest["save"] not in mentions.paths(part)) or text
    if kind in ("if", "choose"):
        results = quoted[0] if kind == "if" else [option.strip() for option in text.split("|")]
        quoted[:1] = [_as_spelt_in_task(kind, results, task, sources)]
    used = main_sources(sources) if kind == "answer" else [by_name[name] for name in listed if name in by_name]
    pairs = [(strings[0], strings[1]) for strings in quoted if len(strings) == 2]
    output = rest.get("save", "same" if kind in ("replace", "fix") else "")
    if kind == "replace":
        pairs = list(dict(_renaming(old, new, task) for old, new in pairs if old != new).items()) or pairs
    if kind == "replace" and output == "same":
        named = (each for each in main_sources(sources) if each.mention == NAMED and not is_guide(each, sources))
        used += [each for each in named if each not in used and pairs[0][0] in each.text]
    return TextStep(kind, tuple(used), text=text, pairs=tuple(pairs), limit=rest.get("limit", ""), output=output)


def _as_spelt_in_task(kind: str, results: list[str], task: str, sources: Sequence[Source]) -> list[str]:
    """The results of an `if` or a `choose`. Raises `Rejected` if the model has made them up."""
    found = [re.search(f"{re.escape(result)}[a-z]*", task, re.IGNORECASE) for result in results]
    is_in_task = all(found) if kind == "if" else any(found)
    is_in_text = all(any(result in source.text for source in sources) for result in results)
    if not (is_in_task or is_in_text):
        raise Rejected(f"The task does not give {' or '.join(map(repr, results))} as a result.")
    return [match[0] if match else result for match, result in zip(found, results, strict=True)]


def _renaming(old: str, new: str, task: str) -> tuple[str, str]:
    """The model may quote a whole line to change one word in it. If the task has only that word, it stands alone."""
    before, after = (set(re.findall(r"\w+", text)) for text in (old, new))
    stated = [word for word in before if mentions.is_in(word, mentions.masked(task))]
    if len(stated) != 1 or len(after - before) != 1:
        return old, new
    [old_word] = stated
    [new_word] = after - before
    if old.replace(old_word, new_word) == new and not old_word.isdigit():
        return old_word, new_word
    return old, new
