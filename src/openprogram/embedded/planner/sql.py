"""What the Planner needs to know of a query's text. SQLite itself says whether the query is valid."""

import keyword
import posixpath
import re
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from itertools import pairwise
from typing import Any

_TOKEN = re.compile(r"""(?:'[^']*')+|(?:"[^"]*")+|`[^`]*`|\d+\.\d+|\w+|[<>!=]=|<>|\S""")
_TEXT_TEST = re.compile(
    r"""(LOWER\()?(?:\w+\.)?(?P<column>\w+|"[^"]+")(?(1)\)) (?P<operator>NOT LIKE|LIKE|=|!=|<>) """
    r"""(?P<text>(?:'[^']*')+)(?: OR (?P=column) LIKE (?:'[^']*')+)*"""
)
_AGGREGATES = {"COUNT", "SUM", "TOTAL", "AVG", "MIN", "MAX", "GROUP_CONCAT"}
_COMPARISONS = {"=", "==", "!=", "<>", "<", "<=", ">", ">=", "LIKE", "BETWEEN", "AND", "LIMIT"}
_AFTER_WHERE = {"GROUP", "ORDER", "LIMIT", "HAVING", "WINDOW"}


def name(text: str) -> str:
    """A column's name, in quotes if it needs them."""
    return text if _is_bare(text) else '"' + text.replace('"', '""') + '"'


def table_name(text: str, taken: Collection[str]) -> str:
    """A short name that is valid in both SQL and Python."""
    text = "_".join(re.findall(r"[^\W_]+", text)[-4:]).lstrip("0123456789_") or "data"
    while not _is_bare(text) or keyword.iskeyword(text) or text.casefold() in map(str.casefold, taken):
        text = f"{text}_2" if text.isidentifier() else "data"
    return text


def literal(value: Any) -> str:
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value).upper()


def is_date(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"\d{4}-\d\d-\d\d[\d :T.]*", value))


def names_in(query: str) -> set[str]:
    """Every table, column and keyword, in lower case, and * if it selects all columns."""
    return {_unquoted(token).casefold() for token in _TOKEN.findall(query.replace("(*)", "()")) if token[0] != "'"}


def comparisons(query: str) -> Iterator[tuple[str, str, str]]:
    """The column, the operator and the text of each comparison with a string or a number."""
    tokens = _TOKEN.findall(query)
    for column, operator, value in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if operator.upper() in _COMPARISONS - {"AND", "LIMIT"} and (value[0] == "'" or value.isdecimal()):
            yield _unquoted(column).casefold(), operator.upper(), _unquoted(value)


def with_real_names(query: str, table: str, file: str, columns: Collection[str]) -> str:
    """The query with the table's name where it has the file's, and with quotes around the columns that need them."""
    stem, suffix = map(re.escape, posixpath.splitext(posixpath.basename(file)))
    query = re.sub(rf"""\b(FROM|JOIN) ["'`]?{stem}(?:{suffix})?["'`]?(?![\w.])""", rf"\1 {table}", query)
    odd = "|".join(re.escape(text) for text in sorted(columns, key=len, reverse=True) if re.search(r"\W", text))
    search = rf"""'[^']*'|"[^"]*"|`[^`]*`|(?<!\w)({odd or "$^"})(?!\w)"""
    return re.sub(search, lambda found: name(found[1]) if found[1] else found[0], query)


def mended(query: str) -> str:
    """The query with two digits for a month or a day, and with the group's name beside each group's total."""
    query = re.sub(r"(?i)(strftime\('%[md]', [^()]+\) [<>=]+ )'?(\d\d?)\b'?", lambda m: f"{m[1]}'{m[2]:0>2}'", query)
    totals = re.fullmatch(r'SELECT (?:ROUND|SUM|COUNT|AVG)\(.+ GROUP BY (\w+|"[^"]+")(?: ORDER BY \S+(?: DESC)?)?', query)
    is_unnamed = totals and totals[1] not in query.partition(" FROM ")[0] and query.count("SELECT") == 1
    return f"SELECT {totals[1]}, {query[7:]}" if totals and is_unnamed else query


def renamed(query: str, old: str, new: str) -> str:
    return _TOKEN.sub(lambda token: new if token[0] in (old, f'"{old}"') else token[0], query)


def compared_with(query: str, column: str) -> list[str]:
    """The texts that the query tests the column to be equal to."""
    tests = re.findall(rf"""\b{re.escape(column)}"? (?:= '[^']*'|IN \('[^)]*\))""", query, re.IGNORECASE)
    return list(dict.fromkeys(text for test in tests for text in re.findall("'([^'|]+)'", test)))


def with_checks(query: str, check_for: Callable[[str, str], str | None]) -> str:
    """The query with a name in place of each comparison for which `check_for(column, text)` gives one."""

    def replace(test: re.Match[str]) -> str:
        check = check_for(_unquoted(test["column"]).casefold(), _unquoted(test["text"]).replace("%", " ").strip())
        return f"{'NOT ' * (test['operator'] not in ('=', 'LIKE'))}{check}" if check else test[0]

    return _TEXT_TEST.sub(replace, query)


