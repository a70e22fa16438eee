"""Nothing acts twice, and nothing stale is replayed."""

import pytest

from openprogram.core.protocol import ToolCall

RAISES = {
    "a command": "run_command('echo $(( $(cat price) + %d )) > new; mv new price')",
    "plain Python": "n = int(open('price').read())\nopen('price', 'w').write(f'{n + %d}\\n')",
    "a plain read": "write_file('price', f\"{int(open('price').read()) + %d}\\n\")",
    "a new read": "write_file('price', f\"{int(search_files('.{1,%d}', 'price')[0][8:]) + %d}\\n\")",
    "a tool": "def up(n):\n    n += int(open('price').read())\n    open('price', 'w').write(f'{n}\\n')\ntool(up)(%d)",
}


def raising(how, amount):
    return RAISES[how].replace("%d", str(amount))


@pytest.mark.parametrize("how", RAISES)
def test_an_edited_program_starts_from_the_files_as_they_were_but_a_rerun_from_todays(job, how):
    job["price"] = "100\n"
    job.run(raising(how, 10))
    assert (job.resume().status, job["price"]) == ("completed", "110\n")
    assert (job.resume(raising(how, 20)).status, job["price"]) == ("completed", "120\n")
    assert (job.resume(raising(how, 10)).status, job["price"]) == ("completed", "110\n")
    assert (job.rerun().status, job["price"]) == ("completed", "120\n")
    job.undo()
    assert job["price"] == "100\n"


@pytest.mark.parametrize("how", RAISES)
@pytest.mark.parametrize("obstacle", ["an edit", "a commit"])
def test_what_cannot_be_taken_back_pauses_the_run(any_job, how, obstacle):
    job = any_job
    job["price"] = "100\n"
    job.commit_all()
    job.run(raising(how, 10))
    job.commit_all() if obstacle == "a commit" else job.sh("echo 111 > price")
    before = job["price"]
    run = job.resume(raising(how, 20))
    assert (run.status, [entry["path"] for entry in run.pending], job["price"]) == ("paused", ["price"], before)
    assert (job.resume(overwrite=["price"]).status, job["price"]) == ("completed", "120\n")


def test_a_follow_up_that_fails_leaves_the_files_of_the_version_before(job):
    job.run("run_command('echo 1 > a')\nopen('b', 'w').write('2')")
    assert job.resume("run_command('ls')\n1 / 0").status == "failed"
    assert (job["a"], job["b"]) == ("1\n", "2")


def test_plain_python_that_moves_files_or_skips_finished_ones_sees_them_as_they_were(job):
    job.sh("mkdir inbox; touch -d 2001-01-01 inbox/{a,b,c}")
    job.work = lambda prompt: OSError("down") if prompt == "c" and len(job.worked) == 3 else prompt
    body = """
        for name in sorted(os.listdir('inbox')):
            if not os.path.exists(f'notes/{name}'):
                write_file(f'notes/{name}', llm(name))
            os.makedirs('done', exist_ok=True)
            os.rename(f'inbox/{name}', f'done/{name}')
    """
    assert job.run(body).status == "failed"
    assert job.resume().status == "completed"
    assert job.sh("echo */*; date -r done/a +%Y") == "done/a done/b done/c notes/a notes/b notes/c\n2001\n"
    assert job.worked == ["a", "b", "c", "c"]


def test_an_item_that_is_redone_under_others_lines_adds_its_line_once(job):
    job.work = lambda prompt: f"{prompt}{job.worked.count(prompt)}"
    job.run(
        "for_each(list('abc'), lambda name: run_command(f'echo {llm(name)} >> log'))",
        concurrency=1,
    )
    assert job.resume(redo=[0]).status == "completed"
    assert sorted(job["log"].split()) == ["a2", "b1", "c1"]


def test_a_correction_takes_back_what_followed_from_the_verdict(job):
    job["list"] = "old\n"
    job.work = lambda _: "YES"
    body = "conditional('It is so', 'x', lambda: (write_file('refunds/1', 'r'), run_command('echo 1 >> list')))"
    job.run(body)
    run = job.resume(set={0: "NO"})
    assert (run.warnings, job.sh("ls"), job["list"]) == ([], "list\n", "old\n")
    job.resume(set={0: "YES"})
    assert (job["refunds/1"], job["list"]) == ("r", "old\n1\n")


def test_a_file_that_only_an_earlier_program_made_stays(any_job):
    any_job.run("write_file('report', '1')")
    [warning] = any_job.resume("run_command('touch other')").warnings
    assert (any_job["report"], "no longer makes" in warning) == ("1", True)


def test_a_once_calls_writes_are_never_taken_back(job):
    job.run("run_command('echo sent >> log', effect='once')\nrun_command('echo 1 > a')")
    job.resume("run_command('echo 2 > a')\nrun_command('echo sent >> log', effect='once')")
    assert (job["log"], job["a"]) == ("sent\n", "2\n")


def test_without_a_sandbox_a_command_is_not_repeated_unasked(any_job):
    any_job.run("run_command('echo 1 >> log')", no_sandbox=True)
    assert [entry["path"] for entry in any_job.resume("run_command('echo 2 >> log')").pending] == ["log"]
    assert (any_job["log"], any_job.resume(overwrite=["log"]).status, any_job["log"]) == ("1\n", "completed", "2\n")


