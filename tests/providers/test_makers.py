"""Every prefix that goes through Pydantic AI, with its real SDK against a mock."""

import json
import re
from pathlib import Path

import pytest
from support.makers import INPUT_TOKENS, NAMES, OUTPUT_TOKENS, SIGNATURE, Said
from support.provider import KEY, Answer, Call, Error, Raw

from openprogram import Runtime, agent, tool
from openprogram.agentic_programming.calls.asking import after_reasoning
from openprogram.core.protocol import Message, ToolCall, ToolSpec
from openprogram.errors import ModelError, ProviderUnavailable
from openprogram.journal.old_outcomes import updated_outcome
from openprogram.models import Control, open_provider
from openprogram.models.endpoints import SERVICES

pytestmark = pytest.mark.xdist_group("makers")  # each SDK is imported once

PING = ToolSpec("ping", "Ping.", {"type": "object", "properties": {"n": {"type": "integer"}}})
RECORDED = Path(__file__).parents[3] / "shared/cases/recorded.jsonl"


@pytest.mark.parametrize("family", NAMES)
def test_an_agent_uses_a_tool_and_its_reasoning_goes_back(makers, workspace, family):
    server, model = makers(family, [Said(), Said("done")])

    @tool(effect="read")
    def ping(n: int) -> str:
        return f"pong {n}"

    with Runtime(model=model, max_cost=1) as run:
        assert agent("Go", [ping], system="Be brief.") == "done"
    assert (run.usage.input_tokens, run.usage.output_tokens, run.warnings) == (2 * INPUT_TOKENS, 2 * OUTPUT_TOKENS, [])
    assert 0 < run.usage.cost < 1
    second = server.requests[1]
    assert all(words in json.dumps(second) for words in ("pong 1", "Be brief."))
    assert (SIGNATURE in json.dumps(second)) == (family not in ("mistral", "groq"))  # those sign nothing
    assert KEY in json.dumps(second.headers)
    assert second.get("store") is (False if family in ("openai", "azure") else None)


@pytest.mark.parametrize("family", NAMES)
def test_only_our_retries_run_and_half_a_reply_is_no_answer(makers, complete, family):
    limit, outage = {"error": {"message": "Retry in 0.01s"}, "message": "Retry in 0.01s"}, {"message": "Down"}
    server, model = makers(family, [(429, limit), (500, outage), Said("half", whole=False), Said("whole")])
    notices = []
    assert complete(model, control=Control(on_notice=notices.append)).text == "whole"
    assert (len(server.requests), len(notices)) == (4, 3)


@pytest.mark.parametrize("family", NAMES)
def test_errors_become_our_classes_without_the_key(makers, complete, family):
    said = {"error": {"message": f"Not {KEY}"}, "message": f"Not {KEY}"}
    _, model = makers(family, [(400, said), (403, said)])
    for error in (ModelError, ProviderUnavailable):
        with pytest.raises(error, match="Not " if family == "bedrock" else r"Not \[key\]") as raised:
            complete(model)
        assert raised.type is error


@pytest.mark.parametrize("family", NAMES)
def test_a_schema_and_settings_are_sent(makers, complete, family):
    server, model = makers(family, [Said('{"final_value": 7}')])
    assert complete(model, schema={"type": "integer"}, max_tokens=4321, effort="high").text == "7"
    sent = json.dumps(server.requests[0])
    assert "4321" in sent
    assert "high" in sent.lower()
    assert ("final_value" in sent) == (family not in ("deepseek", "mistral"))  # those get it only in the prompt


def test_gemini_s_wait_is_read_from_the_body(makers, complete):
    info = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "3600s"}
    error = {
        "code": 429,
        "message": "You exceeded your current quota",
        "status": "RESOURCE_EXHAUSTED",
        "details": [info],
    }
    _, model = makers("google", [(429, {"error": error})])
    with pytest.raises(ProviderUnavailable, match="wait of 3600 s"):
        complete(model)


def test_a_server_that_wants_responses_gets_them_from_then_on(makers, complete, monkeypatch):
    said = "Function tools are not supported in /v1/chat/completions. Use /v1/responses or set reasoning_effort."
    server, _ = makers("openai", [(400, {"error": {"message": said}}), Said(), Said("done")])
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    assert complete("openai:new", tools=(PING,), effort="low").tool_calls[0].name == "ping"
    assert complete("openai:new").text == "done"
    assert [request.path for request in server.requests] == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    assert server.requests[1]["reasoning"]["effort"] == "low"


@pytest.mark.parametrize("family", ["deepseek", "azure", "openrouter"])
def test_another_maker_gets_nothing_from_the_openai_variables(makers, complete, monkeypatch, family):
    server, model = makers(family, [Said("ok")])
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: Bearer private\nX-Gateway-Key: private")
    complete(model)
    assert "private" not in json.dumps(server.requests[0].headers)
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"


