import csv
import io
import re

import pytest
from support.provider import MockProvider

from openprogram import Runtime, for_each, llm, parallel, scripted
from openprogram.errors import BudgetSpent, InputNeeded, Refused

NAMES = [f"file{number}" for number in range(20)]


def counting(asked):
    return lambda prompt: asked.append(prompt) or prompt.upper()


def test_sample_is_spread_and_pauses_before_its_results_are_used_and_resume_pays_for_the_rest():
    asked, used = [], []
    with scripted(counting(asked)):
        with pytest.raises(InputNeeded), Runtime(run_id="r", sample=3) as run:
            used.append(for_each(NAMES, lambda name: llm(llm(name))))
        [entry] = run.pending
        assert (run.status, used) == ("paused", [])
        assert [(item["item"], item["result"]) for item in entry["items"]] == [
            ("file0", "FILE0"),
            ("file10", "FILE10"),
            ("file19", "FILE19"),
        ]
        assert (entry["estimate"]["items"], entry["estimate"]["model_requests"]) == (17, 34)
        with pytest.raises(InputNeeded), Runtime(run_id="r", sample=3) as run:
            for_each(NAMES, lambda name: llm(llm(name)))
        assert (len(asked), run.pending[0]["estimate"]["model_requests"]) == (6, 34)
        with Runtime(run_id="r"):
            assert for_each(NAMES, lambda name: llm(llm(name))) == [name.upper() for name in NAMES]
    assert len(asked) == 40


def test_workflow_cannot_go_on_past_a_sample():
    asked = []
    with scripted(counting(asked)), pytest.raises(InputNeeded), Runtime(sample=2) as run:
        try:
            for_each(NAMES, llm, keep_going=True)
        except BaseException:
            llm("summary")
    assert (run.status, len(asked), run.warnings) == ("paused", 2, [])


def test_short_list_runs_whole_and_lists_inside_a_sampled_item_do_too():
    with scripted(str.upper), pytest.raises(InputNeeded), Runtime(sample=2) as run:
        parallel([lambda: for_each(["a", "b"], llm)])
        for_each(NAMES, lambda name: for_each(list("xyz"), llm))
    assert [item["result"] for item in run.pending[0]["items"]] == [["X", "Y", "Z"]] * 2


def test_budget_that_cannot_suffice_is_told_early_with_the_figure_that_would():
    told = []

    def listen(event):
        if event.type == "warning":
            told.append((run.usage.model_requests, event.text))

    run = Runtime(max_calls=30, on_event=listen)
    with scripted(str.upper), pytest.raises(BudgetSpent), run:
        for_each(NAMES, lambda name: llm(llm(name)), keep_going=True, max_concurrency=1)
    assert told[0][0] == 6
    assert re.search(r"about 40 model requests .*4\d model requests would do", told[0][1])
    assert len(run.warnings) == 1
    with scripted(str.upper), Runtime(max_calls=20) as run:
        for_each(NAMES, llm)
    assert run.warnings == []


def test_retry_failed_asks_again_only_for_the_items_that_failed():
    replies = {"a": ["1"], "b": ["many", "2"], "c": ["3"]}
    with scripted(lambda prompt: replies[prompt].pop(0)):
        for retry, expected in [(False, [1, None, 3]), (False, [1, None, 3]), (True, [1, 2, 3]), (True, [1, 2, 3])]:
            with Runtime(run_id="r", retry_failed=retry):
                assert for_each(list("abc"), lambda name: int(llm(name)), keep_going=True) == expected


def test_sample_of_none_is_refused():
    with pytest.raises(Refused, match="at least 1"):
        Runtime(sample=0)


def test_commands_sample_resume_an_edit_with_a_shifted_list_and_list_the_items(cli):
    code = """
        def workflow():
            return for_each(%s, lambda n: {"said": llm(f"=say {n}"), "part": 1 // (n - 7)}, keep_going=True)
    """
    with MockProvider(lambda request: request.prompt) as mock:
        cli.env = mock.env
        plain = cli("run", cli.draft("def workflow():\n    return llm('for_each')"), "--sample", 2)
        assert (plain.returncode, "no for_each" in plain.stderr, mock.requests) == (2, True, [])
        tried = cli("run", cli.draft(code % "range(1, 31)"), "--id", "r", "--sample", 2, "--json")
        assert (tried.returncode, tried.json["estimate"]["model_requests"]) == (3, 28)
        assert "[30] llm =say 30 [ok" in tried.stderr
        assert tried.stderr.endswith("openprogram resume r\n")
        rest = cli("resume", "r", "--code", cli.draft(code % "range(31)"))
        assert (rest.returncode, len(mock.requests)) == (4, 31)
        assert "31 of 31 items, 1 failed" in rest.stderr
        assert len(rest.stderr.splitlines()) < 15
    rows = list(csv.DictReader(io.StringIO(cli("show", "r", "--items", "--csv").stdout)))
    assert [row["item"] for row in rows] == [str(number) for number in range(31)]
    assert (rows[0]["said"], rows[0]["part"], rows[7]["error"][:17]) == ("'=say 0", "-1", "ZeroDivisionError")


def test_rerun_with_a_shifted_list_pays_for_the_new_item_alone():
    asked = []
    with scripted(counting(asked)):
        for names in (NAMES, ["added", *NAMES]):
            with Runtime(run_id="r", rerun=names is not NAMES):
                for_each(names, llm)
    assert asked[20:] == ["added"]


def test_long_list_inside_a_short_one_is_sampled():
    asked = []
    with scripted(counting(asked)), pytest.raises(InputNeeded), Runtime(sample=3):
        for_each(["a", "b"], lambda folder: for_each(NAMES, lambda name: llm(folder + name)))
    assert 3 <= len(asked) <= 6


@pytest.mark.parametrize("sizes", [(1, 2, 3), (5, 10, 19), (4, 5, 5)])
def test_larger_sample_keeps_the_items_that_were_tried(sizes):
    asked, tried = [], set()
    with scripted(counting(asked)):
        for size in sizes:
            with pytest.raises(InputNeeded), Runtime(run_id="r", sample=size) as run:
                for_each(NAMES, llm)
            before, tried = tried, {item["item"] for item in run.pending[0]["items"]}
            assert before <= tried
            assert len(tried) == len(asked) == size
