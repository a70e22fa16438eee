"""Totals, headers of several rows, conversions and cells with no value: the right figure, or a refusal."""

import io
import shutil
import struct
import subprocess
import zipfile

import pytest
import xlsxwriter

from openprogram.errors import ToolError
from openprogram.formats.workbook_records import errors_in_xlsb
from openprogram.tables import reading
from openprogram.tables.merging import merge
from openprogram.tables.table import Options, Table


def read(lines, **options):
    data = lines if isinstance(lines, bytes) else lines.replace(" / ", "\n").encode()
    return reading.read("t.csv", data, Options(**options))


def last_column(lines, **options):
    return list(list(read(lines, **options).columns.values())[-1])


def workbook(lines, more=lambda book: None):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True, "strings_to_numbers": True}) as book:
        sheet = book.add_worksheet("S")
        for y, line in enumerate(lines.split(" / ")):
            sheet.write_row(y, 0, line.split(","))
        more(book)
    return file.getvalue()


@pytest.mark.parametrize(
    ("lines", "amounts"),
    [
        ("k,n / a,1 / b,2 / Subtotal,3 / c,4 / Subtotal,4 / Total,7", [1, 2, 4]),
        ("r,k,n / N,a,1 / N,b,2 / N,Total,3 / S,c,5 / S Total,,5 / Grand Total,,8", [1, 2, 5]),
        ("r,k,n / N,a,9 / S,b,2 / S,c,5 / Total S,,7", [9, 2, 5]),
        (
            "k,n / a,1 / b,2 / Sum,3 / c,4 / d,5 / Sum,9 / Total,12 / e,6 / f,7 / Sum,13 / Total,13 / Total,25",
            [1, 2, 4, 5, 6, 7],
        ),
        ("k,n / a,60 / b,40 / Subtotal,100 / VAT,19 / Total incl. VAT,119", [60, 40, 19]),
        ("k;n / a;1,5 / b;2 / Zwischensumme;3,5 /  / c;4 / d;1 / Zwischensumme;5 / Gesamt;8,5", [1.5, 2, 4, 1]),
        ("k,n / 甲,1 / 乙,2 / 小计,3 / 丙,4 / 合计,7", [1, 2, 4]),
        ("k,n / Total,12 / North total,3 / a,1 / b,2 / South total,9 / c,4 / d,5", [1, 2, 4, 5]),
        ("k,price,n / a,2,125 / b,5,250 / Total,4,375", [125, 250]),
        ("id,k,n / 1,a,10 / 2,b,20 / 3,c,5 / 4,Total,35", [10, 20, 5]),
        ("year,n / 2023,10 / 2024,20 / Total,30", [10, 20]),
        ("k,n / a,33.3 / b,33.3 / c,33.3 / Total,100.0", [33.3] * 3),
        ("k,n / a,125 / b,250 / ,375", [125, 250]),
        ("k,n / a,1 / b,due / c,2 / Total,3", [1, "due", 2]),
        ("k,n / a,1 / b,#N/A / Total,#N/A", [1, "#N/A"]),
        ("k,n / a,1 / b,2 / Total,#UNCOMPUTED!", [1, 2]),
        ("k,q,price,n / a,2,5,10 / b,1,20,20 / Total,3,10,30", [10, 20]),
        ("k,n / Food, / a,3 / b,2 / Total Food,5 / Drink, / c,4 / Total Drink,4 / Total,9", [None, 3, 2, None, 4]),
        ("k,note,n / a,x,10 / b,y,20 / Total,with tax,30", [10, 20]),
        # These are data.
        ("k,off,n / a,0,400 / b,0,250 / Total,0,120", [400, 250, 120]),
        ("k,items,n / a,1,400 / b,1,250 / Total,2,120", [400, 250, 120]),
        ("k,n / x,120 / Total,120 / b,250", [120, 120, 250]),
        ("k,n / a,1 / b,2 / Total,3 / c,4 / Total,70 / Total,500 / d,1", [1, 2, 3, 4, 70, 500, 1]),
        ("id,k,n / 1,a,400 / 2,b,250 / 3,Total,120", [400, 250, 120]),
        ("k,n / a,5 / Total Energies,5 / b,7", [5, 5, 7]),
        ("k,n / a,1 / b,2 / Total,#N/A", [1, 2, "#N/A"]),
        ("k,n / a,1 / b,2 / Summer,3", [1, 2, 3]),
    ],
)
def test_row_is_left_out_only_if_the_arithmetic_proves_it_a_total(lines, amounts):
    assert last_column(lines) == amounts


