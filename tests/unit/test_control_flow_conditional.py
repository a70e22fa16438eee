import pytest

from openprogram import conditional, scripted


def branch(reply):
    with scripted(reply) as model:
        return conditional("Is it complex?", "analysis", lambda: "yes", lambda: "no"), len(model.prompts)


@pytest.mark.parametrize(
    ("reply", "taken"),
    [
        ("YES", "yes"),
        ("**No.** Saying YES would be wrong", "no"),
        ("<think>NO? no.</think> yes", "yes"),
        ("YES, at first sight</think>NO", "no"),
    ],
)
def test_clear_reply_takes_one_request(reply, taken):
    assert branch([reply]) == (taken, 1)


@pytest.mark.parametrize("unclear", ["Not sure", "Nobody knows", "Yesterday", "I would say NO", "<think>NO"])
def test_unclear_reply_is_asked_again(unclear):
    assert branch([unclear, "YES"]) == ("yes", 2)


def test_omitted_branch_gives_empty_text():
    with scripted(["NO"]):
        assert conditional("Is it complex?", "analysis", if_true=lambda: "yes") == ""


def test_callable_condition_gets_the_context_and_needs_no_model():
    with scripted([]):
        assert conditional(lambda files: len(files) > 1, ["a", "b"], lambda: "many", lambda: "one") == "many"


def test_called_result_is_refused_even_on_the_other_branch():
    with scripted([]), pytest.raises(TypeError, match="if_false"):
        conditional(lambda _: True, "", lambda: "yes", "no")


@pytest.mark.parametrize("reason", ["too short", ["too short"], None])
def test_check_that_fails_with_any_reason_is_no_pass(reason):
    with scripted([]):
        assert conditional(lambda text: (False, reason), "x", lambda: "yes", lambda: "no") == "no"


def test_sentence_that_only_begins_like_a_verdict_is_asked_again():
    with scripted(["No issues found, so YES", "YES"]):
        assert conditional("It is fine.", "x", lambda: "yes", lambda: "no") == "yes"
