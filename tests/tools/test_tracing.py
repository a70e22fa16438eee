"""OpenTelemetry spans, collected by the SDK's in-memory exporter."""

import asyncio
import contextlib

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.provider import MockProvider

import openprogram
from openprogram import Runtime, agent, aio, llm, parallel, tool
from openprogram.host.attempt.tracing import CONTENT_VARIABLE
from openprogram.testing import ScriptedModel, tool_call

MODEL = ScriptedModel(lambda prompt: tool_call("look_up", order="secret") if prompt == "secret task" else "secret")


@pytest.fixture
def spans(workspace, monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # `set_tracer_provider` cannot be undone
    return exporter


def own_span(name):
    return trace.get_tracer("test").start_as_current_span(name)


def paths(spans):
    by_id = {span.context.span_id: span for span in spans.get_finished_spans()}

    def path(span):
        return (f"{path(by_id[span.parent.span_id])} > " if span.parent else "") + span.name.split()[0]

    return sorted(map(path, by_id.values()))


@tool(effect="read")
def look_up(order: str) -> str:
    with own_span("database"):
        return "secret"


def serve():
    with own_span("request"), Runtime(model=MODEL, run_id="run"):
        parallel([lambda: agent("secret task", tools=[look_up])])
        with own_span("step"):
            llm("secret prompt")


def test_spans_nest_under_the_callers_and_hold_no_prompts(spans):
    serve()
    assert paths(spans) == [
        "request",
        "request > invoke_workflow",
        "request > invoke_workflow > invoke_agent",
        "request > invoke_workflow > invoke_agent > chat",
        "request > invoke_workflow > invoke_agent > chat",
        "request > invoke_workflow > invoke_agent > execute_tool",
        "request > invoke_workflow > invoke_agent > execute_tool > database",
        "request > step",
        "request > step > chat",
    ]
    assert not any("secret" in span.to_json() for span in spans.get_finished_spans())
    assert not trace.get_current_span().is_recording()


def test_replayed_calls_are_marked_and_count_no_tokens(spans):
    for is_replay in (False, True):
        spans.clear()
        serve()
        calls = [span for span in spans.get_finished_spans() if span.name.startswith(("chat", "execute_tool"))]
        assert [span.attributes["openprogram.replayed"] for span in calls] == [is_replay] * 4
        assert ("gen_ai.usage.input_tokens" in calls[0].attributes) != is_replay


def test_prompts_are_included_when_asked_for(spans, monkeypatch):
    monkeypatch.setenv(CONTENT_VARIABLE, "true")
    serve()
    chat, _, tool_span = (span.attributes for span in spans.get_finished_spans()[:3])
    assert "secret task" in chat["gen_ai.input.messages"] and "look_up" in chat["gen_ai.output.messages"]
    assert tool_span["gen_ai.tool.call.arguments"] == '{"order": "secret"}'


def test_a_failure_is_marked_without_its_message(spans):
    with contextlib.suppress(ValueError), Runtime(model=ScriptedModel([ValueError("secret")])):
        llm("Fail")
    failed = spans.get_finished_spans()
    assert [(span.status.is_ok, span.attributes["error.type"]) for span in failed] == [(False, "ValueError")] * 2
    assert not any("secret" in span.to_json() for span in failed)


def test_concurrent_async_runs_keep_their_own_traces(spans):
    async def handle(name):
        with own_span(name):
            async with Runtime(model=MODEL):
                await aio.llm("Hi")

    async def both():
        await asyncio.gather(handle("a"), handle("b"))

    asyncio.run(both())
    assert paths(spans) == [n + rest for n in "ab" for rest in ("", " > invoke_workflow", " > invoke_workflow > chat")]


def test_a_confined_run_is_traced_from_the_host(spans, cli, monkeypatch):
    with MockProvider(["Hello"]) as mock, own_span("request"):
        for name, value in mock.env.items():
            monkeypatch.setenv(name, value)
        openprogram.run(cli.draft("def workflow():\n    return [llm('Hi'), list_files(), now()]"))
    leaves = [path.removeprefix("request > invoke_workflow > ") for path in paths(spans)[2:]]
    assert leaves == ["chat", "execute_tool", "execute_tool"]
    chat = spans.get_finished_spans()[0].attributes
    assert chat["gen_ai.provider.name"] == "openai" and chat["gen_ai.usage.input_tokens"] > 0
