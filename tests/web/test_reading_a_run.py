"""What the page shows of a run, in a browser."""

import re
import threading
import time
from datetime import date, timedelta

import pytest
from playwright.sync_api import expect
from support.browser import start_ui
from support.commands import wait_until
from support.provider import FOREVER, Answer, Error, call

from openprogram.core.settings import Settings
from openprogram.journal import Attempt, Target, open_journal

WHOLLY_VISIBLE = """it => {
    const box = it.getBoundingClientRect(), y = box.top + box.height / 2;
    return [box.left + 2, box.right - 2].every(x => it.contains(document.elementFromPoint(x, y)));
}"""


def open_run(ui, page, **query):
    wait_until(lambda: ui.get("/runs/r").status == 200)
    page.goto(ui.url("/runs/r", **query))


def test_agent_reads_as_a_conversation_and_its_mistakes_are_failed_rows(ui, page, model, seed, workspace, accessible):
    (workspace / "a.txt").write_text("Fourteen geese")
    reading = Answer("I will **read** it.", calls=call("read_file", path="a.txt").calls)
    model([call("guess"), call("read_file", name="a.txt"), reading, "There are 14."])
    seed("def workflow():\n    return agent('Count the birds')")
    page.goto(ui.url("/runs/r"))
    expect(page.locator(".call.failed b")).to_have_text(["guess", "read_file"])
    page.locator(".call.agent .pick").click()
    turns = ["Count the birds", "no tool", "wrong arguments", "I will read it.", "Fourteen geese", "There are 14."]
    expect(page.locator(".turn")).to_contain_text(turns)
    accessible()


def test_retry_and_streaming_are_shown_and_a_killed_call_keeps_its_time(ui, page, model, cli):
    go_on = threading.Event()
    answer = Answer("The first half arrives. The second never does.", stall=FOREVER)
    mock = model(lambda request: go_on.wait() and answer if len(mock.requests) > 1 else Error(429, retry_after=0))
    running = cli.start("run", cli.draft("def workflow():\n    return llm('Go')"), "--id", "r")
    open_run(ui, page)
    expect(page.locator(".call.running")).to_contain_text(re.compile("retrying.*429", re.DOTALL))
    go_on.set()
    expect(page.locator(".call.running")).to_contain_text("The first half")
    expect(page.locator(".call .took")).to_have_text(re.compile(r"^([3-9]|\d\d)\.\d s"))
    running.kill()
    expect(page.locator(".call.stopped .took")).to_have_text(re.compile(r"^([2-9]|\d\d)\.\d s"))


def test_waiting_for_a_slot_is_shown_apart_from_running(ui, page, model, seed):
    go_on = threading.Event()
    model(lambda request: go_on.wait() and "fine")
    seed("def workflow():\n    parallel([lambda: llm('a'), lambda: llm('b')])", concurrency=1, wait=False)
    open_run(ui, page)
    expect(page.locator(".call.queued .took")).to_have_text("waiting")
    expect(page.locator(".call.llm.running .took")).to_have_text(re.compile(r"^([2-9]|\d\d)\.\d s"))
    queued = page.locator(f"#{page.locator('.call.queued').get_attribute('id')}")
    go_on.set()
    expect(queued.locator(".waited")).to_have_text(re.compile(r"waited ([1-9]|\d\d)\.\d s"))
    expect(queued.locator(".took")).to_have_text(re.compile(" ms"))


def test_change_at_the_end_of_a_long_line_is_shown_and_so_is_a_write_elsewhere(ui, page, seed, workspace, tmp_path):
    (workspace / "long.txt").write_text("word " * 500 + "old")
    (outside := tmp_path / "outside").mkdir()
    code = f"def workflow():\n    edit_file('long.txt', 'old', 'new')\n    write_file('{outside}/a.txt', 'hi')"
    seed(code, allow=["write", f"write={outside}"])
    page.goto(ui.url("/runs/r/changes"))
    expect(page.locator(".line mark")).to_have_text(["old", "new"])
    expect(page.locator("main")).to_contain_text(f"{outside}/a.txt")


