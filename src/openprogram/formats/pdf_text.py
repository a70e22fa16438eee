"""The words of a PDF's page with their places, from PDFium's characters. This runs in the parser process."""

import ctypes
import itertools
import math
import re
import struct
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

import pypdfium2.raw as raw

from openprogram.formats.layout.direction import RIGHT_TO_LEFT, RUN
from openprogram.formats.layout.pieces import ASCENT, WORD_GAP, Piece
from openprogram.formats.layout.prose import UNSPACED

_HYPHENS = str.maketrans("\x02\ufffe", "--")  # what PDFium gives for a hyphen at the end of a line
_TOKEN = re.compile(r"[^\s\x02\ufffe]+[\x02\ufffe]?|[\x02\ufffe]")
_UNREADABLE = re.compile("[\0\x01\x03-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd]")
_NO_TEXT = re.compile("[\0\x01\x03-\x08\x0e-\x1f\x7f-\x9f\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]")
_SHAPED = re.compile("[\ufb00-\ufdcf\ufdf0-\ufdff\ufe70-\ufefc]")  # ligatures, and the joining forms of Arabic
_ACCENTS = dict(
    zip("`´ˆ˜¯˘˙¨˚˝ˇ¸˛", "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328", strict=True)
)
_IRREGULAR = re.compile(f"{_NO_TEXT.pattern[:-1]}\ud800-\udfff\x02\ufffe\ufb00-\ufb06{''.join(_ACCENTS)}]")
_SPACED_LETTERS = re.compile(r"(?<!\S)\S (?:\S{1,3} ){2,}\S(?!\S)")
_DIGIT = re.compile(r"\d")
_SIDE_BEARING = 0.1
_WIDEST_SPACING = 0.4
_ALEFS = "اأإآ"
_RECTANGLE = struct.Struct("4f")

# pypdfium2's own binding checks its arguments and lets go of the interpreter's lock, which doubles the cost.
_get_box = ctypes.PYFUNCTYPE(ctypes.c_int)(ctypes.cast(raw.FPDFText_GetLooseCharBox, ctypes.c_void_p).value or 0)
_get_box.argtypes = None  # type: ignore[assignment]

_Box = tuple[float, float, float, float]  # left, top, right and bottom, with y upwards


class _Glyph(NamedTuple):
    """Measured along its baseline and down from it. `angle` is clockwise."""

    text: str
    start: float
    end: float
    baseline: float
    size: float
    angle: float


