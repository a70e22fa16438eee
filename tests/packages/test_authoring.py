"""`save`, `create` and `revise`."""

import pytest
from support.packages import entry, git, make_package, write
from support.provider import Error, MockProvider

from openprogram.authoring import create_package, revise_package, run_package_tests, save_run
from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.packages import get_package, list_packages, source_files

TASK = "Write digest.md with what the notes in notes/ say about hiring."
DRAFT = """
def workflow():
    lines = parallel([lambda p=p: llm("On hiring: " + read_file(p)) for p in list_files("notes/*.txt")])
    kept = [line for line in lines if conditional("It is useful", line, lambda: "yes")]
    write_file("digest.md", "\\n".join(kept))
    return len(kept)
"""


def fenced(code):
    return f"Here it is:\n```python\n{code}\n```\nDone."


def working(request):
    return "YES" if "It is useful" in request.transcript else request.prompt.upper()


@pytest.fixture
def planner(monkeypatch, workspace):
    """Makes a mock with these replies the model."""
    mocks = []

    def start(replies):
        mocks.append(MockProvider(replies).__enter__())
        for name, value in mocks[-1].env.items():
            monkeypatch.setenv(name, value)
        return mocks[-1]

    yield start
    for mock in mocks:
        mock.__exit__(None, None, None)


def test_a_saved_run_works_on_other_files_and_its_tests_catch_a_break(cli, workspace, home):
    write(workspace, {"notes/a.txt": "private", "mail/b.txt": "two", "mail/c.txt": "three"})
    replies = iter([fenced(DRAFT)])
    with MockProvider(lambda request: next(replies, None) or working(request)) as mock:
        assert cli("do", TASK, "--id", "r", "--allow", "write", env=mock.env).stdout == "1\n"
        saved = cli("save", "r", "digest")
        assert saved.returncode == 0, saved.stderr
        before = len(mock.requests)
        other = "Write out.md with what the notes in mail/ say about office moves."
        assert cli("run", "digest", other, "--allow", "write", env=mock.env).stdout == "2\n"
    assert (workspace / "out.md").read_text() == "ON OFFICE MOVES: TWO\nON OFFICE MOVES: THREE"
    assert len(mock.requests) - before == 4
    assert get_package("digest").permissions == ("write",)
    code = "".join(text for path, text in source_files("digest").items() if path.endswith(".py"))
    assert not [word for word in ("hiring", "notes/", "digest.md", "private") if word in code]

    source = source_files("digest")["workflow.py"]
    for old, new in [("read_file(p)", "p"), ("{folder}", "notes"), ("write_file(", "print("), (", line,", ", '',")]:
        write(home / "workflows/digest", {"workflow.py": source.replace(old, new)})
        assert "failed" in run_package_tests("digest", Settings()).problems[0], old


def test_a_draft_that_needs_real_data_is_tested_on_the_record_when_the_planner_is_out(cli, workspace, planner):
    write(workspace, {"prices.json": '{"items": [2, 3]}', "tax.toml": "rate = 2", "diary.txt": "private"})
    code = """
    import json, tomllib
    def workflow():
        return sum(json.loads(read_file("prices.json"))["items"]) * tomllib.load(open("tax.toml", "rb"))["rate"]
    """
    draft = cli.draft(code)
    cli("run", draft, "--id", "r")
    planner([Error(401)])
    report = save_run("r", "total", {})
    assert report.commit, report
    assert "Read it before you share" in report.warnings[0]
    assert "Only --arg changes it: path, input_path" in report.warnings[1]
    assert "own draft" in report.warnings[2]
    assert "private" not in source_files("total")["tests/test_workflow.py"]


def test_save_takes_a_hosted_planners_parameters(cli, planner):
    cli("run", cli.draft("def workflow():\n    return 'ab' * 2"), "--id", "r")
    planner([fenced(entry("repeat", "return task * times", parameters="task: str, times: int"))])
    assert save_run("r", "repeat", {}).warnings == []
    assert cli("run", "repeat", "xy", "--arg", "times=3").stdout == "xyxyxy\n"


def test_a_run_that_edited_its_own_input_is_saved(cli, workspace):
    write(workspace, {"app.py": "foo = 1"})
    draft = cli.draft("def workflow(task):\n    edit_file('app.py', 'foo', 'bar')")
    cli("run", draft, "Rename foo to bar in app.py", "--id", "r", "--allow", "write")
    assert save_run("r", "rename", {}).warnings == []
    assert cli("run", "rename", "Rename bar to baz in app.py", "--allow", "write").returncode == 0
    assert (workspace / "app.py").read_text() == "baz = 1"


def test_only_a_completed_draft_is_saved(cli):
    cli("run", cli.draft("def workflow():\n    raise ValueError"), "--id", "r")
    with pytest.raises(Refused, match="Run r is failed"):
        save_run("r", "a", {})


def test_create_repairs_what_fails_and_replaces_other_workflows_in_its_tests(planner):
    make_package("paper_search", "raise SystemExit", toml="description = 'Find papers'")
    calling = "from workflows.paper_search import paper_search\ndef workflow():\n    return paper_search('bees')"
    mock = planner(["I cannot.", fenced("def workflow():\n    return 1 / 0"), fenced(calling)])
    report = create_package("Find papers about bees", None, {})
    assert report.commit, report
    assert "from workflows.paper_search import paper_search" in mock.requests[0].system
    assert "has no code in it" in mock.prompts[1]
    assert "ZeroDivisionError" in mock.prompts[2]
    assert get_package("find_papers_about").calls == ("paper_search",)


def test_create_commits_nothing_that_does_not_pass(cli, planner):
    vacuous = "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): pass"
    mock = planner(lambda _: fenced(entry("a", "return 1 / 0")) + fenced(vacuous))
    result = cli("create", "Divide", "--name", "a", "--max-revisions", "0", "--json")
    assert (result.returncode, len(mock.requests), list_packages()) == (1, 1, [])
    assert "prove nothing" in result.json["problems"][0]
    (run,) = cli("runs", "--json").json
    assert run["target"] == "openprogram create a"
    assert "Repeat that command" in cli("resume", run["run"]).stderr


def test_revise_keeps_hand_written_tests_and_uncommitted_work(planner):
    test = "import unittest\nfrom .. import a\nclass T(unittest.TestCase):\n    def test_it(self): assert 'x' in a('x')"
    folder = make_package("a", files={"tests/test_workflow.py": test})
    write(folder, {"idea.txt": "mine"})
    mock = planner([fenced(entry("a", "return 'y'")), fenced(entry("a", "return task + '!'"))])
    with pytest.raises(Refused, match="uncommitted"):
        revise_package("a", "Exclaim", {})
    write(folder, {"idea.txt": None})
    report = revise_package("a", "Exclaim", {})
    assert "AssertionError" in mock.prompts[1]
    assert (get_package("a").commit, get_package("a").version) == (report.commit, "0.1.1")
    assert "task + '!'" in (folder / "workflow.py").read_text()
    assert source_files("a")["tests/test_workflow.py"] == test
    assert git(folder, "status", "--porcelain") == ""
