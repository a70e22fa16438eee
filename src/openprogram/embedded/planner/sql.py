"""Read and rewrite queries, one on each line. SQLite itself says whether a query is valid."""

import keyword
import re
import sqlite3
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from functools import cache

import sqlglot
from sqlglot import exp

_STEPS = (exp.AggFunc, exp.Group, exp.Not, exp.Limit, exp.Ordered, exp.Mul, exp.LT, exp.LTE, exp.GT, exp.GTE)


@cache
def name(text: str) -> str:
    """A column's name, in quotes if it needs them."""
    with closing(sqlite3.connect(":memory:")) as database, suppress(sqlite3.Error, sqlglot.errors.SqlglotError):
        probe = f"SELECT {text} FROM (SELECT 7 AS {text}) WHERE {text} GROUP BY {text}"
        if text.isidentifier() and parse(probe).find(exp.Column) and database.execute(probe).fetchone() == (7,):
            return text
    return quoted(text)


def quoted(text: str) -> str:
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
    kept = (query.transform(_with_median) for query in queries)
    return "\n".join(query.sql("sqlite", unsupported_level=sqlglot.ErrorLevel.IGNORE) for query in kept)


def _with_median(node: exp.Expr) -> exp.Expr:
    """sqlglot would write a function that SQLite lacks."""
    return exp.Anonymous(this="MEDIAN", expressions=[node.this]) if isinstance(node, exp.Median) else node


def names_in(queries: str | exp.Expr) -> set[str]:
    """Every table and column, in lower case, and * if all columns are selected."""
    found = (parse(queries) if isinstance(queries, str) else queries).find_all(exp.Identifier, exp.Star)
    return {node.name.casefold() for node in found if not (node.is_star and isinstance(node.parent, exp.Count))}


def has_where(queries: str) -> bool:
    return parse(queries).find(exp.Where) is not None


def adds_up(query: str) -> bool:
    return parse(query).find(exp.Sum, exp.Avg) is not None


def grouped_columns(query: str) -> set[str]:
    return {column.name for group in parse(query).find_all(exp.Group) for column in group.find_all(exp.Column)}


def ranked_columns(tree: exp.Expr) -> list[str]:
    """The columns by whose order, as they stand, some rows are chosen."""
    rankings: list[exp.Expr] = list(tree.find_all(exp.Min, exp.Max, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between))
    rankings += [key for key in tree.find_all(exp.Ordered) if key.parent_select and key.parent_select.args.get("limit")]
    return list(dict.fromkeys(each.this.name.casefold() for each in rankings if isinstance(each.this, exp.Column)))


def outline(query: str) -> list[str]:
    """What a query does, whatever its columns are called."""
    tree = parse(query)
    steps = {f"{node.key} descending" if node.args.get("desc") else node.key for node in tree.find_all(*_STEPS)}
    tested = {name for where in tree.find_all(exp.Where) for name in names_in(where)}
    return [*sorted(steps), f"{len(tested)} tested"]


def comparisons(tree: exp.Expr) -> list[tuple[str, exp.Expr, str]]:
    """The column, the test and the value, for each string or number that a column is compared with."""
    found: list[tuple[str, exp.Expr, str]] = []
    for test in tree.find_all(exp.Predicate, bfs=False):
        column = test.this.find(exp.Column) if isinstance(test.this, exp.Column | exp.Lower) else None
        if column:
            values = [value for value in test.iter_expressions() if isinstance(value, exp.Literal)]
            found += [(column.name.casefold(), test, value.name) for value in values]
    return found


def mended(query: str) -> str:
    """The query with months as SQLite compares them, each group's name beside its total, and no blank as the least."""
    query = re.sub(r"(?i)(strftime\('%[md]', [^()]+\) [<>=]+ )'?(\d\d?)\b'?", lambda m: f"{m[1]}'{m[2]:0>2}'", query)
    tree = parse(re.sub(r" = ('\d{4}-\d\d)'", r" LIKE \1%'", query)).expressions[0]
    group = tree.args.get("group")
    if group and not tree.args.get("limit") and all(map(_is_total, tree.selects)):
        tree.set("expressions", [*group.expressions, *tree.selects])
    for key in tree.find_all(exp.Ordered):
        if key.parent_select and key.parent_select.args.get("limit") and key.this.name != "rowid":
            key.set("nulls_first", False)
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
    if not isinstance(tree, exp.Select) or tree.args.get("group"):
        return False
    return not tree.args.get("from_") or any(map(_is_total, tree.selects))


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
    if not where or tree.args.get("joins") or where.find(exp.Select) or "rowid" in names_in(tree):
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
