"""The parts of the workspace that a task may be about, each read as a table."""

import itertools
import json
import mimetypes
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from openprogram.core import globs
from openprogram.embedded.planner import mentions, sql
from openprogram.embedded.similarity import similarities
from openprogram.errors import ToolError
from openprogram.formats.documents import has_document_name
from openprogram.formats.scans import has_picture_name
from openprogram.planner.plan import CannotPlan
from openprogram.tables.table import Table
from openprogram.tools.recording import current_workspace
from openprogram.tools.table_profiles import Profile, profiles

NAMED = 2
HINTED = 1
UNNAMED = 0

_READ_WHOLE = 3000  # bytes: a question about more than this goes through find_passages
_TIME = re.compile(r"\d\d[:-]\d\d")  # starts a line of a log
LOG_LINES = 12
_MARKUP = (".eml", ".html", ".htm", ".rtf")
_NO_TEXT = ("image/", "audio/", "video/", "font/", "application/zip", "application/x-tar", "application/octet")
_MOST_SOURCES = 4
_MOST_COMPARED = 100
_MOST_READ = 200
_MOST_DOCUMENTS_READ = 12
_MOST_PICTURES_READ = 4


@dataclass(frozen=True)
class Source:
    """A `table` has its own columns, `files` has a row for each file, and `lines` a row for each line.

    `location` is a file, folder, glob or URL. `mention` says how plainly the task names it. `options` are for
    `read_table`. The `table` of a large folder holds only the first of its `paths`. `unseen` are the other tables of
    its file that the model is not shown.
    """

    location: str
    paths: tuple[str, ...]
    mention: int
    kind: Literal["table", "files", "lines"] = "files"
    name: str = ""
    table: Table = field(default_factory=lambda: Table({}))
    options: dict[str, Any] = field(default_factory=dict)
    is_whole: bool = True
    unseen: tuple[str, ...] = ()

    @property
    def is_group(self) -> bool:
        return self.paths != (self.location,)

    @property
    def form(self) -> str:
        """How a person would call it: a table, a folder, a log, a list or a text."""
        if self.kind == "lines":
            return "log" if _is_log(self.table.columns.get("line", [])) else "list"
        if self.kind == "table":
            return "table"
        return "folder" if self.is_group else "text"

    @property
    def text(self) -> str:
        """What was read of it."""
        columns = self.table.columns
        return "\n".join(str(cell) for cell in columns.get("line") or columns.get("text") or columns.values())

    @property
    def is_url(self) -> bool:
        return "://" in self.location

    @property
    def has_markup(self) -> bool:
        """Whether `read_pages` gives a more readable text than `read_file`."""
        return any(path.lower().endswith(_MARKUP) for path in self.paths)


def find_sources(task: str, files: list[str], *, may_overwrite: bool, piped: bool) -> list[Source]:
    """The likeliest first. With `may_overwrite`, a file that the task names may be its output, and not its input."""
    places = [*_unlisted_places(task, files, piped), *_listed_places(task, [path for path in files if has_text(path)])]
    if not all(map(has_picture_name, (path for place in places for path in place.paths))):
        places = [place for place in places if place.mention or not all(map(has_picture_name, place.paths))]
    places.sort(key=lambda place: (-place.mention, not mentions.is_table(*place.paths)))
    named = [place for place in places if place.mention == NAMED]
    if named and not (may_overwrite and len(places) <= _MOST_SOURCES):
        may_join = len(places) <= 3 and any(mentions.is_table(*place.paths) for place in named)
        tables = [place for place in places if mentions.is_table(*place.paths)] if may_join else []
        places = [place for place in places if place.mention or place in tables]
    if len(places) > _MOST_SOURCES and len(named) < _MOST_SOURCES:
        labels = {place.location: re.sub(r"[\W_]+", " ", place.location) for place in places[:_MOST_COMPARED]}
        scores = similarities(task, labels.values(), "planner")
        places.sort(key=lambda place: (-place.mention, -scores.get(labels.get(place.location, ""), -1)))
    sources: list[Source] = []
    for place in places[: max(len(named), _MOST_SOURCES)]:
        try:
            for source in _read(place, task):
                name = sql.table_name(source.name, taken=[each.name for each in sources], words=4)
                sources.append(replace(source, name=name))
        except (ToolError, OSError) as error:
            if place is places[0] or place.mention == NAMED:
                raise CannotPlan(str(error)) from None
    return _without_overlap(sources)


def main_sources(sources: Sequence[Source]) -> list[Source]:
    """Those that the task mentions, or else all, without the further tables of the same files."""
    by_paths: dict[tuple[str, ...], Source] = {}
    for source in sources:
        by_paths.setdefault(source.paths, source)
    firsts = list(by_paths.values())
    return [source for source in firsts if source.mention] or firsts


def is_guide(source: Source, sources: Sequence[Source]) -> bool:
    """Whether it may say how to change the others."""
    others = [other for other in sources if other.paths != source.paths]
    fits = any(source.location.endswith(".md") or (other.is_group and other.mention) for other in others)
    return fits and source.mention == NAMED and not source.is_group


