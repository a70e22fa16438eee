"""Merging a run's rows into CSV and JSON files."""

import copy
import json
import random

import pytest

from openprogram.errors import ToolError
from openprogram.tables import reading, writing
from openprogram.tables.merging import as_written, merge
from openprogram.tables.table import Options, Table

STOCK = "item,qty\nLamp,2\nDesk,1\nSofa,4\n"


def merged(old, change, now=None, *, name="t.csv", key=None, overwrite=False, written=False, encoding="utf-8", **given):
    """The text and conflicts after a run read or wrote `old`, and a person made it `now`. `change` may be new rows."""
    options = Options(**given)
    data = old.encode(encoding)
    base = as_written(name, data) if written else reading.read(name, data, options)
    rows = change
    if callable(change):
        rows = base.rows()
        change(rows)
    new = writing.plain(Table.of("rows", rows))
    result = merge(name, (now or old).encode(encoding), base, new, key=key, options=options, overwrite=overwrite)
    again = merge(name, result.data, base, new, key=key, options=options, overwrite=overwrite)
    assert again.data == result.data
    assert len(again.conflicts) == (0 if overwrite else len(result.conflicts))
    return result.data.decode(encoding), result.conflicts


def sets(row, **cells):
    return lambda rows: rows[row].update(cells)


def adds(**cells):
    return lambda rows: rows.append(cells)


def test_title_separator_total_and_notes_stay():
    text = "Stock in March\r\n\r\nitem;qty;price\r\nLamp;2;30,50\r\nDesk;1;200,25\r\nTotal;3;\r\n\r\nWithout VAT."
    assert merged(text, sets(0, qty=9)) == (text.replace("Lamp;2", "Lamp;9"), [])
    after = text.replace("Total", "Böx;5;7,10\r\nTotal")
    assert merged(text, adds(item="Böx", qty=5, price=7.1), encoding="utf-16") == (after, [])


@pytest.mark.parametrize(
    ("cells", "value", "expected"),
    [
        (["1.200,50 €", "3,00 €"], -4321.5, "-4.321,50 €"),
        (["$1,200.50", "$3.00"], 7, "$7.00"),
        (["15%", "2.5%"], 7.25, "7.25%"),
        (["$71M", "$3M"], 5_000_000, "$5000000"),
        (["2", "3"], 1.234, "1,2340"),
        (["14/03/2025", "01/02/2025"], "2025-04-03", "03/04/2025"),
        (["3/14/25", "1/2/25"], "2025-04-03", "4/3/25"),
        (["14 March 2025", "1 April 2025"], "2025-06-03", "3 June 2025"),
        (["14.03.2025 10:30", "01.02.2025 08:00"], "2025-04-03 09:05:00", "03.04.2025 09:05"),
        (["TRUE", "TRUE"], False, "FALSE"),
        (['"a"', '"b"'], "c", '"c"'),
        (["a", "b"], "=1+1", "'=1+1"),
        (["a", "b"], 'x;"y"\nz', '"x;""y""\nz"'),
    ],
)
def test_a_value_is_spelled_as_its_column_is(cells, value, expected):
    text = "item;x\nLamp;{}\nDesk;{}\n".format(*cells)
    after, _ = merged(text, lambda rows: rows.extend([rows.pop() | {"x": value}, {"item": "Box", "x": value}]))
    assert after == f"item;x\nLamp;{cells[0]}\nDesk;{expected}\nBox;{expected}\n"
    assert reading.read("t.csv", after.encode(), Options()).columns["x"][1] == value


def test_the_persons_cells_columns_rows_and_order_stay():
    now = 'note,item,qty\n,Sofa,4\n"a\nb",Lamp,2\n,Rug,8\n,Desk,7\n'
    rows = [{"item": item, "qty": qty, "vat": 1} for item, qty in [("Box", 3), ("Lamp", 9), ("Desk", 1)]]
    assert merged(STOCK, rows, now) == ('note,item,qty,vat\n"a\nb",Lamp,9,1\n,Rug,8,\n,Desk,7,1\n,Box,3,1\n', [])


