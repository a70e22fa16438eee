"""The queries that the model can write, as rules of llguidance's Lark: only these tables, each with its own columns."""

import itertools
from collections.abc import Iterator, Sequence

from openprogram.embedded.planner import sql
from openprogram.embedded.planner.columns import has_prose, source_to_read
from openprogram.embedded.planner.mentions import one_of
from openprogram.embedded.planner.sources import Source

_MOST_JOINED = 4  # tables: of more, each is queried alone

# llguidance's lexer never goes back. So each keyword brings its own spaces, and a space alone is no lexeme.
_SHARED = r"""
compound: part (SET part)+ [" ORDER BY " "1" [DIRECTION]]
apart: "SELECT " (difference | OF_ONE difference ")") [alias]
difference: subquery (ARITHMETIC (subquery | NUMBER))+
counted: "SELECT " "COUNT(" "*)" " FROM " "(" select ")"
subquery: "(" (single | compound) ")"
head: "SELECT " ["DISTINCT "]
alias: " AS " (NAME | /"[^"\n]+"/)
limit: " LIMIT " /[0-9]{1,9}/ [" OFFSET " /[0-9]{1,9}/]
COMMA: /, ?/
SET: / (?:UNION|UNION ALL|INTERSECT|EXCEPT) /
TYPE: "INTEGER" | "REAL" | "TEXT"
DIRECTION: " ASC" | " DESC"
NUMBER: /-?[0-9]+(?:\.[0-9]+)?/
STRING: /'(?:[^'\n\x00]|'')*'/
ARITHMETIC: / (?:[-+*\/%]|\|\|) |[+*\/]/
COMPARISON: / ?(?:[<>]=?|=|!=|<>) ?/
TOTAL: /(?:COUNT|SUM|AVG|MIN|MAX|MEDIAN|GROUP_CONCAT)\(/
OF_ONE: /(?i:abs|length|lower|upper|trim|date|julianday|round)\(/
OF_TWO: /(?i:round|strftime|substr|instr|coalesce|json_extract)\(/
OF_THREE: /(?i:substr|replace)\(/
NAME: /[A-Z]?[a-z_\u00c0-\uffff][A-Za-z0-9_\u00c0-\uffff]*/
"""

# $ stands for the number of a FROM clause, and @ for what an expression is about: one row, or a group of rows.
# Only a query that gives a name with AS may use one. A grammar cannot see to it that the two are the same.
_SELECTS = """
select$: head (items$ from$ rest$ | [items$ COMMA] group$ alias (COMMA group$ [alias])* from$ named_rest$)
items$: ("*" | group$) (COMMA group$)*
single$: head group$ from$ rest$
part$: head row$ from$
from$: " FROM " tables$ [" WHERE " row$]
rest$: [" GROUP BY " row$_keys [" HAVING " group$] [" ORDER BY " group$_order] | " ORDER BY " row$_order] [limit]
named_rest$: rest$ | [" GROUP BY " (NAME | row$_keys) [" HAVING " (named_test$ | group$)]] [named_order$] [limit]
named_test$: NAME COMPARISON group$_sum
named_order$: " ORDER BY " NAME [DIRECTION] [COMMA row$_order]
row$_keys: row$_key (COMMA row$_key){0,4}
row$_term: column$ | row$_call | row$_case
group$_term: column$ | group$_call | group$_case | TOTAL ["DISTINCT "] row$ ")" | "COUNT(" "*)"
"""
_EXPRESSIONS = """
@: @_all (" OR " @_all){0,2}
@_all: @_test (" AND " @_test){0,5}
@_test: ["NOT "] @_sum [COMPARISON @_sum | " IS " ["NOT "] "NULL" | @_among]
@_among: / (?:NOT )?LIKE / @_sum | / (?:NOT )?BETWEEN / @_sum " AND " @_sum | / (?:NOT )?IN / (subquery | @_list)
@_list: "(" @_sum (COMMA @_sum)* ")"
@_sum: @_value (ARITHMETIC @_value)*
@_value: @_term | NUMBER | STRING | "TRUE" | "FALSE" | "NULL" | subquery | "(" @ ")"
@_call: (OF_ONE | OF_TWO @_sum COMMA | OF_THREE @_sum COMMA @_sum COMMA) @_sum ")" | "CAST(" @_sum " AS " TYPE ")"
@_case: "CASE" (" WHEN " @ " THEN " @)+ [" ELSE " @] " END"
@_key: (@_term | "(" @_term (ARITHMETIC @_value)* ")") (ARITHMETIC @_value)* [COMPARISON @_sum]
@_order: @_key [DIRECTION] (COMMA @_key [DIRECTION]){0,4}
"""


