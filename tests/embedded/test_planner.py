"""The embedded model's Planner: scripted answers to its questions become drafts, which are checked and run."""

import json
import re
import sys
import types
from pathlib import Path

import pytest
from support.packages import make_package

from openprogram import scripted
from openprogram.agentic_programming.namespace import draft_namespace
from openprogram.core.grants import Grants
from openprogram.core.protocol import RunInfo
from openprogram.embedded import planner as guided
from openprogram.embedded.planner.mentions import find_mentions
from openprogram.embedded.planner.packages import call_of_package
from openprogram.errors import CheckNotMet, OpenProgramError, PermissionDenied
from openprogram.planner import check_draft
from openprogram.tools import CommandResult

WRITE = ["write"]
PETS = {"pets/a.txt": "cat Tom 3", "pets/b.txt": "dog Rex 9", "pets/c.txt": "cat Ivy 8", "pets/.hidden": "cat"}
TABLE = {"t.csv": '\ufeffcity,kind,size\r\nAlba,old,5\r\nBrig,new,7\r\nCork,old,"1,200"\r\nDax,old,\r\n'}


def pets(prompt):
    kind, name, age = re.search(r"(cat|dog) (\w+) (\d)", prompt).groups()
    if "Which number" in prompt:
        return age
    if "over 5" in prompt:
        return "YES" if int(age) > 5 else "NO"
    if "Extract" in prompt:
        return {"name": name, "age": int(age), "field_class": kind}
    if "Which animal?" in prompt:
        return kind
    return f"About\n{name}" if "Here is" in prompt else "YES" if kind == "cat" else "NO"


@pytest.fixture
def do(workspace, monkeypatch):
    def plan_and_run(task, files, work=pets, allow=(), tools=None, **answers):
        for name, text in files.items():
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace / name).write_bytes(text.encode())
        answers = {"effect": "reply", "scope": "every", **answers}
        by_opening = {
            (Path(guided.__file__).parent / "prompts" / f"{name}.txt").read_text().strip().split("\n\n")[0]: text
            for name, text in answers.items()
        }

        def reply(prompt):
            request = model.requests[-1]
            return by_opening.get(request.messages[0].text) if request.role == "planner" else work(prompt)

        with scripted(reply, tools, workspace=workspace, allow=allow) as model:
            code = guided.write(task, RunInfo(str(workspace), Grants.parse(allow)))
            assert check_draft(code, Grants()) == []
            module = types.ModuleType("__draft__")
            monkeypatch.setitem(sys.modules, "__draft__", module)
            vars(module).update(draft_namespace())
            exec(compile(code, "draft.py", "exec"), vars(module))
            return module.workflow()

    return plan_and_run


CATS = {"conditions": "words: cats\nThe pet is a cat."}
AGE = "number: age\ntake: "
ANIMALS = "question: Which animal?\noptions: Cat | dog"


