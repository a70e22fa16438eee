import pytest

from openprogram import Previous, llm, scripted, validate_and_retry
from openprogram.errors import CheckNotMet, JudgmentError, ModelError


def test_passing_result_is_returned_without_a_retry():
    with scripted(["a.py", "YES"]) as model:
        assert validate_and_retry(lambda: llm("find"), "Names a file", lambda: llm("again")) == "a.py"
    assert len(model.prompts) == 2
    assert "Names a file" in model.prompts[1]
    assert "a.py" in model.prompts[1]


def test_retry_learns_the_result_and_the_reason():
    seen = []

    def retry(previous):
        seen.append(previous)
        return "b.py"

    with scripted(["NO, the oauth file is missing", "YES"]):
        assert validate_and_retry(lambda: "a.py", "Covers the login", retry) == "b.py"
    assert (seen[0].result, seen[0].number) == ("a.py", 1)
    assert "oauth file is missing" in seen[0].reason


def test_parameter_with_a_default_does_not_receive_previous():
    with scripted([]):
        assert validate_and_retry(lambda: 0, lambda value: value == "kept", lambda name="kept": name) == "kept"


def test_out_of_tries_returns_the_last_result_and_is_missing():
    with scripted(["1", "NO", "2", "NO", "3", "NO"]) as model:
        assert validate_and_retry(lambda: llm("try"), "Is good") == "3"
    assert len(model.prompts) == 6
    assert ["Is good" in entry["message"] for entry in model.run.missing] == [True]


@pytest.mark.parametrize(("argument", "setting"), [(True, False), (False, True)])
def test_strict_raises_with_the_last_result(argument, setting):
    with scripted([], strict=setting), pytest.raises(CheckNotMet) as caught:
        validate_and_retry(lambda: 1, lambda _: False, lambda previous: previous.result + 1, strict=argument)
    assert caught.value.result == 3


@pytest.mark.parametrize(("replies", "error"), [([ModelError("400")], ModelError), (["Hmm", "Maybe"], JudgmentError)])
def test_error_of_the_judge_is_never_a_no(replies, error):
    with scripted(replies), pytest.raises(error):
        validate_and_retry(lambda: "text", "Is good", lambda: pytest.fail("retried"))


def test_called_result_in_place_of_a_lambda_is_named():
    with scripted(["text"]), pytest.raises(TypeError, match="lambda"):
        validate_and_retry(llm("find"), "Is good")


def test_negative_limit_is_refused():
    with scripted([]), pytest.raises(ValueError, match="max_retries"):
        validate_and_retry(lambda: Previous, "Is good", max_retries=-1)
