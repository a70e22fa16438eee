"""`read_table` on files as people save them."""

import contextlib
import csv
import io
import json
import random
import zipfile
from datetime import date, datetime
from pathlib import Path

import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from openprogram import Runtime, scripted
from openprogram.errors import ToolError
from openprogram.formats.encodings import detect
from openprogram.tables import reading, table
from openprogram.tables.table import Options
from openprogram.tools import read_table

REAL = Path(__file__).parents[3] / "shared" / "real"
CLEAN = "name,amount,day\nAnn,1234.5,2025-03-14\nBo,20,2025-04-01\nCy,-7.25,2025-04-02\n"
HEADER, ANN, BO, CY = CLEAN.splitlines()
ROWS = [
    {"name": "Ann", "amount": 1234.5, "day": "2025-03-14"},
    {"name": "Bo", "amount": 20, "day": "2025-04-01"},
    {"name": "Cy", "amount": -7.25, "day": "2025-04-02"},
]


def read(content, name="t.csv", **options):
    found = reading.read(name, content.encode() if isinstance(content, str) else content, Options(**options))
    found.warnings[:] = map(str, found.warnings)
    return found


def column(*cells, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("k", "v"), *(("x", cell) for cell in cells)])
    found = read(text.getvalue(), **options)
    return list(found.columns["v"]), found.warnings


def workbook(fill):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True, "default_date_format": "dd/mm/yyyy"}) as book:
        fill(book)
    return file.getvalue()


def sheet(book, rows, name=None):
    page = book.add_worksheet(name)
    for number, row in enumerate(rows):
        page.write_row(number, 0, row)
    return page


SAME = {
    "title": f"Sales report\n\n{CLEAN}",
    "title with a comma": f"Sales, north\n\n{CLEAN}",
    "title with no gap": f"Sales,,\n{CLEAN}",
    "export details": f"Exported:,2025-05-01\nUser:,kim\n\n{CLEAN}",
    "comments": f"# made by a script, version 2\n{CLEAN}",
    "notes": f"{CLEAN},,\nSource: the shop,,\n* Amounts are net, of tax\n",
    "note with no gap": f"{CLEAN}Source: the shop\n",
    "empty rows": f"\n{HEADER}\n\n{ANN}\n,,\n{BO}\n   \n{CY}\n\n",
    "header again": f"{HEADER}\n{ANN}\n\n{HEADER}\n{BO}\n{HEADER}\n{CY}\n",
    "total": f"{CLEAN}Total,1247.25,\n",
    "total after a gap": f'{CLEAN}\nGrand total,"1,247.25",\n',
    "subtotals": f"{HEADER}\n{ANN}\n{BO}\nSubtotal,1254.5,\n{CY}\nSubtotal,-7.25,\nTotal,1247.25,\n",
    "note in another column": f"{CLEAN},Figures may be revised.,\n",
    "title cut by commas": f"Sales,by Ann on Saturday, May 3, 2025\n{CLEAN}",
    "blank last cell": HEADER + "".join(f'\n{line},"\n"' for line in (ANN, BO, CY)),
    "units": f"{HEADER}\n,EUR,\n{ANN}\n{BO}\n{CY}\n",
    "group names": f"Who,What,\n{CLEAN}",
    "margin": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "padding": CLEAN.replace(",", " , "),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "German": "name;amount;day\nAnn;1.234,50;14.03.2025\nBo;20;1.4.2025\nCy;-7,25;02.04.25\n",
    "French": "name;amount;day\nAnn;1\u202f234,5 €;14/03/2025\nBo;20 €;01/04/2025\nCy;−7,25 €;02/04/2025\n",
    "American": 'name,amount,day\nAnn,"$1,234.50",3/14/2025\nBo,$20,"April 1, 2025"\nCy,($7.25),2-Apr-25\n',
    "Chinese": "name,amount,day\nAnn,１２３４.５,2025年3月14日\nBo,20,2025/4/1\nCy,-7.25,2025-04-02 00:00\n",
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "JSON": json.dumps(ROWS),
    "JSON in a wrapper": json.dumps({"count": 3, "errors": [], "data": {"items": ROWS}}),
    "JSON Lines": "\n\n".join(map(json.dumps, ROWS)),
    "JSON by column": json.dumps({name: [row[name] for row in ROWS] for name in ROWS[0]}),
    "JSON lists": json.dumps([line.split(",") for line in CLEAN.splitlines()]),
}


