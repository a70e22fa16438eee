"""The page as a client with no cookies and no JavaScript sees it."""

import html
import re
import signal
import threading

from support.browser import start_ui
from support.commands import wait_until
from support.packages import make_package
from support.provider import MockProvider

from openprogram.core.advice import NO_ADVICE, Advice
from openprogram.core.settings import Settings
from openprogram.journal import Attempt, ErrorInfo, StoredCall, Target, open_journal


def store(run_id, task="A task", status="completed", error=None, calls=(), advice=NO_ADVICE):
    with open_journal() as journal, journal.create(run_id, Target("task", task), Settings(), Attempt(1)) as claim:
        claim.run.status, claim.run.error = status, error and ErrorInfo("ValueError", error, advice=advice)
        claim.save(calls=calls)


def listed(response):
    return re.findall(r'<tr id="run-([^"]+)"', response.text)


def links(response, label=""):
    return [html.unescape(link) for link in re.findall(rf'(?:href|src)="(/[^"]*)"[^>]*>{label}', response.text)]


def marked(response):
    """The heading of the code, and the text of its marked line."""
    found = re.search(r'<section id="source".*?<header>(.*?)</header>.*?marked">(.*?)</div>', response.text, re.DOTALL)
    return found and tuple(map(words, found.groups()))


def words(markup):
    return " ".join(html.unescape(re.sub("<.*?>", "", markup)).split())


def ended(run_id):
    with open_journal() as journal:
        return wait_until(lambda: (run := journal.get(run_id)).status != "running" and run)


def test_every_route_wants_the_token_and_our_own_host_and_origin(cli, ui):
    other = start_ui(cli)
    store("r1")
    routes = [("GET", path) for path in ("/", "/runs/r1", "/packages", "/static/page.js", "/nowhere")]
    for method, path in [*routes, ("POST", "/runs/r1/remove")]:
        for target in (path, f"{path}?token=", f"{path}?token=%C3%A9", other.path(path)):
            assert ui.request(method, target).status == 403
        foreign = [{"Host": "example.test"}, {"Host": f"example.test:{ui.port}"}, {"Origin": "null"}]
        for headers in [*foreign, {"Origin": "http://example.test"}, {"Origin": f"http://127.0.0.1:{other.port}"}]:
            refused = ui.request(method, ui.path(path), headers=headers)
            assert refused.status == 403
            assert ui.token not in refused.text
    assert ui.get("/runs/r1/remove").status == 405
    front = ui.request("GET", ui.path("/"), headers={"Origin": f"http://127.0.0.1:{ui.port}"})
    assert listed(front) == listed(other.get()) == ["r1"]
    assert front.headers["Referrer-Policy"] == "same-origin"
    assert front.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self'; ")
    assert "Set-Cookie" not in front.headers
    taken = cli("ui", "--port", ui.port)
    assert (taken.returncode, taken.stdout) == (2, "")
    assert "--port 0" in taken.stderr


def test_runs_are_listed_filtered_searched_and_paged(ui):
    assert "No runs yet" in ui.get().text
    assert "No packages yet" in ui.get("/packages").text
    store("lost", status="running")
    store("broken", "Été 论文", "failed", "only 50% <done> \udc80")
    for number in range(101):
        store(f"fine{number}")
    newest = ui.get()
    assert listed(newest)[0] == "fine100"
    older = ui.request("GET", links(newest, "Older")[0])
    assert listed(older) == ["fine0", "broken", "lost"]
    assert "ValueError: only 50% &lt;done&gt;" in older.text
    for query in [{"status": "failed"}, *({"q": text} for text in ("论文", "éTÉ", "50% ONLY", "broke"))]:
        assert listed(ui.get(**query)) == ["broken"]
    assert listed(ui.get(status="interrupted")) == ["lost"]
    for query in [{"status": "running"}, *({"q": text} for text in ("message", "_", "\0"))]:
        assert "No run matches" in ui.get(**query).text
    assert ui.get("/runs/gone").status == 404
    assert ui.get("/runs/lost", call="x").status == 400


def test_resume_offers_the_permission_that_is_missing_but_none_that_a_message_names(ui):
    store("denied", status="failed", error="No", advice=Advice(allow=("http=example.test",)))
    store("quoting", status="failed", error="Run it again with --allow shell")
    for run_id, offered in {"denied": ["http=example.test"], "quoting": []}.items():
        assert re.findall(r'name="allow" value="(.*?)"', ui.get(f"/runs/{run_id}").text) == offered


def test_long_run_is_paged_to_its_selected_call_and_folds(ui):
    inside = [StoredCall(number, 1, 1, f"{number - 2}.", "tool", "step", state="done") for number in range(2, 502)]
    inside[300].state = "failed"
    store("long", calls=[StoredCall(1, 1, None, "", "parallel", "parallel", state="done"), *inside])

    def shown(**query):
        return [int(number) for number in re.findall(r'<li id="call-(\d+)', ui.get("/runs/long", **query).text)]

    assert shown() == list(range(1, 201))
    assert shown(call=450) == shown(page=99) == list(range(401, 502))
    assert shown(fold=1) == [1]
    assert shown(only="trouble") == [302]


