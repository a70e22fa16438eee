"""The details of each kind of task. What the model should have copied from the task is checked against it."""

import csv
import posixpath
import re
from dataclasses import replace

from openprogram.embedded.planner.outline import (
    Branch,
    Classify,
    Comparison,
    Condition,
    Decide,
    Field,
    LookUp,
    Rank,
    Source,
    Target,
    Total,
)
from openprogram.embedded.planner.places import Places
from openprogram.embedded.planner.questions import PlanRejected, fill, one_of, weigh

_NAME = r"[A-Za-z\u3400-\u9fff][A-Za-z0-9_ \u3400-\u9fff-]{0,39}"
_SENTENCE = r"[A-Z\u3400-\u9fff][^\n<>=]{3,200}"
_STATEMENT = r"(?:The |It |这)[^\n<>=]{3,200}"
_LINE = r"[^\n]{2,300}"
_OPERATOR = r"(?:<=|>=|<|>|=)"
_COMPARISON = re.compile(r"(.+?) (<=|>=|<|>|!=|=) (.+)")
_NUMBER = re.compile(r"(?<![A-Za-z0-9_.,/:-])-?[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?(?![0-9]|[-/:][0-9])")
_SMALL_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_FILE_NAME = re.compile(r"(?:source )?(?:file|path|文件)[ _]?(?:name|path|名|名称)?s?", re.IGNORECASE)
_WHOLE_TEXT = re.compile(r"(?:\w+[ _])?(text|content|body|message|内容)s?", re.IGNORECASE)
_LENGTH_UNIT = re.compile(r"\b(?:word|line|sentence|character)s?\b|字", re.IGNORECASE)
_ONLY_COUNTING = re.compile(
    r"\b(?:how|many|count|number|total|of|the|an?|in|under|are|is|there|do|does|we|i|have|has|all|return|give|tell|me|just"
    r"|only|and|it|altogether|contains?|to|write|save|folder|python|markdown|(?:file|line|row|item|record)s?|entries)\b"
    r"|多少|几|一共|总共|数一?[数下]|统计|文件夹?|[里中下有个行的]",
    re.IGNORECASE | re.ASCII,
)
_TEXT_UNIT = re.compile(r"\b(word|line|character)s\b", re.IGNORECASE)
_ONLY_FILE_NAMES = re.compile(
    r"\b(?:only|just) (?:\w+ )?file ?names?\W*$|file ?names? only|只\w*文件名\W*$", re.IGNORECASE
)
_SAVING = re.compile(r"(?<=\.) (?:Write|Save|Store|Put) (?:it|them|each|the \w+) (?:to|into|under)\b[^.]*\.?")
_SCOPES = ("every", "only some")
_SOME = 0.6
_BOUNDS = {"at most": "<=", "under": "<", "at least": ">=", "exactly": "=="}


def conditions(places: Places, source: Source, kind: str) -> tuple[Condition, ...]:
    """What an item must meet to be taken. Asked at once, the model likes to say that there is nothing."""
    task, cells = places.task, _cells_named(places, source)
    if kind == "count" and not cells and not _says_what_counts(places, task):
        return ()
    if kind not in ("filter", "count") and not cells and weigh("scope", task, _SCOPES).get("only some", 0) < _SOME:
        return ()
    # Outside a table, a comparison stays a sentence, which the judge computes. Offered both, the model mixes them up.
    forms = [_STATEMENT, *(_comparison_form(task, source) if source.columns else ())]
    forms += [f"{one_of([column])} !?= {one_of(values)}" for column, values in cells.items()]
    line = f"(?:{'|'.join(forms)})"
    form = rf"words: {_LINE}\n({line}(?:\n{line}){{0,3}})"
    lines = dict.fromkeys(fill("conditions", _with_columns(task, source), form)[1].split("\n"))
    found = [_condition(line, cells) for line in lines if not any(path in line for path in places.mentions.new)]
    if not found and kind in ("filter", "count"):
        raise PlanRejected("it does not say which items it wants", instead="classify" * (kind == "filter"))
    return tuple(sorted(found, key=lambda condition: isinstance(condition, str)))