@pytest.mark.parametrize(
    ("change", "now", "overwritten", "conflict"),
    [
        (
            sets(0, qty=9),
            STOCK.replace("2", "5"),
            STOCK.replace("2", "9"),
            "Row 'Lamp', column 'qty': you have '5', and the run has '9'.",
        ),
        (
            lambda rows: rows.pop(0),
            STOCK.replace("2", "5"),
            "item,qty\nDesk,1\nSofa,4\n",
            "Row 'Lamp', column 'qty': you have '5', and the run removed the row.",
        ),
        (
            sets(0, qty=9),
            "item,qty\nDesk,1\nSofa,4\n",
            "item,qty\nDesk,1\nSofa,4\nLamp,9\n",
            "Row 'Lamp', column 'qty': you deleted or renamed the row, and the run has '9'.",
        ),
        (
            sets(0, qty=9),
            "item\nLamp\nDesk\nSofa\n",
            STOCK.replace("2", "9"),
            "Row 'Lamp', column 'qty': you deleted or renamed the column, and the run has '9'.",
        ),
        (
            lambda rows: [row.pop("qty") for row in rows],
            STOCK.replace("2", "5"),
            "item\nLamp\nDesk\nSofa\n",
            "Row 'Lamp', column 'qty': you have '5', and the run removed the column.",
        ),
        (
            sets(2, item="Couch"),
            STOCK.replace("Sofa", "Settee"),
            STOCK.replace("Sofa", "Couch"),
            "Row 'Sofa', column 'item': you have 'Settee', and the run has 'Couch'.",
        ),
    ],
)
def test_in_a_conflict_the_person_wins_unless_the_run_overwrites(change, now, overwritten, conflict):
    assert merged(STOCK, change, now) == (now, [conflict])
    assert merged(STOCK, change, now, overwrite=True) == (overwritten, [conflict])


def test_the_same_change_is_no_conflict():
    now = STOCK.replace("2", "9.0")
    assert merged(STOCK, sets(0, qty=9), now) == (now, [])


def test_saving_in_a_spreadsheet_is_no_edit():
    old = "id,price,day,ok,part\n007,12.50,2025-03-04,True,0.3333333333333333\n008,1.234,2025-01-02,False,0.5\n"
    now = "id;price;day;ok;part\r\n7;12,5;04/03/2025;TRUE;0,333333333\r\n8;1,234;02/01/2025;FALSE;0,5\r\n"
    rows = [{"id": "008", "price": 1.234, "day": "2025-05-01", "ok": False, "part": 0.5}]
    after = "id;price;day;ok;part\r\n8;1,234;01/05/2025;FALSE;0,5\r\n"
    assert merged(old, rows, now, written=True) == (after, [])


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json", ".jsonl", ".xlsx"])
@pytest.mark.parametrize(
    "rows",
    [
        [{"a": "x", "n": 1}, {"a": "y", "n": 2.0}, {"a": "Total", "n": 3}],
        [{"a": "x", "n": 0.1 + 0.2}, {"a": None, "n": None}, {"a": "Source: a long note.", "n": None}],
        [{"1": 5, "2": "03/04/2025"}, {"1": 6, "2": "1,234"}],
        [{" a  b": "=1", "": [1, "é"], "c": "x;y"}, {" a  b": "007", "": True, "c": "2025-03-04 00:00:00"}],
        [{"v": "a,b"}, {"v": "c,d"}, {"v": "e,f"}],
        [{"v": "1.1"}, {"v": "1.10"}, {"v": "kg"}],
    ],
)
def test_what_the_run_wrote_is_known_again(suffix, rows):
    def rendered(table):
        return writing.as_workbook(name, table, b"") if suffix == ".xlsx" else writing.file_text(suffix, table).encode()

    name = f"t{suffix}"
    data = rendered(Table.of("rows", rows))
    base = as_written(name, data)
    assert merge(name, data, base, Table.of("rows", rows), key=None, options=Options(), overwrite=False).data == data
    filled = [row for row in rows if any(row.values())]
    for changed in (filled[:-1], [*filled, dict.fromkeys(rows[0], "z")]):
        new = Table.of("rows", changed)
        result = merge(name, data, base, new, key=None, options=Options(), overwrite=False)
        assert result.conflicts == []
        assert as_written(name, result.data).rows() == as_written(name, rendered(new)).rows()


def test_the_table_is_found_among_later_ones():
    now = f"Rates\nland,vat\nDE,19\nFR,20\n\nStock\n{STOCK}"
    assert merged(STOCK, sets(0, qty=9), now, written=True) == (now.replace("Lamp,2", "Lamp,9"), [])


