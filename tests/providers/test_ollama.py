"""Ollama's own API, against a mock. `test_real_servers.py` has the real one."""

import json

import pytest
from support.provider import KEY, Answer, Call, Error

from openprogram.core.protocol import Image, Message, ToolSpec
from openprogram.errors import ContextOverflow
from openprogram.models import open_provider

TOO_LONG = Error(400, "the input length exceeds the context length")


def trained_for(mock, tokens, parameters=""):
    mock.shown = {"model_info": {"general.architecture": "x", "x.context_length": tokens}, "parameters": parameters}


def sizes(mock):
    return [request["options"]["num_ctx"] for request in mock.requests]


@pytest.mark.parametrize(
    ("trained", "parameters", "variable", "context"),
    [
        (8192, "", "", 8192),
        (262_144, "", "", 32_768),
        (262_144, 'stop "x"\nnum_ctx   65536', "", 65_536),
        (262_144, "num_ctx 65536", "16000", 16_000),
        (8192, "", "16000", 8192),
    ],
)
def test_the_context_is_asked_of_the_server(serve, complete, monkeypatch, trained, parameters, variable, context):
    mock = serve(["ok"])
    trained_for(mock, trained, parameters)
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", variable)
    complete("ollama:mock")
    assert open_provider("ollama:mock").info.context_tokens == context
    assert (sizes(mock), mock.requests[0]["truncate"], mock.requests[0]["shift"]) == ([context], False, False)


@pytest.mark.parametrize(
    "overflow",
    [TOO_LONG, Answer("No", input_tokens=32_768), Answer("Half", input_tokens=32_760, output_tokens=8, cut_off=True)],
    ids=["refused", "truncated by an old release", "filled by the reply"],
)
def test_the_context_grows_when_a_request_needs_it(serve, complete, overflow):
    mock = serve([overflow, "whole", "next"])
    trained_for(mock, 131_072)
    assert [complete("ollama:mock").text for _ in range(2)] == ["whole", "next"]
    assert sizes(mock) == [32_768, 65_536, 65_536]


@pytest.mark.parametrize("last", [TOO_LONG, Error(500, "model requires more system memory")])
def test_a_prompt_that_cannot_fit_is_an_overflow_and_costs_later_ones_nothing(serve, complete, last):
    mock = serve([TOO_LONG, last, "next"])
    trained_for(mock, 40_000)
    with pytest.raises(ContextOverflow, match="40000 tokens"):
        complete("ollama:mock")
    assert (complete("ollama:mock").text, sizes(mock)) == ("next", [32_768, 40_000, 32_768])


def test_a_tool_turn_goes_back_with_its_thinking_and_half_a_reply_is_tried_again(serve, complete):
    mock = serve([Answer(calls=[Call("read", {"path": "a"})], reasoning="Hm."), Answer("half", break_off=True), "done"])
    tools, task = (ToolSpec("read", "", {"type": "object"}),), Message("user", "Go", images=(Image("image/png", "AA"),))
    reply = complete("ollama:mock", [task], tools=tools, effort="none")
    said = Message("assistant", "", reply.tool_calls, opaque=reply.opaque)
    result = Message("tool", "text", tool_call_id=reply.tool_calls[0].id)
    assert complete("ollama:mock", [task, said, result], tools=tools).text == "done"
    user, assistant, tool = mock.requests[2]["messages"]
    assert (user["images"], assistant["thinking"], tool["tool_name"]) == (["AA"], "Hm.", "read")
    assert mock.requests[0]["think"] is False


def test_ollama_gets_nothing_from_the_openai_variables(serve, complete, monkeypatch):
    mock = serve(["ok"])
    monkeypatch.setenv("OPENAI_ORG_ID", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"authorization: Bearer {KEY}\nX-Gateway-Key: {KEY}")
    assert complete("ollama:qwen3:8b").text == "ok"
    assert mock.requests[0]["model"] == "qwen3:8b"
    assert KEY not in json.dumps(mock.requests[0].headers)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("box", "http://box:11434"),
        (":9", "http://127.0.0.1:9"),
        ("[::1]:9", "http://[::1]:9"),
        ("https://box.example/v1/", "https://box.example"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert open_provider("ollama:mock").endpoint.url == url  # nothing is sent
