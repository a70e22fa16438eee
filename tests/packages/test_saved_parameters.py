"""Wrapping a draft, and finding its parameters in a new task."""

import pytest

from openprogram.authoring.wrapping import as_module
from openprogram.errors import Refused
from openprogram.saved import from_task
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
        found("List the top 3 notes in inbox/ about billing in archive", [reply], pattern="*")[0]["topic"] == "billing"
    )


def test_values_are_found_in_chinese():
    first = "列出inbox里关于hiring的前3条"
    assert found("列出邮件里关于搬家的前5条", first=first)[0] == {"folder": "邮件", "topic": "搬家", "count": 5}


def test_reworded_task_is_read_by_a_model_and_the_run_says_what_was_taken():
    reply = {"folder": "mail", "count": 5, "pattern": None}
    arguments, (warning,) = found("Which five in mail matter?", [reply], topic="pay")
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