READERS = {
    "a command": "run_command('cat data/*').stdout",
    "a tool": "tool(effect='read')(lambda: ''.join(open(f'data/{n}').read() for n in sorted(os.listdir('data'))))()",
    "a tool's program": "tool(effect='read')(lambda: os.popen('/bin/cat data/*').read())()",
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
@pytest.mark.parametrize(
    ("change", "found"), [("echo -n 3 > data/a", "32"), ("rm data/b", "1"), ("echo -n 4 > data/c", "124")]
)
def test_a_resume_follows_the_files_unless_it_is_frozen(any_job, reader, change, found):
    any_job["data/a"], any_job["data/b"] = "1", "2"
    any_job.run(f"return {reader}", allow=["shell"])
    assert any_job.resume().usage.replayed == 1
    any_job.sh(change)
    assert (any_job.resume(frozen=True).result, any_job.resume().result) == ("12", found)


def test_ignored_files_and_what_later_calls_wrote_make_nothing_stale(any_job):
    job = any_job
    job[".gitignore"], job["a"] = "build/", "1"
    body = """
        seen = run_command('date +%N').stdout, tool(effect='read')(lambda: [open('a').read(), os.urandom(8).hex()])()
        write_file('a', '2'), write_file('report', 'text')
        return seen
    """
    first = job.run(body).result
    job["build/x"], job["report"] = "new", "edited"
    assert job.resume().result == first
    job["unread"] = "new"
    assert job.resume().result[0] != first[0]


def test_a_stray_new_file_does_not_restart_an_agent_that_ran_a_command(any_job):
    any_job["a"] = "1"
    any_job.work = lambda last: ToolCall("id", "run_command", '{"command": "cat *"}') if last == "Look" else last
    first = any_job.run("return agent('Look')").result
    any_job["stray"] = "2"
    assert any_job.resume().result == first
    any_job["a"] = "3"
    assert "32" in any_job.resume().result


def test_a_stale_command_that_had_the_network_is_run_again_only_on_request(any_job):
    first = any_job.run("return run_command('date +%N').stdout", allow=["shell", "sockets"]).result
    any_job["a"] = "new"
    assert [entry["kind"] for entry in any_job.resume().pending] == ["uncertain"]
    assert any_job.resume(uncertain=["skip"]).result == any_job.resume().result == first


def test_a_command_is_run_again_after_plain_python_has_written_something_else(any_job):
    body = "open('in', 'w').write('%s')\nreturn run_command('cat in').stdout"
    any_job.run(body % "1")
    assert any_job.resume(body % "2").result == "2"


def test_lines_that_branches_add_to_one_file_each_belong_to_their_call(job):
    top = """
        def add(line):
            with open("log", "a") as file:
                file.write(f"{line}\\n")
        pay = tool(effect="once")(add)
    """
    body = "for_each(range(60), lambda n: run_command(f'echo {n} >> log') if n % 3 == 0 else pay(n))"
    job.run(body, top)
    assert job.resume().status == "completed"
    assert sorted(map(int, job["log"].split())) == list(range(60))


def test_what_a_once_tool_wrote_through_plain_pythons_file_is_not_taken_back(any_job):
    top = "@tool(effect='once', key=lambda _: 1)\ndef pay(fd: int): os.write(fd, b'paid')"
    any_job.run("with open('ledger', 'a') as file:\n    pay(file.fileno())", top)
    assert (any_job.resume().status, any_job["ledger"]) == ("completed", "paid")


def test_attempts_that_fail_at_the_same_place_leave_one_line(any_job):
    any_job.run("open('log', 'a').write('line')\n1 / 0")
    assert [(any_job.resume().status, any_job["log"]) for _ in range(3)] == [("failed", "line")] * 3


@pytest.mark.parametrize("write", ["write_file('refunds/a', 'r')", "open('refunds/a', 'w').close()"])
def test_what_saw_a_write_that_is_corrected_away_looks_again(job, write):
    job["refunds/b"] = "r"
    top = "@tool(effect='read')\ndef names() -> list:\n    return sorted(os.listdir('refunds'))"
    looks = "list_files('refunds/*'), run_command('ls refunds').stdout, names()"
    job.work = lambda _: "YES"
    job.run(f"conditional('It is so', 'x', lambda: {write})\nreturn [{looks}]", top)
    run = job.resume(set={0: "NO"})
    assert (run.status, run.result) == ("completed", [["refunds/b"], "b\n", ["b"]])


def test_a_correction_after_a_rerun_takes_the_file_back(any_job):
    any_job.work = lambda _: "YES"
    any_job.run("conditional('It is so', 'x', lambda: write_file('refund', 'r'))")
    any_job.rerun()
    assert (any_job.resume(set={0: "NO"}).warnings, any_job["refund"]) == ([], None)


def test_a_search_sees_what_plain_python_now_writes(any_job):
    any_job["in"] = "1"
    any_job.run("with open('out', 'w') as file:\n    file.write(open('in').read())\nreturn search_files('.', 'out')")
    any_job["in"] = "2"
    assert any_job.resume().result == ["out:1: 2"]


def test_a_command_reads_an_edited_input_again_though_the_run_wrote_it_later(any_job):
    any_job["stock"] = "5"
    any_job.run("found = run_command('cat stock').stdout\nwrite_file('stock', '0')\nreturn found")
    any_job["stock"] = "80"
    assert (any_job.resume().result, any_job["stock"]) == ("80", "80")
