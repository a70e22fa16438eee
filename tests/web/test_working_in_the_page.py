"""A batch from the task to the download, and each way of steering a run, in a browser."""

import csv
import io
import json
import re

import pytest
from playwright.sync_api import expect
from support.packages import make_package

from openprogram.journal import open_journal

PLAN = """```python
def workflow():
    def check(path):
        urgent = conditional("It is urgent", read_file(path), lambda: True, lambda: False)
        return {"file": path, "urgent": urgent}

    return for_each(list_files("*.txt"), check, keep_going=True)
```"""


def reply(request):
    if "def workflow(" in request.transcript:
        return PLAN
    return "YES. The <b>server</b> is down." if "outage" in request.prompt else "NO. It can wait."


class Mouse:
    def __init__(self, page):
        self.page = page

    def use(self, target):
        target.click()

    def fill(self, field, text):
        field.fill(text)


class Keyboard(Mouse):
    """Reaches each control with the Tab key alone."""

    def reach(self, target):
        target = target.element_handle()
        for _ in range(60):
            where = target.evaluate("it => it.compareDocumentPosition(document.activeElement)")
            if not where:
                return
            self.page.keyboard.press("Shift+Tab" if where == 4 else "Tab")
        pytest.fail("Tab does not reach it")

    def use(self, target):
        self.reach(target)
        self.page.keyboard.press("Enter")

    def fill(self, field, text):
        self.reach(field)
        self.page.keyboard.insert_text(text)


@pytest.mark.parametrize("hands", [Mouse, Keyboard])
def test_fifty_files_are_tried_run_corrected_rerun_and_downloaded(ui, page, model, workspace, accessible, hands):
    mock, user = model(reply), hands(page)
    check = accessible if hands is Mouse else lambda: None

    def button(name):
        return page.get_by_role("button", name=name, exact=True)

    def verdicts_asked():
        return sum("It is urgent" in prompt and "def workflow" not in prompt for prompt in mock.prompts)

    for number in range(50):
        (workspace / f"note{number:02}.txt").write_text(
            f"{'An outage' if number % 10 == 0 else 'A wish'}, no. {number}"
        )
    page.goto(ui.address)
    expect(page.locator("#models")).to_contain_text(re.compile(r"openai:NAME.*downloads [\d.]+ GB", re.DOTALL))
    check()
    user.fill(page.get_by_role("textbox", name="Task"), "Which notes are urgent?")
    user.use(button("Show the plan"))
    expect(page.locator("#planned .code")).to_contain_text("for_each")
    check()
    assert verdicts_asked() == 0
    user.use(button("Try"))
    expect(page.locator("#sample")).to_contain_text(re.compile("Tried 5 of 50 items.*45 model calls", re.DOTALL))
    expect(page.locator(".items tbody tr")).to_have_count(5)
    user.use(button("Run the other 45"))
    expect(page.locator("#result")).to_contain_text("50 records")
    assert verdicts_asked() == 50
    user.fill(page.get_by_label("Search the items"), "note17")
    expect(page.locator(".items tbody tr")).to_have_count(1)
    user.use(page.get_by_role("link", name="note17.txt").first)
    expect(page.locator(".details")).to_contain_text("A wish, no. 17")
    expect(page.locator("#redo .preview")).to_contain_text("Discards 1 of 50 model calls")
    check()
    user.use(button("Correct to YES"))
    expect(page.locator("#item-18")).to_contain_text(re.compile("corrected.*true", re.DOTALL))
    (workspace / "added.txt").write_text("=An outage")
    user.use(page.get_by_text("Rerun…"))
    expect(page.locator("#rerun .preview")).to_contain_text("Of 49 finished model calls")
    user.use(button("Rerun"))
    expect(page.locator("#result")).to_contain_text("51 records")
    expect(page.locator(".items tr:has(.tag.new)")).to_have_text(
        [re.compile("added.txt.*The <b>server</b>", re.DOTALL)]
    )
    assert verdicts_asked() == 51
    with page.expect_download() as saved:
        user.use(page.get_by_role("link", name="Download the result as CSV"))
    rows = csv.DictReader(io.StringIO(saved.value.path().read_text(encoding="utf-8-sig")))
    urgent = [row["file"] for row in rows if row["urgent"] == "true"]
    assert urgent == ["added.txt", *(f"note{number:02}.txt" for number in (0, 10, 17, 20, 30, 40))]


def test_items_are_filtered_and_sorted_and_the_result_is_copied_whole(ui, page, seed, accessible):
    code = """
        def workflow():
            return for_each(range(300), lambda n: {"n": 600 // (n - 7), "note": "=1+1 <i>|</i>"}, keep_going=True)
    """
    result = seed(code).result
    page.goto(ui.url("/runs/r"))
    page.get_by_role("link", name="n", exact=True).click()
    expect(page.locator("[data-row]").first).to_have_text("6")
    page.get_by_role("link", name="Failed 1").click()
    expect(page.locator(".items tbody tr")).to_have_text([re.compile("ZeroDivisionError")])
    page.evaluate("() => { navigator.clipboard.writeText = async (text) => (window.copied = text) }")
    page.locator("#result").get_by_role("button", name="Copy").press("Enter")
    expect(page.locator("#notices")).to_contain_text("Copied")
    assert json.loads(page.evaluate("window.copied")) == result
    page.get_by_role("link", name="Result: 300 records").click()
    expect(page.locator("#whole td").nth(1)).to_have_text("=1+1 <i>|</i>")
    accessible()
    assert ui.get("/runs/r/download", format="csv").text.splitlines()[1] == "-86,'=1+1 <i>|</i>"
    assert ui.get("/runs/r/download", format="md").text.splitlines()[2] == r"| -86 | =1+1 \<i\>\|\</i\> |"


