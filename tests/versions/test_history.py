"""A run as a line of versions: `history`, `show --at`, `revert`, and follow-ups that make none."""

from pathlib import Path

import pytest
from support.invoices import program, totals
from support.planning import fenced
from support.provider import MockProvider

from openprogram import correct, corrections, decline, get_run, history, prune, rerun, resume, revert
from openprogram.errors import ProviderUnavailable, Refused

WRITES = "write_file('out.txt', str(sum(row['total'] for row in rows)))\n    return rows"


def test_each_request_is_a_version_that_says_what_changed_and_why(job):
    job.run()
    correct("r", "in/a", {"total": 11})
    job.write(c="Cedar 33", d="Delta 40")
    rerun("r")
    job.follow_up(program("Carefully"), "Take the last total")
    Path("in/d").unlink()
    rerun("r")
    versions = history("r")
    assert [(each["version"], each["kind"]) for each in versions] == [
        *enumerate(["task", "correction", "rerun", "follow-up", "rerun"], 1)
    ]
    assert [each["items"] for each in versions] == [
        {"new": ["in/a", "in/b", "in/c"], "changed": [], "removed": []},
        {"new": [], "changed": ["in/a"], "removed": []},
        {"new": ["in/d"], "changed": ["in/c"], "removed": []},
        {"new": [], "changed": ["in/b"], "removed": []},
        {"new": [], "changed": [], "removed": ["in/d"]},
    ]
    assert [change["why"] for each in versions for change in each["changes"].values()] == [
        "correction",
        "file",
        "program",
    ]
    assert versions[3]["changes"]["in/b"]["fields"]["total"] == {"before": 20, "after": 25}
    assert [each["usage"]["model_requests"] for each in versions] == [3, 0, 2, 5, 0]
    assert [versions[1]["asked"], versions[3]["asked"]] == ["in/a: total=11", "Take the last total"]
    assert totals(get_run("r", at=2)) == {"a": 11, "b": 20, "c": 30}


def test_going_on_and_repairs_stay_inside_their_version(job):
    body = "return for_each(list('abc'), lambda it: llm('Read: x 1 ' + it))"
    job.work = str.upper
    assert job.do("Shout", fenced("return 1 / 0"), fenced(body), max_calls=3).status == "paused"
    assert job.resume(max_calls=99).status == "completed"
    assert job.resume().version == 1
    assert [(each["asked"], each["status"]) for each in history("r")] == [("Shout", "completed")]


def test_revert_brings_back_code_corrections_result_and_files_and_asks_no_model(job):
    job.run(program(end=WRITES), allow=["write"])
    correct("r", "in/a", {"total": 11})
    job.follow_up(program("Carefully", end=f"write_file('extra.txt', 'x')\n    {WRITES}"))
    correct("r", undo=1)
    assert Path("out.txt").read_text() == "65.0"
    asked = len(job.worked)

    run = revert("r", 2)
    assert (run.version, totals(run)) == (5, {"a": 11, "b": 20, "c": 30})
    assert Path("out.txt").read_text() == "61.0" and not Path("extra.txt").exists()
    assert [each["state"] for each in corrections("r")] == ["applied"]
    assert totals(resume("r")) == totals(rerun("r")) == totals(run)

    assert totals(revert("r", 4)) == {"a": 10, "b": 25, "c": 30}
    assert Path("out.txt").read_text() == "65.0" and Path("extra.txt").exists()
    assert totals(correct("r", "in/c", {"total": 1})) == {"a": 10, "b": 25, "c": 1}
    assert len(job.worked) == asked


def test_revert_does_not_overwrite_a_persons_edit(job):
    job.run(program(end=WRITES), allow=["write"])
    correct("r", "in/a", {"total": 11})
    Path("out.txt").write_text("mine")
    with pytest.raises(Refused, match=r"Nothing was changed\. out\.txt"):
        revert("r", 1)
    assert (get_run("r").version, Path("out.txt").read_text()) == (2, "mine")


@pytest.mark.parametrize("replies", [[ProviderUnavailable("down")], [fenced("return missing")] * 4])
def test_follow_up_that_cannot_be_planned_leaves_the_version_as_it_was(job, replies):
    before = job.run()
    assert job.amend("Sing it", *replies).status == "failed"
    after = get_run("r")
    assert (after.status, after.result, after.version) == ("completed", before.result, 1)
    assert resume("r").result == rerun("r").result == before.result


def test_follow_up_that_fails_as_it_runs_keeps_the_version_before_it(job):
    before = job.run()
    assert job.follow_up(program(end="return 1 / 0"), max_revisions=0).status == "failed"
    assert get_run("r", at=1).result == revert("r", 1).result == before.result


