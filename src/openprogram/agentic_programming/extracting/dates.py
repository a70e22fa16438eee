"""Every day and time of day that a text states, in any usual spelling."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, time
from typing import NamedTuple

from openprogram.agentic_programming.extracting.spellings import Span, months_named

_ERAS = {
    "令和": 2018,
    "平成": 1988,
    "昭和": 1925,
    "R": 2018,
    "H": 1988,
    "民國": 1911,
    "民国": 1911,
}  # the year before the first
_TAIWAN_ERA = 1911
_BUDDHIST_YEARS = range(2480, 2643)
_BUDDHIST_ERA = -543

_START = r"(?<!\d)"
_END = r"(?=\D|\Z|\d\d?:\d\d)"  # OCR may join a date to the time after it
_YEAR = rf"(?P<year>\d{{4}}|\d\d(?!:\d)){_END}"
_YEAR_OF_AN_ERA = rf"(?P<year>(?:{'|'.join(_ERAS)}) ?(?:\d\d?|元)|1[01]\d)"
_DAY = r"(?P<day>\d\d?)(?:\^?(?:st|nd|rd|th|er|ˢᵗ|ⁿᵈ|ʳᵈ|ᵗʰ|ᵉʳ|º|°|:?e|-?го|[»\"”]))?"
_NAME = r"(?P<name>[\u0e00-\u0e4f]{1,3}\.[\u0e00-\u0e4f]|[^\s\d.,/:;|()'’\"\[\]*_-]{2,20})"
_GAP = r"[\s.,/'’-]{0,3}(?:(?:day\s)?(?:of|del?|d['’])\s?)?"
_MARK = r" ?[./–-] ?"

_IN_FIGURES = re.compile(rf"{_START}(?=((?P<first>\d\d?)(?:{_MARK}| )(?P<second>\d\d?)(?:{_MARK}| ){_YEAR}))")
_WITHOUT_YEAR = re.compile(r"(?<![\d./-])((?P<first>\d\d?)(?:/|\.(?=\d\d?\.))(?P<second>\d\d?))(?![./]?\d)")
_OTHER_FORMS = [
    re.compile(rf"(?=({form}))", re.IGNORECASE)
    for form in (
        rf"{_START}(?P<year>\d{{4}}) ?[-–/.年년] ?(?P<month>\d\d?) ?[-–/.月월] ?(?P<day>\d\d?){_END}[日일]?",
        rf"{_START}{_YEAR_OF_AN_ERA} ?[/.年] ?(?P<month>\d\d?) ?[/.月] ?(?P<day>\d\d?){_END}日?",
        r"(?<![\d年년])(?<![年년] )(?P<month>\d\d?) ?[月월] ?(?P<day>\d\d?) ?[日일]",
        rf"{_START}(?P<day>\d\d?) tháng (?P<month>\d\d?),? (?:năm )?{_YEAR}",
        rf"(?<![\d./-])(?P<day>\d\d?)\.? ?[-–] ?\d\d?\.(?P<month>\d\d?)\.{_YEAR}",
        rf"{_START}(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)(?!\d)",
        rf"{_START}(?P<day>\d\d)(?P<month>\d\d)(?P<year>(?:19|20)\d\d)(?!\d)",
        rf"{_START}{_DAY}(?:(?: ?[-–] ?| to )\d\d?\.?)?{_GAP}{_NAME}(?:{_GAP}{_YEAR})?",
        rf"(?<!\w){_NAME}{_GAP}(?:the )?{_DAY}(?!\d)(?:(?: ?[-–] ?\d\d?,)?{_GAP}{_YEAR})?",
        rf"(?<!\w){_NAME}{_GAP}\d\d? ?[-–] ?{_DAY},{_GAP}{_YEAR}",
        rf"{_START}(?P<year>\d{{4}}){_GAP}{_NAME}{_GAP}{_DAY}(?!\d)",
    )
]
_FULL_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_TIME = re.compile(
    r"(?=((\d\d?)(?:(?:[:.h時时点]|시 ?| h )(\d\d)(?::(\d\d))?"
    r"|(?= ?[ap]\.?m\b| Uhr|h\b|[時时点시](?! ?\d)))(?!\d)(?: ?([ap])\.?m\b)?))",
    re.I,
)


class _Written(NamedTuple):
    year: str | None
    month: int
    day: int
    span: Span


def dates_in(text: str) -> dict[date, list[Span]]:
    """A year of two figures may be in either century. A day without a year may be in any year that the text names."""
    named_years = set(map(int, _FULL_YEAR.findall(text)))
    places: dict[date, set[Span]] = defaultdict(set)
    for written in (*_in_figures(text), *_in_other_forms(text)):
        if written.year is None:
            years = named_years
        elif len(written.year) == 2 and written.year.isdigit():
            years = {1900 + int(written.year), 2000 + int(written.year)}
            if "," not in text[slice(*written.span)] and re.search(r"\s\d\d\Z", text[slice(*written.span)]):
                years |= named_years  # in "3 May 12.50", the figure is not the year
        else:
            years = {_common_year(written.year)}
        for year in years:
            try:
                places[date(year, written.month, written.day)].add(written.span)
            except ValueError:
                continue
    return {day: sorted(spans) for day, spans in places.items()}


def _common_year(year: str) -> int:
    """Japan, Taiwan and Thailand count years in their own ways."""
    era = re.sub(r"[\d 元]", "", year).upper()
    number = int(re.sub(r"\D", "", year) or 1)
    if era or len(year) == 3:
        return number + _ERAS.get(era, _TAIWAN_ERA)
    return number + _BUDDHIST_ERA if number in _BUDDHIST_YEARS else number


def _in_figures(text: str) -> Iterator[_Written]:
    """`03/04/2020` counts as two days, unless the text's other dates show whether the day or the month comes first."""
    full = list(_IN_FIGURES.finditer(text))
    telling = [(int(each["first"]), int(each["second"])) for each in full if _is_surely_a_date(each)]
    is_day_first = any(12 < first <= 31 and 0 < second <= 12 for first, second in telling)
    is_month_first = any(12 < second <= 31 and 0 < first <= 12 for first, second in telling)
    is_year_last = any(len(each["year"]) == 4 for each in full if _is_surely_a_date(each))
    for found in (*full, *_WITHOUT_YEAR.finditer(text)):
        year = found.groupdict().get("year")
        first = int(found["first"])
        second = int(found["second"])
        if is_day_first or not is_month_first or first > 12:
            yield _Written(year, second, first, found.span(1))
        if is_month_first or not is_day_first or second > 12:
            yield _Written(year, first, second, found.span(1))
        if year and len(year) == len(found["first"]) == 2 and not (is_year_last and is_day_first != is_month_first):
            yield _Written(found["first"], second, int(year), found.span(1))


