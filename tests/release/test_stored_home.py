"""Stored journals, packages and settings open in every later release, on every Python."""

import re

import pytest
from release.stored_home import HOMES, ROOT, unpack
from support.provider import MockProvider

import openprogram
from openprogram import packages as catalog
from openprogram.cli import main
from openprogram.core.settings import Settings, machine_setting
from openprogram.journal import open_journal, views


@pytest.fixture(params=sorted(folder.name for folder in HOMES.iterdir()))
def stored(request, tmp_path, workspace):
    unpack(HOMES / request.param, tmp_path)
    return HOMES / request.param


@pytest.fixture
def model(monkeypatch):
    with MockProvider(lambda request: f"live: {request.prompt}") as mock:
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
    with open_journal() as journal:
        completed, failed, paused = [journal.get(run.id) for run in reversed(list(journal.runs()))]
        names = [entry["fn"] for entry in views.checkpoints(journal, "paused")]
    assert [run.status for run in (completed, failed, paused)] == ["completed", "failed", "paused"]
    assert (completed.result, completed.usage.model_requests) == ("stored: Hello", 1)
    assert failed.error.type == "ModelError"
    assert [(entry["question"], entry["options"]) for entry in paused.pending] == [("Ship it?", ["yes", "no"])]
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


def test_a_paused_run_takes_its_answer_and_repeats_no_call(stored, model, cli, workspace):
    (workspace / "order.txt").write_text("one 茶", encoding="utf-8")
    (workspace / "receipt.txt").write_text("400 on 2030-01-02")
    resumed = cli("resume", "paused", "--answer", "yes", "--json")
    assert resumed.json["result"] == ["stored: Thanks", "cake", "4 for '茶', as 3 for tea", 2030, "live: yes"]
    assert (model.prompts, resumed.json["warnings"]) == (["yes"], [])
    assert "RAN" not in resumed.stderr
    with open_journal() as journal:
        assert [call.name for call in journal.calls("paused", 2) if call.key and not call.source] == ["openai:stored"]


def test_the_home_holds_no_path_of_the_machine_that_made_it(stored):
    for name in ("journal.sql", "config.toml"):
        paths = re.findall(r"""(?<=["'\s=])/[\w.-]+(?=/)""", (stored / name).read_text(encoding="utf-8"))
        assert set(paths) <= {ROOT}
