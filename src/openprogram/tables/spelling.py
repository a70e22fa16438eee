"""How a column of a file spells its values: what a cell means, and how to write another like it."""

import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import Any

from openprogram.formats.encodings import plain_line_ends
from openprogram.tables import dates, numbers
from openprogram.tables.cells import BOOLEANS, MISSING, text_cell
from openprogram.tables.table import Options
from openprogram.tables.writing import flat

_SAMPLE = 300
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(\.[0-9]+)?(e[-+][0-9]+)?")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?: [0-9]{2}:[0-9]{2}:[0-9]{2})?")
_AMOUNT = re.compile(r"[-+( ]*(?P<before>[^0-9-]*?)-?(?P<digits>[0-9.,](?:.*[0-9])?)(?P<after>.*?)[-)]?")


def text_of(value: Any) -> str:
    """A value without the differences that a file does not keep."""
    if type(value) is str:
        return plain_line_ends(text_cell(value.strip())).removesuffix(" 00:00:00")
    if type(value) is float:
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    return "" if value is None else text_cell(flat(value))


def is_same(one: Any, other: Any) -> bool:
    """Whether two values are equal, or one is the other as write_table writes it."""
    if type(one) is type(other):
        return bool(one == other) or text_of(one) == text_of(other)
    return text_of(_plain_number(one)) == text_of(_plain_number(other))


def _plain_number(value: Any) -> Any:
    found = _PLAIN_NUMBER.fullmatch(value) if type(value) is str else None
    return float(value) if found and found.lastindex else value


def _is_iso_date(value: Any) -> bool:
    return type(value) is str and bool(_ISO_DATE.fullmatch(value) and dates.parse(value))


