"""Find what belongs to a first task alone among a program's literals: paths, topics, numbers and conditions."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

Kind = Literal["task", "folder", "path", "pattern", "url", "topic", "number", "condition"]

# For each function, the position and the keyword of the argument.
_PATH_ARGUMENTS = {
    **dict.fromkeys(("read_file", "write_file", "edit_file", "Path", "open", "listdir"), (0, "path")),
    **dict.fromkeys(("list_files", "glob"), (0, "pattern")),
    "search_files": (1, "pattern"),
}
_CONDITION_ARGUMENTS = {
    "conditional": (0, "condition"),
    "goal": (1, "condition"),
    "repeat_until": (1, "condition"),
    "validate_and_retry": (1, "check"),
}
_TEXT_ARGUMENTS = {
    "regex": {"search_files": (0, "regex")},
    "old": {"edit_file": (1, "old"), "replace": (0, "old")},
    "new": {"edit_file": (2, "new"), "replace": (1, "new")},
}
# A value begins and ends at the edge of a word. Chinese has no such edges, so only ASCII counts.
_START, _END = r"(?<![A-Za-z0-9_])", r"(?![A-Za-z0-9_]|\.[A-Za-z0-9])"
_PATH_START = r"(?:(?<![A-Za-z0-9_./-])|(?<=\./))"
_URL = r"https?://[!-~]*[A-Za-z0-9/=]"
_PATH = r"[\w~.*/-]*(?:[\w*-]/[\w*/-]*|[\w*-]{2}\.[A-Za-z]\w{0,4}\b|\*\.\w+)"
_PATH_IN_PROSE = r"(?:[\w-][\w.-]*/)+(?:[\w-]+\.[A-Za-z]\w{0,4})?"  # not `and/or`
_QUOTED = r"\"([^\"\n]{2,80})\"|“([^”\n]{2,80})”|[「《‘]([^」》’\n]{2,80})|(?<!\w)['`]([^'`\n]{2,80})['`](?!\w)"
_SUBJECT = (
    r"\b(?:about|regarding|concerning|mentions?|mentioning|topic:?|research|(?:on|for)(?! (?:an?|all|the|its) ))\s+"
    r"(?!(?:each|every|this|these|that|what) )(?=([^.,;:!?\n{}]{2,80}))"
    r"|(?:关于|有关|围绕|调研|研究|提到|与|成)\s*(?=([^的，。；：？！\s]{2,20}))"
)
_PROPER_NAME = r"(?<=[a-z,] )[A-Z][a-z]+(?: [A-Z][a-z]+)*"
_FILLER = re.compile(
    r"an?|all|and|any|are|as|at|be|by|do(es)?|each|every|files?|for|from|if|in|into|is|it|its|me|of|on|one|only|or"
    r"|that|the|their|them|then|these|this|to|us|we|what|whether|which|with|有关|相关",
    re.IGNORECASE,
)
_MAX_VALUES = 12


@dataclass(frozen=True)
class Value:
    """A future parameter and its first value. One that the task does not state keeps that value as its default."""

    name: str
    kind: Kind
    text: str
    in_task: bool

    def regex(self, literal: str) -> str:
        """Where this value stands in a literal, or in the task."""
        text = re.escape(self.text)
        is_prose = bool(re.search(r"\s|[，。：？]", literal))
        if self.kind == "pattern":
            return rf"(?:^|(?<=/)){text}$"
        if not self.in_task and not (self.kind == "path" and re.fullmatch(_PATH_IN_PROSE, self.text, re.ASCII)):
            return f"^{text}$"
        if self.kind == "folder":  # `notes` in a sentence is only a word
            word_will_do = literal == self.text or not is_prose or "/" in self.text
            return _PATH_START + text + ("(?=/|$)" if word_will_do else r"(?=/| (?:folder|directory)\b)")
        if self.kind == "number":
            return rf"(?<![\w.,{{-]){text}(?![\w}}-]|[.,]\d)" if is_prose else "(?!)"
        return (
            (_PATH_START if self.kind == "path" else _START)
            + (f"(?i:{text})" if self.kind == "topic" and is_prose else text)
            + _END
        )


def find_values(nodes: list[ast.Constant], tree: ast.Module, task: str, taken: set[str]) -> list[Value]:
    """The values among these constants, each under a name that is not `taken`. Earlier ones win where they overlap."""
    literals = list(dict.fromkeys(node.value for node in nodes if isinstance(node.value, str)))
    whole = task.strip().rstrip(".。")
    values = [Value("task", "task", text, True) for text in (task.strip(), whole) if len(whole) > 7]
    values = [value for value in values if any(value.text in literal for literal in literals)]
    for value in values:
        literals = [literal.replace(value.text, "\n") for literal in literals]
    conditions = [text for _, text in _arguments(tree, _CONDITION_ARGUMENTS, whole_only=True) if text in literals]
    numbers = {str(node.value) for node in nodes if type(node.value) is int}
    candidates = [
        *_paths(tree, literals, task),
        *(
            Value(name, "topic", text, True)
            for name, table in _TEXT_ARGUMENTS.items()
            for _, text in _arguments(tree, table, whole_only=True)
            if re.search(r"\w\w", text)
        ),
        *_topics(literals, conditions, task),
        *(Value("number", "number", text, True) for text in re.findall(r"(?<![\w.,])[1-9]\d*\b(?![.,]\d)", task)),
        *(Value("condition", "condition", text, False) for text in conditions),
    ]
    unclaimed = task
    for value in candidates:
        used = any(re.search(value.regex(literal), literal) for literal in literals)
        if value.kind == "number":
            used = int(value.text) > 2 and (used or value.text in numbers)
        if not used or (value.in_task and not _spans(value, unclaimed)) or len(values) >= _MAX_VALUES:
            continue
        literals = [re.sub(value.regex(literal), "\0", literal) for literal in literals]
        unclaimed = _fill(value, unclaimed, "\0") if value.in_task else unclaimed
        name = next(name for name in _spellings(value.name) if name not in taken)
        taken = taken | {name}
        values.append(replace(value, name=name))
    return values


def wording(task: str, values: list[Value]) -> str:
    """The task with `<name>` in place of each value that it states."""
    stated = [value for value in values if value.in_task and value.kind != "task"]
    for position, value in enumerate(stated):  # private-use marks first, so that no value is found in a name
        task = _fill(value, task, chr(0xE000 + position))
    return task.translate({0xE000 + position: f"<{value.name}>" for position, value in enumerate(stated)}).strip()


def _spans(value: Value, task: str) -> list[tuple[int, int]]:
    found = [match.span() for match in re.finditer(value.regex(task + " "), task)]
    if not found and value.kind == "folder":
        found = [match.span() for match in re.finditer(_PATH_START + re.escape(value.text) + _END, task)][-1:]
    return found


def _fill(value: Value, task: str, mark: str) -> str:
    for start, end in reversed(_spans(value, task)):
        task = task[:start] + mark + task[end:]
    return task


def _spellings(name: str) -> Iterator[str]:
    yield name
    if name in ("path", "folder", "pattern"):
        yield f"input_{name}"
    yield from (f"{name}_{number}" for number in range(2, 1000))


def _arguments(
    tree: ast.Module, table: dict[str, tuple[int, str]], *, whole_only: bool = False
) -> Iterator[tuple[str, str]]:
    """Each function of the table, with the literal that its argument is or begins with, through one variable."""
    assigned = {
        node.targets[0].id: node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
    }
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        function = getattr(call.func, "id", None) or getattr(call.func, "attr", "")
        if function not in table:
            continue
        position, keyword = table[function]
        given = [*call.args[position : position + 1], *(item.value for item in call.keywords if item.arg == keyword)]
        node: ast.AST | None = given[0] if given else None
        while not whole_only and isinstance(node, ast.BinOp | ast.JoinedStr | ast.FormattedValue):
            node = next(ast.iter_child_nodes(node), None)
        node = assigned.get(node.id) if isinstance(node, ast.Name) else node
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield function, node.value


def _paths(tree: ast.Module, literals: list[str], task: str) -> Iterator[Value]:
    yield from (Value("url", "url", text, True) for text in re.findall(_URL, task))
    used = [(function == "write_file", text.removeprefix("./")) for function, text in _arguments(tree, _PATH_ARGUMENTS)]
    stated = [text.removeprefix("./") for text in re.findall(_PATH, re.sub(_URL, "", task), re.ASCII)]
    read = {text for is_output, text in used if not is_output}
    unstated = []
    for is_output, text in [*used, *((False, text) for text in sorted(stated, key=len, reverse=True))]:
        is_output = is_output and text not in read
        parts = text.split("/")
        fixed = next((count for count, part in enumerate(parts) if re.search(r"[*?\[]|^$", part) and count), len(parts))
        prefixes = ["/".join(parts[:count]) for count in range(fixed, 0, -1)]
        found = next((p for p in prefixes if p.strip("./*") and re.search(_PATH_START + re.escape(p) + _END, task)), "")
        if found and found == text and re.search(r"[^/]\.\w+$", text):
            yield Value("output" if is_output else "pattern" if "*" in text else "path", "path", found, True)
        elif found:
            yield Value("output_dir" if is_output else "folder", "folder", found, True)
            rest = text.removeprefix(f"{found}/")
            if "*" in rest and rest.strip("*/"):
                unstated.append(Value("pattern", "pattern", rest, False))
        elif text.strip("./*") and text in literals:
            name = "pattern" if "*" in text else "output" if is_output else "path"
            unstated.append(Value(name, "path", text, False))
    yield from unstated
    for literal in literals:
        for text in re.findall(rf"(?<=\s){_PATH_IN_PROSE}(?=[.,;:]?(?:\s|$))", literal, re.ASCII):
            yield Value("folder" if text.endswith("/") else "path", "path", text, False)


def _topics(literals: list[str], conditions: list[str], task: str) -> list[Value]:
    """Phrases that the task and a literal share, and that one of them marks as its subject. The longest come first."""

    def is_shared(phrase: str) -> bool:
        regex = re.compile(_START + re.escape(phrase) + _END, re.IGNORECASE)
        return bool(regex.search(task)) and any(regex.search(literal) for literal in literals)

    def leading(phrase: str, least: int = 1) -> str:
        """The longest shared start of a phrase, less the filler at its ends."""
        words = list(re.finditer(r"[\u3400-\u9fff]|[^\s\u3400-\u9fff]+", phrase))[:12]
        for end in range(len(words), 0, -1):
            start = next((index for index in range(end) if not _FILLER.fullmatch(words[index][0])), end)
            text = phrase[words[start].start() : words[end - 1].end()] if start < end else ""
            if end - start >= least and len(text) > 1 and not _FILLER.fullmatch(words[end - 1][0]) and is_shared(text):
                return text
        return ""

    found = ["".join(groups) for groups in re.findall(_QUOTED, task)]
    found += [literal for literal in literals if 0 < literal.count(" ") < 6 and literal == leading(literal)]
    for text in [task, *literals]:
        for groups in re.findall(_SUBJECT, text, re.IGNORECASE):
            clause = re.split(r" (?:and|then|in|from|to|with|that|which) |有关|相关|并|和", "".join(groups))[0]
            found.append(leading(clause))
    found += re.findall(_PROPER_NAME, task)
    criteria = []
    for condition in conditions:
        clause = condition.rstrip(".?。？")
        starts = [match.start() for match in re.finditer(r"[\u3400-\u9fff]|[^\s\u3400-\u9fff]+", clause)][:40]
        criteria.append(max((leading(clause[start:], least=2) for start in starts), key=len, default=""))
    values = [
        Value("topic" if text in found else "criterion", "topic", match[0], True)
        for text in dict.fromkeys([*found, *criteria])
        if text and is_shared(text) and (match := re.search(re.escape(text), task, re.IGNORECASE))
    ]
    return sorted(values, key=lambda value: -len(value.text))
