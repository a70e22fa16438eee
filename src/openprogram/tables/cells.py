"""What a single cell holds."""

import re
import unicodedata
from typing import Any

from openprogram.tables import dates, numbers

MISSING = {"", "-", "--", "–", "—", ".", "..", "?", "n/a", "n.a.", "na", "nan", "null", "none", "\\n"}
BOOLEANS = {"true": True, "false": False}

ERROR = re.compile(r"#(?:N/[ABD]|NV|Н/Д|GETTING_DATA|[¡¿]?[A-ZÀ-ÝА-Я][A-ZÀ-ÝА-Я/0_]{1,14}[!?]|#{2,})|Err:5[0-9]{2}")
"""What a spreadsheet shows where it has no value to give, such as #N/A, #DIV/0! and #WERT!"""


def kind_of(cell: Any) -> str:
    """What one cell looks like alone: "number", "date", "boolean", "text", or "" if it has no value."""
    if not isinstance(cell, str):
        return {bool: "boolean", int: "number", float: "number", type(None): ""}.get(type(cell), "text")
    text = cell.strip()
    if text.lower() in MISSING or ERROR.fullmatch(text):
        return ""
    if text.lower() in BOOLEANS:
        return "boolean"
    if numbers.parse(text):
        return "number"
    return "date" if dates.parse(text) else "text"


def text_cell(cell: Any) -> Any:
    """A cell of a text column. Lists and dicts stay as they are."""
    if type(cell) is str:
        return cell if cell.isascii() else unicodedata.normalize("NFC", cell).replace("\xa0", " ")
    if type(cell) is float and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    return str(cell) if isinstance(cell, int | float) else cell
