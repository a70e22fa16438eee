"""The tools as users meet them: through the command line, a confined worker and a mock of the provider."""

import os
import pty
import re
import select
import subprocess
import sys
import threading

import pytest
from support.commands import wait_until
from support.provider import MockProvider, call

from openprogram import Runtime, agent, parallel, scripted, tool
from openprogram.testing import tool_call
from openprogram.tools import edit_file, read_file, write_file

PROJECT = {
    "stats.py": b"\xef\xbb\xbfdef mean(xs):\r\n    return sum(xs) // len(xs)\r\ndef top(xs):\r\n    return min(xs)\r\n",
    "test_stats.py": b"""import unittest, stats
class Test(unittest.TestCase):
    def test_mean(self): self.assertEqual(stats.mean([1, 2]), 1.5)
    def test_top(self): self.assertEqual(stats.top([1, 2]), 2)
""",
    "旧 数据.bin": bytes(range(256)),
    ".gitignore": b"*.log\n",
}


def state(folder):
    paths = folder.rglob("*")
    return {str(p.relative_to(folder)): (p.stat().st_mode, p.is_file() and p.read_bytes()) for p in paths}


def test_a_repair_is_killed_halfway_resumed_shown_and_undone(cli, workspace):
    for name, data in PROJECT.items():
        (workspace / name).write_bytes(data)
    (workspace / "stats.py").chmod(0o755)
    before = state(workspace)
    test = call("run_command", command="python3 -m unittest 2>&1 | tee tests.log | tail -1")
    turns = [
        test,
        call("edit_file", path="stats.py", old="xs):\n    return sum(xs) //", new="xs):\n    return sum(xs) /"),
        call("run_command", command="sed s/min/max/ stats.py > new; cat new > stats.py; rm new *.bin"),
        test,
        "Repaired.",
    ]
    halfway, killed = threading.Event(), threading.Event()

    def model(request):
        if len(request.results) == 2:
            halfway.set()
            killed.wait(60)
        return turns[len(request.results)]

    draft = cli.draft("def workflow():\n    return agent('Make the tests pass')")
    with MockProvider(model) as mock:
        cli.env = mock.env
        running = cli.start("run", draft, "--id", "fix", "--allow", "write", "--allow", "shell")
        assert halfway.wait(60)
        assert cli("undo", "fix").returncode == 2
        running.kill()
        cli.finish(running)
        killed.set()
        (workspace / "mine.txt").write_text("the user's")
        assert cli("resume", "fix", "--json").json["result"] == "Repaired."
        results = mock.requests[-1].results
        assert "FAILED (failures=2)" in results[0] and "OK" in results[3]
        assert len(mock.requests) == len(turns) + 1
    shown = cli("diff", "fix", "--all").stdout
    for line in ["-    return min(xs)", "+    return sum(xs) / len(xs)", "created tests.log", "deleted 旧 数据.bin"]:
        assert line in shown
    assert "mine.txt" not in shown
    assert cli("undo", "fix").returncode == 0
    (workspace / "mine.txt").unlink()
    assert state(workspace) == before


def test_a_resume_after_undo_writes_again_and_asks_the_model_nothing(cli, workspace):
    (workspace / "a.txt").write_text("0")
    draft = cli.draft("""
        @tool(effect="once")
        def send(): open("sent", "a").write("x")

        def workflow():
            write_file("a.txt", read_file("a.txt") + llm("A digit?"))
            run_command("echo 2 >> b.txt")
            open("plain.txt", "w").close()
            send()
    """)
    with MockProvider(["1"]) as mock:
        cli.env = mock.env
        assert cli("run", draft, "--id", "r", "--allow", "write", "--allow", "shell").returncode == 0
        done = state(workspace)
        undone = cli("undo", "r", "--json").json
        assert undone["restored"] == ["a.txt", "b.txt", "plain.txt", "sent"] and "send" in undone["warnings"][1]
        resumed = cli("resume", "r", "--json").json
    assert (resumed["status"], resumed["warnings"], resumed["usage"]["model_requests"]) == ("completed", [], 1)
    del done["sent"]
    assert state(workspace) == done

    (workspace / "a.txt").write_text("mine")
    conflicted = cli("undo", "r")
    assert conflicted.returncode == 1 and "conflict: a.txt" in conflicted.stderr
    assert (os.listdir(workspace), (workspace / "a.txt").read_text()) == (["a.txt"], "mine")
    assert cli("undo", "r", "--force", "other.txt").returncode == 2
    assert cli("undo", "r", "--force", "./a.txt").returncode == 0
    assert (workspace / "a.txt").read_text() == "0"


