import asyncio
import sys
from typing import Literal

import pydantic
import pytest

from openprogram import Runtime, agent, agentic_function, goal, llm, run, scripted, tool
from openprogram.errors import AgentLimitReached, GoalNotMet, ModelError, OutputError, Refused
from openprogram.testing import UnscriptedCall, tool_call
from openprogram.tools import read_file


class Invoice(pydantic.BaseModel):
    total: int


@agentic_function
def shout(text: str) -> str:
    """Say it louder."""
    return text.upper()


@agentic_function(as_tool=False)
def private():
    return agent("inner")


@agentic_function
def outer():
    return agent("outer")


def offered(request):
    return {spec.name for spec in request.tools}


def test_prompt_is_sent_unchanged_as_the_last_message():
    with scripted(['{"total": 1}']) as model:
        llm("  exact {text}\n", system="Be brief", output=Invoice)
    assert model.prompts == ["  exact {text}\n"]


@pytest.mark.parametrize(
    ("kind", "reply", "value"),
    [
        (Invoice, 'Here:\n```json\n{"total": 3}\n```', Invoice(total=3)),
        (list[int], "The list is [1, 2].", [1, 2]),
        (Literal["red", "blue"], "blue", "blue"),
        (int, "<think>7?</think>8", 8),
    ],
)
def test_output_returns_that_type(kind, reply, value):
    with scripted([reply]):
        assert llm("ask", output=kind) == value


def test_invalid_output_is_asked_again_once():
    with scripted(["many", "4", "many", "lots"]) as model:
        assert llm("count", output=int) == 4
        with pytest.raises(OutputError):
            llm("count", output=int)
    assert len(model.prompts) == 4


@pytest.mark.parametrize("reply", [" ", "<think>only this</think>", "<think>never closed"])
def test_reply_without_an_answer_is_an_error(reply):
    with scripted([reply]), pytest.raises(ModelError):
        llm("ask")


def test_unscripted_call_fails():
    with scripted([]), pytest.raises(UnscriptedCall, match="surprise"):
        llm("surprise")


def test_default_tools_follow_permissions_the_module_and_the_call_stack(workspace):
    with scripted(["done"] * 2) as reading:
        outer()
        private()
    with scripted(["done"], allow=["write"]) as writing:
        agent("edit")
    assert offered(reading.requests[0]) >= {"list_files", "read_file", "search_files", "shout"}
    assert not offered(reading.requests[0]) & {"write_file", "edit_file", "run_command", "private"}
    assert offered(reading.requests[1]) - offered(reading.requests[0]) == {"outer"}
    assert offered(writing.requests[0]) >= {"write_file", "edit_file"}


def test_agent_sees_results_and_errors_of_its_tools(workspace):
    (workspace / "a.txt").write_text("secret word")
    calls = [tool_call("read_file", path="a.txt"), tool_call("read_file", path="../x"), tool_call("shout", text="hi")]
    with scripted([calls, "done"]) as model:
        assert agent("look") == "done"
    results = model.requests[1].messages[-3:]
    assert [message.is_error for message in results] == [False, True, False]
    assert (results[0].text, results[2].text) == ("secret word", "HI")


def test_agent_out_of_iterations_carries_its_last_result():
    with scripted(lambda _: tool_call("shout", text="again")) as model, pytest.raises(AgentLimitReached) as caught:
        agent("loop", ["shout"], max_iterations=3)
    assert (len(model.prompts), caught.value.result) == (3, "AGAIN")


def test_goal_judge_sees_tool_results_and_its_reason_feeds_the_next_round():
    @tool(effect="read")
    def tests() -> str:
        return "2 tests FAILED"

    with scripted([tool_call("tests"), "All green", "NO, two still fail", "Fixed", "YES"]) as model:
        assert goal("Fix it", "The tests pass", tools=[tests]) == "Fixed"
    assert "2 tests FAILED" in model.prompts[2]
    assert "two still fail" in model.prompts[3]


def test_goal_out_of_rounds_carries_its_last_result():
    with scripted(["one", "two"]), pytest.raises(GoalNotMet) as caught:
        goal("Try", lambda _: False, tools=[], max_rounds=2)
    assert caught.value.result == "two"


def test_scripted_replaces_tools():
    with scripted([], tools={"read_file": lambda path: f"text of {path}"}):
        assert read_file("a.txt") == "text of a.txt"


def test_api_works_in_an_event_loop_and_in_its_threads():
    async def main():
        with scripted(str.upper) as model:
            return llm("a"), await asyncio.to_thread(llm, "b"), model.run.usage.model_requests

    with pytest.warns(RuntimeWarning, match="blocking call"):
        assert asyncio.run(main()) == ("A", "B", 2)


def test_function_outside_any_run_opens_one(cli):
    assert shout("alone") == "ALONE"
    [stored] = cli("runs", "--json").json
    assert (stored["status"], stored["target"]) == ("completed", __file__)


def test_run_executes_a_draft_in_a_worker(cli):
    ended = run(cli.draft("def workflow(task, times: int = 1):\n    return task * times"), "ab", arguments={"times": 2})
    assert (ended.status, ended.result) == ("completed", "abab")


def test_run_is_not_callable_from_workflow_code(cli):
    inner = cli.draft("def workflow(): pass")
    with Runtime(), pytest.raises(Refused, match="workflow code"):
        agentic_function(lambda: run(inner))()
    draft = cli.draft("import openprogram\ndef workflow():\n    openprogram.run('x.py')", "outer.py")
    assert "workflow code" in cli("run", draft, "--json").json["error"]["message"]


def test_author_side_loads_no_host_module_and_no_library():
    import subprocess

    code = "import sys, openprogram.agentic_programming, openprogram.tools, openprogram.testing; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"openprogram.host", "openprogram.journal", "pydantic", "openai", "rich"} & set(loaded)


def test_a_tools_corrected_result_gets_its_annotated_type(workspace):
    @tool(effect="read")
    def invoice() -> Invoice:
        return Invoice(total=1)

    with Runtime(run_id="run"):
        invoice()
    with Runtime(run_id="run", set={0: {"total": 2}}):
        assert invoice() == Invoice(total=2)


def test_a_built_in_tool_that_is_named_is_recorded_once(workspace):
    (workspace / "a.txt").write_text("word")
    events = []
    with scripted([tool_call("search_files", regex="word"), "done"], on_event=events.append):
        agent("Look", ["search_files"])
    assert [event.call.name for event in events if event.type == "end" and event.call.kind == "tool"] == [
        "search_files"
    ]
