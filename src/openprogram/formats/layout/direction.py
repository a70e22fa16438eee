"""Right-to-left text: from the order in which it is shown to the order in which it is read."""

import itertools
import re
from collections.abc import Iterator

from openprogram.formats.layout.pieces import WORD_GAP, Phrase, Piece

# Hebrew, Arabic and their neighbours, without Arabic's digits and what parts them.
_LETTERS = "\u0590-\u05ff\u0610-\u061a\u0620-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdcf\ufdf0-\ufdff\ufe70-\ufefc"
RIGHT_TO_LEFT = re.compile(f"[{_LETTERS}]")

_ALPHANUMERIC = f"[^\\W{_LETTERS}]"
_SIGN = "$£¥€₪#"
RUN = re.compile(
    f"(?P<reversed>[{_LETTERS}]+)"
    f"|(?:(?<![\\w{_LETTERS}])[-+−](?=\\d))?[{_SIGN}]?{_ALPHANUMERIC}+"
    f"(?:(?:[-.,:/@+'’&=?\u066b\u066c]|://){_ALPHANUMERIC}+)*[%°{_SIGN}]?|.",
    re.DOTALL,
)
"""Parts a word, as it is shown, into runs that each have one direction."""

_LEFT_TO_RIGHT = re.compile(f"[^\\W\\d_{_LETTERS}]")
_ARABIC = re.compile("[\u0620-\u06ff\ufb50-\ufefc]")
_HYPHENATED_NUMBER = re.compile(r"\d+(-\d+)+")
_BRACKETS = {bracket: pair for pair in ("()", "[]", "{}") for bracket in pair}


def is_right_to_left(text: str, otherwise: bool, share: float = 0.4) -> bool:
    """Whether more than this share of its letters are of such a script. `otherwise` is for a text with no letters."""
    if text.isascii() or not RIGHT_TO_LEFT.search(text):
        return otherwise and not _LEFT_TO_RIGHT.search(text)
    count = len(RIGHT_TO_LEFT.findall(text))
    return count > share * (count + len(_LEFT_TO_RIGHT.findall(text)))


def in_reading_order(phrase: Phrase, is_reversed: bool) -> list[Piece]:
    """Undoes Unicode's bidirectional algorithm. `is_reversed` is the direction of the text around the phrase."""
    if phrase.text.isascii() or not RIGHT_TO_LEFT.search(phrase.text):
        return phrase.pieces
    pieces = phrase.pieces
    kinds = "".join(map(_kind, pieces))
    letters = kinds.replace("n", "").replace(" ", "")
    is_reversed = is_reversed or letters[0] == letters[-1] == "R"
    for found in re.finditer("(?<=[Ln])n", kinds):
        if _touches(pieces, found.start()):
            kinds = f"{kinds[: found.start()]}j{kinds[found.end() :]}"
    order = list(range(len(pieces)))
    # Each embedded run is turned by itself. A number goes with the Latin word on its left.
    if not is_reversed:
        for span in re.finditer("R([Rnj ]*R)?", kinds):
            order[span.start() : span.end()] = _turned(order[span.start() : span.end()], span[0])
    else:
        order = _turned(order, kinds)
    return list(_mended(pieces, order))


def _kind(piece: Piece) -> str:
    """R or L for letters of either direction, n for a number, and else a space. A number that is joined on is j."""
    if RIGHT_TO_LEFT.search(piece.text):
        return "R"
    if _LEFT_TO_RIGHT.search(piece.text):
        return "L"
    return "n" if any(map(str.isdigit, piece.text)) else " "


def _turned(order: list[int], kinds: str) -> list[int]:
    for span in re.finditer("L([Lnj ]*L)?j*(nj*)?|nj+", kinds):
        order[span.start() : span.end()] = order[span.start() : span.end()][::-1]
    return order[::-1]


def _mended(pieces: list[Piece], order: list[int]) -> Iterator[Piece]:
    """The pieces in this order, where `may_join` tells of the piece that is read before."""
    joins = [False]
    lowest = highest = order[0]
    for before, index in itertools.pairwise(order):
        # Around an embedded run, the space that parts two pieces lies at the edge of all that was read so far.
        if abs(index - before) == 1:
            border = max(index, before)
        else:
            border = lowest if index < lowest else min(highest + 1, index)
        joins.append(_touches(pieces, border))
        lowest = min(lowest, index)
        highest = max(highest, index)
    depth = 0
    is_after_arabic = False
    for index, is_joined, is_followed in zip(order, joins, [*joins[1:], False], strict=True):
        text = pieces[index].text
        if text in _BRACKETS:  # files and PDFium differ on whether a bracket is stored as it is shown
            opens = is_followed if is_joined != is_followed else depth == 0
            depth = depth + 1 if opens else max(depth - 1, 0)
            text = _BRACKETS[text][not opens]
        elif is_after_arabic and _HYPHENATED_NUMBER.fullmatch(text):
            text = "-".join(reversed(text.split("-")))
        if _kind(pieces[index]) in "RL":
            is_after_arabic = bool(_ARABIC.search(text))
        yield pieces[index]._replace(text=text, may_join=is_joined)


def _touches(pieces: list[Piece], index: int) -> bool:
    left = pieces[index - 1]
    right = pieces[index]
    return right.may_join and right.x - left.x - left.width < WORD_GAP * max(left.height, right.height)
