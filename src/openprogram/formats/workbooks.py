"""The cells of XLSX, XLS, XLSB and ODS files, and new XLSX files. This runs in the parser process."""

import base64
import io
import json
import re
import struct
import zipfile
from collections.abc import Callable
from datetime import datetime
from typing import Any

from openprogram.formats.references import column_letters
from openprogram.formats.workbook_cells import UNCOMPUTED, Missed, missed_in

MAX_UNPACKED_BYTES = 1 << 30

_DAY = "yyyy-mm-dd"
_MOMENT = "yyyy-mm-dd hh:mm:ss"
_ISO_DATE = re.compile(r"(?:19(?!00)|[2-9][0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}( [0-9]{2}:[0-9]{2}:[0-9]{2})?")


def sheet_names(data: bytes) -> list[str]:
    return list(_open(data)[0].sheet_names)


def read(data: bytes, wanted: str | None, max_cells: int) -> list[tuple[str, list[list[Any]], str]]:
    """The name, rows and any warning of the wanted sheet, or of each that is not hidden. Dates are ISO text."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    book, data = _open(data)
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if wanted is not None:
        names = [sheet.name for sheet in sheets if sheet.name.strip().lower() == wanted.strip().lower()]
        if not names:
            raise ValueError(f"it has no sheet {wanted!r}. Pass sheet= one of {book.sheet_names}")
    found = []
    for name in names:
        missed = missed_in(data, name, book.sheet_names.index(name))
        found.append((name, _rows(book.get_sheet_by_name(name), missed, max_cells), _warning(missed)))
    return found


def _open(data: bytes) -> tuple[Any, bytes]:
    """The workbook, and the bytes that it was read from."""
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError

    try:
        if zipfile.is_zipfile(io.BytesIO(data)):
            data = _consistent(data)
        return CalamineWorkbook.from_filelike(io.BytesIO(data)), data
    except (CalamineError, zipfile.BadZipFile) as error:
        if isinstance(error, PasswordError) or "EncryptedPackage".encode("utf-16-le") in data:
            raise ValueError("it is encrypted. Save a copy without a password") from None
        raise ValueError(f"it is damaged, cut short or not a workbook ({error})") from None


def _consistent(data: bytes) -> bytes:
    """Some programs give a ZIP entry another time than its index does, and a strict reader then refuses it."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = archive.infolist()
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB, which is the limit")
    mended = bytearray(data)
    for member in members:
        year, month, day, hour, minute, second = member.date_time
        stamp = (hour << 11 | minute << 5 | second // 2, (year - 1980) << 9 | month << 5 | day)
        if data.startswith(b"PK\x03\x04", member.header_offset):
            struct.pack_into("<HH", mended, member.header_offset + 10, *stamp)
    return bytes(mended)


def _rows(sheet: Any, missed: Missed, max_cells: int) -> list[list[Any]]:
    corners = [sheet.end or (-1, -1), *missed.cells]
    height = max(y for y, _ in corners) + 1
    width = max(x for _, x in corners) + 1
    if height * width > max_cells:
        raise ValueError(f"sheet {sheet.name!r} spans over {max_cells:,} cells, which is the limit")
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    rows += [[] for _ in range(height - len(rows))]
    for row in rows:
        row[:] = [*map(_plain_cell, row), *[""] * (width - len(row))]
    for (y, x), text in missed.cells.items():
        rows[y][x] = text
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or missed.merged:
        if top >= len(rows) or left >= len(rows[top]):
            continue
        label = rows[top][left]
        if isinstance(label, str):  # a label is meant for each row that it spans, unlike an amount
            for row in rows[top + 1 : bottom + 1]:
                row[left] = label
    return rows


def _plain_cell(cell: Any) -> int | float | str:
    return cell if isinstance(cell, int | float) else str(cell).strip().replace("\r\n", "\n")


def _warning(missed: Missed) -> str:
    if not missed.cells:
        return ""
    (y, x), text = min(missed.cells.items())
    held = (
        f"a formula with no stored result, and is read as {text}" if text == UNCOMPUTED else f"the error {text[:20]!r}"
    )
    more = f". {len(missed.cells) - 1:,} more cells have no value" if len(missed.cells) > 1 else ""
    return f"cell {column_letters(x)}{y + 1} holds {held}{more}"


def write(data: bytes, sheet_name: str | None) -> str:
    """An XLSX file, in base64. `data` is JSON: each column's values by its name."""
    import xlsxwriter

    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        book.set_properties({"created": datetime(2000, 1, 1)})  # the same rows must give the same bytes, for replay
        sheet = book.add_worksheet(sheet_name)
        sheet.freeze_panes(1, 0)
        bold = book.add_format({"bold": True})
        formats = {pattern: book.add_format({"num_format": pattern}) for pattern in (_DAY, _MOMENT)}
        for x, (header, column) in enumerate(json.loads(data).items()):
            sheet.write_string(0, x, header, bold)
            longest = max(len(str(cell)) for cell in (header, *column[:100]))
            sheet.set_column(x, x, min(60, longest + 2))
            for y, cell in enumerate(column, 1):
                write_cell(sheet, y, x, cell, formats.get)
    return base64.b64encode(file.getvalue()).decode()


def write_cell(sheet: Any, y: int, x: int, cell: Any, style: Callable[[str], Any], *, reads_dates: bool = True) -> None:
    """Text stays text, whatever it looks like, unless it is a date. `style` is given a date's format, or ""."""
    if type(cell) is int and abs(cell) >= 10**15:  # a spreadsheet would round it
        sheet.write_string(y, x, str(cell), style(""))
    elif type(cell) is not str:
        sheet.write(y, x, cell, style(""))
    elif reads_dates and (when := date_in(cell)):
        sheet.write_datetime(y, x, when, style(_MOMENT if cell[10:] else _DAY))
    elif cell.startswith("<r>") and cell.endswith("</r>"):  # XlsxWriter would copy this into its XML
        sheet.write_rich_string(y, x, cell[0], cell[1], cell[2:], *filter(None, [style("")]))
    else:
        sheet.write_string(y, x, cell, style(""))


def date_in(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text) if _ISO_DATE.fullmatch(text) else None
    except ValueError:
        return None
