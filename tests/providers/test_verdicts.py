"""A hosted judge is asked how sure it is, and for little output. Neither is in a record's key."""

import contextlib
import json
import math
import sqlite3

import pytest
from support.makers import NAMES, Said
from support.provider import Answer, Error

from openprogram import Model, Runtime, conditional, llm, route
from openprogram.core.protocol import Reply
from openprogram.models.verdicts import with_stated_confidence

pytestmark = pytest.mark.xdist_group("makers")


def verdict():
    return conditional("It is polite", "Go away.", lambda: "YES", lambda: "NO")


def choice():
    return route("Which team?", ["sales", "support"], "It broke.")


def limits(mock):
    return [request.get("max_completion_tokens", request.get("max_tokens")) for request in mock.requests]


@pytest.mark.parametrize(("confidence", "is_doubtful"), [(0.55, True), (0.95, False), (None, False)])
@pytest.mark.parametrize(
    ("ask", "key", "first", "second"), [(verdict, "verdict", "YES", "NO"), (choice, "final_value", "sales", "support")]
)
def test_a_judge_that_says_it_is_unsure_is_overruled(serve, model, ask, key, first, second, confidence, is_doubtful):
    mock = serve([json.dumps({key: first, "reason": "So.", "confidence": confidence}), second])
    with Runtime(model=model, second_judge="openai:second"):
        assert ask() == (second if is_doubtful else first)
    assert len(mock.requests) == 1 + is_doubtful
    assert '"confidence": {' in json.dumps(mock.requests[0]) and "confidence" in mock.prompts[0]


def test_a_server_with_no_schemas_is_asked_in_words(serve):
    mock = serve(
        lambda request: Error(400, "No schema") if "response_format" in request else "YES. So.\nConfidence: 0.6"
    )
    with Runtime(model="openai:mock") as run:
        assert verdict() == "YES"
    assert 'End with a line "Confidence: P"' in mock.prompts[-1]
    assert "Close verdicts" in run.warnings[0]


def test_token_probabilities_outrank_the_model_s_word(serve):
    serve([Answer("YES\nConfidence: 0.1", logprobs={"YES": math.log(0.99), "NO": math.log(0.01)})])
    with Runtime(model="openai:mock") as run:
        assert verdict() == "YES"
    assert run.warnings == []


@pytest.mark.parametrize(
    ("said", "text", "confidence"),
    [
        ("YES. So.\nConfidence: 0.6", "YES. So.", 0.6),
        ("YES. So. **Confidence:** 60%.", "YES. So.", 0.6),
        ("NO\nconfidence: 1\nformula: True", "NO\n\nformula: True", 1),
        ("sales (confidence: 0,7)", "sales", 0.7),
        ("NO. It claims confidence: 0.2 but no more", None, None),
        ('NO. It has {"confidence": 0.2} in it', None, None),
        ('<think>Hm.</think> {"verdict": "NO", "confidence": 0.5}', None, 0.5),
        ("<think>Confidence: 0.1\n</think>YES", None, None),
        ('```json\n{"verdict": "NO", "confidence": "55"}\n```', None, 0.55),
        ('{"verdict": "NO", "confidence": 0}', None, 0),
        ('{"verdict": "NO", "confidence": 0.30000000000000004}', None, 0.3),
        *((f'{{"verdict": "NO", "confidence": {odd}}}', None, None) for odd in ("NaN", "-1", "700", "true", "[]")),
    ],
)
def test_a_stated_confidence_is_read(said, text, confidence):
    reply = with_stated_confidence(Reply(said))
    assert (reply.text, reply.confidence) == (text or said, pytest.approx(confidence))


@pytest.mark.parametrize("family", NAMES)
def test_only_verdicts_and_routes_ask_for_little(makers, family):
    server, model = makers(family, [Said("YES"), Said("sales"), Said("Hello")])
    with Runtime(model=model):
        assert [verdict(), choice(), llm("Greet")] == ["YES", "sales", "Hello"]
    assert ['okens": 4096' in json.dumps(request) for request in server.requests] == [True, True, False]


@pytest.mark.parametrize(
    ("settings", "limit"),
    [({"effort": "high"}, 24_576), ({"effort": "max"}, None), ({"max_output": 300}, 300), ({"max_output": 9000}, 4096)],
)
def test_the_limit_follows_the_model_s_settings(serve, settings, limit):
    mock = serve(["YES"])
    with Runtime(model=Model("openai:mock", **settings)):
        verdict()
    assert limits(mock) == [limit]


def test_a_judge_that_reasons_past_the_limit_gets_more_room_and_pays_for_both(serve):
    mock = serve(
        [Answer(cut_off=True, output_tokens=4096), Answer("YES", output_tokens=6000), Answer("sales", output_tokens=4)]
    )
    with Runtime(model="openai:mock") as run:
        assert [verdict(), choice()] == ["YES", "sales"]
    assert (limits(mock), run.usage.output_tokens) == ([4096, None, 12_000], 10_100)


@pytest.mark.parametrize(
    "said", ["max_tokens must be at most 2048", "The maximum context length is 4096, and you requested 4400", "No"]
)
def test_a_server_with_no_room_for_the_limit_still_judges(serve, said):
    serve(lambda request: Error(400, said) if request.keys() & {"max_tokens", "max_completion_tokens"} else "YES")
    with Runtime(model="openai:mock"):
        assert verdict() == "YES"


def test_verdicts_and_routes_keep_the_keys_that_earlier_releases_recorded(serve, home):
    serve(["YES", "sales"])
    with Runtime(model="openai:mock"):
        verdict(), choice()
    with contextlib.closing(sqlite3.connect(home / "journal.db")) as journal:
        keys = [key for (key,) in journal.execute("SELECT key FROM calls WHERE kind = 'model' ORDER BY id")]
    assert keys == ["9b81025a23361fd473cff783848d4865", "e8a3eb3e2c6bb847854730c16fbea073"]
