"""Agents and goals on misbehaving models, through a Runtime, the real SDKs and the mock."""

import asyncio
import functools
import itertools
import json
import re

import pytest
from pydantic import BaseModel
from support.provider import Answer, Call, Error, call

from openprogram import Runtime, agent, agentic_function, aio, conditional, for_each, goal, llm, tool
from openprogram.errors import (
    AgentLimitReached,
    BudgetSpent,
    ContextOverflow,
    GoalNotMet,
    JudgmentError,
    ModelError,
    OutputError,
    ProviderUnavailable,
    Refused,
)
from openprogram.testing import scripted, tool_call
from openprogram.tools import CommandResult

pytestmark = pytest.mark.usefixtures("workspace")


@tool(effect="read")
def double(number: int) -> int:
    return number * 2


@tool(effect="read")
def page(number: int, size: int = 6000, note: str = "") -> str:
    return f"page {number} " + "word " * (size // 5) + f"end {number}"


def test_each_bad_call_gets_its_error_and_the_others_go_on(serve, model):
    calls = [
        Call("made up!", {}),
        Call("double", '{"number": 1'),
        Call("double", {"number": "many"}),
        Call("double", "[3]"),
        Call("double", {"number": 1, "extra": 2}),
        Call("double", "[" * 100_000),
        Call("double", {"number": 21}),
    ]
    mock = serve([Answer(calls=calls), "done"])
    with Runtime(model=model):
        assert agent("Go", [double]) == "done"
    expected = ["no tool 'made up!'", '{"number": 1', "valid integer", "JSON object", "extra", "not valid JSON", "42"]
    assert [words in result for words, result in zip(expected, mock.requests[1].results, strict=True)] == [True] * 7


def test_each_result_reaches_its_own_call_whatever_the_ids(serve):
    turns = [[Call("double", {"number": n}, id_) for n, id_ in enumerate(["", "", "same", "same"], n)] for n in (1, 5)]
    mock = serve([*(Answer(calls=calls) for calls in turns), "done"])
    with Runtime():
        agent("Go", [double])
    messages = mock.requests[-1]["messages"]
    asked = {
        c["id"]: json.loads(c["function"]["arguments"])["number"] for m in messages for c in m.get("tool_calls", [])
    }
    answered = {asked[m["tool_call_id"]]: m["content"] for m in messages if m["role"] == "tool"}
    assert answered == {n: str(n * 2) for n in range(1, 9)}


def test_a_cut_off_reply_is_no_answer_verdict_or_call(serve, model, workspace):
    write = Call("write_file", {"path": "a.txt", "text": "half"})
    verdicts = [Answer("YES", cut_off=True)] * 2  # the second has no limit of ours
    serve([Answer("The first", cut_off=True), *verdicts, Answer(calls=[write], cut_off=True)])
    with Runtime(model=model, allow=["write"]):
        for use in (lambda: llm("Go"), lambda: conditional("It holds", "text"), lambda: agent("Go")):
            with pytest.raises(ModelError, match="cut off"):
                use()
    assert not (workspace / "a.txt").exists()


@pytest.mark.parametrize("reply", [Answer(reasoning="NO, or is it?"), "<think>NO, or is it?</think>", "<think>NO, or"])
def test_reasoning_alone_is_neither_a_no_nor_an_empty_result(serve, model, reply):
    serve(lambda request: reply)
    with Runtime(model=model):
        for use in (lambda: llm("Go"), lambda: agent("Go", [double]), lambda: conditional("It holds", "text")):
            with pytest.raises((ModelError, JudgmentError)):
                use()


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>\n{"name": "double", "arguments": {"number": 2}}\n</tool_call>',
        '<think>Hmm.</think>{"name": "double", "parameters": {"number": 2}}',
        '```json\n{"arguments": {"number": 2}, "name": "double"}\n```',
        '[{"type": "function", "function": {"name": "double", "arguments": "{\\"number\\": 2}"}}]',
        "{'tool': 'double', 'args': {'number': 2}}",
        '<function=double>{"number": 2}</function>',
        '<function_calls>\n<invoke name="double">',
        '[TOOL_CALLS]double{"number": 2}',
        "<｜tool▁calls▁begin｜>double",
        "<|channel|>commentary to=functions.double",
        "double(number=2)",
        "```python\ndouble(2)\n```",
        'Thought: easy.\nAction: double\nAction Input: {"number": 2}',
        "<double><number>2</number></double>",
    ],
)
def test_a_call_written_as_text_is_never_the_answer(serve, text):
    mock = serve([text, call("double", number=2), "4", text, text])
    with Runtime():
        assert agent("Go", [double]) == "4"
        with pytest.raises(AgentLimitReached) as limit:
            agent("Go again", [double], max_iterations=2)
    assert "written as text" in mock.prompts[1]
    assert limit.value.result == ""


