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
_DATE_COLUMN = re.compile(  # "Order date" and "Date of birth", but not "Sales to date" or "Date count"
    r"^(?!.*\b(?:to|by|per|at|on|as of|until|since|before|after|bis|zum|la) (?:\w+ )?(?:date|datum|fecha))"
    r"(?:.*(?:\bdate|datum|\bfecha|日期|日付)(?: ?\(.*\))?$"
    r"|(?:date|datum|fecha) (?:of|de|der|du|paid|due|sent|\w+ed)\b|day$)",
    re.IGNORECASE,
)
_IN_THE_PAST = re.compile(r"birth|\bborn|\bd\.?o\.?b|\bgeb(?:urt|oren)|naiss|nacim|nascit|died|death|出生|生年", re.I)
_IN_THE_FUTURE = re.compile(r"expir|matur|\bdue|until|deadline|retire|fällig", re.IGNORECASE)
_YEARS_AHEAD = 10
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


def has_short_year(text: str) -> bool:
    found = next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)))
    return len(found["year"]) == 2


def with_centuries(column: str, read: dict[str, str]) -> dict[str, str | None]:
    """Each text's ISO form, in the century that the column's name or its other dates show. None where nothing does.

    `read` has two-digit years as 1969 to 2068. Those up to a few years ahead are taken as they are.
    """
    this_year = date.today().year
    ahead = [text for text, iso in read.items() if int(iso[:4]) > this_year and has_short_year(text)]
    far = [text for text in ahead if int(read[text][:4]) > this_year + _YEARS_AHEAD]
    name = column.replace("_", " ")
    if _IN_THE_FUTURE.search(name):
        return dict(read)
    if _IN_THE_PAST.search(name):
        return {**read, **{text: f"19{read[text][2:]}" for text in ahead}}
    if far and min(read.values()) < "2000":
        return {**read, **{text: f"19{read[text][2:]}" for text in far}}
    return {**read, **dict.fromkeys(far)}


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


def from_serial_number(number: int) -> str | None:
    return (_SERIAL_ZERO + timedelta(number)).isoformat() if number in _SERIALS else None


def are_serial_numbers(column: str, values: list[Any]) -> bool:
    """Whether the column is named as one of dates, and holds a spreadsheet's counts of days up to a few years ahead."""
    if not _DATE_COLUMN.match(re.sub(r"[_-]", " ", column)):
        return False
    plausible = range(_SERIALS.start, to_serial_number(f"{date.today().year + _YEARS_AHEAD}-01-01"))
    numbers = [value for value in values if value is not None]
    are_round = len(set(numbers)) > 1 and all(type(number) is int and number % 100 == 0 for number in numbers)
    return not are_round and all(type(number) is int and number in plausible for number in numbers)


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
