"""The examples that the model sees before each of the Planner's questions."""

import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from openprogram.agentic_programming.calls.asking import ask
from openprogram.agentic_programming.judging.openings import opening
from openprogram.core.protocol import Message, ModelRequest, Reply
from openprogram.embedded.planner.sources import Source, main_sources
from openprogram.embedded.planner.steps import QUERIES
from openprogram.embedded.similarity import similarities

_NEAR = 0.55


def examples_for(shape: str, task: str, sources: Sequence[Source]) -> tuple[list[Message], list[list[Message]]]:
    """The opening, which is the same for every task of the group, and what each try at a plan adds to it."""
    forms = {"folder" if source.form == "text" else source.form for source in main_sources(sources)}
    group = next((form for form in ("table", "folder") if form in forms), "list") if shape in QUERIES else shape
    workspaces = [workspace for workspace in data("examples")["workspace"] if workspace["group"] == group]
    fixed = [Message("system", data("examples")["instructions"][group])]
    last = ""
    for workspace in workspaces:
        for text, plan in workspace.get("fixed", ()):
            fixed += _turn(workspace["sources"], last, text, plan)
            last = workspace["sources"]
    more = {text: _turn(one["sources"], last, text, plan) for one in workspaces for text, plan in one.get("more", ())}
    if acting := [turn for turn in more.values() if f"\n{shape}" in turn[1].text]:  # no fixed example moves or deletes
        return fixed, acting
    scores = similarities(task, more, "planner") if more else {}
    nearest = [more[text] for text in scores or more]
    if max(scores.values(), default=0) < _NEAR:
        nearest.insert(0, [])  # none is near, so the first try gets no further example
    return fixed, nearest[:2]


def ask_planner(topic: str, prompt: str, **constraints: Any) -> Reply:
    """Ask a question that follows the examples in the topic's own file."""
    messages = (*opening(Path(__file__).with_name(f"{topic}.toml")), Message("user", prompt))
    return ask(ModelRequest(messages, role="planner", fixed_messages=len(messages) - 1, **constraints)).reply


@cache
def data(topic: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{topic}.toml").read_text(encoding="utf-8"))


def _turn(sources: str, shown: str, task: str, plan: str) -> list[Message]:
    prompt = f"Task: {task}" if sources == shown else f"{sources}\nTask: {task}"
    return [Message("user", prompt), Message("assistant", plan)]