def are_short(sources: Sequence[Source]) -> bool:
    """Whether a model can read all of them for one question."""
    size = sum(len(source.text.encode(errors="replace")) for source in sources)
    return size <= _READ_WHOLE and all(source.is_whole for source in sources)


def _without_overlap(sources: list[Source]) -> list[Source]:
    """Two loose files were read both apart and together. Lists are of more use apart, and prose together."""
    together = next((source.paths for source in sources if source.location == "*"), ())
    apart = [source for source in sources if source.location in together]
    are_lists = len(apart) == len(together) and all(source.kind == "lines" for source in apart)
    if are_lists:
        return [source for source in sources if source.location != "*"]
    return [source for source in sources if source.mention or source not in apart]


def is_code(paths: Sequence[str]) -> bool:
    texts = itertools.filterfalse(has_picture_name, paths)
    return any(posixpath.splitext(path)[1] not in ("", ".md", ".txt", ".pdf", ".docx") for path in texts)


def has_text(path: str) -> bool:
    return not (_is_hidden(path) or is_binary(path))


def is_binary(path: str) -> bool:
    """Whether it is a file of the user's own from which no text can be read."""
    kind, compression = mimetypes.guess_type(path)
    has_none = (kind or "").startswith(_NO_TEXT) and not path.endswith(".ts") and not has_picture_name(path)
    return (has_none or bool(compression)) and not _is_hidden(path)


def _is_hidden(path: str) -> bool:
    return any(part.startswith(".") for part in path.split("/"))


def fields_of(line: str) -> dict[str, object]:
    """A line, with each of its words as a column. Numbers are numbers."""
    is_number = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?").fullmatch
    texts = {"line": line} | {f"word{number}": word for number, word in enumerate(line.split()[:12], 1)}
    return {name: json.loads(text) if is_number(text.strip()) else text for name, text in texts.items()}


def _unlisted_places(task: str, files: list[str], piped: bool) -> Iterator[Source]:
    """What the listing lacks: piped input, web pages, and named files that are hidden, ignored or elsewhere."""
    workspace = current_workspace()
    if piped:
        yield Source("-", ("-",), NAMED)
    for url in dict.fromkeys(mentions.URL.findall(task)):
        yield Source(url, (url,), HINTED)
    for path in mentions.paths(task):
        is_listed = any(has_text(file) for file in files if file == path or file.startswith(path))
        if "*" in path or (not is_listed and os.path.exists(workspace.path_of(path))):
            pattern = path if "/" in path or "*" not in path else f"**/{path}"
            found = workspace.list(pattern) if "*" in path or path.endswith("/") else [path]
            if found:
                yield Source(pattern, tuple(found), NAMED)


def _listed_places(task: str, files: list[str]) -> Iterator[Source]:
    folders: dict[str, list[str]] = defaultdict(list)
    for path in files:
        parts = path.split("/")
        for depth in range(1, len(parts)):
            folders["/".join(parts[:depth])].append(path)
    levels = {folder: _mention(folder, task, is_folder=True) for folder in folders}
    levels |= {path: _mention(path, task, is_folder=False) for path in files}
    hinted = {place: level for place, level in levels.items() if level != UNNAMED}
    tables = set(filter(mentions.is_table, files))
    loose = [path for path in files if "/" not in path and hinted.get(path) != NAMED and path not in tables]
    for path in files:
        is_only = len(folders.get(path.partition("/")[0], ())) == 1
        is_alone = path in tables or (path in loose and len(loose) <= 2) or is_only
        is_in_named_folder = any(path.startswith(f"{folder}/") for folder in hinted)
        if hinted.get(path) == NAMED or ((path in hinted or is_alone) and not is_in_named_folder):
            yield Source(path, (path,), hinted.get(path, UNNAMED))
    for folder, paths in folders.items():
        is_likely = folder in hinted or ("/" not in folder and len(paths) > 1)
        if is_likely and not any(hinted.get(path) == NAMED for path in paths):
            yield Source(folder, tuple(paths), hinted.get(folder, UNNAMED))
    named = [path for path in files if hinted.get(path) == NAMED]
    if len(named) > 2 and len({posixpath.splitext(path)[1] for path in named}) == 1:
        yield Source("{" + ",".join(named) + "}", tuple(named), NAMED)
    texts = [path for path in files if path not in named and path not in tables]
    if len(loose) > 1 and loose == texts:
        yield Source("*", tuple(loose), UNNAMED)
    elif len({path.rpartition("/")[0].partition("/")[0] for path in texts}) > 1 and not hinted.keys() & folders:
        yield Source("**/*", tuple(texts), UNNAMED)


def _mention(path: str, task: str, *, is_folder: bool) -> int:
    name = posixpath.basename(path)
    if is_folder:
        is_named = re.search(rf"(?<![A-Za-z0-9_/.-]){re.escape(path)}/(?![A-Za-z0-9_*])", task)
        if is_named:
            return NAMED
        return HINTED if mentions.is_in(name, task.replace(f"{name}/", " ")) else UNNAMED
    if mentions.is_in(path, task) or ("." in name and mentions.is_in(name, task) and f"/{name}" not in task):
        return NAMED
    stem = posixpath.splitext(name)[0]
    is_hinted = len(stem.encode()) > 3 and mentions.is_in(stem.replace("_", " "), task)
    return HINTED if is_hinted else UNNAMED


