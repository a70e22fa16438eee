"""The tests that `save`, `create` and `revise` write into a package."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.packages import commit, entry, make_package, write
from support.planning import fenced

from openprogram.authoring import create_package, revise_package, run_package_tests, save_run
from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.packages import source_files
from openprogram.testing import replayed

TEST = "tests/test_workflow.py"
YES = "tests/test_workflow.yes.json"
NO = "tests/test_workflow.no.json"
REPORT = """
from pathlib import Path
from workflows.lookup import lookup

@tool
def shout(text: str) -> str:
    return llm(f"Shout {text}").upper()

def workflow(folder="notes"):
    lines = for_each(list_files(f"{folder}/*.txt"), lambda path: llm("Sum up " + read_file(path), output=list[str]))
    write_file("draft.txt", Path("title.txt").read_text() + repr(lines))
    Path("copy.txt").write_text(Path("draft.txt").read_text() + "end")
    facts = [lookup("bees"), run_command("make all").stdout, fetch_url(llm("Name a site")), now().year]
    http_request("POST", "https://example.org", headers={"X-Key": "hush"})
    return conditional("It is useful", agent(f"Check {facts}"), lambda: shout("yes"), lambda: "no")
"""


def create(planning, code, name="report"):
    planning.replies = [f"```python\n{code}\n```"]
    report = create_package("Write a report", name, {"max_revisions": 0})
    assert report.commit, report
    return report


def test_tests_catch_each_kind_of_change_but_none_in_an_imported_package(planning, home):
    lookup = make_package("lookup", "return llm(task)")
    assert create(planning, REPORT).tests_passed == 2
    source = source_files("report")["workflow.py"]
    commit(lookup, {"workflow.py": entry("lookup", '"""Reworded."""\n    return llm("Find " + task)')})
    assert run_package_tests("report", Settings()).ok
    changes = {
        ("Sum up", "Shorten"): "+Shorten",
        ("It is useful", "It is short"): "+Condition: It is short",
        ('"bees"', '"ants"'): '+ "task": "ants"',
        ("make all", "make less"): '+ "command": "make less"',
        ('"end"', '"fin"'): "The file copy.txt differs",
        (".upper()", ".title()"): "!= 'REPLY",
        ("    lines = ", "    return 'no'\n    lines = "): "were not made",
    }
    for (old, new), complaint in changes.items():
        write(home / "workflows/report", {"workflow.py": source.replace(old, new)})
        report = run_package_tests("report", Settings())
        assert not report.ok and complaint in report.output, report.output


def test_recordings_are_the_same_each_time_and_replay_anywhere(planning, home, tmp_path):
    make_package("lookup")
    create(planning, REPORT)
    first = source_files("report")
    (home / "workflows/report").rename(tmp_path / "first")
    create(planning, REPORT)
    assert source_files("report") == first
    assert "hush" not in first[YES] and "/tmp" not in first[YES] + first[NO]
    assert len(first[TEST].splitlines()) < 30

    command = [sys.executable, "-m", "unittest", "workflows.report.tests.test_workflow"]
    env = os.environ | {"PYTHONPATH": str(home), "OPENPROGRAM_MODEL": "embedded"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "Ran 2 tests" in done.stderr and done.returncode == 0, done.stderr


def test_arguments_and_results_need_not_be_plain_data(planning):
    top = "from datetime import date\nfrom pydantic import BaseModel\nclass Plan(BaseModel):\n    day: date\n"
    body = "return Plan(day=day), llm(f'Plan {day.year}', output=Plan)"
    assert create(planning, top + f"def workflow(task, day: date):\n    {body}").tests_passed == 1


def test_case_that_waits_for_an_approval_is_kept(planning):
    top = "@tool(approve=True)\ndef send(text: str):\n    pass\n"
    body = "return conditional('It is done', task, lambda: 'done', lambda: send(task))"
    report = create(planning, f"{top}def workflow(task):\n    {body}")
    assert report.tests_passed == 2 and "raises InputNeeded" in report.warnings[0]


def test_what_differs_from_run_to_run_is_not_expected(planning):
    body = "write_file('id.txt', uuid.uuid4().hex)\n    return llm('Hello') + os.getcwd()"
    create(planning, f"import os, uuid\ndef workflow(task):\n    {body}")
    assert "differs from run to run" in source_files("report")[TEST]
    planning.do("Greet", fenced("return llm(f'{word} {uuid.uuid4()}')", "word='Hi'", "import uuid"))
    assert "change from run to run" in save_run("r", "greet", {}).warnings[0]


def test_revise_replaces_the_recordings_unless_one_was_edited(planning, home):
    create(planning, "def workflow(task):\n    return conditional('It is kind', task, lambda: 'a')")
    planning.replies = [fenced("return 'a'", "task"), fenced("return 'a' + ''", "task")]
    assert revise_package("report", "Do not judge", {}).commit
    files = source_files("report")
    assert NO not in files and "It is kind" not in files[YES]
    edited = files[YES].replace("made-up", "my own")
    commit(home / "workflows/report", {YES: edited.encode()})
    assert revise_package("report", "Add nothing", {}).tests_passed == 2
    assert source_files("report")[YES] == edited


def test_harness_of_an_earlier_release_still_passes_and_revise_replaces_it(planning, home):
    body = "return conditional('It is a name', name, lambda: llm(f'Greet {name}'))"
    planning.work = lambda _: "YES"
    planning.do("Greet Ann", fenced(body, "name='Ann'"))
    save_run("r", "greet", {})
    harness = Path(__file__).with_name("old_harness.txt").read_bytes()
    commit(home / "workflows/greet", {TEST: harness, YES: None, NO: None})
    assert run_package_tests("greet", Settings()).tests_passed == 2

    planning.replies = [fenced("return 1 / 0", "name='Ann'"), fenced(body.replace("Greet", "Welcome"), "name='Ann'")]
    assert revise_package("greet", "Welcome them", {}).commit
    files = source_files("greet")
    assert [path for path in sorted(files) if path.startswith("tests/")] == [NO, TEST, YES]
    assert "replayed(" in files[TEST] and "Welcome Ann" in files[YES]


def test_recording_cannot_place_a_file_outside_its_folder(tmp_path):
    scene = {"files": {str(tmp_path / "outside.txt"): "x"}}
    export = {"openprogram_export": 2, "notice": "", "run": "", "status": "completed", "result": None, "calls": []}
    recording = tmp_path / "recording.json"
    recording.write_text(json.dumps(export | {"rehearsal": {"package": "a", "scene": scene, "written": {}}}))
    with pytest.raises(Refused, match="outside its folder"), replayed(recording):
        pass
