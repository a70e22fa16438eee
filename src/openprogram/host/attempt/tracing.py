"""OpenTelemetry spans for a run, its agents, model requests and tools, by the GenAI conventions."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from openprogram.agentic_programming.context.scope import active
from openprogram.core.protocol import Call, Failure, Message, ModelRequest, Outcome, Place, Reply, Ticket
from openprogram.core.values import to_plain
from openprogram.core.wire import load
from openprogram.host.attempt.session import Session
from openprogram.host.state.host_run import HostRun
from openprogram.journal import Attempt, StoredCall

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}


@dataclass(frozen=True)
class _Open:
    """An open call's span, and the context in which it began. A call with no span of its own shares its parent's."""

    span: Span
    began_in: context.Context
    is_tool: bool = False
    is_shared: bool = False


class TracedSession(Session):
    def __init__(self, run: HostRun, attempt: Attempt) -> None:
        super().__init__(run, attempt)
        self._tracer = trace.get_tracer("openprogram")
        self._with_content = os.environ.get(CONTENT_VARIABLE, "").lower() in ("true", "span_only", "span_and_event")
        self._last_old_id = self._recorder.clock
        target = run.claim.run.target
        name = "task" if target.kind == "task" else os.path.basename(target.name)  # a task's text is a prompt
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": name,
            "openprogram.run.id": run.id,
            "openprogram.attempt": attempt.number,
        }
        span = self._tracer.start_span(f"invoke_workflow {name}", attributes=attributes)
        self._root = _Open(span, context.get_current())
        self._is_finishing = False
        self._spans: dict[int | None, _Open] = {}

    def begin(self, call: Call) -> Ticket:
        started = time.time_ns()
        ticket = super().begin(call)
        if call.kind not in ("tool", "agent", "goal", "function"):
            self._spans[ticket.id] = _Open(self._parent(call.place), context.get_current(), is_shared=True)
            return ticket
        if call.kind == "tool":
            span = self._start_tool(call.name, call.place, call.input, started)
        elif call.kind == "agent":
            span = self._start("invoke_agent", call.place, {"gen_ai.operation.name": "invoke_agent"}, started)
        else:
            span = self._start(call.name, call.place, {}, started)
        if call.key and ticket.outcome:
            self._note_answer(span, ticket, is_tool=True)
            span.end()
        else:
            self._spans[ticket.id] = _Open(span, context.get_current(), is_tool=call.kind == "tool")
            if self._is_in_process():  # so that the spans of the user's own code go under it
                context.attach(trace.set_span_in_context(span))
        return ticket

    def end(self, call_id: int, outcome: Outcome) -> None:
        opened = self._spans.pop(call_id, None)
        if opened and not opened.is_shared:
            if trace.get_current_span() is opened.span:
                context.attach(opened.began_in)  # not `detach`: an async call may end in a copy of its context
            self._note_answer(opened.span, Ticket(call_id, outcome), is_tool=opened.is_tool)
            opened.span.end()
        super().end(call_id, outcome)

    def perform(self, place: Place, name: str, arguments: dict[str, Any]) -> Ticket:
        shown = {key: value for key, value in arguments.items() if key != "headers"}  # they may hold keys
        with self._ending(self._start_tool(name, place, shown)) as span:
            ticket = super().perform(place, name, arguments)
            self._note_answer(span, ticket, is_tool=True)
        return ticket

    def ask(self, place: Place, request: ModelRequest) -> Ticket:
        provider, _, model = self.model_info(request.model, request.role).name.partition(":")
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
            "gen_ai.request.model": model or provider,
            "gen_ai.request.max_tokens": request.max_tokens,
            "gen_ai.request.temperature": request.temperature,
            "gen_ai.output.type": "json" if request.schema else None,
            "gen_ai.input.messages": _json([*map(_message, request.messages)]) if self._with_content else None,
            "openprogram.role": request.role,
        }
        with self._ending(self._start(f"chat {model or provider}", place, attributes, kind=SpanKind.CLIENT)) as span:
            ticket = super().ask(place, request)
            self._note_answer(span, ticket)
            if ticket.outcome and ticket.outcome.value:
                self._note_reply(span, load(Reply, ticket.outcome.value), is_paid=ticket.id > self._last_old_id)
        return ticket

    def finish(self, *arguments: Any, **keywords: Any) -> None:
        stored = self.run.claim.run
        root = self._root.span
        self._is_finishing = True
        with self._ending(root):
            super().finish(*arguments, **keywords)
            root.set_attribute("openprogram.run.status", stored.status)
            if stored.error and stored.status not in ("paused", "cancelled"):
                self._note_failure(root, Failure(stored.error.type, stored.error.message))

    def close(self) -> list[StoredCall]:
        while self._spans:
            _, opened = self._spans.popitem()
            if not opened.is_shared:
                opened.span.end()
        if not self._is_finishing:
            self._root.span.end()
        return super().close()

    def _start(
        self,
        name: str,
        place: Place,
        attributes: dict[str, Any],
        started: int | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        given = {key: value for key, value in attributes.items() if value is not None}
        parent = trace.set_span_in_context(self._parent(place))
        return self._tracer.start_span(name, parent, kind, given, start_time=started)

    def _start_tool(self, name: str, place: Place, arguments: Any, started: int | None = None) -> Span:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.arguments": _json(to_plain(arguments)) if self._with_content else None,
        }
        return self._start(f"execute_tool {name}", place, attributes, started)

    def _parent(self, place: Place) -> Span:
        """The enclosing call's span, unless the user's code has made another span current since that call began."""
        outer = self._spans.get(place.parent, self._root)
        current = trace.get_current_span()
        is_new = current.is_recording() and current is not trace.get_current_span(outer.began_in)
        return current if is_new and self._is_in_process() else outer.span

    def _is_in_process(self) -> bool:
        scope = active.get()
        return scope is not None and scope.host is self

    @contextlib.contextmanager
    def _ending(self, span: Span) -> Iterator[Span]:
        try:
            yield span
        except BaseException as error:
            if getattr(error, "status", "") not in ("paused", "cancelled"):
                self._note_failure(span, Failure(type(error).__name__, str(error)))
            raise
        finally:
            span.end()

    def _note_answer(self, span: Span, ticket: Ticket, *, is_tool: bool = False) -> None:
        span.set_attribute("openprogram.replayed", ticket.id <= self._last_old_id)
        if ticket.outcome and ticket.outcome.failure:
            self._note_failure(span, ticket.outcome.failure)
        elif ticket.outcome and is_tool and self._with_content:
            span.set_attribute("gen_ai.tool.call.result", _json(to_plain(ticket.outcome.value)))

    def _note_reply(self, span: Span, reply: Reply, *, is_paid: bool) -> None:
        reason = "tool_call" if reply.tool_calls else "stop"
        span.set_attribute("gen_ai.response.finish_reasons", [reason])
        if is_paid:
            span.set_attribute("gen_ai.usage.input_tokens", reply.input_tokens)
            span.set_attribute("gen_ai.usage.output_tokens", reply.output_tokens)
        if self._with_content:
            message = _message(Message("assistant", reply.text, reply.tool_calls))
            span.set_attribute("gen_ai.output.messages", _json([{**message, "finish_reason": reason}]))

    def _note_failure(self, span: Span, failure: Failure) -> None:
        """An error's message often quotes a prompt or a reply."""
        span.set_attribute("error.type", failure.type)
        span.set_status(StatusCode.ERROR, failure.message if self._with_content else None)


def _message(message: Message) -> dict[str, Any]:
    if message.role == "tool":
        parts = [{"type": "tool_call_response", "id": message.tool_call_id, "response": message.text}]
    else:
        parts = [{"type": "text", "content": message.text}] if message.text else []
    parts += [{"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments} for c in message.tool_calls]
    return {"role": message.role, "parts": parts}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=repr).encode(errors="backslashreplace").decode()
