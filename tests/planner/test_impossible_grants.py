"""A permission that cannot be granted is a mistake in the plan, and never the way to go on."""

import pytest
from support.packages import make_package, write
from support.planning import fenced


@pytest.mark.parametrize("granted", [[], ["write"]])
@pytest.mark.parametrize(
    ("permission", "reason"),
    [
        ("write=.git", "never writable"),
        ("write=.git/hooks/new", "never writable"),
        ("write=.env", "never writable"),
        ("read=/", "kernel"),
        ("read=../home/journal", "OPENPROGRAM_HOME is closed"),
        ("read=../absent", "does not exist"),
        ("dep=absent", "dep=absent cannot be granted"),
        ("mcp=absent", "needs an [mcp.absent] table"),
    ],
)
def test_plan_is_revised_with_the_reason(permission, reason, granted, planning, workspace, release):
    write(workspace, {".env": "KEY=1", ".git/HEAD": ""})
    planning.asker = pytest.fail
    run = planning.do("Count", fenced("return 1", top=f"# allow: {permission}"), fenced("return 2"), allow=granted)
    assert (run.status, run.result) == ("completed", 2)
    assert reason in planning.told[1]


def test_one_that_shows_only_in_the_run_is_revised_too(planning):
    run = planning.do("Count", fenced("return read_file('../absent.txt')"), fenced("return 2"))
    assert run.result == 2
    assert "does not exist" in planning.told[1]
    assert "--allow" not in planning.told[1]


def test_an_index_that_is_out_of_reach_is_no_mistake_of_the_plan(planning, release):
    release.index.rmdir()
    run = planning.do("Count", fenced("import tiny"))
    assert run.pending[0]["allow"] == ["dep=tiny"]


def test_a_draft_is_told_why_not_instead_of_a_flag(cli, home, tmp_path):
    refused = cli("run", cli.draft(f"def workflow():\n    return read_file('{home}/config.toml')"))
    assert "OPENPROGRAM_HOME is closed" in refused.stderr
    assert "--allow" not in refused.stderr
    draft = cli.draft(f"def workflow():\n    return read_file('{tmp_path}/draft.py')")
    assert f"--allow read={draft}" in cli("run", draft).stderr


def test_a_package_is_told_why_not_instead_of_a_flag(cli):
    make_package("a", toml="[tool.openprogram]\npermissions = ['write=.git']")
    refused = cli("run", "a", "task")
    assert "never writable" in refused.stderr
    assert "--allow" not in refused.stderr
