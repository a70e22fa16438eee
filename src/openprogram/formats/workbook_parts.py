"""An XLSX file as XML parts. They are edited as text, so that what is not changed keeps its bytes."""

import html
import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass

from openprogram.formats.references import Refused, column_index, column_letters, copied

WORKBOOK = "xl/workbook.xml"

_DATA = re.compile(r"<sheetData\s*/>|<sheetData>(.*)</sheetData>", re.DOTALL)
_ROW = re.compile(r"<row\b([^>]*?)(?:/>|>(.*?)</row>)", re.DOTALL)
_CELL = re.compile(r"<c\b([^>]*?)(?:/>|>(.*?)</c>)", re.DOTALL)
_FORMULA = re.compile(r"<f\b([^>]*?)(?:/>|>([^<]*)</f>)")
_PLACE = re.compile(r"""\sr=["']([A-Z]*)([0-9]*)["']""")


def attribute(tag: str, name: str) -> str:
    found = re.search(rf"""\s{name}=(["'])(.*?)\1""", tag)
    return html.unescape(found[2]) if found else ""


def without(tag: str, *names: str) -> str:
    return re.sub(rf"""\s(?:{"|".join(names)})=(["']).*?\1""", "", tag)


def tags(xml: str, name: str) -> list[str]:
    return re.findall(rf"""<(?:\w+:)?{name}\b(?:[^>"]|"[^"]*")*>""", xml)


class Parts:
    def __init__(self, data: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        self.names = self._archive.namelist()
        self.changed: dict[str, str] = {}
        if WORKBOOK not in self.names:
            raise ValueError("it is not an XLSX workbook. Save it as one")
        targets = {link: target for link, _, target in self.links(WORKBOOK)}
        entries = tags(self[WORKBOOK], "sheet")
        self.sheets = {attribute(tag, "name"): targets[attribute(tag, r"\w+:id")] for tag in entries}

    def __getitem__(self, name: str) -> str:
        if name in self.changed:
            return self.changed[name]
        return self._archive.read(name).decode(errors="surrogateescape") if name in self.names else ""

    def __setitem__(self, name: str, xml: str) -> None:
        if xml != self[name]:
            self.changed[name] = xml

    def links(self, part: str) -> Iterator[tuple[str, str, str]]:
        """The id, kind and name of each part that this one uses."""
        folder, file = posixpath.split(part)
        for tag in tags(self[f"{folder}/_rels/{file}.rels"], "Relationship"):
            target = posixpath.normpath(posixpath.join("/", folder, attribute(tag, "Target")))
            yield attribute(tag, "Id"), posixpath.basename(attribute(tag, "Type")), target[1:]

    def remove(self, name: str) -> None:
        """Remove a part that only the workbook uses."""
        self.names.remove(name)
        for index in ("[Content_Types].xml", "xl/_rels/workbook.xml.rels"):
            self[index] = re.sub(rf"<[^<>]*{re.escape(posixpath.basename(name))}[^<>]*/>", "", self[index])

    def zipped(self) -> bytes:
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for name in self.names:
                entry = zipfile.ZipInfo(name, self._archive.getinfo(name).date_time)
                archive.writestr(entry, self[name].encode(errors="surrogateescape"), zipfile.ZIP_DEFLATED)
        return file.getvalue()


@dataclass(slots=True)
class Cell:
    """`attributes` leave out the cell's place. `formula` is spelled out, even if the content only shares it."""

    attributes: str
    content: str
    formula: str | None = None

    @property
    def formula_tag(self) -> str:
        found = _FORMULA.search(self.content)
        return found[1] if found else ""

    @property
    def is_shared(self) -> bool:
        return self.formula is not None and "shared" in self.formula_tag

    def set_formula(self, formula: str, tag: str) -> None:
        self.formula = formula
        self.content = _FORMULA.sub(lambda _: f"<f{tag}>{formula}</f>", self.content)

    def drop_result(self) -> None:
        self.attributes = without(self.attributes, "t", "vm")
        self.content = re.sub(r"<(v|is)\b[^>]*?(?:/>|>.*?</\1>)", "", self.content, flags=re.DOTALL)


@dataclass(slots=True)
class Row:
    attributes: str
    cells: dict[int, Cell]


class Sheet:
    """The rows and cells by their index from 0, and the XML around them."""

    def __init__(self, name: str, xml: str) -> None:
        found = _DATA.search(xml)
        if not found:
            raise Refused(f"sheet {name!r} is in an unusual form of XML, which saving it in Excel would change")
        self.before = xml[: found.start()]
        self.after = xml[found.end() :]
        self.rows: dict[int, Row] = {}
        y = -1
        for attributes, content in _ROW.findall(found[1] or ""):
            place = _PLACE.search(attributes)
            y = int(place[2]) - 1 if place else y + 1
            self.rows[y] = Row(without(attributes, "r", "spans"), _cells(content))
        self._spell_out_shared()

    def formulas(self) -> Iterator[tuple[int, int, Cell]]:
        for y, row in self.rows.items():
            for x, cell in row.cells.items():
                if cell.formula is not None:
                    yield y, x, cell

    def unshare(self) -> None:
        for _, _, cell in self.formulas():
            if cell.is_shared:
                cell.set_formula(cell.formula or "", without(cell.formula_tag, "t", "ref", "si"))

    def xml(self) -> str:
        parts = [self.before, "<sheetData>"]
        for y, row in sorted(self.rows.items()):
            parts.append(f'<row r="{y + 1}"{row.attributes}>')
            for x, cell in sorted(row.cells.items()):
                parts.append(f'<c r="{column_letters(x)}{y + 1}"{cell.attributes}')
                parts.append(f">{cell.content}</c>" if cell.content else "/>")
            parts.append("</row>")
        return "".join([*parts, "</sheetData>", self.after])

    def _spell_out_shared(self) -> None:
        shared = [(y, x, cell, attribute(cell.formula_tag, "si")) for y, x, cell in self.formulas() if cell.is_shared]
        first = {group: (y, x, cell.formula) for y, x, cell, group in shared if cell.formula}
        for y, x, cell, group in shared:
            if not cell.formula:
                top, left, formula = first[group]
                cell.formula = copied(formula, y - top, x - left)


def _cells(xml: str) -> dict[int, Cell]:
    cells = {}
    x = -1
    for attributes, content in _CELL.findall(xml):
        place = _PLACE.search(attributes)
        x = column_index(place[1]) if place else x + 1
        formula = _FORMULA.search(content)
        cells[x] = Cell(_PLACE.sub("", attributes), content, (formula[2] or "") if formula else None)
    return cells