def test_long_paths_show_the_part_that_differs(ui, page, seed, workspace):
    folder = workspace / "messages/from-the-customer-support-archive/exported-in-full-on-request/2024/the-first-quarter"
    folder.mkdir(parents=True)
    for name in ("ada", "bob"):
        (folder / f"{name}.txt").write_text(name)
    seed("def workflow():\n    return [read_file(path) for path in list_files()]")
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 700})
        page.goto(ui.url("/runs/r"))
        page.locator(".pick").last.scroll_into_view_if_needed()
        assert page.get_by_text("bob.txt'", exact=True).evaluate(WHOLLY_VISIBLE)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("size", [(1366, 650), (390, 700)])
def test_selected_row_and_its_verdict_stay_in_view(ui, page, model, seed, size):
    go_on = threading.Event()
    model(lambda request: (request.prompt != "first" or go_on.wait()) and "NO. It rains.")
    code = """
        def steps(count):
            return [now() for _ in range(count)]

        def workflow():
            parallel([lambda: [llm("first"), steps(40)], lambda: [steps(40), conditional("It is sunny", "Rain")]])
            read_file("missing.txt")
    """
    seed(code, wait=False)
    page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
    open_run(ui, page)
    page.locator(".pick:has(.verdict)").click()

    def in_view(*selectors):
        for selector in selectors:
            expect(page.locator(selector).first).to_be_in_viewport()
            wait_until(lambda selector=selector: page.locator(selector).first.evaluate(WHOLLY_VISIBLE), 10)

    in_view(".selected .verdict", ".details .verdict")
    go_on.set()
    expect(page.locator("#error")).to_be_attached()
    in_view(".selected .verdict", ".details .verdict")
    page.goto(ui.url("/runs/r", call=page.locator(".selected").get_attribute("id").removeprefix("call-")))
    in_view(".selected .verdict", ".details .verdict")
    page.goto(ui.url("/runs/r"))
    in_view(".selected.failed b")


def test_calls_are_searched_across_pages_and_details_are_one_key_away(ui, page, seed):
    code = """
        @tool(effect="read")
        def look(number):
            return "Ein Ärger" if number == 250 else "fine"

        def workflow():
            return len([look(number) for number in range(260)])
    """
    seed(code)
    page.goto(ui.url("/runs/r"))
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator(".details")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator(".selected .pick")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator(".details :focus")).to_have_count(1)
    page.keyboard.press("/")
    page.keyboard.insert_text("ärger")
    expect(page.locator(".pick")).to_contain_text(["number=250"])
    expect(page.locator(".pick")).to_have_count(1)


def test_stopped_server_is_told_wherever_the_page_is_scrolled_to(page, model, seed, cli):
    model([Answer("late", delay=FOREVER)])
    seed("def workflow():\n    [now() for _ in range(60)]\n    llm('Wait')", wait=False)
    ui = start_ui(cli)
    open_run(ui, page)
    page.locator(".call.running").scroll_into_view_if_needed()
    ui.process.kill()
    expect(page.locator("#offline")).to_contain_text("does not answer")
    expect(page.locator("#offline")).to_be_in_viewport()
    expect(page.locator(".call .mark.running")).to_have_css("animation-name", "none")
    cli.start("ui", "--port", ui.port)
    expect(page.locator("#offline")).to_contain_text("was restarted")


def test_cancelled_run_no_longer_waits(ui, page, seed):
    seed("def workflow():\n    return ask_user('Who?')")
    page.goto(ui.url("/runs/r"))
    page.get_by_role("button", name="Cancel run").click()
    expect(page.locator(".name .status")).to_have_text("cancelled")
    expect(page.locator("main")).not_to_contain_text("waiting")


def test_runs_are_found_by_date_and_by_state(ui, page, accessible):
    yesterday = date.today() - timedelta(1)
    with open_journal() as journal:
        for run_id, status in [("old", "failed"), ("new", "completed")]:
            with journal.create(run_id, Target("task", "Check each invoice"), Settings(), Attempt(1)) as claim:
                claim.run.status = status
                claim.save()
        journal.database.write(
            [("UPDATE runs SET created = ? WHERE id = 'old'", [[time.mktime(yesterday.timetuple())]])]
        )
    page.goto(ui.address)
    expect(page.locator("#run-old time")).to_contain_text(f"yesterday, {yesterday}")
    accessible()
    for words in ("failed invoices", "yesterday", str(yesterday)):
        page.goto(ui.address)
        page.get_by_role("searchbox").fill(words)
        expect(page.locator(".runs .title code")).to_have_text(["old"])
