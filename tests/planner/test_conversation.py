"""What a capable Planner is told, and what comes of its replies."""

import json

import pytest
from support.packages import write
from support.planning import fenced

from openprogram import tools
from openprogram.core.protocol import ModelInfo, ToolCall
from openprogram.core.settings import Settings
from openprogram.core.wire import dumps
from openprogram.host.runs.planning import _may_look
from openprogram.host.state.model_pool import ModelPool
from openprogram.planner.conversation import instructions
from openprogram.planner.look import look_at

SALES = "Sales by region\n\nregion,total\n" + "".join(f'r{number},"1,{number:03}"\n' for number in range(200))


def reading(path):
    return ToolCall("1", "read_file", json.dumps({"path": path}))


def test_first_request_profiles_the_files_and_the_project_but_no_secret(planning, workspace):
    files = {
        "sales.csv": SALES,
        "报告 1.txt": "Opening words",
        "AGENTS.md": "Never touch vendor/.",
        "tests/test_it.py": "",
        ".gitignore": ".venv\n*.tmp",
        ".venv/pyvenv.cfg": "version = 3.12.1",
        ".venv/lib/python3.12/site-packages/pytest-8.0.dist-info/METADATA": "",
    }
    hidden = {".env": "KEY=canary", "junk.tmp": "canary", "credentials.json": '[{"key": "canary"}]'}
    write(workspace, files | hidden | {f"notes/{number}.md": "word " * 5000 for number in range(30)})
    run = planning.do("Count $things", "<think>```python\ndef workflow(): oops\n</think>" + fenced("return 1"))
    assert (run.result, run.usage.model_requests) == (1, 1)
    (told,) = planning.told
    expected = ('200 rows. Columns: ["region", "total"]', "['r199', 1199]", "Opening words", "Never touch vendor/.")
    for text in (*expected, ".venv/bin/python -m pytest", "1,000 model requests", "Count $things"):
        assert text in told
    assert "canary" not in told
    assert len(dumps(planning.requests[0])) < 20_000


def test_ignored_data_is_shown_when_the_task_names_it(workspace):
    write(workspace, {".gitignore": "data/\nbuild/\n*.log", "data/a.csv": "", "build/b": "", "c.log": "", ".env": ""})
    assert look_at(str(workspace), "From data/ and c.log, build .env ../x").files == [
        ".gitignore",
        "c.log",
        "data/a.csv",
    ]


def test_planner_reads_files_as_they_are_now_and_leaves_the_programs_records_alone(planning, workspace):
    write(workspace, {"n.txt": "1"})
    body = "number = int(read_file('n.txt'))\n    write_file('n.txt', str(number + 1))\n    return {} / number"
    table = ToolCall("2", "list_files", "{}")
    replies = [table, fenced("list_files()\n    " + body.format("'x'")), table, reading("n.txt")]
    run = planning.do("Count up", *replies, fenced("list_files()\n    " + body.format(6)), allow=["write"])
    assert (run.result, (workspace / "n.txt").read_text(), run.warnings) == (6, "2", [])
    assert planning.requests[-1].messages[-1].text == "2"


def test_planner_that_only_reads_is_made_to_write(planning):
    assert planning.do("Count", *[reading("none")] * 12, fenced("return 1")).result == 1
    assert not planning.requests[-1].tools


def test_no_look_sends_no_content_even_after_a_failure(planning, workspace):
    write(workspace, {"a.txt": "canary", "AGENTS.md": "canary"})
    replies = [fenced("return int(read_file('a.txt'))"), fenced("return read_file('a.txt')")]
    assert planning.do("Read a.txt", *replies, no_look=True).result == "canary"
    planning.amend("Shout", fenced("return 1"))
    assert "a.txt (6 B)" in planning.told[0] and "ValueError through the lines 2" in planning.told[1]
    assert "canary" not in "".join(planning.told)
    assert not any(request.tools for request in planning.requests)


@pytest.mark.parametrize(
    ("work", "planner", "no_look", "looks"),
    [
        ("openai:a", "openai:b", None, True),
        ("local", "openai:b", None, False),
        ("local:m.gguf", "anthropic:b", None, False),
        ("ollama:a", "openai:b", None, False),
        ("ollama:a", "ollama:b", None, True),
        ("local", "openai:b", False, True),
    ],
)
def test_hosted_planner_does_not_look_when_the_work_is_local(work, planner, no_look, looks):
    from types import SimpleNamespace as Stub

    models = ModelPool(Settings(model=work, planner_model=planner))
    models.get = lambda _, role: Stub(info=ModelInfo(work if role == "work" else planner, 1))
    assert _may_look(Stub(settings=Stub(no_look=no_look), models=models)) is looks


def test_instructions_give_every_tool_with_its_real_signature():
    text = instructions()
    assert all(f"`{name}(" in text for name in tools.__all__ if name.islower())
    assert "`for_each(items, function, *, keep_going=False, max_concurrency=None)`" in text


def test_failed_check_goes_back_with_its_line_and_fix(planning):
    assert planning.do("Count", "No code today.", fenced("return json.dumps(1)"), fenced("return 2")).result == 2
    assert "no code" in planning.told[1]
    assert "line 2: NameError: json is not defined. Add `import json`" in planning.told[2]


def test_checkpoint_named_for_redo_is_asked_again(planning):
    answers = iter(["a", "seven", "7"])
    planning.work = lambda _: next(answers)
    assert planning.do("Count", fenced("return llm('first') + str(int(llm('second')))"), "REDO: 1").result == "a7"
    assert "1. llm('second') -> 'seven'" in planning.told[1]


def test_revision_is_bounded_however_much_the_draft_read(planning, workspace):
    (workspace / "big.txt").write_text("word " * 10_000)
    plan = fenced("raise ValueError([read_file('big.txt') for _ in range(100)][0])")
    assert planning.do("Count", plan, fenced("return 1")).result == 1
    assert len(planning.told[1]) < 45_000


def test_plan_that_says_why_it_cannot_be_done_is_not_revised(planning):
    run = planning.do("Phone Ann", fenced("raise RuntimeError('There is no telephone')"))
    assert (run.status, run.error.message, len(planning.told)) == ("failed", "There is no telephone", 1)


def test_listing_is_bounded_and_keeps_what_the_task_names(workspace):
    for number in range(400):
        (workspace / f"d{number:03}").mkdir()
        for name in range(50 if number == 399 else 1):
            (workspace / f"d{number:03}" / f"{name}.txt").touch()
    task = "Read 49.txt in d399/"
    told = look_at(str(workspace), task).describe(task)
    assert "d399/: 49.txt (0 B), " in told and "(50 files; 50 .txt)" in told and "340 more folders" in told
    assert len(told) < 2000
