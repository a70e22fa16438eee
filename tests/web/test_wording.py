"""No message in the page names a flag, a command to type or a checkpoint's number."""

import ast
import re
from pathlib import Path

import pytest

import openprogram
from openprogram.web.wording import in_page_words

SOURCE = Path(openprogram.__file__).parent
MANUAL = (Path(__file__).parents[2] / "docs/reference/commands.md").read_text(encoding="utf-8")
FLAGS = "|".join(set(re.findall(r"--[a-z][a-z-]+", MANUAL)))
FLAG_OR_COMMAND = re.compile(rf"(?<![\w-])(?:{FLAGS})(?![\w-])|openprogram [a-z]")
NEVER_SHOWN = ("cli", "mcp_server", "evaluation")


def texts_in(path):
    """Each text of several words but docstrings, with a word for each value that is put into it."""
    tree = ast.parse(path.read_bytes())
    inner = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    inner |= {part for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr | ast.Constant) and node not in inner:
            text = "".join(str(getattr(part, "value", "")) if isinstance(part, ast.Constant) else "Value" for part in
                           getattr(node, "values", [node]))  # fmt: skip
            if " " in text and not text.startswith("b'"):
                yield text


def test_no_message_of_ours_keeps_a_flag_or_a_command():
    paths = [path for path in SOURCE.rglob("*.py") if path.relative_to(SOURCE).parts[0] not in NEVER_SHOWN]
    texts = (text for path in paths if b"--" in path.read_bytes() or b"openprogram " in path.read_bytes()
             for text in texts_in(path))  # fmt: skip
    messages = [text for text in texts if FLAG_OR_COMMAND.search(text) and not text.startswith("Value --")]
    assert len(messages) > 100
    assert [text for text in map(in_page_words, messages) if FLAG_OR_COMMAND.search(text) or not text] == []


def test_page_s_own_words_name_no_flag_or_command():
    own = [*(SOURCE / "web/templates").iterdir(), *(SOURCE / "web/static").glob("*.js")]
    assert [(path.name, found) for path in own for found in FLAG_OR_COMMAND.findall(path.read_text("utf-8"))] == []


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("No writing. Run it again with --allow write", "No writing. Run it again with the permission write"),
        ("It is unknown, so --max-cost cannot be kept", "It is unknown, so “Most dollars” cannot be kept"),
        ("It was edited. To start afresh: openprogram rerun r", "It was edited. To start afresh: choose Rerun"),
        ("a.py has changed. Pass it with --code to use it", "a.py has changed."),
        ("The item a failed. ValueError: git push --force was rejected", None),
        ("It must be a number, not '--keep'", None),
        ("Docker blocks that. Start it with --security-opt seccomp=unconfined", None),
    ],
)
def test_cause_stays_and_so_does_the_text_of_others(message, shown):
    assert in_page_words(message) == (shown or message)
