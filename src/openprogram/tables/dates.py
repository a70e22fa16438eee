"""Dates as people write them, turned into ISO 8601 text."""

import re
from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {spelling: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for spelling in (name, name[:3])}
_MONTHS["sept"] = 9

_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_MONTH = r"(?P<name>[a-z]{3,9})\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_TIME = (
    r"(?:,?[ T] ?(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.(?P<part>\d{1,6}))?)?\s?(?P<half>[ap]m)?)?"
)
_SPELLINGS = [
    re.compile(spelling + _TIME, re.IGNORECASE)
    for spelling in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<year>\d{4}) ?[年년] ?(?P<month>\d\d?) ?[月월] ?(?P<day>\d\d?) ?[日일]",
        r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",  # no country puts the month first with points
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
        rf"(?P<first>\d\d?)/(?P<other>\d\d?)/{_YEAR}",
        r"(?P<first>\d\d?)-(?P<other>\d\d?)-(?P<year>\d{4})",
        rf"{_WEEKDAY}{_DAY}\.?[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
        rf"{_WEEKDAY}{_MONTH}[- ]{_DAY},?[- ]{_YEAR}",
    )
]
_WEEKDAY_OR_ORDINAL = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)|\d(?:st|nd|rd|th)", re.IGNORECASE)
_DATE_COLUMN = re.compile(r"(?:^|[\W_])(?:date|datum|fecha)(?:$|[\W_])|^day$|日期|日付", re.IGNORECASE)
_SERIAL_ZERO = date(1899, 12, 30)
_SERIALS = range(20_000, 60_000)  # 1954 to 2064


class Date(NamedTuple):
    """Its ISO text if the day comes first, and if the month does. None where that reading is impossible."""

    day_first: str | None
    month_first: str | None

    @property
    def is_ambiguous(self) -> bool:
        return None not in self and self.day_first != self.month_first

    def reading(self, *, day_first: bool) -> str:
        """In that order, or in the other if only that one is possible."""
        if day_first:
            return self.day_first or self.month_first or ""
        return self.month_first or self.day_first or ""


def parse(text: str) -> Date | None:
    if not 6 <= len(text) <= 50:
        return None
    for spelling in _SPELLINGS:
        if found := spelling.fullmatch(text):
            parts = found.groupdict()
            if "first" in parts:
                both = Date(
                    day_first=_iso(parts, month=parts["other"], day=parts["first"]),
                    month_first=_iso(parts, month=parts["first"], day=parts["other"]),
                )
            else:
                month = parts.get("month") or _MONTHS.get(parts["name"].lower(), 0)
                only = _iso(parts, month, parts["day"])
                both = Date(only, only)
            return both if any(both) else None
    return None


def spelled_like(example: str, iso: str, *, day_first: bool) -> str:
    """The date in the example's spelling, or as it is if that spelling cannot hold it."""
    found = next(filter(None, (spelling.fullmatch(example) for spelling in _SPELLINGS)))
    when = datetime.fromisoformat(iso)
    old = {part: text for part, text in found.groupdict().items() if text}
    is_padded = all(len(old.get(part, "00")) == 2 for part in ("day", "month", "first", "other"))
    day, month = (str(number).zfill(2 if is_padded else 1) for number in (when.day, when.month))
    month_name = _MONTH_NAMES.split()[when.month - 1].title()
    hour = (when.hour % 12 or 12) if "half" in old else when.hour
    new = {
        "year": str(when.year)[-len(old["year"]) :],
        "month": month,
        "day": day,
        "first": day if day_first else month,
        "other": month if day_first else day,
        "name": month_name if len(old.get("name", "")) > 3 else month_name[:3],
        "hour": str(hour).zfill(len(old.get("hour", ""))),
        "minute": f"{when.minute:02}",
        "second": f"{when.second:02}",
        "part": f"{when.microsecond:06}",
        "half": "AM" if when.hour < 12 else "PM",
    }
    text = example
    for part in sorted(old, key=found.start, reverse=True):
        text = text[: found.start(part)] + new[part] + text[found.end(part) :]
    spelled = parse(text)
    is_right = spelled and datetime.fromisoformat(spelled.reading(day_first=day_first)) == when
    return text if is_right and not _WEEKDAY_OR_ORDINAL.search(text) else iso


def to_serial_number(iso: str) -> int:
    return (date.fromisoformat(iso[:10]) - _SERIAL_ZERO).days


def from_serial_numbers(column: str, values: list[Any]) -> list[str | None] | None:
    """The dates, if the column is named as one of dates and holds a spreadsheet's counts of days."""
    if not _DATE_COLUMN.search(column):
        return None
    if not all(type(value) is int and value in _SERIALS for value in values if value is not None):
        return None
    return [None if value is None else (_SERIAL_ZERO + timedelta(value)).isoformat() for value in values]


def _iso(parts: dict[str, str], month: str | int, day: str) -> str | None:
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 2000 if year < 69 else 1900  # as POSIX has it
    try:
        text = date(year, int(month), int(day)).isoformat()
        if not parts["hour"]:
            return text
        hour = int(parts["hour"])
        if parts["half"]:
            hour %= 12
            if parts["half"].lower() == "pm":
                hour += 12
        microsecond = int((parts["part"] or "").ljust(6, "0"))
        return f"{text} {time(hour, int(parts['minute']), int(parts['second'] or 0), microsecond)}"
    except ValueError:
        return None
