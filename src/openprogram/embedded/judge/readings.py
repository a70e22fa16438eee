"""A second way to a number or a date that `extract` has found: the model sees only the lines that have its like."""

import re
from datetime import date

from openprogram.agentic_programming.extracting.source import ISO_DAY, Source
from openprogram.agentic_programming.extracting.spellings import Span
from openprogram.agentic_programming.extracting.values import Value
from openprogram.core.text import one_line
from openprogram.embedded.judge.questions import weigh

_FRACTION = re.compile(r"\d[.,]\d\d?(?![.,]?\d)")
_MOST_LINES = 24
_LINE = 80  # characters
_HEAD = 400


def read_again(source: Source, field: str, value: Value, model: str | None) -> None:
    """Give the value its `rival` if the second way finds another. `field` names and describes it."""
    assert value.span
    written = source.text[slice(*value.span)]
    is_date = bool(ISO_DAY.fullmatch(str(value.data))) and value.span in source.date_spans()
    if not (is_date or value.is_number):
        return
    lines = _lines_like(source, written, value.span, is_date)
    places = {value.span, *source.find(value.data, is_number=value.is_number)}
    own = {line for line, spans in lines.items() if places.intersection(spans)}
    if len(own) < len(lines):
        listed = "\n".join(lines)
        chances = weigh("line", f"{listed}\nWhich line gives {field}?", list(lines), model, "work")
        if sum(chances[line] for line in own) < 0.5:
            value.rival = f"A second reading points to {max(lines.keys() - own, key=chances.__getitem__)!r}"
    if is_date and not value.rival:
        _settle_order(source, written, value, model)


def _lines_like(source: Source, written: str, span: Span, is_date: bool) -> dict[str, list[Span]]:
    """The nearest lines that have a date, or a number of the same form, each with the places of those."""
    spans = source.date_spans() if is_date else source.number_spans()
    if not is_date:
        is_amount = bool(_FRACTION.search(written))
        spans = [each for each in spans if bool(_FRACTION.search(source.text[slice(*each)])) == is_amount]
    lines: dict[str, list[Span]] = {}
    for each in sorted({span, *spans}, key=lambda each: abs(each[0] - span[0])):
        line = _line_at(source.text, each)
        if line in lines or len(lines) < _MOST_LINES:
            lines.setdefault(line, []).append(each)
    return dict(sorted(lines.items(), key=lambda item: min(item[1])))


def _line_at(text: str, span: Span) -> str:
    """A line of figures alone has its name in the line above."""
    *above, start = text[max(span[0] - 10 * _LINE, 0) : span[0]].split("\n")
    line = start[-_LINE:] + text[span[0] : span[1] + _LINE].partition("\n")[0]
    if not re.search(r"[^\W\d]{3}", line):
        line = f"{one_line(next(filter(str.strip, reversed(above)), ''), _LINE)} {line}"
    return " ".join(line.split())


def _settle_order(source: Source, written: str, value: Value, model: str | None) -> None:
    """03/04/2020 may be two days. Where the document is from says more than the model's habit does."""
    given = date.fromisoformat(value.data)
    if given.day > 12 or given.day == given.month:
        return
    other = date(given.year, given.day, given.month)
    if other not in source.dates().get(written, ()):
        return
    has_month_first = int(re.findall(r"\d+", written)[0]) == given.month
    is_american = weigh("origin", source.text[:_HEAD].strip(), ("YES", "NO"), model, "work")["YES"] > 0.5
    if has_month_first != is_american:
        value.rival = f"A second reading gives {given}, with day and month the other way round"
        value.data = other.isoformat()
