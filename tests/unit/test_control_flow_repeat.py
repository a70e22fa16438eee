import pytest

from openprogram import llm, repeat_until, scripted
from openprogram.errors import CheckNotMet


def test_rounds_end_at_the_first_yes():
    with scripted(["one", "NO", "two", "YES"]) as model:
        assert repeat_until(lambda: llm("more"), "Is complete") == "two"
    assert model.run.warnings == []


def test_action_receives_none_and_then_previous():
    seen = []
    with scripted([]):
        repeat_until(lambda previous: seen.append(previous) or len(seen), lambda count: count == 3)
    assert [previous and (previous.result, previous.number) for previous in seen] == [None, (1, 1), (2, 2)]


def test_out_of_rounds_is_visible():
    with scripted([]) as model:
        assert repeat_until(lambda: "same", lambda _: False, max_rounds=2) == "same"
        with pytest.raises(CheckNotMet):
            repeat_until(lambda: "same", lambda _: False, strict=True)
    assert "2 tries" in model.run.missing[0]["message"]


def test_no_rounds_is_refused():
    with scripted([]), pytest.raises(ValueError, match="max_rounds"):
        repeat_until(lambda: "", "Is complete", max_rounds=0)
