"""Reads a scanned page or a photo with RapidOCR. It runs in the parser process."""

import functools
import math
import statistics
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from openprogram.formats import OCR_LIBRARIES, pictures
from openprogram.formats.layout import Piece, lay_out
from openprogram.formats.page import SCALE, Word
from openprogram.formats.scans import is_picture

Point = tuple[float, float]

_MODELS = {"Det": "PP-OCRv6_det_small.onnx", "Rec": "PP-OCRv6_rec_small.onnx"}
_LEGIBLE = 0.5  # the model's confidence in a line
_SURELY_UPRIGHT = 0.88  # its mean confidence. On a page that is upside down it is about 0.75.
_LONGEST_SIDE = 6000
_MOST_SLENDER = 12


class _Line(NamedTuple):
    """Corners go clockwise from the top left."""

    corners: list[Point]
    confidence: float
    words: list[tuple[str, list[Point]]]

    @property
    def width(self) -> float:
        return math.dist(*self.corners[:2])

    @property
    def height(self) -> float:
        return math.dist(*self.corners[1:3])


def page(data: bytes, index: int) -> tuple[str, list[Word], float] | None:
    """Its text, its words, and the share of its writing that is illegible. None if OCR is not installed."""
    if not all(map(find_spec, OCR_LIBRARIES)):
        return None
    picture = _picture(data, index)
    turns, lines = _upright_lines(picture)
    legible = [line for line in lines if line.confidence >= _LEGIBLE]
    if not legible:
        return "", [], 1
    pieces = [Piece.from_corners(*word) for line in legible for word in line.words]
    read = lay_out(pieces, *(picture.size[::-1] if turns % 2 else picture.size))
    words = [_turned_back(word, turns) for word in read.words]
    return read.text, words, 1 - sum(line.width for line in legible) / sum(line.width for line in lines)


def _picture(data: bytes, index: int) -> Image.Image:
    if is_picture(data):
        return pictures.page(data, index)
    from openprogram.formats import pdf

    return pdf.rendered(data, index, pictures.scale_for)


def _upright_lines(picture: Image.Image) -> tuple[int, list[_Line]]:
    """How many quarter turns to the left make the page upright, and its lines then."""
    tried = {0: _lines(picture)}
    is_sideways = sum(line.height - line.width for line in tried[0]) > 0
    is_sure = _confidence(tried[0]) >= _SURELY_UPRIGHT
    if is_sideways:  # the library turns a tall line to the left before it reads it
        others = [1, 3] if is_sure else [3, 1]
        tried = {}
    else:
        others = [] if is_sure or not tried[0] else [2]
    for turns in others:
        tried[turns] = _lines(picture.rotate(90 * turns, expand=True))
        if _confidence(tried[turns]) >= _SURELY_UPRIGHT:
            break
    return max(tried.items(), key=lambda each: _confidence(each[1]))


def _confidence(lines: list[_Line]) -> float:
    weights = [max(line.width, line.height) for line in lines]
    return statistics.fmean([line.confidence for line in lines], weights) if lines else 0


def _lines(picture: Image.Image) -> list[_Line]:
    """The detector enlarges a picture by its short side, so a narrow one gets a margin first."""
    import numpy

    least = max(picture.size) // _MOST_SLENDER + 32
    padded = Image.new("RGB", (max(picture.width, least), max(picture.height, least)), "white")
    padded.paste(picture)
    found = _engine()(numpy.asarray(padded)[:, :, ::-1].copy(), return_word_box=True)
    if not getattr(found, "txts", None) or found.boxes is None:
        return []
    word_lists = found.word_results if len(found.word_results) == len(found.txts) else [()] * len(found.txts)
    lines = []
    for text, confidence, box, words in zip(found.txts, found.scores, found.boxes.tolist(), word_lists, strict=True):
        are_whole = [word[0] for word in words or ()] == text.split()
        lines.append(_Line(box, confidence, [(word[0], word[2]) for word in words] if are_whole else [(text, box)]))
    return lines


@functools.cache
def _engine() -> Any:
    """Without a path, the library would download a model."""
    import rapidocr

    folder = Path(rapidocr.__file__).with_name("models")
    settings = {
        "Global.use_cls": False,  # it turns single lines over, at times wrongly
        "Global.text_score": 0.0,
        "Global.max_side_len": _LONGEST_SIDE,
        "Global.log_level": "critical",
        "EngineConfig.onnxruntime.intra_op_num_threads": 1,  # pages are read side by side
    }
    return rapidocr.RapidOCR(params=settings | {f"{kind}.model_path": str(folder / _MODELS[kind]) for kind in _MODELS})


def _turned_back(word: Word, turns: int) -> Word:
    """Its box on the picture as that is shown."""
    for _ in range(turns):
        word = word._replace(left=SCALE - word.bottom, top=word.left, right=SCALE - word.top, bottom=word.right)
    return word
