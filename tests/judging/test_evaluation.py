"""`openprogram eval`, against a mock provider."""

import json

import pytest
from support.provider import Error, MockProvider

from openprogram.errors import ProviderUnavailable, Refused, Stop
from openprogram.evaluation import Report, Result, evaluate_rows, load_rows
from openprogram.evaluation.answers import gives
from openprogram.evaluation.trials import _has

CHECKS = [{"kind": "meaning", "condition": "Is kind", "text": f"文本 {n}", "holds": n != 1} for n in range(3)]
ROUTE = {"question": "Which?", "context": "rain", "options": ["sport", "weather"], "answer": "weather"}
TASK = {"task": "Read it", "files": {"in/a.txt": "Heron"}, "expect": {"result": {"has": ["heron"], "lacks": ["owl"]}}}


def sets(folder, **rows):
    for name, content in rows.items():
        lines = (json.dumps(row, ensure_ascii=False) + "\r\n" for row in content)
        (folder / f"{name}.jsonl").write_text("".join(lines), encoding="utf-8-sig")
    return folder


def test_outage_is_resumed_and_misses_are_counted_by_kind(cli, tmp_path):
    folder = sets(tmp_path, checks=CHECKS, routes=[ROUTE])
    with MockProvider(["YES", Error(401), "YES, I think", "hm", "hm", "weather"]) as mock:
        assert cli("eval", folder, env=mock.env).returncode == 1
        report = cli("eval", folder, "--json", env=mock.env).json
    totals = [[total[key] for key in ("kind", "right", "wrong", "failed", "requests")] for total in report["totals"]]
    assert totals == [["meaning", 1, 1, 1, 4], ["route", 1, 0, 0, 1]]
    assert [(miss["row"], miss["detail"][:13]) for miss in report["misses"]] == [
        (1, "YES: I think"),
        (2, "JudgmentError"),
    ]
    assert cli("runs", "--json").json == []


def test_baseline_asks_one_short_prompt_for_the_chosen_rows(cli, tmp_path):
    with MockProvider(["YES", "NO"]) as mock:
        done = cli("eval", sets(tmp_path, checks=CHECKS, tasks=[TASK]), "--baseline", "--rows", "0-/2", env=mock.env)
    assert [request.transcript for request in mock.requests] == [
        f"Evaluate: Is kind?\n\n文本 {n}\n\nAnswer YES or NO." for n in (0, 2)
    ]
    assert "1/2" in done.stdout
    assert "checks 2, wrong" in done.stdout


def test_wrong_answers_and_failures_of_tasks_are_counted_apart(cli, tmp_path):
    plan = "```python\ndef workflow():\n    return read_file('in/a.txt') + {!r}\n```".format
    with MockProvider([plan(""), plan(" owl")]) as mock:
        report = cli("eval", sets(tmp_path, tasks=[TASK] * 3), "--json", env=mock.env).json
    assert [result["outcome"] for result in report["results"]] == ["right", "wrong", "failed"]
    assert report["misses"][0]["detail"] == "result has 'owl'"


@pytest.mark.parametrize(("text", "found"), [("26.0", True), ("[26]", True), ("126", False), ("26.5", False)])
def test_number_must_stand_whole(text, found):
    assert _has(text, "26") == found


def test_report_counts_silent_misses_and_what_a_second_judge_would_mend():
    rows = [("wrong", True, 0.5), ("right", True, 0.7), ("wrong", False, 0.99), *[("right", False, 0.95)] * 7]
    results = [Result("checks", 0, "k", outcome, "", "", 1, 1, 1, None, None, *rest) for outcome, *rest in rows]
    report = Report("model", False, results)
    assert (report.totals[0].silent, report.totals[0].right_but_warned) == (1, 1)
    assert [(each.share, each.accuracy) for each in report.escalations[:3]] == [(0.2, 0.9), (0, 0.8), (0.1, 0.9)]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({}, "not a folder with"),
        ({"checks": [CHECKS[0], {**CHECKS[0], "holds": "no"}]}, "line 2: holds"),
        ({"routes": [{**ROUTE, "answer": "golf"}]}, "not one of the options"),
        ({"tasks": [{**TASK, "files": {"../a": ""}}]}, "inside the workspace"),
        ({"tasks": [{**TASK, "allow": ["sockets"]}]}, "allow"),
        ({"tasks": [{**TASK, "expect": {}}]}, "could not fail"),
        ({"checks": []}, "No row"),
    ],
)
def test_bad_rows_are_refused_with_their_cause(tmp_path, rows, cause):
    with pytest.raises(Refused, match=cause):
        load_rows(sets(tmp_path, **rows))


@pytest.mark.parametrize(
    ("result", "answer", "is_right"),
    [
        (["Leeds"], ["leeds"], True),
        ([{"club": "Leeds", "goals": 3}], ["Leeds"], True),
        (["Hull", "Leeds"], ["Leeds", "Hull"], True),
        ("Leeds and Hull", ["Leeds", "Hull"], True),
        (1200.0, ["1,200"], True),
        (7, ["7 years"], True),
        ("2020-03-04", ["4 March 2020"], True),
        (["Leeds", "Hull"], ["Leeds"], False),
        (["Leeds"], ["Leeds", "Hull"], False),
        ([{"a": "Leeds", "b": "Hull", "c": "York", "d": "Bath"}], ["Leeds"], False),
        (17, ["7"], False),
        (7.5, ["7"], False),
        (-7, ["7"], False),
        (7, ["-7"], False),
        (-7, ["-7"], True),
        ([], ["0"], False),
        (None, ["None"], False),
    ],
)
def test_result_must_give_the_answers_values_and_no_others(result, answer, is_right):
    assert gives(result, answer) == is_right


def test_file_of_questions_is_scored_by_their_answers(cli, tmp_path):
    row = {"task": "Who won?", "files": {"table.csv": "club\nLeeds\n"}, "answer": ["Leeds"]}
    plan = "```python\ndef workflow():\n    return {!r}\n```".format
    with MockProvider([plan(["Leeds"]), plan("Hull")]) as mock:
        report = cli("eval", sets(tmp_path, mine=[row] * 2) / "mine.jsonl", "--json", env=mock.env).json
    assert [result["outcome"] for result in report["results"]] == ["right", "wrong"]
    assert report["misses"][0]["detail"] == "Hull, not Leeds"


def test_second_way_that_is_interrupted_does_not_repeat_the_first(tmp_path, monkeypatch):
    rows = load_rows(sets(tmp_path, routes=[ROUTE]))
    ways = [{"model": "openai:a"}, {"model": "openai:b"}]
    options = {"on_way": print, "on_result": print, "listener": print}
    with MockProvider(["weather", Error(401), "sport"]) as mock:
        for name, value in mock.env.items():
            monkeypatch.setenv(name, value)
        with pytest.raises((Stop, ProviderUnavailable)):
            evaluate_rows(rows, ways, **options)
        reports = evaluate_rows(rows, ways, **options)
    assert [report.results[0].outcome for report in reports] == ["right", "wrong"]
