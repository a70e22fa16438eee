"""The page in a browser."""

import threading

from playwright.sync_api import expect
from support.packages import make_package
from support.provider import MockProvider

MARKUP = "</pre></textarea><script>document.title='hit'</script><img src=/hit onerror=alert(1)>\"'><b id=hit>{{ 7*7 }}"


def test_live_run_grows_without_disturbing_the_reader_and_can_be_cancelled(cli, ui, page):
    gates = {"second": threading.Event(), "third": threading.Event()}
    code = """
        def workflow():
            for number in range(40):
                llm("first")
            llm("second")
            llm("third")
    """
    with MockProvider(lambda request: (request.prompt not in gates or gates[request.prompt].wait()) and "fine") as mock:
        cli.env = mock.env
        running = cli.start("run", cli.draft(code), "--id", "live")
        page.goto(ui.address)
        page.get_by_role("link", name="draft.py").click()
        expect(page.locator(".call.running")).to_contain_text("second")
        page.locator(".pick").nth(29).focus()
        page.keyboard.press("ArrowDown")
        expect(page.locator(".pick").nth(30)).to_have_attribute("aria-current", "true")
        expect(page.locator(".line.marked")).to_contain_text('llm("first")')
        page.evaluate("getSelection().selectAllChildren(document.querySelector('.details .text'))")
        reader = "[scrollY, String(getSelection()), document.activeElement.closest('li').id]"
        before = page.evaluate(reader)
        assert before[0] > 0
        gates["second"].set()
        expect(page.locator(".call.running")).to_contain_text("third")
        assert page.evaluate(reader) == [before[0], "first", before[2]]
        page.get_by_role("button", name="Cancel run").click()
        expect(page.locator(".name .status")).to_have_text("cancelled")
        assert cli.finish(running).returncode == 130
        gates["third"].set()


def test_failure_is_resumed_and_markup_stays_text(cli, ui, page, model, seed):
    code = f"def workflow():\n    said = llm({MARKUP!r})\n    raise ValueError(said)"
    model([MARKUP])
    seed(code)
    page.goto(ui.address)
    expect(page.locator(".why")).to_have_text(f"ValueError: {MARKUP}")
    page.get_by_role("link", name="draft.py").click()
    page.locator(".pick").click()
    expect(page.locator(".details .text")).to_have_text([MARKUP, MARKUP])
    expect(page.locator("#hit, main img, main script")).to_have_count(0)
    page.keyboard.press("Escape")
    expect(page.locator(".source.failed .marked")).to_have_text("raise ValueError(said)")
    cli.draft(f"{code}  # edited")
    expect(page.locator("#edited")).to_be_visible()
    page.get_by_text("Resume…").click()
    cli.draft("def workflow(:")
    page.get_by_role("button", name="Resume", exact=True).click()
    expect(page.locator("#resume .notice")).to_contain_text("line 1")
    cli.draft(code.replace("raise ValueError(said)", "return said"))
    page.get_by_role("button", name="Resume", exact=True).click()
    expect(page.locator("#result .text")).to_have_text(MARKUP)
    expect(page.locator(".call.replayed")).to_have_count(1)
    expect(page.locator(".saving")).to_contain_text("Replay saved 1 call")
    page.get_by_role("link", name="History").click()
    expect(page.locator("#version-1 .outcome")).to_contain_text(MARKUP)
    expect(page.locator("#version-2 .program ins")).to_have_text("return said")
    expect(page.locator("#hit, main img, main script")).to_have_count(0)


def test_half_typed_answer_survives_an_update_and_resumes_the_run(seed, ui, page):
    code = "def workflow():\n    return ' '.join(parallel([lambda: ask_user('Who?'), lambda: ask_user('Ok?', %r)]))"
    seed(code % ["no", MARKUP], run_id="r1")
    page.goto(ui.url("/runs/r1"))
    page.get_by_label(MARKUP).check()
    page.get_by_label("Who?").press_sequentially("Ada Love")
    ui.post("/runs/r1/cancel")
    expect(page.locator(".name .status")).to_have_text("cancelled")
    page.keyboard.type("lace")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#result .text")).to_have_text(f"Ada Lovelace {MARKUP}")


def test_package_form_shows_its_grants_and_starts_a_run(ui, page, workspace, accessible):
    make_package("keep", "write_file('out.txt', task)", top="from openprogram.tools import write_file",
                 toml='[tool.openprogram]\npermissions = ["write"]')  # fmt: skip
    readme = f"# Hello\n{MARKUP}\n\n![a cat](/cat.png) [run](javascript:alert(1)) [near](/runs)\n\n|a|\n|-:|\n|1|"
    make_package(
        "repeat",
        "keep(task.upper() * sum(times) if loud else task)",
        top="from workflows.keep import keep",
        parameters="task: str, times: list[int], loud: bool = False",
        files={"README.md": readme},
    )
    page.set_viewport_size({"width": 380, "height": 700})
    page.goto(ui.url("/packages"))
    page.keyboard.press("/")
    page.keyboard.type("repeat")
    expect(page.locator("[data-row]")).to_have_text(["repeat"])
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".readme")).to_contain_text("a cat")
    expect(page.locator("#hit, main img, main script, .readme [href]")).to_have_count(0)
    expect(page.locator(".imports a")).to_have_text(["keep"])
    expect(page.locator(".grants")).to_contain_text("write from keep")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    if page.context.browser.browser_type.name == "chromium":  # Firefox cannot be told to over BiDi
        page.emulate_media(color_scheme="dark")
        expect(page.locator("html")).to_have_css("background-color", "rgb(17, 18, 23)")
        accessible()
    page.locator("[name='arg.task']").fill("ab")
    page.locator("[name='arg.times']").fill("twice")
    page.locator("[name='arg.loud']").select_option("true")
    page.get_by_role("button", name="Start run").click()
    expect(page.locator("#start .notice")).to_contain_text("does not fit its type")
    page.locator("[name='arg.times']").fill("[1, 1]")
    page.get_by_role("button", name="Start run").click()
    expect(page.locator(".name .status")).to_have_text("completed")
    assert (workspace / "out.txt").read_text() == "ABAB"
