"""Stored journals, packages and settings open in every later release, on every Python."""

import json

import pytest
from release.stored_home import FORMATS, HOMES, unpack
from support.provider import MockProvider, call

import openprogram
from openprogram import packages as catalog
from openprogram.cli import main
from openprogram.core.settings import Settings, machine_setting


@pytest.fixture(params=FORMATS)
def stored(request, tmp_path, workspace):
    unpack(HOMES / request.param / "basic", tmp_path)


def reply(request):
    if not request.tools:
        return f"live: {request.prompt}"
    return request.results[0] if request.results else call("price", item="茶")


@pytest.fixture
def model(monkeypatch):
    with MockProvider(reply) as mock:
        for name, value in mock.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("OPENPROGRAM_MODEL")
        yield mock


def test_every_part_of_the_home_opens(stored, capsys):
    settings = Settings.load({})
    assert (settings.model, settings.max_calls) == ("openai:stored", 20)
    assert machine_setting("mcp") == {"notes": {"command": "notes-server", "args": ["--stdio"]}}
    (package,) = catalog.list_packages()
    assert (package.signature, package.version, package.problem) == ("greet(task: str) -> str", "0.1.0", None)

    def show(*arguments):
        assert main(["show", *arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    completed, failed, paused = [show(run) for run in ("completed", "failed", "paused")]
    names = [entry["fn"] for entry in show("paused", "--checkpoints")]
    assert [run["status"] for run in (completed, failed, paused)] == ["completed", "failed", "paused"]
    assert (completed["result"], completed["usage"]["model_requests"]) == ("stored: Hello", 1)
    assert failed["error"]["type"] == "ModelError"
    assert [(entry["question"], entry["options"]) for entry in paused["pending"]] == [("Ship it?", ["yes", "no"])]
    assert names == ["price", "read_file", "agent", "charge", "write_file", "llm", "ask_user"]
    assert [main(["show", run]) for run in ("completed", "failed", "paused")] == [0, 0, 0]
    assert capsys.readouterr().out.count(f"pinned: greet {package.commit}") == 2


def test_its_package_passes_its_tests_and_runs(stored, model):
    assert main(["test", "greet"]) == 0
    assert openprogram.run("greet@0.1.0", "Again").result == "live: Again"


def test_a_completed_run_replays_whole(stored, model, cli):
    assert (cli("resume", "completed").stdout, model.prompts) == ("stored: Hello\n", [])


def test_a_failed_run_asks_only_for_what_failed(stored, model, cli):
    resumed = cli("resume", "failed")
    assert model.prompts == ["Compare: stored: Describe the north. and stored: Describe the south."]
    assert resumed.stdout == f"live: {model.prompts[0]}\n"


def test_a_paused_run_takes_its_answer_and_repeats_no_write(stored, model, cli, workspace):
    """The agent's turns and the `read` tool may run again."""
    (workspace / "order.txt").write_text("one 茶", encoding="utf-8")
    (workspace / "receipt.txt").write_text("400 on 2030-01-02")
    resumed = cli("resume", "paused", "--answer", "yes", "--json")
    assert resumed.json["result"] == ["stored: Thanks", "cake", "4 for '茶', as 3 for tea", 2030, "live: yes"]
    assert [request.prompt for request in model.requests if not request.tools] == ["yes"]
    assert resumed.json["warnings"] == []
    assert "RAN charge" not in resumed.stderr