def test_proposal_runs_only_by_resume_and_can_be_declined(job):
    job.run()
    job.follow_up(program("Carefully"), plan_only=True)
    assert totals(get_run("r"))["b"] == totals(rerun("r"))["b"] == totals(job.run())["b"] == 20
    assert totals(correct("r", "in/a", {"total": 11}))["b"] == 20
    assert totals(resume("r"))["b"] == 25
    assert history("r")[-1]["kind"] == "follow-up"

    job.follow_up(program(end="return 'proposed'"), plan_only=True)
    decline("r")
    assert totals(resume("r"))["b"] == 25
    with pytest.raises(Refused, match="no proposal"):
        decline("r")


def test_unknown_or_pruned_version_lists_the_choices(job):
    job.run()
    rerun("r")
    rerun("r")
    assert prune("r") == 1
    for number, message in [(1, "was pruned"), (9, "no version 9"), (0, "no version 0")]:
        with pytest.raises(Refused, match=f"{message}.*: 2, 3"):
            revert("r", number)
        with pytest.raises(Refused, match=f"{message}.*: 2, 3"):
            get_run("r", at=number)


def test_prune_keeps_what_the_last_completed_version_used(job):
    Path("list").write_text("in/a in/b")
    before = job.run(program(items="read_file('list').split()"))
    Path("list").rename("moved")
    assert [rerun("r").status for _ in range(3)] == ["failed"] * 3
    prune("r", keep=1)
    assert [each["version"] for each in history("r")] == [1, 4]
    Path("moved").rename("list")
    assert get_run("r", at=1).result == rerun("r").result == before.result
    assert len(job.worked) == 2


def test_known_id_follows_the_files_or_names_rerun(job):
    job.run()
    job.write(a="Acme 12")
    assert totals(job.run())["a"] == 12
    clock = "def workflow():\n    return str(now())"
    job.run(clock, run_id="clock")
    with pytest.raises(Refused, match="openprogram rerun clock"):
        job.run(clock, run_id="clock")


def test_rerun_takes_a_changed_draft_unless_that_would_lose_a_follow_up(job):
    job.run()
    job.draft.write_text(program("Carefully"))
    assert totals(rerun("r"))["b"] == 25
    job.follow_up(program("Carefully", end="return len(rows)"))
    assert rerun("r").result == job.run(program("Carefully")).result == 3
    job.draft.write_text(program())
    with pytest.raises(Refused, match="--code"):
        rerun("r")


def test_commands_show_the_versions(job, cli):
    job.run()
    correct("r", "in/a", {"total": 11})
    assert "2. correction: in/a: total=11" in (listed := cli("history", "r").stdout)
    assert "in/a: total 10.0 -> 11.0; double 20.0 -> 22.0 (by a correction)" in listed
    assert cli("history", "r", "--json").json == history("r")
    assert cli("show", "r", "--at", 1, "--items", "--json").json[0]["result"]["total"] == 10
    assert cli("revert", "r", 1, "--json").json["result"] == cli("show", "r", "--at", 1, "--json").json["result"]
    assert cli("show", "r", "--items", "--json").json[0]["result"]["total"] == 10


def test_resume_command_runs_a_proposal(cli):
    with MockProvider([fenced("return 2")]) as mock:
        cli.env = mock.env
        cli("run", cli.draft("def workflow():\n    return 1"), "--id", "r")
        cli("amend", "r", "Give 2", "--plan-only")
    assert cli("resume", "r", "--json").json["result"] == 2


def test_follow_up_that_makes_no_version_leaves_no_permission_behind(job):
    job.run()
    job.amend("Why?", "Because.", allow=["write"])
    job.follow_up(program(), plan_only=True, allow=["shell"])
    assert decline("r").settings.allow == ()


def test_revert_keeps_an_edit_that_a_later_version_built_on(job):
    job.run("def workflow():\n    write_file('notes', 'draft')\n", allow=["write"])
    Path("notes").write_text("mine")
    footer = "write_file('notes', read_file('notes') + ' and a footer')"
    job.follow_up(f"def workflow():\n    write_file('notes', 'draft')\n    {footer}\n")
    assert Path("notes").read_text() == "mine and a footer"
    revert("r", 1)
    assert Path("notes").read_text() == "mine"


def test_revert_that_is_cut_short_must_be_finished(job, monkeypatch):
    job.run(program(end=WRITES), allow=["write"])
    correct("r", "in/a", {"total": 11})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("openprogram.host.edits.versions.Versions.open", lambda *_: 1 / 0)
        revert("r", 1)
    with pytest.raises(Refused, match="openprogram revert r 1"):
        resume("r")
    assert (totals(revert("r", 2))["a"], Path("out.txt").read_text()) == (11, "61.0")
    assert resume("r").warnings == []
