"""The secrets in a diff of a credential file. Its old values are in no file, so the inventory lacks them."""

import re
from collections.abc import Iterator

from openprogram.core.disk import is_secret
from openprogram.secrecy import values
from openprogram.secrecy.files import is_named_for_credentials
from openprogram.secrecy.values import Secret

HEADER = "diff --git "

_ESCAPE = re.compile(r'\\([nrt"\\])')
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}
_CHANGE = re.compile(r"^@@.*\n((?:[-+ \\].*\n?)*)", re.MULTILINE)


def in_diffs(text: str) -> Iterator[Secret]:
    """The diff may be inside a JSON string, as a command's output is for an agent."""
    for section in text.split(HEADER)[1:]:
        heading = re.match(r"([^\n\\]*)(\\n)?", section)
        path = "/" + heading[1].rpartition(" b/")[2] if heading else ""
        name = path.rpartition("/")[2]
        if heading and (is_secret(name) or is_named_for_credentials(path)):
            if heading[2]:
                section = _ESCAPE.sub(lambda found: _ESCAPED.get(found[1], found[1]), section)
            lines = "".join(_CHANGE.findall(section)).splitlines()
            for side in ("- ", "+ "):
                yield from values.in_file(name, "\n".join(line[1:] for line in lines if line[:1] in side))
