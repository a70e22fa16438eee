"""The words that ask for a typed reply. They are in each record's key, so a provider rewords only what it sends."""

import json
from dataclasses import replace
from typing import Any

from openprogram.core.protocol import ModelRequest

ASK_FOR_JSON = "Give your final answer as JSON alone"
_ASK_FOR_SCHEMA = f"{ASK_FOR_JSON}, fitting this schema: "
_COMPLAINT = "That does not fit the schema: "

BEGIN_WITH_VERDICT = "Begin with YES or NO."
REPLY_WITH_OPTION = "Reply with one of these options."
MUST_BEGIN = "Your reply must begin with one of:"
_IN_JSON = {
    BEGIN_WITH_VERDICT: "Reply in JSON, with YES or NO as the verdict.",
    REPLY_WITH_OPTION: "Reply in JSON, with one of these options and a reason.",
    MUST_BEGIN: "Your reply's first value must be one of:",
}


def instruction(schema: dict[str, Any]) -> str:
    """What ends the system message."""
    return _ASK_FOR_SCHEMA + json.dumps(schema, ensure_ascii=False, separators=(",", ":"))


def complaint(problems: str) -> str:
    return f"{_COMPLAINT}{problems}. Reply with the corrected JSON alone."


def is_instructed(request: ModelRequest) -> bool:
    first = request.messages[0]
    return request.schema is not None and first.role == "system" and _ASK_FOR_SCHEMA in first.text


def is_second_try(request: ModelRequest) -> bool:
    return is_instructed(request) and request.messages[-1].text.startswith(_COMPLAINT)


def is_judgment(request: ModelRequest) -> bool:
    """Whether the request asks for a verdict or a route in the judge's words, or in their form for JSON."""
    endings = [words for plain in (BEGIN_WITH_VERDICT, REPLY_WITH_OPTION) for words in (plain, _IN_JSON[plain])]
    return bool(request.choices) and any(words in request.messages[-1].text for words in endings)


def reworded(request: ModelRequest, words: str) -> ModelRequest:
    """The request with these words in place of its instruction, if it has one."""
    if not is_instructed(request):
        return request
    system, *others = request.messages
    authors_part = system.text.rpartition(_ASK_FOR_SCHEMA)[0]
    return replace(request, messages=(replace(system, text=authors_part + words), *others))


def choice_in_json(request: ModelRequest) -> ModelRequest:
    """A request for one of its choices, asking for JSON. Only our own words, after the judged text, change."""
    *earlier, last = request.messages
    text, end, question = last.text.rpartition("</text>")
    for plain, in_json in _IN_JSON.items():
        question = question.replace(plain, in_json)
    return replace(request, messages=(*earlier, replace(last, text=text + end + question)))
