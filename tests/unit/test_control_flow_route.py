import pytest

from openprogram import route, scripted
from openprogram.errors import JudgmentError

OPTIONS = ["Direct", "Direct migration", "C", "C++", "分阶段"]


@pytest.mark.parametrize(
    ("reply", "chosen"),
    [
        ("Direct", "Direct"),
        ("**direct MIGRATION**, as it is small", "Direct migration"),
        ("C++", "C++"),
        ("C.", "C"),
        ("分阶段比较稳妥", "分阶段"),
        ("Direct is tempting</think>\n`C++`", "C++"),
    ],
)
def test_reply_that_begins_with_an_option_chooses_it(reply, chosen):
    with scripted([reply]):
        assert route("Which?", OPTIONS, "context") == chosen


@pytest.mark.parametrize("reply", ["Not Direct", "Directly", "Cobol"])
def test_there_is_no_default_option(reply):
    with scripted([reply, reply]) as model, pytest.raises(JudgmentError):
        route("Which?", OPTIONS)
    assert len(model.prompts) == 2


@pytest.mark.parametrize(("options", "cause"), [([], "empty"), (["a", "b", "A"], "duplicate"), ("ab", "list")])
def test_bad_options_are_refused_before_any_request(options, cause):
    with scripted([]), pytest.raises((ValueError, TypeError), match=cause):
        route("Which?", options)


@pytest.mark.parametrize(("reply", "first"), [("-1", "1"), ("1,000", "1"), ("C sharp", "C"), ("A good fit is B", "A")])
def test_reply_that_only_begins_like_an_option_is_asked_again(reply, first):
    with scripted([reply, "B"]):
        assert route("Which?", [first, "B"], "x") == "B"
