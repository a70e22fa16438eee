"""Each kind of request against real `llama-server` and `ollama`, with SmolLM2-135M.

So small a model is often wrong, so these check the form of its answers.
"""

import json
import os
from typing import Literal

import pytest
from pydantic import BaseModel
from support import real_servers

from openprogram import Model, Runtime, conditional, llm, route
from openprogram.core.protocol import Message, ModelRequest, ToolCall, ToolSpec
from openprogram.embedded.engine import weights
from openprogram.errors import ContextOverflow, Refused
from openprogram.models import Control, open_provider

pytestmark = [pytest.mark.xdist_group("real_servers"), pytest.mark.usefixtures("workspace")]

SMALL = weights.Published("HuggingFaceTB/SmolLM2-135M-Instruct", 0.27, 0.15)


@pytest.fixture(scope="module", params=["llama-server", "ollama"])
def server(request, tmp_path_factory):
    """The model's name, and the variables that lead to it."""
    real_servers.program(request.param)
    try:
        file = weights.obtain(SMALL, Control())
    except Refused as refusal:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(refusal))
    folder = tmp_path_factory.mktemp("server")
    if request.param == "ollama":
        with real_servers.ollama(file, folder) as host:
            yield "ollama:smol", {"OLLAMA_HOST": host}
    else:
        with real_servers.llama_server(file, folder) as url:
            yield "openai:smol", {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}


@pytest.fixture
def name(server, monkeypatch):
    for variable, value in server[1].items():
        monkeypatch.setenv(variable, value)
    return server[0]


@pytest.fixture
def run(name):
    with Runtime(model=Model(name, temperature=0, max_output=300)) as runtime:
        yield runtime


def test_text(run):
    assert "Paris" in llm("What is the capital of France?")
    assert 5 < run.usage.input_tokens < 50
    assert run.warnings == []


def test_typed_output(run):
    class Weather(BaseModel):
        sky: Literal["clear", "cloudy"]
        is_warm: bool

    assert isinstance(llm("A sunny day.", output=Weather), Weather)
    assert run.usage.model_requests == 1


def test_a_verdict(run):
    assert conditional("The text is about an animal.", "The cat sleeps.", lambda: "yes", lambda: "no") in ("yes", "no")


def test_a_route(run):
    assert route("Which is it?", ["animal", "vehicle"], "A cat.") in ("animal", "vehicle")


def test_choices_have_probabilities(name):
    request = ModelRequest(
        (Message("user", "Is ice cold? Yes or no."),), choices=("Yes", "No"), max_tokens=1, temperature=0
    )
    assert 0 < sum(open_provider(name).complete(request, Control()).probabilities.values()) <= 1


def test_a_tool_turn(name):
    """The model was not trained to call tools, but it copies two earlier turns."""
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    provider, tools = open_provider(name), (ToolSpec("weather", "Weather.", parameters),)

    def ask(*messages):
        return provider.complete(ModelRequest(messages, tools=tools, temperature=0, max_tokens=40), Control())

    earlier = []
    for city, sky in (("Rome", "sunny"), ("Oslo", "snowy")):
        call = ToolCall(city, "weather", json.dumps({"city": city}))
        earlier += [Message("user", city), Message("assistant", "", (call,))]
        earlier += [Message("tool", sky, tool_call_id=city), Message("assistant", f"It is {sky}.")]
    earlier.append(Message("user", "Paris"))
    reply = ask(*earlier)
    assert len(reply.tool_calls) == 1, reply.text
    call = reply.tool_calls[0]
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Paris"})
    assert (
        "foggy" in ask(*earlier, Message("assistant", "", (call,)), Message("tool", "foggy", tool_call_id=call.id)).text
    )


def test_an_overflow_is_an_error_and_never_a_truncation(run):
    with pytest.raises(ContextOverflow):
        llm("word " * (real_servers.CONTEXT_TOKENS + 100))