@pytest.mark.parametrize(
    ("task", "answers", "result"),
    [
        ("Which messages in pets/ are cats?", {"kind": "filter", "fields": "message: text", **CATS}, "a.txt\nc.txt"),
        ("Which files in pets/ are cats?", {"kind": "filter", "fields": "file name: text", **CATS}, "a.txt\nc.txt"),
        (
            "Name the cats among the pets that are over 5",
            {
                "kind": "filter",
                "fields": "name: text",
                "conditions": "words: cats over 5\nThe pet is a cat.\nThe age is over 5.",
            },
            "Ivy",
        ),
        ("Which pets are cats?", {"kind": "filter", "fields": "pet text: text", **CATS}, "a.txt\nc.txt"),
        ("How many cats are in pets/?", {"kind": "count", **CATS}, "2"),
        ("How many files are there in pets/?", {"kind": "count"}, "3"),
        ("Add the ages in pets/", {"kind": "sum", "number": AGE + "sum"}, "20"),
        ("Mean age of cats in pets/", {"kind": "sum", "number": AGE + "average", "scope": "only some", **CATS}, "5.5"),
        ("Words in pets/", {"kind": "sum", "number": "number: word count\ntake: sum"}, "9"),
        ("The two oldest in pets/", {"kind": "rank", "number": AGE + "highest 2", "fields": "name: text"}, "Rex\nIvy"),
        ("Label pets/ cat or dog", {"kind": "classify", "classify": ANIMALS}, "a.txt: cat\nb.txt: dog\nc.txt: cat"),
        ("Is b.txt a cat or a dog?", {"kind": "classify", "classify": ANIMALS}, "dog"),
        (
            "Which of pets/ are cats?",
            {"kind": "classify", "classify": ANIMALS, "fields": "file: text", **CATS},
            "a.txt\nc.txt",
        ),
        (
            "If pets/a.txt is over 5, say old, else young",
            {"kind": "if", "if": 'if: age > 5\nthen: "old"\nelse: "young"'},
            "young",
        ),
    ],
)
def test_question_about_files_is_answered(do, task, answers, result):
    assert do(task, PETS, **answers) == result


@pytest.mark.parametrize(
    ("task", "answers", "result"),
    [
        (
            "Size of old ones in t.csv",
            {"kind": "sum", "number": "number: size\ntake: sum", "conditions": "words: old\nkind = old"},
            "1205",
        ),
        ("Each city in t.csv above 6", {"kind": "filter", "conditions": "words: above 6\nsize > 6"}, "Brig\nCork"),
        ("The smallest in t.csv", {"kind": "rank", "number": "number: size\ntake: lowest"}, "Alba, old, 5"),
    ],
)
def test_table_is_worked_on_by_python_alone(do, task, answers, result):
    assert do(task, TABLE, work=lambda prompt: None, **answers) == result


def test_lines_of_one_file_are_its_items(do):
    files = {"all.txt": "cat Tom 3\n\ndog Rex 9\ncat Ivy 8\n"}
    assert do("Which lines of all.txt are cats?", files, kind="filter", **CATS) == "cat Tom 3\ncat Ivy 8"


def test_fields_are_written_in_the_format_of_the_file(do, workspace):
    answers = {"kind": "extract", "fields": "file: text\nclass: text\nage: number", "allow": WRITE}
    do("Put file, class and age from pets/ in out/p.csv", PETS, **answers)
    assert (workspace / "out/p.csv").read_text() == "file,class,age\na.txt,cat,3\nb.txt,dog,9\nc.txt,cat,8\n"
    do("把pets/的 file、class、age 写入结果.json", PETS, **answers)
    assert json.loads((workspace / "结果.json").read_text())[1] == {"file": "b.txt", "class": "dog", "age": 9}


def test_second_run_writes_over_its_own_result_and_does_not_read_it(do, workspace):
    answers = {"kind": "describe", "instruction": "Here is a pet. Describe it.", "effect": "save", "path": "pets/L.md"}
    for _ in range(2):
        do("Write pets/L.md with a line for each file in pets/", PETS, allow=WRITE, **answers)
        assert (workspace / "pets/L.md").read_text() == "a.txt: About Tom\nb.txt: About Rex\nc.txt: About Ivy\n"


def test_rewritten_files_lose_their_code_fences(do, workspace):
    files, answers = {"in [1]/x/a.txt": "one"}, {"kind": "rewrite", "instruction": 'Here is a text. Say "{it}".'}
    do("Reword in [1]/ into out/ as .md", files, lambda prompt: "Sure:\n```text\nuno\n```", WRITE, **answers)
    assert (workspace / "out/x/a.md").read_text() == "uno\n"