def query_rules(tables: Sequence[Source], *, saves: bool) -> str:
    """The rule `query`, and those that it uses. If the task `saves` rows, it may name their columns."""
    scopes = list(_scopes(tables))
    forms = ["select", "compound", "apart", "counted", *_whole_compounds(tables)]
    rules = [f'query: ({" | ".join(forms)}) [";"]', _SHARED]
    for name in ("select", "single", "part"):
        rules.append(f"{name}: {' | '.join(f'{name}{number}' for number in range(len(scopes)))}")
    for number, scope in enumerate(scopes):
        own = [_SELECTS, *(_EXPRESSIONS.replace("@", level) for level in ("row$", "group$"))]
        rules += [text.replace("$", str(number)) for text in own]
        new = _new_columns(scope, saves)
        rules.append(f"column{number}: /{one_of(_column_spellings(scope))}/{new}")
        rules.append(f"tables{number}: {_from_clause(scope, number)}")
    return "\n".join(rules)


def _whole_compounds(tables: Sequence[Source]) -> Iterator[str]:
    """Such as the UNION of all the columns of two tables, which must have equally many."""
    for pair in itertools.permutations(tables[:_MOST_JOINED], 2):
        if len(pair[0].table.columns) == len(pair[1].table.columns):
            yield " SET ".join(f'"SELECT " "*" " FROM " /{one_of([table.name])}/' for table in pair)


def _scopes(tables: Sequence[Source]) -> Iterator[tuple[Source, ...]]:
    """The sets of tables that one FROM clause may have."""
    yield from ((table,) for table in tables)
    joinable = [table for table in tables[:_MOST_JOINED] if table.kind != "files"]
    for size in (2, 3):
        yield from itertools.combinations(joinable, size)


def _new_columns(scope: Sequence[Source], saves: bool) -> str:
    """A model can fill in any column from free text. From a column of names, it can only tell a category."""
    source = source_to_read(scope)
    if source is None:
        return ""
    return r' | NAME | /"[^"\n]+"/' if saves or source.kind != "table" or has_prose(source) else ' | "category"'


def _column_spellings(scope: Sequence[Source]) -> list[str]:
    spellings = ["rowid"] if len(scope) == 1 else []
    for source in scope:
        own = [form for name in source.table.columns for form in (sql.name(name), sql.quoted(name))]
        spellings += [*own, *(f"{source.name}.{form}" for form in own)]
    return list(dict.fromkeys(spellings))


def _from_clause(scope: Sequence[Source], number: int) -> str:
    orders = []
    for order in itertools.permutations(scope):
        parts = [f"/{one_of([order[0].name])}/"]
        for at, source in enumerate(order[1:], 1):
            shared = [name for name in source.table.columns if any(name in each.table.columns for each in order[:at])]
            using = f' | " USING (" /{one_of(map(sql.name, shared))}/ ")"' if shared else ""
            parts.append(f'[" LEFT"] " JOIN " /{one_of([source.name])}/ (" ON " row{number}{using})')
        orders.append(" ".join(parts))
    return " | ".join(orders)