def test_every_link_leads_to_a_page(cli, ui):
    make_package("inner", "return task.uper()")
    make_package("outer", "return inner(task)", top="from workflows.inner import inner")
    make_package("broken", committed=False)
    make_package("idle", parameters="task, n: int, tone='dry'", toml='[tool.openprogram]\npermissions = ["write"]')
    assert cli("run", "outer", "hi", "--id", "运行:1@a+b=c").returncode == 1
    waiting, pages = [ui.path("/")], {}
    while waiting:
        if (link := waiting.pop()) not in pages:
            pages[link] = ui.request("GET", link)
            assert pages[link].status == 200, link
            waiting += links(pages[link])
    assert {marked(page) for page in pages.values()} == {
        None,
        ("inner/workflow.py line 6 raised AttributeError", "return task.uper()"),
        ("outer/workflow.py line 5", "def outer(task: str):"),
        ("outer/workflow.py line 6", "return inner(task)"),
    }
    idle = pages[ui.path("/packages/idle")].text
    assert 'name="arg.n"' in idle
    assert 'placeholder="dry"' in idle
    assert any("has no commit" in page.text for page in pages.values())


def test_run_says_why_it_branched_and_where_it_failed(cli, ui):
    code = """\
        def workflow():
            parallel([lambda: read_file("caught.txt")], return_exceptions=True)
            return conditional("It is sunny", "Rain", if_false=lambda: %s)
    """
    with MockProvider(["NO. It rains."]) as mock:
        cli("run", cli.draft(code % "1 / 0"), "--id", "r1", env=mock.env)
        cli("resume", "r1", "--code", cli.draft(code % "read_file('coat.txt')"), env=mock.env)
    first, second = ui.get("/runs/r1", attempt=1), ui.get("/runs/r1")
    assert "judge It is sunny NO It rains." in words(first.text)
    assert "Attempt 1 ended with ZeroDivisionError" in first.text
    assert marked(first)[0] == "draft.py line 3 raised ZeroDivisionError"
    assert 'id="details' not in first.text
    assert marked(second)[0] == "draft.py line 3"
    assert "coat.txt" in second.text.partition('id="details')[2]


def test_answered_run_outlives_the_server_and_can_be_redone(cli):
    release = threading.Event()
    with MockProvider(lambda request: release.wait() and f"reply {len(mock.requests)}") as mock:
        cli.env = mock.env
        draft = cli.draft("def workflow():\n    return ask_user('Who?') + llm('Go')")
        question = cli("run", draft, "--id", "r1", "--json").json["pending"][0]["id"]
        ui = start_ui(cli)
        assert "moved on" in ui.post("/runs/r1/resume", {f"pending.{question + 1}": "Bo "}).text
        assert "“Most calls” must be a whole number" in ui.post("/runs/r1/resume", {"max_calls": "many"}).text
        assert ui.post("/runs/r1/resume", {f"pending.{question}": "Al\r\n"}).status == 303
        mock.wait_for(1)
        assert "running in another process" in ui.post("/runs/r1/resume").text
        ui.process.send_signal(signal.SIGINT)
        assert "Traceback" not in cli.finish(ui.process).stderr
        release.set()
        assert ended("r1").result == "Al\nreply 1"
        ui = start_ui(cli)
        assert "moved on" in ui.post("/runs/r1/resume", {"from": 1, "attempt": 1}).text
        ui.post("/runs/r1/resume", {"from": 1, "attempt": 2})
        assert ended("r1").result == "Al\nreply 2"


def test_uncertain_call_is_settled_then_changes_are_undone_and_the_draft_is_saved(cli, ui, workspace):
    code = """
        @tool(effect="once")
        def send():
            raise OSError("timed out")

        def workflow():
            write_file("out.txt", "hello")
            return send() or "skipped"
    """
    cli("run", cli.draft(code), "--id", "r1", "--allow", "write")
    ui.post("/runs/r1/resume")
    ended("r1")
    assert "may or may not have happened: send()" in ui.get().text
    paused = ui.get("/runs/r1")
    assert marked(paused)[1] == 'return send() or "skipped"'
    [field] = set(re.findall(r'name="(pending\.\d+)" value="(?:retry|skip)"', paused.text))
    ui.post("/runs/r1/resume", {field: "skip"})
    assert ended("r1").result == "skipped"
    assert "<ins>hello</ins>" in ui.get("/runs/r1/changes").text
    assert "Restored 1 path" in ui.post("/runs/r1/undo").text
    assert not (workspace / "out.txt").exists()
    assert 'id="resume"' in ui.get("/runs/r1").text  # which its warning now suggests
    cli("run", cli.draft("def workflow():\n    return 'Hello'"), "--id", "r2")
    assert "cannot name a package" in ui.post("/runs/r2/save", {"name": "two words"}).text
    assert "Saved as greet" in ui.post("/runs/r2/save", {"name": "greet"}).text
    assert "Start run" in ui.get("/packages/greet").text
    ui.post("/runs/r1/remove")
    assert listed(ui.get()) == ["r2"]


def test_correction_during_a_trial_does_not_start_the_rest_and_an_item_shows_its_file(ui, model, seed, workspace):
    mock = model(lambda request: "wrong")
    (workspace / "a.txt").write_text("Fourteen geese")
    (workspace / ".env").write_text("KEY=hidden")
    seed("def workflow():\n    return for_each(['a.txt', 'b', '.env'], llm)", sample=2)
    assert "KEY=hidden" not in ui.get("/runs/r", item=3).text
    first = ui.get("/runs/r", item=1).text
    assert "Fourteen geese" in first
    ui.post("/runs/r/resume", {"set": re.search(r'name="set" value="(\d+)', first)[1], "attempt": 1, "value": "right"})
    assert [item["result"] for item in ended("r").pending[0]["items"]] == ["right", "wrong"]
    assert len(mock.requests) == 2
    assert re.findall(r'tag (new|changed)"', ui.get("/runs/r").text) == ["changed"]