@pytest.mark.parametrize("last", ["Subtotal,900", "Total,1001", ",1000", "Total,1500", "Total costs,970"])
def test_probable_total_without_proof_is_refused(last):
    lines = f"k,n / a,600 / b,400 / {last}"
    with pytest.raises(ToolError, match=r'row 4.*totals="drop"'):
        read(lines)
    assert (len(read(lines, totals="drop")), len(read(lines, totals="keep"))) == (2, 3)


@pytest.mark.parametrize(
    "lines",
    [
        "day,to,n / 2025-01-01,Cafe,10 / 2025-01-02,Bus,20 / 2025-01-03,Total Wine,30 / 2025-01-04,Bus,15",
        "band,n / Blink,5 / Nofx,3 / Sum 41,8 / Muse,14",
        "k,n / Total,100 / a,10 / b,20 / c,30",
        "k,n / a,100 / b,50 / Subtotal,150 / Discount,10 / Total,140",
    ],
)
def test_row_that_may_be_data_or_a_total_is_neither_dropped_nor_added(lines):
    with pytest.raises(ToolError, match='totals="keep"'):
        read(lines)


@pytest.mark.parametrize(
    ("lines", "names"),
    [
        ("Who,Travel,,,Total / ,Air,Rail,Taxi, / a,,5,,5 / b,,1,2,3", "Who,Travel Air,Travel Rail,Travel Taxi,Total"),
        ("Who,Sales,,Costs, / ,2023,2024,2023,2024 / a,1,2,3,4", "Who,Sales 2023,Sales 2024,Costs 2023,Costs 2024"),
        ("Who,Net,Gross / ,pay,cost / a,1,2", "Who,Net pay,Gross cost"),
        ("Who,Address, / Who,Street,Town / Al,High St,Rome", "Who,Address Street,Address Town"),
        (",A,,B, / ,x,,x, / k,p,q,p,q / a,1,2,3,4", "k,A x p,A x q,B x p,B x q"),
        ("Report /  / Who,In,,Out, / ,a,b,a,b / Al,1,2,3,4", "Who,In a,In b,Out a,Out b"),
        ("Who,Travel, / ,Air,Rail /  / a,1,2", "Who,Travel Air,Travel Rail"),
        (",In,,Out, / Who,2024,2025,2024,2025 / a,1,2,3,4 / b,5,6,7,8", "Who,In 2024,In 2025,Out 2024,Out 2025"),
        ("Buyer,Net,Gross / name,sum,sum / a,1,2 / b,3,4", "Buyer name,Net sum,Gross sum"),
        ("Net,Tax / pay,due / 1,2 / 3,4", "Net pay,Tax due"),
        ("Who,A,B,C / Al,due,absent,sick / Bo,1,2,3 / Cy,3,4,5", "Who,A,B,C"),
        ("Who,In,Out / Al,due,absent / Bo,1,2 / Cy,3,4", "Who,In,Out"),
    ],
)
def test_header_of_several_rows_is_joined(lines, names):
    assert ",".join(read(lines).columns) == ",".join(read(workbook(lines)).columns) == names


