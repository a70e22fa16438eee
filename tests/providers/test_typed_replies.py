"""A typed reply's schema is sent once, and the prompt asks for its shape."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel, Field
from support.provider import Error

from openprogram import Runtime, agent, llm
from openprogram.agentic_programming.calls.output import Output
from openprogram.core.protocol import Message, ModelRequest
from openprogram.models.structured import boxed

PAPER = '{"heading": "T", "year": 2000, "kind": "book"}'


class Paper(BaseModel):
    heading: str
    year: int = Field(ge=1900, description="Of first printing")
    kind: Literal["book", "talk"]


def prompt_of(request):
    return json.dumps([request.get("system"), request["messages"]])


def test_shape_goes_as_structured_output_and_the_notes_in_the_prompt(serve, model):
    mock = serve([PAPER, f'{{"final_value": [{PAPER}]}}'])
    with Runtime(model=model):
        assert [llm("Read", output=Paper, system="Be exact")] == llm("Read", output=list[Paper])
    for request in mock.requests:
        assert "heading" in json.dumps(request) and "heading" not in prompt_of(request)
        assert json.dumps(request).count("Of first printing") == 1
        assert "year: Of first printing; minimum 1900" in prompt_of(request) and "talk" in prompt_of(request)
    assert "Be exact" in prompt_of(mock.requests[0])
    assert ["final_value" in prompt_of(request) for request in mock.requests] == [False, True]


def test_schema_that_a_service_cannot_enforce_stays_in_the_prompt(serve, model):
    mock = serve(['{"a": 1}'])
    with Runtime(model=model):
        assert llm("Count", output=dict[str, int]) == {"a": 1}
    assert json.dumps(mock.requests[0]).count("additionalProperties") == 1


@pytest.mark.parametrize("first", [[Error(400, "Unsupported parameter: 'response_format'")] * 2, ["Three of them"]])
def test_server_that_refuses_or_ignores_the_schema_gets_it_in_the_prompt(serve, first):
    mock = serve([*first, "[3]"])
    with Runtime(model="openai:mock"):
        assert llm("Count", output=list[int]) == [3]
    assert "integer" in prompt_of(mock.requests[-1])
    assert "response_format" not in mock.requests[-1] and "final_value" not in prompt_of(mock.requests[-1])


def test_server_that_keeps_ignoring_the_schema_stops_costing_a_second_try(serve):
    mock = serve(lambda request: "[3]" if "integer" in prompt_of(request) else "Three")
    with Runtime(model="openai:mock"):
        assert [llm(f"Count {number}", output=list[int]) for number in range(10)] == [[3]] * 10
    assert len(mock.requests) == 13


def test_agent_with_tools_has_the_schema_in_the_prompt_alone(serve, model):
    mock = serve([f"[{PAPER}]"])
    with Runtime(model=model):
        agent("Read", ["list_files"], output=list[Paper])
    assert json.dumps(mock.requests[0]).count("Of first printing") == 1
    assert "final_value" not in json.dumps(mock.requests[0])


def test_words_in_a_records_key_stay_the_same():
    words = 'Give your final answer as JSON alone, fitting this schema: {"type":"integer"}'
    assert Output(int).system("Be exact") == (Message("system", f"Be exact\n\n{words}"),)


def test_boxed_request_asks_for_its_box():
    request = boxed(ModelRequest((*Output(int).system(None), Message("user", "Count")), schema={"type": "integer"}))
    assert json.loads(request.messages[0].text.partition("schema: ")[2]) == request.schema