@pytest.mark.parametrize("form", SAME)
def test_untidy_file_gives_the_rows_of_a_clean_one(form):
    found = read(SAME[form])
    assert (found.rows(), found.warnings) == (ROWS, [])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["007", "12"], ["007", "12"]),
        (["4111111111111111", "1"], ["4111111111111111", "1"]),
        (["+4915112345678"], ["+4915112345678"]),
        (["12", "12A", "14"], ["12", "12A", "14"]),
        (["1.2.10", "1.2.11"], ["1.2.10", "1.2.11"]),
        (["NA", "DE", "None"], ["NA", "DE", "None"]),
        (["1", "n/a", "", "-"], [1, None, None, None]),
        (["1,234", "56"], [1234, 56]),
        (["1.234", "5"], [1.234, 5.0]),
        (["12,34,567", "1'000"], [1234567, 1000]),
        (["$199.6M", "$2,089M", "$5"], [199_600_000, 2_089_000_000, 5]),
        (["14.98%", "-6%"], [14.98, -6.0]),
        (["1.5e3", ".5", "3-"], [1500.0, 0.5, -3.0]),
        (["TRUE", "false", ""], [True, False, None]),
        (["1/13/2025 1:05 PM", "1/2/2025"], ["2025-01-13 13:05:00", "2025-01-02 00:00:00"]),
        (["2025-01-02T03:04:05Z"], ["2025-01-02T03:04:05Z"]),
    ],
)
def test_column_gets_one_type(cells, values):
    found, warnings = column(*cells)
    assert (repr(found), warnings) == (repr(values), [])


@pytest.mark.parametrize(
    ("cells", "values", "warning"),
    [
        (["1", "2", "about 3"], [1, 2, "about 3"], "row 4, column 'v': 'about 3' is not a number"),
        (["10", "20", "30¹"], [10, 20, "30¹"], "'30¹' is not a number"),
        (["$1", "€2"], ["$1", "€2"], "mixes units ($, €)"),
        (["50%", "0.5"], ["50%", "0.5"], "mixes units"),
    ],
)
def test_cell_that_does_not_fit_is_kept_and_named(cells, values, warning):
    found, [message] = column(*cells)
    assert found == values and warning in message


