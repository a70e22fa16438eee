"""Packages in real runs."""

import re
from pathlib import Path

import pytest
from support.packages import commit, entry, git, make_package, write
from support.provider import MockProvider

from openprogram.authoring import run_package_tests
from openprogram.core.settings import Settings
from openprogram.packages.adding import add_package

ROOT = Path(__file__).parents[2]
SPEC = ROOT.parent / "shared/spec/programming-model.zh.txt"
EXAMPLES = sorted(path.parent for path in ROOT.glob("examples/*/workflow.py"))


@pytest.mark.skipif(not SPEC.exists(), reason="the specification is not beside this checkout")
def test_the_specifications_pipeline_runs_as_written(cli):
    source = re.search(r"from openprogram[^\n]*\nfrom workflows.*?output_dir\)\n", SPEC.read_text(), re.DOTALL)[0]
    make_package("research_pipeline", files={"workflow.py": source})
    make_package("paper_search", "return f'{task} since {year_from}'", parameters="task, year_from: int")
    make_package("paper_screening", "return llm(task)")
    make_package("research_synthesis", "return f'{out}: {selected}'", parameters="task, selected, out")
    with MockProvider(["two papers"]) as mock:
        result = cli("run", "research_pipeline", "bees", "--arg", "output_dir=report", env=mock.env)
    assert (result.stdout, mock.prompts) == ("report: two papers\n", ["bees since 2025"])


def test_a_commit_between_attempts_changes_nothing(cli):
    inner = make_package("b", "return 'first'")
    make_package(
        "a", "return ask_user('Go?') + b(task)", top="from openprogram import ask_user\nfrom workflows.b import b"
    )
    assert cli("run", "a", "task", "--id", "r").returncode == 3
    commit(inner, {"workflow.py": entry("b", "return 'second'")})
    assert cli("resume", "r", "--answer", "the ").stdout == "the first\n"


def test_a_commit_during_a_run_changes_nothing(cli):
    inner = make_package("b", "return 'first'")
    make_package("a", "llm(task)\n    from workflows.b import b\n    return b(task)")
    with MockProvider(lambda _: commit(inner, {"workflow.py": entry("b", "return 'second'")})) as mock:
        assert cli("run", "a", "task", env=mock.env).stdout == "first\n"
    assert git(inner, "rev-list", "--count", "HEAD") == "2"


def test_an_error_reaches_the_caller_and_changes_no_package(cli):
    inner = make_package("b", "raise KeyError(task)")
    draft = cli.draft("from workflows.b import b\ndef workflow():\n    return b('lost')")
    assert cli("run", draft, "--json").json["error"] == {"type": "KeyError", "message": "'lost'"}
    assert (git(inner, "status", "--porcelain"), git(inner, "rev-list", "--count", "HEAD")) == ("", "1")


@pytest.fixture
def examples():
    for folder in EXAMPLES:
        add_package(str(folder))


@pytest.mark.parametrize("name", [folder.name for folder in EXAMPLES])
def test_each_example_passes_its_tests(examples, name):
    report = run_package_tests(name, Settings())
    assert report.ok, report.output


def test_the_examples_run(examples, cli, workspace):
    write(workspace, {"a.md": "We launch in May.", "b.md": "Lunch was soup."})

    def reply(request):
        if "Translate" in request.prompt:
            return "Im Mai."
        if "helps to answer" in request.prompt:
            return "NO" if "soup" in request.prompt else "YES"
        return "In May." if request.prompt.startswith("Notes") else "Launch: May."

    with MockProvider(reply) as mock:
        answer = cli("run", "briefing", "When do we launch?", env=mock.env)
        arguments = ["--arg", "pattern=a.md", "--arg", "output_dir=de", "--allow", "write"]
        cli("run", "translate_files", "into German", *arguments, env=mock.env)
    assert answer.stdout == "In May.\n\nSources:\n- a.md: Launch: May.\n"
    assert (workspace / "de/a.md").read_text() == "Im Mai.\n"
