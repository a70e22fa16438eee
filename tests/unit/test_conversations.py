import json
import sqlite3

import pytest

from openprogram import Runtime, agent, ask_user, llm, scripted, tool
from openprogram.errors import ContextOverflow, InputNeeded, ModelError, PermissionDenied, Refused
from openprogram.testing import ScriptedModel, tool_call

pytestmark = pytest.mark.usefixtures("workspace")


@tool(effect="read")
def double(number: int) -> int:
    return number * 2


def said(request):
    return [(message.role, message.text) for message in request.messages]


def test_a_history_holds_tool_calls_and_survives_json():
    history = []
    with scripted([tool_call("double", number=2), "double(3)", "<think>easy</think>4"]) as first:
        agent("Twice 2?", [double], history=history, system="Be brief")
    history = json.loads(json.dumps(history))
    with scripted(["many", "8"]) as second:
        assert llm("And again?", history=history, system="Be kind", output=int) == 8
    assert [(turn["role"], turn["content"]) for turn in history] == [
        ("user", "Twice 2?"),
        ("assistant", ""),
        ("tool", "4"),
        ("assistant", "4"),
        ("user", "And again?"),
        ("assistant", "8"),
    ]
    assert second.requests[0].messages[1:4] == first.requests[1].messages[1:]
    assert second.requests[0].messages[0].text.startswith("Be kind")


def test_a_failed_turn_leaves_the_history_as_it_was():
    history = [{"role": "user", "content": "Hi", "sent": "9:00"}, {"role": "assistant", "content": "Hello"}]
    with scripted([tool_call("double", number=2), ModelError("no")]), pytest.raises(ModelError):
        agent("Go", [double], history=history)
    assert len(history) == 2


def test_each_turn_stores_only_what_is_new(home):
    history, model = [], ScriptedModel(lambda prompt: "r" * 1000)
    for number in range(12):
        with Runtime(model=model):
            llm(f"{number:02}" * 500, history=history)
    sizes = sqlite3.connect(home / "journal.db").execute("SELECT SUM(LENGTH(input || outcome)) FROM calls GROUP BY run")
    assert (len(model.requests[-1].messages), len(set(sizes))) == (23, 1)


@pytest.mark.parametrize("ask", [llm, lambda prompt, **options: agent(prompt, [double], **options)])
def test_a_history_beyond_the_context_is_sent_in_part_and_that_is_missing(ask):
    history = [{"role": role, "content": str(number)} for number in range(4) for role in ("user", "assistant")]
    with scripted([ContextOverflow("too long"), "ok"]) as model:
        ask("Go", history=history)
    assert [text for _, text in said(model.requests[1])] == ["2", "2", "3", "3", "Go"]
    assert (len(history), "oldest turns" in model.run.missing[0]["message"]) == (10, True)


@pytest.mark.parametrize(
    ("history", "words"),
    [
        ("Hello", "must be a list"),
        ((), "must be a list"),
        (["Hello"], r"history\[0\] is not a turn"),
        ([("user", "Hello")], "not a turn"),
        ([{"role": "human", "content": "Hello"}], "not a turn"),
        ([{"role": "user", "text": "Hello"}], "not a turn"),
        ([{"role": "user", "content": [{"type": "text"}]}], "not a turn"),
        ([{"role": "tool", "content": "4", "tool_call_id": "a"}], "cut it just before"),
        (
            [{"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}]}],
            "separated",
        ),
    ],
)
def test_a_history_of_another_shape_is_refused(history, words):
    with scripted([]), pytest.raises((TypeError, ValueError), match=words):
        llm("Go", history=history)


@pytest.mark.parametrize(("model", "words"), [(["openai:a", "openai:b"], "fallback="), (object(), "its own client")])
def test_a_model_that_is_no_name_is_refused(model, words):
    with scripted([]):
        for use in (llm, agent, lambda prompt, model: Runtime(model=model)):
            with pytest.raises(TypeError, match=words):
                use("Go", model=model)


@pytest.mark.parametrize(("answer", "refunds", "result"), [("yes", [7], "refunded"), ("no", [], "declined")])
def test_an_agent_waits_for_approval_and_is_told_of_a_no(answer, refunds, result):
    made = []

    @tool(effect="once", approve=True)
    def refund(order: int) -> str:
        made.append(order)
        return "refunded"

    model, history = ScriptedModel(lambda prompt: tool_call("refund", order=7) if prompt == "Go" else prompt), []
    with pytest.raises(InputNeeded), Runtime(model=model, run_id="run") as run:
        agent("Go", [refund], history=history)
    [entry] = run.pending
    assert ("refund" in str(entry), "7" in str(entry), made, history) == (True, True, [], [])
    for _ in range(2):
        with Runtime(model=model, run_id="run", answers={entry["id"]: answer}):
            assert result in agent("Go", [refund])
    assert (made, len(model.prompts)) == (refunds, 2)


def test_a_declined_direct_call_raises():
    send = tool(approve=True)(lambda to: pytest.fail("it ran"))
    with pytest.raises(InputNeeded), Runtime(run_id="run") as run:
        send("ana")
    with Runtime(run_id="run", answers={run.pending[0]["id"]: "no"}), pytest.raises(PermissionDenied, match="declined"):
        send("ana")


def test_an_answer_for_an_unknown_run_or_question_is_refused():
    with pytest.raises(InputNeeded), Runtime(run_id="run"):
        ask_user("Refund?")
    for run_id in ("run", "other"):
        with pytest.raises(Refused, match=r"99|no run"), Runtime(run_id=run_id, answers={99: "yes"}):
            pytest.fail("it started")
