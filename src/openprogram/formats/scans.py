"""Fills in the scanned pages of a PDF or a picture by OCR."""

import contextvars
import difflib
import itertools
import re

from openprogram.core.extras import needs_extra
from openprogram.errors import ToolError
from openprogram.formats.jobs import Parse
from openprogram.formats.page import Page, Word

MAX_PAGES = 200
CAPTION_CHARACTERS = 200
"""A scan may come with this much text: a caption, or a scanner's name with a date and a page number."""

_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG\r\n", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".webp")
_NOTE = re.compile(r"^\[Page \d+ (?:has no text layer|is partly missing).*\]$", re.MULTILINE)
_WORD = re.compile(r"[^\W_]+")
_NEEDS_EXTRA = needs_extra("ocr", "OCR")
_NO_TEXT = "[A picture with no text]"
_MOST_ILLEGIBLE = 0.25  # of the writing on a page. Logos and stamps make up less.


def is_picture(data: bytes) -> bool:
    return data.startswith(_SIGNATURES) or (data[:4], data[8:12]) == (b"RIFF", b"WEBP")


def has_picture_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def has_words(text: str) -> bool:
    """Whether it is more than our own notes of missing pages."""
    return bool(_NOTE.sub("", text).strip())


def note_for(number: int, page: Page) -> str:
    state = "is partly missing" if page.is_ocr else "has no text layer, so its content is missing here"
    return f"[Page {number} {state}]\n"


def with_ocr(
    name: str, data: bytes | list[bytes], pages: list[Page], parse: Parse, *, may_be_a_photo: bool = False
) -> list[Page]:
    """`data` is the file, or a picture for each page. A page that is still `is_scanned` then has its `problem`.

    A picture that `may_be_a_photo` need not have text.
    """
    scanned = [index for index, page in enumerate(pages) if page.is_scanned]
    if len(scanned) > MAX_PAGES:
        problem = f"It has {len(scanned):,} scanned pages, and OCR reads at most {MAX_PAGES} in one file. Split it"
        if len(scanned) == len(pages):
            raise ToolError(f"{name} cannot be read. {problem}")
        return _without_ocr(pages, problem)

    def read(index: int) -> Page:
        progress = f"Reading page {index + 1} of {len(pages)} of {name} with OCR" if len(scanned) > 1 else ""
        source = (data[index], 0) if isinstance(data, list) else (data, index)
        try:
            found = parse("ocr:page", name, *source, progress=progress)
        except ToolError as error:
            return pages[index]._replace(problem=f"OCR failed: {error}")
        if found is None:
            return pages[index]._replace(problem=_NEEDS_EXTRA)
        return Page(_NO_TEXT) if may_be_a_photo and not found[0] else _combined(pages[index], *found)

    results = [read(index) for index in scanned[:1]]
    if results and results[0].problem == _NEEDS_EXTRA:
        return _without_ocr(pages, _NEEDS_EXTRA)
    if scanned[1:]:
        from concurrent.futures import ThreadPoolExecutor

        from openprogram.formats.process import MAX_CHILDREN

        context = contextvars.copy_context()
        with ThreadPoolExecutor(MAX_CHILDREN) as pool:
            results += pool.map(lambda index: context.copy().run(read, index), scanned[1:])
    by_index = dict(zip(scanned, results, strict=True))
    return [by_index.get(index, page) for index, page in enumerate(pages)]


def with_pasted(name: str, pages: list[Page], pictures: list[list[bytes]], parse: Parse) -> list[Page]:
    """Each page's text, followed by that of the scans that were pasted into it."""
    files = list(itertools.chain.from_iterable(pictures))
    results = iter(with_ocr(name, files, [Page("", is_scanned=True)] * len(files), parse))
    filled = []
    for page, own in zip(pages, pictures, strict=True):
        parts = [page, *itertools.islice(results, len(own))]
        text = "\n\n".join(part.text.strip("\n") for part in parts if part.text) if own else page.text
        problem = next((part.problem for part in parts if part.problem), "")
        filled.append(Page(text, (), bool(problem), any(part.is_ocr for part in parts), problem))
    return filled


def _without_ocr(pages: list[Page], problem: str) -> list[Page]:
    return [page._replace(problem=problem) if page.is_scanned else page for page in pages]


def _combined(layer: Page, text: str, words: list[list[int]], illegible: float) -> Page:
    """OCR sees the page's own text too, such as a scanner's stamp. What it misreads of that is added as it is."""
    if not _says_more(text, layer.text):
        return layer._replace(problem="OCR finds no text on it")
    seen = "".join(text.split())
    unseen = [line for line in layer.text.splitlines() if "".join(line.split()) not in seen]
    page = Page("\n".join([text, *unseen]), tuple(map(Word._make, words)), is_ocr=True)
    if illegible > _MOST_ILLEGIBLE:
        return page._replace(is_scanned=True, problem=f"OCR cannot read {illegible:.0%} of its writing")
    return page


def _says_more(text: str, known: str) -> bool:
    """Whether it has a word that is not a reading or a misreading of the known text."""
    words = _WORD.findall(known.lower())
    whole = "".join(words)
    new = (word for word in _WORD.findall(text.lower()) if word not in whole and (len(word) > 2 or not words))
    return any(not difflib.get_close_matches(word, [*words, whole], 1, 0.7) for word in new)
