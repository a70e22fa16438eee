"""Each version is a fresh run of its code with its corrections, or names those that do not hold."""

import contextlib
import itertools
import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
from hypothesis import Phase, example, given
from hypothesis import strategies as st
from support.exploring import seeded
from support.invoices import Invoices, program, read_invoice

from openprogram import correct, corrections, get_run, history, prune, rerun, resume, revert

PROGRAMS = [
    ("Read", True, "list_files('in/*')"),
    ("Carefully", True, "list_files('in/*')"),
    ("Look", True, "list_files('in/*')[::-1]"),
    ("Read", False, "list_files('in/*')"),
]
STEPS = ["correct", "correct", "undo", "follow-up", "follow-up", "revert", "revert", "prune", "resume"]
FILE_STEPS = ["edit", "reword", "copy", "toggle"]
steps = st.lists(st.tuples(st.sampled_from(STEPS + FILE_STEPS), st.integers(0, 11)), min_size=5, max_size=8)
numbers = itertools.count(100)


@dataclass(frozen=True)
class Expected:
    """A version. `fixes` has each corrected item's value, with the file and the model's value as they were then."""

    code: tuple
    files: dict
    fixes: dict = field(default_factory=dict)

    def unaided(self, name):
        return json.loads(read_invoice(f"{self.code[0]}: {self.files[name]}"))["total"]

    def doubted(self):
        return {name for name in self.fixes.keys() & self.files.keys() if not self._holds(name, *self.fixes[name])}

    def _holds(self, name, value, text, seen):
        return self.code[1] and (text == self.files[name] or self.unaided(name) in (seen, value))

    def rows(self):
        rows = []
        for name in sorted(self.files, reverse="::-1" in self.code[2]):
            total = float(self.fixes[name][0]) if name in self.fixes else self.unaided(name)
            amounts = {"total": total, "double": 2 * total} if self.code[1] else {"double": 0}
            rows.append({"file": name, "supplier": self.files[name].split()[0], **amounts})
        return rows


def source(code):
    prompt, has_total, items = code
    fields = "supplier: str\n    total: float" if has_total else "supplier: str"
    return program(prompt, fields, items, "write_file('out', str(rows))\n    return rows")


def on_disk():
    return {str(path): path.read_text() for path in Path("in").iterdir()}


def change_files(step, number):
    path = Path("in", "ab"[number % 2])
    if step == "toggle":
        away = Path(f"away-{path.name}")
        path.rename(away) if path.exists() else away.rename(path)
    elif path.exists():
        supplier, amounts = path.read_text().split(" ", 1)
        texts = {"edit": f"{supplier} {next(numbers)} {next(numbers)}", "reword": f"{supplier}x {amounts}"}
        Path(f"{path}-copy" if step == "copy" else path).write_text(texts.get(step, path.read_text()))


def take(job, step, number, versions):
    """Does one step, and gives what the run must then be."""
    now = versions[max(versions)]
    today = replace(now, files=on_disk())
    if step in FILE_STEPS:
        change_files(step, number)
        rerun("r")
        return replace(now, files=on_disk())
    if step == "follow-up":
        job.follow_up(source(PROGRAMS[number % len(PROGRAMS)]))
        return replace(today, code=PROGRAMS[number % len(PROGRAMS)])
    if step == "correct" and now.code[1] and now == today:
        name = sorted(now.files)[number % len(now.files)]
        value = next(numbers)
        correct("r", name, {"total": value})
        return replace(now, fixes=now.fixes | {name: (value, now.files[name], now.unaided(name))})
    if step == "undo" and now.fixes:
        entry = corrections("r")[number % len(now.fixes)]
        correct("r", undo=entry["id"])
        return replace(today, fixes={name: fix for name, fix in now.fixes.items() if name != entry["item"]})
    if step == "revert" and (earlier := [each["version"] for each in history("r")[:-1]]):
        revert("r", earlier[number % len(earlier)])
        return versions[earlier[number % len(earlier)]]
    if step == "prune":
        prune("r", keep=1 + number % 2)
        return now
    resume("r")
    return today


def check(run, expected):
    named = {entry["item"] for entry in run.pending}
    assert named == expected.doubted(), "violation: other corrections were named"
    assert run.status == ("paused" if named else "completed"), f"violation: {run.error}"
    assert run.result == expected.rows(), "violation: it differs from a fresh run"


def live_through(job, history_of_steps):
    job.write(a="Acme 10 15", b="Birch 20 25", c="Cedar 30")
    job.run(source(PROGRAMS[0]), allow=["write"])
    versions = {1: Expected(PROGRAMS[0], on_disk())}
    for step, number in history_of_steps:
        expected = take(job, step, number, versions)
        run = get_run("r")
        versions[run.version] = expected
        check(run, expected)
        assert Path("out").read_text() == str(expected.rows()), "violation: the file is another version's"
    for entry in history("r"):
        check(get_run("r", at=entry["version"]), versions[entry["version"]])


def explore(folder, monkeypatch, examples):
    @seeded(examples, [Phase.explicit, Phase.generate])
    @example([("correct", 0), ("follow-up", 1), ("edit", 0), ("revert", 1), ("toggle", 1), ("prune", 0), ("resume", 0)])
    @given(steps)
    def one(history_of_steps):
        root = folder / str(next(numbers))
        (root / "workspace").mkdir(parents=True)
        monkeypatch.setenv("OPENPROGRAM_HOME", str(root / "home"))
        with contextlib.chdir(root / "workspace"), Invoices(root / "job.py") as job:
            live_through(job, history_of_steps)

    one()


def test_version_equals_a_fresh_run_with_its_corrections_or_names_them(tmp_path, monkeypatch):
    explore(tmp_path, monkeypatch, int(os.environ.get("REPLAY_EXAMPLES", "6")))


BREAKS = {
    "a changed source goes unseen": ("host.attempt.correction_check.has_new_sources", lambda *_: False),
    "a revert leaves the files": ("changes.revert", lambda *_: None),
}


@pytest.mark.parametrize("rule", BREAKS)
def test_the_oracle_notices_a_broken_rule(tmp_path, monkeypatch, rule):
    monkeypatch.setattr(f"openprogram.{BREAKS[rule][0]}", BREAKS[rule][1])
    with pytest.raises(AssertionError, match="violation"):
        explore(tmp_path, monkeypatch, 1)
