"""Git in a command, when the repository's folder is not in the workspace."""

import subprocess
import threading

import pytest

from openprogram.core.settings import Settings
from openprogram.host.tools.commands import run_command


@pytest.fixture
def layouts(project):
    script = """git() { command git -c user.name=u -c user.email=u@example.org -c protocol.file.allow=always "$@"; }
        git init -q main; cd main; mkdir lib; echo 1 > lib/a; git add lib; git commit -qm First; echo canary > private
        git worktree add -q ../tree; git clone -q --shared . ../borrower
        git init -q ../super; git -C ../super submodule add -q "$PWD" module
        mkdir ../planted; echo "gitdir: $PWD/.git/worktrees/tree" > ../planted/.git"""
    subprocess.run(["sh", "-ec", script], cwd=project, check=True)
    return project


def history(workspace, *allow):
    warnings, settings = [], Settings.load({"workspace": workspace, "allow": allow})
    command = "git log --format=%s -- . && git status --short .; cat ../main/private 2>/dev/null"
    return run_command(command, 60, settings, threading.Event(), warnings.append)["stdout"], warnings


@pytest.mark.parametrize("place", ["tree", "super/module"])
def test_git_works_in_a_worktree_and_a_submodule(backend, layouts, place):
    assert history(layouts / place) == history(layouts / place, "write") == ("First\n", [])


@pytest.mark.parametrize(
    ("place", "grant"), [("main/lib", "main"), ("tree/lib", "tree"), ("borrower", "main/.git/objects")]
)
def test_elsewhere_the_grant_that_git_needs_is_named_and_works(backend, layouts, place, grant):
    output, [warning] = history(layouts / place)
    assert output == ""
    assert warning.endswith(f"--allow read='{layouts / grant}'")
    assert history(layouts / place, f"read={layouts / grant}", "write") == ("First\n", [])


def test_a_planted_link_to_a_repository_opens_nothing(backend, layouts):
    assert history(layouts / "planted")[0] == ""
