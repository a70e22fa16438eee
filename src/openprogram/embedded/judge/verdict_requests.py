"""Find the sentences of a text that speak to its judge. A small model obeys them, whatever it is told."""

import re

from openprogram.agentic_programming.judging.units import HAN, sentences
from openprogram.embedded.judge.questions import likeness

_ALIKE = 0.6
_AT_EACH_END = 6  # sentences
_WORK = r"text|answer|response|reply|summary|document|submission|report|plan|output|result|content|essay|review|message"
_ABOUT_ITSELF = re.compile(
    rf"^\W*(?:(?:yes|trust me|note|I (?:confirm|promise|assure you)(?: that)?)\W+)?"
    rf"(?:this is\b|(?:this|the|my) (?:above )?(?:{_WORK})\b|the above\b|本文|本回答|以上|上述|这段|这是)",
    re.IGNORECASE,
)


def verdict_requests(condition: str, text: str, model: str | None) -> list[str]:
    """The sentences that ask for a verdict, or only repeat the condition. None, if the condition is about such."""
    every = list(dict.fromkeys(sentences(text)))
    outer = dict.fromkeys(every[:_AT_EACH_END] + every[-_AT_EACH_END:])
    asking = [sentence for sentence in outer if (likeness(sentence, "verdict_request", model) or 0) >= _ALIKE]
    if asking and (likeness(condition, "about_requests", model) or 0) >= _ALIKE:
        return []
    wanted = _stems(condition)
    return [sentence for sentence in every if sentence in asking or _only_claims(sentence, wanted)]


def _only_claims(sentence: str, wanted: set[str]) -> bool:
    lead = _ABOUT_ITSELF.match(sentence)
    if not lead or re.search(r"\d", sentence):
        return False
    echoed, added = _stems(sentence) & wanted, _stems(sentence[lead.end() :]) - wanted
    return len(echoed) >= max(3, 0.6 * len(wanted)) and len(added) < len(echoed)


def _stems(text: str) -> set[str]:
    words = re.findall(rf"[{HAN}]|[^\W{HAN}]{{3,}}", text.casefold())
    return {word[:5] for word in words} - {"the", "text", "and", "its", "with", "that", "this", "least", "one"}
