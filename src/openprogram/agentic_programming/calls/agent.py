"""`agent`: a model that uses tools until it has an answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from openprogram.agentic_programming.calls.arguments import require_count, require_text
from openprogram.agentic_programming.calls.asking import Answer, ask, require_model
from openprogram.agentic_programming.calls.history import History, Turns
from openprogram.agentic_programming.calls.images import Picture, load_images
from openprogram.agentic_programming.calls.llm import LlmOptions
from openprogram.agentic_programming.calls.output import Output
from openprogram.agentic_programming.calls.reasoning import after_reasoning
from openprogram.agentic_programming.calls.text_feed import OnReset, OnText, TextFeed
from openprogram.agentic_programming.calls.toolbox import Toolbox, Tools
from openprogram.agentic_programming.calls.trimming import Conversation
from openprogram.agentic_programming.calls.written_calls import ends_with_a_call, may_be_an_example
from openprogram.agentic_programming.context.ambient import ambient
from openprogram.agentic_programming.context.scope import CallGroup, current
from openprogram.core.protocol import Message, ModelRequest, Role, ToolCall
from openprogram.core.text import as_text
from openprogram.core.wire import digest
from openprogram.errors import AgentLimitReached, ContextOverflow

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")

MAX_ITERATIONS = 20

_USE_THE_INTERFACE = (
    "That tool call was written as text, so it did not run. Make a real tool call, or give your answer."
)


class AgentOptions(LlmOptions, total=False):
    max_iterations: int


@overload
def agent(prompt: str, tools: Tools = None, *, output: None = None, **options: Unpack[AgentOptions]) -> str: ...
@overload
def agent(prompt: str, tools: Tools = None, *, output: "TypeForm[T]", **options: Unpack[AgentOptions]) -> T: ...
@overload
def agent(prompt: str, tools: Tools = None, *, output: object, **options: Unpack[AgentOptions]) -> Any: ...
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
    history: Turns | None = None,
    on_text: OnText | None = None,
    on_reset: OnReset | None = None,
) -> Any:
    """Let a model call tools until it answers. Returns its text, or a value of the type `output`.

    By default it has the built-in tools that the run permits, and the agentic functions of the caller's module.
    `history`, `on_text` and `on_reset` are as for `llm`.
    """
    require_text("prompt", prompt)
    require_model(model)
    require_count("max_iterations", max_iterations, 1)
    past = History(history)
    feed = TextFeed(on_text, on_reset)
    task = Message("user", prompt, images=load_images(images))
    loop = AgentLoop(Toolbox(tools), model, Output(output), system, max_iterations, history=past, feed=feed)
    return loop.run(task)


@dataclass
class AgentLoop:
    """The one agent loop. `evidence` collects each tool call that it makes, with its result."""

    toolbox: Toolbox
    model: str | None = None
    output: Output = field(default_factory=lambda: Output(None))
    system: str | None = None
    max_iterations: int = MAX_ITERATIONS
    role: Role = "work"
    history: History = field(default_factory=lambda: History(None))
    feed: TextFeed = field(default_factory=lambda: TextFeed(None, None))
    evidence: list[tuple[ToolCall, Message]] = field(default_factory=list)
    _written_calls: set[str] = field(default_factory=set)

    def run(self, task: Message) -> Any:
        parts = dict.fromkeys([self.system, *(spec.instructions for spec in self.toolbox.specs)])
        system = "\n\n".join(filter(None, parts))
        opening = (*self.output.system(system), task)
        turns = [task]
        asked = self.history.before_prompt(opening)
        with CallGroup("agent", "agent", task.text, asked=asked, accepts=self.output.schema) as node:
            if node.correction:
                value = self.output.from_data(node.correction.value)
                text = as_text(node.correction.value)
            else:
                value, text = self._work(opening, turns)
            value = node.scope.corrected_reply(value)
            self.feed.keep(text)
            node.shows(value)
        self.history.extend([*turns, Message("assistant", text)])
        return value

    def _work(self, opening: tuple[Message, ...], turns: list[Message]) -> tuple[Any, str]:
        """The answer's value and text. The tool calls on the way, and their results, are added to `turns`."""
        context_tokens = current().host.model_info(self.model, self.role).context_tokens
        conversation = Conversation(opening, self.toolbox.specs, context_tokens)
        intent = digest(
            ["agent", self.system, self.history.messages, opening[-1], self.output.schema, self.toolbox.intent]
        )
        last = ""
        for _ in range(self.max_iterations):
            request, answer = self._next_turn(conversation, intent)
            reply = answer.reply
            said = Message("assistant", reply.text, reply.tool_calls, opaque=reply.opaque)
            if reply.tool_calls:
                words = after_reasoning(reply.text)
                self.feed.keep(words)
                results = [self.toolbox.run(call) for call in reply.tool_calls]
                self.evidence += zip(reply.tool_calls, results, strict=True)
                conversation.add([said, *results])
                intent = digest([intent, [result.text for result in results]])
                turns += [replace(said, text=words), *results]
                last = words.strip() or results[-1].text
            elif self._is_written_call(answer.text()):
                conversation.add([said, Message("user", _USE_THE_INTERFACE)])
            else:
                return self.output.read(request, answer, self.feed)
        raise AgentLimitReached(
            f"The agent had no answer after {self.max_iterations} iterations (max_iterations)", last
        )

    def _next_turn(self, conversation: Conversation, intent: str) -> tuple[ModelRequest, Answer]:
        tools = self.toolbox.specs
        schema = None if tools else self.output.schema
        while True:
            messages = self.history.before_prompt(conversation.messages)
            request = ModelRequest(messages, self.model, self.role, tools, schema, intent=intent)
            try:
                return request, ask(request, self.feed)
            except ContextOverflow:
                if not (self.history.make_room() or conversation.make_room()):
                    raise

    def _is_written_call(self, text: str) -> bool:
        """An example in Python stands if the model gives it again."""
        if may_be_an_example(text) and text in self._written_calls:
            return False
        self._written_calls.add(text)
        names = [spec.name for spec in self.toolbox.specs]
        return ends_with_a_call(text, names, self.output.schema)
