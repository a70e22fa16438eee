import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from support.resuming import Resumable

from openprogram import Runtime, tool
from openprogram.errors import JournalUnavailable

ROOT = Path(__file__).parents[2]
STEPS = """
    @tool(effect="read")
    def step(number):
        return "x" * 10_000

    def workflow():
        return sum(len(step(number)) for number in range(200))
"""


def test_runs_go_side_by_side_in_a_new_home(cli):
    draft = cli.draft(STEPS)
    processes = [cli.start("run", draft) for _ in range(4)]
    assert [cli.finish(process).stdout for process in processes] == ["2000000\n"] * 4


def test_rm_frees_the_space(cli, home):
    cli("run", cli.draft(STEPS), "--id", "r")
    full = (home / "journal.db").stat().st_size
    assert cli("rm", "r").returncode == 0
    assert sum(file.stat().st_size for file in home.glob("journal*")) < full / 10
    assert cli("show", "r").returncode == 2


def test_full_disk_stops_the_run_and_loses_no_acknowledged_record(workspace, monkeypatch, capsys):
    connect, acknowledged = sqlite3.connect, []

    def cramped(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 60")
        return connection

    step = tool(effect="read")(lambda number: print(number) or "x" * 10_000)

    def body():
        for number in range(100):
            step(number)
            acknowledged.append(number)

    run = Resumable()
    run(lambda: None)
    with monkeypatch.context() as patch, pytest.raises(JournalUnavailable, match="disk is full"):
        patch.setattr(sqlite3, "connect", cramped)
        run(body)
    before, _ = set(acknowledged), capsys.readouterr()
    run(body)
    assert before
    assert set(map(int, capsys.readouterr().out.split())) == set(range(100)) - before


def test_locked_journal_is_named_and_no_write_starts(workspace, home, monkeypatch):
    monkeypatch.setattr("openprogram.journal.sqlite.BUSY_SECONDS", 0.05)
    run = Resumable()

    def body():
        other.execute("BEGIN IMMEDIATE")
        tool(lambda: pytest.fail("it ran unrecorded"))()

    run(lambda: None)
    other = sqlite3.connect(home / "journal.db", isolation_level=None)
    with pytest.raises(JournalUnavailable, match="locked"):
        run(body)
    other.close()
    assert run(lambda: "resumed") == "resumed"


def test_damaged_journal_is_named_and_left_alone(cli, home):
    home.mkdir()
    (home / "journal.db").write_bytes(b"not a database" * 100)
    refused = cli("runs")
    assert (refused.returncode, "damaged" in refused.stderr, "Traceback" in refused.stderr) == (2, True, False)
    assert (home / "journal.db").read_bytes() == b"not a database" * 100


@pytest.mark.skipif(sys.platform != "linux", reason="the soak finds workers through /proc")
def test_real_kills_lose_and_repeat_nothing():
    command = [sys.executable, ROOT / "benchmarks" / "soak.py", "--kills", "30"]
    soak = subprocess.run(command, capture_output=True, text=True, env=os.environ)
    assert soak.returncode == 0, soak.stdout + soak.stderr
    assert "30 kills" in soak.stdout


def test_resume_does_not_follow_a_link_that_replaced_a_granted_path(cli, tmp_path):
    granted = tmp_path / "granted"
    granted.mkdir()
    cli("run", cli.draft("def workflow(): pass"), "--id", "r", "--allow", f"read={granted}")
    granted.rmdir()
    granted.symlink_to(tmp_path)
    refused = cli("resume", "r")
    assert (refused.returncode, "now leads to" in refused.stderr) == (2, True)


def test_journal_is_private_in_a_home_that_others_can_enter(home, workspace):
    home.mkdir(0o755)
    with Runtime():
        modes = {path.name: path.stat().st_mode & 0o077 for path in home.iterdir() if path.name != "locks"}
    assert modes == dict.fromkeys(["journal.db", "journal.db-wal", "journal.db-shm", "reserve", "runs"], 0)
