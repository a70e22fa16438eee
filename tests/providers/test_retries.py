"""Which failures are tried again, for how long, and what is said of the others."""

import itertools
import json
import threading
import time
import traceback
from email.utils import formatdate

import pytest
from support.provider import FOREVER, KEY, Answer, Error, Raw

from openprogram.errors import Cancelled, ContextOverflow, ModelError, ProviderUnavailable
from openprogram.models import Control, http

HALF = [
    {"type": "content_block_delta", "index": 0, "delta": {"text": "half"}, "choices": [{"delta": {"content": "half"}}]}
]
PASSING = {
    **{str(status): Error(status) for status in (408, 429, 500, 502, 503, 529)},
    "rate limit that mentions quota": Error(429, "You exceeded your current quota. Please retry in 2s."),
    "dropped connection": Answer("half of it", break_off=True),
    "clean end with no last event": Raw(HALF),
    "error inside the stream": Raw([*HALF, {"type": "error", "error": {"type": "overloaded_error"}}, "[DONE]"]),
    "error event with no error field": Raw(
        body=f'data: {json.dumps(HALF[0])}\n\nevent: error\ndata: {{"message": "died"}}\n\ndata: [DONE]\n\n'
    ),
    "error line": Raw(body=f'data: {json.dumps(HALF[0])}\n\nerror: {{"message": "died"}}\n\ndata: [DONE]\n\n'),
    "bare error in a stream": Raw(body=f'data: {json.dumps(HALF[0])}\n\n{{"error": "died"}}\n\ndata: [DONE]\n\n'),
    "error in place of a chunk": Raw([*HALF, {"code": 500, "message": "died"}, "[DONE]"]),
    "broken event": Raw([*HALF, '{"choices": [', "[DONE]"]),
    "broken body": Raw(body='{"choices": [{"message": {"content": "half'),
    "a proxy's page": Raw(body="<html>Please wait</html>", content_type="text/html"),
    "empty body": Raw(body=""),
    "another protocol": Raw(body={"choices": "half", "content": 5}),
}


@pytest.mark.parametrize("failure", PASSING)
def test_a_passing_failure_is_tried_again(serve, complete, model, failure):
    serve([PASSING[failure], "whole"])
    notices, shown = [], []
    control = Control(on_text=shown.append, on_notice=notices.append, on_reset=shown.clear)
    assert complete(model, control=control).text == "".join(shown) == "whole"
    assert len(notices) == 1
    assert "Trying again" in notices[0]


@pytest.mark.parametrize(("failure", "tries"), [(Error(500), 6), (Error(429, retry_after=0), 10)])
def test_an_outage_is_given_up_on(serve, complete, model, failure, tries):
    mock = serve(lambda request: failure)
    with pytest.raises(ProviderUnavailable, match=f"HTTP {failure.status}.*after {tries} tries"):
        complete(model)
    assert len(mock.requests) == tries


@pytest.mark.parametrize("stalled", [Answer("half of it", stall=FOREVER), Answer("late", delay=FOREVER)])
def test_a_stalled_reply_is_tried_again(serve, complete, model, monkeypatch, stalled):
    serve(itertools.chain([stalled], itertools.repeat("whole")))
    monkeypatch.setenv("OPENPROGRAM_STALL_TIMEOUT", "0.5")
    assert complete(model).text == "whole"


def test_stalls_are_given_up_on_and_the_limit_is_named(serve, complete, monkeypatch):
    serve(lambda request: Answer("half of it", stall=FOREVER))
    monkeypatch.setenv("OPENPROGRAM_STALL_TIMEOUT", "0.1")
    with pytest.raises(ProviderUnavailable, match=r"OPENPROGRAM_STALL_TIMEOUT.*after 3 tries"):
        complete("openai:mock")


def test_retry_after_is_waited_for(serve, complete, model):
    times = []

    def reply(request):
        times.append(time.monotonic())
        return Error(429, retry_after=0.3) if len(times) == 1 else "ok"

    serve(reply)
    assert complete(model).text == "ok"
    assert times[1] - times[0] >= 0.3


