"""The manual's examples run, its commands parse, its links lead somewhere, and its references match the code."""

import ast
import inspect
import re
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
import types
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pytest
from support.provider import FOREVER, Answer, MockProvider

import openprogram
from openprogram import errors, scripted, testing, tools
from openprogram.agentic_programming.namespace import draft_namespace
from openprogram.cli import build_app, main
from openprogram.core.grants import Grants
from openprogram.core.settings import _NAMES
from openprogram.planner import check_draft

ROOT = Path(__file__).parents[2]
DOCS, SOURCE = ROOT / "docs", ROOT / "src" / "openprogram"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
FENCE = re.compile(r"^ *(`{3,})(\w*)\n(.*?)^ *\1$", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"(?:^|&&|\|) *(?:\w+=\S+ +)*(?:uv run .*?|uvx .*?|\S*/)?(?<![\w-])openprogram +(.*)")


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{name_of(self.page)}:{self.line}"

    @property
    def is_draft(self):
        return self.language == "python" and bool(re.search(r"^def workflow\(", self.code, re.MULTILINE))


def read(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_of(page):
    text = read(page)
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, found[2], textwrap.dedent(found[3]))
        for found in FENCE.finditer(text)
    ]


def words_in(page):
    return set(re.findall(r"[\w-]+", read(page)))


def commands_in(block):
    """The arguments of each `openprogram` command, up to a pipe, a redirection or a comment."""
    for line in block.code.replace("\\\n", " ").splitlines():
        if found := COMMAND.search(line.removeprefix("$ ")):
            words = shlex.split(found[1], comments=True)
            yield words[: next((n for n, word in enumerate(words) if re.match(r"\d?[|&<>]", word)), None)]


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
DRAFTS = [block for block in BLOCKS if block.is_draft]
PROGRAMS = [block for block in BLOCKS if block.language == "python" and not block.is_draft]
SESSIONS = [block for block in BLOCKS if block.language == "sh" and any(commands_in(block))]


def execute(block, monkeypatch, names=()):
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    vars(module).update(names)
    exec(compile("\n" * block.line + block.code, block.page, "exec"), vars(module))
    return module


@pytest.mark.parametrize("block", PROGRAMS, ids=str)
def test_example_runs(block, workspace, monkeypatch):
    """A fragment, which imports nothing of ours or needs other packages, is only compiled."""
    imported = set(re.findall(r"^(?:from|import) (\w+)", block.code, re.MULTILINE))
    if "openprogram" not in imported or "workflows" in imported:
        assert ast.parse(block.code).body
        return
    with scripted(lambda prompt: "YES") as model:  # it also plays any real model that the example names
        execute(block, monkeypatch)
    assert model.run.status == "completed"


@pytest.mark.parametrize("block", DRAFTS, ids=str)
def test_draft_passes_the_planners_check(block):
    assert check_draft(block.code, Grants()) == []


@pytest.mark.parametrize("verdict", ["YES", "NO"])
@pytest.mark.parametrize("block", [block for block in DRAFTS if block.page.parent.name == "capabilities"], ids=str)
def test_teaching_draft_runs_whatever_the_judge_says(block, verdict, workspace, monkeypatch):
    for name in ("CHANGES.md", "ticket.txt", "notes/a.md", "notes/b.md", "invoices/1.txt"):
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).write_text("Some text.")

    def reply(prompt):
        request = next(request for request in reversed(model.requests) if request.messages[-1].text == prompt)
        if request.role == "judge":
            return verdict if "YES or NO" in prompt else request.choices[0]
        return {"supplier": "Acme", "total": 5} if request.schema else "An answer."

    with scripted(reply, allow=["write"]) as model:
        workflow = execute(block, monkeypatch, draft_namespace()).workflow
        if verdict == "NO" and "goal(" in block.code:
            with pytest.raises(errors.GoalNotMet):
                workflow()
        else:
            workflow()
    assert model.requests


def test_chinese_page_has_the_same_examples():
    def calls(name):
        examples = [ast.parse(block.code) for block in blocks_of(DOCS / "capabilities" / name)]
        return [{node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} for tree in examples]

    assert calls("agentic-workflow.zh.md") == calls("agentic-workflow.md")


@pytest.mark.parametrize("block", SESSIONS, ids=str)
def test_commands_parse(block):
    for words in commands_in(block):
        command, _, _ = build_app().parse_args(words, exit_on_error=False, print_error=False)
        assert words[0].startswith("-") or command.__module__.startswith("openprogram.cli"), words


PLAN = """
def workflow():
    paths = list_files("messages/*")
    return [path for path in paths if conditional("It reports damage", read_file(path), lambda: True)]
"""


