"""What an item read, opened at the page that a cell's value stands on."""

from dataclasses import dataclass, field
from typing import Any

from openprogram.core.text import as_text
from openprogram.errors import OpenProgramError
from openprogram.formats.documents import text_of
from openprogram.journal import Journal, Run, StoredCall
from openprogram.journal.paths import real_path
from openprogram.journal.views import call_info
from openprogram.web.cells import Cell, Sheet
from openprogram.web.run_files import File, readable_file

_MOST_SOURCES = 20
_AROUND_A_QUOTE = 5000
_TEXT_TOOLS = ("read_file", "read_pages", "fetch_url")


@dataclass
class Source:
    """`pages` is its text as the item read it, and `sha256` its hash then. `file` is set if it has pictures to show.

    `quote` is the text before the selected value, that value as it is written, and the text after.
    """

    name: str
    pages: list[str] = field(default_factory=list)
    sha256: str | None = None
    note: str = ""
    file: File | None = None
    page: int = 1
    page_count: int = 1
    box: list[float] | None = None
    other_boxes: list[list[float]] = field(default_factory=list)
    quote: tuple[str, str, str] | None = None

    @property
    def text(self) -> str:
        """All of it, unless a picture shows one page."""
        is_paged = self.file is not None and len(self.pages) == self.page_count
        return self.pages[self.page - 1] if is_paged else "\n\n".join(self.pages)


def sources_of(
    journal: Journal, run: Run, sheet: Sheet, calls: list[StoredCall], cell: Cell | None, page: int | None
) -> list[Source]:
    """For a cell that came from one of them, only that one. `page` is one that the person has turned to."""
    found = _read_by(journal, run, calls)
    own = cell and (cell.evidence["path"] if cell.evidence else cell.missing_from)
    sources = [found[own]] if own and own in found else list(found.values())[:_MOST_SOURCES]
    if not sources and isinstance(sheet.item.item, str):
        sources = [Source(sheet.item.item, note="As it is now.")]
    for source in sources:
        _attach_file(source, run)
        _open_at(source, sheet, cell, page)
    return [source for source in sources if source.pages or source.file]


def _read_by(journal: Journal, run: Run, calls: list[StoredCall]) -> dict[str, Source]:
    reads = [call for call in calls if call.state == "done" and (call.effect == "read" or call.name in _TEXT_TOOLS)]
    records = {call.id: call for call in journal.calls_with_ids(run.id, [call.source or call.id for call in reads])}
    sources: dict[str, Source] = {}
    for call in reads:
        record = records.get(call.source or call.id, call)
        info = call_info(call)
        arguments: dict[str, Any] = info.prompt if isinstance(info.prompt, dict) else {}
        name = real_path(record.path) if record.path and not record.is_glob else None
        if call.name in _TEXT_TOOLS:
            name = name or str(arguments.get("path") or arguments.get("url"))
        if not name:
            continue
        source = sources.setdefault(name, Source(name, sha256=record.file_hash))
        if call.name == "read_pages" and isinstance(info.result, list):
            source.pages = list(map(str, info.result))
        elif call.name in _TEXT_TOOLS and not source.pages:
            source.pages = [as_text(info.result)]
    return sources


def _attach_file(source: Source, run: Run) -> None:
    """A picture of a file that has changed since would show the mark in the wrong place."""
    found = readable_file(run, source.name)
    if source.sha256 and (found is None or found.sha256 != source.sha256):
        source.note = f"The file {'has changed' if found else 'has gone'} since. This is the text that the run read."
        return
    try:
        if found and found.has_pictures:
            source.page_count = len(source.pages) if len(source.pages) > 1 else found.page_count()
            source.file = found
        elif found and not source.pages:
            source.pages = [text_of(found.name, found.data)]
    except OpenProgramError:  # the item has its own error to show
        return


def _open_at(source: Source, sheet: Sheet, cell: Cell | None, page: int | None) -> None:
    """A value with no place of its own is most likely on the page of its neighbours."""
    row = next((list(row.values()) for row in sheet.rows if any(each is cell for each in row.values())), [])
    cells = [each for each in (cell, *reversed(row), *sheet.cells) if each]
    places = [each.evidence for each in cells if each.evidence and each.evidence["path"] == source.name]
    own = cell.evidence if cell and cell.evidence and cell.evidence["path"] == source.name else None
    source.page = min(page or (places[0]["page"] if places else 1), source.page_count)
    on_page = [place for place in places if place["page"] == source.page and place["box"]]
    source.box = own["box"] if own and own in on_page else None
    source.other_boxes = [list(box) for box in dict.fromkeys(tuple(each["box"]) for each in on_page if each is not own)]
    if own and own["page"] <= len(source.pages) and (source.file is None or own["page"] == source.page):
        text = source.pages[own["page"] - 1]
        start = own["start"]
        end = start + len(own["quote"])
        if text[start:end] == own["quote"]:
            source.quote = text[max(0, start - _AROUND_A_QUOTE) : start], own["quote"], text[end:][:_AROUND_A_QUOTE]
