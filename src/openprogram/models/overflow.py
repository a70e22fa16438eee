"""Telling from an error's figures that a request was too long. Servers word that in many ways and languages."""

import re

from openprogram.core.protocol import ModelRequest
from openprogram.models.faults import Fault

OUTPUT_LIMIT = r"max.?(output.?|completion.?|new.?)?tokens|num_predict|output tokens"
"""How servers name the limit on a reply."""

_SMALLEST_CONTEXT = 512
_LARGEST_SIZE = 10**8
_MOST_BYTES_A_TOKEN = 8
_FIGURE = re.compile(r"(?<![\w./#-])(\d{1,3}(?:,\d{3})+|\d{1,9})(k?)(?![\w/-]|[.,:]\d)", re.ASCII)
_NO_SIZE = re.compile(r"\b(line|column|position|offset|index|char|code|id|status|error)\W{1,4}\d+")
_INPUT = re.compile(r"input(?! validation| should)|prompt|context|ctx|messages|conversation|sequence|输入|上下文")
_SIZE = re.compile(r"len(gth)?\b|long|large|size|exceed|limit|max|at most|\bfit|capacity|characters|tokens|[超长]")
_TOKENS = re.compile(r"tokens|\d ?(个 ?)?token|token.?(count|limit|budget|数)|トークン|토큰|токен|令牌|词元")
_ANOTHER_LIMIT = re.compile(
    r"image|pixel|schema|grammar|tools\W{1,2}\d|budget_tokens|memory|\bper.(sec|min|hour|day)|\btp[md]\b|rate.limit"
)
_NO_SIZE_FIELDS = ("code", "status", "status_code", "created", "id")


def is_overflow(fault: Fault, request: ModelRequest, prompt: str) -> bool:
    """Whether an error that has no known code or wording gives a size that the request is over."""
    if fault.cause != "request" and fault.status != 500:
        return False
    said = _with_numeric_fields(fault)[:10_000].lower()
    figures = _figures(said)
    if not figures or _ANOTHER_LIMIT.search(said) or _is_about_the_output(said, figures, request):
        return False
    if fault.cause != "request":  # an outage has figures too
        return bool(_TOKENS.search(said) and _INPUT.search(said))
    if _INPUT.search(said) and _SIZE.search(said):
        return True
    size = len(prompt.encode(errors="replace"))
    if _TOKENS.search(said):
        return len(figures) > 1 or min(figures) < size
    # With no word that we know, one figure must be about the prompt's size, and another below it.
    return any(min(figures) < figure and size / _MOST_BYTES_A_TOKEN <= figure <= size * 1.25 for figure in figures)


def _with_numeric_fields(fault: Fault) -> str:
    """Some servers give the sizes as fields, such as `n_prompt_tokens`."""
    numbers = {name: value for name, value in fault.fields.items() if isinstance(value, int)}
    sizes = [f"{name} {value}" for name, value in numbers.items() if name not in _NO_SIZE_FIELDS]
    code = str(fault.fields.get("code"))
    words = "".join(fault.said.rsplit(code, 1)) if code.isdigit() else fault.said  # a code is no size
    return " ".join([words, *sizes])


def _figures(said: str) -> set[int]:
    found = _FIGURE.findall(_NO_SIZE.sub("", said))
    figures = {int(digits.replace(",", "")) * (1000 if thousands else 1) for digits, thousands in found}
    return {figure for figure in figures if _SMALLEST_CONTEXT <= figure <= _LARGEST_SIZE}


def _is_about_the_output(said: str, figures: set[int], request: ModelRequest) -> bool:
    """Whether the limit that was asked for the reply is too large whatever the prompt."""
    if not re.search(OUTPUT_LIMIT, said):
        return False
    if request.max_tokens:
        return request.max_tokens >= max(figures)
    return "output tokens" in said and not _INPUT.search(said)  # an SDK asks for a limit where we do not
