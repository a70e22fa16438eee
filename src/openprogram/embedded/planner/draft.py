"""A draft under construction, and the spelling of values as Python."""

import json
import re
import textwrap
from dataclasses import dataclass, field

_IMPORTS = {
    "csv.": "import csv",
    "io.": "import io",
    "json.": "import json",
    "re.": "import re",
    "dataclass\n": "from dataclasses import dataclass",
    "Path(": "from pathlib import Path",
}
_STRING = re.compile(r'(?<![f\w])"(?:[^"\\\n]|\\.)*"')


@dataclass
class Draft:
    """Text from the task, the model or the workspace enters only through `literal`, so it cannot become code."""

    definitions: list[str] = field(default_factory=list)
    body: list[str] = field(default_factory=list)

    def define(self, code: str) -> None:
        if (code := textwrap.dedent(code).strip("\n").rstrip()) not in self.definitions:
            self.definitions.append(code)

    def add(self, *lines: str) -> None:
        self.body += lines

    def function(self, head: str, *lines: str) -> None:
        """A function inside `workflow`."""
        self.add(*([""] if self.body and self.body[-1] else []), f"def {head}:", *(f"    {line}" for line in lines), "")

    def code(self) -> str:
        entry = "\n".join(["def workflow():", *(line and f"    {line}" for line in self.body)])
        program = "\n\n\n".join([*self.definitions, entry])
        outside_strings = _STRING.sub("", program)
        imports = [line for use, line in _IMPORTS.items() if re.search(rf"(?<![\w.]){re.escape(use)}", outside_strings)]
        return "\n\n\n".join(filter(None, ["\n".join(imports), program])) + "\n"


def literal(value: object) -> str:
    """A string, a number or a list of them."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def prompt(*parts: str | tuple[str]) -> str:
    """An f-string: a part in a tuple is an expression, and any other is text."""
    pieces = (
        f"{{{part[0]}}}" if isinstance(part, tuple) else literal(part)[1:-1].replace("{", "{{").replace("}", "}}")
        for part in parts
    )
    return (
        f'f"{"".join(pieces)}"' if any(isinstance(part, tuple) for part in parts) else literal("".join(map(str, parts)))
    )
