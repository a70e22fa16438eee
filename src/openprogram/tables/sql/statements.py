"""Parse a SELECT, follow its columns through subqueries, and write it again with its expressions checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, zip_longest
from typing import Any

from openprogram.tables.sql import expressions, values
from openprogram.tables.sql.loading import Loaded
from openprogram.tables.sql.tokens import (
    NotUnderstood,
    Token,
    backquoted,
    is_select,
    listed,
    spelled,
    split,
    starts_with,
    tokenize,
)
from openprogram.tables.sql.values import Value, as_filter, joined

_JOIN_KINDS = ("NATURAL", "LEFT", "RIGHT", "FULL", "OUTER", "INNER", "CROSS")
_UNKNOWN = Value("", may_be_odd=True)


@dataclass
class _Select:
    """`columns` are those of the result, each with its name and the SQL that gives it."""

    sql: str
    columns: list[Value]
    is_checked: bool = False
    is_filtered: bool = False


@dataclass
class _Scope:
    """`tables` are those that FROM may name. `sources` are the columns that it did bring in, by their table's alias."""

    text: str
    parameters: Mapping[str, Any]
    has_errors: bool
    is_ascii: bool
    tables: dict[str, list[Value]]
    outer: "_Scope | None" = None
    sources: list[tuple[str, Value]] = field(default_factory=list)
    star: list[Value] = field(default_factory=list)
    aliases: list[Value] = field(default_factory=list)

    def inner(self) -> "_Scope":
        return replace(self, tables=dict(self.tables), outer=self, sources=[], star=[], aliases=[])

    def column(self, path: Sequence[Token]) -> Value:
        table = path[-2].name.lower() if path[1:] else None
        candidates = [column for alias, column in self.sources if table in (None, alias)]
        found = _named([*candidates, *self.aliases], path[-1].name)
        if not found and self.outer:
            return self.outer.column(path)
        if not found and path[0].word in ("TRUE", "FALSE"):
            return Value(path[0].text, is_number=True)
        return replace(found or _UNKNOWN, sql=".".join(part.sql for part in path), name=path[-1].name, terms=())

    def parameter(self, token: Token) -> Value:
        return Value(token.text, is_number=isinstance(self.parameters.get(token.text[1:]), int | float))

    def subquery(self, tokens: Sequence[Token]) -> Value:
        select = _select(tokens, self)
        only = select.columns[0] if len(select.columns) == 1 else Value("")
        return Value(f"({select.sql})", only.is_number, only.may_be_odd, select.is_checked)


def rewritten(sql: str, tables: Mapping[str, Loaded], parameters: Mapping[str, Any]) -> str:
    (_, tokens), *later = split(tokenize(sql), ";")
    if any(statement for _, statement in later):
        raise NotUnderstood("there is more than one statement")
    scope = _Scope(
        sql,
        parameters,
        has_errors=any(table.has_errors for table in tables.values()),
        is_ascii=f"{sql}{parameters}".isascii() and all(table.is_ascii for table in tables.values()),
        tables={name.lower(): table.columns for name, table in tables.items()},
    )
    return _select(tokens, scope).sql


def _named(columns: Sequence[Value], name: str) -> Value | None:
    return next((column for column in columns if column.name.lower() == name.lower()), None)


def _select(tokens: Sequence[Token], outer: _Scope, *, is_recursive: bool = False) -> _Select:
    scope = outer.inner()
    start = next((at for at, token in enumerate(tokens) if token.word in ("SELECT", "VALUES")), None)
    if start is None or not is_select(tokens):
        raise NotUnderstood("SELECT is missing")
    common = _common_tables(tokens[1:start], scope) if start else ""
    clauses = dict(split(tokens[start:], "ORDER", "LIMIT"))
    parts = split(clauses[""], "UNION", "INTERSECT", "EXCEPT")
    select = _compound(parts, scope) if parts[1:] else _core(clauses[""], scope)
    if "ORDER" in clauses and is_recursive:  # it only steers the walk, and SQLite lets nothing be put around it
        select.sql += f" ORDER {spelled(clauses['ORDER'])}"
    elif "ORDER" in clauses:
        _add_order(select, clauses["ORDER"][1:], scope, is_compound=len(parts) > 1)
    if "LIMIT" in clauses:
        counts = split(clauses["LIMIT"], "OFFSET", ",")
        select.sql += " LIMIT" + "".join(f"{word} {expressions.parse(part, scope).sql} " for word, part in counts)
    elif select.is_filtered and not select.is_checked and any(column.may_be_odd for column in select.columns):
        select.sql += " LIMIT -1 OFFSET 0"  # keeps SQLite from running an outer query's checks before this filter
    select.sql = common + select.sql
    return select


