"""The table of items, a run's files and its workbook, as a client with no JavaScript gets them."""

import html
import io
import json
import re
import urllib.request
import zipfile

import pytest
from PIL import Image
from python_calamine import CalamineWorkbook
from support.documents import pdf

import openprogram


def fetched(ui, path, /, **query):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(ui.url(path, **query)) as response:
        return response.read()


def sheets(ui, what):
    book = CalamineWorkbook.from_filelike(io.BytesIO(fetched(ui, "/runs/r/download", format="xlsx", what=what)))
    return {name: book.get_sheet_by_name(name).to_python() for name in book.sheet_names}


def form(ui, item, field):
    """The hidden fields of the form that corrects that cell."""
    text = ui.get("/runs/r/items", item=item, cell=field).text.partition('class="plain"')[2].partition("</form>")[0]
    return {name: html.unescape(value) for name, value in re.findall(r'hidden" name="(\w+)" value="([^"]*)"', text)}


def tags(ui):
    rows = re.findall(r'<td class="label">(.*?)</td>', ui.get("/runs/r").text, re.DOTALL)
    return [" ".join(re.sub("<.*?>", "", row).split()) for row in rows]


def test_marks_last_until_the_next_rerun_and_a_stale_cell_is_refused(ui, seed, workspace):
    for name, text in {"a": "1", "b": "2", "bad": "x"}.items():
        (workspace / f"{name}.txt").write_text(text)
    code = "def workflow():\n    return for_each(list_files('*'), lambda p: {'n': int(read_file(p))}, keep_going=True)"
    seed(code)
    old = form(ui, 2, "n")
    (workspace / "b.txt").write_text("3")
    (workspace / "c.txt").write_text("4")
    openprogram.rerun("r")
    assert "it has become 3 meanwhile" in ui.post("/runs/r/correct", {**old, "how": "set", "value": "5"}).text
    first = form(ui, 1, "n")
    assert "it must be a number" in ui.post("/runs/r/correct", {**first, "how": "set", "value": "NaN"}).text
    assert ui.post("/runs/r/correct", {**first, "how": "set", "value": "007"}).status == 303
    assert tags(ui) == ["a.txt changed corrected", "b.txt changed", "bad.txt", "c.txt new"]
    assert "Changed 2" in ui.get("/runs/r").text
    assert openprogram.rerun("r").result[0] == {"n": 7}
    assert tags(ui) == ["a.txt corrected", "b.txt", "bad.txt", "c.txt"]


def test_programs_own_values_keep_their_types_and_an_items_error_names_no_flag(ui, seed):
    code = """
        import datetime, decimal

        def row(name):
            if name == "bad":
                write_file("out.txt", name)
            return {"fee": decimal.Decimal("1.10") * 2, "at": datetime.datetime(2024, 1, 2), "note": None}

        def workflow():
            return for_each(["a", "bad"], row, keep_going=True)
    """
    seed(code)
    for field, cause in {"fee": "must be a number", "at": "must be written as"}.items():
        assert cause in ui.post("/runs/r/correct", {**form(ui, 1, field), "how": "set", "value": "soon"}).text
    ui.post("/runs/r/correct", {**form(ui, 1, "note"), "how": "set", "value": "1.50"})
    _, first, failed = sheets(ui, "items")["Items"]
    assert first[:4] == ["a", 2.2, "2024-01-02T00:00:00", "1.50"]
    assert "the permission write" in failed[4]
    assert "--allow" not in ui.get("/runs/r", item=2).text


def test_long_list_and_later_page_lead_to_their_unfounded_cells(ui, model, seed, workspace):
    rows = [{"name": f"part{chr(97 + number % 26)}", "price": 1000 + number} for number in range(60)]
    (workspace / "list.txt").write_text("\n".join(f"{row['name']} {row['price']}" for row in rows))
    rows[55]["price"] = 7
    model(lambda request: json.dumps({"value": rows}) if "response_format" in request else json.dumps(rows))
    code = """
        from pydantic import BaseModel

        class Row(BaseModel):
            name: str
            price: int

        def workflow():
            return for_each(range(52), lambda n: extract("list.txt", list[Row]) if n == 51 else [])
    """
    assert seed(code).status == "incomplete"
    first = ui.get("/runs/r").text
    link = html.unescape(re.search(r'id="doubt-after" hidden href="(.*?)"', first)[1])
    second = ui.request("GET", link).text
    assert re.search(r'data-cell="([\w.]+)" href="[^"]*" aria-current', second)[1] == "55.price"
    assert "50 earlier rows" in second
    assert re.search(r"data-leads data-doubt[^>]*55\.price[^>]*>10 more rows", ui.get("/runs/r", item=52).text)


