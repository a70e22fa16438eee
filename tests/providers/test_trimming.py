"""Whatever an agent's turns are, a trimmed conversation is one that a service takes."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from openprogram.agentic_programming.calls.trimming import Conversation
from openprogram.core.protocol import Message, ToolCall

TEXTS = st.builds(
    lambda unit, times: unit * times, st.sampled_from(["a ", "中", '"']), st.sampled_from([0, 50, 450, 15_000])
)
TURNS = st.lists(st.tuples(TEXTS, st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=3)), min_size=1, max_size=25)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(TURNS, st.sampled_from([4000, 16_000]))
def test_trimming_keeps_the_task_and_whole_turns_within_the_context(turns, context_tokens):
    task = Message("user", "The task")
    conversation = Conversation([task], (), context_tokens)
    for number, (said, uses) in enumerate(turns):
        calls = tuple(ToolCall(f"{number}.{n}", "t", json.dumps({"text": use[0]})) for n, use in enumerate(uses))
        results = [Message("tool", use[1], tool_call_id=call.id) for call, use in zip(calls, uses, strict=True)]
        conversation.add([Message("assistant", said, calls), *results])

        first, *rest = conversation.messages
        kept = [call for message in rest for call in message.tool_calls]
        assert (first, rest[-1].tool_call_id) == (task, calls[-1].id)
        assert [call.id for call in kept] == [message.tool_call_id for message in rest if message.role == "tool"]
        assert all(list(json.loads(call.arguments)) == ["text"] for call in kept)
        texts = [*(message.text for message in rest), *(call.arguments for call in kept)]
        assert len("".join(texts).encode()) / 3 <= context_tokens
    assert not all(conversation.make_room() for _ in range(20))
