"""Piped input is stored with the run, is never dropped silently, and never hangs a command."""

import json
import os
import subprocess
import sys
import threading

import pytest

from openprogram.cli import piped


@pytest.fixture
def pipe(monkeypatch):
    reading, writing = os.pipe()
    monkeypatch.setattr(piped, "_STDIN", reading)
    for name in ("FIRST_SECONDS", "QUIET_SECONDS"):
        monkeypatch.setattr(piped, name, 0.05)
    with open(reading), open(writing, "wb", buffering=0) as end:
        yield end


def test_idle_pipe_is_left_but_one_that_has_begun_is_read_to_its_end(pipe):
    assert piped.read_piped(to_the_end=False) == (
        b"",
        [piped.NONE_CAME],
    )
    pipe.write(b"half")
    finishing = threading.Timer(0.3, lambda: (pipe.write(b", and the rest"), pipe.close()))
    finishing.start()
    assert piped.read_piped(to_the_end=False) == (b"half, and the rest", [])
    finishing.join()


def test_unread_input_is_warned_of_and_left_for_the_shell(pipe):
    assert piped.unread_input() == []
    pipe.write(b"next line\n"), pipe.close()
    assert "--stdin" in piped.unread_input()[0]
    assert piped.read_piped(to_the_end=False) == (b"next line\n", [])


def test_input_is_stored_with_the_run_and_replaced_by_a_rerun(cli):
    def command(*arguments, text=""):
        words = [sys.executable, "-m", "openprogram", *map(str, arguments), "--json"]
        return json.loads(subprocess.run(words, input=text.encode("cp1252"), capture_output=True).stdout)

    draft = cli.draft("def workflow(read=True):\n    return read and read_file('-')")
    assert command("run", draft, "--stdin", "--id", "r", text="first")["result"] == "first"
    assert command("resume", "r", "--from", "0")["result"] == "first"
    assert command("rerun", "r", "--stdin", text="second")["result"] == "second"
    assert "never read the piped input" in command("rerun", "r", "--arg", "read=false")["missing"][0]["message"]