def test_a_first_column_that_the_run_changes_is_not_the_key():
    old = "price,item\n10,Lamp\n20,Desk\n"
    rows = [{"price": 20, "item": "Lamp"}, {"price": 30, "item": "Desk"}]
    now = "price,item,note\n10,Lamp,\n20,Desk,oak\n"
    assert merged(old, rows, now) == ("price,item,note\n20,Lamp,\n30,Desk,oak\n", [])


def test_a_corrected_name_keeps_its_row():
    old = "name,mail,n\nJon,j@x.org,1\nAnn,a@x.org,2\n"
    assert merged(old, sets(0, name="John"), old.replace(",1", ",5"))[0] == old.replace("Jon", "John").replace("1", "5")
    assert merged(old, sets(0, n=5), old.replace("Jon", "John"))[0] == old.replace("Jon", "John").replace("1", "5")


def test_a_note_does_not_pass_to_another_row():
    now = "item,qty,note\nLamp,2,\nDesk,1,\nSofa,4,red\n"
    after, conflicts = merged(STOCK, sets(2, item="Rug"), now)
    assert after == f"{now}Rug,4,\n"
    assert conflicts == ["Row 'Sofa', column 'note': you have 'red', and the run removed the row."]


def test_the_runs_order_holds_unless_the_person_sorted():
    def by_qty(rows):
        rows.sort(key=lambda row: row["qty"])

    now = "item,qty,note\nLamp,2,a\nDesk,1,b\nSofa,4,\n"
    assert merged(STOCK, by_qty, now) == ("item,qty,note\nDesk,1,b\nLamp,2,a\nSofa,4,\n", [])
    now = "item,qty\nSofa,4\nLamp,2\nDesk,1\n"
    assert merged(STOCK, by_qty, now) == (now, [])


def test_rows_without_a_key_match_by_position():
    old = "a,n\nx,1\nx,1\ny,2\n"
    now = "a,n\nx,1\nx,1\nx,2\n"
    assert merged(old, sets(0, n=2), now) == ("a,n\nx,2\nx,1\nx,2\n", [])
    assert merged(old, adds(a="y", n=1)) == (f"{old}y,1\n", [])
    after, [conflict] = merged(old, adds(a="y", n=1), now)
    assert after == now and "no column is unique" in conflict
    assert merged(old, adds(a="y", n=1), now, overwrite=True)[0] == f"{old}y,1\n"


@pytest.mark.parametrize(
    ("old", "change", "arguments", "cause"),
    [
        (STOCK, sets(0, qty=9), {"key": "id"}, "key='id' is not a column"),
        (STOCK, sets(0, qty=1), {"key": "qty"}, "'1' is repeated in the rows to write"),
        (STOCK, sets(0, qty=9), {"now": "x,y\na,1\n"}, "no longer has any of the run's columns"),
        ("a,1\nb,2\n", sets(0, more=1), {"header_row": 0}, "has no header"),
        ("a,n,,b,m\nx,1,,y,2\nz,3,,,\n", adds(a="q", n=1), {"table": 1}, "side by side"),
        ('{"a": ["x", "y"], "n": [1, 2]}', sets(0, n=5), {"name": "t.json"}, "layout cannot be kept"),
    ],
)
def test_what_cannot_be_kept_is_refused(old, change, arguments, cause):
    with pytest.raises(ToolError, match=cause):
        merged(old, change, **arguments)


def test_json_keeps_its_wrapper_and_spacing():
    row = '    {{\n      "id": "{}",\n      "n": {}\n    }}'.format
    wrapped = '{{\n  "v": 1.50,\n  "data": [\n{}\n  ]\n}}\n'.format
    old = wrapped(",\n".join([row("a", "1.0"), row("b", 2), row("c", 3)]))
    rows = [{"id": "a", "n": 1}, {"id": "c", "n": 7}, {"id": "d", "n": 4}]
    assert merged(old, rows, name="t.json") == (wrapped(",\n".join([row("a", "1.0"), row("c", 7), row("d", 4)])), [])


def test_json_lines_keep_the_persons_keys():
    now = '{"id":"a","n":1,"note":[1]}\n'
    rows = [{"id": "a", "n": 2}, {"id": "b", "n": 3}]
    after = '{"id":"a","n":2,"note":[1]}\n{"id":"b","n":3}\n'
    assert merged('{"id": "a", "n": 1}\n', rows, now, name="t.jsonl") == (after, [])


