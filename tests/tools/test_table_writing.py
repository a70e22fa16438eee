"""`write_table`."""

import csv
import zipfile
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
import xlsxwriter

from openprogram import Runtime, scripted
from openprogram.errors import PermissionDenied, ToolError
from openprogram.tools import read_table, write_table

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", "'=1", "{=A1}", "a;=1", "<r><t>&</r>", "http://example.org"]


@pytest.fixture
def run(workspace):
    with scripted([], allow=["write"]):
        yield


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "json", "jsonl"])
def test_rows_come_back_as_they_were_written(run, suffix):
    rows = [
        {"=name": text, "n": -n, "x": n + 0.125, "zip": "007", "day": "2025-03-04", "ok": n > 2, "note": None}
        for n, text in enumerate([*FORMULAS, 'Zoë, "Z"\n二'])
    ]
    write_table(f"t.{suffix}", rows)
    assert read_table(f"t.{suffix}") == rows


def test_no_cell_is_a_formula(run, workspace):
    rows = [{"=h": text, "n": -1} for text in [*FORMULAS, "\t=1", " =1"]]
    write_table("t.csv", rows)
    write_table("t.xlsx", rows)
    with open("t.csv") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert len(cells) == len(rows) + 1 and not any(cell.strip()[0] in "=+-@" for cell in cells)
    assert b"<f" not in zipfile.ZipFile("t.xlsx").read("xl/worksheets/sheet1.xml")


def test_rows_may_be_objects_and_differ_in_columns(run, workspace):
    @dataclass
    class Sale:
        day: date
        price: Decimal

    write_table("t.csv", [Sale(date(2025, 1, 2), Decimal("1.50")), {"price": float("nan"), "tags": ["a"]}])
    assert (workspace / "t.csv").read_text() == 'day,price,tags\n2025-01-02,1.5,\n,,"[""a""]"\n'


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "json", "jsonl"])
def test_no_rows_come_back_as_no_rows(run, suffix):
    write_table(f"t.{suffix}", [])
    assert read_table(f"t.{suffix}") == []


def test_refused_write_leaves_the_file(run, workspace):
    with xlsxwriter.Workbook("two.xlsx") as book:
        book.add_worksheet(), book.add_worksheet()
    before = (workspace / "two.xlsx").read_bytes()
    with pytest.raises(ToolError, match="has 2 sheets"):
        write_table("two.xlsx", [{"a": 1}])
    with pytest.raises(ToolError, match="32,767 characters"):
        write_table("two.xlsx", [{"a": "x" * 40_000}])
    with pytest.raises(ToolError, match=r"one of \.csv"):
        write_table("t.xls", [])
    with pytest.raises(TypeError, match="list of dicts"):
        write_table("t.csv", [[1, 2]])
    assert [path.read_bytes() for path in workspace.iterdir()] == [before]


def test_rewrite_keeps_the_encoding_and_erases_no_other_edit(run, workspace):
    file = workspace / "t.csv"
    file.write_bytes("name\r\nZoë\r\n".encode("utf-8-sig"))
    rows = read_table("t.csv")
    write_table("t.csv", rows * 2)
    assert file.read_bytes() == "name\r\nZoë\r\nZoë\r\n".encode("utf-8-sig")
    file.write_text("name\nmine\nZoë\n")
    write_table("t.csv", [{"name": "Zoë"}, {"name": "Ada"}])
    assert file.read_text() == "name\nmine\nAda\n"


def test_writing_needs_permission(workspace):
    with scripted([]), pytest.raises(PermissionDenied, match="--allow write"):
        write_table("t.csv", [{"a": 1}])


def test_table_that_is_read_and_rewritten_is_changed_once(workspace):
    (workspace / "t.csv").write_text("n\n1\n")
    for _ in range(2):
        with Runtime(run_id="r", allow=["write"]) as run:
            write_table("t.csv", [{"n": row["n"] + 1} for row in read_table("t.csv")])
            write_table("t.xlsx", read_table("t.csv"))
    assert ((workspace / "t.csv").read_text(), run.usage.replayed, list(run.warnings)) == ("n\n2\n", 4, [])