def test_files_are_moved_copied_and_deleted(do, workspace):
    def present():
        return sorted(str(path.relative_to(workspace)) for path in workspace.rglob("*.txt"))

    do("Sort pets/ into by/cat/ and by/dog/", PETS, allow=WRITE, kind="classify", classify=ANIMALS, effect="move")
    assert present() == ["by/cat/a.txt", "by/cat/c.txt", "by/dog/b.txt"]
    do("Copy the cats in by/ to keep/", {}, allow=WRITE, kind="filter", effect="copy", **CATS)
    do("Delete the cats in by/", {}, allow=WRITE, kind="filter", effect="delete", **CATS)
    assert present() == ["by/dog/b.txt", "keep/a.txt", "keep/c.txt"]


CODE = {"HOW.md": "`get` is now `load`.", "db/a.py": "get(gets)\n", "db/old.py": "get()\n", "ui/b.py": "get()\n"}


def test_replacement_keeps_to_whole_words_and_to_the_files_meant(do, workspace):
    task = "Update the db module as HOW.md says, except db/old.py"
    assert do(task, CODE, allow=WRITE, kind="replace", replace="get => load") == "Changed db/a.py"
    assert (workspace / "db/a.py").read_text() == "load(gets)\n"


def test_invented_replacement_gives_way_to_rewriting_and_broken_code_is_not_written(do, workspace):
    with pytest.raises(SyntaxError):
        do(
            "Update ui/ by HOW.md",
            CODE,
            lambda prompt: "load(",
            WRITE,
            kind="replace",
            replace="get => fetch",
            effect="edit",
        )
    assert (workspace / "ui/b.py").read_text() == "get()\n"


LOOK_UP = {"kind": "lookup", "lookup": "a.txt: Who is late?\nb.txt: Which room?"}


@pytest.mark.parametrize(
    ("rooms", "entry"),
    [
        ("Al: 11\nBo: 12\nCy: 13\n", "Bo: 12"),
        ("Al:\n  room: 11\nBo:\n  room: 12\n", "Bo:\n  room: 12"),
        ("[Al]\r\n11\r\n\r\n[Bo]\r\n12\r\n\r\n[Cy]\r\n13", "[Bo]\n12"),
    ],
)
def test_look_up_shows_the_model_only_the_entry(do, rooms, entry):
    def work(prompt):
        if "Who is late?" in prompt:
            return "Bo is late."
        assert prompt.startswith(f"{entry}\n\n")
        return {"answer": "12."}

    assert do("In b.txt, the room of a.txt", {"a.txt": "Al came. Bo did not.", "b.txt": rooms}, work, **LOOK_UP) == "12"


@pytest.mark.parametrize("answer", ["13", "Bo", "12, in the cellar"])
def test_look_up_fails_on_an_answer_that_is_invented_or_only_the_key(do, answer):
    def work(prompt):
        return "Bo is late." if "Who is late?" in prompt else {"answer": answer}

    with pytest.raises(CheckNotMet):
        do("In b.txt, the room of a.txt", {"a.txt": "Bo", "b.txt": "Bo: 12"}, work, **LOOK_UP)


def test_two_files_with_different_parts_are_not_filtered(do):
    def work(prompt):
        return "Bo is late." if "Who is late?" in prompt else {"answer": "12"}

    files, answers = {"a.txt": "Bo", "b.txt": "Bo: 12"}, {**LOOK_UP, "kind": "filter"}
    assert do("Which room, by b.txt, has whoever a.txt names?", files, work, **answers) == "12"


def test_task_that_asks_for_changes_is_never_merely_answered(do):
    with pytest.raises(OpenProgramError, match="asks for changes to files"):
        do("Tidy up after a.txt", {"a.txt": "Bo"}, allow=WRITE, kind="answer", effect="move")


def test_length_is_measured_and_tried_again(do):
    replies = iter(["far too many words", "Just right."])
    assert (
        do("A motto of two words", {}, lambda prompt: next(replies), kind="answer", length="exactly 2 words")
        == "Just right."
    )


