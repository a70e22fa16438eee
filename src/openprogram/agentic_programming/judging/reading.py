"""Finding the verdict in a reply. It must come first: a word further on decides nothing."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from openprogram.agentic_programming.calls.asking import ask, unusable
from openprogram.agentic_programming.calls.reasoning import after_reasoning
from openprogram.core.protocol import Message, ModelRequest
from openprogram.core.typed_replies import MUST_BEGIN
from openprogram.errors import JudgmentError

_LEADING_MARKUP = re.compile(r"```\w*\n|</?\w+>|\\(?:boxed|text)\{|(?![-+.]\d)[\W_]")
_EMPHASIS = re.compile(r"[*`]")
# These two are compiled when first used: their range takes 10 ms, which every start would pay.
_SAME_WORD = r"(?i:[a-z0-9]|[-'’_/][a-z0-9]|[^\W\d_](?<![\u2e80-\U0003ffff]))"
# What makes a longer name of an option, as in C#, Node.js, A- and New York City.
_SAME_NAME = rf"{_SAME_WORD}|[#+&@%=^~$]|[.:][A-Za-z0-9]|,\d|-(?:-|$)| [A-Z0-9&+]"
# After a very short option, this is a sentence that only begins alike: "C sharp", "A good fit", "No issues".
_SENTENCE = re.compile(r" (?!because\b|since\b)[a-z]")
_VERDICT_KEYS = ("verdict", "answer", "choice", "option", "value")
_FORMULA = re.compile(r"^\W{0,4}formula\W{0,4}:(.*)", re.IGNORECASE | re.MULTILINE)
_CLOSE = 0.8


@dataclass(frozen=True)
class Verdict:
    """`reason` goes to the retry. `history` is only for the record, and says why the model was asked again."""

    holds: bool
    reason: str
    confidence: float | None = None
    doubtful: bool = False
    history: str = ""


@dataclass(frozen=True)
class Decision:
    """A clear reply. `formula` is the model's account of what Python could measure, if it gave one."""

    choice: str
    reason: str = ""
    formula: str = ""
    probabilities: dict[str, float] | None = None
    stated_confidence: float | None = None

    @property
    def confidence(self) -> float | None:
        """By the token probabilities, or else by the model's own word."""
        return (self.probabilities or {}).get(self.choice, self.stated_confidence)

    @property
    def is_close(self) -> bool:
        return self.confidence is not None and self.confidence < _CLOSE

    @property
    def percent_sure(self) -> str:
        """For the end of a reason."""
        return f" {self.confidence:.0%} sure" if self.confidence else ""


def decide(request: ModelRequest) -> Decision:
    """One of the request's choices. An unclear reply is asked again once."""
    answers = []
    for _ in range(2):
        answers.append(ask(request))
        reply = answers[-1].reply
        if found := read_choice(reply.text, request.choices):
            choice, rest = found
            reason, *after_reason = _FORMULA.split(rest)
            formula = after_reason[0] if after_reason else ""
            return Decision(choice, reason.strip(), formula.strip("`* "), reply.probabilities, reply.confidence)
        again = f"{request.messages[-1].text}\n{MUST_BEGIN} {', '.join(request.choices)}"
        request = replace(request, messages=(*request.messages[:-1], Message("user", again)))
    message = f"The model twice gave no clear verdict. It said: {answers[-1].reply.text[:200]!r}"
    raise unusable(JudgmentError(message), *answers)


def read_choice(reply: str, choices: Sequence[str]) -> tuple[str, str] | None:
    """The choice that the reply begins with, and the rest of the reply. None if it is unclear."""
    text = after_reasoning(reply).strip()
    for candidate in (text, _EMPHASIS.sub("", text)):
        if found := _at_start(_from_json(candidate) or candidate, choices):
            return found
    return None


def _from_json(text: str) -> str | None:
    try:
        value = json.loads(text.strip("`").removeprefix("json"))
    except (ValueError, RecursionError):
        return None
    if not isinstance(value, dict):
        return None
    keys = [key for key in _VERDICT_KEYS if isinstance(value.get(key), str)]
    if not keys:
        return None
    formula = f"\nformula: {value['formula']}" if value.get("formula") else ""
    return f"{value[keys[0]]}\n{value.get('reason') or ''}{formula}"


def _at_start(text: str, choices: Sequence[str]) -> tuple[str, str] | None:
    longest_first = sorted(choices, key=len, reverse=True)
    patterns = [re.compile(r"\s+".join(map(re.escape, choice.split())), re.IGNORECASE) for choice in longest_first]
    goes_on = re.compile(_SAME_WORD if set(choices) == {"YES", "NO"} else _SAME_NAME)
    position = 0
    while True:
        for choice, pattern in zip(longest_first, patterns, strict=True):
            found = pattern.match(text, position)
            if found and not goes_on.match(text, found.end()):
                if len(choice) <= 2 and found[0] != "NO" and _SENTENCE.match(text, found.end()):
                    return None
                return choice, re.sub(r"^(?:</\w+>|[\W_])+", "", text[found.end() :]).strip()
        markup = _LEADING_MARKUP.match(text, position)
        if not markup:
            return None
        position = markup.end()
