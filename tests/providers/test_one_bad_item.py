"""What goes wrong with one request is that request's failure, and is paid for."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.makers import INPUT_TOKENS, OUTPUT_TOKENS, Said
from support.provider import KEY, Answer, Error, Raw

from openprogram import Runtime, llm
from openprogram.errors import BudgetSpent, ContextOverflow, ModelError, ProviderUnavailable

pytestmark = pytest.mark.xdist_group("makers")

USAGE = {"prompt_tokens": 70, "completion_tokens": 5, "total_tokens": 75}
FLAGGED = {"code": 403, "message": "No: think of the context length", "metadata": {"flagged_input": "x"}}
INTEGER = {"type": "integer"}


def chunk(reason=None, text="", **fields):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": reason, "native_finish_reason": reason}
    return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice], **fields}


def ending(reason, text="", **usage):
    return Raw([chunk(reason, text), chunk(choices=[], usage=USAGE | usage), "[DONE]"])


@pytest.fixture(params=["openai:mock", "openrouter:openai/gpt-6-luna"])
def gateway(request, serve, monkeypatch):
    """OpenRouter by its own prefix, and as any other server."""

    def start(replies):
        mock = serve(replies)
        monkeypatch.setenv("OPENROUTER_BASE_URL", f"{mock.url}/v1")
        monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
        return mock, request.param

    return start


def failed(model, error=ModelError, match=None):
    """The usage of a run whose one request fails so."""
    with Runtime(model=model) as run, pytest.raises(error, match=match):
        llm("Go")
    return run.usage


@pytest.mark.parametrize("reply", [Raw(body={"error": FLAGGED}, status=403), Raw([chunk(), {"error": FLAGGED}])])
def test_a_flagged_input_is_no_bad_key_and_is_sent_once(gateway, complete, reply):
    mock, model = gateway([reply])
    with pytest.raises(ModelError, match="think of") as raised:
        complete(model, schema=INTEGER, effort="low")
    assert (raised.type, len(mock.requests)) == (ModelError, 1)


def test_any_other_403_stops_the_run(gateway, complete):
    _, model = gateway([Error(403, "Key limit exceeded")])
    with pytest.raises(ProviderUnavailable, match="key was refused"):
        complete(model)


def test_a_403_that_the_library_knows_to_pass_is_tried_again(makers, complete):
    _, model = makers("bedrock", [(403, {"__type": "MPAgreementBeingCreated", "message": "Wait"}), Said("ok")])
    assert complete(model).text == "ok"


@pytest.mark.parametrize(
    ("family", "reason"),
    [
        ("google", "MALFORMED_FUNCTION_CALL"),
        ("google", "UNEXPECTED_TOOL_CALL"),
        ("google", "SAFETY"),
        ("bedrock", "malformed_tool_use"),
        ("bedrock", "malformed_model_output"),
        ("anthropic", "malformed_tool_use"),
        ("anthropic", "refusal"),
        ("anthropic", "max_tokens"),
    ],
)
def test_an_unusable_reply_is_sent_once_and_paid_for(makers, family, reason):
    server, model = makers(family, [Said("half", reason=reason)])
    usage = failed(model)
    assert (usage.input_tokens, usage.output_tokens, len(server.requests)) == (INPUT_TOKENS, OUTPUT_TOKENS, 1)
    assert usage.cost > 0


@pytest.mark.parametrize("written", ['{"name": "ping", "arguments": {"n": "x"}}', "<function=ping>"])
def test_groq_s_malformed_call_is_no_broken_stream(serve, complete, monkeypatch, written):
    error = {"message": "No", "type": "invalid_request_error", "code": "tool_use_failed", "failed_generation": written}
    mock = serve([Raw([chunk(), {"error": error}])])
    monkeypatch.setenv("GROQ_BASE_URL", mock.url)
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    monkeypatch.setattr("support.provider._check_chat", lambda request: None)
    with pytest.raises(ModelError, match="tool_use_failed"):
        complete("groq:mock")
    assert len(mock.requests) == 1


def test_an_error_with_no_cause_gets_a_second_try_and_both_are_paid_for(gateway):
    mock, model = gateway(lambda request: ending("error", cost=0.25))
    usage = failed(model, match="ended in an error")
    assert (usage.cost, usage.input_tokens, len(mock.requests)) == (0.5, 140, 2)


def test_a_tool_call_that_the_server_cannot_parse_is_no_outage(serve):
    mock = serve(lambda request: Error(500, "error parsing tool call: raw='{'"))
    failed("ollama:mock", match="parsing tool call")
    assert len(mock.requests) == 2


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0.5}, 0.5),
        ({"cost": 0}, 0),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.25),
        ({"cost": 0.25, "is_byok": False, "cost_details": {"upstream_inference_cost": 2}}, 0.25),
    ],
)
def test_the_reported_cost_is_used(gateway, complete, usage, cost):
    _, model = gateway([ending("stop", "ok", **usage)])
    assert complete(model).cost == cost


@pytest.mark.parametrize("cost", [-1, float("nan"), "free", {"total": 1}, True])
def test_a_reported_cost_that_is_no_amount_is_ignored(serve, complete, cost):
    serve([ending("stop", "ok", cost=cost)])
    assert complete("openai:gpt-4o").cost == pytest.approx((70 * 2.5 + 5 * 10) / 1e6)


def test_a_reported_cost_is_set_aside_for_later_requests(serve):
    serve(lambda request: ending("stop", "ok", cost=0.4))
    with pytest.raises(BudgetSpent), Runtime(model="openai:gpt-4o", max_cost=1) as run:
        for number in range(5):
            llm(f"{number} {'word ' * 55}")
    assert run.usage.cost == pytest.approx(0.8)


def test_a_truncated_prompt_and_the_request_that_shows_it_are_paid_for(serve):
    mock = serve(lambda request: Answer("ok", input_tokens=2048))
    with Runtime(model="openai:mock") as run, pytest.raises(ContextOverflow):
        llm("word " * 2500)
    assert (run.usage.input_tokens, len(mock.requests)) == (4096, 2)


def rejection(said):
    return Raw(body={"error": said if isinstance(said, dict) else {"message": said}}, status=400)


@pytest.mark.parametrize(
    "said",
    [
        "Range of input length should be [1, 10000]",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4097. Given: 5000 `inputs` tokens",
        "This model supports at most 32k tokens per prompt",
        "Eingabe hat 140213 Tokens, erlaubt sind 131072",
        "输入长度超过限制8192",
        "Trop long : 10,250 pour 8,192",
        "Only 4096 tokens are allowed",
        {"message": "No", "n_prompt_tokens": 9000, "n_ctx": 4096},
        {"message": "No", "code": "input_too_long"},
        {"message": "No", "code": "string_above_max_length"},
        {"message": "No", "type": "TokenLimitExceeded"},
        {"message": "No", "metadata": {"raw": '{"error": {"message": "No", "code": "context_length_exceeded"}}'}},
    ],
)
def test_an_overflow_is_known_by_its_code_or_its_figures(serve, complete, model, said):
    mock = serve([rejection(said)])
    with pytest.raises(ContextOverflow):
        complete(model, "word " * 8000, schema=INTEGER)
    assert len(mock.requests) == 1


@pytest.mark.parametrize(
    "said",
    [
        "max_tokens: 100000 > 64000, which is the maximum allowed number of output tokens for claude-3-7-20250219",
        "Input validation error: max_tokens must be <= 8192",
        "Unexpected token in the prompt at line 1200 column 9000",
        "messages.0.content.0.image: image exceeds 5 MB maximum: 6000000 bytes > 5242880 bytes",
        "Invalid messages (request id: 20270101031500123456)",
        "The model gpt-4-1106 does not take this input size",
        {"message": "Invalid input length", "code": 20015},
    ],
)
def test_other_figures_are_no_overflow(serve, complete, said):
    serve(lambda request: rejection(said))
    with pytest.raises(ModelError) as raised:
        complete("openai:mock", "word " * 8000, max_tokens=100_000)
    assert raised.type is ModelError


@pytest.mark.parametrize("said", ["Something went wrong", "The reply did not match the schema"])
def test_one_rejection_drops_nothing(serve, complete, said):
    mock = serve([Error(400, said), "1", "2"])
    assert [complete("openai:mock", schema=INTEGER).text for _ in range(2)] == ["1", "2"]
    assert all("response_format" in request for request in mock.requests)


def test_a_schema_that_has_worked_goes_only_when_request_after_request_fails_with_it(serve, complete):
    mock = serve(lambda request: Error(400) if "bad" in request.prompt and "response_format" in request else "1")
    for prompt in ("good", "bad", "bad", "kept", "bad", "bad", "bad", "dropped"):
        complete("openai:mock", prompt, schema=INTEGER)
    last = {request.prompt: "response_format" in request for request in mock.requests}
    assert last == {"good": True, "bad": False, "kept": True, "dropped": False}


def test_a_request_that_fails_in_every_form_teaches_nothing(serve, complete):
    mock = serve(lambda request: Error(400) if "bad" in request.prompt else "YES")
    with pytest.raises(ModelError):
        complete("openai:mock", "bad", choices=("YES", "NO"))
    complete("openai:mock", choices=("YES", "NO"))
    assert mock.requests[-1].keys() >= {"response_format", "logprobs", "max_completion_tokens"}


def test_only_the_parameter_that_was_the_cause_stays_out(serve, complete):
    mock = serve(lambda request: Error(400) if "response_format" in request else "YES")
    for _ in range(2):
        complete("openai:mock", choices=("YES", "NO"))
    assert mock.requests[-1].keys() >= {"logprobs", "max_completion_tokens"}
    assert len(mock.requests) == 6


@pytest.mark.parametrize("name", ["openai:mock", "openrouter:openai/gpt-6-luna"])
def test_a_batch_with_every_fault_lacks_only_its_bad_items_and_has_the_right_cost(name):
    script = Path(__file__).parents[2] / "benchmarks" / "faults.py"
    options = ["--items", "100", "--slow", "0", "--stall", "600", "--model", name]
    done = subprocess.run([sys.executable, script, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "25 bad, 25 missing" in done.stdout


@pytest.mark.parametrize(
    ("error", "tries"),
    [
        (Error(403, "Content violates usage guidelines. Failed check: SAFETY_CHECK_TYPE_BIO"), 1),
        (Error(403, "Request blocked by guardrail"), 1),
        (Error(500, "The model produced invalid content. Consider modifying your prompt."), 2),
    ],
)
def test_other_services_words_for_a_bad_item_fail_only_that_item(gateway, error, tries):
    mock, model = gateway([error] * 2)
    failed(model)
    assert len(mock.requests) == tries


def test_a_rejection_that_quotes_the_prompt_is_not_taken_for_the_accounts(gateway):
    prompt = "Sum up: your credit balance on 1 May was 12.00"
    _, model = gateway([Error(400, f"Invalid value: {prompt!r}"), Error(400, "Your credit balance is too low")])
    with Runtime(model=model), pytest.raises(ModelError, match="Invalid value"):
        llm(prompt)
    with pytest.raises(ProviderUnavailable, match="no quota"), Runtime(model=model):
        llm(prompt)
