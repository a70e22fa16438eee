"""A person's edit is never replaced without a yes."""

import time
from types import SimpleNamespace

import pytest

from openprogram import Runtime
from openprogram.core.protocol import ToolCall
from openprogram.errors import Refused
from openprogram.host.attempt import known_files
from openprogram.host.runs.reverting import revert
from openprogram.journal import open_journal
from openprogram.tables import merging
from openprogram.tools import read_table, write_table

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


def test_an_edit_between_plain_pythons_read_and_its_write_is_kept(job, monkeypatch):
    """Files' times lag the clock by up to a tick, which is here a whole second."""
    monkeypatch.setattr(known_files, "time", SimpleNamespace(time_ns=lambda: time.time_ns() + 10**9))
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
        (['run_command {"command": "head a.csv"}'], False),
        (['run_command {"command": "cat a.csv"}'], False),
    ],
)
def test_an_agent_replaces_a_file_only_if_it_has_seen_all_of_it(any_job, looks, may_write):
    any_job["a.csv"] = "name,n\n" + "".join(f"row {number},{number}\n" for number in range(3000))
    turns = [*looks, 'write_file {"path": "a.csv", "text": "short"}']
    replies = iter([*(ToolCall("id", *turn.split(" ", 1)) for turn in turns), "done"])
    any_job.work = lambda _: next(replies)
    any_job.run("agent('Edit it', tools=[read_file, search_files, read_table, write_file, run_command])")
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


READERS = {
    "read_file": "text = read_file('n')",
    "plain Python": "text = open('n').read()",
    "a command": "text = run_command('cat n').stdout",
}


@pytest.mark.parametrize("reading", READERS.values(), ids=READERS)
@pytest.mark.parametrize("between", ["pass", "run_command('echo x >> other')"])
def test_an_edit_made_after_the_run_read_the_file_is_not_written_over(any_job, reading, between):
    job = any_job
    job["n"] = "one\n"
    job.work = lambda _: job.sh("sleep 0.02; echo mine >> n") or "ok"
    run = job.run(f"{reading}\nllm('a')\n{between}\nwrite_file('n', text + 'run')")
    assert (conflicts(run), job["n"]) == (["n"], "one\nmine\n")


def test_an_append_does_not_make_an_old_read_current(any_job):
    job = any_job
    job["n"] = "one\n"
    job.work = lambda _: job.sh("echo mine >> n") or "ok"
    run = job.run("text = read_file('n')\nllm('a')\nrun_command('echo x >> n')\nwrite_file('n', text + 'run')")
    assert (conflicts(run), job["n"]) == (["n"], "one\nmine\nx\n")


def test_an_output_keeps_its_edits_though_the_rerun_reads_it(any_job):
    job = any_job
    job["in.csv"] = "id,v\na,1\n"
    job.run("tables = {name: read_table(name) for name in list_files('*.csv')}\nwrite_table('t.csv', tables['in.csv'])")
    job["t.csv"] = mine = "id,v,note\na,5,x\nz,9,\n"
    assert (job.rerun().status, job["t.csv"]) == ("completed", mine)


def test_putting_back_an_earlier_text_over_an_edit_waits_but_redoing_a_reverted_change_does_not(any_job):
    job = any_job
    job["n"] = "a TODO"
    job.run("write_file('n', read_file('n')[:2] + 'done')")
    job["n"] = "a TODO"
    assert (job.rerun().status, job["n"]) == ("completed", "a done")
    job["n"] = "a note of mine"
    assert (conflicts(job.rerun()), job["n"]) == (["n"], "a note of mine")


@pytest.mark.parametrize("last_step", ["write_file('n', 'final')", "edit_file('n', 'draft', 'final')"])
def test_a_file_written_in_steps_keeps_its_edit_until_the_steps_end_elsewhere(any_job, last_step):
    job = any_job
    job["go on"] = "yes"
    job.run(f"write_file('n', 'draft')\nif read_file('go on'):\n    {last_step}")
    job["n"] = "mine"
    for _ in range(3):
        assert (job.rerun().status, job["n"]) == ("completed", "mine")
    job["go on"] = ""
    assert conflicts(job.rerun()) == ["n"]
    assert (job.resume(overwrite=["n"]).status, job["n"]) == ("completed", "draft")


def test_an_edit_to_a_file_that_the_run_holds_open_stays(job):
    job.work = lambda _: job.sh("echo mine >> n") or "ok"
    job.run(
        "with open('n', 'a') as file:\n    print('a', file=file, flush=True)\n    llm('x')\n    print('b', file=file)"
    )
    assert (conflicts(job.resume()), job["n"]) == (["n"], "a\nmine\nb\n")
    job.undo()
    assert "mine" in job["n"]


@pytest.mark.parametrize(("path", "expected"), [("out/report.md", "mine"), ("build/app", "made\n")])
def test_an_ignored_file_is_a_persons_too_unless_it_is_a_build(any_job, path, expected):
    job = any_job
    job[".gitignore"] = "out/\nbuild/\n"
    job.run(f"run_command('mkdir -p out build; echo made > {path}')")
    job[path] = "mine"
    assert (job.rerun().status, job[path]) == ("completed", expected)


@pytest.mark.parametrize("move", ["os.rename('in/a', 'done/a')", "run_command('mv in/a done/a')"])
def test_a_move_is_taken_back_whole_or_not_at_all(job, move):
    job["in/a"], job["done/old"] = "first", ""
    job.run(move)
    job["in/a"] = "second"
    assert (conflicts(job.resume()), job["in/a"], job["done/a"]) == (["in/a"], "second", "first")
    assert [conflict.path for conflict in job.undo().conflicts] == ["in/a", "done/a"]
    assert (job["in/a"], job["done/a"]) == ("second", "first")


def test_keeping_a_file_whose_change_is_unsure_does_not_add_to_it(any_job):
    job = any_job
    job.run("run_command('echo row >> o')", no_sandbox=True)
    job["other"] = "new"
    assert conflicts(job.resume()) == ["o"]
    assert (job.resume(keep=["o"]).status, job["o"]) == ("completed", "row\n")


@pytest.mark.parametrize("command", ["touch n", "sed -i s/x/y/ n"])
def test_a_command_that_leaves_the_content_alone_makes_no_conflict(any_job, command):
    any_job["n"] = "one"
    assert (any_job.run(f"run_command({command!r})\nwrite_file('n', 'two')").status, any_job["n"]) == (
        "completed",
        "two",
    )


def test_a_table_that_is_saved_while_it_is_merged_is_merged_again(workspace, monkeypatch):
    (workspace / "t.csv").write_text("id,n\na,1\n")
    merge = merging.merge

    def merge_while_a_person_saves(*arguments, **options):
        monkeypatch.setattr(merging, "merge", merge)
        (workspace / "t.csv").write_text("id,n\na,1\nmine,9\n")
        return merge(*arguments, **options)

    monkeypatch.setattr(merging, "merge", merge_while_a_person_saves)
    with Runtime(allow=["write"]):
        write_table("t.csv", [row | {"n": 2} for row in read_table("t.csv")])
    assert (workspace / "t.csv").read_text() == "id,n\na,2\nmine,9\n"
