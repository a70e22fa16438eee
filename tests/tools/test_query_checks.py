"""No word passes for a number in a query, and all else means what it does to SQLite."""

import contextlib
import random
import sqlite3

import pytest

from openprogram.errors import ToolError
from openprogram.tables import sql
from openprogram.tables.table import Table

OTHERS = Table({"name": ["Ana", "Bo", "Di"], "town": ["Oslo", "Rome", "Oslo"]})


def dues(third):
    return Table({"name": ["Ana", "Bo", "Cy", "Di"], "amount": [10, 200, third, 30]})


def values(text, t, **parameters):
    return [cell for row in sql.run(text, {"t": t, "u": OTHERS}, parameters).rows() for cell in row.values()]


@pytest.mark.parametrize("cell", ["pending", "#N/A", "#UNCOMPUTED!"])
@pytest.mark.parametrize(
    "text",
    [
        "SELECT SUM(amount), 'left over' FROM t",
        "SELECT AVG(amount) OVER () FROM t",
        "SELECT rank() OVER w FROM t WINDOW w AS (ORDER BY amount)",
        "SELECT COUNT(*) FROM t WHERE amount > 100",
        "SELECT COUNT(*) FROM t WHERE :least < t.amount",
        "SELECT COUNT(*) FROM t WHERE amount >= '100'",
        "SELECT COUNT(*) FROM t WHERE amount NOT BETWEEN 1 AND 50 AND name != 'Bo'",
        "SELECT COUNT(*) FROM t WHERE amount <> 0",
        "SELECT COUNT(*) FROM t WHERE amount",
        "SELECT COUNT(*) FROM t WHERE (amount, name) > (5, 'a')",
        'SELECT MAX("AMOUNT") FROM t',
        "SELECT median(amount) FROM t",
        "SELECT -amount FROM t",
        "SELECT round(coalesce(amount, 0)) FROM t",
        "SELECT CAST(replace(amount, ',', '') AS REAL) FROM t",
        "SELECT printf('%.2f', amount) FROM t",
        "SELECT name FROM t ORDER BY amount DESC LIMIT 1",
        "SELECT * FROM t ORDER BY 2",
        "SELECT amount AS a FROM t ORDER BY a",
        "SELECT 1 AS a UNION SELECT amount FROM t ORDER BY a",
        "WITH c(x, y) AS (SELECT * FROM t) SELECT MIN(y) FROM c",
        "SELECT MAX(a) FROM (SELECT CASE WHEN 1 THEN amount END a FROM t)",
        "SELECT town FROM u WHERE EXISTS (SELECT 1 FROM t WHERE amount > 500)",
        "SELECT 1 FROM t a JOIN t b ON a.amount < b.amount",
    ],
)
def test_odd_cell_used_as_a_number_is_named(text, cell):
    with pytest.raises(ToolError, match=rf"'{cell}' in column 'amount' of t, row 3 \('Cy'\)"):
        values(text, dues(cell), least=100)


@pytest.mark.parametrize("cell", ["pending", "#DIV/0!"])
@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("SELECT SUM(amount) FROM t WHERE amount IS NOT :cell", [240]),
        ("SELECT name FROM t WHERE amount > 100 AND name != 'Cy'", ["Bo"]),
        ("SELECT name FROM t WHERE (amount * 2 > 100 AND 1) AND typeof(amount) != 'text'", ["Bo"]),
        ("SELECT name FROM t WHERE amount > 100 OR name = 'Cy'", ["Bo", "Cy"]),
        ("SELECT SUM(amount > 100 AND name != 'Cy') FROM t", [1]),
        ("SELECT SUM(amount) FILTER (WHERE name < 'C') FROM t", [210]),
        ("SELECT SUM(CASE WHEN name = 'Cy' THEN 0 ELSE amount END) FROM t", [240]),
        ("SELECT MAX(nullif(amount, :cell)) FROM t", [200]),
        ("SELECT town FROM t JOIN u ON u.name = t.name WHERE amount > 100", ["Rome"]),
        ("SELECT town FROM t JOIN u USING (name) WHERE amount > 100", ["Rome"]),
        ("SELECT town FROM t, u WHERE amount > 100 AND u.name = t.name", ["Rome"]),
        ("WITH c AS (SELECT * FROM t NATURAL JOIN u) SELECT town FROM c WHERE amount > 100", ["Rome"]),
        ("SELECT d FROM (SELECT name, amount * 2 AS d FROM t) WHERE d > 100 AND name != 'Cy'", [400]),
        ("SELECT SUM(amount) FROM t GROUP BY name HAVING name = 'Bo'", [200]),
        ("SELECT name FROM t WHERE name IN (SELECT name FROM u) ORDER BY amount DESC LIMIT 1", ["Bo"]),
        ("SELECT name FROM t WHERE amount = :cell", ["Cy"]),
        ("SELECT COUNT(*), MAX(name) FROM (SELECT * FROM t ORDER BY name)", [4, "Di"]),
    ],
)
def test_odd_cell_may_be_shown_or_filtered_out(text, wanted, cell):
    assert values(text, dues(cell), cell=cell) == wanted


