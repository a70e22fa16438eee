"""A draft under construction. Text from the task, the model or a file enters it only as a literal, never as code."""

import builtins
import itertools
import json
import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from string import Template

from openprogram.agentic_programming.namespace import draft_namespace
from openprogram.core import globs
from openprogram.embedded.planner.examples import data
from openprogram.embedded.planner.sources import Source, has_text, is_binary
from openprogram.tools.recording import current_workspace


@dataclass
class Draft:
    """`outputs` are the paths that it writes, which it must not read on a second run.

    `lacks` say what its result will miss, each with its kind.
    """

    outputs: Sequence[str] = ()
    summary: str = ""
    permissions: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    lacks: dict[str, str] = field(default_factory=dict)
    definitions: list[str] = field(default_factory=list)
    _parameters: dict[str, object] = field(default_factory=dict)
    _body: list[str] = field(default_factory=list)
    _names: set[str] = field(default_factory=lambda: {*part("names").split(), *draft_namespace(), *dir(builtins)})

    def variable(self, wish: str) -> str:
        """A name that nothing else in the draft has."""
        base = re.sub(r"\W+", "_", wish.lower()).strip("_")
        base = base if base.isidentifier() and not keyword.iskeyword(base) else "value"
        numbered = (f"{base}{number}" for number in itertools.count(2))
        name = next(name for name in itertools.chain([base], numbered) if name not in self._names)
        self._names.add(name)
        return name

    def parameter(self, wish: str, value: object) -> str:
        """The name of a parameter of `workflow` that has this default."""
        for name, known in self._parameters.items():
            if (type(known), known) == (type(value), value) and name.rstrip("0123456789") == wish.lower():
                return name
        name = self.variable(wish)
        self._parameters[name] = value
        return name

    def output(self, path: str) -> str:
        self.permissions.add("write")
        return self.parameter("output", path)

    def add(self, *lines: str) -> None:
        self._body += [line for text in lines for line in text.split("\n")]

    def function(self, head: str, *lines: str) -> None:
        """A function inside `workflow`."""
        if self._body and self._body[-1]:
            self.add("")
        self.add(f"def {head}:", *(f"    {line}" for text in lines for line in text.split("\n")), "")

    def location(self, source: Source) -> str:
        """The parameter that holds the source's file, folder, glob or URL."""
        if source.is_url:
            wish = "url"
        elif not source.is_group:
            wish = "file"
        elif globs.is_plain(source.location):
            wish = "folder"
        else:
            wish = "pattern"
        return self.parameter(wish, source.location)

    def table(self, source: Source) -> str:
        """An expression for the rows of a table that is one file."""
        options = "".join(f", {name}={literal(value)}" for name, value in source.options.items())
        return f"read_table({self.location(source)}{options})"

    def paths(self, source: Source) -> str:
        """An expression for the source's files. It leaves out those with no text, and the draft's own output."""
        location = self.location(source)
        if not source.is_group:
            return f"[{location}]"
        suffixes = tuple(sorted({PurePosixPath(path).suffix for path in source.paths}))
        others = set(current_workspace().list(source.location)) - set(source.paths)
        alike = {path for path in others if PurePosixPath(path).suffix in suffixes}
        written = [path for path in self.outputs if path not in ("", "same") and globs.matches(source.location, path)]
        tests = [f"not path.startswith({self.output(path)})" for path in written]
        is_folder = globs.is_plain(source.location)
        # The Planner lists only so many folders. A folder's files that lie beyond them are read all the same.
        rest = sorted(path for path in alike.difference(written) if not (is_folder and has_text(path)))
        if rest:
            tests.append(f"path not in {literal(rest)}")
        has_other_kinds = any(not path.startswith(tuple(written)) for path in others - alike)
        if has_other_kinds and not is_folder:
            tests.append(f"Path(path).suffix in {suffixes!r}")
        unread = [] if is_folder else [path for path in others.difference(written) if is_binary(path)]
        self.lacks |= {f"{path} was not read, since it has no text": "file" for path in sorted(unread)}
        listed = f"list_files({location})"
        listed = f"[path for path in {listed} if {' and '.join(tests)}]" if tests else listed
        if has_other_kinds and is_folder:
            self.definitions.append(part("readable"))
            return f"readable({listed}, {suffixes!r})"
        return listed

    def code(self) -> str:
        parameters = [f"{name}={literal(value)}" for name, value in self._parameters.items()]
        head = f"def workflow({', '.join(parameters)}):"
        if len(head) > 110:
            head = "\n".join(["def workflow(", *(f"    {parameter}," for parameter in parameters), "):"])
        warnings = [f"warn({literal(text)})" for text in dict.fromkeys(self.warnings)]
        lacks = [f"warn({literal(text)}, missing={literal(kind)})" for text, kind in self.lacks.items()]
        body = [*warnings, *lacks, *self._body]
        entry = "\n".join([head, *(f"    {line}" if line else "" for line in body)])
        code = "\n\n\n".join(dict.fromkeys([*self.definitions, entry]))
        imports = [line for use, line in data("drafts")["imports"].items() if re.search(use, code)]
        return "\n\n\n".join(filter(None, ["\n".join(imports), code])) + "\n"


def part(name: str, **expressions: object) -> str:
    return Template(data("drafts")[name]).substitute(expressions)


def literal(value: object) -> str:
    """A string, a number or a list of them, as Python."""
    if isinstance(value, str) and '"' in value:
        return repr(value)
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def reader(source: Source, path: str) -> str:
    """An expression for the text of the file whose name is in the variable `path`."""
    return rf'"\n".join(read_pages({path}))' if source.has_markup else f"read_file({path})"