@pytest.mark.parametrize(
    ("failure", "error", "words"),
    [
        (Error(401), ProviderUnavailable, "_API_KEY"),
        (Error(400, "API key not valid."), ProviderUnavailable, "_API_KEY"),
        (Error(429, "You exceeded your current quota", "insufficient_quota", 1), ProviderUnavailable, "no quota"),
        (Error(429, "Monthly quota used up"), ProviderUnavailable, "no quota"),
        (Error(400, "Your credit balance is too low to access the API."), ProviderUnavailable, "no quota"),
        (Error(402), ProviderUnavailable, "no quota"),
        (Error(404, "No such model"), ProviderUnavailable, "model's name"),
        (Raw(body="", status=301), ProviderUnavailable, "_BASE_URL"),
        (Error(429, retry_after=7200), ProviderUnavailable, "7200 s"),
        (Error(503, retry_after=formatdate(time.time() + 86400, usegmt=True)), ProviderUnavailable, r"8\d{4} s"),
        (Error(400, "Odd input."), ModelError, "HTTP 400: Odd input"),
        (Raw(body={"detail": "Odd input."}, status=422), ModelError, "Odd input"),
        (Error(400, "temperature is wrong, though none was sent"), ModelError, "temperature"),
        (Error(400, "Too much.", "context_length_exceeded"), ContextOverflow, "too long"),
        (Error(400, "prompt is too long: 210000 tokens > 200000 maximum"), ContextOverflow, "210000"),
        (Error(500, "the request exceeds the available context size"), ContextOverflow, "too long"),
        (Error(429, "Request too large for gpt-4o on tokens per min"), ContextOverflow, "too long"),
        (
            Raw(body={"error": {"message": "Failed", "metadata": {"raw": '{"error": "prompt too long"}'}}}, status=400),
            ContextOverflow,
            "Failed: prompt too long",
        ),
        (Error(413), ContextOverflow, "too long"),
    ],
)
def test_what_waiting_cannot_cure_takes_one_request(serve, complete, model, failure, error, words):
    mock = serve([failure])
    with pytest.raises(error, match=words) as raised:
        complete(model)
    assert (raised.type, len(mock.requests)) == (error, 1)


def test_an_endless_reply_is_an_error(serve, complete, monkeypatch):
    serve(["x" * 2**21])
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 2**20)
    with pytest.raises(ModelError, match="longer than 1 MB"):
        complete("openai:mock")


@pytest.mark.parametrize(
    "reply", [Answer("late", delay=FOREVER), Answer("half of it", stall=FOREVER), Error(429, retry_after=290)]
)
def test_an_aborted_request_stops_waiting(serve, complete, reply):
    control = Control()

    def abort_soon(request):
        threading.Timer(0.1, control.aborted.set).start()
        return reply

    mock = serve(abort_soon)
    with pytest.raises(Cancelled):
        complete("openai:mock", control=control)
    assert len(mock.requests) == 1


@pytest.mark.parametrize("key", [KEY, 'sk-"canary\\/+=7Qw3', "canary"])
def test_a_key_that_the_server_echoes_is_in_no_error_or_notice(serve, complete, model, monkeypatch, key):
    echoes = [
        Error(500, f"\x1b[2Jbad {key}"),
        Raw([{"error": {"detail": key}}]),
        Raw(body=f"<p>{'x' * 460} {key}"),
        Raw(body={"detail": {"authorization": f"Bearer {key}"}}, status=400),
    ]
    serve(echoes, key=key)
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, f"{key}\r\n")
    notices = []
    with pytest.raises(ModelError, match=r"Bearer \[key\]") as raised:
        complete(model, control=Control(on_notice=notices.append))
    shown = json.dumps([notices, traceback.format_exception(raised.value)])
    assert len(notices) == 3
    assert "cana" not in shown
    assert "u001b" not in shown
    assert raised.value.__context__ is None
