"""`rerun`: the same program on today's world, paying only for what has changed."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.provider import MockProvider
from support.resuming import Resumable

import openprogram
from openprogram import agent, ask_user, for_each, llm, now, scripted, tool
from openprogram.errors import Refused
from openprogram.host.runs import pruning
from openprogram.journal import history, open_journal
from openprogram.testing import ScriptedModel, tool_call
from openprogram.tools import list_files, read_file, write_file


@pytest.fixture
def run(workspace):
    return Resumable(allow=["write"])


def put(**files):
    for name, text in files.items():
        Path(name).write_text(text)


def summarise():
    return for_each(list_files("?"), lambda name: llm(read_file(name)))


def test_only_new_prompts_are_paid_for_wherever_their_items_sit(run):
    put(b="one", c="two", d="three")
    run(summarise)
    Path("d").rename("a")
    put(c="changed", e="new")
    assert run(summarise, rerun=True) == ["three 1", "one 1", "changed 1", "new 1"]
    assert (run.last.usage.model_requests, run.last.warnings) == (2, [])
    assert openprogram.get_run("run").to_json()["reused"].items() >= {"model_requests": 2, "changed_files": 1}.items()
    put(c="two")
    assert (run(summarise, rerun=True)[2], len(run.prompts)) == ("two 1", 5)


def test_records_that_are_read_ahead_keep_their_order_and_their_whole_text(run):
    prompts = ["again", "long " * 5000, *map(str, range(400)), "again"]
    first = run(lambda: [llm(prompt) for prompt in prompts])
    assert (first[0], first[-1]) == ("again 1", "again 2")
    assert run(lambda: [llm(prompt) for prompt in ["7", *prompts[:2], "again"]], rerun=True) == [
        "7 1", *first[:2], "again 2",
    ]  # fmt: skip
    assert run.last.usage.model_requests == 0


def test_tools_and_the_clock_are_live_but_once_calls_and_answers_are_kept(run, capsys):
    look, change = tool(effect="read")(lambda: print("look")), tool(lambda: print("change"))
    pay = tool(effect="once")(lambda: print("pay"))

    def body():
        return ask_user("Go?"), look(), change(), pay(), now()

    run.cut_short(body)
    first, second = run(body, answers=["yes"]), run(body, rerun=True)
    assert (second[0], second[4] > first[4]) == ("yes", True)
    assert run(body) == second
    assert capsys.readouterr().out.split() == ["look", "change", "pay", "look", "change"]


def test_agent_works_on_todays_files(run):
    put(a="old")
    run.model = ScriptedModel(lambda prompt: tool_call("read_file", path="a") if prompt == "read" else f"saw {prompt}")
    run(lambda: agent("read"))
    put(a="new")
    assert (run(lambda: agent("read"), rerun=True), run.prompts) == ("saw new", ["read", "old", "new"])


def test_budget_starts_afresh(run):
    put(a="one")
    run(summarise, max_calls=1)
    put(b="two")
    assert run(summarise, rerun=True) == ["one 1", "two 1"]


def test_rerun_that_is_cut_short_resumes_without_reading_its_own_output(run):
    put(a="x")

    def body(prompt):
        write_file("a", read_file("a") + "!")
        return llm(prompt)

    run(lambda: body("first"))
    put(a="x")
    run.cut_short(lambda: body("second"), rerun=True, max_calls=0)
    run(lambda: body("second"), max_calls=1)
    assert Path("a").read_text() == "x!"


def test_what_an_attempt_loads_does_not_grow_with_the_history(run):
    def loaded():
        with open_journal() as journal:
            return len(list(history.current_calls(journal, journal.get("run"))))

    sizes = []
    for day in range(6):
        put(a="same", b=f"day {day}")
        run(summarise, rerun=True)
        sizes.append(loaded())
    assert max(sizes) < 1.5 * sizes[0]  # timing decides whether a replayed item is a row or is packed


def test_pruning_keeps_once_calls_answers_and_corrections(run, capsys):
    pay = tool(effect="once", key=lambda name: name)(lambda name: print("pay", name))

    def body():
        return [(llm(read_file(name)), ask_user(name), pay(name)) for name in list_files()]

    put(a="old")
    run.cut_short(body)
    run(body, answers=["yes"])
    run(body, set={2: "mine"})
    Path("a").unlink()
    for _ in range(3):
        run(body, rerun=True)
    with open_journal() as journal:
        versions, _, calls = pruning.prune(journal, "run", 2)
        assert (versions, calls > 10) == (3, True)
        assert pruning.prune(journal, "run", 2) == (0, 0, 0)
    put(a="old")
    assert run(body, rerun=True) == [("mine", "yes", None)]
    assert (capsys.readouterr().out, run.prompts) == ("pay a\n", ["old"])


def test_known_id_follows_the_files_and_rerun_takes_arguments(cli):
    draft = cli.draft("def workflow(task, n=1):\n    return [llm(task), llm(read_file('a')), n]")
    put(a="old")
    with MockProvider(lambda request: request.prompt.upper()) as mock:
        cli("run", draft, "hi", "--id", "r", env=mock.env)
        put(a="new")
        followed = cli("run", draft, "hi", "--id", "r", "--json", env=mock.env)
        again = cli("rerun", "r", "--arg", "n=2", "--json", env=mock.env)
    assert followed.json["result"] == ["HI", "NEW", 1]
    assert (again.json["result"], mock.prompts) == (["HI", "NEW", 2], ["hi", "old", "new"])
    assert "2 reused" in again.stderr


def test_runs_are_managed_from_python(cli):
    draft = cli.draft("def workflow(task):\n    return ask_user(llm(task))")
    with scripted(lambda prompt: f"{prompt}?"):
        paused = openprogram.run(draft, "one", run_id="r")
        assert [run.id for run in openprogram.list_runs(status="paused")] == ["r"]
        assert openprogram.list_runs(before="1d") == []
        assert openprogram.resume("r", answers={paused.pending[0]["id"]: "yes"}).result == "yes"
        assert openprogram.rerun("r", arguments={"task": "two"}).pending[0]["question"] == "two?"
        for wrong in ({"status": "done"}, {"before": "last week"}):
            with pytest.raises(Refused, match="is not a"):
                openprogram.list_runs(**wrong)
        openprogram.remove_run("r")
        with pytest.raises(Refused, match="no run"):
            openprogram.get_run("r")


def test_manuals_recipe_for_cron_sends_each_new_mail_once(cli, workspace):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["about"])
            self.send_response(204), self.end_headers()

    manual = (Path(__file__).parents[2] / "docs/guides/daily-job.md").read_text(encoding="utf-8")
    draft, sent = cli.draft(manual.split("```python\n")[1].partition("```")[0]), []
    (workspace / "inbox").mkdir()
    put(**{"inbox/b": "one"})
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, scripted(lambda prompt: prompt):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        place = f"127.0.0.1:{server.server_port}"
        openprogram.run(draft, f"http://{place}", run_id="replies", allow=[f"http={place}"])
        put(**{"inbox/a": "two", "inbox/b": "one, edited"})
        again = openprogram.rerun("replies")
        server.shutdown()
    assert (again.status, again.warnings, sent) == ("completed", [], ["inbox/b", "inbox/a"])
