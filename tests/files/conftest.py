import subprocess
import textwrap

import pytest
from support.planning import Planning

from openprogram import sandbox
from openprogram.host.edits.rewind import Rewind
from openprogram.host.runs import undoing
from openprogram.host.runs.prepare import prepare_resume, prepare_target
from openprogram.journal import open_journal


class Job(Planning):
    """The run `r` of a draft, in a real worker. `job["a"]` is a file's text, or None."""

    def __init__(self, workspace):
        super().__init__()
        self.workspace = workspace

    def __getitem__(self, name):
        path = self.workspace / name
        return path.read_text() if path.exists() else None

    def __setitem__(self, name, text):
        (self.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (self.workspace / name).write_text(text)

    def run(self, body, top="", allow=("write", "shell"), **given):
        self.top = textwrap.dedent(top)
        draft = self.workspace.parent / "draft.py"
        draft.write_text(self._code(body))
        given["allow"] = allow
        return self._drive([], lambda journal: prepare_target(journal, str(draft), [], {}, given, "r"))

    def resume(self, body=None, **wanted):
        code = body and self._code(body)
        return self._drive([], lambda journal: prepare_resume(journal, "r", {}, Rewind(**wanted), code))

    def rerun(self, body=None):
        return self.resume(body, rerun=True)

    def undo(self, *force, at=None):
        with open_journal() as journal:
            return undoing.undo(journal, "r", force, at)

    def diff(self, at=None):
        with open_journal() as journal:
            return [f"{change.change} {change.path}" for change in undoing.diff(journal, "r", at)]

    def sh(self, script):
        done = subprocess.run(["bash", "-ec", script], cwd=self.workspace, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def commit_all(self):
        self.sh("git init -q -b main; git config user.name u; git config user.email u@example.org")
        self.sh("git add -A; git commit -qm Mine --allow-empty")

    def _code(self, body):
        return f"import os\n{self.top}\ndef workflow():\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"


@pytest.fixture(params=["namespaces", "landlock"])
def job(request, workspace, monkeypatch):
    monkeypatch.setenv("OPENPROGRAM_SANDBOX", request.param)
    report = sandbox.describe()
    assert report.reports_changes, report.advice
    return Job(workspace)


@pytest.fixture
def any_job(workspace):
    """For what does not depend on the back end."""
    return Job(workspace)
