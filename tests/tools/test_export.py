"""A stored run as a test: `export`, and `replayed`."""

import contextlib
import itertools
import json
from pathlib import Path

import pytest
from support.provider import MockProvider, call

import openprogram
from openprogram import Runtime, agent, llm, now, parallel, tool
from openprogram.cli import main
from openprogram.errors import Refused, Stop
from openprogram.testing import ScriptedModel, replayed, tool_call
from openprogram.tools import read_file, write_file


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
