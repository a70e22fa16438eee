"""`agent`: a model that uses tools until it has an answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from openprogram.agentic_programming._arguments import require_count, require_text
from openprogram.agentic_programming._images import Picture, load_images
from openprogram.agentic_programming._toolbox import Toolbox, Tools
from openprogram.agentic_programming._trimming import Conversation
from openprogram.agentic_programming._written_calls import is_written_call
from openprogram.agentic_programming.asking import Answer, after_reasoning, ask
from openprogram.agentic_programming.output import Output
from openprogram.agentic_programming.scope import CallGroup, ambient, current
from openprogram.core.protocol import Message, ModelRequest, ToolCall
from openprogram.errors import AgentLimitReached, ContextOverflow

MAX_ITERATIONS = 20

_USE_THE_INTERFACE = (
    "That tool call was written as text, so it did not run. Make a real tool call, or give your answer."
)


@dataclass(frozen=True)
class Work:
    """An agent's answer, and each tool call that it made with its result."""

    result: Any
    evidence: list[tuple[ToolCall, Message]]


@ambient
def agent(
    prompt: str,
    tools: Tools = None,
    *,
    output: Any = None,
    system: str | None = None,
    model: str | None = None,
    max_iterations: int = MAX_ITERATIONS,
    images: Sequence[Picture] = (),
) -> Any:
    """Let a model call tools until it answers. Returns its text, or a value of the type `output`.

    By default it has the built-in tools that the run permits, and the agentic functions of the caller's module.
    """
    require_text("prompt", prompt)
    require_count("max_iterations", max_iterations, 1)
    task = Message("user", prompt, images=load_images(images))
    return work(task, Toolbox(tools), model, Output(output), system, max_iterations).result


def work(
    task: Message,
    toolbox: Toolbox,
    model: str | None,
    output: Output,
    system: str | None = None,
    max_iterations: int = MAX_ITERATIONS,
) -> Work:
    evidence: list[tuple[ToolCall, Message]] = []
    names = [spec.name for spec in toolbox.specs]
    with CallGroup("agent", "agent", task.text, asked=(*output.system(system), task), accepts=output.schema) as node:
        if node.correction:
            return Work(node.shows(output.corrected(node.correction.value)), evidence)
        context_tokens = current().host.model_info(model, "work").context_tokens
        conversation = Conversation([*output.system(system), task], toolbox.specs, context_tokens)
        last = ""
        for _ in range(max_iterations):
            request, answer = _next_turn(conversation, toolbox, model, output)
            reply = answer.reply
            if not reply.tool_calls and not is_written_call(answer.text(), names, output.schema):
                return Work(node.shows(output.read(request, answer)), evidence)
            results = [toolbox.run(call) for call in reply.tool_calls]
            evidence += zip(reply.tool_calls, results, strict=True)
            said = Message("assistant", reply.text, reply.tool_calls, opaque=reply.opaque)
            conversation.add([said, *(results or [Message("user", _USE_THE_INTERFACE)])])
            if results:
                last = after_reasoning(reply.text).strip() or results[-1].text
        raise AgentLimitReached(f"The agent had no answer after {max_iterations} iterations (max_iterations)", last)


def _next_turn(
    conversation: Conversation, toolbox: Toolbox, model: str | None, output: Output
) -> tuple[ModelRequest, Answer]:
    schema = None if toolbox.specs else output.schema
    while True:
        request = ModelRequest(conversation.messages, model, tools=toolbox.specs, schema=schema)
        try:
            return request, ask(request)
        except ContextOverflow:
            if not conversation.make_room():
                raise
