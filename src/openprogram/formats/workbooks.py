"""The cells of XLSX, XLS, XLSB and ODS files, and new XLSX files. This runs in the parser process."""

import base64
import io
import json
import re
import zipfile
from datetime import datetime
from typing import Any
from xml.etree import ElementTree

MAX_UNPACKED_BYTES = 1 << 30

_ISO_DATE = re.compile(r"(?:19(?!00)|[2-9][0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}( [0-9]{2}:[0-9]{2}:[0-9]{2})?")
_ERROR_CELL = re.compile(rb'<c r="(\w+)"[^>]* t="e"[^>]*>(?!(?:<f[^<]*(?:</f>)?)?<v>#N/A)')
_UNCOMPUTED_CELL = re.compile(rb'<c r="(\w+)"(?![^>]* t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')


def sheet_names(data: bytes) -> list[str]:
    return list(_open(data).sheet_names)


def read(data: bytes, wanted: str | None, max_cells: int) -> list[tuple[str, list[list[Any]], str]]:
    """The name, rows and any warning of the wanted sheet, or of each that is not hidden. Dates are ISO text."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    book = _open(data)
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if wanted is not None:
        names = [sheet.name for sheet in sheets if sheet.name.strip().lower() == wanted.strip().lower()]
        if not names:
            raise ValueError(f"it has no sheet {wanted!r}. Pass sheet= one of {book.sheet_names}")
    return [(name, _rows(book.get_sheet_by_name(name), max_cells), _cells_without_value(data, name)) for name in names]


def _open(data: bytes) -> Any:
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError

    if zipfile.is_zipfile(io.BytesIO(data)):
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
        if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB, which is the limit")
    try:
        return CalamineWorkbook.from_filelike(io.BytesIO(data))
    except CalamineError as error:
        if isinstance(error, PasswordError) or "EncryptedPackage".encode("utf-16-le") in data:
            raise ValueError("it is encrypted. Save a copy without a password") from None
        raise ValueError(f"it is damaged, cut short or not a workbook ({error})") from None


def _rows(sheet: Any, max_cells: int) -> list[list[Any]]:
    if sheet.end and (sheet.end[0] + 1) * (sheet.end[1] + 1) > max_cells:
        raise ValueError(f"sheet {sheet.name!r} spans over {max_cells:,} cells, which is the limit")
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for row in rows:
        row[:] = map(_plain_cell, row)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        if top >= len(rows) or left >= len(rows[top]):
            continue
        label = rows[top][left]
        if isinstance(label, str):  # a label is meant for each row that it spans, unlike an amount
            for row in rows[top + 1 : bottom + 1]:
                row[left] = label
    return rows


def _plain_cell(cell: Any) -> int | float | str:
    return cell if isinstance(cell, int | float) else str(cell).strip().replace("\r\n", "\n")


def _cells_without_value(data: bytes, sheet: str) -> str:
    """Calamine gives an error such as #DIV/0!, and a formula that was never computed, as an empty cell."""
    try:
        content = _sheet_xml(data, sheet)
    except (zipfile.BadZipFile, KeyError, ValueError):  # another format
        return ""
    error = _ERROR_CELL.search(content) if b' t="e"' in content else None
    if error:
        return f"cell {error[1].decode()} holds a spreadsheet error. Such cells are None"
    formula = _UNCOMPUTED_CELL.search(content) if b"<f" in content else None
    if formula:
        cell = formula[1].decode()
        return f"cell {cell} holds a formula with no stored result. Such cells are None: save it in Excel"
    return ""


def _sheet_xml(data: bytes, sheet: str) -> bytes:
    archive = zipfile.ZipFile(io.BytesIO(data))
    entries = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    [entry] = [entry for entry in entries if entry.get("name") == sheet]
    [link_id] = [value for key, value in entry.items() if key.endswith("}id")]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    [target] = [link.attrib["Target"] for link in links if link.get("Id") == link_id]
    return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")


def write(data: bytes, sheet_name: str | None) -> str:
    """An XLSX file, in base64. `data` is JSON: each column's values by its name."""
    import xlsxwriter

    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        book.set_properties({"created": datetime(2000, 1, 1)})  # the same rows must give the same bytes, for replay
        sheet = book.add_worksheet(sheet_name)
        sheet.freeze_panes(1, 0)
        bold = book.add_format({"bold": True})
        day = book.add_format({"num_format": "yyyy-mm-dd"})
        moment = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        for x, (header, column) in enumerate(json.loads(data).items()):
            sheet.write_string(0, x, header, bold)
            longest = max(len(str(cell)) for cell in (header, *column[:100]))
            sheet.set_column(x, x, min(60, longest + 2))
            for y, cell in enumerate(column, 1):
                if type(cell) is int and abs(cell) >= 10**15:  # a spreadsheet would round it
                    sheet.write_string(y, x, str(cell))
                elif type(cell) is not str:
                    sheet.write(y, x, cell)
                elif when := date_in(cell):
                    sheet.write_datetime(y, x, when, moment if cell[10:] else day)
                elif cell.startswith("<r>") and cell.endswith("</r>"):  # XlsxWriter would copy this into its XML
                    sheet.write_rich_string(y, x, cell[0], cell[1], cell[2:])
                else:
                    sheet.write_string(y, x, cell)
    return base64.b64encode(file.getvalue()).decode()


def date_in(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text) if _ISO_DATE.fullmatch(text) else None
    except ValueError:
        return None
