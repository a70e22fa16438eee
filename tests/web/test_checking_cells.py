"""Checking and correcting cells, and taking the result away, in a browser."""

import json
import math
import re
import subprocess

import pytest
from playwright.sync_api import expect
from python_calamine import CalamineWorkbook
from support.commands import wait_until
from support.documents import drawn_pdf, pdf
from support.provider import Answer

import openprogram
from openprogram.host.runs import watch_state
from openprogram.journal import open_journal

RECEIPTS = """
    import datetime
    from decimal import Decimal
    from typing import Literal
    from pydantic import BaseModel

    class Line(BaseModel):
        name: str
        count: int

    class Receipt(BaseModel):
        number: str
        day: datetime.date | None
        total: Decimal
        kind: Literal["food", "fuel"]
        lines: list[Line]

    def workflow():
        return for_each(list_files("r*"), lambda path: extract(path, Receipt))
"""


def misread(request):
    """Every fifth receipt gets a total that it does not state."""
    number = int(re.search(r"No\. 00(\d+)", request.transcript)[1])
    total = "99.99" if number % 5 == 0 else f"{number}.50"
    lines = [{"name": "Bread", "count": 2}, {"name": "Milk", "count": 3}]
    return json.dumps({"number": f"00{number}", "day": None, "total": total, "kind": "food", "lines": lines})


def cell(page, item, field):
    return page.locator(f'[data-item="{item}"] [data-cell="{field}"]')


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_twenty_receipts_are_checked_and_corrected_by_keyboard(ui, page, model, seed, workspace, accessible):
    mock = model(misread)
    for number in range(102, 121):
        (workspace / f"r{number}.txt").write_text(f"No. 00{number}\nBread 2\nMilk 3\nTotal {number}.50")
    drawn = "BT /F 20 Tf 60 700 Td (No. 00101 Bread 2 Milk 3) Tj 240 -500 Td (Total 101.50) Tj ET"
    (workspace / "r101.pdf").write_bytes(drawn_pdf(drawn))
    assert seed(RECEIPTS).status == "incomplete"
    asked = len(mock.requests)
    page.goto(ui.url("/runs/r"))
    heads = ["#", "Item", "number", "day", "total", "kind", "lines.name", "lines.count"]
    expect(page.locator(".items th")).to_have_text(heads)

    press(page, "n", "ArrowUp")
    expect(page.locator("#item-details mark")).to_have_text("104.50")
    press(page, "ArrowUp", "ArrowUp", "ArrowUp")
    picture = page.get_by_role("img", name="Page 1 of r101.pdf, with the value marked")
    page.wait_for_function("() => document.querySelector('.leaf img')?.naturalWidth")
    whole, mark = picture.bounding_box(), page.locator(".leaf .found").bounding_box()
    assert (mark["x"] - whole["x"]) / whole["width"] == pytest.approx(0.58, abs=0.03)
    assert (mark["y"] - whole["y"]) / whole["height"] == pytest.approx(0.73, abs=0.03)
    expect(page.locator(".leaf .found")).to_be_in_viewport()
    accessible()

    for number in (105, 110, 115):  # none waits for the one before it to be saved
        press(page, "n", *f"{number}.50", "Enter")
    press(page, "n", "y", "ArrowLeft", "Enter")
    expect(page.get_by_label("day of r120.txt")).to_have_attribute("type", "date")
    page.keyboard.type("02032024")
    press(page, "Enter", "ArrowLeft", *"00123", "Enter", "ArrowRight", "ArrowRight", "ArrowRight", "Enter")
    expect(page.locator("#cell-editor option")).to_have_text(["food", "fuel"])
    press(page, "ArrowDown", "Enter", "ArrowRight", "ArrowRight", "ArrowDown", *"7.5", "Enter")
    expect(page.get_by_label("lines.count of r120.txt")).to_be_focused()  # it is no whole number
    press(page, "Backspace", "Backspace", "Enter")
    expect(page.locator("#saved")).to_have_text("Saved")
    expect(page.locator("#state .status")).to_have_text("completed")
    expect(cell(page, 20, "lines.1.count")).to_be_focused()
    expect(page.locator("#cell-details")).to_contain_text("You corrected this from 3")
    expect(page.locator("td.corrected")).to_have_count(8)
    accessible()

    press(page, "u")
    with page.expect_download() as saved:  # it waits for that last change
        page.get_by_role("link", name="Download the result as XLSX").press("Enter")
    book = CalamineWorkbook.from_filelike(saved.value.path().open("rb"))
    rows = book.get_sheet_by_name("Result").to_python()
    assert [row[2] for row in rows[5::5]] == [105.5, 110.5, 115.5, 99.99]
    assert [str(value) for value in rows[20]] == ["00123", "2024-02-03", "99.99", "fuel", "number, day, total, kind"]
    assert book.get_sheet_by_name("lines").to_python()[-1] == [21, "00123", "Milk", 3]
    assert len(mock.requests) == asked


