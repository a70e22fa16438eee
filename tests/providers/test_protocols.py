"""What is sent to a hosted model, and what is made of its reply."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from pydantic import BaseModel, Field, TypeAdapter
from support.provider import KEY, Answer, Call, Error, Raw

from openprogram.core.protocol import Image, Message, ToolCall, ToolSpec
from openprogram.errors import ContextOverflow, ModelError, Refused
from openprogram.models import Control, open_provider

READ = ToolSpec("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def claude(*blocks, stop="end_turn", **usage):
    start = {"id": "msg", "content": [], "model": "mock", "usage": {"input_tokens": 1, "output_tokens": 0, **usage}}
    events = [{"type": "content_block_start", "index": n, "content_block": block} for n, block in enumerate(blocks)]
    end = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 0}}
    return Raw([{"type": "message_start", "message": start}, *events, end, {"type": "message_stop"}])


def part(name=None, arguments=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def followed_up(reply):
    """The conversation after each of the reply's calls got a result."""
    return [
        Message("user", "Hello"),
        Message("assistant", reply.text, reply.tool_calls, opaque=json.loads(json.dumps(reply.opaque))),
        *(Message("tool", "", tool_call_id=call.id, is_error=True) for call in reply.tool_calls),
    ]


@pytest.mark.parametrize(("model", "plain"), [("openai:mock", False), ("openai:mock", True), ("anthropic:mock", False)])
def test_text_and_counts_arrive_streamed_or_not(serve, complete, model, plain):
    text = "你好\u2028 wörld 🙂\n"
    mock = serve([Answer(text, reasoning="Hmm.", plain=plain, input_tokens=70, cached_tokens=50, output_tokens=9)])
    pieces = []
    reply = complete(model, control=Control(on_text=pieces.append))
    assert (reply.text, "".join(pieces), reply.input_tokens, reply.output_tokens) == (text, text, 70, 9)
    assert mock.requests[0]["stream"] is True
    assert mock.prompts == ["Hello"]


def test_threads_get_their_own_replies(serve, complete, model):
    serve(lambda request: request.prompt.upper())
    complete(model)
    prompts = [f"prompt {n}" for n in range(48)]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda p: complete(model, p).text, prompts)) == [p.upper() for p in prompts]


A, B = '{"path": "a"}', '{"path": "b"}'
TWO_CALLS = {
    "interleaved": [
        part("read", A[:5], index=0, id="x"),
        part("read", B[:5], index=1, id="y"),
        part(None, A[5:], index=0),
        part(None, B[5:], index=1),
    ],
    "no indexes": [part("read", A[:5], id="x"), part(None, A[5:]), part("read", B[:5], id="y"), part(None, B[5:])],
    "no ids or indexes": [part("read", A), part("read", B)],
    "no ids or indexes, in pieces": [part("read", ""), part(None, A), part("read", ""), part(None, B)],
    "one index": [part("read", A, index=0, id="x"), part("read", B, index=0, id="y")],
    "one index and one id": [part("read", A, index=0, id="x"), part("read", B, index=0, id="x")],
    "name repeated": [part("read", A[:5], index=0), part("read", A[5:], index=0), part("read", B, index=1)],
    "name in pieces": [part("re", "", index=0), part("ad", A, index=0), part("read", B, index=1)],
    "placeholder": [part("read", "{}", index=0), part(None, A, index=0), part("read", B, index=1)],
    "objects": [part("read", {"path": "a"}, index=0, id=1), part("read", {"path": "b"}, index=1, id=None)],
    "flat": [chunk(tool_calls=[{"name": "read", "arguments": A}, {"name": "read", "arguments": B}])],
    "no list": [chunk(tool_calls={"function": {"name": "read", "arguments": A}}), part("read", B)],
}


