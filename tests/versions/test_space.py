"""`rm` and `prune` need little free space, and leave other runs working."""

import os
import subprocess
import sys

import pytest

from openprogram import Runtime, list_runs, remove_run, tool
from openprogram.journal import sqlite

MEGABYTE = 2**20


@tool(effect="read")
def fetch(number):
    return os.urandom(MEGABYTE // 4).hex()


def fill(run_id, **options):
    with Runtime(run_id=run_id, **options):
        for number in range(40):
            fetch(number)


@pytest.mark.parametrize("command", [["rm", "big"], ["prune", "big", "--keep", "1"]])
def test_space_is_freed_with_little_room_for_the_journals_log(workspace, home, command):
    fill("big")
    with Runtime(run_id="big", rerun=True):
        pass
    assert (home / "reserve").stat().st_size
    log = home / "journal.db-wal"
    process = subprocess.Popen([sys.executable, "-m", "openprogram", *command])
    largest = 0
    while process.poll() is None:
        try:
            largest = max(largest, log.stat().st_size)
        except FileNotFoundError:
            continue
    assert process.returncode == 0
    assert not (home / "reserve").exists()
    assert largest < 2 * MEGABYTE and (home / "journal.db").stat().st_size < 2 * MEGABYTE


def test_another_run_can_write_between_the_steps_of_a_removal(workspace, monkeypatch):
    fill("big")
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0)
    make_room = sqlite.SQLite.make_room
    others = []

    def start_another(database):
        make_room(database)
        if len(others) < 3:
            with Runtime() as other:
                others.append(other.id)

    monkeypatch.setattr(sqlite.SQLite, "make_room", start_another)
    remove_run("big")
    assert sorted(run.id for run in list_runs(status="completed")) == sorted(others) and len(others) == 3
