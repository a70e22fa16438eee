"""Turning a draft's literals into parameters, and reading the Planner's replies."""

import pytest

from openprogram.authoring.conversation import Proposal, read_proposal
from openprogram.authoring.lifting import lift
from openprogram.authoring.scaffold import package
from openprogram.packages.manifest import Manifest

FUNCTIONS = ("llm", "agent", "goal", "conditional", "list_files", "read_file", "write_file", "edit_file", "fetch_url")

CASES = [
    (
        "Which tickets in tickets/ ask for money back?",
        'def workflow():\n    return conditional("Does it ask for money back?", list_files("tickets/*.txt"))',
        {"folder": "tickets", "pattern": "*.txt", "criterion": "ask for money back"},
    ),
    (
        "Research solar cells and write the top 5 findings in French to out/report.md",
        'def workflow():\n    x = goal("Find papers about solar cells", "Sources are cited", max_rounds=5)\n'
        "    write_file('out/report.md', llm(f\"List 5 in French: {x!r:>9} {{}} {read_file('style.txt')}\")[:5])",
        {
            "output": "out/report.md",
            "path": "style.txt",
            "topic": "solar cells",
            "topic_2": "French",
            "number": "5",
            "condition": "Sources are cited",
        },
    ),
    (
        "调研关于量子计算的论文，把结果写入报告/总结.md",
        'def workflow():\n    写 = "注"; write_file("报告/总结.md", llm("请列出与量子计算有关的论文"))',
        {"output": "报告/总结.md", "topic": "量子计算"},
    ),
    (
        "Give the weather for Oslo from https://example.org/w?x=1.",
        'CITY = "Oslo"\n\ndef ask(page):\n    return llm(CITY + page)\n\ndef workflow():\n    """Oslo."""\n'
        '    return {"Oslo": ask(fetch_url("https://example.org/w?x=1"))}\n\n'
        'if __name__ == "__main__":\n    workflow()',
        {"url": "https://example.org/w?x=1", "city": "Oslo"},
    ),
    (
        "Add up the invoices",
        '\ufeffdef workflow():\r\n\tfolder = "invoices"\r\n\treturn llm("Sum invoices", list_files(folder + "/*"))',
        {"folder": "invoices"},
    ),
    (
        "Rename foo to bar in app.py",
        'def workflow():\n    return edit_file("app.py", "foo", "bar"), "FOO"',
        {"path": "app.py", "old": "foo", "new": "bar"},
    ),
    (
        "Migrate the module",
        'def workflow():\n    return agent("Find files under src/auth/ and/or tests, as docs/plan.md says.")',
        {"folder": "src/auth/", "path": "docs/plan.md"},
    ),
    ("Say hello to everyone.", 'def workflow(): return agent("Say hello to everyone")', {}),
]


def trace(code, name, *args, **kwargs):
    """The calls that the code makes, and its result."""
    calls = []
    names = {it: lambda *a, it=it, **k: calls.append((it, a, k)) or f"<{it}>" for it in FUNCTIONS}
    names |= {"agentic_function": lambda function: function, "__name__": "module"}
    exec(code.removeprefix("\ufeff").replace("from .helpers.arguments import from_task", ""), names)
    return names[name](*args, **kwargs), calls


def from_task(lifted, task):
    names = {}
    exec(package(Manifest("p"), lifted, task).files["helpers/arguments.py"], names)
    return names["from_task"]


@pytest.mark.parametrize(("task", "draft", "values"), CASES)
def test_lifting_keeps_what_the_draft_did(task, draft, values):
    lifted = lift(draft, "p", task, {})
    assert {value.name: value.text for value in lifted.values} == values
    stated = {value.name: value.text for value in lifted.values if value.in_task}
    assert {name: from_task(lifted, task)(task, name) for name in stated} == stated
    first = {name: int(text) if name == "number" else text for name, text in stated.items()}
    assert trace(lifted.source, "p", task.rstrip("."), **first) == trace(draft, "workflow")
    for name in values or ["task"]:
        other = {"task": task, **first, name: 9 if name == "number" else "other"}
        assert trace(lifted.source, "p", **other) != trace(draft, "workflow"), name


def test_a_value_that_the_task_lacks_is_asked_for_by_name(workspace):
    find = from_task(lift(CASES[0][1], "p", CASES[0][0], {}), CASES[0][0])
    (workspace / "mail").mkdir()
    assert find("Look through mail.", "folder") == "mail"
    with pytest.raises(ValueError, match="--arg criterion=VALUE"):
        find("", "criterion")


def test_an_entry_that_uses_its_task_keeps_its_own_words():
    code = '@agentic_function\ndef p(task: str):\n    return llm(f"Summarise a text in French: {task}")\n'
    assert lift(code, "p", "Summarise a text in French", {}).source == code


CODE = "def workflow():\n    return '```'\n"


@pytest.mark.parametrize(
    "reply",
    [
        CODE,
        f"Sure: ```python\n{CODE}```",
        f"```sh\nls\n```\nThen\n```\n{CODE}```\nUse it:\n```python\nworkflow()\n```".replace("\n", "\r\n"),
        f"````py\n{CODE}````",
        f"```python\n{CODE}",
    ],
)
def test_the_code_is_found_in_any_reply(reply):
    assert read_proposal(reply) in (Proposal(CODE), Proposal(CODE.strip()))
