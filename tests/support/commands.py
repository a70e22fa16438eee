"""The real command line, in a child process."""

import json
import os
import subprocess
import sys
import textwrap
import time


class Result(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


class Cli:
    """`cli("run", cli.draft(code), "--json", env=mock.env).json`. `cli.env` is added to every command's."""

    def __init__(self, workspace, scratch):
        self.workspace, self.scratch, self.env, self.started = workspace, scratch, {}, []

    def __call__(self, *arguments, env=None, timeout=120):
        return self.finish(self.start(*arguments, env=env), timeout)

    def start(self, *arguments, env=None):
        process = subprocess.Popen(
            [sys.executable, "-m", "openprogram", *map(str, arguments)],
            cwd=self.workspace,
            env={**os.environ, **self.env, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.started.append(process)
        return process

    def finish(self, process, timeout=120):
        stdout, stderr = process.communicate(timeout=timeout)
        return Result(process.args, process.returncode, stdout, stderr)

    def draft(self, code, name="draft.py"):
        """Write a draft outside the workspace, and return its path."""
        path = self.scratch / name
        path.write_text(textwrap.dedent(code), encoding="utf-8")
        return path

    def close(self):
        for process in self.started:
            if process.poll() is None:
                process.kill()
                process.communicate()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found