@pytest.mark.parametrize("shape", TWO_CALLS)
def test_tool_calls_are_told_apart_in_any_shape(serve, complete, shape):
    serve([Raw([*TWO_CALLS[shape], "[DONE]"])] * 2)
    calls = complete("openai:mock", tools=(READ,)).tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("read", A), ("read", B)]
    assert len({call.id for call in calls} - {""}) == 2
    assert complete("openai:mock", tools=(READ,)).tool_calls == calls


def test_an_id_from_an_earlier_turn_is_replaced(serve, complete, model):
    serve([Call("read", {}, id="call_0")] * 2)
    first = complete(model)
    assert first.tool_calls[0].id == "call_0"
    assert complete(model, followed_up(first)).tool_calls[0].id not in ("", "call_0")


def test_broken_calls_go_back_in_a_form_that_the_service_takes(serve, complete, model):
    calls = [Call("a.b c", "{oops", " "), Call("", "[1]", "x:1"), Call("read", '{"n": NaN}', "")]
    serve([Answer(calls=calls), "fine"])
    reply = complete(model)
    assert [call.arguments for call in reply.tool_calls] == ["{oops", "[1]", '{"n": NaN}']
    assert complete(model, followed_up(reply)).text == "fine"


@pytest.mark.parametrize(
    "raw",
    [
        Raw([chunk(content="ok"), "[DONE]"]),
        Raw([chunk("stop", content="ok")]),
        Raw([{"choices": []}, chunk(reasoning="no"), chunk("stop", content="ok"), {"choices": None, "usage": None}]),
        Raw([chunk("stop", content=[{"type": "thinking", "thinking": "no"}, {"type": "text", "text": "ok"}])]),
        Raw([{"choices": [{"message": {"content": "ok", "tool_calls": None}}]}, "[DONE]"]),
        Raw(body={"choices": [{"message": {"content": "ok"}}]}, content_type="text/event-stream"),
        Raw(body=f": hello\r\n\r\ndata:{json.dumps(chunk(content='ok'))}\r\n\r\ndata: [DONE]"),
    ],
)
def test_a_bent_reply_is_read_and_its_tokens_are_estimated(serve, complete, raw):
    serve([raw])
    notices = []
    reply = complete("openai:gpt-4o", "word " * 80, control=Control(on_notice=notices.append))
    assert (reply.text, reply.input_tokens, reply.warnings) == ("ok", 101, ())
    assert reply.cost > 0
    assert "estimated" in notices[0]


def test_halves_of_characters_do_no_harm(serve, complete):
    mock = serve([Raw([chunk(content="\ud83d"), chunk("stop", content="\ude42 \ud83d")])])
    assert complete("openai:mock", "caf\udce9").text == "🙂 \ufffd"
    assert mock.prompts == ["caf?"]


@pytest.mark.parametrize(
    ("model", "raw"),
    [
        ("openai:mock", Raw([chunk("stop", refusal="I will not.")])),
        ("openai:mock", Raw([chunk("content_filter", content="The first half")])),
        ("anthropic:mock", claude({"type": "text", "text": "Half"}, stop="refusal")),
    ],
)
def test_a_refusal_is_no_answer(serve, complete, model, raw):
    serve([raw])
    with pytest.raises(ModelError, match="declined"):
        complete(model)


@pytest.mark.parametrize(
    "name", ["response_format", "logprobs", "stream_options", "max_completion_tokens", "temperature"]
)
def test_a_parameter_rejected_by_name_is_dropped_for_good(serve, complete, name):
    mock = serve(lambda request: Error(400, f"Unsupported parameter: '{name}'") if name in request else "YES")
    for _ in range(2):
        assert complete("openai:mock", choices=("YES", "NO"), max_tokens=500, temperature=0).text == "YES"
    assert [name in request for request in mock.requests] == [True, True, False, False]
    assert mock.requests[-1].get("max_completion_tokens", mock.requests[-1].get("max_tokens")) == 500


