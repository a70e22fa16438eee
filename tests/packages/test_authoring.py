"""`save`, `create` and `revise`."""

import ast

import pytest
from support.packages import entry, git, make_package, write
from support.planning import fenced

import openprogram
from openprogram.authoring import create_package, revise_package, run_package_tests, save_run
from openprogram.authoring.requests import permissions_used
from openprogram.core.grants import Grants
from openprogram.core.settings import Settings
from openprogram.errors import ProviderUnavailable, Refused
from openprogram.journal import open_journal
from openprogram.packages import get_package, list_packages, source_files

TASK = "Write digest.md with what the notes in notes/ say about hiring."
DRAFT = """
def workflow(output="digest.md", folder="notes", topic="hiring"):
    lines = for_each(list_files(f"{folder}/*.txt"), lambda path: llm(f"On {topic}: " + read_file(path)))
    kept = [line for line in lines if conditional("It is useful", line, lambda: "yes")]
    write_file(output, "\\n".join(kept))
    return len(kept)
"""


def block(code):
    return f"```python\n{code}\n```\n"


def test_saved_run_works_on_other_files_and_its_tests_catch_a_break(planning, workspace, home):
    write(workspace, {"notes/a.txt": "private", "mail/b.txt": "two", "mail/c.txt": "three"})
    planning.work = lambda prompt: "YES" if "It is useful" in prompt else prompt.upper()
    assert planning.do(TASK, block(DRAFT), allow=["write", "shell"]).result == 1
    report = save_run("r", "digest", {})
    assert (report.problems, report.warnings, len(planning.told)) == ([], [], 1)
    run = openprogram.run("digest", "Write out.md with what the notes in mail/ say about the move.", allow=["write"])
    assert (run.result, run.usage.model_requests) == (2, 4)
    assert (workspace / "out.md").read_text() == "ON THE MOVE: TWO\nON THE MOVE: THREE"
    assert get_package("digest").permissions == ("write",)
    assert "private" not in "".join(source_files("digest").values()).lower()

    source = source_files("digest")["workflow.py"]
    assert DRAFT in source
    write(home / "workflows/digest", {"workflow.py": source.replace(", line,", ", '',")})
    assert "failed" in run_package_tests("digest", Settings()).problems[0]


def test_users_data_enters_the_tests_only_when_asked(planning, workspace):
    write(workspace, {"prices.csv": "item,price\ncanary,2\nb,3", "diary.txt": "private"})
    planning.do(
        "Add up prices.csv", fenced("return sum(row['price'] for row in read_table(path))", "path='prices.csv'")
    )
    assert "--with-data" in save_run("r", "total", {}).warnings[0]
    assert "canary" not in "".join(source_files("total").values())
    assert "Read it before you share" in save_run("r", "again", {}, with_data=True).warnings[0]
    tests = "".join(source_files("again").values())
    assert "canary" in tests and "diary" not in tests


@pytest.mark.parametrize(
    ("otherwise", "is_saved", "error"), [("return 1 / 0", False, "ZeroDivision"), ("raise KeyError", True, "KeyError")]
)
def test_case_that_raises_is_reported(otherwise, is_saved, error, planning):
    planning.work = lambda _: "YES"
    body = f"if conditional('It is kind', text, lambda: True):\n        return 1\n    {otherwise}"
    planning.do("Judge hello", fenced(body, "text='hello'"))
    report = save_run("r", "judge", {})
    assert bool(report.commit) == is_saved
    assert error in (report.warnings if is_saved else report.problems)[0]


def test_planner_is_asked_only_to_give_parameters_to_a_draft_with_none(planning):
    planning.do("Say ab 2 times", fenced("return 'ab' * 2"))
    planning.replies = [fenced("return word * times", "word='ab', times=2"), ProviderUnavailable("down")]
    assert save_run("r", "repeat", {}).warnings == []
    assert openprogram.run("repeat", "Say xy 3 times").result == "xyxyxy"
    first, second = save_run("r", "fixed", {}).warnings
    assert "no parameters" in first and "own draft" in second
    planning.work = lambda _: "NO"
    with pytest.raises(Refused, match=r"Say ab 2 times.*openprogram do"):
        openprogram.run("fixed", "Say xy 3 times")


def test_run_that_edited_its_own_input_is_saved(planning, cli, workspace):
    write(workspace, {"app.py": "foo = 1"})
    draft = cli.draft("def workflow(words, path='app.py'):\n    edit_file(path, 'foo', words)")
    openprogram.run(draft, "bar", run_id="r", allow=["write"])
    assert save_run("r", "rename", {}).warnings == []
    write(workspace, {"app.py": "foo = 2"})
    assert openprogram.run("rename", "baz", allow=["write"]).status == "completed"
    assert (workspace / "app.py").read_text() == "baz = 2"


