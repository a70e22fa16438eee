"""Nothing moves, vanishes or starts unless the person asked for it, in a browser."""

import re
import threading
from datetime import date

import pytest
from playwright.sync_api import expect
from support.commands import wait_until
from support.provider import Raw

import openprogram
from openprogram.core.settings import Settings
from openprogram.journal import Attempt, Target, open_journal
from openprogram.web.markup import markdown

IS_UNCOVERED = """it => {
    const box = it.getBoundingClientRect();
    return it.contains(document.elementFromPoint(box.left + box.width / 2, box.bottom - 4));
}"""
SIGNS = r"2*3*4 in __init__.py, C:\new\*.txt and a/*.py or b/*.py"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def open_run(ui, page):
    wait_until(lambda: ui.get("/runs/r").status == 200)
    page.goto(ui.url("/runs/r"))


def test_live_run_keeps_its_row_its_selection_its_tab_and_its_top(ui, page, model, seed):
    gates = {name: threading.Event() for name in ("Talk", "Last")}
    model(lambda request: (request.prompt not in gates or gates[request.prompt].wait()) and f"{SIGNS}\n\n" * 60)
    code = """
        def workflow():
            [now() for _ in range(30)]
            agent("Talk")
            for_each(["a", "b"], str.upper)
            return llm("Last")
    """
    seed(code, wait=False)
    page.set_viewport_size({"width": 800, "height": 700})
    open_run(ui, page)
    expect(page).to_have_url(re.compile("/calls"))
    row = page.locator(".call.agent .pick")
    row.press("Enter")
    expect(page.locator(".details")).to_be_focused()
    gates["Talk"].set()
    expect(page.locator(".turn .markdown p").first).to_have_text(SIGNS)
    expect(page.locator(".turn .plain")).to_contain_text("As plain text")
    assert row.evaluate(IS_UNCOVERED)
    expect(page.get_by_role("link", name="Items 2", exact=True)).to_be_attached()
    expect(page.locator("#run-tabs [aria-current]")).to_have_text("Calls")

    page.set_viewport_size({"width": 1280, "height": 700})
    row.press("Enter")
    expect(page.locator(".details")).to_be_focused()
    top = page.evaluate("scrollY")
    page.keyboard.press("PageDown")
    wait_until(lambda: page.locator(".details").evaluate("it => it.scrollTop"), 30)
    assert page.evaluate("scrollY") == top

    page.locator(".pick").first.click()
    expect(page.locator(".pick").first).to_have_attribute("aria-current", "true")
    page.evaluate("scrollTo(0, 0)")
    gates["Last"].set()
    expect(page.locator("#result")).to_be_attached()
    assert page.evaluate("scrollY") == 0


def test_selection_in_a_streaming_reply_stays(ui, page, model, cli, workspace):
    gate = threading.Semaphore(0)
    words = ["The first **words", " and more", "** in bold"]
    chunks = [each for text in words for each in ({"choices": [{"delta": {"content": text}}]}, gate.acquire)]
    model([Raw(chunks)])
    (workspace / "talk.py").write_text("def workflow():\n    return agent('Talk')")
    cli.start("run", "talk.py", "--id", "r")
    try:
        open_run(ui, page)
        page.locator(".call.agent .pick").click()
        reply = page.locator("[data-reply] :is(p, pre)").first
        expect(reply).to_contain_text("words")
        reply.evaluate("it => getSelection().setBaseAndExtent(it.firstChild, 4, it.firstChild, 9)")
        gate.release()
        expect(reply).to_contain_text("and more")
        gate.release()
        wait_until(lambda: "in bold" in ui.request("GET", page.url.partition(str(ui.port))[2]).text)
        page.evaluate("load(location.href)")
        assert page.evaluate("String(getSelection())") == "first"
        page.evaluate("getSelection().removeAllRanges()")
        expect(reply).to_contain_text("in bold")
    finally:
        gate.release(3)