def test_only_files_that_the_run_read_or_made_are_served_and_never_as_a_page(ui, seed, workspace, tmp_path):
    code = """
        import os

        def workflow():
            write_file("out.svg", "<svg/>")
            write_file("out.html", "<script></script>")
            for name, target in {"near": "other.txt", "far": "../outside.txt", "env": ".env"}.items():
                os.symlink(target, name)
            list_files("other.txt")
            return for_each(["in.pdf", "photo.jpg", ".env"], lambda path: path == "in.pdf" and read_pages(path))
    """
    for path in (workspace / "other.txt", workspace / ".env", tmp_path / "outside.txt"):
        path.write_text("private")
    (workspace / "in.pdf").write_bytes(pdf("As it was"))
    turned = Image.Exif()
    turned[274] = 6
    Image.new("RGB", (40, 20)).save(workspace / "photo.jpg", exif=turned)
    assert seed(code, allow=["write"]).status == "completed"
    others = ["other.txt", ".env", "near", "far", "env", "../outside.txt", str(tmp_path / "outside.txt"), ".", "", "\0"]
    for route in ("file", "file/download", "file/picture"):
        assert {ui.get(f"/runs/r/{route}", path=path).status for path in others} == {404}
    for route, path in [("download", "out.html"), ("picture", "out.svg")]:
        headers = ui.get(f"/runs/r/file/{route}", path=path).headers
        assert headers["Content-Disposition"].startswith("attachment")
        assert re.match("sandbox allow-downloads; default-src 'none'", headers["Content-Security-Policy"])
    assert ui.get("/runs/r/file/picture", path="out.html").status == 400
    assert ui.get("/runs/r/file/picture", path="in.pdf", page=2).status == 404
    assert Image.open(io.BytesIO(fetched(ui, "/runs/r/file/picture", path="photo.jpg"))).size == (20, 40)
    assert 'class="leaf"' in ui.get("/runs/r", item=1).text
    (workspace / "in.pdf").write_bytes(pdf("Another"))
    changed = ui.get("/runs/r", item=1).text
    assert 'class="leaf"' not in changed
    assert re.search("The file has changed since.*As it was", changed, re.DOTALL)


def test_workbook_keeps_text_as_text_and_has_a_sheet_for_each_list(ui, model, seed, workspace):
    (workspace / "a.txt").write_text("Code 00123, sum 5")
    (workspace / "b.txt").write_text("Code 00124, sum 5")
    model(lambda request: json.dumps({"code": re.search(r"Code (\d+)", request.transcript)[1], "sum": 5}))
    code = """
        from pydantic import BaseModel

        class Bill(BaseModel):
            code: str
            sum: int

        def workflow():
            bills = for_each(["a.txt", "b.txt"], lambda path: extract(path, Bill))
            odd = ["=1+1", "{=A1}", "<r>x</r>", "http://example.test", 10**18]
            return {"bills": bills[::-1], "odd/[ones]": odd, "Evidence": [{"a": 1}], "count": 2}
    """
    seed(code)
    openprogram.correct("r", "b.txt", {"sum": 6})
    found = sheets(ui, "result")
    assert list(found) == ["bills", "odd  ones", "Evidence", "Result", "Evidence 2"]
    assert found["bills"] == [["code", "sum", "corrected"], ["00124", 6, "sum"], ["00123", 5, ""]]
    assert found["odd  ones"][1:] == [["=1+1"], ["{=A1}"], ["<r>x</r>"], ["http://example.test"], [str(10**18)]]
    assert found["Evidence 2"][1] == ["a.txt", "code", "00123", "found", "", "00123", "a.txt", 1, False]
    assert found["Evidence 2"][4][:5] == ["b.txt", "sum", 6, "corrected", 5]
    assert sheets(ui, "items")["Items"][2] == ["b.txt", "00124", 6, "sum"]
    with zipfile.ZipFile(io.BytesIO(fetched(ui, "/runs/r/download", format="xlsx"))) as parts:
        assert not any(b"<f>" in parts.read(name) or b"<f " in parts.read(name) for name in parts.namelist())
        assert b"Corrected from: 5" in parts.read("xl/comments1.xml")


@pytest.mark.parametrize(
    ("result", "names"),
    [("[{'a': 1}], [{'b': 2}]", ["List 1", "List 2"]), ("for_each([1, 2], lambda n: [{'a': n}])", ["Result"])],
)
def test_several_lists_are_several_sheets_unless_they_are_the_items_rows(ui, seed, result, names):
    seed(f"def workflow():\n    return {result}")
    assert list(sheets(ui, "result")) == names