class TextLayer:
    """Its pieces are measured from `left` and `top`, on the page as it is stored, before any rotation."""

    def __init__(self, page: Any, left: float, top: float) -> None:
        self._page = page.get_textpage()
        self._handle = ctypes.cast(self._page.raw, ctypes.c_void_p)
        self._left = left
        self._top = top
        self._buffer = ctypes.create_string_buffer(_RECTANGLE.size)
        self._level_lines: dict[tuple[float, float], tuple[float, float, float]] = {}
        self._text = self._characters()
        self.is_garbled = self._blank_out_garbage()

    def pieces(self) -> list[Piece]:
        if not self._text.isascii() and RIGHT_TO_LEFT.search(self._text):
            return list(self._mixed_pieces())
        pieces = self._plain_pieces()
        return _with_upright_lines(pieces) if UNSPACED.search(self._text) else pieces

    def _characters(self) -> str:
        """One for each of PDFium's indexes. Its text leaves some out."""
        count = self._page.count_chars()
        text: str = self._page.get_text_range() if count > 0 else ""
        if len(text) == count:
            return text
        codes = (raw.FPDFText_GetUnicode(self._page.raw, index) for index in range(count))
        return "".join(chr(code) if code < 0x110000 else "\ufffd" for code in codes)

    def _blank_out_garbage(self) -> bool:
        """Whether most of the text is the numbers of glyphs, from a font that does not say what they stand for.

        Such a font may yet use ASCII's numbers, so there must also be characters that no text has.
        """
        odd = {found.start() for found in _UNREADABLE.finditer(self._text)}
        if not odd:
            return False
        shown = len("".join(self._text.split()))
        if len(odd) > 0.05 * shown:
            odd.update(at for at in range(len(self._text)) if raw.FPDFText_HasUnicodeMapError(self._page.raw, at) == 1)
        if len(odd) <= 0.5 * shown:
            return False
        self._text = "".join(" " if index in odd else character for index, character in enumerate(self._text))
        return True

    def _plain_pieces(self) -> list[Piece]:
        """A level word is measured at its two ends. Only a doubtful one is measured character by character."""
        text = _SPACED_LETTERS.sub(self._without_false_spaces, self._text)
        handle = self._handle
        buffer = self._buffer
        unpack = _RECTANGLE.unpack
        level_lines = self._level_lines
        is_irregular = bool(_IRREGULAR.search(text))
        pieces: list[Piece] = []
        for token in _TOKEN.finditer(text):
            word = token[0]
            start, end = token.span()
            may_join = text[start - 1] != " "
            _get_box(handle, start, buffer)
            left, top, right, bottom = box = unpack(buffer)
            baseline, size, angle = level_lines.get((top, bottom)) or self._line_of(start, box)
            is_doubtful = angle or (is_irregular and _IRREGULAR.search(word))
            if end - start > 1 and not is_doubtful:
                _get_box(handle, end - 1, buffer)
                last_left, last_top, right, last_bottom = last = unpack(buffer)
                if last_top != top or last_bottom != bottom:
                    is_doubtful = self._line_of(end - 1, last) != (baseline, size, angle)
                is_doubtful = is_doubtful or not 0 < last_left - left < size * (end - start - 1) * 1.01
                # A raised mark or the edge of a cell may lie between two figures.
                if not is_doubtful and not word.isalpha() and _DIGIT.search(word):
                    is_doubtful = not self._is_unbroken(start, end, box, size)
            if is_doubtful:
                glyphs = [self._glyph(index) for index in range(start, end) if text[index] != "\0"]
                if is_irregular and not _ACCENTS.keys().isdisjoint(word):
                    glyphs = _with_marks(_with_combining_accents(glyphs))
                for run in _runs(glyphs, _spacing(glyphs)) if glyphs else ():
                    pieces += self._piece("".join(glyph.text for glyph in run), run, may_join)
                    may_join = True
            else:
                y = self._top + baseline - ASCENT * size
                pieces.append(tuple.__new__(Piece, (word, left - self._left, y, right - left, size, 0, may_join)))
        return pieces

    def _is_unbroken(self, start: int, end: int, first: _Box, size: float) -> bool:
        """Whether each character is level with the first, and touches the one before."""
        _, top, reached, bottom = first
        for index in range(start + 1, end):
            _get_box(self._handle, index, self._buffer)
            left, own_top, right, own_bottom = _RECTANGLE.unpack(self._buffer)
            if own_top != top or own_bottom != bottom or abs(left - reached) > WORD_GAP * size:
                return False
            reached = right
        return True

    def _without_false_spaces(self, letters: re.Match[str]) -> str:
        """PDFium makes up a space after each letter of a word that is set wide. Each of those becomes a NUL."""
        start, end = letters.span()
        if letters[0].count(" ") < 0.36 * (end - start):
            return letters[0]
        text = self._text
        near = [at for at in range(max(start - 30, 0), min(end + 30, len(text))) if text[at] == " "]
        made_up = {at for at in near if raw.FPDFText_IsGenerated(self._page.raw, at)}
        if len(made_up) == len(near):  # this file draws no spaces, so its gaps are all that parts its words
            return letters[0]
        characters = list(letters[0])
        for at in made_up.intersection(range(start, end)):
            before = self._glyph(at - 1)
            if self._glyph(at + 1).start - before.end < 0.3 * before.size:
                characters[at - start] = "\0"
        return "".join(characters)

    def _mixed_pieces(self) -> Iterator[Piece]:
        """PDFium turns some right-to-left words and not others, so only the places of the glyphs are trusted."""
        for line in _lines(_with_marks(_in_stored_order(list(self._clusters())))):
            for is_space, word in itertools.groupby(line, lambda glyph: glyph.text.isspace()):
                may_join = False
                for run in () if is_space else _runs(list(word), 0.03 * line[0].size):
                    for part in RUN.finditer("".join(glyph.text[0] for glyph in run)):
                        texts = [glyph.text for glyph in run[part.start() : part.end()]]
                        text = "".join(texts[::-1] if part["reversed"] else texts)
                        yield from self._piece(text, run[part.start() : part.end()], may_join or run[0] is line[0])
                        may_join = True

    def _clusters(self) -> Iterator[_Glyph]:
        """One glyph for all the characters that are drawn at one point, as those of a ligature are."""
        page = self._page.raw
        x = ctypes.c_double()
        y = ctypes.c_double()

        def origin(index: int) -> tuple[float, float]:
            raw.FPDFText_GetCharOrigin(page, index, x, y)
            return x.value, y.value

        drawn = [
            at for at, text in enumerate(self._text) if not (text.isspace() and raw.FPDFText_IsGenerated(page, at))
        ]
        for (pen, _), group in itertools.groupby(drawn, origin):
            indexes = list(group)
            glyphs = list(map(self._glyph, indexes))
            _, top, _, bottom = _RECTANGLE.unpack(self._buffer)
            text = "".join(glyph.text for glyph in glyphs).strip()
            # Where a file gives a glyph's text by ActualText, PDFium measures only its ink.
            start = min(glyph.start for glyph in glyphs)
            end = max(glyph.end for glyph in glyphs)
            is_ink = text and not glyphs[0].angle and (start > pen + 0.01 or top - bottom < 0.75 * glyphs[0].size)
            if is_ink and not unicodedata.combining(text[0] if len(text) == 1 else " "):
                start = max(min(start, pen), start - _SIDE_BEARING * glyphs[0].size)
                end += _SIDE_BEARING * glyphs[0].size
            if text or end > start:
                yield glyphs[0]._replace(text=text or " ", start=start, end=end)

    def _glyph(self, index: int) -> _Glyph:
        _get_box(self._handle, index, self._buffer)
        left, top, right, bottom = box = _RECTANGLE.unpack(self._buffer)
        baseline, size, angle = self._level_lines.get((top, bottom)) or self._line_of(index, box)
        if angle:
            cos, sin = _cos_and_sin(angle)
            middle = (left + right) / 2 * cos - (top + bottom) / 2 * sin
            half = ((right - left) * abs(cos) + (top - bottom) * abs(sin)) / 2
            half = max(half - size * abs(2 * cos * sin) / 2, half / 4)  # the box of a slanted glyph is wider than it
            left = middle - half
            right = middle + half
        return _Glyph(self._text[index], left, right, baseline, size, angle)

    def _line_of(self, index: int, box: _Box) -> tuple[float, float, float]:
        """The character's baseline, size and angle. Level characters with the same top and bottom share them."""
        if known := self._level_lines.get((box[1], box[3])):
            return known
        page = self._page.raw
        matrix = raw.FS_MATRIX()
        x = ctypes.c_double()
        y = ctypes.c_double()
        raw.FPDFText_GetMatrix(page, index, matrix)
        raw.FPDFText_GetCharOrigin(page, index, x, y)
        font_size = raw.FPDFText_GetFontSize(page, index)
        stretch = math.hypot(matrix.a, matrix.b) or 1
        size = abs(font_size * (matrix.a * matrix.d - matrix.b * matrix.c)) / stretch
        angle = round(math.degrees(math.atan2(-matrix.b * font_size, matrix.a * font_size)), 1)
        cos, sin = _cos_and_sin(angle)
        shown = (box[1] - box[3]) * abs(cos) + (box[2] - box[0]) * abs(sin)
        if size < shown / 4 or size > shown * 20 > 0:  # a Type 3 font has a scale of its own
            size = shown
        line = (-y.value * cos - x.value * sin, size or 1.0, angle)
        if not angle and shown:
            self._level_lines[box[1], box[3]] = line
        return line

    def _piece(self, text: str, run: list[_Glyph], may_join: bool) -> list[Piece]:
        """One piece, or none if these glyphs stand for no text."""
        if not (text.isascii() and text.isprintable()):
            text = _NO_TEXT.sub("", text.translate(_HYPHENS))
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            text = _SHAPED.sub(lambda shaped: unicodedata.normalize("NFKC", shaped[0]), text)
        _, start, _, baseline, size, angle = run[0]
        cos, sin = _cos_and_sin(angle)
        top = baseline - ASCENT * size
        x = start * cos - top * sin - self._left
        y = start * sin + top * cos + self._top
        return [Piece(text, x, y, max(glyph.end for glyph in run) - start, size, angle, may_join)] if text else []