@pytest.mark.parametrize("ending", ["kill", "cancel"])
def test_a_command_that_is_cut_short_is_undone(cli, workspace, ending):
    (workspace / "a").write_text("0")
    before = state(workspace)
    draft = cli.draft("def workflow():\n    run_command('rm a; mkdir d; touch d/b; sleep 60')")
    running = cli.start("run", draft, "--id", "r", "--allow", "write", "--allow", "shell")
    wait_until((workspace / "d/b").exists)
    running.send_signal(9 if ending == "kill" else 2)
    cli.finish(running)
    assert cli("undo", "r").returncode == 0
    assert state(workspace) == before


def test_grants_of_one_folder_and_one_file_can_be_written_and_undone(cli, workspace, tmp_path):
    (workspace / "out").mkdir()
    (tmp_path / "one.txt").write_text("a longer text")
    draft = cli.draft("""
        def workflow():
            write_file("../one.txt", "short")
            write_file("out/a", "1")
            open("out/b", "w").close()
    """)
    assert cli("run", draft, "--id", "r", "--allow", "write=out", "--allow", "write=../one.txt").returncode == 0
    assert (tmp_path / "one.txt").read_text() == "short"
    assert cli("undo", "r", "--json").json["restored"] == [f"{tmp_path}/one.txt", "out/a", "out/b"]
    assert (tmp_path / "one.txt").read_text() == "a longer text"


def test_a_run_that_only_reads_keeps_no_copies(cli, workspace, home):
    (workspace / "a").write_text("1")
    draft = cli.draft("def workflow():\n    return [read_file(name) for name in list_files()]")
    assert cli("run", draft, "--id", "r", "--allow", "write", "--json").json["result"] == ["1"]
    assert not list(home.rglob("changes.db"))
    assert cli("diff", "r", "--json").json == {"run": "r", "changes": []}


def test_in_process_the_home_inside_a_workspace_is_no_change_of_the_runs(cli, tmp_path):
    @tool
    def note() -> None:
        (tmp_path / "note").write_text("1")

    with Runtime(workspace=tmp_path, allow=["write"], run_id="r"):
        note()
    assert cli("undo", "r", "--json").json["restored"] == ["note"]


def test_questions_from_several_branches_pause_together_and_take_answers_in_order(cli):
    draft = cli.draft("""
        def workflow():
            inner = lambda: parallel([lambda: ask_user("Size?", ["S", "L"]), lambda: ask_user("Name?")])
            return parallel([inner, lambda: ask_user("Name?")])
    """)
    paused = cli("run", draft, "--id", "r", "--json")
    assert paused.returncode == 3
    assert [entry["question"] for entry in paused.json["pending"]] == ["Size?", "Name?", "Name?"]
    assert cli("resume", "r", "--answer", "XL").returncode == 2
    assert len(cli("resume", "r", "--answer", "l", "--json").json["pending"]) == 2
    assert cli("resume", "r", "--answer", "甲", "--answer", "B", "--json").json["result"] == [["L", "甲"], "B"]


def test_at_a_terminal_branches_ask_one_at_a_time(cli, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    draft = cli.draft(
        "def workflow():\n    return parallel([lambda: ask_user('Size?', ['S', 'L']), lambda: ask_user('Name?')])"
    )
    replies = {b"Size?": [b"XL\n", b"2\n"], b"Name?": ["甲\n".encode()]}
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "openprogram", "run", draft]
    with subprocess.Popen(command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, text=True) as process:
        try:
            screen = b""
            while process.poll() is None:
                screen += os.read(ours, 4096) if select.select([ours], [], [], 0.1)[0] else b""
                if screen.endswith(b"> "):
                    os.write(ours, replies[max(replies, key=screen.rfind)].pop(0))
                    screen += b"answered"
            assert process.stdout.read().split() == ["[", '"L",', '"甲"', "]"]
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_a_model_pages_through_a_long_file(workspace):
    text = "".join(f"line {number}\n" for number in range(1, 6001)) + "x" * 30_000
    (workspace / "long.txt").write_text(text)
    pages = []

    def model(prompt):
        if prompt == "Read":
            return tool_call("read_file", path="long.txt")
        pages.append(prompt.partition("\n[The file")[0])
        more = re.search(r"offset=(\d+)\]$", prompt)
        return tool_call("read_file", path="long.txt", offset=int(more[1])) if more else "Done"

    with scripted(model):
        agent("Read")
    assert "".join(pages) == text and len(pages) == 4
    with scripted([*(tool_call("read_file", path="long.txt", line=n) for n in (4000, 9000)), "Done"]) as jumping:
        agent("Read")
    assert jumping.prompts[1].startswith("line 4000\n") and "from 1 to 6001" in jumping.prompts[2]


def test_branches_that_edit_one_file_all_take_effect(workspace):
    with Runtime(allow=["write"]):
        write_file("f", "".join(f"<{n}>" for n in range(20)))
        parallel([lambda n=n: edit_file("f", f"<{n}>", "x") for n in range(20)])
        assert read_file("f") == "x" * 20
