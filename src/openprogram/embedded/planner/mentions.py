"""The paths, patterns and addresses that a task spells out."""

import mimetypes
import os
import posixpath
import re
import shutil
from collections.abc import Collection, Iterable

from openprogram.tools.table_profiles import SUFFIXES

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese put no space around a name
URL = re.compile(r"https?://[!-~]+(?<![.,;:!?)'\"`])")
_QUOTED = re.compile(r"""["'`“‘「]([^"'`“”‘’「」\n]+\.\w+)["'`”’」]""")
_PATH = re.compile(r"(?:~|\.\.?)?[\w*/.-]*(?:\.[A-Za-z][A-Za-z0-9]*|/(?![A-Za-z0-9*]))")
_SUFFIXES = {*mimetypes.types_map, ".md", ".log", ".jsonl", ".xlsx", ".docx", ".toml", ".yaml", ".yml", ".ts", ".rs"}


def is_in(name: str, task: str) -> bool:
    """Whether the task has the name as a whole, in any case, and not as part of a longer word or path."""
    letter = f"[^\\W{_UNSPACED}]"
    pattern = rf"(?<!{letter})(?<!{letter}[.-]){re.escape(name.casefold())}(?!{letter}|[.-]{letter})"
    return name.casefold() in task.casefold() and bool(re.search(pattern, task.casefold()))


def paths(task: str) -> list[str]:
    """What looks like a file, a folder or a glob, whether or not it exists."""
    task = URL.sub(" ", task)
    quoted = [text for text in _QUOTED.findall(task) if "/" not in text and "`" + text not in task]
    rest = re.sub("|".join(map(re.escape, quoted)) or "$^", " ", task)
    found = _PATH.findall(re.sub(rf"(\.[A-Za-z0-9]+)(?=[{_UNSPACED}])", r"\1 ", rest))
    return [
        path.removeprefix("./")
        for path in dict.fromkeys([*quoted, *found])
        if re.search(r"\w", path) and (path.endswith("/") or posixpath.splitext(path)[1].lower() in _SUFFIXES)
    ]


def masked(task: str) -> str:
    """The task without the paths, whose topics would count in a comparison."""
    for path in sorted(paths(task), key=len, reverse=True):
        task = task.replace(path, "the folder" if path.endswith("/") else "the file")
    return task


def is_table(*paths: str) -> bool:
    return all(path.lower().endswith(SUFFIXES) for path in paths)


def commands(task: str) -> list[str]:
    """Every run of up to eight words that starts with a program."""
    runs = [part.split() for part in re.split(r"[^ -~]|[`()]|[.,;:?!](?: |$)|(?<!\w)'|'(?!\w)", task)]
    starts = []
    for run in runs:
        starts += [run[at:] for at, word in enumerate(run) if word.startswith("./") or shutil.which(word)]
    return sorted({" ".join(words[:size]) for words in starts for size in range(1, 9)})


def new_paths(task: str, root: str, known: Collection[str]) -> list[list[str]]:
    """Each path that is not among the `known` ones, as the list of its readings: 存为结果.csv may mean 结果.csv."""
    names = {name.casefold() for path in known for name in (path, posixpath.basename(path.rstrip("/")))}
    found = []
    for path in paths(task):
        starts = [0, *(match.end() for match in re.finditer(rf"[{_UNSPACED}](?=\w)", path))]
        readings = [path[start:] for start in starts]
        is_known = any(reading.casefold().rstrip("/") in names or reading in known for reading in readings)
        is_part_of_a_name = any(" " in name and name.endswith(path.casefold()) and is_in(name, task) for name in names)
        if not (is_known or is_part_of_a_name or "*" in path or os.path.exists(os.path.join(root, path))):
            found.append(readings)
    return found


def one_of(texts: Iterable[str]) -> str:
    """A regular expression for exactly these texts, which Python and llguidance read alike."""
    escaped = (re.sub(r"[\x00-/:-@\[-`{-\x7f]", lambda found: f"\\x{ord(found[0]):02x}", text) for text in texts)
    return f"(?:{'|'.join(escaped)})"
