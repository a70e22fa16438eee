"""Write a function's call again, with checks on the arguments that it takes as numbers."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from openprogram.tables.sql import values
from openprogram.tables.sql.values import Value, as_number, joined, number_from, one_of, text_from

_SUMS = ("sum", "total", "avg")
_ON_NUMBERS = (
    "abs round sign ceil ceiling floor trunc sqrt pow power exp ln log log2 log10 mod degrees radians pi "
    "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh percentile percentile_cont percentile_disc"
)
_ON_DATES = ("date", "time", "datetime", "julianday", "unixepoch", "strftime")
_GIVE_NUMBERS = "count length instr unicode julianday unixepoch row_number rank dense_rank percent_rank cume_dist ntile"
_FORMAT_LETTER = re.compile(r"%[-+ #,!0-9.l]*([A-Za-z%])")
_GIVE_THE_FIRST = ("nullif", "first_value", "last_value", "nth_value", "likely", "unlikely")


@dataclass
class Call:
    """`order` has each term of an ORDER BY among the arguments, with its direction. `filter` and `over` are SQL."""

    name: str
    arguments: list[Value]
    is_distinct: bool
    order: list[tuple[Value, str]]
    filter: str = ""
    over: str = ""

    def sql(self, name: str = "") -> str:
        distinct = "DISTINCT " if self.is_distinct else ""
        order = ", ".join(f"{value.sql} {direction}" for value, direction in self.order)
        inner = f"{distinct}{joined(self.arguments)}{order and f' ORDER BY {order}'}"
        return f"{name or self.name}({inner}){self.filter}{self.over}"


def rewritten(call: Call) -> Value:
    name = call.name
    call = replace(call, arguments=_checked(name, call.arguments))
    arguments = call.arguments
    if name == "total" and not call.over:
        return number_from(f"coalesce({call.sql('_sum')} * 1.0, 0.0)", *arguments)
    if name in _SUMS:  # SQLite's own stay for windows: Python's module crashes on an empty frame
        return number_from(call.sql(name if call.over else f"_{name}"), *arguments)
    if name == "median":
        return number_from(f"_median_of({call.sql('json_group_array')})" if call.over else call.sql(), *arguments)
    if name in ("string_agg", "group_concat"):
        return text_from(_concatenation(call), *arguments)
    if name == "random":  # what counts as checked is worked out only once
        return Value(call.sql(), is_number=True, is_checked=True)
    if name in _ON_NUMBERS.split() or name in _GIVE_NUMBERS.split():
        return number_from(call.sql(), *arguments)
    if name in ("min", "max", "coalesce", "ifnull"):
        return one_of(call.sql(), arguments)
    if name in ("iif", "if"):
        return one_of(call.sql(), arguments[1:], arguments)
    if name in ("lag", "lead"):
        return one_of(call.sql(), arguments[::2], arguments)
    if name in _GIVE_THE_FIRST:
        return one_of(call.sql(), arguments[:1], arguments)
    if name == "typeof":
        return replace(text_from(call.sql(), *arguments), may_be_odd=False)
    return text_from(call.sql(), *arguments)


def without_case(sides: Sequence[Value], pattern: Value) -> list[Value]:
    """The sides of LIKE. Where _ may stand for a letter, ß must not become two."""
    keeps_length = not pattern.sql.startswith("'") or "_" in pattern.sql
    return [text_from(f"{'_lowered' if keeps_length else '_folded'}({side.sql})", side) for side in sides]


def _checked(name: str, arguments: list[Value]) -> list[Value]:
    if not arguments:
        return arguments
    first, *rest = arguments
    if name in (*_SUMS, "median", *_ON_NUMBERS.split()):
        return list(map(as_number, arguments))
    if name in ("min", "max"):
        return values.compared(*arguments)
    if name in _ON_DATES:
        return list(map(values.as_known, arguments))
    if name in ("iif", "if"):
        return [values.as_truth(first), *rest]
    if name in ("printf", "format"):
        letters = [letter for letter in _FORMAT_LETTER.findall(first.sql) if letter != "%"]
        as_text = {at for at, letter in enumerate(letters) if letter in "szqQwc"}
        return [first, *(one if at in as_text else values.as_ordered(one) for at, one in enumerate(rest))]
    if name in ("concat", "concat_ws"):
        return list(map(_as_text, arguments))
    return without_case(arguments, first) if name == "like" else arguments


def _as_text(value: Value) -> Value:
    return text_from(f"CAST({value.sql} AS TEXT)", value)


def _concatenation(call: Call) -> str:
    """SQLite takes ORDER BY here only from 3.44, and never DISTINCT with a separator."""
    if call.over or not (call.order or call.is_distinct) or len(call.arguments) not in (1, 2):
        return call.sql("group_concat")
    text, separator = [*call.arguments, Value("','")][:2]
    directions = [direction.upper().split() for _, direction in call.order]
    how = Value(f"'{json.dumps([call.is_distinct, directions])}'")
    arguments = [_as_text(text), _as_text(separator), how, *(value for value, _ in call.order)]
    return f"_joined({joined(arguments)}){call.filter}"
