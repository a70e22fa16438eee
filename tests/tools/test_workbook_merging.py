"""Merging a run's rows into a workbook."""

import io
import re
import zipfile
from datetime import date

import pytest
import xlsxwriter

from openprogram.errors import ToolError
from openprogram.tables import reading
from openprogram.tables.merging import as_written, merge
from openprogram.tables.table import Options, Table

SHEET = "xl/worksheets/sheet1.xml"
STOCK = Options(sheet="My stock")


def workbook(more=lambda sheet: None):
    """A title, a header in row 3, three rows and a total. A second sheet, a name and a chart refer to them."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        sheet = book.add_worksheet("My stock")
        day = book.add_format({"num_format": "dd.mm.yyyy"})
        sheet.write("A1", "Stock")
        sheet.write_row("A3", ["item", "due", "qty", "cost"])
        for y, (item, qty) in enumerate([("Lamp", 2), ("Desk", 1), ("Sofa", 4)], 3):
            sheet.write(y, 0, item)
            sheet.write_datetime(y, 1, date(2025, 3, y), day)
            sheet.write(y, 2, qty)
            sheet.write_formula(y, 3, f"=C{y + 1}*10", None, qty * 10)
        sheet.write("A7", "Total")
        sheet.write_formula("D7", "=SUM(D4:D6)", None, 70)
        sheet.autofilter("A3:D6")
        sheet.data_validation("C4:C6", {"validate": "integer", "criteria": ">", "value": 0})
        sheet.conditional_format("A4:A6", {"type": "formula", "criteria": "=$C4>3", "format": day})
        sheet.write_comment("A6", "Ask Ann")
        other = book.add_worksheet("Report")
        other.write_formula("A1", "='My stock'!D7&\" in D7\"", None, "70 in D7")
        book.define_name("amounts", "='My stock'!$C$4:$C$6")
        chart = book.add_chart({"type": "bar"})
        chart.add_series({"values": "='My stock'!$C$4:$C$6"})
        other.insert_chart("C3", chart)
        more(sheet)
    return file.getvalue()


def parts(data):
    archive = zipfile.ZipFile(io.BytesIO(data))
    return {name: archive.read(name).decode() for name in archive.namelist()}


def merged(data, change, *, overwrite=False):
    base = reading.read("t.xlsx", data, STOCK)
    rows = base.rows()
    change(rows)
    new = Table.of("rows", rows)
    result = merge("t.xlsx", data, base, new, key=None, options=STOCK, overwrite=overwrite)
    again = merge("t.xlsx", result.data, base, new, key=None, options=STOCK, overwrite=overwrite)
    assert again.data == result.data
    assert again.conflicts == ([] if overwrite else result.conflicts)
    return result


def formulas(data, part=SHEET):
    return dict(re.findall(r'<c r="(\w+)"[^>]*><f>([^<]*)</f>', parts(data)[part]))


def column(data, name):
    return list(reading.read("t.xlsx", data, STOCK).columns[name])


def test_a_changed_cell_drops_only_the_results_that_depend_on_it():
    old = workbook()
    new = merged(old, lambda rows: rows[0].update(qty=9, due="2026-01-02")).data
    assert column(new, "qty") == [9, 1, 4]
    assert column(new, "cost") == ["#UNCOMPUTED!", 10, 40]
    assert '<c r="B4" s="1"><v>46024.0</v></c>' in parts(new)[SHEET]
    assert formulas(new) == formulas(old)
    assert "<v>" not in parts(new)["xl/worksheets/sheet2.xml"]
    assert 'fullCalcOnLoad="1"' in parts(new)["xl/workbook.xml"]
    assert {name for name, xml in parts(old).items() if parts(new)[name] != xml} == {SHEET, "xl/worksheets/sheet2.xml"}


def test_ranges_take_in_a_new_row():
    new = merged(workbook(), lambda rows: rows.append({"item": "=Box", "due": "2026-01-02", "qty": 5})).data
    assert column(new, "item") == ["Lamp", "Desk", "Sofa", "=Box"]
    assert '<c r="B7" s="1"><v>46024.0</v></c>' in parts(new)[SHEET]
    assert formulas(new)["D8"] == "SUM(D4:D7)"
    assert formulas(new, "xl/worksheets/sheet2.xml") == {"A1": "'My stock'!D8&amp;\" in D7\""}
    assert re.findall(r' (?:sq)?ref="([^"]+)"', parts(new)[SHEET]) == ["A1:D8", "A3:D7", "A4:A7", "C4:C7"]
    assert "$C$4:$C$7<" in parts(new)["xl/workbook.xml"]
    assert "$C$4:$C$7<" in parts(new)["xl/charts/chart1.xml"]


def test_formulas_comments_and_rules_follow_their_rows():
    def change(rows):
        del rows[0]
        rows.reverse()

    new = merged(workbook(), change).data
    assert column(new, "cost") == [40, 10]
    assert formulas(new) == {"D4": "C4*10", "D5": "C5*10", "D6": "SUM(D4:D5)"}
    assert '<comment ref="A4"' in parts(new)["xl/comments1.xml"]
    assert "<x:Row>3</x:Row>" in parts(new)["xl/drawings/vmlDrawing1.vml"]
    assert re.search(r'sqref="A4:A5">.*<formula>\$C4&gt;3<', parts(new)[SHEET])


def test_columns_are_removed_and_added():
    def change(rows):
        for row in rows:
            row["vat"] = row.pop("due")[-1] == "3"

    new = merged(workbook(), change).data
    assert reading.read("t.xlsx", new, STOCK).rows()[0] == {"item": "Lamp", "qty": 2, "cost": 20, "vat": True}
    assert formulas(new) == {"C4": "B4*10", "C5": "B5*10", "C6": "B6*10", "C7": "SUM(C4:C6)"}


def test_the_title_outlives_the_first_column():
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        sheet = book.add_worksheet("My stock")
        for y, row in enumerate([["Stock"], [], ["bin", "item", "qty"], ["a", "Lamp", 2], ["a", "Desk", 1]]):
            sheet.write_row(y, 0, row)
    new = merged(file.getvalue(), lambda rows: [row.pop("bin") for row in rows]).data
    table = reading.read("t.xlsx", new, STOCK)
    assert (table.title, table.columns) == ("Stock", {"item": ["Lamp", "Desk"], "qty": [2, 1]})


def test_shared_formulas_survive_the_loss_of_the_first():
    xml = parts(workbook())
    xml[SHEET] = xml[SHEET].replace("<f>C4", '<f t="shared" ref="D4:D6" si="0">C4')
    xml[SHEET] = re.sub(r"<f>C[56]\*10</f>", '<f t="shared" si="0"/>', xml[SHEET])
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in xml.items():
            archive.writestr(name, text)
    assert formulas(merged(file.getvalue(), lambda rows: rows.pop(0)).data)["D5"] == "C5*10"
    assert formulas(merged(file.getvalue(), lambda rows: rows[0].update(cost=1), overwrite=True).data)["D6"] == "C6*10"


def test_a_new_value_for_a_formula_is_a_conflict():
    old = workbook()
    result = merged(old, lambda rows: rows[0].update(cost=5))
    assert result.data == old
    assert result.conflicts == ["Row 'Lamp', column 'cost': you have a formula, and the run has '5'."]
    assert column(merged(old, lambda rows: rows[0].update(cost=5), overwrite=True).data, "cost") == [5, 10, 40]


def test_an_excel_table_grows():
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        table = {"data": [["a", 1], ["b", 2]], "columns": [{"header": "item"}, {"header": "qty"}]}
        book.add_worksheet("My stock").add_table("A1:B3", table)
    new = merged(file.getvalue(), lambda rows: rows.append({"item": "c", "qty": 3})).data
    assert parts(new)["xl/tables/table1.xml"].count('ref="A1:B4"') == 2
    with pytest.raises(ToolError, match="removed from the Excel table"):
        merged(new, lambda rows: [row.pop("qty") for row in rows])


def test_the_runs_table_is_found_under_a_title_and_beside_a_new_sheet():
    base = as_written("t.csv", b"item,qty\nLamp,2\nDesk,1\nSofa,4\n")
    new = Table({"item": ["Lamp", "Desk", "Sofa"], "qty": [2, 7, 4]})
    result = merge("t.xlsx", workbook(), base, new, key=None, options=Options(), overwrite=False)
    assert (column(result.data, "qty"), result.conflicts) == ([2, 7, 4], [])


@pytest.mark.parametrize(
    ("formula", "change", "cause"),
    [
        ("=C5", lambda rows: rows.pop(1), "needs C5, which would be removed"),
        ("=SUM(C4:C5)", lambda rows: rows.reverse(), "rows 4 to 5 would not survive the new order"),
        ('=INDIRECT("C5")', lambda rows: rows.pop(0), "INDIRECT"),
        ("=1", lambda rows: rows.pop(), "A6 would be removed, and with it a comment"),
    ],
)
def test_a_reference_that_cannot_be_kept_is_refused(formula, change, cause):
    with pytest.raises(ToolError, match=cause):
        merged(workbook(lambda sheet: sheet.write_formula("A1", formula)), change)


def with_rows(*rows):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        sheet = book.add_worksheet("My stock")
        for y, row in enumerate([["item", "qty", "sum"], *rows]):
            sheet.write_row(y, 0, row)
    return file.getvalue()


@pytest.mark.parametrize("was_read", [False, True])
def test_new_rows_go_above_the_formulas_that_sum_up_the_table(was_read):
    body = [["Lamp", 2], ["Desk", 1], ["Sofa", 4]]
    data = with_rows(*body, ["Average", "=AVERAGE(B2:B4)"], ["Max", "=MAX(B$2:B$4)"], ["Gap", "=B6-B5"])
    base = reading.read("t.xlsx", data if was_read else with_rows(*body), STOCK)
    new = Table.of("rows", [row | {"shop": "A"} for row in [*base.rows(), {"item": "Box", "qty": 5}]])
    after = merge("t.xlsx", data, base, new, key=None, options=STOCK, overwrite=False)
    assert column(after.data, "item") == ["Lamp", "Desk", "Sofa", "Box", "Average", "Max", "Gap"]
    assert column(after.data, "shop").count("A") == len(new)
    assert formulas(after.data) == {"B6": "AVERAGE(B2:B5)", "B7": "MAX(B$2:B$5)", "B8": "B7-B6"}
    assert after.conflicts == []


@pytest.mark.parametrize("formula", ["=SUM(B$2:B{y})", "=SUM(B$2:B{above})", "=C{above}+B{y}", "=B{y}/SUM(B$2:B$5)"])
def test_rows_with_a_running_formula_are_no_footer(formula):
    rows = [[item, y, formula.format(y=y, above=y - 1)] for y, item in enumerate(["Desk", "Sofa", "Rug"], 3)]
    after = merged(with_rows(["Lamp", 2, 2], *rows), lambda rows: rows.append({"item": "Box", "qty": 5}))
    assert column(after.data, "item") == ["Lamp", "Desk", "Sofa", "Rug", "Box"]
