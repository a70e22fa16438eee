"""The manual's examples run, its commands parse, its links lead somewhere, and its references match the code."""

import ast
import inspect
import re
import shlex
import sys
import textwrap
import types
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pytest

import openprogram
from openprogram import errors, scripted, testing, tools
from openprogram.agentic_programming.namespace import draft_namespace
from openprogram.cli import build_app
from openprogram.core.grants import Grants
from openprogram.core.settings import _NAMES
from openprogram.planner import check_draft

ROOT = Path(__file__).parents[2]
DOCS, SOURCE = ROOT / "docs", ROOT / "src" / "openprogram"
API, COMMANDS = DOCS / "reference" / "python.md", DOCS / "reference" / "commands.md"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "examples" / "README.md", *sorted(DOCS.rglob("*.md"))]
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
        if block.language == "console" and not line.startswith("$ "):
            continue
        if found := COMMAND.search(line.removeprefix("$ ")):
            words = shlex.split(found[1], comments=True)
            yield words[: next((n for n, word in enumerate(words) if re.match(r"\d?[|&<>]", word)), None)]


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
DRAFTS = [block for block in BLOCKS if block.is_draft]
PROGRAMS = [block for block in BLOCKS if block.language == "python" and not block.is_draft]
SESSIONS = [block for block in BLOCKS if block.language in ("sh", "console") and any(commands_in(block))]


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


def test_readme_links_every_page_for_users():
    pages = [name_of(page) for page in DOCS.rglob("*.md") if page.parent.name != "internals"]
    assert [page for page in pages if f"]({page}" not in read(ROOT / "README.md")] == []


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
    assert public.keys() - words_in(API) == set()
    assert set(tools.__all__) - words_in(API) == set()
    blocks = [*blocks_of(API), *blocks_of(DOCS / "reference" / "testing.md")]
    lines = [line for block in blocks if block.language == "text" for line in block.code.split("\n")]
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
    assert {*commands, *flags, *variables} - words_in(COMMANDS) - {"TARGET", "RUNS", "FIELDS"} == set()


def test_map_of_the_code_matches_the_folders():
    table = re.findall(r"^\| (`.*?) \|", read(ROOT / "CONTRIBUTING.md"), re.MULTILINE)
    mapped = set(re.findall(r"`([a-z][\w.]*)/?`", " ".join(table)))
    assert mapped == {
        path.name for path in SOURCE.iterdir() if path.name[0].isalpha() and path.suffix not in (".typed", ".pyi")
    }