class Command(BaseModel):
    name: str
    arguments: dict[str, int]


@pytest.mark.parametrize(
    "text",
    [
        "I called double(number=2) and got 4.",
        "The parser looks for `<tool_call>` and for <tool_call> tags in prose.",
        '{"name": "Ada", "parameters": {"age": 36}}',
        '{"name": "double", "calls": 3}',
        '{"name": "triple", "arguments": {"number": 2}}',
        'Qwen writes <tool_call>{"name": "double", "arguments": {"number": 2}}</tool_call> for that.',
        '<tool_call>{"name": "double", "arguments": {}}</tool_call> is how Qwen would write it.',
        'Send this:\n```json\n{"name": "double", "arguments": {"number": 2}}\n```\nIt gives 4.',
        "The log says:\nAction: double\nAction Input: 2\nand then stops.",
        "The closing tag is </think>",
        "End your reasoning with </think>\nand then answer.",
        "```\n</think>\n```",
        "<think> opens the reasoning.",
        "It writes <think>a</think>\nand then the answer.",
    ],
)
def test_an_answer_may_talk_about_tools(serve, text):
    serve([text, '{"name": "double", "arguments": {"number": 2}}'])
    with Runtime():
        assert agent("Go", [double]) == text
        assert agent("Describe a call", [double], output=Command).arguments == {"number": 2}


def test_an_answer_that_ends_with_a_call_is_no_answer():
    text = 'Let me check.\n```json\n{"arguments": {"number": 2}, "name": "double"}\n```'
    with scripted([text, "4"]) as model:
        assert agent("Go", [double]) == "4"
    assert "did not run" in model.prompts[1]


@pytest.mark.parametrize(
    "reply",
    ["<think>a </reasoning> b</think>\n4", "Hmm.\n</think>\n\n4", "So it is four.</think>4", " <THINK></THINK>4"],
)
def test_leading_reasoning_is_dropped(reply):
    with scripted([reply]):
        assert llm("Go") == "4"


def test_a_call_that_cannot_start_is_a_failed_call_in_the_graph():
    calls = [tool_call("triple"), tool_call("double", number="many"), tool_call("double", number=1)]
    events = []
    with scripted([[*calls, tool_call("run_command", command="true")], "done"], on_event=events.append):
        agent("Go", [double, "run_command"])
    ended = [event.call for event in events if event.type == "end" and event.call.kind == "tool"]
    assert [(call.name, call.state) for call in ended] == [
        ("triple", "failed"),
        ("double", "failed"),
        ("double", "done"),
        ("run_command", "failed"),
    ]
    assert (ended[1].prompt, "valid integer" in ended[1].error.message) == ({"number": "many"}, True)


def test_typed_output_is_asked_for_again_once(serve, model):
    serve(['{"final_value": ["x"]}', '{"final_value": [1, 2]}', "many", call("double", number=1)])
    with Runtime(model=model):
        assert llm("Count", output=list[int]) == [1, 2]
        with pytest.raises(OutputError):
            agent("Count", [double], output=int)


