"""Where quotations stand on their pages."""

import bisect
from collections.abc import Sequence

from openprogram.core.protocol import FileUse
from openprogram.formats.documents import has_places, read_document
from openprogram.formats.page import SCALE, Page
from openprogram.tools.recording import current_workspace, record_read

Quote = tuple[int, int, str]  # a page's number, a position in its text, and what stands there
Place = tuple[list[float] | None, bool]  # a box, and whether OCR read the page


def locate(name: str, quotes: Sequence[Quote]) -> list[Place]:
    def work() -> list[Place]:
        workspace = current_workspace()
        try:
            data = workspace.read_bytes(name)
        except FileNotFoundError:  # a test has stood in for `read_pages`
            data = b""
        pages = read_document(name, data, None, workspace.parse, with_words=True) if has_places(name, data) else []
        by_number = dict(enumerate(pages, 1))
        return [_place(by_number.get(number, Page("")), start, quote) for number, start, quote in quotes]

    return list(record_read("locate", {"path": name, "quotes": list(map(list, quotes))}, work, FileUse(name)))


def _place(page: Page, start: int, quote: str) -> Place:
    if not page.text.startswith(quote, start):  # its format has no places, or another release read it differently
        return None, page.is_ocr
    first = bisect.bisect(page.words, start, key=lambda word: word.end)
    words = page.words[first : bisect.bisect_left(page.words, start + len(quote), key=lambda word: word.start)]
    if not words:
        return None, page.is_ocr
    _, _, lefts, tops, rights, bottoms = zip(*words, strict=True)
    return [edge / SCALE for edge in (min(lefts), min(tops), max(rights), max(bottoms))], page.is_ocr