def _cos_and_sin(angle: float) -> tuple[float, float]:
    return (math.cos(math.radians(angle)), math.sin(math.radians(angle))) if angle else (1, 0)


def _with_upright_lines(pieces: list[Piece]) -> list[Piece]:
    """Chinese and Japanese may run down the page, which is read as a line that is turned by a quarter."""
    stacks: list[list[Piece]] = []
    for piece in pieces:
        above = stacks[-1][-1] if stacks else piece
        is_under = abs(piece.x - above.x) < piece.height / 2 and 0.4 < (piece.y - above.y) / piece.height < 1.12
        if not (is_under and len(piece.text) == len(above.text) == 1 and not piece.angle):
            stacks.append([])
        stacks[-1].append(piece)
    mended = []
    for stack in stacks:
        text = "".join(piece.text for piece in stack)
        if len(stack) > 2 and UNSPACED.search(text):
            _, x, y, _, size, _, _ = stack[0]
            mended.append(Piece(text, x + size, y, stack[-1].y + size - y, size, 90, True))
        else:
            mended += stack
    return mended


def _spacing(glyphs: list[_Glyph]) -> float:
    """The gap after each letter of a word that is set wide."""
    gaps = sorted(other.start - one.end for one, other in itertools.pairwise(glyphs))
    return max(gaps[(len(gaps) - 1) // 2], 0) if gaps and gaps[-1] < _WIDEST_SPACING * glyphs[0].size else 0


def _runs(glyphs: list[_Glyph], spacing: float) -> Iterator[list[_Glyph]]:
    """Parted at each gap, and wherever the baseline moves."""
    run = glyphs[:1]
    for one, other in itertools.pairwise(glyphs):
        is_apart = other.start - one.end - spacing > WORD_GAP * one.size or other.start < one.start - 0.5 * one.size
        is_shifted = abs(other.baseline - one.baseline) > 0.08 * one.size or abs(other.angle - one.angle) > 5
        if (is_apart or is_shifted) and not unicodedata.combining(other.text[0]):
            yield run
            run = []
        run.append(other)
    yield run


def _in_stored_order(glyphs: list[_Glyph]) -> list[_Glyph]:
    """Where PDFium has turned a word, it has turned the letters of its ligatures too."""
    for index, glyph in enumerate(glyphs):
        text = glyph.text
        if len(text) == 1 or not RIGHT_TO_LEFT.search(text):
            continue
        if bool(unicodedata.combining(text[0])) != bool(unicodedata.combining(text[-1])):
            is_turned = bool(unicodedata.combining(text[0]))
        elif len(text) == 2 and "ل" in text and text.strip("ل") in _ALEFS:
            is_turned = text[0] in _ALEFS
        else:
            near = glyphs[max(index - 1, 0) : index + 2]
            word = [one for one in near if RIGHT_TO_LEFT.match(one.text) and one.baseline == glyph.baseline]
            is_turned = bool(word) and word[0].start > word[-1].start
        glyphs[index] = glyph._replace(text=text[::-1] if is_turned else text)
    return glyphs


def _with_combining_accents(glyphs: list[_Glyph]) -> list[_Glyph]:
    """TeX makes an é by drawing an accent over an e."""
    for index, glyph in enumerate(glyphs):
        middle = (glyph.start + glyph.end) / 2
        near = glyphs[max(index - 1, 0) : index + 2]
        if glyph.text in _ACCENTS and any(
            one.text.isalpha() and one.start < middle < one.end for one in near if one is not glyph
        ):
            glyphs[index] = glyph._replace(text=_ACCENTS[glyph.text])
    return glyphs


def _with_marks(glyphs: list[_Glyph]) -> list[_Glyph]:
    """An accent or a vowel mark that is drawn by itself goes with the letter nearest to it."""
    letters: list[_Glyph] = []
    marks = []
    for glyph in glyphs:
        if all(map(unicodedata.combining, glyph.text)):
            marks.append((len(letters), glyph))
        else:
            letters.append(glyph)
    for place, mark in marks if letters else ():
        middle = mark.start + mark.end
        near = range(max(place - 3, 0), min(place + 3, len(letters)))
        index = min(near, key=lambda at: (letters[at].text == " ", abs(letters[at].start + letters[at].end - middle)))
        letters[index] = letters[index]._replace(text=unicodedata.normalize("NFC", letters[index].text + mark.text))
    return letters


def _lines(glyphs: list[_Glyph]) -> list[list[_Glyph]]:
    """The glyphs that follow each other on one line, from left to right."""
    lines: list[list[_Glyph]] = []
    for glyph in glyphs:
        first = lines[-1][0] if lines else None
        if not first or first.angle != glyph.angle or abs(first.baseline - glyph.baseline) > 0.6 * first.size:
            lines.append([])
        lines[-1].append(glyph)
    return [sorted(line, key=lambda glyph: glyph.start + glyph.end) for line in lines]
