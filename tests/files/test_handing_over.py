"""`commit`, and `diff` and `undo` of one version."""

import pytest


@pytest.fixture
def job(any_job):
    any_job.sh("echo 1 | tee a b gone staged; printf 'build/\\n' > .gitignore; echo '*.bat eol=crlf' > .gitattributes")
    any_job.commit_all()
    return any_job


def test_commit_takes_the_runs_changes_alone_and_touches_nothing_else(job, cli):
    job.sh("echo 2 | tee b staged mine; git add staged; echo 'touch hooked' > .git/hooks/reference-transaction")
    job.sh("chmod +x .git/hooks/reference-transaction")
    script = (
        r"echo 3 > a; rm gone; mkdir build new; touch build/x 'new/é y'; chmod +x a; ln -s a l; printf 'x\r\n' > r.bat"
    )
    job.run(f"run_command({script!r})")
    before = job.sh("git status -s; git branch --show-current; git ls-files -s")
    made = cli("commit", "r", "--branch", "work/one", "--message", "Do it", "--json").json
    assert made["paths"] == ["a", "gone", "l", "new/é y", "r.bat"]
    assert job.sh("git status -s; git branch --show-current; git ls-files -s") == before
    assert (
        job.sh("git log --format=%s work/one; git show work/one:a work/one:b work/one:r.bat")
        == "Do it\nMine\n3\n1\nx\n"
    )
    assert job.sh("git ls-tree work/one a l | cut -c-6; ls hooked 2>/dev/null || true") == "100755\n120000\n"
    assert cli("undo", "r").returncode == 0


@pytest.mark.parametrize(
    ("before", "after", "branch", "cause"),
    [
        ("echo mine >> a", "", "new", "not the run's, and are not committed: a"),
        ("", "echo mine >> a", "new", "not the run's, and are not committed: a"),
        ("", "", "main", "exists"),
        ("", "", "two..dots", "cannot be the name"),
        ("", "git commit -qam Done", "new", "nothing to commit"),
        ("", "rm -rf .git", "new", "not in a Git repository"),
    ],
)
def test_commit_refuses_with_the_cause(job, cli, before, after, branch, cause):
    job.sh(before)
    job.run("run_command('echo run >> a')")
    job.sh(after)
    refused = cli("commit", "r", "--branch", branch)
    assert (refused.returncode, cause in refused.stderr) == (2, True)
    assert not (job.workspace / ".git/refs/heads/new").exists()


@pytest.mark.parametrize(("body", "is_refused"), [("'{}'", False), ("read_file('a') + '{}'", True)])
def test_commit_takes_a_file_whose_edit_was_overwritten_but_none_that_holds_the_edit(job, cli, body, is_refused):
    job.run(f"write_file('a', {body.format('first')})")
    job["a"] = "mine"
    if job.rerun(f"write_file('a', {body.format('second')})").status == "paused":
        job.resume(overwrite=["a"])
    job.rerun(f"write_file('a', {body.format('third')})")
    assert ("mine" in job["a"], cli("commit", "r", "--branch", "new").returncode != 0) == (is_refused, is_refused)
    assert is_refused or job.sh("git show new:a") == "third"


def test_commit_works_in_a_subfolder_and_after_an_earlier_version_was_committed(job, cli):
    job["lib/x"] = "0\n"
    job.commit_all()
    job.run("write_file('x', '1\\n')", workspace=job.workspace / "lib")
    job.commit_all()
    job.resume("write_file('x', '2\\n')")
    assert cli("commit", "r", "--branch", "new", "--json").json["paths"] == ["lib/x"]
    assert job.sh("git show new:lib/x; git log -1 --format=%s new") == "2\nApply draft.py\n"


def test_undo_leaves_what_was_committed_unless_it_is_forced(job):
    job.run("run_command('echo 2 | tee a new; rm gone; echo 2 > b')")
    job.sh("git add a new gone; git commit -qm Some")
    undone = job.undo()
    assert (undone.restored, [conflict.path for conflict in undone.conflicts]) == (["b"], ["a", "gone", "new"])
    assert "committed" in undone.conflicts[0].reason
    assert job.undo(".").restored == ["a", "gone", "new"]


def test_diff_and_undo_take_one_version(job, cli):
    job.run("write_file('a', '2\\n'), write_file('first', 'x')")
    job.resume("write_file('a', '3\\n4\\n'), write_file('first', 'x'), write_file('second', 'y')")
    assert (job.diff(1), job.diff(2)) == (["changed a", "created first"], ["changed a", "created second"])
    stat = cli("diff", "r", "--at", 2, "--stat").stdout
    assert stat == "changed a +2 -1\ncreated second +1 -0\n2 files changed, +3 -1\n"
    assert (cli("diff", "r", "--at", 3).returncode, cli("undo", "r", "--at", 3).returncode) == (2, 2)
    assert cli("undo", "r", "--at", 2).returncode == 0
    assert (job["a"], job["first"], job["second"], job.diff()) == ("2\n", "x", None, ["changed a", "created first"])
    assert (job.resume().status, job["a"], job["second"]) == ("completed", "3\n4\n", "y")
    assert [conflict.path for conflict in job.undo(at=1).conflicts] == ["a"]