@pytest.mark.parametrize("repair", ["N = 2", "N = 3"])
def test_fix_is_kept_only_if_the_command_passes(do, workspace, repair):
    def run_command(command, **options):
        assert command == "python3 check.py"
        return CommandResult(int("N = 2" not in (workspace / "m.py").read_text()), "", "AssertionError")

    files = {"m.py": "N = 1\n", "other.py": "", "check.py": "from m import N\nassert N == 2\n"}
    arguments = (
        "Get check.py to pass",
        files,
        lambda prompt: f"Off by one.\n```python\n{repair}\n```",
        ["write", "shell"],
    )
    if repair == "N = 2":
        assert "now passes" in do(*arguments, {"run_command": run_command}, kind="fix")
    else:
        with pytest.raises(RuntimeError, match=r"m\.py is as it was"):
            do(*arguments, {"run_command": run_command}, kind="fix")
        assert (workspace / "m.py").read_text() == "N = 1\n"


@pytest.mark.parametrize(
    ("task", "answers", "error", "message"),
    [
        ("Add up the ages in n.txt", {"kind": "sum"}, OpenProgramError, "n.txt, which is not in the workspace"),
        (
            "Add pets/ to n.txt",
            {"kind": "sum", "number": AGE + "sum", "effect": "save"},
            PermissionDenied,
            "--allow write$",
        ),
        ("Fix m.py for `make test`", {"kind": "fix"}, PermissionDenied, "--allow write --allow shell"),
        ("Summarise https://example.org/a.html", {"kind": "answer"}, PermissionDenied, "--allow http"),
        ("Summarise pets/d.txt", {"kind": "answer"}, OpenProgramError, "pets/d.txt, which is not in the workspace"),
        ("Water my plants", {"kind": "other"}, OpenProgramError, "cannot plan this task.*--planner-model"),
        ("word " * 1000, {}, OpenProgramError, "5,000 characters"),
    ],
)
def test_task_that_cannot_be_done_fails_before_any_work(do, task, answers, error, message):
    with pytest.raises(error, match=message):
        do(task, {**PETS, "m.py": ""}, work=lambda prompt: None, **answers)


@pytest.mark.parametrize(
    ("task", "named", "new"),
    [
        ("Read my notes.txt and/or e.g. v1.2, then mail a@b.md", ["my notes.txt"], []),
        ("From ./docs/, write docs/new/x.md.", ["docs/"], ["docs/new/x.md"]),
        ("把报告/里的内容存到汇总.txt", ["报告/"], ["汇总.txt"]),
        ("Copy docs/*.md into a folder called site, using os.path", ["docs/"], ["site/"]),
        ("Compare a.md with `b.md`", ["docs/a.md"], ["b.md"]),
    ],
)
def test_paths_are_found_in_the_task(workspace, task, named, new):
    files = ["docs/a.md", "my notes.txt", "notes.txt", "报告/1.txt"]
    for name in files:
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).touch()
    found = find_mentions(task, files, str(workspace))
    assert (list(found.named), list(found.new)) == (named, new)


@pytest.mark.parametrize(
    ("task", "arguments", "is_called"),
    [
        ("Which tickets report a crash?", {"folder": "tickets", "criterion": "crash"}, True),
        ("Which tickets report a crash?", {"folder": "tickets", "criterion": "damage"}, False),
        ("How far did I drive on trips/?", {"folder": "trips", "criterion": "drive"}, False),
        ("If scans report a leak, write block to gate.txt", {"folder": "scans", "criterion": "leak"}, False),
    ],
)
def test_saved_package_takes_only_tasks_like_its_own(workspace, task, arguments, is_called):
    parameters = "task: str = '', folder: str | None = None, criterion: str | None = None"
    make_package("damaged", parameters=parameters, toml='description = "Which <folder> report a <criterion>?"')
    with scripted(["damaged", arguments]):
        assert bool(call_of_package(task)) == is_called