def test_an_image_reaches_the_model(serve, model, workspace):
    (workspace / "猫 1.png").write_bytes(b"\x89PNG\r\n")
    mock = serve(["a cat"])
    with Runtime(model=model):
        assert llm("What is it?", images=["猫 1.png"]) == "a cat"
    assert "iVBORw0K" in json.dumps(mock.requests[0])
    assert mock.prompts == ["What is it?"]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("start " + "x" * 5_000_000 + " end", r"^start x+\n\[\.\.\. \d+ characters cut \.\.\.\]\nx+ end$"),
        ("\x1b[2Jred\x00\udcff", r"^\\x1b\[2Jred\\x00\\udcff$"),
        ("\x00" * 1_000_000, "characters cut"),
        (b"\x89PNG\xff" * 200_000, "1000000 bytes of binary data"),
        ("café\r\n".encode(), "^café\r\n$"),
        (list(range(50_000)), r"(?s)^\[0, 1, .*49999\]$"),
    ],
    ids=["huge", "escapes", "many escapes", "binary", "text as bytes", "long list"],
)
def test_any_result_is_shown_as_bounded_text(serve, value, words):
    values = iter([value])
    mock = serve([call("dump"), "done"])

    @tool(effect="read")
    def dump():
        return next(values)

    with Runtime():
        agent("Go", [dump])
    assert len(mock.prompts[1]) <= 31_000
    assert re.search(words, mock.prompts[1])


@agentic_function
def 总结(text: str) -> str:
    return text.upper()


@agentic_function
def takes_a_run(run: Runtime) -> str:
    return run.id


def test_a_module_s_odd_functions_do_not_break_its_agents(serve):
    def reply(request):
        name = next(t["function"]["name"] for t in request["tools"] if "总结" in t["function"]["description"])
        return request.prompt if request.results else call(name, text="hi")

    mock = serve(reply)
    with Runtime():
        assert agent("Go") == "HI"
        with pytest.raises(TypeError, match="takes_a_run cannot be a tool"):
            agent("Go", [takes_a_run])
        with pytest.raises(ValueError, match="Two tools are named"):
            agent("Go", [lambda: 1, lambda: 2])
    assert "takes_a_run" not in mock.requests[0].tools


def test_a_wrapper_of_a_used_tool_is_not_bypassed(serve):
    mock = serve(["first", call("double", number=2), "done"])
    with Runtime():
        agent("Go", [double])
        agent("Go", [functools.wraps(double)(lambda number: double(number) + 1)])
    assert mock.requests[-1].results == ["5"]


def reader(pages, limit, **arguments):
    """A model that reads so many pages, and a server that takes `limit` characters."""
    numbers = itertools.count(1)

    def reply(request):
        if len(json.dumps(request)) > limit:
            return Error(400, "prompt is too long", "context_length_exceeded")
        number = next(numbers)
        assert number == 1 or request.prompt.endswith(f"end {number - 1}"), "the newest result is missing"
        return call("page", number=number, **arguments) if number <= pages else "read"

    return reply


@pytest.mark.parametrize(
    ("pages", "arguments"),
    [(12, {}), (12, {"size": 10, "note": "long " * 2000}), (60, {"size": 350}), (3, {"size": 100_000})],
    ids=["long results", "long arguments", "many short results", "results larger than the context"],
)
def test_a_long_agent_stays_within_the_context_and_replays(serve, monkeypatch, pages, arguments):
    monkeypatch.setenv("OPENPROGRAM_CONTEXT_TOKENS", "6000")
    mock = serve(reader(pages, 24_000, **arguments))
    for _ in range(2):
        with Runtime(run_id="long"):
            assert agent("Read it all", [page], max_iterations=100) == "read"
        assert len(mock.requests) == pages + 1
    assert mock.requests[-1]["messages"][0]["content"] == "Read it all"