def fields(task: str, source: Source, at_least_one: bool = False) -> tuple[Field, ...]:
    """Empty if the task wants only the items' own names."""
    if not at_least_one and (source.unit == "line" or _ONLY_FILE_NAMES.search(task)):
        return ()
    if source.columns:
        return tuple(Field(column) for column in source.columns if _has_word(task, column.removesuffix("s"), "s?"))
    line = f"{_NAME}: (?:text|number)"
    pairs = (line.split(": ") for line in fill("fields", task, rf"{line}(?:\n{line}){{0,9}}")[0].split("\n"))
    found = tuple(
        Field(name, kind == "number", bool(_FILE_NAME.fullmatch(name)))
        for name, kind in {name.strip(): kind for name, kind in pairs}.items()
    )
    # The model adds the file's name to what was asked for.
    found = tuple(
        field for field in found if not field.is_file_name or re.search("file|path|文件", task, re.IGNORECASE)
    )
    # Asked only which items, it also offers their whole text.
    if len(found) == 1 and (whole := _WHOLE_TEXT.fullmatch(found[0].name)):
        is_the_item = _has_word(task, f"which {whole[1]}", "s?") or _has_word(" ".join(source.folders), whole[1], "s?")
        if is_the_item or not _has_word(task, whole[1], "s?"):
            found = ()
    if not all(field.is_file_name for field in found):
        return found
    if at_least_one:
        raise PlanRejected("it does not say what is to be extracted", instead="describe")
    return ()


def measure(places: Places, source: Source) -> str:
    """What Python is to count in the files' text, if that is all that the task asks for."""
    found = _TEXT_UNIT.search(places.task)
    if not found or not source.paths or _says_what_counts(places, _TEXT_UNIT.sub("", places.task)):
        return ""
    return f"{found[1].lower()} count"


def calculation(task: str, source: Source) -> Total | Rank:
    limits = [number for number in _numbers(task) if number.isdigit() and int(number)]
    limit = f"(?: ({one_of(limits)}))?" if limits else "()"
    name = one_of(source.columns) if source.columns else _NAME
    form = rf"number: ({name})\ntake: (sum|average|ascending|descending|(?:highest|lowest){limit})"
    number, take, count = fill("number", _with_columns(task, source), form).groups()
    if take in ("sum", "average"):
        return Total(number, take == "average")
    if not source.is_many:
        raise PlanRejected("it names no files to go through", instead="answer")
    is_one_end = take.startswith(("highest", "lowest"))
    shown = () if source.columns else fields(task, source)
    return Rank(number, take.startswith(("highest", "descending")), int(count or 1) if is_one_end else None, shown)


def classification(places: Places, source: Source, target: Target) -> tuple[Classify, Target]:
    task = places.task
    option = r"[^\n|]{1,60}"
    question, listed = fill(
        "classify", task, rf"question: ({_LINE})\noptions: ({option}(?:\|{option}){{1,19}})"
    ).groups()
    spellings = (_as_in(task, text.strip(" ./\"'")) for text in listed.split("|"))
    options = tuple(dict.fromkeys(spellings))
    folders = [path for path in (*places.mentions.named, *places.mentions.new) if path.endswith("/")]
    folders = [path for path in folders if path not in source.folders]
    if target.is_per_file and len(folders) > 1:
        parent = posixpath.commonpath(folders)
        options = tuple(posixpath.relpath(path, parent or ".") for path in folders)
        target = replace(target, path=parent and f"{parent}/")
    elif len(options) < 2 or "" in options or any(f"{text}/" in (*source.folders, target.path) for text in options):
        raise PlanRejected("it lists no categories", instead="filter" if source.is_many else "answer")
    step = Classify(question, options)
    if target.path.endswith(".csv") and len(header := fields(task, source)) == 2:
        step = replace(step, header=tuple(field.name for field in header))
    return step, target


def instruction(task: str, source: Source) -> str:
    """A task that leans on another file makes sense only whole."""
    if source.guides:
        return task
    told = fill("instruction", task, r"(Here is an? [^\n.\x2f]{2,40}\. )([^\n\x2f]{3,300})")
    return told[1] + _SAVING.sub("", told[2])


def decision(task: str, source: Source) -> Decide:
    forms = "|".join([_SENTENCE, *_comparison_form(task, Source())])
    result = rf'"[^"\n]{{1,200}}"|nothing|{_SENTENCE}'
    condition, then, otherwise = fill("if", task, rf"if: ({forms})\nthen: ({result})\nelse: ({result})").groups()
    if then == otherwise:
        raise PlanRejected("its two cases come to the same")
    if len(source.paths) == 1 and not source.guides:  # the judge sees the file's text, not its name
        condition = re.sub(f"^{re.escape(source.paths[0])}", "The text", condition, flags=re.IGNORECASE)
    return Decide(_condition(condition, {}), _branch(task, then), _branch(task, otherwise))