def test_word_equals_no_number_but_an_error_may():
    assert values("SELECT name FROM t WHERE amount = 200", dues("pending")) == ["Bo"]
    with pytest.raises(ToolError, match="spreadsheet's error"):
        values("SELECT name FROM t WHERE amount IN (200)", dues("#REF!"))


def test_numbers_kept_as_text_are_compared_as_numbers():
    table = Table({"n": ["9", "10", "due", "due", "due"]})
    assert values("SELECT MAX(n) FROM t WHERE n > 5 AND n != 'due'", table) == [10]
    with pytest.raises(ToolError, match="'due'"):
        values("SELECT MAX(n) FROM t", table)


def test_word_among_dates_is_not_the_latest():
    with pytest.raises(ToolError, match="'soon'"):
        values("SELECT MAX(day) FROM t", Table({"day": ["2025-01-02", "soon", "2025-03-04"]}))


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (
            "SELECT 'Возврат' LIKE '%ВОЗВ%', 'ΟΔΟΣ' LIKE 'οδο_', 'STRASSE' LIKE 'straße', 'Straße' LIKE 'stra_e'",
            [1] * 4,
        ),
        (
            "SELECT 'É%' LIKE 'é!%' ESCAPE '!', 'Éa' LIKE 'é!%' ESCAPE '!', 'É' NOT LIKE 'é', NULL LIKE 'é'",
            [1, 0, 0, None],
        ),
        (
            "SELECT median(amount), median(amount) FILTER (WHERE 0), total(amount) FILTER (WHERE 0) FROM t",
            [30, None, 0],
        ),
        ("SELECT median(amount) OVER (ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING) FROM t", [None, 10, 105, 200]),
        ("SELECT concat(name, '-', amount), concat_ws('-', name, amount, 1) FROM t WHERE name = 'Cy'", ["Cy-", "Cy-1"]),
        ("SELECT string_agg(name, ', ') FROM t", ["Ana, Bo, Cy, Di"]),
        ("SELECT string_agg(name, '/' ORDER BY amount DESC, name) FROM t", ["Bo/Di/Ana/Cy"]),
        ("SELECT string_agg(DISTINCT town, ';') FROM u", ["Oslo;Rome"]),
        ("SELECT CAST('12th' AS INTEGER), mod(5.5, 2), strftime('%Y', '2019-05-01') > 2020", [12, 1.5, 0]),
    ],
)
def test_functions(text, wanted):
    assert values(text, dues(None)) == wanted


PLAIN = [
    "SELECT DISTINCT town, length(town) FROM u ORDER BY 1 DESC NULLS LAST LIMIT 1, 5",
    "SELECT t.*, u.town 'where' FROM t LEFT OUTER JOIN u ON (t.name) = u.name COLLATE NOCASE ORDER BY t.name",
    "SELECT [name], `amount` FROM main.t AS x WHERE amount NOT NULL AND name NOT IN ('Bo', 'it''s') -- over\n;",
    "WITH RECURSIVE c(x) AS (VALUES (1) UNION ALL SELECT x + 1 FROM c WHERE x < 4) SELECT x % 3, x << 1 FROM c",
    "SELECT name FROM t EXCEPT SELECT name FROM u UNION ALL SELECT 'Z' ORDER BY name COLLATE NOCASE DESC",
    "SELECT town, COUNT(*) c, COUNT(DISTINCT name) FROM u GROUP BY 1 HAVING c > 1 OR NOT town GLOB 'O*'",
    "SELECT lag(amount, 1, 0) OVER (PARTITION BY name > 'B' ORDER BY name RANGE UNBOUNDED PRECEDING) FROM t",
    "SELECT CASE amount WHEN 10 THEN 'a' ELSE x'41' || '' END, - - amount, 1e2, .5, 0x10, true FROM t",
    "SELECT * FROM (t JOIN u USING (name)) CROSS JOIN (VALUES (1, 2)) v WHERE (name, 1) IN (SELECT name, 1 FROM u)",
    "SELECT (SELECT MAX(amount) FROM t b WHERE b.name < a.name) AS window, amount ISNULL FROM t a",
    "SELECT j.value, json_extract('{\"a\": 1}', '$.a') + 1 FROM json_each('[1, 2]') AS j",
    'SELECT "amount + 1" FROM (SELECT amount + 1 FROM t)',
]