@pytest.mark.parametrize("said", ["Invalid schema for response_format 'reply'", "Cannot find field $defs"])
def test_one_rejected_schema_does_not_cost_the_others_theirs(serve, complete, said):
    mock = serve([Error(400, said), Error(400, said), "1", "2", "3"])
    for kind in ("integer", "number", "integer"):
        complete("openai:mock", schema={"type": kind})
    assert ["response_format" in request for request in mock.requests] == [True, True, False, True, False]


class Paper(BaseModel):
    title: str
    year: int = Field(ge=1900)


class Loose(BaseModel):
    note: str = ""


def sent_format(request):
    """The schema of a request, and whether it is enforced."""
    if request.anthropic:
        return request.get("output_config", {}).get("format", {}).get("schema"), "output_config" in request
    return request["response_format"]["json_schema"]["schema"], request["response_format"]["json_schema"]["strict"]


@pytest.mark.parametrize(
    ("output", "strict_at"),
    [
        (Paper, "openai anthropic"),
        (list[Paper], "openai anthropic"),
        (Paper | None, "openai anthropic"),
        (int, "openai anthropic"),
        (Loose, "anthropic"),
        (dict[str, int], ""),
        (list[dict], ""),
        (tuple[int, str], ""),
        (object, ""),
    ],
)
def test_a_schema_is_strict_only_where_it_suits(serve, complete, model, output, strict_at):
    mock = serve(["null"])
    assert complete(model, schema=TypeAdapter(output).json_schema()).text == "null"
    assert sent_format(mock.requests[0])[1] == (model.partition(":")[0] in strict_at)


@pytest.mark.parametrize(
    ("asked", "value", "text"),
    [
        ({"schema": {"type": "array", "items": {"type": "string"}}}, ["é"], '["é"]'),
        ({"choices": ("a", "b")}, "b", "b: b"),
    ],
)
def test_a_value_that_is_no_object_comes_out_of_its_box(serve, complete, model, asked, value, text):
    serve(lambda request: json.dumps(dict.fromkeys(sent_format(request)[0]["properties"], value)))
    assert complete(model, **asked).text == text


def test_a_schema_never_keeps_a_compatible_server_from_calling_tools(serve, complete):
    mock = serve(["1"])
    complete("openai:mock", schema={"type": "integer"}, tools=(READ,))
    assert "response_format" not in mock.requests[0]


def test_choices_get_their_probabilities(serve, complete):
    odds = {"YES": math.log(0.6), " yes": math.log(0.1), "NO": math.log(0.25), "Maybe": math.log(0.05)}
    tokens = [{"token": token, "logprob": 0} for token in ('{"', "ver", "dict", '":"', "NO", '"}')]
    tokens[4]["top_logprobs"] = [{"token": token, "logprob": logprob} for token, logprob in odds.items()]
    boxed = {"message": {"content": '{"verdict":"NO"}'}, "logprobs": {"content": tokens}}
    serve([Answer("YES", logprobs=odds), Raw(body={"choices": [boxed]}), "YES", Answer("fix_b", logprobs={"fix": 0})])
    for _ in range(2):
        assert complete("openai:mock", choices=("YES", "NO")).probabilities == pytest.approx({"YES": 0.7, "NO": 0.25})
    assert complete("openai:mock", choices=("YES", "NO")).probabilities is None
    assert complete("openai:mock", choices=("fix_a", "fix_b")).probabilities is None


def test_images_are_sent_from_users_and_tools(serve, complete, model):
    mock = serve(["a cat"])
    call = ToolCall("c1", "read", "{}")
    complete(
        model,
        [
            Message("user", "Look", images=(Image("image/png", "AAAA"),)),
            Message("assistant", "", (call,)),
            Message("tool", "b.jpg", tool_call_id="c1", images=(Image("image/jpeg", "BBBB"),)),
        ],
    )
    sent = json.dumps(mock.requests[0])
    for kind, data in (("png", "AAAA"), ("jpeg", "BBBB")):
        assert f"data:image/{kind};base64,{data}" in sent or f'"data": "{data}", "media_type": "image/{kind}"' in sent