def test_failed_run_shows_its_call_for_d_and_rows_are_found_by_their_own_text(ui, page, seed):
    code = """
        @tool(effect="read")
        def look(folder):
            return 1

        def workflow(folder):
            [look(f"other {n}") for n in range(30)]
            look(folder)
            read_file("gone.txt")
    """
    seed(code, arguments={"folder": "invoices"})
    with open_journal() as journal, journal.create("other", Target("task", "Else"), Settings(), Attempt(1)) as claim:
        claim.save()
    page.set_viewport_size({"width": 800, "height": 700})
    page.goto(ui.url("/runs/r"))
    page.keyboard.press("d")
    expect(page.locator(".details .message.bad")).to_be_in_viewport()
    page.get_by_role("searchbox").fill("folder='invoices'")
    expect(page.locator(".call.tool")).to_have_count(1)
    page.keyboard.press("Escape")
    expect(page.get_by_role("searchbox")).to_have_value("")
    expect(page.locator(".call.tool")).to_have_count(32)
    for words, found in {"folder='invoices'": ["r"], f"today, {date.today()}": ["other", "r"]}.items():
        assert re.findall(r'<tr id="run-(\w+)', ui.get(q=words).text) == found


def test_further_tries_add_items_and_keep_the_focus_and_enter_starts_nothing(ui, page, model, seed):
    mock = model(lambda request: "fine")
    seed("def workflow():\n    return for_each(range(50), lambda n: llm(f'{n}'))", sample=5)
    page.goto(ui.url("/runs/r"))
    tried = set(mock.prompts)
    sent = []
    page.on("request", lambda request: "/resume" in request.url and "preview" not in request.url and sent.append(1))
    page.locator("#sample").get_by_text("Model, budgets").click()
    for key in ("Enter", "Control+Enter"):
        page.locator("#sample").get_by_label("Most calls").press(key)
    button(page, "Try").press("Enter")
    expect(page.locator("#sample h2")).to_have_text("Tried 10 of 50 items")
    expect(page.locator("main :focus")).to_have_count(1)
    now_tried = {str(item["item"]) for item in openprogram.get_run("r").pending[0]["items"]}
    assert tried < now_tried and (len(mock.prompts), len(sent)) == (10, 1)
    assert "all the items" in ui.post("/runs/r/resume", {"trial": 1, "tried": 10, "sample": 40}).text


def test_questions_name_their_items_and_take_a_blank_and_a_no_can_be_taken_back(ui, page, seed, accessible):
    code = """
        @tool(effect="once", approve=True)
        def send(note) -> int:
            raise OSError("timed out")

        def workflow():
            [now() for _ in range(40)]
            notes = for_each(["ada.txt", "bob.txt"], lambda name: ask_user("A note?" + "\\nIf you like." * 20))
            return [notes, send(notes)]
    """
    seed(code)
    page.goto(ui.url("/runs/r/calls"))
    assert page.evaluate("scrollY") == 0
    page.get_by_label(re.compile("bob.txt A note")).fill("Call him")
    accessible()
    button(page, "Answer and resume").click()
    page.get_by_label("no", exact=True).check()
    button(page, "Answer and resume").click()
    expect(page.locator("#error .advice")).to_contain_text("You answered no")
    button(page, "Ask me again").click()
    expect(page.get_by_label("yes", exact=True)).to_be_visible()
    assert openprogram.resume("r", answers="yes").error.type == "OSError"
    openprogram.resume("r")
    page.reload()
    page.get_by_label("take it as done").check()
    page.get_by_label("Its result").fill("abc")
    button(page, "Settle and resume").click()
    expect(page.locator("form.banner .notice")).to_contain_text("is not of type 'integer'")
    page.get_by_label("Its result").fill("7")
    button(page, "Settle and resume").click()
    expect(page.locator(".name .status")).to_have_text("completed")
    assert openprogram.get_run("r").result == [["", "Call him"], 7]


@pytest.mark.parametrize("text", [SIGNS, "*.txt and */*.py", r"\\server\_share &copy; a_b_c", "x**2 + y**2"])
def test_reply_keeps_signs_that_are_no_emphasis(text):
    assert markdown(text, keep_lines=True).striptags() == text


def test_reply_still_shows_emphasis():
    assert markdown("A **big**, (*odd*) one", keep_lines=True) == "<p>A <strong>big</strong>, (<em>odd</em>) one</p>\n"
