"""A plan asks for what it needs once, before any work, and at the cost of no revision."""

import pytest
from support.packages import make_package, write
from support.planning import fenced

from openprogram.core.advice import Advice
from openprogram.core.protocol import Failure
from openprogram.core.settings import Settings
from openprogram.host.runs.planning_permissions import missing_behind, missing_for
from openprogram.host.state.advice import next_step


@pytest.mark.parametrize(
    ("code", "stated", "granted", "missing"),
    [
        ("write_table('a.csv', [])\nrun_command('ls')", [], [], ["shell", "write"]),
        ("agent('x', ['edit_file'])", [], [], ["write"]),
        ("open('a', mode='w')", [], [], ["write"]),
        ("import tempfile\nopen(tempfile.mktemp(), 'w')", [], [], []),
        ("llm('Use write_file')  # run_command\nopen('a.txt')\n'a'.replace('a', 'w')", [], [], []),
        ("def run_command(): pass\nrun_command()", [], [], []),
        ("write_file('out/a', '')", ["write"], ["write=out"], []),
        ("fetch_url('https://Example.org/a')", [], [], ["http=example.org"]),
        ("fetch_url(url)", [], [], ["http"]),
        ("fetch_url(url)", ["http=b.org"], ["http=a.org"], ["http=b.org"]),
        ("import yaml, json, pandas", [], [], ["dep=pandas", "dep=pyyaml"]),
        ("import yaml", ["dep=PyYAML"], ["dep=pyyaml"], []),
        ("import mine", [], [], []),
        ("pass", ["read=mine", "write=new", "shell"], [], ["shell", "write"]),
    ],
)
def test_needs_are_read_from_the_code_and_from_what_it_states(code, stated, granted, missing, workspace):
    write(workspace, {"mine/__init__.py": "", "out/a": ""})
    assert missing_for(code, stated, Settings.load({"allow": granted})) == missing


def test_run_pauses_before_any_work_with_all_that_the_plan_and_its_packages_need(planning, workspace):
    make_package("shout", "return task + '!'", toml="[tool.openprogram]\npermissions = ['http']")
    top = "# allow: shell\nfrom workflows.shout import shout"
    run = planning.do("Greet", fenced("write_file('out.txt', shout(llm('hi')))", top=top))
    (entry,) = run.pending
    assert (run.status, entry["kind"], entry["allow"]) == ("paused", "permission", ["shell", "write", "http"])
    assert next_step(run).endswith("openprogram resume r --allow shell --allow write --allow http")
    assert planning.resume().pending == [entry]
    assert planning.worked == []
    assert planning.resume(allow=entry["allow"]).status == "completed"
    assert ((workspace / "out.txt").read_text(), len(planning.told)) == ("HI!", 1)


@pytest.mark.parametrize(("answer", "status"), [("yes", "completed"), ("no", "paused")])
def test_person_at_the_terminal_is_asked_once(answer, status, planning):
    asked = []
    planning.asker = lambda question, options: asked.append(question) or answer
    run = planning.do("Greet", fenced("write_file('out.txt', 'hi')", top="# allow: shell"))
    assert (run.status, asked) == (status, ["The plan needs --allow shell --allow write. Allow that for this run?"])
    assert ("write" in run.settings.allow) == (answer == "yes")


def test_permission_that_shows_only_in_the_run_pauses_it_too(planning, workspace):
    run = planning.do("Greet", fenced("globals()['write' + '_file']('out.txt', llm('hi'))"))
    assert (run.status, run.error.advice.allow) == ("paused", ("write",))
    assert planning.resume(allow=["write"]).status == "completed"
    assert (len(planning.told), planning.worked) == (1, ["hi"])


def test_library_that_turns_out_to_be_missing_is_asked_for(planning, release):
    release("1.0", "pyyaml")
    run = planning.do("Count", fenced("return 1"))
    failure = Failure("ModuleNotFoundError", "", advice=Advice(module="yaml"))
    assert missing_behind(failure, "import yaml", run) == ["dep=pyyaml"]
    assert missing_behind(failure, "import other", run) == []


def test_plan_only_asks_nothing_and_names_the_flags(planning, release):
    release("1.0", "pandas")
    planning.asker = pytest.fail
    run = planning.do("Greet", fenced("import pandas"), plan_only=True)
    assert "import pandas" in run.result
    assert any(event.text.endswith("resume r --allow dep=pandas") for event in planning.events)