def test_what_is_typed_is_what_is_saved_and_rows_come_and_go(ui, page, model, seed, workspace, accessible):
    model(misread)
    (workspace / "r.txt").write_text("No. 00105\nBread 2\nMilk 3" + "\nThank you" * 200)
    seed(RECEIPTS)
    page.goto(ui.url("/runs/r", item=1, cell="total"))
    expect(page.locator("#missing .advice")).to_contain_text("correct or confirm")
    press(page, "PageDown")
    assert page.locator(".sources .text").evaluate("it => it.scrollTop")
    page.keyboard.type("30,90\n")
    expect(page.locator("#cell-editor:invalid")).to_be_focused()
    press(page, "Escape", *"-.5", "Enter", "ArrowLeft", "ArrowLeft", *"Sunny", "Enter")
    expect(page.locator("#saved")).to_have_text("Saved")

    cell(page, 1, "lines.0.name").click()
    page.get_by_role("button", name="Remove this row").press("Enter")
    expect(page.locator(".removed-row")).to_contain_text("Bread, 2")
    expect(cell(page, 1, "lines.0.name")).to_be_focused()
    page.get_by_text("Add a row to lines").press("Enter")
    accessible()
    press(page, "Tab", *"007", "Tab", "4", "Enter")
    expect(cell(page, 1, "lines.1.name")).to_have_text("007, corrected")
    [receipt] = openprogram.get_run("r").result
    assert (receipt["number"], receipt["total"]) == ("Sunny", "-0.5")
    assert receipt["lines"] == [{"name": "Milk", "count": 3}, {"name": "007", "count": 4}]


def test_narrow_page_shows_an_item_with_three_tags_and_finds_a_rows_own_text(ui, page, model, seed, accessible):
    model(lambda request: Answer("YES", logprobs={"YES": math.log(0.52), "NO": math.log(0.48)}))
    code = """
        def check(place):
            return {"late": conditional("It is late", str(place), lambda: True, lambda: False), "fee": place["fee"]}

        def workflow():
            return for_each([{"folder": "invoices", "fee": 12}, {"folder": "letters", "fee": 7}], check)
    """
    seed(code)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(ui.url("/runs/r"))
    cell(page, 1, "fee").click()
    page.get_by_role("button", name="Correct", exact=True).click()
    page.locator("#cell-editor").fill("13")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator("#item-details .tag")).to_have_text(["changed", "doubtful", "corrected"])
    title = page.locator("#item-details h2").bounding_box()
    assert title["width"] > 200
    assert title["height"] < 50
    for name in ("Close", "Its calls"):
        expect(page.get_by_role("link", name=name)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    accessible()

    press(page, "n", "Enter", "ArrowDown", "Enter")
    expect(cell(page, 1, "late")).to_have_text("false")
    expect(page.locator("[data-cell]:focus")).to_contain_text("NO")
    page.get_by_role("link", name="Close").click()
    rows = page.locator(".items tbody")
    for words, found in {'{"folder": "letters", "fee": 7}': "letters", "false corrected": "invoices"}.items():
        page.get_by_label("Search the items").fill(words)
        expect(rows).to_have_text([re.compile(found)])


def test_made_files_open_with_no_script_and_are_settled_committed_and_watched(ui, page, seed, workspace, accessible):
    code = """
        SCRIPT = "<script>document.title = 'ran'; alert(1)</script>"

        def workflow():
            write_file("chart.svg", f'<svg xmlns="http://www.w3.org/2000/svg" width="30" height="9">{SCRIPT}</svg>')
            write_file("report.html", f"<h1>Report</h1>{SCRIPT}")
            with open("copy.pdf", "wb") as copy, open("in.pdf", "rb") as original:
                copy.write(original.read())
            write_file("notes.txt", read_file("in.txt"))
            return "done"
    """
    (workspace / "in.pdf").write_bytes(pdf("One", "Two"))
    (workspace / "in.txt").write_text("first")
    for command in ("init -q", "config user.name Ada", "config user.email ada@example.test"):
        subprocess.run(["git", *command.split()], check=True)
    seed(code, allow=["write"])
    dialogs = []
    page.on("dialog", lambda dialog: dialogs.append(dialog.message) or dialog.dismiss())
    page.goto(ui.url("/runs/r"))
    for name, pictures in {"chart.svg": 1, "copy.pdf": 2, "report.html": 0}.items():
        page.locator(".made").get_by_role("link", name=name).click()
        expect(page.locator("#file h2")).to_have_text(name)
        page.wait_for_function(
            f"() => [...document.querySelectorAll('#file img')].filter(it => it.naturalWidth).length == {pictures}"
        )
    expect(page.locator("#file pre")).to_contain_text("<h1>Report</h1><script>")
    assert not dialogs
    page.get_by_text("Commit…").click()
    page.get_by_label("New branch").fill("report")
    page.get_by_role("button", name="Commit", exact=True).click()
    expect(page.locator("#notices")).to_contain_text("Committed 4 files")
    assert subprocess.check_output(["git", "show", "report:notes.txt"]) == b"first"

    (workspace / "notes.txt").write_text("mine")
    (workspace / "in.txt").write_text("second")
    assert openprogram.rerun("r").status == "paused"
    page.goto(ui.url("/runs/r/changes"))
    page.get_by_label("Let the run write it").check()
    accessible()
    page.get_by_role("button", name="Settle and resume").click()
    expect(page.locator("#state .status")).to_have_text("completed")
    assert (workspace / "notes.txt").read_text() == "second"

    with open_journal() as journal:
        try:
            (workspace / "in.txt").write_text("third")
            page.get_by_text("Watch…").click()
            page.get_by_role("button", name="Start watching").click()
            wait_until(lambda: (workspace / "notes.txt").read_text() == "third")
            page.get_by_role("button", name="Stop watching").click()
            expect(page.get_by_text("Watch…")).to_be_visible()
            assert not watch_state.is_watched(journal, "r")
        finally:
            watch_state.ask_to_stop(journal, "r")
