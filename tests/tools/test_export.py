"""A stored run as a test: `export`, and `replayed`."""

import contextlib
import itertools
import json
from pathlib import Path

import pytest
from support.provider import MockProvider, call

import openprogram
from openprogram import Runtime, agent, conditional, llm, now, parallel, route, tool, validate_and_retry
from openprogram.agentic_programming.calls.output import Output
from openprogram.agentic_programming.judging import hosted
from openprogram.cli import main
from openprogram.core.protocol import Message
from openprogram.errors import JudgmentError, Refused, Stop
from openprogram.testing import ScriptedModel, replayed, tool_call
from openprogram.tools import for_models, read_file, write_file


@tool(effect="once")
def send(text: str) -> str:
    Path("sent.txt").write_text(text)
    return llm("Confirm")


def workflow(ask="Summarize", output=None, to="out.txt"):
    summary = llm(f"{ask}:\n{read_file('in.txt')}", output=output)
    samples = parallel([lambda: llm("Sample")] * 4)
    write_file(to, summary)
    return [summary, samples, agent("Send it", tools=[send]), now().isoformat()]


def attempt(body=workflow, **options):
    numbers = itertools.count()
    model = ScriptedModel(lambda text: tool_call("send", text="好") if text == "Send it" else f"reply {next(numbers)}")
    with Runtime(model=model, run_id="run", allow=["write"], **options):
        return body()


@pytest.fixture
def exported(workspace, capsys):
    """The result of a run that took two attempts. Its export is run.json, and its files are gone."""
    Path("in.txt").write_text("Sales rose")
    with contextlib.suppress(Stop):
        attempt(max_calls=2)
    result = attempt(max_calls=99)
    assert main(["export", "run", "run.json"]) == 0
    assert "real prompts" in capsys.readouterr().err and "real prompts" in Path("run.json").read_text()
    for name in ("in.txt", "out.txt", "sent.txt"):
        Path(name).unlink()
    return result


def test_a_replay_gives_the_same_result_and_changes_nothing(exported, workspace):
    with replayed("run.json") as replay:
        assert workflow() == exported
    with replayed("run.json"), Runtime(model="openai:needs-a-key"):
        assert workflow() == exported
    assert replay.run.usage.model_requests == 0
    assert [path.name for path in workspace.iterdir()] == ["run.json"]
    assert [run.id for run in openprogram.list_runs()] == ["run"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"ask": "Shorten"}, "\n-Summarize:\n+Shorten:\n Sales rose"),
        ({"to": "new.txt"}, '\n- "path": "out.txt",\n+ "path": "new.txt",'),
        ({"output": int}, "+[system]"),
    ],
)
def test_drift_fails_with_a_diff_even_if_the_workflow_catches_it(exported, change, expected):
    with pytest.raises(AssertionError) as caught, replayed("run.json"), contextlib.suppress(Exception):
        workflow(**change)
    assert expected in str(caught.value) and "test_export.py:" in str(caught.value)


def test_other_tools_and_missing_calls_are_drift_too(exported):
    with pytest.raises(AssertionError, match="its tools"), replayed("run.json"):
        agent("Send it", tools=[])
    with pytest.raises(AssertionError, match=r"(?s)were not made.*Summarize"), replayed("run.json"):
        read_file("in.txt")


def test_a_persons_correction_is_replayed(workspace):
    def body():
        return llm(f"Use {llm('Choose')}")

    attempt(body)
    result = attempt(body, set={0: "mine"})
    main(["export", "run", "run.json"])
    with replayed("run.json"):
        assert body() == result
    assert "Use mine" in Path("run.json").read_text()


def export_of(body, replies):
    with Runtime(model=ScriptedModel(replies), run_id="run"):
        result = body()
    main(["export", "run", "run.json"])
    return result