def lookup(task: str, source: Source) -> LookUp:
    one, other = (f"{one_of([path])}: {_LINE}" for path in source.files)
    lines = fill("lookup", task, rf"{one}\n{other}|{other}\n{one}")[0].split("\n")
    paths = source.files if lines[0].startswith(f"{source.files[0]}: ") else source.files[::-1]
    first, second = ((path, line[len(path) + 2 :]) for path, line in zip(paths, lines, strict=True))
    return LookUp(first, second)


def length(task: str) -> Comparison | None:
    numbers = [number for number in _numbers(task) if number.isdigit()]
    if not numbers or not _LENGTH_UNIT.search(task):
        return None
    found = fill("length", task, f"none|({one_of(_BOUNDS)}) ({one_of(numbers)}) (word|line|sentence|character)s?")
    return Comparison(found[3], _BOUNDS[found[1]], int(found[2])) if found[1] else None


def _numbers(task: str) -> list[str]:
    spelt = [str(value) for value, word in enumerate(_SMALL_NUMBERS, 1) if _has_word(task, word)]
    return list(dict.fromkeys([*(number.replace(",", "") for number in _NUMBER.findall(task)), *spelt]))


def _says_what_counts(places: Places, task: str) -> bool:
    """Whether a task asks more than how many items there are."""
    for path in (*places.mentions.named, *places.mentions.hinted, *places.mentions.new, *places.mentions.suffixes):
        stem = posixpath.splitext(posixpath.basename(path.rstrip("/")))[0].removesuffix("s")
        task = re.sub(_word(stem, "s?"), " ", task.replace(path, " "), flags=re.IGNORECASE)
    return bool(re.search(r"\w", _ONLY_COUNTING.sub("", task)))


def _comparison_form(task: str, source: Source) -> list[str]:
    numbers = _numbers(task)
    name = one_of(source.columns) if source.columns else r"[a-z_]{1,20}(?: [a-z_]{1,20}){0,2}"
    return [f"{name} {_OPERATOR} {one_of(numbers)}"] if numbers else []


def _condition(line: str, cells: dict[str, list[str]]) -> Condition:
    if not (found := _COMPARISON.fullmatch(line)):
        return line
    name, operator, value = found.groups()
    operator = "==" if operator == "=" else operator
    if operator in ("==", "!=") and value in cells.get(name, ()):
        return Comparison(name, operator, value)
    return Comparison(name, operator, float(value) if "." in value else int(value))


def _cells_named(places: Places, source: Source) -> dict[str, list[str]]:
    """For each column of a table, its values that the task has as words."""
    named: dict[str, dict[str, None]] = {}
    task = places.task.casefold()
    for row in csv.DictReader(places.read(source.files[0]).splitlines()) if source.columns else ():
        for column in source.columns:
            if (cell := row.get(column)) and cell.casefold() in task and _has_word(task, cell, "s?"):
                named.setdefault(column, {})[cell] = None
    return {column: list(cells) for column, cells in named.items()}


def _branch(task: str, reply: str) -> Branch | None:
    if not reply.startswith('"'):
        exact = _as_in(task, reply) if " " not in reply and reply.isascii() else ""
        return None if reply == "nothing" else Branch(exact or reply, bool(exact))
    if text := _as_in(task, reply[1:-1]) or _as_in(task, reply[1:-1].rstrip(".")):
        return Branch(text, is_exact=True)
    raise PlanRejected("it does not say what to do in each case", instead="answer")


def _with_columns(task: str, source: Source) -> str:
    return f"Columns: {', '.join(source.columns)}\n{task}" if source.columns else task


def _word(text: str, ending: str = "") -> str:
    return rf"(?<![A-Za-z0-9]){re.escape(text)}{ending}(?![A-Za-z0-9])"


def _has_word(task: str, text: str, ending: str = "") -> bool:
    return bool(text and re.search(_word(text, ending), task, re.IGNORECASE))


def _as_in(task: str, text: str) -> str:
    """The text as the task spells it, or "" if the task lacks it."""
    found = re.search(_word(text), task) or re.search(_word(text, "s?"), task, re.IGNORECASE)
    return found[0] if found else ""