def _common_tables(tokens: Sequence[Token], scope: _Scope) -> str:
    is_recursive = starts_with(tokens, "RECURSIVE")
    definitions = []
    for definition in listed(tokens[is_recursive:]):
        if len(definition) < 3:
            raise NotUnderstood("WITH is incomplete")
        name, *middle, body = definition
        scope.tables[name.name.lower()] = []  # nothing is known of it within itself
        sources = (one for before, one in pairwise(body.inner) if before.word in ("FROM", "JOIN", ","))
        names_itself = any(one.name.lower() == name.name.lower() for one in sources)
        select = _select(body.inner, scope, is_recursive=is_recursive and names_itself)
        columns = select.columns
        if middle[0].word == "(":
            names = [token.name for token in middle[0].inner[::2]]
            known = columns if len(columns) == len(names) else [_UNKNOWN] * len(names)
            columns = [replace(column, name=new) for column, new in zip(known, names, strict=True)]
        scope.tables[name.name.lower()] = columns
        definitions.append(f"{spelled(definition[:-1])} ({select.sql})")
    return f"WITH {'RECURSIVE ' * is_recursive}{', '.join(definitions)} "


def _compound(parts: list[tuple[str, list[Token]]], scope: _Scope) -> _Select:
    selects = []
    sql = ""
    for word, tokens in parts:
        keeps_all = starts_with(tokens, "ALL")
        selects.append(_core(tokens[keeps_all:], scope.inner()))
        sql += f" {word} {'ALL ' * keeps_all}{selects[-1].sql}"
    columns = _stacked([select.columns for select in selects])
    return _Select(sql, columns, is_checked=any(select.is_checked for select in selects))


def _stacked(rows: Sequence[Sequence[Value]]) -> list[Value]:
    columns = zip_longest(*rows, fillvalue=_UNKNOWN)
    return [replace(values.one_of(backquoted(cells[0].name), cells), name=cells[0].name) for cells in columns]


def _core(tokens: Sequence[Token], scope: _Scope) -> _Select:
    if starts_with(tokens, "VALUES"):
        rows = [[expressions.parse(cell, scope) for cell in listed(row.inner)] for row in tokens[1::2]]
        columns = [replace(column, name=f"column{at}") for at, column in enumerate(_stacked(rows), 1)]
        return _Select("VALUES " + ", ".join(f"({joined(row)})" for row in rows), columns)
    parts = split(tokens[1:], "FROM", "WHERE", "GROUP", "HAVING", "WINDOW")
    clauses = dict(parts)
    if not starts_with(tokens, "SELECT") or len(clauses) < len(parts):
        raise NotUnderstood("the clauses are not those of a SELECT")
    joins = _joins(clauses["FROM"], scope) if "FROM" in clauses else []
    select = _results(clauses[""], scope)
    scope.aliases = select.columns
    where = [expressions.parse(clauses["WHERE"], scope)] if "WHERE" in clauses else []
    conditions = [join.condition for join in joins if join.condition]
    has_outer_join = any(join.is_outer for join in joins)
    filters = [] if has_outer_join else [*conditions, *(same for join in joins for same in join.equalities)]
    for join in joins:
        select.sql += f" {join.sql}"
        if join.condition:
            select.sql += f" ON {as_filter(join.condition, [] if has_outer_join else [*filters, *where])}"
    if where:
        select.sql += f" WHERE {as_filter(where[0], filters)}"
    if "GROUP" in clauses:
        select.sql += f" GROUP BY {joined([expressions.parse(term, scope) for term in listed(clauses['GROUP'][1:])])}"
    if "HAVING" in clauses:
        select.sql += f" HAVING {as_filter(expressions.parse(clauses['HAVING'], scope))}"
    if "WINDOW" in clauses:
        windows = (part for part in listed(clauses["WINDOW"]) if part)
        named = (f"{spelled(part[:-1])} ({expressions.window(part[-1].inner, scope)})" for part in windows)
        select.sql += f" WINDOW {', '.join(named)}"
    select.is_checked = any(value.is_checked for value in (*select.columns, *conditions, *where))
    select.is_filtered = bool(where or joins[1:])
    return select