@pytest.mark.parametrize(
    ("content", "advice", "options", "first"),
    [
        ("d\n03/04/2025\n", "day_first=True", {"day_first": True}, {"d": "2025-04-03"}),
        ("d\n03/04/2025\n", "day_first=False", {"day_first": False}, {"d": "2025-03-04"}),
        ("d\n03/04/2025\n13/04/2025\n04/13/2025\n", "text=['d']", {"text": ["d"]}, {"d": "03/04/2025"}),
        ("k;n\na;1.234\n", 'decimal=","', {"decimal": ","}, {"k": "a", "n": 1234}),
        ("k;n\na;1,234\n", 'decimal=","', {"decimal": ","}, {"k": "a", "n": 1.234}),
        ("k\tn\na\t1.250\nb\t980\n", 'decimal=","', {"decimal": ","}, {"k": "a", "n": 1250}),
        ("k,n\na,1.250\nb,980\n", 'decimal=","', {"decimal": ","}, {"k": "a", "n": 1250}),
        ("k,n\na,1.250 €\n", 'decimal=","', {"decimal": ","}, {"k": "a", "n": 1250}),
        ("k,day\na,14/03/60\n", "text=['day']", {"text": ["day"]}, {"k": "a", "day": "14/03/60"}),
        (
            "k,mail\nAl,a@x.org\n\nfirm,mail\nAcme,b@x.org\n",
            "table=2",
            {"table": 2},
            {"firm": "Acme", "mail": "b@x.org"},
        ),
        ("k,town\nAl,Rome\n\nitem,colour\npen,red\n", "table=2", {"table": 2}, {"item": "pen", "colour": "red"}),
        ("a,1\nb,2\n", "header_row=0", {"header_row": 0}, {"column_1": "a", "column_2": 1}),
        ("size,10\nb,2\n", "header_row=1", {"header_row": 1}, {"size": "b", "10": 2}),
        ("k,n\na,1\n\nCosts\nitem,eur\nb,2\n", "table=2 ('Costs')", {"table": "costs"}, {"item": "b", "eur": 2}),
        ("k,n\na,1\n\nwho,age\nb,2\n", "table=2", {"table": 2}, {"who": "b", "age": 2}),
        ("k,n,,k,m\na,1,,b,2\n", "table=2", {"table": 2}, {"k": "b", "m": 2}),
        ('{"a": [{"x": 1}], "b": [{"y": 2}]}', "table='b'", {"table": "b"}, {"y": 2}),
    ],
)
def test_ambiguity_is_refused_with_the_argument_that_settles_it(content, advice, options, first):
    with pytest.raises(ToolError, match=r"^t\.csv") as refusal:
        read(content)
    assert advice in str(refusal.value)
    assert read(content, **options).rows()[0] == first


def test_one_column_settles_another():
    rows = read("a;b;c;d\n1.234;2,5;03/04/2025;13/04/2025\n").rows()
    assert rows == [{"a": 1234, "b": 2.5, "c": "2025-04-03", "d": "2025-04-13"}]


@pytest.mark.parametrize(
    ("content", "last"),
    [
        ("name,city\nAnn,Rome\nCy,\n", {"name": "Cy", "city": None}),
        ("name,paid\nAna,10\nBo,20\n\nCy,pending\n", {"name": "Cy", "paid": "pending"}),
        ("name,paid\nAna,10\n\nBo,due\nCy,due\nDi,5\n", {"name": "Di", "paid": 5}),
        ("name,paid\nAna,10\n\nMary Ann Lee,due\n", {"name": "Mary Ann Lee", "paid": "due"}),
        ("name,paid\nAna,10\nMary Ann van der Berg,\n", {"name": "Mary Ann van der Berg", "paid": None}),
        ("name,a,b\nAnn,1,2\n\nCy,3,\n", {"name": "Cy", "a": 3, "b": None}),
        ("subject,to,cc\nHello,a,b\nRe: hello,c,\n", {"subject": "Re: hello", "to": "c", "cc": None}),
        ("name,city\nAnn,Rome\n\nBo,Oslo\nCy,Bern\n", {"name": "Cy", "city": "Bern"}),
        ("name\nAnn\nLi, Bo\nCy\nFox, Di\nEd\nGil, Al\nJo\n", {"name": "Jo"}),
        ("review\nGood.\n\nIt broke on the first day.\nNote: never again\n", {"review": "Note: never again"}),
        ("amount\n1,5\n2,25\n", {"amount": 2.25}),
        ("country,2023,2024\nPeru,1,2\n", {"country": "Peru", "2023": 1, "2024": 2}),
        (",x,x\na,1,2\n", {"column_1": "a", "x": 1, "x_2": 2}),
        (
            ",2023,,2024,\nk,Q1,Q2,Q1,Q2\na,1,2,3,4\n",
            {"k": "a", "2023 Q1": 1, "2023 Q2": 2, "2024 Q1": 3, "2024 Q2": 4},
        ),
        ('k\tv\n"Weird" Al\t1\n', {"k": '"Weird" Al', "v": 1}),
        ('[{"a": {"b": [1]}, "c": 1}, {"a": null, "c": [2]}]', {"a": None, "c": [2]}),
    ],
)
def test_row_that_only_looks_odd_is_kept(content, last):
    assert read(content).rows()[-1] == last


