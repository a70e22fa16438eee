"""Where a text states a value."""

import contextlib
import re
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation
from functools import cached_property

from openprogram.agentic_programming.extracting.dates import dates_in, times_in
from openprogram.agentic_programming.extracting.numbers import numbers_in
from openprogram.agentic_programming.extracting.spellings import Span, as_typed, signs_of
from openprogram.agentic_programming.extracting.words import Words

_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?")
ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_ISO_MOMENT = re.compile(rf"{ISO_DAY.pattern}(?:[T ]|\Z)")
_USUAL_YEARS = range(1969, 2069)
_ISO_TIME = re.compile(r"\d\d:\d\d")
_MINUS = re.compile(r"(?<!\w)[-−]\d")


def has_value(text: str, value: str) -> bool:
    """Whether the text has the value, in any spelling but with the same sign."""
    spans = Source(text).find(value, is_number=False)
    is_negative = bool(_MINUS.search(value))
    return any(bool(_MINUS.search(text, max(start - 1, 0), end)) == is_negative for start, end in spans)


class Source:
    def __init__(self, text: str) -> None:
        self.text = text
        self._typed = as_typed(text)
        self._found: dict[tuple[str, bool], list[Span]] = {}

    def find(self, value: str | float, *, is_number: bool) -> list[Span]:
        """In the order of the text. A text that is a number, a date or a currency code is found in other spellings."""
        key = as_typed(str(value).strip()), is_number
        if key not in self._found:
            self._found[key] = self._as_number(key[0]) if is_number else self._as_text(key[0])
        return self._found[key]

    def dates(self) -> dict[str, list[date]]:
        """Each date as it is written, with what it may mean. Two figures stand for a year from 1969 to 2068."""
        meanings: dict[str, list[date]] = {}
        for day, spans in sorted(self._dates.items(), key=lambda each: each[1]):
            for written in dict.fromkeys(self.text[start:end] for start, end in spans):
                if day.year in _USUAL_YEARS or str(day.year) in written:
                    meanings.setdefault(written, []).append(day)
        return meanings

    def date_spans(self) -> list[Span]:
        return [span for spans in self._dates.values() for span in spans]

    def number_spans(self) -> list[Span]:
        return [span for spans in self._numbers.values() for span in spans]

    def line_before(self, span: Span) -> str:
        return self.text[max(span[0] - 100, 0) : span[0]].rpartition("\n")[2]

    def _as_number(self, value: str) -> list[Span]:
        try:
            return self._numbers.get(Decimal(value), [])
        except (InvalidOperation, TypeError):  # a validator of the author's may take any text
            return self._words.find(value)

    def _as_text(self, value: str) -> list[Span]:
        if _PLAIN_NUMBER.fullmatch(value):
            return self._as_number(value) or ([] if value[0] == "-" or "." in value else self._words.find(value))
        with contextlib.suppress(ValueError):
            if _ISO_MOMENT.match(value):
                return self._as_moment(datetime.fromisoformat(value))
            if _ISO_TIME.match(value):
                return self._as_time(time.fromisoformat(value))
        others = [*signs_of(value), *re.findall(r"^https?://(.+)", value)]
        return self._words.find(value) or sorted({span for other in others for span in self._words.find(other)})

    def _as_moment(self, moment: datetime) -> list[Span]:
        has_time = moment.time() == time() or self._as_time(moment.time())
        return self._dates.get(moment.date(), []) if has_time else []

    def _as_time(self, moment: time) -> list[Span]:
        return self._times.get(moment.replace(microsecond=0, tzinfo=None), [])

    @cached_property
    def _words(self) -> Words:
        return Words(self._typed)

    @cached_property
    def _numbers(self) -> dict[Decimal, list[Span]]:
        return numbers_in(self._typed)

    @cached_property
    def _dates(self) -> dict[date, list[Span]]:
        return dates_in(self._typed)

    @cached_property
    def _times(self) -> dict[time, list[Span]]:
        return times_in(self._typed)
