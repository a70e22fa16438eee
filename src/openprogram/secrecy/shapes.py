"""What a value looks like: made by a random generator, an identifier, or a blank to fill in."""

import math
import re
from collections import Counter

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)

_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_DIGIT_BY_LETTER = re.compile(r"(?<=\d)[A-Za-z]|(?<=[A-Za-z])\d")
_TEMPLATE = re.compile(r"\$[{(]|^\$[A-Za-z_]+$|\{\w*\}|\{\{|^<.*>$|^%\w+%$|%\(?\w*\)?s$|^\W+$|\.\.\.|MASKED_SECRET")
_EXAMPLE = re.compile(
    r"your|example|change.?(me|this|it)|replace|placeholder|dummy|redacted|xxxx|\*\*\*"
    r"|^(my|the|test|some|fake)?[_-]?(pass(w(or)?d)?|pwd?|secret|token|(api|secret)?[_-]?key)$"
    r"|^(true|false|null|none|yes|no|on|off|str|string|required|optional|enabled|disabled|todo)$",
    re.IGNORECASE,
)


def entropy(text: str) -> float:
    """Bits for each character."""
    return -sum(count * math.log2(count / len(text)) for count in Counter(text).values()) / len(text)


def is_random(value: str) -> bool:
    """Words, names and versions have long stretches of one kind of character. A generated value has not."""
    parts = _PART.findall(value)
    if len(parts) < 5 or len(set(value)) < 7:
        return False
    mean_length = sum(map(len, parts)) / len(parts)
    mixes = len(_DIGIT_BY_LETTER.findall(value))
    if mixes >= 4:
        return mean_length < 4.5
    separators = sum(map(value.count, "_-./:"))
    return mean_length < 2.8 and separators * 3 < len(parts)


def is_blank(value: str) -> bool:
    """Whether it only shows where a secret would go, as `${TOKEN}` and `your-key-here` do."""
    return bool(_TEMPLATE.search(value) or (_EXAMPLE.search(value) and not is_random(value)))