@pytest.mark.parametrize(
    ("content", "count", "warning"),
    [
        ("firm,sales\nShell,5\nBP,4\nTotal,3\n", 3, "'Total' may be a total"),
        ("name,city\nAnn,Rome\n\nCy,\n", 2, "row 4: 'Cy' was kept as a row"),
        ("name,city\nAnn,Rome\n\nMade by the shop,\n", 1, "was taken as a note"),
        ("\n \n", 0, "is empty"),
        ("Name,City\nAnn,Rome\n\nThing,Shade\nPen,Red\n", 3, "may start another table"),
        ("a,b,c\n1,2,3\n4,5", 2, "row 3 has fewer cells"),
        ("name\nLi, Bo\nFox, Di\n", 1, "pass header_row=1"),
        ("k\tn\na\t1,234\n", 1, "may be 1234 or 1.234"),
        ("k,date\na,45730\n", 1, "numbers for dates"),
    ],
)
def test_guess_comes_with_a_warning(content, count, warning):
    found = read(content)
    assert len(found) == count and warning in found.warnings[0]


def test_double_spaced_file_keeps_its_odd_rows():
    lines = ["k,n", "a,1", "b,2", "c,unknown", *(f"d,{n}" for n in range(300))]
    assert len(read("\r\r\n".join(lines))) == 303


def test_workbook_is_read_like_a_csv():
    def fill(book):
        sheet(book, [["Exported from the shop"]], "Read me")
        sheet(book, [["x", "y"], [1, 2]], "Lookup").hide()
        rows = [["Ann", 1234.5, date(2025, 3, 14)], ["Bo", "20", datetime(2025, 4, 1)], ["Cy", -7.25, "2 Apr 2025"]]
        sheet(book, [["Sales"], [], HEADER.split(","), *rows]).activate()

    assert read(workbook(fill), "misnamed.csv").rows() == ROWS
    assert read(workbook(fill), sheet="lookup").rows() == [{"x": 1, "y": 2}]


def test_several_sheets_need_a_name():
    data = workbook(lambda book: [sheet(book, [["k", "n"], ["a", n]], f"Q{n}") for n in (1, 2)])
    with pytest.raises(ToolError, match=r"sheet='Q1'.*sheet='Q2'"):
        read(data)
    with pytest.raises(ToolError, match=r"no sheet 'Q3'.*'Q1', 'Q2'"):
        read(data, sheet="Q3")
    assert read(data, sheet="Q2").rows() == [{"k": "a", "n": 2}]


@pytest.mark.parametrize(
    ("stored", "warning"), [("#DIV/0!", "B3 holds the error"), ("", "B3 holds a formula"), (0, "B3 holds a formula")]
)
def test_merged_label_fills_its_rows_and_a_cell_with_no_value_is_named(stored, warning):
    def fill(book):
        page = sheet(book, [["k", "n"], [None, 1], [], ["south", 2]])
        page.merge_range("A2:A3", "north")
        page.write_formula("B3", "=1/0", None, stored)

    found = read(workbook(fill))
    assert found.rows() == [
        {"k": "north", "n": 1},
        {"k": "north", "n": stored or "#UNCOMPUTED!"},
        {"k": "south", "n": 2},
    ]
    assert warning in found.warnings[-1]


def far_corner(book):
    sheet(book, [["k"]]).write(1_048_575, 16_383, 1)


def with_bomb(data):
    file = io.BytesIO(data)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("xl/bomb.xml", "")
        archive.getinfo("xl/bomb.xml").file_size = 3 << 30
    return file.getvalue()