def _results(tokens: Sequence[Token], scope: _Scope) -> _Select:
    start = int(starts_with(tokens, "DISTINCT", "ALL"))
    items = []
    columns: list[Value] = []
    for item in listed(tokens[start:]):
        if item and item[-1].word == "*":
            table = item[0].name.lower()
            columns += [column for alias, column in scope.sources if alias == table] if item[1:] else scope.star
            items.append(spelled(item))
            continue
        value, alias = expressions.parse_start(item, scope)
        name = alias[-1].name if alias else value.name or scope.text[item[0].start : item[-1].end]
        columns.append(replace(value, name=name))
        items.append(f"{value.sql} {spelled(alias)}" if alias or value.name else f"{value.sql} AS {backquoted(name)}")
    return _Select(f"SELECT {spelled(tokens[:start])} {', '.join(items)}", columns)


@dataclass
class _Join:
    """One table of a FROM, with the words before it. `equalities` are those that USING or NATURAL stand for."""

    sql: str
    is_outer: bool
    condition: Value | None = None
    equalities: list[Value] = field(default_factory=list)


def _joins(tokens: Sequence[Token], scope: _Scope) -> list[_Join]:
    joins = []
    conditions = []
    kinds: list[str] = []
    for word, part in split(tokens, ",", "JOIN"):
        next_kinds: list[str] = []
        while part[1:] and part[-1].word in _JOIN_KINDS and part[-2].word != ".":
            next_kinds.insert(0, part.pop().word)
        clauses = dict(split(part, "ON", "USING"))
        shared = [token.name for group in clauses.get("USING", ()) for token in group.inner[::2]]
        sql, columns = _source(clauses[""], scope)
        if "NATURAL" in kinds:
            shared = [column.name for column in columns if _named(scope.star, column.name)]
        using = f" USING {spelled(clauses['USING'])}" if "USING" in clauses else ""
        join = _Join(f"{' '.join(kinds)} {word or 'FROM'} {sql}{using}", bool({"LEFT", "RIGHT", "FULL"} & {*kinds}))
        for column in columns:
            earlier = _named(scope.star, column.name)
            if not earlier or column.name.lower() not in map(str.lower, shared):
                scope.star.append(column)
            elif "`.`" in earlier.sql and "`.`" in column.sql:
                join.equalities.append(Value(f"{earlier.sql} = {column.sql}"))
        joins.append(join)
        conditions.append(clauses.get("ON"))
        kinds = next_kinds
    for join, condition in zip(joins, conditions, strict=True):
        join.condition = None if condition is None else expressions.parse(condition, scope)
    return joins


def _source(tokens: Sequence[Token], scope: _Scope) -> tuple[str, list[Value]]:
    """A table, a subquery, a function such as json_each, or joins in parentheses. Its columns enter the scope."""
    if not tokens:
        raise NotUnderstood("a table is missing")
    first, *rest = tokens
    sql = spelled(tokens)
    columns = scope.tables.get(first.name.lower(), [])
    if first.word == "(" and is_select(first.inner):
        select = _select(first.inner, replace(scope, sources=[]))
        sql = f"({select.sql}) {spelled(rest)}"
        columns = select.columns
    elif first.word == "(":
        inner = (f"{j.sql} ON {as_filter(j.condition)}" if j.condition else j.sql for j in _joins(first.inner, scope))
        sql = f"({' '.join(inner).strip().removeprefix('FROM')}) {spelled(rest)}"
    elif starts_with(rest, "("):
        arguments = [expressions.parse(argument, scope) for argument in listed(rest[0].inner)]
        sql = f"{first.sql}({joined(arguments)}) {spelled(rest[1:])}"
    alias = "" if tokens[-1].word == "(" else tokens[-1].name
    prefix = f"{backquoted(alias)}." if alias else ""
    columns = [replace(column, sql=prefix + backquoted(column.name)) for column in columns]
    scope.sources += [(alias.lower(), column) for column in columns]
    return sql, columns


def _add_order(select: _Select, tokens: Sequence[Token], scope: _Scope, *, is_compound: bool) -> None:
    """A term may be a result's number or name, and then the check goes around what gives that result."""
    terms = []
    is_checked = False
    for term in listed(tokens):
        value, rest = expressions.parse_start(term, scope)
        meant = value
        if value.sql.isdecimal() and 0 < int(value.sql) <= len(select.columns):
            meant = select.columns[int(value.sql) - 1]
        elif value.name and (is_compound or len(term) == len(rest) + 1):
            meant = _named(select.columns, value.name) or value
        if meant.may_be_odd and not (is_compound and meant is value):
            value = values.as_ordered(meant)
            is_checked = True
        terms.append(f"{value.sql} {spelled(rest)}")
    if is_compound and is_checked:  # which can itself be sorted only by its plain columns
        select.sql = f"SELECT * FROM ({select.sql})"
    select.sql += f" ORDER BY {', '.join(terms)}"
    select.is_checked |= is_checked