@pytest.mark.parametrize(
    ("code", "called", "granted", "asked"),
    [
        ("llm('write_file')  # run_command", [], ["write", "shell", "http=a.org", "mcp=m", "sockets"], []),
        ("agent('x')", ["edit_file", "m__send"], ["write", "shell", "mcp=m", "mcp=n"], ["mcp=m", "write"]),
        ("http_request('POST', url)", [], ["http=a.org"], ["http=a.org"]),
        ("run_command('make')", [], ["write", "shell"], ["shell", "write"]),
        ("write_file('out/a', '')", [], ["write=/w/out", "write=/other"], ["write=out"]),
    ],
)
def test_package_asks_for_what_was_used_not_for_what_was_granted(code, called, granted, asked):
    assert permissions_used(ast.parse(code), Grants(tuple(granted)), "/w", called) == asked


def test_only_a_completed_draft_is_saved(planning, cli):
    openprogram.run(cli.draft("def workflow():\n    raise ValueError"), run_id="r")
    with pytest.raises(Refused, match="Run r is failed"):
        save_run("r", "a", {})


def test_create_repairs_what_fails_and_replaces_other_workflows_in_its_tests(planning):
    make_package("paper_search", "raise SystemExit", toml="description = 'Find papers'")
    calling = fenced("return paper_search(topic)", "topic='bees'", "from workflows.paper_search import paper_search")
    planning.replies = ["I cannot.", fenced("return 1 / 0"), calling]
    report = create_package("Find papers about bees", None, {})
    assert report.commit, report
    assert "from workflows.paper_search import paper_search" in planning.told[0]
    assert "has no code in it" in planning.told[1]
    assert "ZeroDivisionError" in planning.told[2]
    assert get_package("find_papers_about").calls == ("paper_search",)


def test_create_commits_nothing_that_does_not_pass(planning):
    vacuous = "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): pass"
    planning.replies = [block(entry("a", "return 1 / 0")) + block(vacuous), fenced("import pandas")]
    assert "prove nothing" in create_package("Divide", "a", {"max_revisions": 0}).problems[0]
    assert "--allow dep=pandas" in create_package("Divide", "a", {}).problems[0]
    assert (len(planning.told), list_packages()) == (2, [])
    with open_journal() as journal:
        assert {run.target.name for run in journal.runs()} == {"openprogram create a"}


def test_revision_of_a_saved_draft_is_wrapped_again_and_tested_on_the_packages_own_data(planning, workspace):
    write(workspace, {"a.json": '{"n": 2}'})
    body = "return json.loads(read_file(path))['n']"
    planning.do("Read a.json", fenced(body, "path='a.json'", "import json"))
    save_run("r", "number", {}, with_data=True)
    planning.replies = [fenced(f"{body} * times", "path='a.json', times=3", "import json")]
    assert revise_package("number", "Multiply it", {}).commit
    files = source_files("number")
    assert r'"Read a.json\nLater change: Multiply it"' in files["workflow.py"] and "| `times` |" in files["README.md"]
    assert "expected = 6" in files["tests/test_workflow.py"]


def test_revise_keeps_hand_written_tests_comments_and_uncommitted_work(planning):
    test = "import unittest\nfrom .. import a\nclass T(unittest.TestCase):\n    def test_it(self): assert 'x' in a('x')"
    folder = make_package("a", toml="# mine\n[tool.other]\nversion = '1.0.0'", files={"tests/test_workflow.py": test})
    write(folder, {"idea.txt": "mine"})
    second = entry("a", "write_file('log', task)\n    return task + '!'")
    planning.replies = [block(entry("a", "return 'y'")), block(second)]
    with pytest.raises(Refused, match="uncommitted"):
        revise_package("a", "Exclaim", {})
    write(folder, {"idea.txt": None})
    report = revise_package("a", "Exclaim", {})
    assert "AssertionError" in planning.told[1] and "Exclaim" in planning.told[1]
    package = get_package("a")
    assert (package.commit, package.version, package.permissions) == (report.commit, "0.1.1", ("write",))
    assert "# mine\n" in (folder / "pyproject.toml").read_text()
    assert "task + '!'" in (folder / "workflow.py").read_text()
    assert source_files("a")["tests/test_workflow.py"] == test
    assert git(folder, "status", "--porcelain") == ""