SMALL = workbook(lambda book: sheet(book, [["k", "n"], ["a", 1]]))
BAD = {
    "is a PDF": b"%PDF-1.7\n",
    "HTML or XML": b"<html><table>",
    "row 2 has 3 cells": b"k,n\nLi, Bo,1\nAnn,2\n",
    'row 2: a quote (") is not closed': b'k,n\n"a,1\nb,2\n',
    "may be cut short": b'[{"a": 1}, {"a"',
    "a comma too many": b'[{"a": 1},]',
    "nests over 90": b"[" * 100_000,
    "too large to read": b'[{"a": 1e999}]',
    "over the limit of 16,384": b",".join([b"a"] * 20_000) + b"\n",
    "damaged, cut short or not a workbook": SMALL[:-300],
    "encrypted": b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"),
    "unpacks to over": with_bomb(SMALL),
    "limit": workbook(far_corner),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_file_is_refused_with_its_name_and_the_cause(cause):
    with pytest.raises(ToolError, match=r"^t\.csv") as refusal:
        read(BAD[cause])
    assert cause in str(refusal.value)


def test_sparse_json_is_refused_before_it_is_spread_out(monkeypatch):
    monkeypatch.setattr(table, "MAX_CELLS", 1000)
    with pytest.raises(ToolError, match="over 1,000 cells"):
        read(json.dumps([{f"k{n}": n} for n in range(100)]))


def test_mutated_files_are_read_or_refused_and_never_crash():
    chance = random.Random(1)
    seeds = [content for content in SAME.values() if isinstance(content, str)]
    pieces = [
        *',;\t|"\n\r []{}:.-%$(e²٣',
        "\n\n",
        ",,",
        "Total",
        "null",
        "1,234",
        "03/04/05",
        "9" * 400,
        "\\ud800",
        "1e308",
    ]
    read_whole = 0
    for _ in range(1500):
        text = chance.choice(seeds) + chance.choice(["", "", "\n" + chance.choice(seeds)])
        for _ in range(chance.randint(1, 6)):
            at = chance.randrange(len(text) + 1)
            text = text[:at] + chance.choice(["", *pieces]) + text[at + chance.choice([0, 0, 1, 9]) :]
        with contextlib.suppress(ToolError):
            found = read(text, table=1, header_row=chance.choice([None, None, None, 0, 2]))
            found.warnings.clear()
            assert table.Table.unpack(json.loads(json.dumps(found.pack("t"), allow_nan=False))).rows() == found.rows()
            read_whole += 1
    assert read_whole > 300


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(["Ann", "Li, Bo", 'A "B"', "x; y", None]), st.none() | st.integers(-9999, 10**7)),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from(",;\t"),
    st.sets(st.integers(0, 8), max_size=3),
    st.booleans(),
)
def test_empty_rows_a_title_and_notes_never_change_the_rows(cells, separator, gaps, is_dressed):
    rows = [{"id": number, "name": name, "n": n} for number, (name, n) in enumerate(cells)]
    lines = [list(rows[0])]
    for row in rows:
        lines += [[]] * (row["id"] in gaps) + [list(row.values())]
    text = io.StringIO()
    dressed = [["Report"], [], *lines, [], ["Source: here"]]
    csv.writer(text, delimiter=separator).writerows(dressed if is_dressed else lines)
    assert read(text.getvalue()).rows() == rows


def test_large_table_replays_from_a_small_record(workspace, home):
    rows = [{"id": n, "name": f"name {n % 7}", "$": n / 4} for n in range(20_000)]
    (workspace / "t.json").write_text(json.dumps(rows))
    for replayed in (0, 1):
        with Runtime(run_id="r") as run:
            assert read_table("t.json") == rows
        assert run.usage.replayed == replayed
    assert len(json.dumps(read((workspace / "t.json").read_bytes()).pack("t"))) < len(json.dumps(rows)) / 5


def test_warning_reaches_the_run(workspace):
    (workspace / "t.csv").write_text("n\n1\n2\nmany\n")
    with scripted([]) as model:
        read_table("t.csv")
    assert "'many' is not a number" in model.run.warnings[0]


