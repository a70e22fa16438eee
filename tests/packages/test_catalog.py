"""Listing, searching and the import graph."""

import subprocess

import pytest
from support.packages import commit, entry, git, make_package

from openprogram.packages import Parameter, list_packages, readme, search


def test_a_package_is_described_without_being_imported():
    make_package("a", top="raise SystemExit", parameters="task: str, *, years: list[int] = [2025]")
    [package] = list_packages()
    assert package.parameters == (Parameter("task", "str"), Parameter("years", "list[int]", "[2025]"))
    assert (package.version, package.problem, readme("a")) == ("0.1.0", None, "# a\n")


def test_a_broken_package_hides_no_other(home):
    make_package("a", toml="broken =")
    make_package("b")
    (home / "workflows" / "not a name").mkdir()
    assert [bool(package.problem) for package in list_packages()] == [True, False, True]


def test_the_index_follows_head_and_starts_no_git_when_warm(home, monkeypatch):
    folder = make_package("a")
    list_packages()
    second = commit(folder, {"workflow.py": entry("a", parameters="task, more")})
    assert list_packages()[0].signature == "a(task, more)"
    git(folder, "pack-refs", "--all")
    assert list_packages()[0].commit == second
    git(folder, "checkout", "--quiet", "HEAD~1")
    (home / "cache" / "packages-1.json").write_text("[[damaged")
    cold = list_packages()
    assert cold[0].signature == "a(task: str)"
    monkeypatch.delattr(subprocess, "run")
    assert list_packages() == cold


def test_search_ranks_by_words_in_either_language():
    make_package("paper_search", toml="description = 'Find papers on a topic. 检索论文'")
    make_package(
        "digest", toml="description = 'Summarize newspapers and studies'", files={"README.md": "会议纪要 paper"}
    )
    expected = {
        "PAPERS": ["paper_search", "digest"],
        "summarise the study": ["digest"],
        "summarising": ["digest"],
        "newsp": ["digest"],
        "要不要": [],
        "帮我检索最新的论文": ["paper_search"],
        "纪要": ["digest"],
        "文": ["paper_search"],
        "paper_search": ["paper_search", "digest"],
        "the (.* and": [],
        "zebra": [],
    }
    assert {words: [package.name for package in search(words)] for words in expected} == expected


@pytest.mark.parametrize(("name", "calls", "used_by"), [("a", ["b"], []), ("b", ["c"], ["a"])])
def test_deps_shows_direct_imports_each_way(cli, name, calls, used_by):
    make_package("a", top="from workflows.b import b")
    make_package("b", top="from workflows.c import c")
    make_package("c")
    assert cli("deps", name, "--json").json == {"calls": calls, "used_by": used_by}
