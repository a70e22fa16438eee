"""`query`, and the table tools as agents and workers get them."""

import json
import os

import pytest

from openprogram import Runtime, agent, run, scripted
from openprogram.errors import ToolError
from openprogram.tables import reading
from openprogram.tables.sql import loading, running
from openprogram.testing import tool_call
from openprogram.tools import query, read_table, tables_for_models

SALES = [
    {"who": "Zoë", "Net pay": 0.1, "n": 1, "year": 2024, "tags": ["a/b"]},
    {"who": "Bo", "Net pay": 0.2, "n": 2, "year": 2025, "tags": []},
]


@pytest.fixture
def within_run(workspace):
    with scripted([]):
        yield


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ('SELECT SUM("Net pay") AS s FROM t;', [{"s": 0.3}]),
        ("SELECT SUM(n)/2, 'a/\"b\"' AS s FROM t", [{"SUM(n)/2": 1.5, "s": 'a/"b"'}]),
        ("SELECT n FROM t WHERE year = '2025'", [{"n": 2}]),
        ("SELECT n FROM t WHERE upper(who) = 'ZOË'", [{"n": 1}]),
        ("SELECT n FROM t WHERE who = :who", [{"n": 2}]),
        ("SELECT a.n, b.n FROM t a JOIN t b ON a.n < b.n", [{"n": 1, "n_2": 2}]),
        ("SELECT value FROM t, json_each(tags)", [{"value": "a/b"}]),
        ('SELECT COUNT(*) AS n, SUM("Net pay") AS s FROM none', [{"n": 0, "s": None}]),
        ("SELECT t.who, city FROM t LEFT JOIN none ON none.who = t.who WHERE n = 2", [{"who": "Bo", "city": None}]),
        ("SELECT n FROM t WHERE n > 5", []),
        ("SELECT SUM(n) OVER (ORDER BY n ROWS 0 PRECEDING) AS s FROM t", [{"s": 1}, {"s": 2}]),
        ("SELECT SUM(n) OVER (ROWS BETWEEN 1 PRECEDING AND 1 PRECEDING) AS s FROM t", [{"s": None}, {"s": 1}]),
    ],
)
def test_select(within_run, text, rows):
    assert query(text, t=SALES, none=[], who="Bo") == rows


def test_many_cents_add_up(within_run):
    assert query("SELECT SUM(x) AS s FROM t", t=[{"x": 0.1}] * 5000) == [{"s": 500}]


@pytest.mark.parametrize("function", ["SUM", "AVG", "TOTAL"])
def test_a_word_among_numbers_is_not_counted_as_zero(within_run, function):
    rows = [{"n": 4}, {"n": "12 boxes"}, {"n": None}]
    with pytest.raises(ToolError, match="'12 boxes' in column 'n' of t, row 2"):
        query(f"SELECT {function}(n) FROM t", t=rows)
    assert query(f"SELECT {function}(n) AS n FROM t WHERE typeof(n) != 'text'", t=rows) == [{"n": 4}]


def test_whole_numbers_among_fractions_match_a_number_in_quotes(within_run):
    assert query("SELECT n FROM t WHERE n > '2'", t=[{"n": 1}, {"n": 2.5}]) == [{"n": 2.5}]


def test_misspelt_column_is_an_error_that_lists_the_columns(within_run):
    with pytest.raises(ToolError, match=r"no such column: Netpay.*'Net pay'"):
        query('SELECT SUM("Netpay") FROM t', t=SALES)


@pytest.mark.parametrize(
    "text",
    [
        "DELETE FROM t",
        "/**/ ATTACH 'out.db' AS other",
        "/**/ VACUUM INTO 'out.db'",
        "/**/ PRAGMA query_only = OFF",
        "WITH x AS (SELECT 1) UPDATE t SET n = 0",
        "SELECT 1; DROP TABLE t",
        "SELECT load_extension('out.db')",
        "SELECT readfile('out.db')",
        "-- nothing",
    ],
)
def test_nothing_but_a_select_runs(within_run, workspace, text):
    with pytest.raises(ToolError):
        query(text, t=SALES)
    assert not list(workspace.iterdir())


ENDLESS = "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c) "