def test_follow_up_shows_its_change_and_a_plan_can_be_edited(ui, page, model, seed):
    model(lambda request: "```python\ndef workflow():\n    return '**Bonjour**'\n```")
    seed("def workflow():\n    return '**Hello**'\n")
    page.goto(ui.url("/runs/r"))
    expect(page.locator("#result strong")).to_have_text("Hello")
    page.get_by_label("Follow-up").fill("In French")
    page.keyboard.press("Enter")
    expect(page.locator("#planned ins")).to_have_text("return '**Bonjour**'")
    page.get_by_text("Edit the draft").click()
    page.get_by_label("The draft").fill("def workflow():\n    return 'Salut'")
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.locator("#result .text")).to_have_text("Salut")


def test_waiting_run_takes_an_edit_and_redo_of_one_reply_keeps_the_rest(ui, page, model, seed, tmp_path, accessible):
    mock = model(lambda request: f"reply {len(mock.requests)}")
    code = """
        def workflow():
            replies = parallel([lambda n=n: llm(f"part {n}") for n in range(6)], max_concurrency=1)
            return [ask_user("Who?"), llm(f"Sum up {replies}")]
    """
    seed(code)
    page.goto(ui.url("/runs/r"))
    draft = tmp_path / "draft.py"
    draft.write_text(draft.read_text().replace("return [", "return ['mended', "))
    expect(page.get_by_role("checkbox", name="has changed: use it")).to_be_checked()
    page.get_by_label("Who?").fill("Ada")
    accessible()
    page.get_by_role("button", name="Answer and resume").click()
    expect(page.locator("#result")).to_contain_text(re.compile("mended.*Ada.*reply 7", re.DOTALL))
    page.locator(".pick", has_text="part 1").first.click()
    expect(page.locator("#redo .preview")).to_contain_text("Discards 1 of 7 model calls")
    page.get_by_role("button", name="Redo this call").click()
    expect(page.locator("#result")).to_contain_text(re.compile("Ada.*reply 9", re.DOTALL))
    assert [prompt[:6] for prompt in mock.prompts[7:]] == ["part 1", "Sum up"]


def test_resume_warns_that_another_model_is_asked_everything_again(ui, page, model, seed):
    model(lambda request: "fine")
    seed("def workflow():\n    return [llm('a'), llm('b'), llm('c')]", max_calls=2)
    page.goto(ui.url("/runs/r"))
    expect(page.locator("#error")).to_contain_text("raise “Most calls”")
    expect(page.locator("#error")).not_to_contain_text("--")
    page.get_by_text("Resume…").click()
    expect(page.locator("#resume .preview")).to_contain_text("Of 2 finished model calls, each is reused only if")
    page.locator("#resume").get_by_label("Model", exact=True).fill("openai:other")
    expect(page.locator("#resume .preview")).to_contain_text("All 2 model calls will be asked again")
    expect(page.locator("#resume")).not_to_contain_text("no cost")


def test_uncertain_call_is_settled_with_its_result_and_marked(ui, page, seed):
    code = """
        @tool(effect="once")
        def send(to):
            raise OSError("timed out")

        def workflow():
            return parallel([lambda: send("a"), lambda: send("b")], max_concurrency=1)
    """
    seed(code)
    seed(code)
    page.goto(ui.url("/runs/r"))
    for choice in page.get_by_label("take it as done").all():
        choice.check()
    page.get_by_label("Its result").first.fill("receipt 7")
    page.get_by_role("button", name="Settle and resume").click()
    expect(page.locator("#result")).to_contain_text(re.compile('"receipt 7",\\s+null'))
    expect(page.locator(".call .tag")).to_have_text(["result given by you", "taken as done, with no result"])
    page.locator(".call.tool .pick").last.click()
    page.get_by_text("Correct the result").click()
    page.get_by_label("The right result").fill("receipt 8")
    page.get_by_role("button", name="Save the correction").click()
    expect(page.locator("#result")).to_contain_text("receipt 8")


def test_package_form_names_the_real_cause_sends_on_enter_and_starts_one_run(ui, page, accessible):
    parameters = "language: str, years: list[str], n: int = Field(3)"
    make_package("report", "return [language, years, n]", top="from pydantic import Field", parameters=parameters)
    page.goto(ui.url("/packages/report"))
    accessible()
    page.locator("[name='arg.years']").fill("[2024]")
    page.locator("[name='arg.language']").press_sequentially("de")
    page.keyboard.press("Enter")
    expect(page.locator("#start .notice")).to_contain_text("0: Input should be a valid string")
    page.locator("[name='arg.years']").fill('["2024"]')
    fields = page.evaluate("[...new FormData(document.querySelector('#start'))]")
    page.evaluate("() => { setInterval(() => document.querySelector('#start button').click(), 20) }")
    expect(page.locator(".name .status")).to_have_text("completed")
    assert ui.post("/packages/report/run", list(map(tuple, fields))).status == 303
    with open_journal() as journal:
        assert [journal.get(run.id).result for run in journal.runs()] == [["de", ["2024"], 3]]