def plainly(text, table):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        for name, one in (("t", table), ("u", OTHERS)):
            database.execute(f"CREATE TABLE {name} ({', '.join(one.columns)})")
            database.executemany(f"INSERT INTO {name} VALUES (?, ?)", zip(*one.columns.values(), strict=True))
        return [cell for row in database.execute(text) for cell in row]


@pytest.mark.parametrize("text", PLAIN)
def test_statement_means_what_it_does_to_sqlite(text):
    assert values(text, dues(None)) == plainly(text, dues(None))


def test_checks_change_no_expression():
    chance = random.Random(0)
    operators = ["+", "-", "*", "%", "<", ">=", "=", "!=", "AND", "OR", "&", "|", "IS"]
    forms = ["({})", "NOT {}", "- {}", "abs({})", "{} BETWEEN 1 AND 30", "{} NOT IN (1, 10)", "{} ISNULL"]

    def expression(depth):
        if not depth:
            return chance.choice(["amount", "1", "30", "NULL", "length(name)"])
        if chance.random() < 0.3:
            return chance.choice(forms).format(expression(depth - 1))
        return f"{expression(depth - 1)} {chance.choice(operators)} {expression(chance.randrange(depth))}"

    for _ in range(300):
        text = f"SELECT {expression(3)} FROM t WHERE ({expression(3)}) AND name != 'Cy'"
        assert values(text, dues("pending")) == plainly(text, dues(None)), text


def test_damaged_statement_is_refused_and_never_crashes():
    chance = random.Random(0)
    refused = 0
    for _ in range(1500):
        words = chance.choice(PLAIN).replace("RECURSIVE", "").replace("FROM c WHERE", "FROM t WHERE").split()
        at = chance.randrange(len(words))
        words[at : at + chance.choice([1, 2, 30])] = chance.choice([[], [chance.choice(words)], ["()"], ['"'], [","]])
        try:
            values(" ".join(words), dues("pending"))
        except ToolError:
            refused += 1
    assert refused > 750


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SELECT COUNT(*) FROM t WHERE strftime('%Y', day) = 2025", [2]),
        ("SELECT COUNT(*) FROM t WHERE strftime('%m', day) IN (1, 3)", [3]),
        ("SELECT COUNT(*) FROM t WHERE 2025 <> substr(day, 1, 4)", [1]),
        ("SELECT CASE strftime('%d', day) WHEN 1 THEN 'first' END FROM t", ["first", None, None]),
        ("SELECT COUNT(*) = '3', COUNT(*) IN ('3') FROM t", [1, 1]),
        ("SELECT zip FROM t ORDER BY zip", ["00501", "10115", "unknown"]),
        ("SELECT MIN(zip) FROM t", ["00501"]),
        ("SELECT town FROM t ORDER BY town", ["#N/A", "Oslo", "Rome"]),
        ("SELECT hours FROM t ORDER BY hours", ["1.50", "9.5", "10.25"]),
        ("SELECT printf('%-4s|', due) FROM t", ["1   |", "due |", "2   |"]),
        (
            "WITH RECURSIVE c(n, p) AS (SELECT 1, 'a' UNION ALL SELECT n + 1, p || 'b' FROM c WHERE n < 2 ORDER BY 2) "
            "SELECT p FROM c",
            ["a", "ab"],
        ),
    ],
)
def test_text_is_a_number_only_where_it_is_meant_as_one(text, expected):
    columns = {
        "day": ["2024-03-01", "2025-01-15", "2025-03-02"],
        "zip": ["10115", "unknown", "00501"],
        "town": ["Rome", "#N/A", "Oslo"],
        "hours": ["10.25", "9.5", "1.50"],
        "due": [1, "due", 2],
    }
    assert values(text, Table(columns)) == expected


def test_a_word_is_not_printed_as_a_number_beside_text():
    with pytest.raises(ToolError, match="pending"):
        values("SELECT printf('%s: %d', name, amount) FROM t", dues("pending"))