@pytest.mark.parametrize("name", ["t.csv", "t.json", "t.jsonl"])
def test_an_empty_file_is_filled(name):
    empty = writing.file_text(name[1:], Table({}))
    after, _ = merged(empty, [{"a": "x", "n": 1}], name=name, written=True)
    assert reading.read(name, after.encode(), Options()).rows() == [{"a": "x", "n": 1}]


@pytest.mark.parametrize("suffix", [".csv", ".json", ".xlsx"])
def test_random_changes_give_the_three_way_merge(suffix):
    def rendered(rows):
        table = Table.of("rows", [{"id": key, **row} for key, row in rows.items()])
        return writing.as_workbook(name, table, b"") if suffix == ".xlsx" else writing.file_text(suffix, table).encode()

    def random_row():
        return {"n": chance.choice([1, 2.5, -3, None]), "word": chance.choice(["a", "b, c", "=d", 'e"\nf', None])}

    def edited(rows):
        rows = {key: dict(row) for key, row in rows.items() if key == "k0" or chance.random() < 0.8}
        for row in rows.values():
            row.update({column: value for column, value in random_row().items() if chance.random() < 0.2})
        return rows | {f"k{chance.randint(6, 8)}": random_row()}

    chance = random.Random(1)
    name = f"t{suffix}"
    for _ in range(40):
        old = {f"k{number}": random_row() for number in range(6)}
        yours, runs = edited(old), edited(old)
        expected = copy.deepcopy({key: row for key, row in yours.items() if key in runs or row != old.get(key)})
        for key, row in runs.items():
            before = old.get(key, dict.fromkeys(row))
            if key in yours:
                expected[key] |= {column: row[column] for column in row if yours[key][column] == before[column]}
            elif key not in old:
                expected[key] = row
        base = as_written(name, rendered(old))
        new = Table.of("rows", [{"id": key, **row} for key, row in runs.items()])
        result = merge(name, rendered(yours), base, new, key="id", options=Options(), overwrite=False)
        if not any("column 'id'" in conflict for conflict in result.conflicts):
            assert as_written(name, result.data).rows() == as_written(name, rendered(expected)).rows()
        assert merge(name, result.data, base, new, key="id", options=Options(), overwrite=False) == result


@pytest.mark.parametrize(
    ("now", "after"),
    [
        ("item,Count\nLamp,2\nDesk,1\nSofa,4\n", "item,Count\nLamp,9\nDesk,1\nSofa,4\nBox,5\n"),
        ("item,Count\nSofa,7\nRug,3\nLamp,2\nDesk,1\n", "item,Count\nSofa,7\nRug,3\nLamp,9\nDesk,1\nBox,5\n"),
        ("Count,item,mine\n2,Lamp,4\n1,Desk,2\n4,Sofa,1\n", "Count,item,mine\n9,Lamp,4\n1,Desk,2\n4,Sofa,1\n5,Box,\n"),
        ("Thing,qty\nLamp,2\nDesk,1\nSofa,4\n", "Thing,qty\nLamp,9\nDesk,1\nSofa,4\nBox,5\n"),
    ],
)
def test_a_renamed_column_keeps_its_name_and_gets_the_runs_values(now, after):
    rows = [{"item": item, "qty": qty} for item, qty in [("Lamp", 9), ("Desk", 1), ("Sofa", 4), ("Box", 5)]]
    assert merged(STOCK, rows, now) == (after, [])


def test_a_renamed_key_in_json_is_kept():
    old = '[{"item": "Lamp", "qty": 2}]'
    after, conflicts = merged(old, adds(item="Box", qty=5), old.replace("qty", "n"), name="t.json")
    assert (json.loads(after), conflicts) == ([{"item": "Lamp", "n": 2}, {"item": "Box", "n": 5}], [])


@pytest.mark.parametrize("now", ["item\nLamp\nDesk\nSofa\n", "item,price\nLamp,4\nDesk,2\nSofa,1\n"])
def test_a_new_row_never_loses_a_value_in_silence(now):
    conflict = "Row 'Box', column 'qty': you deleted or renamed the column, and the run has '5'."
    assert merged(STOCK, adds(item="Box", qty=5), now)[1] == [conflict]
    assert merged(STOCK, adds(item="Box"), now)[1] == []