def with_a_call(opaque):
    calls = (ToolCall("t1", "ping", '{"n": 1}'),)
    said = Message("assistant", "Pinging.", calls, opaque=opaque)
    return [Message("user", "Go"), said, Message("tool", "pong", tool_call_id="t1")]


OLD_THINKING = [
    {"type": "thinking", "thinking": "First.", "signature": "signed:First."},
    {"type": "text"},
    {"type": "redacted_thinking", "data": "xyz"},
    {"type": "tool_use"},
]


def test_thinking_that_the_first_release_stored_goes_back_to_claude(serve, complete):
    mock = serve(["done"])
    migrated = updated_outcome("model", {"value": {"opaque": OLD_THINKING}})["value"]["opaque"]
    complete("anthropic:mock", with_a_call(migrated), tools=(PING,))
    call = {"type": "tool_use", "id": "t1", "name": "ping", "input": {"n": 1}}
    blocks = [OLD_THINKING[0], {"type": "text", "text": "Pinging."}, OLD_THINKING[2], call]
    assert mock.requests[0]["messages"][1]["content"] == blocks


@pytest.mark.parametrize("model", ["openai:mock", "anthropic:mock", "ollama:mock"])
def test_a_fallback_takes_a_conversation_that_any_other_provider_began(serve, complete, model):
    mock = serve(lambda request: "done")
    sdk = {"parts": [{"kind": "thinking", "id": "rs_1", "provider_name": "openai"}], "provider_name": "openai"}
    for opaque in (OLD_THINKING, {"reasoning_content": "Hm."}, sdk):
        assert complete(model, with_a_call(opaque), tools=(PING,)).text == "done"
    assert "rs_1" not in json.dumps(mock.requests)


@pytest.mark.parametrize("name", ["claude-fable-5-1", "a-gateway-s-own-name"])
def test_thinking_that_trimming_made_stale_does_not_stop_an_agent(serve, complete, name):
    def reply(request):
        is_stale = "signed:" in json.dumps(request) and "drop_block" not in json.dumps(request)
        said = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
        return Error(400, said) if is_stale else "done"

    serve(reply)
    assert complete(f"anthropic:{name}", with_a_call(OLD_THINKING), tools=(PING,)).text == "done"


def test_an_empty_turn_after_a_tool_is_asked_to_go_on_and_both_are_counted(serve, complete):
    mock = serve([Answer(calls=[Call("ping")]), Answer(input_tokens=10), Answer("It is 4.", input_tokens=20)])
    complete("anthropic:mock")
    bills = []
    reply = complete("anthropic:mock", with_a_call(None), tools=(PING,), control=Control(on_discarded=bills.append))
    assert (reply.text, len(mock.requests)) == ("It is 4.", 3)
    assert [paid.input_tokens for paid in (*bills, reply)] == [10, 20]


def recorded_replies():
    rows = map(json.loads, RECORDED.read_text().splitlines()) if RECORDED.exists() else ()
    return [
        pytest.param(row, id=f"{row['seller']}-{row['api']}") for row in rows if row["streamed"] or row["api"] == "chat"
    ]


@pytest.mark.parametrize("row", recorded_replies())
def test_a_recorded_reply_of_a_real_service_gives_its_text(serve, complete, monkeypatch, row):
    """Through the client for any server, and a stream through its seller's own prefix too."""
    mock = serve(lambda request: Raw(body=row["body"], content_type="text/event-stream"))
    monkeypatch.setattr("support.provider._check_chat", lambda request: None)
    families = {"chat": ["openai"], "messages": ["anthropic"], "responses": ["azure"]}[row["api"]]
    if row["streamed"] and row["api"] == "chat" and row["seller"] in ("deepseek", "groq", "openrouter"):
        families.append(row["seller"])
    for family in families:
        monkeypatch.setenv(SERVICES[family].url_variable, mock.url)
        monkeypatch.setenv(SERVICES[family].key_variables[0], KEY)
        assert after_reasoning(complete(f"{family}:maker/mock").text).split() == row["text"].split()


def test_the_manual_and_the_messages_name_only_current_models(makers):
    from pydantic_ai.models import KnownModelName

    pages = [*Path(__file__).parents[2].glob("docs/**/*.md"), Path(__file__).parents[2] / "README.md"]
    pattern = r"\b(?:openai:gpt|anthropic:claude|google:gemini)[\w.-]*\w"
    named = {name for page in pages for name in re.findall(pattern, page.read_text())}
    named |= {
        f"{family}:{NAMES[family]}" for family in ("openai", "anthropic", "google", "deepseek", "mistral", "groq")
    }
    assert named - set(KnownModelName.__value__.__args__) == set()
    assert all(open_provider(name).is_priced() for name in named)
