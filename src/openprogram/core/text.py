"""Text from users and models, made safe and short for people to read."""

import json
import re
from typing import Any

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text that cannot steer a terminal: control characters are shown as escapes."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str, width: int) -> str:
    line = printable(" ".join(text[: width * 4].split()))
    return line if len(line) <= width and len(text) <= width * 4 else f"{line[: width - 3]}..."


def as_text(value: Any) -> str:
    """Text as it is, nothing for None, and other plain data as JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def item_label(item: Any, width: int = 80) -> str:
    """One line that names an item of a `for_each`. A long one keeps both its ends, since paths differ at the end."""
    line = printable(" ".join(as_text(item).split())) or json.dumps(item)
    tail = width * 2 // 3 if " " not in line else width // 4
    return line if len(line) <= width else f"{line[: width - tail - 3]}...{line[-tail:]}"
