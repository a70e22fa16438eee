"""`warn`, through resumes and versions."""

import asyncio
from dataclasses import replace

import pytest
from support.planning import fenced

import openprogram
from openprogram import Runtime, warn
from openprogram.authoring import save_run
from openprogram.cli.output import status_lines
from openprogram.errors import ProviderUnavailable
from openprogram.host.runs import planning as host_planning
from openprogram.host.state.advice import better_model_line
from openprogram.packages import source_files

CHECK = """
@tool(effect="read")
def check(number):
    print("checked")
    warn("Pairs give 3, singles 6")
    return number

def item(number):
    warn(f"Item {number % 2}")
    return check(number)
"""
DOUBTS = ["Item 0", "Item 1", "Pairs give 3, singles 6"]


def test_warning_is_shown_once_after_a_resume_and_goes_with_its_version(planning):
    planning.work = lambda _: ProviderUnavailable("down")
    run = planning.do("Count", fenced("for_each(range(4), item)\n    return llm('go')", top=CHECK))
    assert (run.status, sorted(run.warnings)) == ("failed", DOUBTS)
    planning.work = str.upper
    run = planning.resume()
    assert (run.status, sorted(run.warnings), run.usage.replayed >= 4) == ("completed", DOUBTS, True)
    assert planning.amend("Skip the check", fenced("return llm('go')")).warnings == []
    assert sorted(openprogram.revert("r", 1).warnings) == DOUBTS


def test_rerun_warns_only_while_the_readings_differ(workspace):
    draft = workspace / "draft.py"
    draft.write_text(
        "@tool(effect='read')\n"
        "def count(text):\n"
        "    if len(text) != len(set(text)):\n"
        "        warn(f'{len(text)} in all, {len(set(text))} distinct')\n"
        "    return len(text)\n"
        "def workflow():\n"
        "    return for_each(['a.txt'], lambda path: count(read_file(path)))\n"
    )
    (workspace / "a.txt").write_text("aab")
    run = openprogram.run(draft)
    assert run.warnings == openprogram.rerun(run.id).warnings == ["3 in all, 2 distinct"]
    (workspace / "a.txt").write_text("abc")
    assert openprogram.rerun(run.id).warnings == []


def test_warning_of_a_plan_that_was_repaired_is_gone(planning):
    assert planning.do("Count", fenced("warn('Unsure')\n    return 1 / 0"), fenced("return 1")).warnings == []


def test_doubt_line_is_a_comment(planning):
    assert planning.do("Count", fenced("return 1", top="# doubt: Pairs count once")).warnings == []


def test_plan_that_was_stored_with_its_doubt_keeps_it(planning, monkeypatch):
    write_plan = host_planning.write_plan

    def with_a_doubt(run, attempt, *rest):
        attempt.warnings = ("The Planner has a doubt: pairs",)
        return write_plan(run, attempt, *rest)

    monkeypatch.setattr(host_planning, "write_plan", with_a_doubt)
    planning.do("Count", fenced("return 1", top="# doubt: pairs"), plan_only=True)
    run = planning.resume()
    assert (run.result, run.warnings) == (1, ["The Planner has a doubt: pairs"])


def test_warn_on_an_event_loop_is_no_blocking_call(workspace):
    async def main():
        async with Runtime() as runtime:
            warn("Unsure")
        return runtime.warnings

    assert asyncio.run(main()) == ["Unsure"]


def test_outside_a_run_it_is_a_python_warning(workspace):
    with pytest.warns(UserWarning, match="Unsure"):
        warn("Unsure")
    assert openprogram.list_runs() == []
    with pytest.raises(TypeError):
        warn(3)


def test_saved_package_keeps_its_warning(planning):
    planning.do("Count", fenced("warn('Unsure')\n    return llm('go')"))
    assert save_run("r", "count", {}).commit
    assert "import agentic_function, llm, warn" in source_files("count")["workflow.py"]


def test_warning_that_something_is_missing_leaves_the_run_incomplete(planning):
    run = planning.do("Count", fenced("warn('b.txt is not read', missing='plan')\n    return llm('go')"))
    assert (run.status, run.result) == ("incomplete", "GO")
    assert [(entry["kind"], entry["message"]) for entry in run.missing] == [("plan", "b.txt is not read")]
    assert "openprogram amend r" in status_lines(run)[-1]
    assert planning.amend("Read it too", fenced("return llm('go')")).status == "completed"


def test_unknown_kind_of_missing_thing_is_refused():
    with pytest.raises(ValueError, match="file, page, value, plan"):
        warn("Unsure", missing="row")


def test_better_model_is_offered_once_and_only_where_that_is_printed(planning, cli):
    run = planning.do("Count", fenced("warn('Unsure')\n    return llm('go')"))
    assert not better_model_line(replace(run, warnings=[]))
    for role in ("model", "planner_model"):
        assert not better_model_line(replace(run, settings=replace(run.settings, **{role: "openai:large"})))
    assert cli("show", "r", "--json").json["status"] == "completed"
    assert ["local:OWNER/REPO/FILE.gguf" in cli("show", "r").stdout for _ in range(2)] == [True, False]