def types_by_use(query: str, column: str) -> tuple[str, ...]:
    """The kinds of column that fit what the query does with it."""
    tokens = [*[""] * 4, *(token.upper() for token in _TOKEN.findall(query)), "", ""]
    for position in (number for number, token in enumerate(tokens) if token == column.upper()):
        call, before, _, after, value = tokens[position - 2 : position + 3]
        is_tested = (call if before == "(" else before) in ("WHERE", "AND", "OR", "NOT", "WHEN")
        if is_tested and (after not in {*_COMPARISONS - {"AND", "LIMIT"}, *"+-*/", "IN", "NOT", "IS"}):
            return ("check",)
        if after in _COMPARISONS and value in ("TRUE", "FALSE"):
            return ("check",)
        if after == "=" and value in ("0", "1"):
            return "check", "number"
        if (after in _COMPARISONS and re.match(r"'\d{4}-", value)) or "STRFTIME" in tokens[position - 4 : position]:
            return ("date",)
        if (after in _COMPARISONS and value[:1].isdigit() and after != "LIMIT") or call in ("SUM", "AVG", "TOTAL"):
            return ("number",)
        if (call, before) == ("GROUP", "BY"):
            return "string", "label"
    return "string", "number", "date", "label"


def gives_one_row(query: str) -> bool:
    """Whether it is an aggregate over all the rows."""
    words = [token.upper() for token in _TOKEN.findall(query)]
    outer = [token[0].upper() for token in _outer(query)]
    selected = words[: words.index("FROM")] if "FROM" in words else words
    calls = {word for word, following in pairwise(selected) if following == "("}
    return bool(calls & _AGGREGATES) and not {"GROUP", "OVER", "UNION"} & set(outer)


def ungrouped_column(query: str, columns: Collection[str]) -> str | None:
    """A column selected beside a total with no GROUP BY. SQLite allows that, and takes it from any one row."""
    if not gives_one_row(query) or not names_in(query) & {"count", "sum", "avg", "total"}:
        return None
    previous = ""
    for token in _outer(query):
        if token[0].upper() == "FROM":
            break
        is_call = query[token.end() :].lstrip().startswith("(")
        if previous in ("SELECT", ",", ".") and not is_call and _unquoted(token[0]).casefold() in columns:
            return token[0]
        previous = token[0].upper()
    return None


def filters(query: str) -> list[str]:
    """The conditions that every row of the result must meet: the parts of a simple WHERE between its ANDs."""
    if sum(token.upper() == "SELECT" for token in _TOKEN.findall(query)) > 1 or "join" in names_in(query):
        return []
    parts: list[str] = []
    start, open_betweens = None, 0
    for token in _outer(query):
        word = token[0].upper()
        if start is None:
            start = token.end() if word == "WHERE" else None
        elif word in ("OR", "CASE"):
            return []
        elif word in _AFTER_WHERE:
            return [*parts, query[start : token.start()].strip()]
        elif word == "BETWEEN" or (word == "AND" and open_betweens):
            open_betweens += 1 if word == "BETWEEN" else -1
        elif word == "AND":
            parts.append(query[start : token.start()].strip())
            start = token.end()
    return [] if start is None else [*parts, query[start:].strip()]


def with_parameters(query: str, columns: Collection[str], declare: Callable[[str, Any], str]) -> str:
    """The query with a :name for each value that it compares or limits by. `declare(column, value)` gives the name."""
    column, previous, has_from = "value", "", False

    def replace(token: re.Match[str]) -> str:
        nonlocal column, previous, has_from
        text, operator, previous = token[0], previous, token[0].upper()
        has_from |= previous == "FROM"
        if text[0] != "'" and _unquoted(text).casefold() in columns:
            column = _unquoted(text)
        if not has_from or operator not in _COMPARISONS or text in ("0", "1", "''"):
            return text
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
            return ":" + declare("count" if operator == "LIMIT" else column, float(text) if "." in text else int(text))
        if operator == "LIKE" and re.fullmatch(r"'%[^%]+%'", text):
            return f"'%' || :{declare('search', _unquoted(text)[1:-1])} || '%'"
        return f":{declare(column, _unquoted(text))}" if text[0] == "'" else text

    return _TOKEN.sub(replace, query)


def _outer(query: str) -> Iterator[re.Match[str]]:
    """The tokens outside all brackets."""
    depth = 0
    for token in _TOKEN.finditer(query):
        depth += (token[0] == "(") - (token[0] == ")")
        if depth == 0:
            yield token


def _unquoted(token: str) -> str:
    return token[1:-1].replace(token[0] * 2, token[0]) if token[0] in "'\"`" else token


def _is_bare(text: str) -> bool:
    if not text.isidentifier():
        return False
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            return bool(database.execute(f"SELECT {text} FROM (SELECT 7 AS {text})").fetchone() == (7,))
        except sqlite3.Error:
            return False