def test_thinking_goes_back_unchanged_and_in_its_place(serve, complete):
    content = [
        {"type": "thinking", "thinking": "First.", "signature": "signed:First."},
        {"type": "text", "text": "Reading."},
        {"type": "redacted_thinking", "data": "xyz"},
        {"type": "tool_use", "id": "t1", "name": "read", "input": {"path": "a"}},
    ]
    mock = serve([claude(*content, stop="tool_use"), Answer(reasoning="Second.", calls=[Call("read")]), "done"])
    second = complete("anthropic:mock", followed_up(complete("anthropic:mock", tools=(READ,))), tools=(READ,))
    complete("anthropic:mock", followed_up(second))
    assert mock.requests[1]["messages"][1]["content"] == content
    assert mock.requests[2]["messages"][1]["content"][0]["signature"] == "signed:Second."


def test_reasoning_goes_back_with_the_call_that_it_led_to(serve, complete):
    signed = part("read", A, index=0, id="x", extra_content={"signature": "s"})
    mock = serve([Raw([chunk(reasoning_content="Because."), signed, "[DONE]"]), "done"])
    complete("openai:mock", followed_up(complete("openai:mock")))
    turn = mock.requests[1]["messages"][1]
    assert (turn["reasoning_content"], turn["tool_calls"][0]["extra_content"]) == ("Because.", {"signature": "s"})


def test_pieces_of_openrouter_s_reasoning_go_back_as_one_block(serve, complete):
    pieces = [{"text": "Be"}, {"text": "cause."}, {"signature": "s"}]
    details = [chunk(reasoning_details=[{"type": "reasoning.text", "index": 0, **piece}]) for piece in pieces]
    mock = serve([Raw([*details, part("read", A, index=0, id="x"), "[DONE]"]), "done"])
    complete("openai:mock", followed_up(complete("openai:mock")))
    whole = {"type": "reasoning.text", "index": 0, "text": "Because.", "signature": "s"}
    assert mock.requests[1]["messages"][1]["reasoning_details"] == [whole]


@pytest.mark.parametrize("reasoning", ["", "Because."])
@pytest.mark.parametrize("is_wanted", [True, False])
def test_reasoning_is_sent_or_left_out_as_the_server_demands(serve, complete, reasoning, is_wanted):
    def reply(request):
        if not request.results:
            return Answer(calls=[Call("read")], reasoning=reasoning)
        is_sent = "reasoning_content" in request["messages"][1]
        return "done" if is_sent == is_wanted else Error(400, "Mind the `reasoning_content`.")

    serve(reply)
    assert complete("openai:mock", followed_up(complete("openai:mock"))).text == "done"


@pytest.mark.parametrize(
    "counts",
    [
        {"completion_tokens": 5, "total_tokens": 915},
        {"completion_tokens": 5, "completion_tokens_details": {"reasoning_tokens": 900}},
        {"completion_tokens": 905, "total_tokens": 915, "completion_tokens_details": {"reasoning_tokens": 900}},
    ],
)
def test_reasoning_tokens_are_counted_once(serve, complete, counts):
    serve([Raw([chunk("stop", content="ok"), {"usage": {"prompt_tokens": 10, **counts}}])])
    assert complete("openai:mock").output_tokens == 905


def test_an_agent_s_longest_request_that_is_rejected_in_unknown_words_may_be_an_overflow(serve, complete):
    serve([Call("read"), *[Error(400, "参数错误")] * 3, "ok", Error(400, "参数错误")])
    *start, result = followed_up(complete("openai:mock"))
    long = [*start, replace(result, text="x" * 50_000)]

    def error_for(messages):
        with pytest.raises(ModelError, match="参数错误") as raised:
            complete("openai:mock", messages)
        return raised.type

    assert [*map(error_for, (long, [*start, result], "x" * 50_000))] == [ContextOverflow, ModelError, ModelError]
    complete("openai:mock", "x" * 60_000)
    assert error_for(long) is ModelError


