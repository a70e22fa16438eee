"""Whole drafts, through the real command line, a worker and an HTTP mock of the provider."""

import re
from pathlib import Path

import pytest
from support.provider import MockProvider

SPEC = Path(__file__).parents[3] / "shared" / "spec"

MIGRATION = """
def workflow():
    files = validate_and_retry(
        action=lambda: agent("List the files of the auth module"),
        check="The list looks complete",
        retry=lambda: agent("Look for token handling too"),
    )
    strategy = route("How should these move?", ["In one step", "In stages"], files)
    return llm("Write the steps to move " + files + " " + %s)
"""


def specification(name):
    if not (SPEC / name).exists():
        pytest.skip("the source documents are not beside this checkout")
    return (SPEC / name).read_text(encoding="utf-8")


def sequence(cli, run):
    entries = cli("show", run, "--checkpoints", "--json").json
    assert [entry["call_index"] for entry in entries] == list(range(len(entries)))
    return [(entry["fn"], entry["result"]) for entry in entries]


def test_failed_draft_is_revised_and_no_finished_call_is_asked_again(cli):
    broken, mended = (f"Here it is:\n```python{MIGRATION % end}```" for end in ("strategy[99]", "strategy"))
    with MockProvider([broken, "auth.py", "NO", "auth.py token.py", "YES", "In stages", mended, "1. Move"]) as mock:
        done = cli("do", "Migrate the auth module", "--json", env=mock.env)
    assert (done.returncode, done.json["result"], done.json["usage"]["model_requests"]) == (0, "1. Move", 8)
    assert done.json["usage"]["replayed"] == 5
    for evidence in ("IndexError", "strategy[99]", "auth.py token.py"):
        assert evidence in mock.requests[6].transcript
    assert sequence(cli, done.json["run"]) == [
        ("agent", "auth.py"),
        ("llm", "NO"),
        ("agent", "auth.py token.py"),
        ("llm", "YES"),
        ("llm", "In stages"),
        ("llm", "1. Move"),
    ]
    assert "strategy[99]" not in cli("show", done.json["run"], "--code").stdout


def test_migration_example_runs_as_written(cli):
    block = re.search(r"```python\n(def workflow\(\):\n# Step 1.*?)```", specification("control-flow.txt"), re.S)[1]
    draft = cli.draft(block.replace("\n", "\n    "))  # the document has lost its indentation
    replies = ["auth.py", "NO", "a.py b.py c.py d.py oauth.py", "YES", "analysis", "Phased migration", "YES", "plan"]
    with MockProvider(replies) as mock:
        done = cli("run", draft, "--json", env=mock.env).json
    assert done["result"] == "plan"
    kinds = ["agent", "llm", "agent", "llm", "agent", "llm", "llm", "agent"]
    assert sequence(cli, done["run"]) == list(zip(kinds, replies, strict=True))


def test_literature_review_runs_as_written(cli):
    source = re.search(
        r"from openprogram.*?return screen_papers\(evidence\)", specification("programming-model.zh.txt"), re.S
    )
    draft = cli.draft(f"{source[0]}\n\ndef workflow(task):\n    return literature_review(task)\n")
    with MockProvider(["论文甲", "NO", "论文甲，2025", "YES", "甲"]) as mock:
        done = cli("run", draft, "检索", "--json", env=mock.env).json
    assert sequence(cli, done["run"]) == [("goal", "论文甲，2025"), ("llm", "甲")]
