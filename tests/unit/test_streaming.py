import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from openprogram import Runtime, agent, llm, parallel, tool
from openprogram.agentic_programming.calls.reasoning import after_reasoning
from openprogram.agentic_programming.calls.reply_stream import ReplyStream
from openprogram.testing import ScriptedModel, tool_call

pytestmark = pytest.mark.usefixtures("workspace")


class Streaming(ScriptedModel):
    """Sends each reply by the character. The first request first sends `broken`, and then starts over."""

    def __init__(self, replies, broken=""):
        super().__init__(replies)
        self.broken = broken

    def complete(self, request, control):
        reply = super().complete(request, control)
        if self.broken:
            control.on_text(self.broken)
            control.on_notice("Trying again")
            control.on_reset()
            self.broken = ""
        for character in reply.text:
            control.on_text(character)
        return reply


def shown(events):
    """Each call's text, as a listener that obeys `reset` has it."""
    texts = {}
    for event in events:
        if event.type in ("text", "reset"):
            texts[event.call.id] = texts.get(event.call.id, "") + event.text if event.type == "text" else ""
    return sorted(texts.values())


def test_text_names_its_call_and_holds_no_reasoning():
    events = []
    with Runtime(model=Streaming(lambda prompt: f"<think>secret</think>\n{prompt}"), on_event=events.append):
        parallel([lambda: llm("one"), lambda: llm("two")])
    assert shown(events) == ["one", "two"]
    assert [event.type for event in events].count("text") == 6


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(["<think>", "</think>", "<thi", "nk>", "</", "\n", " ", "a", "word " * 9, "`"])))
def test_the_pieces_add_up_to_the_answer_however_the_reply_is_cut(pieces):
    text = []
    stream = ReplyStream(lambda kind, piece: text.append(piece) if kind == "text" else text.clear(), None)
    for piece in pieces:
        stream.add(piece)
    stream.finish("".join(pieces))
    assert "".join(text).strip() == after_reasoning("".join(pieces)).strip()


def test_a_reply_that_is_tried_again_is_reset():
    events = []
    with Runtime(model=Streaming(["many", "4"], broken="ma"), on_event=events.append):
        llm("Count", output=int)
    assert shown(events) == ["", "4"]
    assert [event.call.kind for event in events if event.type in ("notice", "reset")] == ["model"] * 3


@pytest.mark.parametrize(
    ("broken", "text"), [("Hel", "Hello"), ("Hi", "Hi\n\nHello"), ("Hello you", "Hello you\n\nHello")]
)
def test_without_on_reset_a_new_try_goes_on_where_the_old_one_broke_off(broken, text):
    pieces = []
    with Runtime(model=Streaming(["Hello"], broken)):
        llm("Go", on_text=pieces.append)
    assert "".join(pieces) == text


def test_on_text_gives_one_calls_text_live_and_on_replay():
    @tool(effect="read")
    def look() -> str:
        return llm("inner")

    model = Streaming([tool_call("look"), "not mine", "look()", "Done"], broken="Hm")
    for expected in (list("Done"), ["Done"]):
        pieces = []
        with Runtime(model=model, run_id="run"):
            agent("Go", [look], on_text=pieces.append, on_reset=pieces.clear)
        assert pieces == expected


def test_a_failing_on_text_costs_no_reply():
    with Runtime(model=Streaming(["Hello"])) as run:
        assert llm("Go", on_text=lambda piece: 1 / 0) == "Hello"
    assert ["ZeroDivisionError" in warning for warning in run.warnings] == [True]
