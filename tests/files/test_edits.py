"""A person's edit is never replaced without a yes."""

import pytest

from openprogram.core.protocol import ToolCall
from openprogram.errors import Refused
from openprogram.host.runs.reverting import revert
from openprogram.journal import open_journal

WRITERS = {
    "write_file": "write_file('out', read_file('in'))",
    "plain Python": "text = read_file('in')\nopen('out', 'w').write(text)",
    "a command": "run_command('cat in > out')",
    "a rename": "run_command('cp in new; mv new out')",
    "a tool": "tool(lambda text: open('out', 'w').write(text))(read_file('in'))",
}
writers = pytest.mark.parametrize("body", WRITERS.values(), ids=WRITERS)


def conflicts(run):
    assert run.status == "paused", run.error
    return [entry["path"] for entry in run.pending if entry["kind"] == "conflict"]


@writers
def test_an_edit_stays_while_the_run_has_nothing_new_and_a_deleted_output_comes_back(job, body):
    job["in"] = "one"
    job.run(body)
    job["out"] = "mine"
    for go_on in (job.resume, job.rerun, job.rerun, job.resume):
        assert (go_on().status, job["out"]) == ("completed", "mine")
    job.sh("rm out")
    assert (job.rerun().status, job["out"]) == ("completed", "one")
    job.sh("rm out")
    assert (job.resume().status, job["out"]) == ("completed", "one")


@writers
@pytest.mark.parametrize("again", ["rerun", "resume"])
def test_something_new_waits_for_a_person(job, body, again):
    job["in"] = "one"
    job.run(body)
    job["out"], job["in"] = "mine", "two"
    assert conflicts(getattr(job, again)()) == conflicts(job.resume()) == ["out"]
    assert (job.resume(keep=["out"]).status, job["out"]) == ("completed", "mine")
    assert (job.rerun().status, job["out"]) == ("completed", "mine")
    job["in"] = "three"
    assert (conflicts(job.rerun()), job["out"]) == (["out"], "mine")
    assert (job.resume(overwrite=["out"]).status, job["out"]) == ("completed", "three")
    job.undo()
    assert job["out"] == "mine"


def test_all_conflicts_are_found_at_once_and_nothing_is_sent_meanwhile(any_job):
    job = any_job
    job["in"] = "one"
    job.run("for name in 'abc': write_file(f'out/{name}', read_file('in'))\nrun_command('cat out/* > sent')")
    job["out/a"], job["out/b"], job["in"] = "A", "B", "2"
    assert (conflicts(job.rerun()), job["sent"]) == (["out/a", "out/b"], "oneoneone")
    for wrong in ({"keep": ["in"]}, {"keep": ["out/a"], "overwrite": ["./out/a"]}):
        with pytest.raises(Refused, match=r"pending ones: out/a, out/b|both"):
            job.resume(**wrong)
    job.resume(keep=["out"], overwrite=[job.workspace / "out/b"])
    assert job["sent"] == "A22"


@pytest.mark.parametrize("command", ["sed -i s/e/E/ out", "echo -n E >> out"])
def test_a_rerun_may_build_on_an_edit(job, command):
    job["out"] = "one"
    job.run(f"run_command({command!r})")
    job["out"] = "my line"
    assert job.rerun().status == "completed"
    assert job["out"] in ("my linE", "my lineE")


def test_an_edit_between_plain_pythons_read_and_its_write_is_kept(job):
    job["notes"] = "one "
    job.work = lambda _: job.sh("echo -n 'mine ' >> notes; echo ok")
    run = job.run("text = open('notes').read()\nllm('Think')\nopen('notes', 'w').write(text + 'run')")
    assert (conflicts(run), job["notes"]) == (["notes"], "one mine ")
    assert (job.resume().status, job["notes"]) == ("completed", "one mine run")


def test_a_revert_leaves_no_false_conflict(any_job):
    job = any_job
    for text in ("one", "two"):
        job["in"] = text
        job.rerun() if job["out"] else job.run(WRITERS["write_file"])
    with open_journal() as journal:
        revert(journal, "r", 1)
    job["in"] = "three"
    assert (job["out"], job.rerun().status, job["out"]) == ("one", "completed", "three")


@pytest.mark.parametrize(
    ("looks", "may_write"),
    [
        (['read_file {"path": "a.csv"}'], False),
        (['read_file {"path": "a.csv", "line": 2900}'], False),
        (['search_files {"regex": "row 7,"}'], False),
        (['read_table {"path": "a.csv"}'], False),
        (['read_file {"path": "a.csv"}', 'read_file {"path": "a.csv", "line": 1500}'], True),
    ],
)
def test_an_agent_replaces_a_file_only_if_it_has_seen_all_of_it(any_job, looks, may_write):
    any_job["a.csv"] = "name,n\n" + "".join(f"row {number},{number}\n" for number in range(3000))
    turns = [*looks, 'write_file {"path": "a.csv", "text": "short"}']
    replies = iter([*(ToolCall("id", *turn.split(" ", 1)) for turn in turns), "done"])
    any_job.work = lambda _: next(replies)
    any_job.run("agent('Edit it', tools=[read_file, search_files, read_table, write_file])")
    assert (any_job["a.csv"] == "short", "only part of a.csv" in any_job.worked[-1]) == (may_write, not may_write)


TABLE = "write_table('out.csv', read_table('in.csv'))"


def test_cells_rows_and_columns_of_the_users_outlive_many_reruns(any_job):
    job = any_job
    job["in.csv"] = "id,n\na,1\nb,2\nc,3\n"
    job.run(TABLE)
    job["out.csv"] = "id;n;note\nb;20;checked\na;1;\nc;3;\n"
    job["in.csv"] = "id,n\nd,4\na,7\nb,2\n"
    merged = "id;n;note\nb;20;checked\na;7;\nd;4;\n"
    for go_on in (job.rerun, job.rerun, job.resume):
        assert (go_on().status, job["out.csv"]) == ("completed", merged)
    job["in.csv"] = "id,n\nd,5\na,7\nb,9\n"
    paused = job.rerun()
    assert (conflicts(paused), job["out.csv"]) == (["out.csv"], merged)
    assert "20" in paused.pending[0]["reason"]
    job.resume(keep=["out.csv"])
    assert (job.rerun().status, job["out.csv"]) == ("completed", merged.replace("d;4", "d;5"))
    job["in.csv"] = "id,n\nd,5\na,7\nb,8\n"
    job.rerun()
    job.resume(overwrite=["out.csv"])
    assert job["out.csv"] == "id;n;note\nb;8;checked\na;7;\nd;5;\n"


def test_a_table_that_nobody_edited_is_what_a_new_run_would_write(any_job):
    any_job["in.csv"] = "id,n\nb,2\n"
    any_job.run(TABLE)
    any_job["in.csv"] = "n,id\n1,a\n2,b\n"
    any_job.rerun()
    assert any_job["out.csv"] == "n,id\n1,a\n2,b\n"


def test_a_follow_up_to_an_edited_table_raises_the_prices_once(any_job):
    any_job["p.csv"] = "Prices\n\nid;price\na;100\nb;200\n"
    body = (
        "rows = read_table('p.csv')\nwrite_table('p.csv', [r | {'price': r['price'] + 10%s} for r in rows], key='id')"
    )
    any_job.run(body % "")
    any_job["p.csv"] += "c;5\n"
    assert any_job.resume(body % " + 1").status == "completed"
    assert any_job["p.csv"] == "Prices\n\nid;price\na;111\nb;211\nc;5\n"