@pytest.mark.parametrize(
    ("lines", "values"),
    [
        ("k,v / a,1.1 / b,1.10 / c,1.9", ["1.1", "1.10", "1.9"]),
        ("k,version / a,1.9 / b,1.10", ["1.9", "1.10"]),
        ("k,python / a,3.9 / b,3.10", ["3.9", "3.10"]),
        ("k,price / a,1.1 / b,1.10", [1.1, 1.1]),
        ("k,v / a,1.10 / b,2.50", [1.1, 2.5]),
        ("k\tv / a\t1.250 / b\t2.500", [1.25, 2.5]),
        ("k,Sales to date / a,45201 / b,38100", [45201, 38100]),
        ("k,revenue_by_date / a,45201", [45201]),
        ("k,Date count / a,45201", [45201]),
        ("k,Order date / a,45730", ["2025-03-14"]),
        ("k,born / a,14/03/55 / b,30/01/05", ["1955-03-14", "2005-01-30"]),
        ("k,since / a,14/03/62 / b,30/01/85", ["1962-03-14", "1985-01-30"]),
        ("k,dob / a,14/03/68", ["1968-03-14"]),
        ("k,v / a,12E3", ["12E3"]),
        ("k,matures / a,14/03/55", ["2055-03-14"]),
        ("k,n / a,1 / b,#N/A / c,#WERT! / d,#N/A", [1, "#N/A", "#WERT!", "#N/A"]),
    ],
)
def test_conversion_loses_nothing(lines, values):
    assert last_column(lines) == values


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
@pytest.mark.parametrize("suffix", ["xlsx", "xls", "ods"])
def test_errors_and_merged_labels_as_a_spreadsheet_saves_them(tmp_path, suffix):
    def second_sheet(book):
        sheet = book.add_worksheet("Second")
        sheet.write_row("B2", ["k", "n"])
        sheet.merge_range("B3:B4", "north")
        sheet.write_column("B5", ["east", "west"])
        for y, formula in enumerate(["=1/0", "=2*3", "=NA()", "=NA()"], 2):
            sheet.write_formula(y, 2, formula, None, "")

    (tmp_path / "t.xlsx").write_bytes(workbook("k,n / a,1", second_sheet))
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", suffix, "--outdir", "saved", "t.xlsx"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    data = (tmp_path / f"saved/t.{suffix}").read_bytes()
    wanted = {"k": ["north", "north", "east", "west"], "n": ["#DIV/0!", 6, "#N/A", "#N/A"]}
    assert (read(data, sheet="Second").columns, last_column(data, sheet="S")) == (wanted, [1])


def test_errors_among_the_records_of_an_xlsb_file():
    entry = struct.pack("<III", 0, 1, 2) + "r1".encode("utf-16-le")
    cells = bytes([0, 4]) + struct.pack("<I", 2) + bytes([11, 9]) + struct.pack("<IIB", 1, 0, 7)
    with zipfile.ZipFile(io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.bin", bytes([0x9C, 0x01, len(entry)]) + entry)
        archive.writestr("xl/_rels/workbook.bin.rels", '<R><L Id="r1" Target="one.bin"/></R>')
        archive.writestr("xl/one.bin", cells)
        assert list(errors_in_xlsb(archive, 0)) == [((2, 1), "#DIV/0!")]


def test_workbook_whose_zip_entry_has_two_times_is_read():
    data = bytearray(workbook("k,n / a,4"))
    data[10] ^= 1
    assert last_column(bytes(data)) == [4]


GROUPED = (
    "Region,Who,Travel, / ,,Air,Rail / N,Al,1,2 / N,Bo,3,4 / N,Subtotal,4,6 / S,Cy,5,6 / S,Di,7,8 / S,Subtotal,12,14"
)


def merged(old, change, now=None):
    base = read(old)
    rows = base.rows()
    change(rows)
    result = merge("t.csv", now or old, base, Table.of("rows", rows), key=None, options=Options(), overwrite=False)
    assert not result.conflicts
    return result.data


@pytest.mark.parametrize("save", [workbook, lambda lines: lines.replace(" / ", "\n").encode()])
def test_merge_keeps_subtotals_a_joined_header_and_a_persons_edit(save):
    def change(rows):
        rows[2]["Travel Rail"] = 9
        rows.append({"Region": "S", "Who": "Ed", "Travel Air": 0, "Travel Rail": 1})
        for row in rows:
            row["ok"] = "yes"

    data = merged(save(GROUPED), change, save(GROUPED.replace("Al,1", "Al,70")))
    assert read(data, totals="keep").columns == {
        "Region": list("NNNSSSS"),
        "Who": ["Al", "Bo", "Subtotal", "Cy", "Di", "Ed", "Subtotal"],
        "Travel Air": [70, 3, 4, 5, 7, 0, 12],
        "Travel Rail": [2, 4, 6, 9, 8, 1, 14],
        "ok": ["yes", "yes", None, "yes", "yes", "yes", None],
    }
    data = merged(save(GROUPED), lambda rows: [row.pop("Travel Rail") for row in rows])
    assert last_column(data) == [1, 3, 5, 7]
    with pytest.raises(ToolError, match="would rename others"):
        merged(save(GROUPED), lambda rows: [row.pop("Travel Air") for row in rows])
    with pytest.raises(ToolError, match="has subtotals"):
        merged(save(GROUPED), list.reverse)


def test_merge_knows_a_short_year_in_the_last_century():
    old = b"k,born\na,14/03/55\nb,30/01/85\n"
    assert merged(old, lambda rows: rows.pop(0)) == b"k,born\nb,30/01/85\n"
