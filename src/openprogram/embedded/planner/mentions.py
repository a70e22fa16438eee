"""What a task names, found without a model: paths, commands and addresses."""

import os
import posixpath
import re
from dataclasses import dataclass

_ENDINGS = "txt|md|csv|tsv|jsonl?|ya?ml|toml|ini|cfg|html?|xml|log|py|js|ts|sh|sql|rst|tex|out|pdf|eml"
_URL = re.compile(r"https?://[!-~]*[A-Za-z0-9/=]")
_ADDRESS = re.compile(rf"{_URL.pattern}|[\w.+-]+@[A-Za-z0-9.-]+")
# Chinese has no spaces, so a Chinese name starts after punctuation, or after a word such as "into".
_NAME = r"(?:[A-Za-z0-9_.~-]+|(?:(?![到入为成至在进把从])[\u3400-\u9fff])+(?<=[\u3400-\u9fff])[A-Za-z0-9_-]*)"
_PATH = re.compile(
    rf"(?<![A-Za-z0-9_./*>-])/?(?:{_NAME}/)*"
    rf"(?:{_NAME}(?<![.])\.(?:{_ENDINGS})(?![A-Za-z0-9_(])|{_NAME}/(?![A-Za-z0-9_]))"
)
_CALLED_FOLDER = re.compile(
    r"""(?:folder|directory) (?:called|named) ["'`]?([\w-]+)|(?:folder|directory) ["'`]([\w-]+)"""
    r"""|\b(?:in|into|to|under) (?:an?|the) (?:new )?["'`]?(?!same|new|current|right|matching)"""
    r"""([\w-]+)["'`]? (?:folder|directory)"""
)
_ENDING = re.compile(rf"(?<![A-Za-z0-9_)\]>])\*?(\.(?:{_ENDINGS}))(?![A-Za-z0-9])")
_LANGUAGE = re.compile(r"(python|markdown) ?(?:files?|scripts?|文件)", re.IGNORECASE)
_PROGRAM = r"(?:python3?|pytest|node|npm|make|sh|bash|go|cargo|ruby|perl)"
_ARGUMENT = r"(?:-[\w-]+|[\w/.-]+\.[a-z]{1,3}\b|[\w.-]+/|unittest|pytest|discover|test\w*|check)"
_QUOTED_COMMAND = re.compile(rf"`((?:{_PROGRAM}\b|\./)[^`\n]*)`|(?:[Rr]un\w*|运行|执行) ?`([^`\n]+)`")
_BARE_COMMAND = re.compile(rf"\b(?:{_PROGRAM}(?: {_ARGUMENT})+|pytest\b)", re.ASCII)
_JOINER = re.compile(r"[\s,、`'\"]*(?:and|or|和|与|及)?[\s`'\"]*")
_EXAMPLE = re.compile(r"(?:e\.g\.|such as|for example|for instance|\blike|例如|比如)[\s,:`'\"]*$")
_GLOB = re.compile(r"[A-Za-z0-9_-]+\*[A-Za-z0-9_*.-]*[A-Za-z0-9*]|\*[A-Za-z0-9_-]+\.[a-z]+")
_MOST_HINTS = 8


@dataclass(frozen=True)
class Mentions:
    """Paths are in the task's order, and a folder's ends in a slash.

    `named` ones exist and `new` ones do not. `hinted` ones only share a word with the task, as auth/ does with "the
    auth module". `groups` are the named ones, with those that the task lists together in one.
    """

    groups: tuple[tuple[str, ...], ...]
    new: tuple[str, ...]
    hinted: tuple[str, ...]
    suffixes: tuple[str, ...]
    globs: tuple[str, ...]
    command: str
    url: str

    @property
    def named(self) -> tuple[str, ...]:
        return tuple(path for group in self.groups for path in group)


def find_mentions(task: str, files: list[str], workspace: str) -> Mentions:
    text = _ADDRESS.sub(lambda found: " " * len(found[0]), task)
    globs = _GLOB.findall(text)
    text = _GLOB.sub(lambda found: " " * len(found[0]), text)
    folders = {path[: found.end()] for path in files for found in re.finditer("/", path)}
    paths = sorted([*folders, *files], key=lambda path: path.count("/", 0, -1))
    spans: dict[tuple[int, int], str] = {}

    def claim(start: int, end: int, path: str) -> None:
        if not any(start < other_end and other_start < end for other_start, other_end in spans):
            spans[start, end] = path

    tokens = list(_PATH.finditer(text))
    whole = [(path, path) for path in paths if path in text]
    whole += [(path[:-1], path) for path in folders if "/" in path[:-1] and path[:-1] in text]
    short = [(name, path) for path in paths if (name := path[path.rfind("/", 0, -1) + 1 :]) in text]
    for spelling, path in sorted(whole, key=lambda pair: -len(pair[0])) + short:
        follows = r"(?![A-Za-z0-9_-]|\.[A-Za-z0-9])"
        for found in re.finditer(rf"(?:(?<![A-Za-z0-9_./-])|(?<=\./)){re.escape(spelling)}{follows}", text):
            is_start_of_more = any(token.start() <= found.start() and token.end() > found.end() for token in tokens)
            if not is_start_of_more and not (spelling.isalpha() and spelling.islower()):
                claim(*found.span(), path)
    for found in tokens:
        claim(*found.span(), found[0].removeprefix("./") or "./")
    for found in _CALLED_FOLDER.finditer(text):
        name = found[found.lastindex or 0] + "/"
        claim(*found.span(), next((path for path in paths if f"/{path}".endswith(f"/{name}")), name))

    groups: list[list[str]] = []
    new, seen, last_end = [], {"./"}, 0
    for (start, end), path in sorted(spans.items()):
        if path in seen or _EXAMPLE.search(text[:start]):
            continue
        seen.add(path)
        if not os.path.exists(os.path.join(workspace, path)):
            new.append(path)
        elif groups and _JOINER.fullmatch(text[last_end:start]):
            groups[-1].append(path)
            last_end = end
        else:
            groups.append([path])
            last_end = end
    languages = [".py" if name.lower() == "python" else ".md" for name in _LANGUAGE.findall(text)]
    for start, end in spans:
        text = text[:start] + " " * (end - start) + text[end:]
    quoted, bare, url = _QUOTED_COMMAND.search(task), _BARE_COMMAND.search(task), _URL.search(task)
    return Mentions(
        groups=tuple(map(tuple, groups)),
        new=tuple(new),
        hinted=tuple(path for path in _hinted(text, paths) if path not in seen)[:_MOST_HINTS],
        suffixes=tuple(dict.fromkeys([*_ENDING.findall(text), *languages])),
        globs=tuple(globs),
        command=(quoted[1] or quoted[2]) if quoted else bare[0] if bare else "",
        url=url[0] if url else "",
    )


def _hinted(text: str, paths: list[str]) -> list[str]:
    words = {word.removesuffix("s") for word in re.findall(r"[a-z0-9_-]{2,}", text.lower())}
    stems = ((posixpath.splitext(posixpath.basename(path.rstrip("/")))[0].lower(), path) for path in paths)
    return [
        path
        for stem, path in stems
        if stem.removesuffix("s") in words or (len(stem) > 1 and not stem.isascii() and stem in text)
    ]
