"""What is known of an expression before it runs, and the checks that are put around it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Value:
    """An expression, as it will run.

    `is_number` says that it gives numbers, apart from odd cells. `may_be_odd` says that it may give an odd cell:
    an error, or a word among numbers or dates. `is_checked` says that working it out may refuse the query.
    `is_stored` says that it is a table's own column.
    `name` is that of a plain column, `terms` are what AND joins, and `members` are those of a row such as (a, b).
    """

    sql: str
    is_number: bool = False
    may_be_odd: bool = False
    is_checked: bool = False
    is_stored: bool = False
    name: str = ""
    terms: Sequence["Value"] = ()
    members: Sequence["Value"] = ()


def number_from(sql: str, *parts: Value) -> Value:
    return Value(sql, is_number=True, is_checked=any(part.is_checked for part in parts))


def text_from(sql: str, *parts: Value) -> Value:
    return replace(one_of(sql, parts), is_number=False)


def one_of(sql: str, results: Sequence[Value], others: Sequence[Value] = ()) -> Value:
    """An expression that gives one of `results`, and also works out `others`."""
    given = [result for result in results if result.sql.upper() != "NULL"]
    return Value(
        sql,
        is_number=bool(given) and all(result.is_number for result in given),
        may_be_odd=any(result.may_be_odd for result in given),
        is_checked=any(part.is_checked for part in (*results, *others)),
    )


def joined(values: Sequence[Value], separator: str = ", ") -> str:
    return separator.join(value.sql for value in values)


def as_number(value: Value) -> Value:
    """Refuses every word."""
    if value.is_number and not value.may_be_odd:
        return value
    return Value(f"_number({value.sql})", is_number=True, is_checked=True)


def as_ordered(value: Value) -> Value:
    """Refuses the odd cells, which have no place in the order of the others."""
    if value.members:
        members = list(map(as_ordered, value.members))
        return text_from(f"({joined(members)})", *members)
    if value.is_number or not value.may_be_odd:
        return as_number(value) if value.is_number else value
    return Value(f"_ordinary({value.sql})", is_checked=True)


def as_known(value: Value) -> Value:
    """Refuses errors, behind which any value may stand."""
    if not value.may_be_odd:
        return value
    return replace(value, sql=f"_known({value.sql})", is_checked=True, name="")


def as_equatable(value: Value) -> Value:
    """To SQLite, strftime's '2025' is not 2025. It converts only for a table's own column, which keeps its index."""
    if value.is_stored or value.members or value.sql.upper() == "NULL":
        return value
    return replace(value, sql=f"_numeric({value.sql})", name="")


def as_truth(value: Value) -> Value:
    return as_number(value) if value.may_be_odd else value


def compared(*sides: Value) -> list[Value]:
    """The sides of <, BETWEEN and the like. SQLite would put any word above every number."""
    if any(side.is_number for side in sides):
        return list(map(as_number, sides))
    return list(map(as_ordered, sides))


def connected(word: str, terms: Sequence[Value]) -> Value:
    """AND or OR. Checked terms are not worked out for a row that the others have settled."""
    terms = list(map(as_truth, terms))
    sql = joined(terms, f" {word} ")
    plain = joined([term for term in terms if not term.is_checked], f" {word} ")
    if plain and any(term.is_checked for term in terms):
        settled = f"NOT ({plain}) THEN 0" if word == "AND" else f"{plain} THEN 1"
        sql = f"CASE WHEN {settled} ELSE {sql} END"
    inner = [part for term in terms for part in terms_of(term)] if word == "AND" else []
    return replace(number_from(sql, *terms), terms=inner)


def terms_of(condition: Value) -> Sequence[Value]:
    return condition.terms or [as_truth(condition)]


def as_filter(condition: Value, others: Sequence[Value] = ()) -> str:
    """A WHERE or an ON. SQLite tries terms in any order, so checked ones wait for the rest and for `others`."""
    terms = terms_of(condition)
    plain = [f"({term.sql})" for term in terms if not term.is_checked]
    checked = [f"({term.sql})" for term in terms if term.is_checked]
    if not checked:
        return condition.sql
    first = [f"({term.sql})" for other in others for term in terms_of(other) if not term.is_checked]
    if not (plain or first):
        return " AND ".join(checked)
    return " AND ".join([*plain, f"CASE WHEN {' AND '.join([*plain, *first, *checked])} THEN 1 END"])
