"""Each guide can be followed as written, and prints what it shows. A mock plays the model."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import guides
from support.commands import wait_until
from support.provider import FOREVER, Answer, MockProvider

import openprogram

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"(?:Save this as `(\S+)`:\n\n)?^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
STEP = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
VARYING = re.compile(r"[\d,]+ tokens|[\d.]+ s\]")
PAUSED, FAILED = 3, 1

# For each `openprogram` command of a page: its name, its exit code, and the model requests that it makes.
EXPECTED = {
    "README.md": [("do", 0, 5), ("rerun", 0, 1)],
    "docs/guides/getting-started.md": [("do", 0, 6), ("show", 0, 0), ("resume", 0, 3), ("resume", 0, 1)],
    "docs/guides/documents-to-spreadsheet.md": [
        ("do", PAUSED, 3),
        ("resume", 0, 2),
        ("show", 0, 0),
        ("show", 0, 0),
        ("correct", 0, 0),
        ("amend", 0, 1),
        ("rerun", 0, 1),
        ("show", 0, 0),
        ("history", 0, 0),
    ],
    "docs/guides/question-on-tables.md": [
        ("do", 0, 1),
        ("show", 0, 0),
        ("run", FAILED, 0),
        ("resume", 0, 0),
        ("show", 0, 0),
        ("save", 0, 0),
        ("run", 0, 0),
    ],
    "docs/guides/code-migration.md": [
        ("run", PAUSED, 3),
        ("diff", 0, 0),
        ("resume", 0, 3),
        ("commit", 0, 0),
        ("undo", 0, 0),
    ],
    "docs/guides/daily-job.md": [("run", 0, 2), ("rerun", 0, 1)],
    "docs/guides/server.md": [],
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def shows(shown, printed):
    """Whether the page shows this output. `...` is any lines on a line of its own, and otherwise any text."""
    pattern = ""
    for line in VARYING.sub("#", shown).splitlines():
        if line == "...":
            pattern += r"(?:.*\n)*"
        else:
            pattern += ".*".join(map(re.escape, re.split(r" ?\.\.\. ?", line))) + r"\n"
    lines = VARYING.sub("#", printed).splitlines()
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in lines))


class Reader:
    """Types a guide's commands into a shell."""

    def __init__(self):
        self.mock = MockProvider(self.reply)
        self.port = free_port()
        self.stalled_request = None
        self.processes = []
        self.steps = []

    def reply(self, request):
        if len(self.mock.requests) == self.stalled_request:
            return Answer(delay=FOREVER)
        return guides.reply(request)

    def start(self, command, **options):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = {**os.environ, **self.mock.env, "PATH": path}
        process = subprocess.Popen(["bash", "-c", f"exec {command}"], env=env, stdin=subprocess.DEVNULL, **options)
        self.processes.append(process)
        return process

    def follow(self, command, shown):
        before = len(self.mock.requests)
        if command.endswith("&"):
            self.start(command.removesuffix("&"))
            wait_until(lambda: is_open(self.port))
        elif command.endswith("# stop it halfway"):
            self.stalled_request = before + 3
            process = self.start(command)
            self.mock.wait_for(self.stalled_request)
            process.kill()
            process.wait()
            assert openprogram.list_runs()[0].status == "interrupted"
        else:
            process = self.start(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            printed = process.communicate(timeout=120)[0]
            assert shows(shown, printed), f"$ {command}\n{printed}"
            program, name = shlex.split(command)[:2]
            if program == "openprogram":
                self.steps.append((name, process.returncode, len(self.mock.requests) - before))
            else:
                assert process.returncode == 0, printed

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()


@pytest.fixture
def reader():
    reader = Reader()
    with reader.mock:
        yield reader
        reader.close()


def test_every_guide_is_followed():
    assert {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/guides/*.md")} == EXPECTED.keys() - {"README.md"}


@pytest.mark.parametrize("page", EXPECTED)
def test_guide_prints_what_it_shows(page, reader, workspace):
    text = re.sub(r"\b(8000|8025)\b", str(reader.port), (ROOT / page).read_text(encoding="utf-8"))
    if "$ curl" in text and not shutil.which("curl"):
        pytest.skip("curl is not installed")
    if samples := re.search(r"^cp -r (\S+)", text, re.MULTILINE):
        shutil.copytree(ROOT / samples[1], workspace, dirs_exist_ok=True)
    for name, language, code in BLOCK.findall(text):
        if name:
            (workspace / name).write_text(code)
        elif language == "console":
            for command, shown in STEP.findall(code):
                reader.follow(command, shown)
    assert reader.steps == EXPECTED[page]
    assert reader.mock.requests
    assert reader.mock.refusals == []
