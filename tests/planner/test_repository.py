"""What the Planner is told of the repository and the sandbox."""

import os
from dataclasses import replace

import pytest
from support.packages import git, write
from support.planning import fenced

from openprogram import sandbox


@pytest.fixture
def repository(workspace):
    write(workspace, {"app.py": "x = 1", "same.py": "", ".env": "KEY=canary"})
    git(workspace, "init", "--initial-branch=trunk")
    git(workspace, "add", ".")
    git(workspace, "-c", "user.name=A", "-c", "user.email=a@example.org", "commit", "-m", "Start the app")
    write(workspace, {"app.py": "x = 22"})
    os.utime(workspace / "same.py", (1, 1))  # a plain `git status` would now refresh the index
    return workspace


def test_planner_sees_the_branch_status_and_log_and_the_index_stays(planning, repository):
    index = (repository / ".git/index").read_bytes()
    planning.do("Count", fenced("return 1"), allow=["write"])
    assert "## trunk\n M app.py\nLatest commits:\n" in planning.told[0]
    assert "Start the app" in planning.told[0]
    assert (repository / ".git/index").read_bytes() == index


def test_a_long_status_is_cut(planning, repository):
    write(repository, {f"new{number}.py": "" for number in range(100)})
    planning.do("Count", fenced("return 1"))
    assert "(77 more are not shown.)\nLatest commits:" in planning.told[0]


def test_no_look_hides_the_repository(planning, repository):
    planning.do("Count", fenced("return 1"), no_look=True)
    assert "trunk" not in planning.told[0]


def test_git_is_confined_even_with_no_sandbox(planning, repository):
    write(repository, {".gitattributes": "* filter=x"})
    git(repository, "config", "filter.x.clean", "touch ran; cat")
    planning.do("Count", fenced("return 1"), no_sandbox=True, allow=["write"])
    assert "## trunk" in planning.told[0]
    assert not (repository / "ran").exists()
    git(repository, "status")
    assert (repository / "ran").exists()


def test_planner_is_told_what_the_sandbox_breaks(planning, monkeypatch):
    report = replace(sandbox.describe(), breaks=["process pools", "loopback servers"])
    monkeypatch.setattr(sandbox, "describe", lambda: report)
    planning.do("Count", fenced("return 1"))
    assert "these do not work: process pools; loopback servers." in planning.told[0]
