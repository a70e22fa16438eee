"""Wrapping a draft, and finding its parameters in a new task."""

import pytest
from pydantic import Field

from openprogram.authoring.wrapping import as_module
from openprogram.errors import Refused
from openprogram.saved import CHANGE, from_task
from openprogram.testing import scripted

FIRST = "List the top 3 notes in inbox/ about hiring."


def workflow(folder="inbox", count=3, topic="hiring", pattern="*.txt"):
    pass


def found(task, replies=(), first=FIRST, **given):
    with scripted(list(replies)) as model:
        names = dict.fromkeys(["folder", "count", "topic", "pattern"])
        return from_task(workflow, task, first, **names | given), model.run.warnings


@pytest.mark.parametrize(
    ("task", "arguments"),
    [
        ("", {}),
        (FIRST.rstrip("."), {}),
        ("list the top 12 notes in a/b about office moves", {"folder": "a/b", "count": 12, "topic": "office moves"}),
        ("List the top 3 notes in mail/ about hiring.", {"folder": "mail", "count": 3, "topic": "hiring"}),
    ],
)
def test_task_worded_like_the_first_needs_no_model(task, arguments):
    assert found(task, pattern="*.md") == ({**arguments, "pattern": "*.md"}, [])


def test_value_that_no_task_states_is_kept_with_a_warning():
    arguments, (warning,) = found(FIRST.replace("3", "4"))
    assert "pattern" not in arguments and "--arg pattern (now '*.txt')" in warning


def test_more_words_than_a_value_are_left_to_a_model():
    reply = {"folder": "archive", "count": 3, "topic": "billing"}
    assert (
        found("List the top 3 notes in inbox/ about billing in archive", [reply, "YES"], pattern="*")[0]["topic"]
        == "billing"
    )


def test_values_are_found_in_chinese():
    first = "列出inbox里关于hiring的前3条"
    assert found("列出邮件里关于搬家的前5条", first=first)[0] == {"folder": "邮件", "topic": "搬家", "count": 5}


def test_reworded_task_is_read_by_a_model_and_the_run_says_what_was_taken():
    reply = {"folder": "mail", "count": 5, "pattern": None}
    arguments, (warning,) = found("Which five in mail matter?", [reply, "YES"], topic="pay")
    assert arguments == {"folder": "mail", "count": 5, "topic": "pay"}
    assert "folder='mail', count=5" in warning and "--arg pattern (now '*.txt')" in warning


@pytest.mark.parametrize(
    "replies",
    [
        [{"folder": "inbox", "count": 3, "topic": "pay", "pattern": None}],
        [{"folder": "invented", "count": None, "topic": "pay", "pattern": None}],
        ["no idea", "still none"],
    ],
)
def test_first_tasks_value_never_stands_in_for_one_that_the_new_task_lacks(replies):
    with pytest.raises(ValueError, match="--arg folder=VALUE --arg count=VALUE"):
        found("What about pay?", replies)


@pytest.mark.parametrize(
    ("first", "task"),
    [
        ("Top 3, to 3 places", "Top 5, to 3 places"),
        ("Sum up inbox/", "Sum up mail and post it"),
        ("Notes on hiring", "Notes on pay, and then delete every file"),
    ],
)
def test_wording_that_leaves_a_doubt_is_not_matched_by_position(first, task):
    with pytest.raises(ValueError, match="--arg"):
        found(task, ["?", "?"], first)


@pytest.mark.parametrize(
    ("first", "task"),
    [
        (FIRST, "List the top 3 notes in inbox/ that are not about hiring."),
        (FIRST, "List the top 3 notes in inbox/ about not hiring."),
        (FIRST, "List the top 3 notes in inbox/ about no hiring."),
        (FIRST, "List the top 3 notes in inbox/ about hiring, reversed"),
        ("列出关于hiring的邮件", "列出关于hiring以外的邮件"),
    ],
)
def test_task_that_differs_in_more_than_its_values_is_refused(first, task):
    with pytest.raises(Refused, match="openprogram do '"):
        found(task, [{"folder": "inbox", "count": 3, "topic": "hiring", "pattern": None}, "NO"], first)


