"""`init`, `check`, `test`, `publish` and `add`."""

import re

import pytest
from support.packages import commit, entry, git, make_package, write

from openprogram.authoring import check_package, init_package, lifecycle, publish_package, run_package_tests
from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.packages import list_packages, source_files
from openprogram.packages.adding import add_package


def suite(body):
    head = "import os, time, unittest\nfrom workflows.a import a\nclass T(unittest.TestCase):\n    def test_it(self):"
    return {"tests/test_workflow.py": f"{head}\n        {body}\n"}


PASSING = suite("self.assertEqual(a('x'), 'x')")


def test_a_new_package_publishes_with_no_git_identity(cli, home, tmp_path):
    cli.env = {"GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig"), "GIT_CONFIG_NOSYSTEM": "1"}
    (tmp_path / "gitconfig").write_text("[user]\nuseConfigOnly = true\n[commit]\ngpgSign = true")
    assert cli("init", "论文", "--description", 'Say "hi"\n').returncode == 0
    report = cli("publish", "论文", "--json").json
    folder = home / "workflows" / "论文"
    assert (report["ok"], report["commit"]) == (True, git(folder, "rev-parse", "v0.1.0"))
    assert git(folder, "status", "--porcelain") == ""
    with pytest.raises(Refused, match="already exists"):
        init_package("论文")


@pytest.mark.parametrize("name", ["llm", "model", "unittest", "tests"])
def test_init_refuses_a_name_under_which_its_own_test_would_fail(name):
    with pytest.raises(Refused, match="Choose another name"):
        init_package(name)
    assert list_packages() == []


def test_a_home_that_cannot_hold_packages_is_named(home):
    home.write_text("a file")
    with pytest.raises(Refused, match=r"No package can be made in .*home/workflows: Not a directory"):
        init_package("a")


@pytest.mark.parametrize("source", ["", "."])
def test_add_says_when_it_is_given_no_package(workspace, source):
    with pytest.raises(Refused, match=r"Give a Git URL|is no package"):
        add_package(source)


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"workflow.py": entry("a", "return agent(task)")}, "a/workflow.py:6: NameError: agent is not defined"),
        ({"workflow.py": entry("a", "return llm(task, tools=[])")}, "unexpected keyword argument 'tools'"),
        ({"workflow.py": entry("a", top="import requests")}, "under `dependencies`"),
        ({"workflow.py": entry("a", top="from .helpers.x import y")}, "no helpers/x.py"),
        ({"workflow.py": entry("a", top="import util"), "util.py": ""}, "Import it relatively"),
        ({"workflow.py": entry("a", top="from workflows.gone import gone")}, "missing"),
        ({"workflow.py": entry("a", top="return")}, "'return' outside function"),
        ({"workflow.py": "def a(task): pass"}, "put @agentic_function"),
        ({"tests/test_workflow.py": "def ("}, "SyntaxError"),
    ],
)
def test_check_reads_the_working_tree(files, problem):
    folder = make_package("a", "return [n for n in task if (m := n)] + [m, len]", top="from os import path")
    assert check_package("a").ok
    write(folder, files)
    assert problem in "\n".join(check_package("a").problems)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no tests"),
        (suite("self.skipTest('later')"), "has no tests"),
        (suite("self.assertEqual(a('x'), 'y')"), "'x' != 'y'"),
        ({**PASSING, "tests/test_more.py": "from a import a"}, "Import the package as: from workflows.a import a"),
        (suite("os._exit(0)"), "did not run to their end"),
        ({**suite("a('x')"), "workflow.py": entry("a", "llm(task)")}, "no reply for request 1"),
    ],
)
def test_publish_commits_nothing_unless_tests_pass(files, message):
    folder = make_package("a")
    write(folder, {"notes.txt": "mine", **files})
    before = git(folder, "status", "--porcelain"), git(folder, "rev-parse", "HEAD")
    report = publish_package("a", Settings())
    assert message in report.problems[0] + report.output
    assert not re.search("importlib|agentic_programming/", report.output)
    assert (git(folder, "status", "--porcelain"), git(folder, "rev-parse", "HEAD")) == before


def test_tests_that_hang_are_stopped():
    make_package("a", files=suite("time.sleep(600)"))
    assert "Stopped after 0.5 seconds" in run_package_tests("a", Settings(timeout=0.5)).output


def test_tests_are_confined(tmp_path):
    (tmp_path / "secret").write_text("key")
    make_package("a", files=suite(f"open({str(tmp_path / 'secret')!r}).close()"))
    assert not run_package_tests("a", Settings(allow=(f"read={tmp_path}",))).ok
    assert run_package_tests("a", Settings(no_sandbox=True)).ok


def during_the_tests(monkeypatch, action):
    monkeypatch.setattr(lifecycle, "run_tests", lambda *_: action() and lifecycle.Report("a"))


def test_publish_commits_what_was_tested_and_keeps_later_edits(monkeypatch, tmp_path):
    folder = make_package("a", files=PASSING, committed=False)
    hook = folder / ".git/hooks/reference-transaction"
    write(folder, {".env": "KEY=1", hook: f"#!/bin/sh\ntouch {tmp_path / 'ran'}"})
    hook.chmod(0o755)
    during_the_tests(monkeypatch, lambda: (folder / "workflow.py").write_text("later"))
    assert publish_package("a", Settings()).commit
    assert source_files("a")["workflow.py"] == entry("a")
    assert (folder / "workflow.py").read_text() == "later"
    assert ".env" not in source_files("a")
    assert not (tmp_path / "ran").exists()


def test_publish_does_not_bury_a_commit_made_meanwhile(monkeypatch):
    folder = make_package("a")
    write(folder, PASSING)
    during_the_tests(monkeypatch, lambda: commit(folder, {"theirs.txt": "x"}))
    with pytest.raises(Refused, match="changed while it was tested"):
        publish_package("a", Settings())
    assert "theirs.txt" in source_files("a")


def test_add_clones_under_the_packages_own_name_and_runs_nothing(cli, home, tmp_path):
    top = f"open({str(tmp_path / 'ran')!r}, 'w')\nfrom workflows.b import b"
    source = make_package("a", top=top, files={"setup.py": top[: top.index("\n")]}).rename(tmp_path / "their repo")
    added = cli("add", source.as_uri(), "--json").json
    assert (added["name"], added["commit"]) == ("a", git(source, "rev-parse", "HEAD"))
    assert "imports b, which is missing" in added["warnings"][0]
    assert git(home / "workflows/a", "status", "--porcelain") == ""
    assert not (tmp_path / "ran").exists()
    with pytest.raises(Refused, match="already exists"):
        add_package(str(source))


@pytest.mark.parametrize("name", ["../escape", "has space"])
def test_add_leaves_nothing_of_an_unfit_repository(home, tmp_path, name):
    source = make_package("a", files={"pyproject.toml": f"[project]\nname = '{name}'"}).rename(tmp_path / "source")
    with pytest.raises(Refused, match="not a Python identifier"):
        add_package(str(source))
    assert list_packages() == list((home / "workflows").iterdir()) == []


@pytest.mark.parametrize("url", ["ext::sh -c touch% {}", "--upload-pack=touch {}"])
def test_a_url_is_never_a_command(tmp_path, url):
    with pytest.raises(Refused, match="Cannot fetch"):
        add_package(url.format(tmp_path / "ran"))
    assert not (tmp_path / "ran").exists()
