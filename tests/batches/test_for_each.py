import itertools

import pytest

from openprogram import Runtime, for_each, llm, scripted


def test_results_keep_the_items_order_and_nest():
    with scripted(str.upper):
        nested = for_each(iter("ab"), lambda a: for_each(["x", "y"], lambda b: llm(a + b)))
        assert for_each([], llm) == []
    assert nested == [["AX", "AY"], ["BX", "BY"]]


def test_first_error_is_raised_once_the_others_have_finished():
    seen = []
    with scripted([]), pytest.raises(ZeroDivisionError):
        for_each([0, 1, 2], lambda n: seen.append(2 // n), max_concurrency=1)
    assert seen == [2, 1]


def test_keep_going_gives_none_and_names_the_item():
    with scripted([]), Runtime() as run:
        assert for_each(["1", "two", "3"], int, keep_going=True) == [1, None, 3]
    assert [(entry["kind"], entry["name"]) for entry in run.missing] == [("item", "two")]
    assert (run.status, run.warnings, "ValueError" in run.missing[0]["message"]) == ("incomplete", [], True)


def test_item_that_cannot_be_shown_still_runs():
    class Shy:
        def __repr__(self):
            raise RuntimeError("no")

    with scripted([]), Runtime() as run:
        shy = Shy()
        assert for_each([shy], lambda item: item) == [shy]
        for_each([shy], len, keep_going=True)
    assert "<Shy that cannot be shown>" in run.missing[0]["message"]


@pytest.mark.parametrize(
    ("items", "function", "words"),
    [("abc", len, "list of items"), ([1], "done", "function of one item"), (itertools.count(), str, "1,000,000")],
)
def test_bad_arguments_are_named(items, function, words):
    with scripted([]), pytest.raises((TypeError, ValueError), match=words):
        for_each(items, function)
