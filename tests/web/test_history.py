"""Versions, questions and proposals, and what the page says before and after a run, in a browser."""

import re

from playwright.sync_api import expect
from support.packages import commit
from support.planning import fenced

import openprogram
from openprogram.authoring import create_package, save_run
from openprogram.packages import get_package, source_files

PRICES = """
def workflow():
    return for_each(list_files("*.txt"), lambda path: {"price": int(read_file(path))%s}, keep_going=True)
"""


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_versions_are_listed_asked_about_proposed_declined_and_reverted(ui, page, model, seed, workspace, accessible):
    plan = "```python" + PRICES % ", 'currency': 'EUR'" + "```"
    model(lambda request: "Because b.txt says 2*3*4." if "Why is b" in request.transcript else plan)
    (workspace / "a.txt").write_text("1")
    (workspace / "b.txt").write_text("2")
    seed(PRICES % "")
    (workspace / "b.txt").write_text("24")
    (workspace / "c.txt").write_text("3")
    before = openprogram.rerun("r").result
    page.goto(ui.url("/runs/r/history"))
    expect(page.locator("#version-2 .outcome")).to_contain_text(
        re.compile(r"1 new c.txt.*b.txt Why: its file changed\s+price: 2 → 24", re.DOTALL)
    )
    page.get_by_label("Follow-up").fill("Also give the currency")
    page.keyboard.press("Enter")
    expect(page.locator("#planned")).to_contain_text("Also give the currency")
    result, proposal = (page.locator(name).bounding_box() for name in ("#result", "#planned"))
    assert result["y"] == proposal["y"] and result["x"] < proposal["x"]

    page.get_by_label("Question").fill("Why is b so high?")
    page.keyboard.press("Enter")
    expect(page.locator(".answer .markdown")).to_have_text("Because b.txt says 2*3*4.")
    accessible()
    page.get_by_text("Resume…").click()
    with page.expect_response(re.compile("/resume")):
        page.locator("#resume").get_by_role("button", name="Resume").click()
    expect(page.locator("#resume")).not_to_have_attribute("open", "")
    button(page, "Decline").click()
    expect(page.locator("#planned")).to_have_count(0)
    expect(page.locator(".name .status")).to_have_text("completed")
    run = openprogram.get_run("r")
    assert (run.version, run.result, run.proposal) == (2, before, None)

    page.locator("#revert-1 summary").press("Enter")
    button(page, "Revert to version 1").press("Enter")
    expect(page.locator("#version-3")).to_contain_text(re.compile("current.*back to version 1", re.DOTALL))
    expect(page.locator("main :focus")).to_have_count(1)
    assert openprogram.get_run("r").result == [{"price": 1}, {"price": 2}]
    assert "moved on" in ui.post("/runs/r/revert", {"version": 2, "current": 2}).text
    expect(page.locator(".answer summary").first).to_have_text("Why is b so high?")


def test_incomplete_is_as_plain_as_failed_and_links_to_what_is_missing(ui, page, model, seed, accessible):
    model(lambda request: "YES. So.\nConfidence: 0.6")
    code = """
        def check(name):
            conditional("It is fine", name)
            return write_file("out.txt", name) if name == "b" else name

        def workflow():
            return for_each(["a", "b", "b"], check, keep_going=True)
    """
    seed(code)
    page.goto(ui.url("/runs/r/calls"))
    expect(page.locator("#missing h2")).to_have_text("Incomplete: the result lacks 2 parts")
    colours = (
        "[...document.querySelectorAll('#state .status, .call.failed .gist')].map(it => getComputedStyle(it).color)"
    )
    assert len(set(page.evaluate(colours))) == 1
    expect(page.locator("#missing")).to_contain_text("the permission write")
    expect(page.locator("#warnings")).to_contain_text("YES for a, YES for b")
    assert not re.search(r"--[a-z]|openprogram [a-z]|\d=YES", page.locator("main").text_content())
    accessible()
    page.get_by_role("link", name="Show the item").last.click()
    expect(page).to_have_url(re.compile(r"/items\?item=3&"))
    assert "The result lacks 2 parts" in ui.get().text


def test_preview_of_a_stopped_run_counts_what_is_left_and_promises_nothing(ui, model, seed):
    model(lambda request: "fine")
    seed("def workflow():\n    return for_each(range(60), lambda n: llm(f'{n}'), max_concurrency=1)", max_calls=9)
    said = ui.post("/runs/r/preview/resume", {"max_calls": 100}).text
    assert "Goes on with the 51 unfinished items, and pays" in said
    assert "cannot be known beforehand" in said and "The budget allows 91." in said
    for action, fields in [("resume", {}), ("rerun", {}), ("resume", {"trial": 1, "sample": 20})]:
        said = ui.post(f"/runs/r/preview/{action}", fields).text
        assert "cannot be known" in said and not re.search("no cost|free", said)


def test_package_is_overwritten_only_when_that_is_ticked(ui, page, seed, home):
    seed("def workflow(word='ab'):\n    return word")
    save_run("r", "say", {})
    commit(home / "workflows/say", {"workflow.py": source_files("say")["workflow.py"] + "# mine\n"})
    page.goto(ui.url("/runs/r"))
    page.get_by_text("Save as package…").click()
    page.get_by_label("Package name").fill("say")
    button(page, "Save").click()
    expect(page.locator("#save .notice p")).to_have_text(re.compile(r"saving again would undo that\.$"))
    page.get_by_label("Overwrite").check()
    button(page, "Save").click()
    expect(page.locator("#notices")).to_contain_text("Saved as say")
    assert "# mine" not in source_files("say")["workflow.py"]


def test_paused_create_is_granted_its_dependency_and_goes_on(ui, page, model, release):
    release("1.0")
    mock = model([fenced("return word", "word='ab'", "# allow: dep=tiny\nimport tiny")])
    page.goto(ui.url(f"/runs/{create_package('Say ab', 'say', {}).run}"))
    expect(page.get_by_label("Grant dep=tiny")).to_be_checked()
    button(page, "Grant and resume").click()
    expect(page.locator("#notices")).to_contain_text("Saved as say")
    expect(page.locator(".name .status")).to_have_text("completed")
    assert (get_package("say").dependencies, len(mock.requests)) == (("tiny",), 1)
