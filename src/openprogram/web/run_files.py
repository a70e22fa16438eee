"""The files that a run read or made, and no others: as a page, as a picture, or to download.

A file's own bytes reach the browser only as a download, or as an SVG picture. Any other picture is drawn anew.
"""

import base64
import csv
import hashlib
import io
import os
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from openprogram.core.wire import dumps
from openprogram.errors import OpenProgramError, Refused
from openprogram.formats import documents, scans
from openprogram.formats.jobs import parse_here
from openprogram.journal import Run
from openprogram.journal.call_reader import OF_RUN
from openprogram.journal.paths import stored_path
from openprogram.tools.workspace import Workspace
from openprogram.web.heading import heading
from openprogram.web.offers import changed_names
from openprogram.web.visit import Download, NotFound, Page, Visit

PICTURES_PER_PAGE = 5

_MOST_ROWS = 500
_MOST_CHARACTERS = 200_000
_AS_THEY_ARE = {".svg": "image/svg+xml", ".gif": "image/gif"}
_USED = f"""SELECT 1 FROM calls WHERE {OF_RUN}
    AND (path = ? AND effect = 'read' AND COALESCE(is_glob, 0) = 0 OR kind = 'item' AND input = ?) LIMIT 1"""


@dataclass(frozen=True)
class File:
    """As it is now."""

    name: str
    data: bytes

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @property
    def is_pdf(self) -> bool:
        return documents.is_pdf(self.name, self.data)

    @property
    def media_type(self) -> str:
        """Empty unless it is a picture that a browser shows as it is."""
        return _AS_THEY_ARE.get(os.path.splitext(self.name)[1].lower(), "")

    @property
    def has_pictures(self) -> bool:
        return self.is_pdf or scans.is_picture(self.data) or bool(self.media_type)

    def page_count(self) -> int:
        if self.is_pdf:
            return documents.page_count(self.name, self.data)
        return int(parse_here("pictures:page_count", self.name, self.data)) if scans.is_picture(self.data) else 1


def may_have_pictures(name: str) -> bool:
    return scans.has_picture_name(name) or name.lower().endswith((".pdf", *_AS_THEY_ARE))


def readable_file(run: Run, path: str) -> File | None:
    """The file, if it is there and the run itself may read it."""
    workspace = Workspace(run.settings.workspace, run.settings.grants)
    try:
        name = workspace.resolve(path)
        return File(name, workspace.read_bytes(name))
    except (OpenProgramError, OSError, ValueError):
        return None


def _own_file(visit: Visit, run: Run) -> File:
    """A link counts as the file that it leads to, unless it is an item."""
    path = visit.values.get("path", "")
    found = readable_file(run, path)
    if found:
        is_read = visit.journal.database.read(_USED, [run.id, stored_path(found.name), dumps(path)])
        is_awaited = any(entry.get("path") == found.name for entry in run.pending if entry["kind"] == "conflict")
        if is_read or is_awaited or found.name in changed_names(visit.journal, run):
            return found
    raise NotFound(f"{path[:200]} is gone, is too large, or is no file that this run read or made.")


def file_page(visit: Visit, run_id: str) -> Page:
    context = heading(visit, run_id)
    found = _own_file(visit, context["run"])
    context |= {"file": found, "pictures": None, "rows": None, "text": None, "problem": "", "is_cut": False}
    try:
        if found.has_pictures:
            context["pictures"] = visit.page_of(range(1, found.page_count() + 1), PICTURES_PER_PAGE)
        else:
            context |= _as_text(found)
    except (OpenProgramError, csv.Error) as error:
        context["problem"] = str(error)
    return Page("file.html", context)


def _as_text(found: File) -> dict[str, Any]:
    """HTML is shown as its source."""
    text = documents.text_of(found.name, found.data)
    suffix = os.path.splitext(found.name)[1].lower()
    if suffix in (".csv", ".tsv"):
        first_line = text[:2000].partition("\n")[0]
        lines = csv.reader(io.StringIO(text, newline=""), delimiter=max(",;\t", key=first_line.count))
        rows = list(islice(lines, _MOST_ROWS + 1))
        return {"rows": rows[:_MOST_ROWS], "is_cut": len(rows) > _MOST_ROWS}
    is_markdown = suffix == ".md" or documents.is_document(found.name, found.data)
    return {"text": text[:_MOST_CHARACTERS], "is_cut": len(text) > _MOST_CHARACTERS, "is_markdown": is_markdown}


def file_download(visit: Visit, run_id: str) -> Download:
    found = _own_file(visit, visit.run(run_id))
    return Download(os.path.basename(found.name), "application/octet-stream", found.data)


def picture(visit: Visit, run_id: str) -> Download:
    """One page, turned as the boxes of its evidence expect."""
    found = _own_file(visit, visit.run(run_id))
    number = visit.number("page") or 1
    name = os.path.basename(found.name)
    if found.is_pdf or scans.is_picture(found.data):
        return Download(f"{name}-{number}.jpg", "image/jpeg", _drawn(found, number))
    if not found.media_type:
        raise Refused(f"{found.name} is neither a picture nor a PDF")
    return Download(name, found.media_type, found.data)


def _drawn(found: File, number: int) -> bytes:
    kept = _slot(found.sha256, number)
    if not kept:
        if number > 1 and number > found.page_count():
            raise NotFound(f"{found.name} has no page {number}")
        if found.is_pdf:
            [encoded] = documents.pictures_of(found.name, found.data, number, number)
        else:
            encoded = parse_here("pictures:shown", found.name, found.data, number - 1)
        kept.append(base64.b64decode(encoded))
    return kept[0]


@lru_cache(maxsize=40)
def _slot(sha256: str, number: int) -> list[bytes]:
    """Where a page's picture is kept, so that the cache need not hold the file."""
    return []