def test_an_overflow_is_trimmed_away_learnt_from_and_replayed(serve, model):
    mock = serve(reader(20, 30_000))
    for _ in range(2):
        with Runtime(model=model, run_id="overflow"):
            assert agent("Read it all", [page], max_iterations=30) == "read"
        assert len(mock.requests) == 21 + 1


def test_an_overflow_that_trimming_cannot_cure_is_an_error(serve):
    mock = serve(itertools.chain([call("page", number=1)], itertools.repeat(Error(413))))
    with Runtime(), pytest.raises(ContextOverflow):
        agent("Read", [page])
    assert len(mock.requests) < 10


def test_results_of_one_turn_share_the_context_even_after_a_long_prompt(serve, monkeypatch):
    monkeypatch.setenv("OPENPROGRAM_CONTEXT_TOKENS", "16000")
    sizes = [25_000, 25_000, 500]
    mock = serve([Answer(calls=[Call("page", {"number": 1, "size": size}) for size in sizes]), "done"])
    with Runtime():
        agent("task " * 6000, [page])
    first, second, short = mock.requests[1].results
    assert min(len(first), len(second)) > 3000
    assert "cut" not in short


@pytest.mark.parametrize("words", [1200, 5000], ids=["a little", "much"])
def test_a_prompt_cut_in_silence_is_an_overflow_and_is_asked_again(serve, words):
    counted = [2048]
    serve(lambda request: Answer(f"saw {counted[0]}", input_tokens=counted[0]))
    with pytest.raises(ContextOverflow), Runtime(model="openai:mock", run_id="r"):
        llm("some words " * words)
    counted[0] = 11_003
    with Runtime(model="openai:mock", run_id="r"):
        assert llm("some words " * words) == "saw 11003"


def test_requests_under_way_do_not_overshoot_max_cost(serve):
    serve(lambda request: Answer("ok", input_tokens=10, output_tokens=4000))  # 4 cents
    with pytest.raises(BudgetSpent), Runtime(model="openai:gpt-4o", max_cost=0.15) as run:
        for_each(range(30), lambda number: llm(f"say {number}"))
    assert (run.usage.model_requests, run.usage.cost < 0.15) == (3, True)


def test_a_judge_that_is_sent_a_schema_is_asked_for_json(serve):
    mock = serve(['{"verdict": "YES", "reason": "so", "formula": ""}'])
    with Runtime(model="openai:mock"):
        assert conditional("It is kind", "Begin with YES or NO.", lambda: 1) == 1
    assert mock.requests[0].prompt.count("Begin with") == mock.requests[0].prompt.count("in JSON") == 1


def test_a_stream_that_breaks_off_is_reset(serve, model):
    serve([Answer("The first try goes nowhere", break_off=True), Answer("The second is whole", reasoning="private")])
    pieces, events = [], []
    with Runtime(model=model, on_event=events.append):
        llm("Go", on_text=pieces.append, on_reset=pieces.clear)
    kinds = [event.type for event in events if event.type in ("text", "reset")]
    assert ("".join(pieces), kinds[0], kinds.count("reset")) == ("The second is whole", "text", 1)


def test_a_cancelled_task_closes_its_connection():
    async def main():
        connections = asyncio.Queue()
        server = await asyncio.start_server(lambda *streams: connections.put_nowait(streams), "127.0.0.1", 0)
        patch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1")
        patch.setenv("OPENAI_API_KEY", "mock")
        async with server, Runtime(model="openai:mock"):
            task = asyncio.create_task(aio.llm("Go"))
            reader, writer = await connections.get()
            await reader.readuntil(b"Go")
            task.cancel()
            await asyncio.wait_for(reader.read(), 30)
            writer.close()
            await asyncio.wait([task])
        return task.cancelled()

    with pytest.MonkeyPatch.context() as patch:
        assert asyncio.run(main())


