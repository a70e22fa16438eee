"""What every parser makes of a document: pages of text, with the place of each word."""

from typing import NamedTuple

SCALE = 10_000
"""A box is in ten-thousandths of the width and the height of the page as it is shown, from its top left corner."""


class Word(NamedTuple):
    """`start` and `end` are its place in the page's text, and the rest is its box."""

    start: int
    end: int
    left: int
    top: int
    right: int
    bottom: int


class Page(NamedTuple):
    """Only a format that fixes its layout has `words`. A page that `is_scanned` shows more than its text layer has.

    `problem` says why OCR did not read such a page, or why the attachment that a page stands for could not be read.
    """

    text: str
    words: tuple[Word, ...] = ()
    is_scanned: bool = False
    is_ocr: bool = False
    problem: str = ""