def test_an_export_outlives_a_rewording_of_our_own_prompts(workspace, monkeypatch):
    def body():
        poem = validate_and_retry(lambda: llm("Write"), "It rhymes", lambda last: llm(f"Mend: {last.reason}"))
        return [poem, route("Which?", ["a", "b"]), llm("Count", output=int), agent("Look", output=int)]

    replies = ["cat dog", "NO. No rhyme", "cat hat", "YES", "b", "3", tool_call("list_files"), "4"]
    assert export_of(body, replies) == ["cat hat", "b", 3, 4]
    monkeypatch.setattr(hosted, "_SCHEMA", {"type": "object"})
    monkeypatch.setattr(Output, "system", lambda *_: (Message("system", "Reworded"),))
    monkeypatch.setattr(for_models.read_file, "__doc__", "Reworded")
    monkeypatch.delattr(for_models.read_file, "__openprogram_entry__")
    with replayed("run.json"):
        assert body() == ["cat hat", "b", 3, 4]
    del for_models.read_file.__openprogram_entry__


def test_a_verdict_is_matched_by_its_condition_and_text(workspace):
    export_of(lambda: conditional("It is kind", "hello"), ["YES"])
    with pytest.raises(AssertionError, match=r"-Condition: It is kind\n\+Condition: It is rude"), replayed("run.json"):
        conditional("It is rude", "hello")
    with pytest.raises(AssertionError, match=r"-hello\n\+bye"), replayed("run.json"):
        conditional("It is kind", "bye")


def test_a_retry_gets_the_verdicts_reason_without_its_history(workspace):
    def body():
        return validate_and_retry(lambda: "a b c", "Under 2 words", lambda last: llm(f"Mend: {last.reason}"))

    export_of(body, ['YES\nformula: count("words") < 2', "NO. Too long", "a", "YES"])
    assert "was shown a measurement" in Path("run.json").read_text()
    with replayed("run.json"):
        assert body() == "a"


def test_a_verdict_that_failed_raises_the_same_error(workspace):
    def body():
        with pytest.raises(JudgmentError):
            conditional("It is kind", "hello")

    export_of(body, ["Perhaps", "Perhaps"])
    with replayed("run.json"):
        body()


@pytest.mark.parametrize(("description", "result"), [("Reworded", 1), ("Count", 2)])
def test_an_agent_drifts_when_its_own_tools_say_something_else(workspace, description, result):
    def body(description="Count", result=1):
        def count():
            return result

        count.__doc__ = description
        return agent("Go", tools=[openprogram.agentic_function(count)])

    export_of(body, [tool_call("count"), "Done"])
    with pytest.raises(AssertionError, match="A prompt"), replayed("run.json"):
        body(description, result)


def test_a_damaged_export_is_refused_with_what_to_do(exported):
    text = Path("run.json").read_text()
    whole = json.loads(text)
    broken = [{"kind": "model", "name": "m", "input": 5, "outcome": {}}]
    changes = [{"calls": None}, {"calls": [{}]}, {"calls": broken}, {"openprogram_export": "x"}]
    for damaged in [text[: len(text) // 2], "", "[]", "[" * 100_000, *(json.dumps(whole | c) for c in changes)]:
        Path("bad.json").write_text(damaged)
        with pytest.raises(Refused, match=r"bad\.json.*openprogram export"), replayed("bad.json"):
            pass
    assert main(["export", "unknown", "x.json"]) == main(["export", "run", "no/folder.json"]) == 2


def test_a_confined_draft_on_a_hosted_model_replays_without_its_provider(cli, workspace):
    draft = cli.draft("def workflow():\n    return [agent('Note it'), run_command('echo hi > b; echo ok').stdout]")
    with MockProvider([call("write_file", path="a", text="x"), "Noted"]) as mock:
        cli("run", draft, "--id", "run", "--allow", "write", "--allow", "shell", env=mock.env)
    main(["export", "run", "run.json"])
    for name in "ab":
        Path(name).unlink()
    with replayed("run.json") as replay:
        assert openprogram.run(draft).result == replay.result == ["Noted", "ok\n"]
    assert [path.name for path in workspace.iterdir()] == ["run.json"]
