"""Paid work follows the program to another run, and to its package."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support.invoices import program, totals

from openprogram import correct, prune, remove_run, rerun, resume, run
from openprogram.authoring import save_run
from openprogram.errors import Refused

SENDS = """
@tool(effect="once", key=lambda path: path)
def send(path):
    with open("sent", "a") as file:
        print(path, file=file)

def workflow():
    for_each(list_files("in/*"), send)
"""


def test_new_run_takes_replies_and_corrections_and_keeps_them_when_the_other_is_gone(job):
    job.run()
    correct("r", "in/b", {"total": 7})
    job.write(d="Delta 40")
    expected = {"a": 10, "b": 7, "c": 30, "d": 40}
    assert totals(job.run(run_id="s", reuse="r")) == expected
    remove_run("r")
    assert totals(rerun("s")) == expected
    assert len(job.worked) == 4


def test_new_run_does_not_repeat_once_calls(job):
    job.run(SENDS, allow=["write"])
    job.write(d="Delta 40")
    assert job.run(SENDS, allow=["write"], run_id="s", reuse="r").status == "completed"
    assert sorted(Path("sent").read_text().split()) == ["in/a", "in/b", "in/c", "in/d"]


def test_unknown_run_to_reuse_is_refused(job):
    with pytest.raises(Refused, match="no run"):
        job.run(reuse="none")


def test_saved_package_reuses_its_run_in_that_folder_only_with_nothing_in_git(job, home, workspace, tmp_path):
    job.run(program())
    correct("r", "in/b", {"supplier": "Mended Ltd"})
    assert save_run("r", "invoices", {}, planner=False).ok
    asked = len(job.worked)
    shutil.copytree(workspace, tmp_path / "other")
    assert run("invoices", "", workspace=str(tmp_path / "other")).result[1]["supplier"] == "Birch"
    assert run("invoices", "", sample=1).status == "paused"
    assert run("invoices", "").result[1]["supplier"] == "Mended Ltd"
    assert len(job.worked) == asked + 3
    log = subprocess.check_output(["git", "log", "--patch"], cwd=home / "workflows" / "invoices", text=True)
    assert "def row(path)" in log and "Mended" not in log and "Birch" not in log


def test_prune_keeps_the_replies_that_an_unfinished_run_took_over(job):
    job.run()
    assert job.run(run_id="s", reuse="r", sample=1).status == "paused"
    prune("s")
    assert (resume("s").status, len(job.worked)) == ("completed", 3)