def _is_surely_a_date(found: re.Match[str]) -> bool:
    """With dots or dashes and a short year, it may be a version or a bank's sort code."""
    return " " not in found[1] and (bool(_FULL_YEAR.fullmatch(found["year"])) or found[1].count("/") == 2)


def _in_other_forms(text: str) -> Iterator[_Written]:
    for form in _OTHER_FORMS:
        for found in form.finditer(text):
            months = months_named(found["name"]) if "name" in form.groupindex else [int(found["month"])]
            year = found.groupdict().get("year")
            yield from (_Written(year, month, int(found["day"]), found.span(1)) for month in months)


def times_in(text: str) -> dict[time, list[Span]]:
    """A time with seconds also counts without them."""
    places: dict[time, list[Span]] = defaultdict(list)
    for found in _TIME.finditer(text):
        hour, minute, second = (int(figure or 0) for figure in found.group(2, 3, 4))
        if half := found[5]:
            hour = hour % 12 + (12 if half.lower() == "p" else 0)
        is_cut = re.search(r"(?<!\d)\d\Z|\d:\Z", text[max(found.start() - 2, 0) : found.start()])
        if hour < 24 and minute < 60 and second < 60 and not is_cut:
            for moment in {time(hour, minute), time(hour, minute, second)}:
                places[moment].append(found.span(1))
    return dict(places)
