"""Small questions for a small model: each has its own examples, which stay cached, and a constrained reply."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from openprogram.agentic_programming.asking import ask
from openprogram.core.protocol import Message, ModelRequest
from openprogram.errors import ModelError

_MAX_TOKENS = 200


class PlanRejected(Exception):
    """The task is not of the kind that was tried. It may be of the kind `instead`."""

    def __init__(self, reason: str, instead: str = "") -> None:
        super().__init__(reason)
        self.instead = instead


def weigh(question: str, text: str, choices: Iterable[str]) -> dict[str, float]:
    """The probability of each choice."""
    reply = ask(replace(_request(question, text), choices=tuple(choices))).reply
    return reply.probabilities or {reply.text.strip(): 1.0}


def fill(question: str, text: str, form: str) -> re.Match[str]:
    """A reply that matches the regular expression `form`."""
    grammar = "%llguidance {}\nstart: /" + form + "/"
    try:
        reply = ask(replace(_request(question, text), grammar=grammar, max_tokens=_MAX_TOKENS)).reply.text
    except ModelError as error:
        raise PlanRejected(str(error)) from None
    if found := re.fullmatch(form, reply):
        return found
    raise PlanRejected(f"the model's reply was of no use: {reply!r}")


def one_of(texts: Iterable[str]) -> str:
    """A regular expression for exactly these texts, which Python and llguidance read alike."""
    escaped = (re.sub(r"[\x00-/:-@\[-`{-\x7f]", lambda found: f"\\x{ord(found[0]):02x}", text) for text in texts)
    return f"(?:{'|'.join(escaped)})"


def _request(question: str, text: str) -> ModelRequest:
    """In a question's file, a blank line precedes each example, and `> ` the lines that the user says."""
    file = Path(__file__).parent / "prompts" / f"{question}.txt"
    instructions, *examples = file.read_text(encoding="utf-8").strip().split("\n\n")
    messages = [Message("system", instructions)]
    for example in examples:
        lines = example.split("\n")
        asked = [line[2:] for line in lines if line.startswith("> ")]
        messages += [Message("user", "\n".join(asked)), Message("assistant", "\n".join(lines[len(asked) :]))]
    return ModelRequest((*messages, Message("user", text)), role="planner", fixed_messages=len(messages))
