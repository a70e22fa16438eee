"""`watch` and `rerun --wait`, through the real command."""

import json
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support.commands import wait_until
from support.provider import Answer, Error, MockProvider

from openprogram.journal import Usage
from openprogram.journal.rows import DAY, Spent, spent_in_a_day

JOB = """
def workflow():
    rows = for_each(list_files("**/*.txt"), lambda path: {"file": path, "says": llm(read_file(path))})
    write_file("out.json", str(rows))
    return len(rows)
"""
QUIET = 2.5  # seconds in which a watch that had been woken would have made a version


class Watched:
    def __init__(self, cli, *flags):
        self.process = cli.start("watch", "r", "--json", "--settle", "0.3", *flags)
        self._lines = queue.Queue()
        self._reader = threading.Thread(target=lambda: [self._lines.put(line) for line in self.process.stdout])
        self._reader.start()

    def next(self):
        return json.loads(self._lines.get(timeout=60))

    def until(self, result):
        while (version := self.next())["result"] != result:
            pass
        return version

    def is_quiet(self):
        time.sleep(QUIET)
        return self._lines.empty() and self.process.poll() is None

    def end(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self._reader.join()
        return self.process.wait(), self.process.stderr.read()


@pytest.fixture
def model(cli):
    """It says each prompt back, unless `replies` has something else for it."""
    replies = {}
    with MockProvider(lambda request: replies.get(request.prompt, request.prompt)) as mock:
        mock.replies_by_prompt = replies
        cli.env = mock.env
        Path("in").mkdir()
        Path("in/a.txt").write_text("a")
        yield mock


def watched(cli, code=JOB, *flags, run_flags=()):
    cli("run", cli.draft(code), "--id", "r", "--allow", "write", "--allow", "shell", *run_flags)
    watch = Watched(cli, *flags)
    assert watch.next()["usage"]["model_requests"] == 0
    return watch


def test_it_pays_for_arrivals_once_they_are_whole_and_sleeps_otherwise(cli, model):
    watch = watched(cli)
    Path("in/unrelated.md").write_text("x")
    assert watch.is_quiet()
    Path("in/new/deep").mkdir(parents=True)
    with open("in/new/deep/b.txt", "w") as file:
        print("half", end="", file=file, flush=True)
        Path("in/c.txt").write_text("c")
        time.sleep(QUIET)
        file.write(" and whole")
    assert sorted(watch.until(3)["items"]["new"]) == ["in/c.txt", "in/new/deep/b.txt"]
    assert watch.is_quiet()
    Path("in/a.txt").write_text("a2")
    assert watch.next()["changes"]["in/a.txt"]["fields"] == {"says": {"before": "a", "after": "a2"}}
    shutil.move("in/new", cli.scratch)
    assert watch.next()["items"]["removed"] == ["in/new/deep/b.txt"]
    assert sorted(model.prompts) == ["a", "a2", "c", "half and whole"]
    assert "already" in cli("watch", "r").stderr
    assert watch.end()[0] == 0


def test_an_arrival_during_a_rerun_or_after_a_kill_is_taken_next(cli, model):
    watch = watched(cli)
    model.replies_by_prompt["slow"] = Answer("slow", delay=1.5)
    Path("in/slow.txt").write_text("slow")
    model.wait_for(2)
    Path("in/during.txt").write_text("during")
    watch.until(3)
    watch.end(signal.SIGKILL)
    Path("in/later.txt").write_text("later")
    watch = Watched(cli)
    assert watch.next()["result"] == 4
    assert sorted(model.prompts) == ["a", "during", "later", "slow"]
    watch.end()


OWN_WRITES = {
    "a table among its inputs": "paths = list_files('in/*'); write_file('in/out', str(now()))",
    "the same bytes": "paths = list_files('in/*'); Path('in/a.txt').write_text(read_file('in/a.txt'))",
    "plain Python": "paths = [p.read_text() for p in Path('in').iterdir()]; Path('in/out').write_text(str(now()))",
    "a command": "run_command('date +%N > in/out; touch in/a.txt'); paths = run_command('ls in').stdout.split()",
    "a move": "paths = [Path(p).rename(Path(p).name) for p in list_files('in/*')]; paths = list_files('*')",
}


@pytest.mark.parametrize("body", OWN_WRITES.values(), ids=OWN_WRITES)
def test_its_own_writes_do_not_wake_it_but_an_arrival_does(cli, model, body):
    watch = watched(cli, f"from pathlib import Path\ndef workflow():\n    {body}\n    return len(paths)")
    assert watch.is_quiet()
    Path("in/b.txt").write_text("b")
    assert watch.next()["status"] == "completed"
    assert watch.is_quiet()
    watch.end()


def test_plain_reads_count_in_a_run_that_cannot_write(cli, model):
    cli("run", cli.draft("import glob\ndef workflow():\n    return len(glob.glob('later/*'))"), "--id", "r")
    watch = Watched(cli)
    watch.next()
    Path("later").mkdir()
    Path("later/a").touch()
    watch.until(1)
    watch.end()


def test_it_goes_on_after_a_failure_and_a_pause(cli, model):
    asks = JOB.replace("    return", "    len(rows) == 3 and ask_user('Three?')\n    return")
    watch = watched(cli, asks)
    model.replies_by_prompt["bad"] = Error(400)
    Path("in/b.txt").write_text("bad")
    assert watch.next()["status"] == "failed"
    Path("in/b.txt").write_text("b")
    watch.until(2)
    Path("in/c.txt").write_text("c")
    assert watch.next()["status"] == "paused"
    wait_until(lambda: cli("resume", "r", "--answer", "yes").returncode == 0)
    Path("in/d.txt").write_text("d")
    watch.until(4)
    assert "question" in watch.end()[1]


def test_the_budget_holds_across_reruns_and_restarts_and_nothing_is_paid_twice(cli, model):
    watch = watched(cli, JOB, "--keep", "1", run_flags=("--max-calls", "4"))
    for name in "bcdef":
        Path(f"in/{name}.txt").write_text(name)
        version = watch.next()
    assert (version["status"], version["error"]["type"]) == ("paused", "BudgetSpent")
    assert "24 hours" in watch.end(signal.SIGKILL)[1]
    watch = Watched(cli)
    assert (watch.next()["status"], len(model.prompts)) == ("paused", 4)
    watch.end()
    watch = Watched(cli, "--max-calls", "6")
    assert (watch.next()["result"], sorted(model.prompts)) == (6, list("abcdef"))
    watch.end()


def test_spending_counts_for_a_day():
    spent = ()
    for minute in range(0, 30 * 60, 10):
        spent = spent_in_a_day(spent, Spent(minute * 60, Usage(model_requests=1)), minute * 60)
    assert len(spent) <= 25
    assert 24 * 6 <= sum(each.usage.model_requests for each in spent) <= 25 * 6
    assert spent_in_a_day(spent, Spent(0, Usage()), spent[-1].time + DAY) == ()


def test_it_prunes_only_its_own_versions(cli, model):
    watch = watched(cli, JOB, "--keep", "2")
    wait_until(lambda: cli("correct", "r", "in/a.txt", "says=mine").returncode == 0)
    for count, name in enumerate("bcde", 2):
        Path(f"in/{name}.txt").write_text(name)
        watch.until(count)
    watch.end()
    assert [each["kind"] for each in cli("history", "r", "--json").json] == ["task", "correction", "rerun", "rerun"]
    assert "mine" in Path("out.json").read_text()
    assert cli("revert", "r", "1").returncode == 0
    assert len(model.prompts) == 5


@pytest.mark.parametrize("is_link", [False, True])
def test_it_follows_a_folder_that_is_swapped_for_its_like(cli, model, is_link):
    if is_link:
        Path("in").rename("first")
        Path("in").symlink_to("first")
    watch = watched(cli, JOB.replace("**/*.txt", "in/*"))
    shutil.copytree("in", "second")
    time.sleep(1)
    Path("in").rename("old")
    Path("in").symlink_to("second") if is_link else Path("second").rename("in")
    time.sleep(QUIET)
    Path("in/b.txt").write_text("b")
    wait_until(lambda: "b" in model.prompts, 20)  # well before the look that comes once a minute
    watch.end()


def test_a_picture_is_shown_to_the_model_only_when_it_is_whole(cli, model):
    watch = watched(cli, "def workflow():\n    return len([llm('See', images=[p]) for p in list_files('in/*.png')])")
    with open("in/b.png", "wb", buffering=0) as file:
        for _ in range(6):
            file.write(b"\x89PNG")
            time.sleep(0.7)
    assert (watch.next()["result"], watch.is_quiet(), model.prompts) == (1, True, ["See"])
    watch.end()


def test_its_own_log_does_not_wake_it_even_through_a_pipeline(cli, model):
    cli("run", cli.draft("def workflow():\n    return run_command('ls in').stdout"), "--id", "r", "--allow", "shell")
    tee = subprocess.Popen("cat | tee watch.log", shell=True, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    command = [sys.executable, "-m", "openprogram", "watch", "r", "--settle", "0.3"]
    wait_until(Path("watch.log").exists)
    watch = subprocess.Popen(command, stdout=tee.stdin, stderr=tee.stdin, env=os.environ | cli.env)
    try:
        wait_until(lambda: "Watching" in Path("watch.log").read_text(), 20)
        Path("in/b.txt").write_text("b")
        wait_until(lambda: "3. rerun: watch: in/b.txt\n" in Path("watch.log").read_text(), 20)
    finally:
        watch.terminate()
        watch.wait()
        tee.communicate()


def test_it_ends_with_its_run_and_leaves_a_new_one_of_that_id_alone(cli, model):
    watch = watched(cli)
    watch.process.send_signal(signal.SIGSTOP)
    try:
        while cli("rm", "r").returncode:  # it was still pruning
            watch.process.send_signal(signal.SIGCONT)
            time.sleep(1)
            watch.process.send_signal(signal.SIGSTOP)
        cli("run", cli.draft(JOB), "--id", "r", "--allow", "write")
        Path("in/b.txt").write_text("b")
    finally:
        watch.process.send_signal(signal.SIGCONT)
    assert (watch.process.wait(30), "b" in model.prompts) == (2, False)
    assert "was removed" in watch.end()[1]


def test_it_follows_a_run_that_another_command_points_at_other_files(cli, model):
    watch = watched(cli, "def workflow(folder='in'):\n    write_file('out', str(now()))\n    return list_files(folder)")
    Path("other").mkdir()
    Path("other/b").touch()
    assert cli("rerun", "r", "--wait", "--arg", "folder=other").returncode == 0
    Path("other/c").touch()
    watch.until(["other/b", "other/c"])
    watch.end()


def test_a_revert_is_not_undone_by_the_files_that_it_puts_back(cli, model):
    watch = watched(cli, "def workflow():\n    run_command('ls in > out')")
    Path("in/b.txt").write_text("b")
    watch.next()
    wait_until(lambda: cli("revert", "r", "1").returncode == 0)
    assert (watch.is_quiet(), watch.is_quiet(), Path("out").read_text()) == (True, True, "a.txt\n")
    watch.end()


def test_a_program_that_the_planner_changed_is_told_of_and_can_be_taken_back(cli, model):
    plans = ["assert len(list_files('in/*')) < 3", "return len(list_files('in/*'))"]
    with MockProvider(lambda _: f"```python\ndef workflow():\n    {plans.pop(0)}\n```") as planner:
        cli.env = planner.env
        cli("do", "Count", "--id", "r")
        watch = Watched(cli, "--keep", "1")
        for name in "bcde":
            watch.next()
            Path(f"in/{name}.txt").write_text(name)
        watch.until(5)
        assert "openprogram revert r 3" in watch.end()[1]
    assert [each["version"] for each in cli("history", "r", "--json").json] == [1, 3, 4, 6]


def test_a_rerun_that_is_refused_waits_for_the_next_change(cli, model):
    draft = Path(cli.draft(JOB))
    cli("run", draft, "--id", "r", "--allow", "write")
    watch = Watched(cli)
    watch.next()
    draft.write_text("def workflow(:")
    Path("in/b.txt").write_text("b")
    assert "error" in next(line for line in watch.process.stderr if "Watching" not in line)
    assert watch.is_quiet()
    draft.write_text(JOB)
    Path("in/c.txt").write_text("c")
    watch.until(3)
    assert "error" not in watch.end()[1]


def test_a_run_that_reads_nothing_is_refused(cli):
    cli("run", cli.draft("def workflow():\n    return 1"), "--id", "r")
    refused = cli("watch", "r")
    assert (refused.returncode, "nothing to watch" in refused.stderr) == (2, True)
    assert cli("watch", "other").returncode == 2


def test_rerun_wait_queues_behind_a_running_one(cli, model):
    model.replies_by_prompt["a"] = Answer("a", delay=4)
    first = cli.start("run", cli.draft(JOB), "--id", "r", "--allow", "write")
    model.wait_for(1)
    Path("in/b.txt").write_text("b")
    assert cli("rerun", "r", "--wait", "--json").json["result"] == 2
    assert (cli.finish(first).returncode, model.prompts) == (0, ["a", "b"])


def test_the_guides_systemd_unit_is_valid_and_its_command_watches(cli, model, tmp_path):
    guide = (Path(__file__).parents[2] / "docs/guides/daily-job.md").read_text()
    unit = re.search(r"```ini\n(.*?)```", guide, re.DOTALL)[1]
    unit = unit.replace("/path/to/openprogram", str(Path(sys.executable).with_name("openprogram")))
    (tmp_path / "replies.service").write_text(unit)
    if shutil.which("systemd-analyze") or os.environ.get("CI"):
        command = ["systemd-analyze", "--user", "verify", tmp_path / "replies.service"]
        verified = subprocess.run(command, env={"XDG_RUNTIME_DIR": tmp_path}, capture_output=True, text=True)
        assert (verified.returncode, "replies.service" in verified.stderr) == (0, False), verified.stderr
    cli("run", cli.draft(JOB), "--id", "replies", "--allow", "write")
    process = cli.start(*re.search("ExecStart=(.*)", unit)[1].split()[1:])
    Path("in/b.txt").write_text("b")
    wait_until(lambda: "in/b.txt" in Path("out.json").read_text())
    process.terminate()
    ended = cli.finish(process)
    assert (ended.returncode, "new: in/b.txt" in ended.stdout) == (0, True)