def _table_name(place: Source) -> str:
    stem = posixpath.splitext(posixpath.basename(place.location.rstrip("/")))[0]
    if stem == "-":
        return "input"
    if place.is_url:
        return "page"
    return "files" if place.is_group and not globs.is_plain(stem) else stem


def _read(place: Source, task: str) -> list[Source]:
    place = replace(place, name=_table_name(place))
    if place.is_url:
        return [place]
    if mentions.is_table(*place.paths):
        try:
            if tables := _as_tables(place, task):
                return tables
        except ToolError:
            may_be_texts = place.is_group or place.location.endswith(".json")
            if not may_be_texts:
                raise
    most = _MOST_DOCUMENTS_READ if any(map(has_document_name, place.paths)) else _MOST_READ
    most = _MOST_PICTURES_READ if any(map(has_picture_name, place.paths)) else most
    texts = {path: _text_of(path, place) for path in place.paths[:most]}
    place = replace(place, is_whole=len(texts) == len(place.paths))
    lines = [(path, line) for path, text in texts.items() for line in text.splitlines() if line.strip()]
    if not place.is_group and _is_delimited([line for _, line in lines[:20]]):
        return _as_tables(place, task)
    rows = [{"file": path} | fields_of(line) if place.is_group else fields_of(line) for path, line in lines]
    by_line = replace(place, kind="lines", table=Table.of("lines", rows))
    if not place.is_group and most == _MOST_READ and _is_list(texts[place.location]):
        return [by_line]
    by_file = replace(place, table=Table({"file": list(texts), "text": list(texts.values())}))
    has_lines = len(lines) >= 2 * len(texts) and not place.has_markup and most == _MOST_READ
    lines_matter = _is_log([line for _, line in lines]) or is_code(place.paths)
    if has_lines and lines_matter:
        return [by_file, replace(by_line, name=f"{place.name}_lines")]
    return [by_file]


def _text_of(path: str, place: Source) -> str:
    workspace = current_workspace()
    name = workspace.resolve(path)
    return "\n".join(workspace.read_pages(name)) if place.has_markup else workspace.read(name)


def _as_tables(place: Source, task: str) -> list[Source]:
    """Each table of a file, or one table of all the files if they have the same columns."""
    workspace = current_workspace()
    found = {path: profiles(workspace, workspace.resolve(path)) for path in place.paths}
    if not place.is_group:
        tables = [profile for profile in found[place.location] if not profile.error]
        tables.sort(key=lambda profile: not _is_named(profile, task))
        del tables[_MOST_SOURCES:]
        if not tables:
            raise ToolError(found[place.location][0].error)
        others = [one for one in found[place.location] if not any(one is table for table in tables)]
        if _is_named(tables[0], task):
            others = [one for one in others if _is_named(one, task)]
        place = replace(place, unseen=tuple(map(_title, others)))
        return [_as_source(place, profile) for profile in tables]
    if any(len(each) != 1 or each[0].error for each in found.values()):
        return []
    if len({tuple(each[0].table.columns) for each in found.values()}) > 1:
        return []
    rows = [{"file": path} | row for path, each in found.items() for row in each[0].table.rows()]
    return [replace(place, kind="table", table=Table.of("rows", rows))]


def _as_source(place: Source, profile: Profile) -> Source:
    name = _title(profile) or place.name
    return replace(place, kind="table", name=name, table=profile.table, options=profile.arguments)


def _is_named(profile: Profile, task: str) -> bool:
    return bool(_title(profile)) and mentions.is_in(_title(profile), task)


def _title(profile: Profile) -> str:
    """What tells a table from the others in its file. Empty if it is the only one."""
    if not profile.arguments:
        return ""
    return str(profile.arguments.get("sheet") or profile.title)


def _is_delimited(lines: list[str]) -> bool:
    """Whether text with no table's name, such as piped input, is CSV or JSON records."""
    if re.match(r'\[?\s*\{\s*"', "".join(lines)):
        return True
    if len(lines) <= 2 or re.search(r"\d{3}", lines[0]):
        return False
    for separator in (r",(?! )", r";(?! )", "\t"):
        counts = {len(re.findall(separator, line)) for line in lines}
        if len(counts) == 1 and counts != {0}:
            return True
    return False


def _is_log(lines: Sequence[str]) -> bool:
    return len(lines) >= LOG_LINES and all(_TIME.search(str(line)[:60]) for line in lines[:3])


def _is_list(text: str) -> bool:
    """A list or a log has an entry on each line. Prose and code have blank lines between their parts."""
    lines = text.strip().splitlines()
    entries = [line for line in lines if len(line.encode()) <= 120 or _TIME.search(line[:60])]
    blanks = [line for line in lines if not line.strip()]
    return len(lines) > 2 and 2 * len(entries) > len(lines) and len(blanks) <= len(lines) // 20
