"""The cells that Calamine gives as empty although they are not: errors, and formulas that were never computed.

It also misses the merged cells of ODS. This runs in the parser process.
"""

import io
import re
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree

from openprogram.formats import workbook_records
from openprogram.formats.references import column_index
from openprogram.formats.workbook_parts import WORKBOOK, Parts, attribute, tags

UNCOMPUTED = "#UNCOMPUTED!"

Place = tuple[int, int]

_MAY_LACK_VALUE = re.compile(rb"""t=["']e["']|[<:]f[ >/]""")
_ADDRESS = re.compile(r"([A-Z]+)[0-9]+")
_MAX_REPEATS = 1 << 20


@dataclass
class Missed:
    """Places are a row and a column, from 0. `merged` has the first and the last of each range."""

    cells: dict[Place, str] = field(default_factory=dict)
    merged: list[tuple[Place, Place]] = field(default_factory=list)


def missed_in(data: bytes, sheet: str, number: int) -> Missed:
    """`number` is the sheet's place among all sheets, from 0."""
    try:
        if not data.startswith(b"PK"):
            return Missed(dict(workbook_records.errors_in_xls(data, number)))
        archive = zipfile.ZipFile(io.BytesIO(data))
        if "content.xml" in archive.namelist():
            return _in_ods(archive.read("content.xml"), sheet)
        if "xl/workbook.bin" in archive.namelist():
            return Missed(dict(workbook_records.errors_in_xlsb(archive, number)))
        return _in_xlsx(archive, Parts(data), sheet)
    except (struct.error, LookupError, ElementTree.ParseError, zipfile.BadZipFile) as error:
        raise ValueError(f"it is damaged: sheet {sheet!r} cannot be checked for errors ({error})") from None


def _in_xlsx(archive: zipfile.ZipFile, parts: Parts, sheet: str) -> Missed:
    members = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
    xml = archive.read(members[parts.sheets[sheet].lower()])
    missed = Missed()
    if not _MAY_LACK_VALUE.search(xml):
        return missed
    results = {}
    for place, cell in _xlsx_cells(xml):
        value = cell.findtext("{*}v")
        if cell.get("t") == "e" and value:
            missed.cells[place] = value
        elif cell.find("{*}f") is not None and cell.find("{*}is") is None:
            results[place] = value
            if value is None or (not value and cell.get("t") != "str"):
                missed.cells[place] = UNCOMPUTED
    is_to_be_computed = any(
        attribute(tag, "fullCalcOnLoad") in ("1", "true") for tag in tags(parts[WORKBOOK], "calcPr")
    )
    if is_to_be_computed and set(results.values()) == {"0"}:  # what XlsxWriter stores in place of a result
        missed.cells |= dict.fromkeys(results, UNCOMPUTED)
    return missed


def _xlsx_cells(xml: bytes) -> Iterator[tuple[Place, ElementTree.Element]]:
    y = -1
    for _, row in ElementTree.iterparse(io.BytesIO(xml)):
        if not row.tag.endswith("}row"):
            continue
        y = int(row.get("r", y + 2)) - 1
        x = -1
        for cell in row:
            address = _ADDRESS.fullmatch(cell.get("r", ""))
            x = column_index(address[1]) if address else x + 1
            if len(cell) > 1 or cell.get("t") == "e" or (len(cell) and cell[0].tag.endswith("}f")):
                yield (y, x), cell
        row.clear()


def _in_ods(xml: bytes, sheet: str) -> Missed:
    missed = Missed()
    if not any(word in xml for word in (b'"error"', b"formula=", b"rows-spanned=")):
        return missed
    y = 0
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.endswith("}table-row"):
            height = int(_attributes(element).get("number-rows-repeated", 1))
            _add_ods_row(missed, element, range(y, y + height))
            y += height
            element.clear()
        elif element.tag.endswith("}table"):
            if _attributes(element).get("name") == sheet:
                break
            missed = Missed()
            y = 0
    return missed


def _add_ods_row(missed: Missed, row: ElementTree.Element, lines: range) -> None:
    x = 0
    for cell in row:
        given = _attributes(cell)
        width = int(given.get("number-columns-repeated", 1))
        if (height := int(given.get("number-rows-spanned", 1))) > 1:
            missed.merged.append(((lines[0], x), (lines[0] + height - 1, x)))
        if text := _ods_text(cell, given):
            if len(lines) * width > _MAX_REPEATS:
                raise ValueError(f"it repeats an error in over {_MAX_REPEATS:,} cells, which is the limit")
            missed.cells |= {(y, column): text for y in lines for column in range(x, x + width)}
        x += width


def _ods_text(cell: ElementTree.Element, given: dict[str, str]) -> str:
    """What stands for the cell if it has no value."""
    shown = "".join(text for line in cell.iterfind("{*}p") for text in line.itertext())
    if given.get("value-type") == "error" or ("formula" in given and shown.startswith(("#", "Err:"))):
        return shown or "#VALUE!"
    has_result = "value-type" in given or cell.find("{*}p") is not None
    return UNCOMPUTED if "formula" in given and not has_result else ""


def _attributes(element: ElementTree.Element) -> dict[str, str]:
    """By their names without a namespace. LibreOffice's own value-type, which knows errors, wins."""
    ordered = sorted(element.items(), key=lambda item: "calcext" in item[0])
    return {name.rpartition("}")[2]: value for name, value in ordered}