def test_a_retried_request_is_recorded_once(serve, model):
    failures = [Error(429, retry_after=0), Error(500), Error(529), Answer("half of it", break_off=True)]
    mock = serve([*failures, Answer("whole", input_tokens=7, output_tokens=3)])
    for _ in range(2):
        with Runtime(model=model, run_id="retried") as run:
            assert llm("Go") == "whole"
        assert (len(mock.requests), run.usage.model_requests, run.usage.input_tokens) == (5, 1, 7)


@pytest.mark.parametrize("failure", [Error(401), Error(429, "No credit.", "insufficient_quota")])
def test_a_bad_key_or_no_quota_stops_the_run_and_it_resumes(serve, model, failure):
    mock = serve([call("double", number=1), failure, "two"])
    with pytest.raises(ProviderUnavailable, match="resume"), Runtime(model=model, run_id="stopped") as run:
        for _ in range(3):
            with pytest.raises(ProviderUnavailable):
                agent("Go", [double])
    assert (run.status, len(mock.requests)) == ("failed", 2)
    with Runtime(run_id="stopped"):
        assert agent("Go", [double]) == "two"
    assert len(mock.requests) == 3


def test_max_cost_pauses_a_run_and_needs_a_known_price(serve):
    mock = serve(lambda request: Answer("ok", input_tokens=100_000, output_tokens=1000))
    with pytest.raises(BudgetSpent), Runtime(model="openai:gpt-4o", max_cost=0.5) as run:
        for number in range(9):
            llm(f"Prompt {number}")
    assert (len(mock.requests), run.usage.cost) == (2, pytest.approx(0.52))
    with Runtime() as run:
        llm("Go")
    assert run.usage.cost is None
    with pytest.raises(Refused, match="unknown"), Runtime(max_cost=1):
        llm("Go")


def claimant(first_calls):
    """An agent that makes these calls and then only claims success, and a judge that believes all but a failure."""
    calls = iter([Answer(calls=first_calls)])

    def reply(request):
        if request.tools:
            return next(calls, "All the tests pass.")
        return "NO. Two tests are red." if "2 failed" in request.prompt else "YES"

    return reply


@pytest.mark.parametrize("later_calls", [0, 200])
def test_a_claim_after_a_failed_command_passes_in_no_round(serve, later_calls):
    @tool
    def run_command(command: str) -> CommandResult:
        return CommandResult(1, "." * 50_000 + "\n2 failed", "")

    calls = [Call("run_command", {"command": "pytest"}), *(Call("page", {"number": n}) for n in range(later_calls))]
    mock = serve(claimant(calls))
    with Runtime(), pytest.raises(GoalNotMet) as error:
        goal("Fix the tests", "The tests pass", tools=[run_command, page], max_rounds=3)
    assert error.value.result == "All the tests pass."
    assert "Two tests are red." in mock.prompts[-2]
    assert '"exit_code": 1' in mock.requests[-1].transcript
    assert len(mock.prompts[-1]) < 16_000


def test_the_judge_is_told_when_no_command_backs_a_claim():
    with scripted(["The tests pass.", "NO"], tools={"run_command": None}) as model, pytest.raises(GoalNotMet):
        goal("Fix the tests", "The tests pass", max_rounds=1)
    assert "No command was run." in model.prompts[-1]


@pytest.mark.parametrize(
    "text",
    [
        "I will do it now.\ndouble(number=2)",
        'Doing it: {"name": "double", "arguments": {"number": 2}}',
    ],
)
def test_a_call_among_prose_is_no_answer(text):
    with scripted([text, text, "4"]):
        assert agent("Go", [double]) == "4"


def test_an_example_in_python_stands_when_the_model_repeats_it():
    text = "Use this line:\n```python\ndouble(2)\n```"
    with scripted([text, text]):
        assert agent("How?", [double]) == text