def test_anthropic_caches_system_prompts_and_conversations_with_tools(serve, complete):
    mock = serve(["a", "b"])
    messages = [Message("system", "Be brief."), Message("user", "Hello")]
    complete("anthropic:mock", messages)
    complete("anthropic:mock", messages, tools=(READ,))
    assert all("cache_control" in request["system"][0] for request in mock.requests)
    assert ["cache_control" in request for request in mock.requests] == [False, True]


@pytest.mark.parametrize(
    ("model", "cost"),
    [
        ("openai:gpt-4o", (400 * 2.5 + 600 * 1.25 + 100 * 10) / 1e6),
        ("anthropic:claude-haiku-4-5", (400 * 1 + 600 * 0.1 + 100 * 5) / 1e6),
        ("ollama:gpt-4o", 0),
        ("openai:my-own-model", None),
        ("openai:whisper-1", None),
    ],
)
def test_cached_tokens_cost_less_and_an_unknown_price_is_not_zero(serve, complete, model, cost):
    serve([Answer("ok", input_tokens=1000, cached_tokens=600, output_tokens=100)])
    assert complete(model).cost == pytest.approx(cost)
    assert open_provider(model).is_priced() == (cost is not None)


def test_writing_to_anthropic_s_cache_costs_more(serve, complete):
    serve([claude({"type": "text", "text": "ok"}, input_tokens=0, cache_creation_input_tokens=1000)])
    reply = complete("anthropic:claude-haiku-4-5")
    assert (reply.input_tokens, reply.cost) == (1000, pytest.approx(1000 * 1.25 / 1e6))


@pytest.mark.parametrize(
    ("prompt", "counted", "is_cut"),
    [
        ("some words " * 5000, 4096, True),
        ("很长的中文句子。" * 3000, 4096, True),
        ("some words " * 5000, 10_000, False),
        ("some words " * 500, 10, False),
        (("-" * 79 + "\n" + " " * 60) * 600, 2000, False),
    ],
    ids=["cut", "cut Chinese", "whole", "short with a made-up count", "few tokens for its length"],
)
def test_a_prompt_that_was_cut_in_silence_is_an_overflow(serve, complete, prompt, counted, is_cut):
    serve([Answer("ok", input_tokens=counted)])
    if is_cut:
        with pytest.raises(ContextOverflow, match="truncated"):
            complete("openai:mock", prompt)
    else:
        assert complete("openai:mock", prompt).text == "ok"


@pytest.mark.parametrize(
    ("model", "variable", "value"),
    [
        ("openai:mock", "OPENAI_API_KEY", " "),
        ("anthropic:mock", "ANTHROPIC_API_KEY", ""),
        ("openai:mock", "OPENAI_API_KEY", f"{KEY}\n{KEY}"),
        ("anthropic:mock", "ANTHROPIC_API_KEY", f"“{KEY}”"),
        ("openai:mock", "OPENAI_BASE_URL", "localhost:8000"),
        ("ollama:mock", "OLLAMA_HOST", "box:port"),
        ("openai:mock", "OPENPROGRAM_STALL_TIMEOUT", "soon"),
        ("openai:mock", "OPENPROGRAM_CONTEXT_TOKENS", "-1"),
    ],
)
def test_a_bad_variable_is_refused_by_name(serve, monkeypatch, model, variable, value):
    serve([])
    monkeypatch.setenv(variable, value)
    with pytest.raises(Refused, match=variable) as refusal:
        open_provider(model).check()
    assert KEY not in str(refusal.value)


def test_a_server_on_this_machine_is_not_reached_through_a_proxy(serve, complete, model, monkeypatch):
    proxy, _ = serve(["from the proxy"]), serve(["direct"])
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "example.invalid")
    assert complete(model).text == "direct"


@pytest.mark.parametrize(("key", "text"), [(KEY, "It is [key]."), ("none", "It is none.")])
def test_a_real_key_is_taken_out_of_a_reply(serve, complete, key, text):
    serve([f"It is {key}."], key=key)
    assert complete("openai:mock").text == text