@pytest.mark.parametrize(
    ("limit", "value", "text", "cause"),
    [
        ("MAX_SECONDS", 0.05, ENDLESS + "SELECT COUNT(*) FROM c", "seconds"),
        ("MAX_MEMORY", -1, ENDLESS + "SELECT x FROM c ORDER BY -x", "memory"),
        ("MAX_VALUE_BYTES", 1000, "SELECT zeroblob(2000)", "too big"),
    ],
)
def test_runaway_query_is_stopped(within_run, monkeypatch, limit, value, text, cause):
    monkeypatch.setattr(running, limit, value)
    with pytest.raises(ToolError, match=cause):
        query(text)


def test_query_replays_only_for_the_same_rows(workspace):
    def attempt(rows):
        with Runtime(run_id="r"):
            return query("SELECT random() AS r, SUM(n) AS n FROM t", t=rows)

    assert attempt(SALES) == attempt(SALES)
    assert attempt([SALES[0], SALES[0]])[0]["n"] == 2


@pytest.fixture
def work(monkeypatch):
    """How often a file was parsed, and a table was put into SQLite."""
    counts = {"read": 0, "_insert": 0}

    def count(owner, name):
        function = getattr(owner, name)

        def counted(*arguments):
            counts[name] += 1
            return function(*arguments)

        monkeypatch.setattr(owner, name, counted)

    count(reading, "read")
    count(loading.Loaded, "_insert")
    return counts


def test_large_table_is_parsed_and_loaded_once_until_its_file_changes(within_run, workspace, work):
    path = workspace / "t.csv"
    path.write_text("k,n\n" + "a,1\n" * 6000)
    total = "SELECT SUM(n) AS s FROM t"
    assert query(total, t=read_table("t.csv")) == [{"s": 6000}]
    assert query("SELECT MAX(other.rowid) AS s FROM other", other=read_table("t.csv")) == [{"s": 6000}]
    assert tables_for_models.query(total, {"t": "t.csv"})["rows"] == [{"s": 6000}]
    assert work == {"read": 1, "_insert": 1}
    before = path.stat()
    path.write_text("k,n\n" + "a,2\n" * 6000)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert tables_for_models.query(total, {"t": "t.csv"})["rows"] == [{"s": 12_000}]


@pytest.mark.parametrize(
    ("change", "last"),
    [
        (lambda rows: rows[-1].update(n=7), "7"),
        (lambda rows: rows[-1].update(n=1.5), "1.5"),
        (lambda rows: rows[-1].update(m=rows[-1].pop("n")), None),
        (lambda rows: rows.append({"k": "b", "n": 9}), "9"),
        (lambda rows: rows.reverse(), "0"),
    ],
)
def test_rows_changed_between_queries_are_seen(within_run, change, last):
    rows = [{"k": "a", "n": min(n, 1)} for n in range(6000)]
    text = "SELECT CAST(n AS TEXT) AS n FROM t ORDER BY rowid DESC LIMIT 1"
    assert query(text, t=rows) == [{"n": "1"}]
    change(rows)
    assert query(text, t=rows) == [{"n": last}]


def test_list_changed_within_a_cell_is_seen(within_run):
    rows = [{"k": "a", "tags": []} for _ in range(6000)]
    text = "SELECT SUM(json_array_length(tags)) AS n FROM t"
    assert query(text, t=rows) == [{"n": 0}]
    rows[5]["tags"].append("x")
    assert query(text, t=rows) == [{"n": 1}]


def test_more_large_tables_than_sqlite_can_attach(within_run):
    rows = [{"k": "a", "n": 1}] * 6000
    tables = {f"t{n}": rows for n in range(12)}
    assert query("SELECT " + " + ".join(f"(SELECT SUM(n) FROM {t})" for t in tables) + " AS n", **tables) == [
        {"n": 72_000}
    ]


def test_agent_sees_part_of_a_table_and_queries_all_of_it(workspace):
    (workspace / "t.csv").write_text("n\n" + "2\n" * 500)
    total = tool_call("query", sql="SELECT SUM(n) AS s FROM t", tables={"t": "t.csv"})
    with scripted([tool_call("read_table", path="t.csv"), total, "done"]) as model:
        agent("Add it up")
    first, second = map(json.loads, model.prompts[1:])
    assert (first["row_count"], len(first["first_rows"]), second["rows"]) == (500, 50, [{"s": 1000}])


def test_tables_work_in_a_confined_worker(cli, workspace):
    (workspace / "draft.py").write_text(
        "def workflow():\n"
        "    write_table('t.xlsx', [{'n': 1}, {'n': 2}])\n"
        "    return query('SELECT SUM(n) AS s FROM t', t=read_table('t.xlsx'))\n"
    )
    assert run("draft.py", allow=["write"]).result == [{"s": 3}]
