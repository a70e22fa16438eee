"""The static check names each mistake with its line and fix, and passes every valid program."""

import ast
import textwrap

import pytest

from openprogram.core.grants import Grants
from openprogram.planner import check_draft, lint
from openprogram.planner.conversation import instructions
from openprogram.planner.reply import find_code, find_redo

PROGRAM = "def workflow():\n    return 1\n"


def draft(body):
    return "def workflow():\n" + textwrap.indent(body, "    ")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("", "no code"),
        ("def workflow(:\n  pass", "line 1: SyntaxError"),
        ("return 1", "line 1: SyntaxError"),
        ("def main():\n  def workflow(): pass", "no `def workflow():`"),
        ("def workflow(task): pass", "line 1: workflow() is called with no arguments"),
        ("@agentic_function\ndef workflow(*, task): pass", "line 2: workflow() is called with no arguments"),
        (draft("x = 1\nreturn json.dumps(x)"), "line 3: NameError: json is not defined. Add `import json`"),
        (draft("return read_files('a')"), "Did you mean read_file?"),
        ("def other():\n    hidden = 1\n" + draft("return hidden"), "line 4: NameError: hidden"),
        (draft("[n for n in range(3)]\nreturn n"), "line 3: NameError: n "),
        (draft("return llm('a', temperature=0)"), "unexpected keyword argument 'temperature'. It is llm(prompt, *"),
        (draft("return route('Which?')"), "'options'"),
        ("from openprogram import tools as t\n" + draft("t.read_file()"), "line 3: TypeError: read_file()"),
        (draft("validate_and_retry(agent('a'), 'good')"), "Put `lambda:` before it"),
        (draft("conditional('a', 'b', if_false='no')"), "Put `lambda:` before it"),
        (draft("parallel([read_file(p) for p in list_files()])"), "Put `lambda:` before it"),
        ("import requests\n" + PROGRAM, "line 1: ImportError: requests cannot be imported"),
        ("from . import helpers\n" + PROGRAM, "ImportError"),
        ("from openprogram import read_file\n" + PROGRAM, "Remove the import"),
        ("import openprogram.magic\n" + PROGRAM, "no module openprogram.magic"),
    ],
)
def test_mistake_is_named(code, expected):
    (problem,) = check_draft(code, Grants())
    assert expected in problem


@pytest.mark.parametrize(
    "code",
    [
        "def workflow(folder='docs', *, limit=3, **more): return folder",
        "def main(): pass\nworkflow = main",
        "from openprogram import aio\nasync def workflow(): return await aio.llm('a')",
        draft("return later()") + "\ndef later(): return [y for x in 'ab' if (y := x)]",
        "def setup():\n    global cache\n    cache = {}\n" + draft("setup()\nreturn cache, __file__"),
        "class A:\n    x = 1\n    y = x + 1\n    def f(self): return super().f(), __class__\n" + PROGRAM,
        draft("match {}:\n    case {'a': [one, *more], **rest}: return one, more, rest"),
        draft("try: llm('a')\nexcept ModelError as error: return str(error)"),
        draft("names: Unevaluated = []\nreturn names"),
        "from math import *\n" + draft("return sqrt(4)"),
        "try:\n    import yaml\nexcept ImportError:\n    yaml = None\n" + PROGRAM,
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import numpy\n" + PROGRAM,
        "import os.path, pydantic\nfrom workflows.a import a\nfrom openprogram.tools import read_file\n" + PROGRAM,
        "from openprogram.agentic_programming.control_flow.route import route\n" + PROGRAM,
        "def route(path): return path\n" + draft("return route('a')"),
        draft("return [goal() for goal in (list, dict)]"),
        draft("return llm(*['a'], **{}), conditional('a', 'b', None, lambda: 1), tool(len)"),
        "import functools\n" + draft("return parallel([functools.partial(llm, 'a'), now, tool(now)])"),
        draft("return '\\d' is 1"),
        find_code(instructions()),
    ],
)
def test_valid_program_passes(code, recwarn):
    assert check_draft(code, Grants()) == []
    assert not recwarn


def test_granted_dependency_may_have_any_module_name():
    assert check_draft("import yaml\n" + PROGRAM, Grants.parse(["dep=PyYAML"])) == []


def test_package_module_must_import_our_names():
    module = ast.parse("from openprogram import llm as ask\ndef f():\n    return ask(), read_file('a')")
    assert "from openprogram.tools import read_file" in lint.unknown_names(module)[0].text
    assert [mistake.line for mistake in lint.wrong_arguments(module)] == [3]


FENCES = 'def workflow():\n    return """\n```json\n{}\n```\n""".strip("```")  # no ```\n'


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (PROGRAM, PROGRAM),
        (f"Here you go:\n{PROGRAM}\nThat is all, I hope it's fine.", PROGRAM),
        (f"Sure: ```python\n{PROGRAM}``` Done.", PROGRAM),
        (f"```\n{PROGRAM.rstrip()}```", PROGRAM),
        (f"~~~py\n{PROGRAM}~~~".replace("\n", "\r\n"), PROGRAM),
        (f"```Python\n{PROGRAM}", PROGRAM),
        ("1. The code:\n" + textwrap.indent(f"```python\n{PROGRAM}```", "   "), PROGRAM),
        (f"```sh\nls -l /\n```\nThen\n```python\n{PROGRAM}```\nUse:\n```python\nworkflow()\n```", PROGRAM),
        (f"Was:\n```python\ndef workflow(): 0\n```\nNow:\n```python\n{PROGRAM}\nprint(workflow())\n```", PROGRAM),
        (f"```python\n{FENCES}```\nThe ``` are stripped.", FENCES),
        (f"````python\n{FENCES}````", FENCES),
        (FENCES, FENCES),
        ("```python\nN = 1\n```\n```python\ndef workflow(): return N\n```", "N = 1\n\n\ndef workflow(): return N\n"),
        ("```python\ndef workflow(:\n```\nOops.", "def workflow(:\n"),
        ("I would rather not.", ""),
    ],
)
def test_program_is_found_in_the_reply(reply, code):
    assert find_code(reply) == code


def test_redo_is_a_line_of_its_own():
    assert [find_redo(text) for text in ("**REDO: 3**\n", "# redo checkpoint 0", "We redo 3 files")] == [3, 0, None]