class Spelling:
    """`known` and `new` are the run's earlier and present values. The other `columns` settle what one cannot."""

    def __init__(
        self,
        name: str,
        cells: Sequence[Any],
        known: Sequence[Any],
        new: Sequence[Any],
        columns: "Iterable[Spelling]",
        separator: str | None,
        options: Options,
    ) -> None:
        self._name = name
        self._cells = cells
        self._known = known
        self._new = new
        self._columns = columns
        self._separator = separator
        self._options = options
        self._meanings: dict[str, Any] = {}

    def meaning(self, value: Any) -> Any:
        """What is equal for all spellings of a value."""
        text = text_of(value)
        if type(value) in (int, float):
            return self._number_meaning(float(text) if type(value) is float else value)
        if text not in self._meanings:
            self._meanings[text] = self._text_meaning(text)
        return self._meanings[text]

    def holds(self, cell: Any, value: Any) -> bool:
        """Whether a cell has the value, however it is spelled. Excel saves only 11 characters of a fraction in CSV."""
        if is_same(cell, value):
            return True
        shown = self.meaning(cell)
        meant = self.meaning(value)
        if type(shown) is type(meant) is float and len(repr(shown)) >= 11:
            return round(meant, len(repr(shown).partition(".")[2])) == shown
        return bool(shown == meant)

    def spelled(self, value: Any, old: Any) -> Any:
        """The value as the column would have it. `old` is the cell that it replaces."""
        is_verbatim = self._name in self._options.text or not (self._separator or self._texts)
        if is_verbatim or type(old) in (int, float, bool):
            return dates.to_serial_number(value) if _is_iso_date(value) and self._has_serial_dates else value
        if type(value) is bool:
            words = (text for text in self._sample if text.lower() in BOOLEANS)
            example = next(words, None)
            return value if example is None else _in_case_of(example, str(value))
        if type(value) in (int, float):
            return self._spelled_number(value, text_of(old))
        return self._spelled_date(value) if _is_iso_date(value) else value

    def _text_meaning(self, text: str) -> Any:
        if not text or (text.lower() in MISSING and self._is_typed):
            return None
        if text.lower() in BOOLEANS:
            return text.lower()
        if number := numbers.parse(text):
            if number.unit not in ("", self._unit):
                return text
            is_comma = number.with_point is None or (number.is_ambiguous and text in self._texts and self._mark == ",")
            return self.meaning(number.with_comma if is_comma else number.with_point)
        if day := dates.parse(text):
            iso = day.reading(day_first=day.is_ambiguous and bool(self._day_first)).removesuffix(" 00:00:00")
            earlier = f"19{iso[2:]}"
            return (
                earlier if iso not in self._weights and earlier in self._weights and dates.has_short_year(text) else iso
            )
        return text

    def _number_meaning(self, number: float) -> Any:
        return (self._has_serial_dates and dates.from_serial_number(int(number))) or number

    def _spelled_number(self, value: float, old: str) -> Any:
        amounts = self._amounts
        has_mixed_units = len({number.unit for number in amounts.values()} - {""}) > 1
        if has_mixed_units or not amounts:
            is_text = self._separator and self._mark == ","
            return self._digits(value, 0, "") if is_text else value
        example = _AMOUNT.fullmatch(old if old in self._texts and numbers.parse(old) else next(iter(amounts)))
        if not example:
            return value
        decimals, group = self._decimals_and_group
        digits = self._digits(abs(value), decimals, group)
        after = example["after"] if numbers.UNIT.fullmatch(example["after"].strip()) else ""
        return ("-" if value < 0 else "") + example["before"] + digits + after

    def _digits(self, value: float, decimals: int, group: str) -> str:
        whole, _, fraction = f"{Decimal(repr(value)):,f}".partition(".")
        fraction = fraction.rstrip("0").ljust(decimals, "0")
        may_be_misread = (self._mark == "," or self._separator == ";") and not self._options.decimal
        if len(fraction) == 3 and may_be_misread and not any(n.proven_mark for n in self._amounts.values()):
            fraction += "0"  # 1,234 alone could be a thousand and more
        return whole.replace(",", group) + (self._mark + fraction if fraction else "")

    def _spelled_date(self, value: str) -> Any:
        if self._has_serial_dates:
            return dates.to_serial_number(value)
        if not self._days or _is_iso_date(self._date_example):
            return value
        text = dates.spelled_like(self._date_example, value, day_first=bool(self._day_first))
        day = dates.parse(text)
        return value if self._day_first is None and day and day.is_ambiguous else text

    @cached_property
    def _texts(self) -> dict[str, None]:
        return dict.fromkeys(text_of(cell) for cell in self._cells if type(cell) is str and cell)

    @cached_property
    def _sample(self) -> list[str]:
        """Whole numbers come last, since they show the least."""
        return sorted(self._texts, key=str.isdigit)[:_SAMPLE]

    @cached_property
    def _amounts(self) -> dict[str, numbers.Number]:
        if any(type(cell) in (int, float) for cell in self._cells):
            return {}
        texts = (text for text in self._sample if not numbers.CODE.fullmatch(text))
        return {text: number for text in texts if (number := numbers.parse(text))}

    @cached_property
    def _days(self) -> dict[str, dates.Date]:
        return {text: day for text in self._sample if (day := dates.parse(text))}

    @cached_property
    def _date_example(self) -> str:
        """The one with the fewest digits shows whether days and months are padded."""
        return min(self._days, key=lambda text: sum(map(str.isdigit, text)))

    @cached_property
    def _unit(self) -> str:
        return next((number.unit for number in self._amounts.values() if number.unit), "")

    @cached_property
    def _is_typed(self) -> bool:
        values = islice((value for value in self._known if value is not None), _SAMPLE)
        return any(type(value) is not str or _is_iso_date(value) for value in values)

    @cached_property
    def _has_serial_dates(self) -> bool:
        cell = next(filter(None, map(text_of, self._cells)), "")
        return cell.isdecimal() and _is_iso_date(next(filter(None, self._known), None))

    @cached_property
    def _decimals_and_group(self) -> tuple[int, str]:
        found = filter(None, map(_AMOUNT.fullmatch, self._amounts))
        parts = [amount["digits"].partition(self._mark) for amount in found]
        groups = (sign for whole, _, _ in parts for sign in whole if sign in ".,' ")
        shortest = min(len(fraction) for _, _, fraction in parts)
        is_fixed = shortest == 2 or any(fraction.endswith("0") for _, _, fraction in parts)
        return shortest if is_fixed else 0, next(groups, "")

    @cached_property
    def _mark(self) -> str:
        is_point = self._prefers_first(lambda column: column._mark_votes)
        if is_point is None:
            is_point = self._separator != ";"
        return self._options.decimal or ("." if is_point else ",")

    @cached_property
    def _day_first(self) -> bool | None:
        if self._options.day_first is not None:
            return self._options.day_first
        return self._prefers_first(lambda column: column._order_votes)

    def _prefers_first(self, votes_of: "Callable[[Spelling], int]") -> bool | None:
        votes = votes_of(self) or sum(map(votes_of, self._columns))
        return votes > 0 if votes else None

    @cached_property
    def _mark_votes(self) -> int:
        return self._votes([(number.with_point, number.with_comma) for number in self._amounts.values()])

    @cached_property
    def _order_votes(self) -> int:
        return self._votes(list(self._days.values()))

    def _votes(self, readings: Sequence[tuple[Any, Any]]) -> int:
        """Above 0 if the first reading is more often the only one, or the one that gives a value of the run's."""
        votes = 0
        for first, second in readings:
            if None in (first, second):
                votes += 2 if second is None else -2
            elif first != second and {text_of(first), text_of(second)}.isdisjoint(self._texts):
                votes += self._weights.get(text_of(first), 0) - self._weights.get(text_of(second), 0)
        return votes

    @cached_property
    def _weights(self) -> dict[str, int]:
        return dict.fromkeys(map(text_of, self._new), 1) | dict.fromkeys(map(text_of, self._known), 2)


def _in_case_of(example: str, word: str) -> str:
    if example.isupper():
        return word.upper()
    return word.lower() if example.islower() else word
