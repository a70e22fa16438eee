"""Change some fields and lines of a CSV file, and leave its other bytes."""

import io
import re
from typing import Any

from openprogram.errors import ToolError
from openprogram.formats.encodings import decode_exactly
from openprogram.tables import numbers
from openprogram.tables.reading import Source
from openprogram.tables.table import Options
from openprogram.tables.writing import guarded

_LINE_END = re.compile(r"\r\n?|\n")
_NEEDS_QUOTES = re.compile(r'["\r\n]|^ ')
_SEPARATORS = re.compile(r"[,;|\t]")
_HIDDEN_FORMULA = re.compile(r"[,;|\t]\s*[-=+@]")  # to a spreadsheet that splits at another separator
_END_OF_FILE = "\x1a"


class Editor:
    def __init__(self, name: str, data: bytes, source: Source, separator: str, options: Options) -> None:
        self._name = name
        self._source = source
        self._separator = separator
        whole, self._encoding = decode_exactly(name, data, encoding=options.encoding)
        text = whole.rstrip(_END_OF_FILE)
        self._tail = whole[len(text) :]
        found = _LINE_END.search(text)
        self._line_end = found[0] if found else "\n"
        self._lacks_last_end = bool(text) and not text.endswith(("\r", "\n"))
        if self._lacks_last_end or not text:
            text += self._line_end
        self._mark = source.separator or "\x1f"
        mark = re.escape(self._mark)
        field = rf'(?: *"(?:[^"]|"")*+")?[^{mark}\r\n]*+'
        self._field = re.compile(rf"{mark}({field})")
        self._lines = io.StringIO(text, newline="").readlines()
        if source.grid.rows != [[]] and len(self._lines) != len(source.grid.rows):
            self._lines = re.findall(rf"{field}(?:{mark}{field})*+(?:{_LINE_END.pattern})", text)
            if len(self._lines) != len(source.grid.rows):
                raise ToolError(f'{name} has a stray quote ("). Remove it, or write to another file')

    def edited(
        self, body: range, rows: list[tuple[int | None, dict[int, Any]]], names: dict[int, str], removed: list[int]
    ) -> bytes:
        """`rows` replace the lines of the body. `names` are the new columns, and `removed` the places of old ones."""
        header = min(self._source.region.header_rows, default=None)
        model = self._fields(max(body.stop - 1, 0))
        header_fields = model if header is None else self._fields(header)
        width = max(len(header_fields), max(names, default=-1) + 1)
        above = [(at, names if at == header else {}) for at in range(body.start)]
        below: list[tuple[int, dict[int, Any]]] = [(at, {}) for at in range(body.stop, len(self._lines))]
        table_lines = self._table_lines(body) if names or removed else set()
        lines = []
        for at, cells in (*above, *rows, *below):
            if at is not None and not cells and at not in table_lines:
                lines.append(self._lines[at])
                continue
            fields = [] if at is None else self._fields(at)
            fields += [""] * (max(width, max(cells, default=0) + 1) - len(fields))
            for place, value in cells.items():
                like = fields[place] or (header_fields if at == header else model)[: place + 1][-1]
                fields[place] = self._spelled(value, like)
            line = self._separator.join(field for place, field in enumerate(fields) if place not in removed)
            lines.append(line + (self._line_end if at is None else self._end_of(at)))
        text = "".join(lines)
        if self._lacks_last_end:
            text = text.removesuffix(self._line_end)
        return self._encoding.encode(self._name, text + self._tail)

    def _table_lines(self, body: range) -> set[int]:
        """The lines whose fields stand under the header's, such as units and totals, unlike titles and notes."""
        grid = self._source.grid
        region = self._source.region
        header = region.header or 0
        others = [*region.above[-1:], *region.rows, *region.below]
        as_wide = [at for at in others if len(grid.rows[at]) == len(grid.rows[header])]
        aligned = [at for at in as_wide if any(grid.rows[at][1:])]
        return {header, *region.upper, *aligned, *(at for at in body if grid.filled[at])}

    def _end_of(self, at: int) -> str:
        line = self._lines[at]
        return line[len(line.rstrip("\r\n")) :]

    def _fields(self, at: int) -> list[str]:
        line = self._lines[at].rstrip("\r\n")
        is_unquoted = self._separator == "\t" and line.split("\t") == self._source.grid.rows[at]
        return line.split("\t") if is_unquoted else self._field.findall(self._mark + line)

    def _spelled(self, value: Any, like: str) -> str:
        """A field with the padding and the optional quotes of another."""
        if value is None:
            return ""
        is_number = type(value) is str and numbers.parse(value) and not value.startswith("+")
        text = str(value if is_number else guarded(value))
        bare = like.lstrip(" ")
        is_quoted_anyway = (
            bare.startswith('"') and not _SEPARATORS.search(bare) and not _NEEDS_QUOTES.search(bare[1:-1])
        )
        may_be_split = self._separator in text or _HIDDEN_FORMULA.search(text)
        if is_quoted_anyway or may_be_split or _NEEDS_QUOTES.search(text):
            text = '"' + text.replace('"', '""') + '"'
        return like[: len(like) - len(bare)] + text
