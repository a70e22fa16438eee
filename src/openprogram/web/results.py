"""A run's result in full, and its result or its items as a file."""

import json
import re
from typing import Any

from openprogram.core.text import as_csv, as_text, columns_of
from openprogram.errors import Refused
from openprogram.journal.items import flat_item, listed_items
from openprogram.web import rendering
from openprogram.web.cell_actions import after_corrections, is_correcting
from openprogram.web.heading import heading
from openprogram.web.spreadsheet import workbook
from openprogram.web.visit import Download, Page, Visit

RECORDS_PER_PAGE = 200

_MEDIA_TYPES = {
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "json": "application/json",
    "csv": "text/csv",
    "md": "text/markdown",
    "txt": "text/plain",
}
_MARKDOWN_SIGNS = re.compile(r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])")


def result(visit: Visit, run_id: str) -> Page:
    context = heading(visit, run_id)
    value = context["run"].result
    records = visit.page_of(value, RECORDS_PER_PAGE) if columns_of(value) else None
    return Page("result.html", {**context, "records": records})


def download(visit: Visit, run_id: str) -> Download:
    """The whole value. The format `txt` is what Copy takes: text as it is, and any other value as JSON."""
    run = after_corrections(visit, run_id)
    value = run.result
    kind = visit.text("format") or "json"
    what = "items" if visit.text("what") == "items" else "result"
    if kind not in _MEDIA_TYPES:
        raise Refused(f"The format must be one of {', '.join(_MEDIA_TYPES)}, not {kind[:50]!r}")
    if is_correcting(visit.journal, run):
        raise Refused("A correction is still being made. Download again when the run has ended")
    if kind == "xlsx":
        return Download(f"{run_id}-{what}.xlsx", _MEDIA_TYPES[kind], workbook(visit.journal, run, what))
    if what == "items":
        value = list(listed_items(visit.journal, run_id))
        if kind in ("csv", "md"):
            value = [flat_item(item) for item in value]
    if kind == "csv":
        text = "\ufeff" + as_csv(_records(value))  # without this mark, Excel does not read UTF-8
    elif kind == "md":
        text = value if isinstance(value, str) else _markdown_table(_records(value))
    elif kind == "txt":
        text = rendering.text_or_json(value)
    else:
        text = json.dumps(value, ensure_ascii=False, indent=2)
    return Download(f"{run_id}-{what}.{kind}", _MEDIA_TYPES[kind], text.encode(errors="backslashreplace"))


def _records(value: Any) -> list[Any]:
    """Any value as the rows of a table."""
    if columns_of(value):
        return list(value)
    if isinstance(value, dict):
        return [{"key": key, "value": item} for key, item in value.items()]
    if isinstance(value, list):
        return [{"value": item} for item in value]
    return [{"value": value}]


def _markdown_table(rows: list[Any]) -> str:
    """Signs in the cells are escaped, so that a viewer shows them and makes no link, picture or HTML of them."""

    def line(cells: list[Any]) -> str:
        escaped = (_MARKDOWN_SIGNS.sub(r"\\\g<0>", as_text(cell)) for cell in cells)
        return f"| {' | '.join('<br>'.join(cell.splitlines()) for cell in escaped)} |\n"

    columns = columns_of(rows)
    body = (line([(row or {}).get(name) for name in columns]) for row in rows)
    return line(list(columns)) + line(["---"] * len(columns)) + "".join(body)
