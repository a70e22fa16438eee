"""Tells running text from the cells of a table: its lines are full, and a sentence runs on from one to the next."""

import itertools
import re

from openprogram.formats.layout.direction import RIGHT_TO_LEFT
from openprogram.formats.layout.pieces import Phrase

UNSPACED = re.compile("[\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")
"""Scripts with no spaces between their words."""

_WORD = re.compile(r"[^\W\d_]{2,}")
_PUNCTUATION = re.compile(r"[.,;](?!\d)|[،。，、]")
_SENTENCE_END = re.compile(r"[^\W\d_]{3}[.!?] [^\W\d_]")
_ENDS = tuple(".:!?。：！？")


def word_count(text: str) -> int:
    return len(_WORD.findall(text)) + len(UNSPACED.findall(text)) // 2


def is_full(line: Phrase, following: Phrase, width: float) -> bool:
    """Whether the next line's first word would not have fitted, with a margin for text that was wrapped by count."""
    first = following.pieces[-1 if RIGHT_TO_LEFT.search(following.text) else 0]
    word = first.width * len(first.text.split()[0]) / len(first.text)
    if UNSPACED.match(first.text):
        word = first.height
    return line.right - line.left + word + line.height > 0.85 * width


def runs_on(line: Phrase, following: Phrase) -> bool:
    if following.top - line.bottom > 1.6 * line.height:
        return False
    if RIGHT_TO_LEFT.search(following.text):  # its pieces are not yet in reading order
        return not line.text.startswith(_ENDS) and not line.pieces[0].text.endswith(_ENDS)
    return starts_mid_sentence(following) and not line.text.endswith(_ENDS)


def starts_mid_sentence(line: Phrase) -> bool:
    """In a script with no capitals, any line may."""
    start = line.text.lstrip("(\"'“‘«")[:1]
    return start.isalpha() and not start.isupper()


def is_wordy(lines: list[Phrase]) -> bool:
    """Whether the lines have several words each, and few figures."""
    text = " ".join(line.text for line in lines)
    return word_count(text) >= 1.8 * len(lines) and sum(map(str.isdigit, text)) < 0.2 * len(text)


def has_punctuation(lines: list[Phrase]) -> bool:
    return any(_PUNCTUATION.search(line.text) for line in lines)


def has_inner_full_stop(lines: list[Phrase]) -> bool:
    return any(_SENTENCE_END.search(line.text) for line in lines)


def flow_of(lines: list[Phrase]) -> float:
    """The share of these lines of a column that are full and run on."""
    if len(lines) < 2 or not is_wordy(lines):
        return 0
    widths = sorted(line.right - line.left for line in lines)
    width = widths[len(widths) * 9 // 10]
    full = [pair for pair in itertools.pairwise(lines) if is_full(*pair, width)]
    count = sum(runs_on(*pair) for pair in full)
    if count and has_inner_full_stop(lines):
        # Sentences that end inside a line are not cells, so a capital may be a name's or a German noun's.
        count = max(count, sum(not line.text.endswith(_ENDS) for line, _ in full))
    return count / (len(lines) - 1)
