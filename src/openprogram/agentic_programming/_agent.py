"""`agent`: a model that uses tools until it has an answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from openprogram.agentic_programming import _trimming
from openprogram.agentic_programming._arguments import require_count, require_text
from openprogram.agentic_programming._asking import Answer, ask
from openprogram.agentic_programming._images import Picture, load_images
from openprogram.agentic_programming._output import Output
from openprogram.agentic_programming._scope import Node, ambient, current
from openprogram.agentic_programming._toolbox import Toolbox, Tools
from openprogram.errors import AgentLimitReached, ContextOverflow
from openprogram.protocol import Message, ModelRequest, ToolCall

MAX_ITERATIONS = 20

_CALL_AS_TEXT = re.compile(
    r"""<tool_call>|<function=|\[TOOL_CALLS\]|^\W*(?:json\W+)?"name"\s*:\s*"[^"]+"\s*,\s*"(?:arguments|parameters)\""""
)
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
    messages = [*output.system(system), task]
    evidence: list[tuple[ToolCall, Message]] = []
    with Node("agent", "agent", task.text) as node:
        room = current().host.model_info(model, "work").context_tokens
        last = ""
        for _ in range(max_iterations):
            request, answer = _next_turn(messages, toolbox, model, output, room)
            reply = answer.reply
            if not reply.tool_calls and not (toolbox.specs and _CALL_AS_TEXT.search(answer.text())):
                return Work(node.shows(output.read(request, answer)), evidence)
            messages.append(Message("assistant", reply.text, reply.tool_calls, opaque=reply.opaque))
            results = [toolbox.run(call) for call in reply.tool_calls]
            evidence += zip(reply.tool_calls, results, strict=True)
            messages += results or [Message("user", _USE_THE_INTERFACE)]
            last = (reply.text.strip() or results[-1].text) if results else last
        raise AgentLimitReached(f"The agent had no answer after {max_iterations} iterations (max_iterations)", last)


def _next_turn(
    messages: list[Message], toolbox: Toolbox, model: str | None, output: Output, room: int
) -> tuple[ModelRequest, Answer]:
    if _trimming.size(messages) > room * 0.75:
        _trimming.trim(messages, room // 2)  # well under, so that a provider's prompt cache lasts for some turns
    while True:
        request = ModelRequest(
            tuple(messages), model, tools=toolbox.specs, schema=None if toolbox.specs else output.schema
        )
        try:
            return request, ask(request)
        except ContextOverflow:
            if not _trimming.trim(messages, _trimming.size(messages) // 2):
                raise
