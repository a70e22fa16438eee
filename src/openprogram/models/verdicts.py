"""What a provider adds to a verdict or a route: a limit on the reply, and the question of how sure the model is.

Neither is in the request that the judge makes, so neither is in a record's key.
"""

import json
import re
from dataclasses import replace

from openprogram.core.protocol import ModelRequest, Reply
from openprogram.core.typed_replies import is_judgment

CONFIDENCE = "confidence"
CONFIDENCE_SCHEMA = {"type": "number", "description": "The probability, from 0 to 1, that the answer is right."}

_HOW_SURE = "the probability, from 0 to 1, that your answer is right."
_ASK_IN_JSON = f'After the other fields, add "{CONFIDENCE}": {_HOW_SURE}'
_ASK_IN_WORDS = f'End with a line "Confidence: P", where P is {_HOW_SURE}'
_NUMBER = re.compile(r"(\d{1,3}(?:[.,]\d{1,20})?|\.\d{1,20}) ?(%?)")
_STATED = re.compile(
    rf"(?:^|(?<=[\s.,;]))[(*_`]{{0,3}}confidence[*_`]{{0,3}} ?[:=][*_` ]{{0,4}}({_NUMBER.pattern})[)*_`. \r]{{0,5}}$",
    re.IGNORECASE | re.MULTILINE,
)
_USUAL_ROOM = 4096
# The limit includes reasoning. Claude's budgets for these two efforts are 10,000 and 16,384 tokens.
_ROOM_BY_EFFORT = {"medium": 16_384, "high": 24_576, "xhigh": None, "max": None}


class OutputLimit:
    """For one model. Some services count a request's limit against the quota, or else the model's maximum."""

    def __init__(self) -> None:
        self._longest = 0

    def applied(self, request: ModelRequest) -> ModelRequest:
        """The request itself, unless it is a verdict or a route with more room than it needs."""
        room = _ROOM_BY_EFFORT.get(request.effort or "", _USUAL_ROOM)
        if not request.choices or room is None:
            return request
        room = max(room, 2 * self._longest)
        return request if request.max_tokens and request.max_tokens <= room else replace(request, max_tokens=room)

    def note(self, request: ModelRequest, reply: Reply) -> None:
        """A model that reasons at length gets more room, so that it is not cut off and paid twice each time."""
        if request.choices and not reply.cut_off:
            self._longest = max(self._longest, reply.output_tokens)


def asking_how_sure(request: ModelRequest, *, in_json: bool) -> ModelRequest:
    """Every model is asked, since only its reply shows whether a server gives token probabilities."""
    if not is_judgment(request):
        return request
    *earlier, last = request.messages
    question = _ASK_IN_JSON if in_json else _ASK_IN_WORDS
    return replace(request, messages=(*earlier, replace(last, text=f"{last.text}\n{question}")))


def with_stated_confidence(reply: Reply) -> Reply:
    """The reply with how sure it says it is. A line that says so is taken out of its text."""
    text = reply.text
    answer_start = max(0, text.rfind("</think>"))
    if lines := [found for found in _STATED.finditer(text, answer_start) if found.start()]:
        rest = text[: lines[-1].start()] + text[lines[-1].end() :]
        return replace(reply, text=rest.rstrip(), confidence=_probability(lines[-1][1]))
    answer = text[answer_start:].removeprefix("</think>").strip().strip("`").removeprefix("json")
    try:
        return replace(reply, confidence=_probability(str(json.loads(answer)[CONFIDENCE])))
    except (ValueError, RecursionError, LookupError, TypeError):
        return reply


def _probability(stated: str) -> float | None:
    """Models give a percentage too."""
    found = _NUMBER.fullmatch(stated.strip())
    if not found:
        return None
    number = float(found[1].replace(",", "."))
    if found[2] or number > 1:
        number /= 100
    return number if number <= 1 else None
