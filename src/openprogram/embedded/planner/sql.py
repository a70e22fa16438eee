"""Read and rewrite queries, one on each line. SQLite itself says whether a query is valid."""

import keyword
import re
import sqlite3
from collections.abc import Callable, Collection
from contextlib import closing, suppress

import sqlglot
from sqlglot import exp


def name(text: str) -> str:
    """A column's name, in quotes if it needs them."""
    with closing(sqlite3.connect(":memory:")) as database, suppress(sqlite3.Error, sqlglot.errors.SqlglotError):
        probe = f"SELECT {text} FROM (SELECT 7 AS {text}) WHERE {text} GROUP BY {text}"
        if text.isidentifier() and parse(probe).find(exp.Column) and database.execute(probe).fetchone() == (7,):
            return text
    return '"' + text.replace('"', '""') + '"'


def table_name(text: str, taken: Collection[str], words: int = 8) -> str:
    """A short name that is valid in both SQL and Python."""
    text = "_".join(re.findall(r"[^\W_]+", text)[-words:]).lstrip("0123456789_") or "data"
    while name(text) != text or keyword.iskeyword(text) or text.casefold() in map(str.casefold, taken):
        text = f"{text}_2" if text.isidentifier() else "data"
    return text


def literal(value: object) -> str:
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value).upper()


def is_date(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"\d{4}-\d\d-\d\d[\d :T.]*", value))


def parse(queries: str) -> exp.Tuple:
    return exp.Tuple(expressions=[sqlglot.parse_one(line, "sqlite") for line in queries.split("\n")])


def written(*queries: exp.Expr) -> str:
    return "\n".join(query.sql("sqlite", unsupported_level=sqlglot.ErrorLevel.IGNORE) for query in queries)


def names_in(queries: str | exp.Expr) -> set[str]:
    """Every table and column, in lower case, and * if all columns are selected."""
    found = (parse(queries) if isinstance(queries, str) else queries).find_all(exp.Identifier, exp.Star)
    return {node.name.casefold() for node in found if not (node.is_star and isinstance(node.parent, exp.Count))}


def has_join(queries: str) -> bool:
    return parse(queries).find(exp.Join) is not None


def has_where(queries: str) -> bool:
    return parse(queries).find(exp.Where) is not None


def comparisons(tree: exp.Expr) -> list[tuple[str, exp.Expr, str]]:
    """The column, the test and the value, for each string or number that a column is compared with."""
    found: list[tuple[str, exp.Expr, str]] = []
    for test in tree.find_all(exp.Predicate, bfs=False):
        column = test.this.find(exp.Column) if isinstance(test.this, exp.Column | exp.Lower) else None
        if column:
            values = [value for value in test.iter_expressions() if isinstance(value, exp.Literal)]
            found += [(column.name.casefold(), test, value.name) for value in values]
    return found


def with_quotes(query: str, columns: Collection[str]) -> str:
    """The query with quotes around the columns that need them. sqlglot would read `unit price` as `unit AS price`."""
    odd = "|".join(re.escape(text) for text in sorted(columns, key=len, reverse=True) if name(text) != text)
    search = rf"""'[^']*'|"[^"]*"|`[^`]*`|(?<!\w)({odd or "$^"})(?!\w| BY )"""
    return re.sub(search, lambda found: name(found[1]) if found[1] else found[0], query)


def mended(query: str) -> str:
    """The query with months as SQLite compares them, and with the group's name beside each group's total."""
    query = re.sub(r"(?i)(strftime\('%[md]', [^()]+\) [<>=]+ )'?(\d\d?)\b'?", lambda m: f"{m[1]}'{m[2]:0>2}'", query)
    tree = parse(re.sub(r" = ('\d{4}-\d\d)'", r" LIKE \1%'", query)).expressions[0]
    group = tree.args.get("group")
    if group and not tree.args.get("limit") and all(map(_is_total, tree.selects)):
        tree.set("expressions", [*group.expressions, *tree.selects])
    return written(tree)


def types_by_use(tree: exp.Expr, column: str) -> tuple[str, ...]:
    """The kinds of column that fit what the queries do with it."""
    for use in (node for node in tree.find_all(exp.Column) if node.name == column):
        user = use.parent or use
        values = list(map(written, user.iter_expressions())) if isinstance(user, exp.Predicate) else []
        if isinstance(user, exp.Where | exp.Connector | exp.Not | exp.If) or {"TRUE", "FALSE"} & set(values):
            return ("check",)
        if isinstance(user, exp.EQ) and values[1] in ("0", "1"):
            return "check", "number"
        if any(re.match(r"'\d{4}-", value) for value in values) or use.find_ancestor(exp.TimeToStr):
            return ("date",)
        if any(value[0].isdigit() for value in values) or use.find_ancestor(exp.Sum, exp.Avg, exp.Mul, exp.Sub):
            return ("number",)
        if isinstance(user, exp.Group):
            return "string", "remark", "label"
    return "string", "number", "date", "remark", "label"


def gives_one_row(query: str) -> bool:
    """Whether it is a total over all the rows."""
    tree = parse(query).expressions[0]
    return isinstance(tree, exp.Select) and not tree.args.get("group") and any(map(_is_total, tree.selects))


def ungrouped_column(query: str) -> str | None:
    """A column selected beside a total with no GROUP BY. SQLite allows that, and takes it from any one row."""
    if not gives_one_row(query):
        return None
    selected = parse(query).expressions[0].selects
    if not any(each.find(exp.Sum, exp.Count, exp.Avg) for each in selected):
        return None
    return next((written(each.unalias()) for each in selected if not each.find(exp.AggFunc)), None)


def filter_without(query: str, columns: Collection[str]) -> str:
    """The condition that every row of a simple query's result must meet, as far as it needs none of these columns."""
    tree = parse(query).expressions[0]
    where = tree.args.get("where")
    if not where or tree.args.get("joins") or where.find(exp.Select):
        return ""
    parts = where.this.flatten() if isinstance(where.this, exp.And) else [where.this]
    exact = [part for part in parts if names_in(part).isdisjoint(columns)]
    return written(exp.and_(*exact)) if exact else ""


def with_parameters(query: str, declare: Callable[[str, object], str]) -> str:
    """The query with a :name for each value that it compares or limits by. `declare(column, value)` gives the name."""
    tree = parse(query).expressions[0]
    for value in sorted(tree.find_all(exp.Literal, bfs=False), key=lambda each: isinstance(each.parent, exp.Limit)):
        test = value.parent
        given = value.to_py() if value.is_string or value.is_int else float(value.name)
        if not isinstance(test, exp.Limit | exp.Predicate) or value.find_ancestor(exp.AggFunc, exp.Case):
            continue
        if isinstance(test, exp.Like) and re.fullmatch("%[^%]+%", value.name):
            parameter = declare("search", value.name[1:-1])
            value.replace(sqlglot.parse_one(f"'%' || :{parameter} || '%'", "sqlite"))
        elif given not in (0, 1, ""):
            column = test.find(exp.Column)
            parameter = declare(column.name if column else "count", given)
            value.replace(exp.Placeholder(this=parameter))
    return written(tree)


def _is_total(selected: exp.Expr) -> bool:
    calls = selected.find_all(exp.AggFunc)
    return any(call.parent_select is selected.parent and not call.find_ancestor(exp.Window) for call in calls)