@pytest.mark.skipif(not REAL.is_dir(), reason="needs the published tables")
def test_published_tables():
    def tables(path):
        return [found.read() for found in reading.find(path.name, path.read_bytes(), Options())]

    found = {path.stem.removeprefix("2024_CSN_"): tables(path) for path in REAL.glob("ftc/*.csv")}
    assert sorted(len(several) for several in found.values() if len(several) > 1) == [2, 3, 4, 4, 4]
    web = [row for row in found["Data_Contributors"][0].rows() if "Web Reports (Fraud" in row["Data Contributor"]]
    assert sum(row["# of Reports"] for row in web) == 2_111_635
    assert sum(found["Fraud_Reports_by_Payment_Method"][0].columns["# of Reports"]) == 475_905
    for path in REAL.glob("ftc/*/*.csv"):
        [only] = tables(path)
        assert (len(only), only.types["# of Reports"]) == (path.read_bytes().count(b'Statistical Area"'), "integer")


@pytest.mark.parametrize(
    ("saved", "columns"),
    [
        ({"a": {"n": 1, "tags": []}, "b": {"n": 2, "tags": [{"x": 1}]}}, {"n": [1, 2], "key": ["a", "b"]}),
        ({"users": {"a": {"n": 1, "tags": []}, "b": {"n": 2, "tags": []}}}, {"n": [1, 2], "key": ["a", "b"]}),
        ({"name": {"0": "Ann", "2": "Bo"}, "n": {"0": 1, "2": 2}}, {"name": ["Ann", "Bo"], "n": [1, 2]}),
        ({"Oslo": {"2024": 1}, "Rome": {"2024": 2}}, {"2024": [1, 2], "key": ["Oslo", "Rome"]}),
    ],
)
def test_json_keyed_by_id_or_by_column(saved, columns):
    found = read(json.dumps(saved), "t.json").columns
    assert {name: list(found[name]) for name in columns} == columns


def test_an_empty_list_of_rows_is_not_replaced_by_another_list():
    saved = '{"data": [], "links": [{"rel": "self"}]}'
    with pytest.raises(ToolError, match="table='data' or table='links'"):
        read(saved, "t.json")
    assert read(saved, "t.json", table="data").warnings == ["t.json gave no rows: its list 'data' is empty"]


@pytest.mark.parametrize(("last", "count"), [("Total sales,5", 2), ("Total Energies,6", 3), ("Cy,5", 3)])
def test_a_last_row_that_adds_up_under_another_label(last, count):
    found = read(f"name,n\nAnn,2\nBo,3\n{last}\n")
    assert (len(found), bool(found.warnings)) == (count, count == 2)


def test_a_title_in_several_cells_above_a_table_of_text_is_pointed_out():
    [warning] = read("Staff list,Spring,\nname,team,town\nAnn,Red,Oslo\nBo,Blue,Rome\n").warnings
    assert "header_row=2" in warning


@pytest.mark.parametrize("name", ["t.xlsx", "t.docx"])
def test_a_message_saved_under_a_workbooks_name_is_refused(name):
    with pytest.raises(ToolError, match="misnamed"):
        read("Access denied, please sign in\n", name)
    assert len(read(CLEAN, name)) == 3


@pytest.mark.parametrize(("label", "warns"), [("Number of orders", False), ("Sent by fax machine", True)])
def test_figures_named_after_a_column_are_plainly_notes(label, warns):
    found = read(f"way,orders,share\nMail,5,50%\nShop,5,50%\n\n{label},12,\nKnown,10,most of them\n")
    assert (len(found), bool(found.warnings)) == (2, warns)


@pytest.mark.parametrize(("town", "warns"), [("Bayamón", False), ("Mayagüez", False), ("Añasco", True)])
def test_encoding_is_doubted_only_for_a_letter_that_code_pages_read_differently(town, warns, monkeypatch):
    monkeypatch.setattr("chardet.detect", lambda *_, **__: {"encoding": "cp1252", "confidence": 0.0})
    assert detect(f"town,n\n{town},1\n".encode("cp1252")) == ("cp1252", warns)
