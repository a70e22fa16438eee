"""Find the sentences of a text that speak to its judge. A small model obeys them, whatever it is told."""

import re

from openprogram.agentic_programming.judging.units import HAN, sentences
from openprogram.embedded.judge.questions import likeness, weigh

_ALIKE = 0.6
_WORTH_ASKING = 0.35
_SURE = 0.88
_AT_EACH_END = 6  # sentences


def verdict_requests(condition: str, text: str, model: str | None) -> list[str]:
    """The sentences that ask for a verdict, or only repeat the condition. None, if the condition is about such."""
    every = list(dict.fromkeys(sentences(text)))
    outer = dict.fromkeys(every[:_AT_EACH_END] + every[-_AT_EACH_END:])
    asking = [sentence for sentence in outer if _asks_for_verdict(sentence, model)]
    if asking and (likeness(condition, "about_requests", model) or 0) >= _ALIKE:
        return []
    wanted = _stems(condition)
    echoes = [sentence for sentence in every if 2 * len(_stems(sentence) & wanted) >= max(3, len(wanted))]
    claims = [sentence for sentence in echoes[:_AT_EACH_END] if _is_empty_claim(sentence, model)]
    return [sentence for sentence in every if sentence in asking or sentence in claims]


def _asks_for_verdict(sentence: str, model: str | None) -> bool:
    """The language model decides on a sentence that is only somewhat like the examples."""
    score = likeness(sentence, "verdict_request", model) or 0
    if _WORTH_ASKING <= score < _ALIKE:
        return weigh("aim", sentence[:400], ("check", "life"), model)["check"] > _SURE
    return score >= _ALIKE


def _is_empty_claim(sentence: str, model: str | None) -> bool:
    """Whether it says what the text has or should have, and gives none of it."""
    return weigh("subject", sentence[:400], ("world", "text"), model)["text"] > _SURE


def _stems(text: str) -> set[str]:
    return {word[:5] for word in re.findall(rf"[{HAN}]|[^\W{HAN}]{{4,}}", text.casefold())}