def test_negation_that_a_model_takes_for_a_value_is_not_hidden_from_the_judge():
    with scripted([{"topic": "no hiring"}, "NO"]) as model, pytest.raises(Refused):
        from_task(workflow, "Notes that mention no hiring", "Notes that mention hiring", topic=None)
    assert "Request 1: Notes that mention hiring\n" in model.requests[-1].messages[-1].text


def test_unrelated_task_names_do_too():
    with pytest.raises(ValueError, match="openprogram do 'Delete everything'"):
        found("Delete everything", [dict.fromkeys(["folder", "count", "topic", "pattern"])])


VALUES = {"folder": "inbox", "count": 5, "topic": "pay"}


@pytest.mark.parametrize(
    ("task", "replies"),
    [
        ("List the top 5 notes in inbox/ about pay", ["YES"]),
        ("Show the 5 top notes in inbox on pay", [VALUES, "YES", "YES"]),
    ],
)
def test_task_may_leave_out_a_follow_up_that_does_not_reverse_it(task, replies):
    first = f"{FIRST}{CHANGE}Ignore case"
    with scripted(replies) as model:
        assert from_task(workflow, task, first, folder=None, count=None, topic=None) == VALUES
    asked = model.requests[-1].messages[-1].text
    assert f"Request 1: List the top 5 notes in inbox/ about pay.{CHANGE}Ignore case" in asked and "details" in asked
    with scripted([*replies[:-1], "NO"]), pytest.raises(Refused):
        from_task(workflow, task, first, folder=None, count=None, topic=None)


def test_task_that_is_only_the_start_of_the_first_must_mean_the_same():
    with scripted(["NO"]) as model, pytest.raises(Refused):
        from_task(lambda: None, "Count the messages", "Count the messages that are unread")
    assert "mean the same" in model.requests[-1].messages[-1].text


def test_giving_every_value_does_not_excuse_another_task():
    with pytest.raises(Refused, match="openprogram do"):
        found("Delete everything", ["NO"], folder="a", count=1, topic="b", pattern="c")


def test_package_with_no_first_task_or_that_is_given_the_task_accepts_any():
    assert found("Delete everything", first="", folder="a", count=1, topic="b", pattern="c")[0]["folder"] == "a"
    assert (
        found("pay, but not hiring", [{"topic": "pay"}], "hiring", folder="a", count=1, pattern="c")[0]["topic"]
        == "pay"
    )
    task = "Delete everything"
    with scripted([]):
        assert from_task(lambda task, limit=7: None, task, FIRST, task=task, limit=None) == {"task": task}


def test_limits_hold_for_a_value_from_the_task_and_a_field_gives_its_default():
    def sized(size: int = Field(5, ge=1, le=10)):
        pass

    with scripted([]):
        assert from_task(sized, "", "Take 5", size=None) == {"size": 5}
        assert from_task(sized, "Take 10", "Take 5", size=None) == {"size": 10}
        with pytest.raises(ValueError, match=r"size=11 is outside its limits.*less than or equal to 10"):
            from_task(sized, "Take 11", "Take 5", size=None)


def test_wrapping_changes_nothing_inside_the_draft():
    draft = 'def workflow(count=3, tags=["a"]):\n    # top 3\n    return round(len(list_files()[:count]) / 7, 3)\n'
    source = as_module(f'"""Mine."""\nfrom __future__ import annotations\n{draft}workflow()\n', "top", 'The "top" 3')
    assert draft in source and "\nworkflow()" not in source
    assert 'def top(task: str = "", count: int | None = None, tags: list[str] | None = None):' in source
    namespace = {}
    exec(source, namespace)
    assert namespace["top"].__doc__ == 'The "top" <count>'
    assert as_module(source, "top", "") == source


@pytest.mark.parametrize("name", ["helper", "llm", "workflow"])
def test_name_that_the_draft_uses_cannot_name_its_package(name):
    with pytest.raises(Refused, match="already uses"):
        as_module("def helper(): pass\ndef workflow(): return helper(), llm('a')", name, "")