def test_tutorial(cli, workspace, monkeypatch, capsys):
    """Every step after the installation. The run that is killed has its own process; the others share this one."""
    shutil.copytree(ROOT / "examples" / "inbox", workspace, dirs_exist_ok=True)

    def reply(request):
        damaged = "cracked" in request.prompt or "in pieces" in request.prompt
        if "# Task" in request.prompt:
            return f"```python{PLAN}```"
        if "Which team" in request.prompt:
            is_third = sum("Which team" in prompt for prompt in mock.prompts) == 3
            return Answer("returns" if damaged else "sales", delay=FOREVER if is_third else 0)
        return "We are sorry." if "apology" in request.prompt else "YES" if damaged else "NO"

    def follow(line):
        words, before = shlex.split(line, comments=True), len(mock.requests)
        if words[0] != "openprogram":
            subprocess.run(line, shell=True, check=True)
        elif "# stop it halfway" in line:
            process = cli.start(*words[1:])
            mock.wait_for(before + 3)
            process.kill()
            assert cli.finish(process).returncode == -signal.SIGKILL
        else:
            code, printed = main(words[1:]), capsys.readouterr()
            assert code == 0, printed.err
            steps.append((words[1], len(mock.requests) - before, printed.out))

    steps = []
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # a command's handlers would outlast it here
    with MockProvider(reply) as mock:
        for name, value in mock.env.items():
            monkeypatch.setenv(name, value)
        for block in blocks_of(DOCS / "tutorial.md")[1:]:
            if block.is_draft:
                (workspace / "triage.py").write_text(block.code)
            else:
                for line in block.code.splitlines():
                    follow(line)

    expected = [
        ("do", 6, '[\n  "messages/101.pdf",\n  "messages/104.docx"\n]'),
        ("show", 0, "completed"),
        ("show", 0, PLAN.strip()),
        ("show", 0, "0  list_files"),
        ("runs", 0, "interrupted"),
        ("resume", 3, '"messages/105.txt": "sales"'),
        ("resume", 2, '"messages/104.docx": "returns"'),
        ("diff", 0, "created replies/messages/104.docx.txt"),
        ("save", 0, "folder"),
        ("run", 2, '"later/201.txt": "returns"'),
        ("rerun", 1, '"later/202.txt": "sales"'),
    ]
    assert [step[:2] for step in steps] == [step[:2] for step in expected]
    for (_, _, printed), (_, _, wanted) in zip(steps, expected, strict=True):
        assert wanted in printed
    assert (workspace / "replies" / "later" / "201.txt.txt").read_text() == "We are sorry."


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", re.sub(r"`[^`\n]*`", "", FENCE.sub("", read(page)))):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


def test_every_guarantee_names_tests_that_exist():
    text = read(DOCS / "guarantees.md")
    guarantees = re.findall(r"^(\d+)\. (.*(?:\n +.*)*)", text, re.MULTILINE)
    assert [int(number) for number, body in guarantees if "::test_" in body] == list(range(1, len(guarantees) + 1))
    named = re.findall(r"`([\w/]+\.py)::(\w+)`", text)
    assert len(named) >= len(guarantees) > 0
    assert [test for file, test in named if f"\ndef {test}(" not in read(ROOT / "tests" / file)] == []


def test_design_lists_the_names_that_a_draft_sees():
    table = read(DOCS / "design.md").partition("### The names that a draft sees")[2].partition("\n## ")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(draft_namespace())


def test_api_page_has_every_public_name_and_true_signatures():
    public = {name: getattr(module, name) for module in (openprogram, errors, testing) for name in module.__all__}
    assert public.keys() - words_in(DOCS / "api.md") == set()
    assert set(tools.__all__) - words_in(DOCS / "api.md") == set()
    lines = [
        line for block in blocks_of(DOCS / "api.md") if block.language == "text" for line in block.code.split("\n")
    ]
    assert any(lines)
    for line in filter(None, lines):
        name = line.partition("(")[0]
        bare = [p.replace(annotation=p.empty) for p in inspect.signature(public[name]).parameters.values()]
        assert line == f"{name}{inspect.Signature(bare)}".replace("'", '"')


def test_commands_page_has_every_command_flag_and_setting():
    app = build_app()
    commands = [name for name in app if not name.startswith("-")]
    flags = {
        argument.name for name in commands for argument in app[name].assemble_argument_collection() if argument.show
    }
    variables = {name for file in SOURCE.rglob("*.py") for name in re.findall(r"OPENPROGRAM_[A-Z_]+", read(file))}
    variables -= {"OPENPROGRAM_PARSER_PATH"}  # set for workers, not by users
    for name in _NAMES:
        variables |= {name, f"OPENPROGRAM_{name.upper()}"}
    assert {*commands, *flags, *variables} - words_in(DOCS / "commands.md") - {"TARGET", "RUNS"} == set()


def test_map_of_the_code_matches_the_folders():
    table = re.findall(r"^\| (`.*?) \|", read(ROOT / "CONTRIBUTING.md"), re.MULTILINE)
    mapped = set(re.findall(r"`([a-z][\w.]*)/?`", " ".join(table)))
    assert mapped == {
        path.name for path in SOURCE.iterdir() if path.name[0].isalpha() and path.suffix not in (".typed", ".pyi")
    }
